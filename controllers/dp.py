"""The `dp` controller, which reads its control from a table at every tick, and that table as a policy file."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.kinds import DpOptions
from armloop.controllers.policies.file import Policy, TrainingProgress, identity
from armloop.controllers.policies.value_table import ArmTable
from armloop.controllers.solvers.dp.axis import Axis
from armloop.controllers.solvers.dp.interpolation import GridTable
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.tracking.gains import tracking_weights
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.derivatives import linearize
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.rollouts import clip
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.tasks.guided import GuidedTask
from armloop.tasks.reach import Reach

# All chosen by trial.
_LEASH = 0.15, 1.5  # rad and rad/s by which the reference may lead the arm: more than feedback lags, less than a push
_CATCH = 1.5  # cells from the goal within which the table is too coarse to settle, and the LQR takes over
_CATCH_BANDWIDTH = 7.0  # rad/s: gentle, so that the LQR does not saturate a cell and a half away
_SERVO_SHARE = 0.7  # of the host's usual bandwidth, for following the reference
_LONGEST_ROLLOUT = 20.0  # s: a table that has not arrived by then will not
_ARRIVED = 0.02  # m
_CHECK_SPACING = 0.01  # rad between collision checks


class DpController(PlanningController):
    """Leads an arm of one or two joints to the task's goal from wherever it is.

    An arm that swings gets the table's torque for its measured state. An arm that lifts itself is servoed to a
    reference that the table steers, which makes up for friction and for errors in the model. The reference is
    leashed to the measured state, so after a push the table takes over from where the arm is.

    A grid in four dimensions is coarse, so with two joints an LQR finishes the last cell and a half.
    """

    advice = "Solve the table here with more controller.positions, or use ilqr."

    def __init__(self, arm: Arm, task: GuidedTask, dt: float, **options: Any) -> None:
        self._options, self.design, n = validate(DpOptions, options, "controller"), ArmTable(task), arm.n
        super().__init__(arm, task, dt)
        self._leash = self.design.lifts * np.outer(_LEASH, task.envelope.unit).ravel()
        self._inputs, self._outputs = np.empty((1, 3 * n)), np.zeros((1, 5 * n + 2 * n * n))

    @cached_property
    def table(self) -> GridTable:
        """The table, which is solved when it is first needed."""
        return self.design.solve(self._options)

    def plan(self, state: State) -> Trajectory:
        """Run the table on the model: between its nodes it knows nothing of thin obstacles."""
        states, tick = [np.r_[state.q, state.v]], self._tick()
        for _ in range(math.ceil(min(self.task.duration, _LONGEST_ROLLOUT) / self.dt)):
            self._advance(states[-1])
            states.append(tick.states[1].copy())
        ending, goal = self.arm.tool_position(np.array([states[-1][: self.arm.n], self.design.goal]))
        if np.linalg.norm(ending - goal) > _ARRIVED:
            log.warning(
                "On the model, the table does not reach the goal in time. Raise task.duration or controller.positions."
            )
        return Trajectory(np.array(states), self.dt)

    def violation(self, trajectory: Trajectory) -> str | None:
        """Only a collision counts: a table rides on the limits."""
        distinct = np.unique(np.round(trajectory.q / _CHECK_SPACING), axis=0, return_index=True)[1]
        return None if self.task.checker.all_clear(trajectory.q[distinct]) else "the arm touches something"

    def follow(self, trajectory: Trajectory, state: State) -> None:
        """Follow the table and not its rollout. The tracker reads in place the one step that each tick writes."""
        super().follow(self._tick(), state)
        self.trajectory.states[1] = trajectory.states[0]

    def act(self, state: State) -> Command:
        x = np.concatenate([state.q, state.v])
        self._advance(np.minimum(np.maximum(self.trajectory.states[1], x - self._leash), x + self._leash))
        return self.tracker.act(replace(state, time=0.0))

    def _tick(self) -> Trajectory:
        """Return the step from this tick to the next, as views of what `_advance` writes."""
        n = self.arm.n
        states, torques, gains = np.hsplit(self._outputs, [4 * n, 5 * n])
        return Trajectory(states.reshape(2, 2 * n), self.dt, torques, gains.reshape(1, n, 2 * n))

    def _advance(self, x: Array) -> None:
        """Set the states at this tick and the next, the torque between them, and the host's gains."""
        self._inputs[0, : len(x)], self._inputs[0, len(x) :] = x, self.table.action(x)
        self._kernel.into(self._inputs, self._outputs)

    @cached_property
    def _kernel(self) -> Kernel:
        arm, design, n, dt = self.arm, self.design, self.arm.n, self.dt
        x, u, system = ca.SX.sym("x", 2 * n), ca.SX.sym("u", n), self.task.system.with_dt(self.dt)
        torque = design.torque(x, u, dt)
        if n > 1:
            rest, holding = np.r_[design.goal, np.zeros(n)], arm.holding_torque(design.goal)
            (A,), (B,) = linearize(system, rest[None], holding[None])
            gain = solve_lqr(A, B, *tracking_weights(B, dt, _CATCH_BANDWIDTH, arm.limits.torque)).gain
            error = x - rest
            error[:n] -= design.endless * 2 * np.pi * ca.floor(error[:n] / (2 * np.pi) + 0.5)
            cells = np.array([axis.spacing for axis in self.table.axes]) * np.repeat([1, 2], n)
            near, free = ca.fabs(error) / cells, np.tile(self.task.envelope.swings_freely, 2)
            if free.any():  # a cart may catch its pole anywhere, and come back later
                near, error[:n] = (
                    near * free,
                    clip(error[:n], *np.outer([-1, 1], np.where(free, np.inf, 2 * cells)[:n])),
                )
            catching = ca.fmin(ca.fmax(holding - gain @ error, -arm.limits.torque), arm.limits.torque)
            torque = ca.if_else(ca.mmax(near) < _CATCH, catching, torque)
        following = design.dynamics(x, torque, *system.parameters.values())
        omega = bandwidth(dt) * _SERVO_SHARE * (design.lifts and self.tracker.needs_gains)
        gains = ca.kron(ca.DM([[omega**2, 2 * omega]]), arm.mass_matrix(x[:n]))
        return Kernel(ca.Function("tick", [x, u], [x, following, torque, gains]), lanes=1)


def train_table(task: GuidedTask, seed: int, /, **options: Any) -> Iterator[TrainingProgress]:
    """Solve the table. Nothing in that is random, and half a table is of no use, so it yields once."""
    controller = DpController(task.arm, task, task.dt, **options)
    table, design = controller.table, controller.design
    details = {"axes": [asdict(axis) for axis in table.axes], "goal": design.goal.tolist(), "lifts": design.lifts}
    arrays = {"values": table.values.astype(np.float32), "controls": table.controls}
    point = task.arm.tool_position(design.goal).round(3) + 0.0
    covers = f"any start, to the pose {(design.goal.round(3) + 0.0).tolist()} with the tool at {point.tolist()}"
    yield TrainingProgress(1.0, policy=Policy("grid", type(task).__name__, identity(task.arm), covers, details, arrays))


class StoredDpController(DpController):
    """Runs a table that `train_table` made, from any start."""

    def __init__(self, arm: Arm, task: GuidedTask, dt: float, policy: Policy) -> None:
        super().__init__(arm, task, dt)
        design, goal = self.design, checked("The policy's goal", policy.details["goal"], arm.n)
        if isinstance(task, Reach) and not task.oriented:
            # From another start, the task may bend the other way.
            apart = arm.tool_position(goal) - arm.tool_position(design.goal)
        else:
            apart = np.where(design.endless, np.sin((goal - design.goal) / 2), goal - design.goal)
        if np.abs(apart).max() > 1e-3:
            raise InputError(f"This table leads from {policy.range}, and the task has another goal. Train one for it.")
        if policy.details["lifts"] != design.lifts:
            made_to = "lift" if policy.details["lifts"] else "swing"
            raise InputError(
                f"This table was made to {made_to} the arm, which these limits do not suit. Train it again."
            )
        axes = [Axis(**axis) for axis in policy.details["axes"]]
        shape = [axis.count for axis in axes]
        if len(axes) != 2 * arm.n:
            raise InputError(f"The policy's table has {len(axes)} axes, and needs {2 * arm.n}. Train it again.")
        controls = checked("The policy's table", policy.arrays["controls"], *shape, arm.n)
        design.goal, self.table = goal, GridTable(axes, policy.arrays["values"], controls)
