"""The `dp` controller's table as a policy file."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from armloop.common.arrays import checked
from armloop.common.errors import InputError
from armloop.controllers.dp import DpController
from armloop.controllers.policies.file import Policy, TrainingProgress, identity
from armloop.controllers.solvers.dp.axis import Axis
from armloop.controllers.solvers.dp.interpolation import GridTable
from armloop.dynamics.arm import Arm
from armloop.tasks.guided import GuidedTask
from armloop.tasks.reach import Reach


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
