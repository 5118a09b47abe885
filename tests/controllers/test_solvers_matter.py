"""Runs that each controller's solver is needed for: following the task's own first guess does not do them."""

import numpy as np
import pytest

from armloop.dynamics import LeastSquares, Problem
from armloop.launch import run
from armloop.tasks import Task

pytestmark = pytest.mark.slow

GOAL = 0.3


class Raise(Task):
    """A cost and nothing else, so the first guess is to hang still."""

    def make_problem(self):
        return Problem(self.system, self.steps, LeastSquares(lambda x, u: [30 * (x[0] - GOAL), 2 * x[1], 0.1 * u]))


class Late(Raise):
    """The goal appears after the first plan has ended."""

    def make_problem(self):
        goals = GOAL * (np.arange(self.steps + 1) * self.step > 1.5)[:, None]
        running = LeastSquares(lambda x, u, goal: [30 * (x[0] - goal), 2 * x[1], 0.1 * u])
        return Problem(self.system, self.steps, running, parameters={"goal": goals})


def raised(task, controller, **settings):
    return run("reach", arm="pendulum", task=task, controller=controller, set={"world.mass_scale": 1.1} | settings)


@pytest.mark.parametrize("controller", ["ilqr", "mpc", "mppi"])
def test_an_optimiser_finds_the_motion_from_the_cost_alone(controller):
    assert raised(Raise, controller).q[-500:] == pytest.approx(GOAL, abs=0.01)


def test_pi2_finds_the_motion_from_the_cost_alone():
    assert raised(Raise, "pi2").q[500:1000] == pytest.approx(GOAL, abs=0.03)


@pytest.mark.parametrize("controller", ["mpc", "mppi"])
def test_replanning_meets_a_goal_beyond_the_first_horizon(controller):
    q = raised(Late, controller).q
    assert abs(q[250]) < 0.01 and q[-100:] == pytest.approx(GOAL, abs=0.01)


def test_lqr_gains_hold_a_heavy_arm_on_the_reference():
    trial = run("reach", arm="iiwa14", controller="lqr", set={"world.mass_scale": 1.2})
    assert trial.metrics["error_m"] < 1e-3
