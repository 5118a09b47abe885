"""The `ilqr` controller."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.progress import progress
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.guess import controls_for, first_guess, trajectory_of, with_lqr_gains
from armloop.controllers.kinds import IlqrOptions
from armloop.controllers.solvers.ilqr import solve_ilqr
from armloop.controllers.solvers.plan import Plan
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import PENALTY, Problem
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import State
from armloop.tasks.task import Task

_TOLERANCE = 1e-5  # share of the cost that a step must promise: far less than errors in the model change it


def optimise(problem: Problem, x0: Array, states: Array, controls: Array, options: IlqrOptions, **more: Any) -> Plan:
    """Return iLQR's plan from `x0`. Its first rollout tracks the guess `states`, `controls`."""
    guess = with_lqr_gains(problem.system, states, controls, bandwidth(problem.system.dt))
    more |= {"iterations": options.iterations, "ddp": options.ddp}
    return solve_ilqr(problem, x0, guess, tolerance=_TOLERANCE, penalty=PENALTY, **more)


class IlqrController(PlanningController):
    """Optimises the whole task once, then tracks that plan.

    Attributes:
        solution: The solver's Plan, with its cost and its report.
    """

    strict = False  # an optimum may ride on a limit

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options = validate(IlqrOptions, options, "controller")
        super().__init__(arm, task, dt, self._options.bandwidth)

    def plan(self, state: State) -> Trajectory:
        problem, guess = self.task.problem, first_guess(self.task, state)
        x0, controls = np.r_[state.q, state.v], controls_for(self.arm, problem.system, guess)
        with progress("Planning", self._options.iterations) as show:
            self.solution = optimise(
                problem,
                x0,
                guess,
                controls,
                self._options,
                on_iteration=lambda count, cost: show(count, f"cost {cost:.4g}"),
            )
        return trajectory_of(problem.system, self.solution.states, self.solution.controls)
