"""The `impedance` controller."""

from typing import Any

import numpy as np

from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.compliance import Compliance
from armloop.controllers.tracking.impedance import CartesianImpedance
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import State
from armloop.tasks.task import Task


class ImpedanceController(PlanningController):
    """Follows the task's reference compliantly. With no stiffness and no force, it leaves the arm to a hand."""

    strict = False  # the task answers for its reference

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._compliance = validate(Compliance, options, "controller")
        super().__init__(arm, task, dt)

    def plan(self, state: State) -> Trajectory:
        if self._compliance.guides:
            return Trajectory.through(np.tile(state.q, (3, 1)), self.task.step)
        if self.task.reference is None:
            raise InputError("impedance follows a task's `reference`, and this task has none. Give it one.")
        return Trajectory(self.task.reference, self.task.step)

    def reset(self, state: State) -> None:
        self.tracker.impedance = CartesianImpedance(self.arm, self.dt, self._compliance)
        super().reset(state)
