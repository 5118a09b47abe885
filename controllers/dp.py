"""The `dp` controller, which reads its control from a table at every tick."""

import math
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.controllers.kinds import DpOptions
from armloop.controllers.policies.value_table import ArmTable
from armloop.controllers.solvers.dp.interpolation import GridTable
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.tracking.gains import tracking_weights
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.derivatives import linearize
from armloop.dynamics.compiler.kernel import Kernel
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.tasks.guided import GuidedTask

_LEASH = 0.15, 1.5  # rad and rad/s
_CATCH = 1.5  # cells
_CATCH_BANDWIDTH = 7.0  # rad/s


class DpController:
    """Leads an arm of one or two joints to the task's goal from wherever it is.

    An arm that swings gets the table's torque for its measured state. An arm that lifts itself is servoed to a
    reference that the table steers, which makes up for friction and for errors in the model. The reference is
    leashed to the measured state, so after a push the table takes over from where the arm is.

    A grid in four dimensions is coarse, so with two joints an LQR finishes the last cell and a half.
    """

    def __init__(self, arm: Arm, task: GuidedTask, dt: float, **options: Any) -> None:
        self._arm, self._task, self._dt = arm, task, dt
        self._options, self.design = validate(DpOptions, options, "controller"), ArmTable(task)
        self._follower, n = TrajectoryTracker(arm, dt), arm.n
        self._leash = self.design.lifts * np.outer(_LEASH, task.envelope.unit).ravel()
        self._inputs, self._outputs = np.empty((1, 3 * n)), np.zeros((1, 5 * n + 2 * n * n))
        states, self._torques, gains = np.hsplit(self._outputs, [4 * n, 5 * n])
        self._states, self._gains = states.reshape(2, 2 * n), gains.reshape(1, n, 2 * n)

    @cached_property
    def table(self) -> GridTable:
        """The table, which is solved when it is first needed."""
        return self.design.solve(self._options)

    def reset(self, state: State) -> None:
        x = np.r_[state.q, state.v]
        self._rehearse(x)
        self._follower.follow(Trajectory(self._states, self._dt, self._torques, self._gains, state.time))
        self._follower.reset(state)
        self._states[1] = x

    def act(self, state: State) -> Command:
        x = np.concatenate([state.q, state.v])
        self._advance(np.minimum(np.maximum(self._states[1], x - self._leash), x + self._leash))
        self._follower.follow(Trajectory(self._states, self._dt, self._torques, self._gains, state.time))
        return self._follower.act(state)

    def _advance(self, x: Array) -> None:
        """Set the states at this tick and the next, the torque between them, and the host's gains."""
        self._inputs[0, : len(x)], self._inputs[0, len(x) :] = x, self.table.action(x)
        self._kernel.into(self._inputs, self._outputs)

    @cached_property
    def _kernel(self) -> Kernel:
        arm, design, n, dt = self._arm, self.design, self._arm.n, self._dt
        x, u, system = ca.SX.sym("x", 2 * n), ca.SX.sym("u", n), self._task.system.with_dt(self._dt)
        torque = design.torque(x, u, dt)
        if n > 1:
            rest, holding = np.r_[design.goal, np.zeros(n)], arm.holding_torque(design.goal)
            (A,), (B,) = linearize(system, rest[None], holding[None])
            gain = solve_lqr(A, B, *tracking_weights(B, dt, _CATCH_BANDWIDTH)).gain
            error = x - rest
            error[:n] -= design.endless * 2 * np.pi * ca.floor(error[:n] / (2 * np.pi) + 0.5)
            cells = np.array([axis.spacing for axis in self.table.axes]) * np.repeat([1, 2], n)
            catching = ca.fmin(ca.fmax(holding - gain @ error, -arm.limits.torque), arm.limits.torque)
            torque = ca.if_else(ca.mmax(ca.fabs(error) / cells) < _CATCH, catching, torque)
        following = design.dynamics(x, torque, *system.parameters.values())
        omega = bandwidth(dt) * 0.7 * (design.lifts and self._follower.needs_gains)
        gains = ca.kron(ca.DM([[omega**2, 2 * omega]]), arm.mass_matrix(x[:n]))
        return Kernel(ca.Function("tick", [x, u], [x, following, torque, gains]), lanes=1)

    def _rehearse(self, x: Array) -> None:
        """Run the table on the model: between its nodes it knows nothing of thin obstacles."""
        task, n, checked = self._task, self._arm.n, x[: self._arm.n].copy()
        for _ in range(math.ceil(min(task.duration, 20) / self._dt)):
            self._advance(x)
            x = self._states[1].copy()
            if np.abs(x[:n] - checked).max() > 0.01 and task.checker.clearance(checked := x[:n]) <= 0:
                raise InputError(
                    "The table's path touches something. Solve it here with more controller.positions, or use ilqr."
                )
        if np.linalg.norm(self._arm.tool_position(x[:n]) - self._arm.tool_position(self.design.goal)) > 0.02:
            log.warning(
                "On the model, the table does not reach the goal in time. Raise task.duration or controller.positions."
            )
