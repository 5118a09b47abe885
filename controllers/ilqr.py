"""The `ilqr` controller."""

from typing import Any

import numpy as np

from armloop.common.progress import progress
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.guess import first_guess, trajectory_of, with_lqr_gains
from armloop.controllers.kinds import IlqrOptions
from armloop.controllers.solvers.ilqr import solve_ilqr
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import State
from armloop.tasks.task import Task

TOLERANCE = 1e-5
"""iLQR stops when a step promises less than this share of the cost: far less than errors in the model change it."""


class IlqrController(PlanningController):
    """Optimises the whole task once, then tracks that plan.

    Attributes:
        solution: The solver's Plan, with its cost and its report.
    """

    strict = False  # limits are costs, so an optimum may graze them

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options = validate(IlqrOptions, options, "controller")
        super().__init__(arm, task, dt, self._options.bandwidth)

    def plan(self, state: State) -> Trajectory:
        problem, options = self.task.problem, self._options
        guess = with_lqr_gains(problem, first_guess(self.task, state), bandwidth(problem.system.dt))
        with progress("Planning", options.iterations) as show:
            self.solution = solve_ilqr(
                problem, np.r_[state.q, state.v], guess, iterations=options.iterations, tolerance=TOLERANCE,
                ddp=options.ddp, on_iteration=lambda count, cost: show(count, f"cost {cost:.4g}"),
            )  # fmt: skip
        return trajectory_of(problem.system, self.solution.states, self.solution.controls)
