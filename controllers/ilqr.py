"""The `ilqr` controller."""

import copy
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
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
_SWING_SHARE = 0.88  # of the torque limits: a swing then bears masses that are a twentieth off
_WIDER_MARGINS = 1.5, 2.2, 3.2, 4.5  # times the usual one: the last is a tenth of the arm's length


def optimise(problem: Problem, x0: Array, states: Array, controls: Array, options: IlqrOptions, **more: Any) -> Plan:
    """Return iLQR's plan from `x0`. Its first rollout tracks the guess `states`, `controls`."""
    guess = with_lqr_gains(problem.system, states, controls, bandwidth(problem.system.dt))
    more |= {"iterations": options.iterations, "ddp": options.ddp}
    return solve_ilqr(problem, x0, guess, tolerance=_TOLERANCE, penalty=PENALTY, **more)


def weakened(problem: Problem, share: float) -> Problem:
    """Return the problem with weaker motors. A swing takes all the torque that it is given, and feedback needs some."""
    weaker, system = copy.copy(problem), copy.copy(problem.system)
    system.low, system.high = share * system.low, share * system.high
    weaker.system, weaker.built = system, {}
    return weaker


def optimise_task(task: Task, state: State, options: IlqrOptions) -> tuple[Problem, Plan]:
    """Return the task's problem, with margins round the scene as wide as it takes to keep clear, and its plan."""
    problem, clearance, guess = task.problem, task.clearance, first_guess(task, state)
    x0, controls = np.r_[state.q, state.v], controls_for(task.arm, problem.system, guess)
    with progress("Planning", options.iterations) as show:
        for margins in (*_WIDER_MARGINS, None):
            plan = optimise(
                weakened(problem, _SWING_SHARE) if task.swings else problem,
                x0,
                guess,
                controls,
                options,
                on_iteration=lambda count, cost: show(count, f"cost {cost:.4g}"),
            )
            poses = plan.states[:, : task.arm.n]
            if not (clearance and margins) or clearance.guided or clearance.is_clear(poses):
                break
            problem = clearance.widened(task.problem, poses, margins)
    return problem, plan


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
        problem, self.solution = optimise_task(self.task, state, self._options)
        motion = trajectory_of(problem.system, self.solution.states, self.solution.controls)
        clearance = self.task.clearance
        if clearance and not clearance.guided and not clearance.is_clear(motion.q, 0.0):
            raise InputError(
                "iLQR found no plan that keeps clear of the scene and the arm itself. Give the task a `reference` "
                "that does, such as one from `Planner`, or name what it may touch in `may_touch`."
            )
        return motion
