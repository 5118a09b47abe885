"""The `lqr` controller."""

from typing import Any

import numpy as np

from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.kinds import LqrOptions
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.tracking.gains import feedback_design, tracking_gains, tracking_weights
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.derivatives import linearize
from armloop.planning.trajectory import Trajectory, feed_forward
from armloop.runtime.interface import State
from armloop.tasks.task import Task

_MOST_TICKS = 20_000  # beyond this, gains are designed for each planning step and not for each tick, to save time


class LqrController(PlanningController):
    """Tracks the task's reference by finite-horizon LQR, which ends in the infinite-horizon regulator at the goal."""

    strict = False  # the task answers for its reference

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options = validate(LqrOptions, options, "controller")
        super().__init__(arm, task, dt, self._options.bandwidth)

    def plan(self, state: State) -> Trajectory:
        arm, task, n = self.arm, self.task, self.arm.n
        if task.reference is None:
            raise InputError("lqr follows a task's `reference`, and this task has none. Give it one, or use ilqr.")
        states, torques = task.reference, feed_forward(arm, task.reference, task.step)
        period = self.dt if task.duration <= _MOST_TICKS * self.dt else task.step
        system, omega = feedback_design(arm, period, self.dt, self._options.bandwidth)
        knots = np.minimum(np.arange(0, len(torques) + 0.5, period / task.step).astype(int), len(torques) - 1)
        controls = arm.controls(system.inputs, states[knots, :n], states[knots, n:], torques[knots])
        (A,), (B,) = linearize(system, states[-1:], controls[-1:])
        names = [f"joint {name!r}" for name in arm.joints * 2]
        weights = tracking_weights(B[:, -n:], period, omega, system.high[-n:])
        final = solve_lqr(A, B[:, -n:], *weights, names=names).cost_to_go
        gains = tracking_gains(system, states[knots], controls[:-1], omega, final)
        first_ticks = np.searchsorted(knots[:-1], range(len(torques))).clip(max=len(gains) - 1)
        return Trajectory(states, task.step, torques, gains[first_ticks])
