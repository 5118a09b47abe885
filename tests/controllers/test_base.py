"""What every planning controller gets from its base."""

import pickle
import subprocess
import sys
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.controllers import PlanningController
from armloop.dynamics import LeastSquares, Problem, load_arm
from armloop.launch import run, train
from armloop.launch.assembly import assemble
from armloop.launch.running import request
from armloop.planning import Trajectory
from armloop.runtime import Command, State
from armloop.runtime.interface import resting_state
from armloop.tasks import Task


def planning(change=lambda trajectory: trajectory, seconds=1.5, **attributes):
    """Return a user's controller that blends from the start to the goal."""

    def plan(self, state):
        blend = (1 - np.cos(np.linspace(0, np.pi, 101))[:, None]) / 2
        return change(Trajectory.through(state.q + blend * (self.task.goal - state.q), seconds / 100))

    return type("Blend", (PlanningController,), {"plan": plan, **attributes})


@pytest.mark.parametrize("arm", ["iiwa14", "openarm", "so101"])
def test_one_method_makes_a_controller(arm):
    trial = run("reach", arm=arm, controller=planning(), set={"task.duration": 3, "world.mass_scale": 1.15})
    at_encoders = load_arm(arm).tool_position(trial.q[-1])  # a servo's backlash lies beyond them
    assert np.linalg.norm(at_encoders - trial.metrics["target"]) < 1e-3 and not trial.summary["interventions"]


def test_a_plan_past_a_limit_is_refused_unless_the_controller_is_lenient():
    with pytest.raises(InputError, match=r"would reach a (speed|torque).*strict"):
        run("reach", controller=planning(seconds=0.05))
    assert run("reach", controller=planning(seconds=0.05, strict=False)).summary["interventions"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: plan.q, "returned a ndarray"),
        (lambda plan: replace(plan, states=plan.q), r"states has shape \(101, 7\)"),
        (lambda plan: replace(plan, states=plan.states * np.nan), "NaN"),
        (lambda plan: replace(plan, states=plan.states[:1]), "two knots"),
        (lambda plan: replace(plan, step=0), "step above 0"),
        (lambda plan: replace(plan, torques=np.zeros((100, 6))), "torques has shape"),
        (lambda plan: replace(plan, gains=np.zeros((100, 7, 7))), "gains has shape"),
    ],
)
def test_a_malformed_plan_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        run("reach", controller=planning(change, strict=False))


ELSEWHERE = """
import pickle, sys
commands = []
for controller, first, later in pickle.load(sys.stdin.buffer):
    controller.reset(first)
    commands.append([controller.act(state) for state in (first, later)])
pickle.dump(commands, sys.stdout.buffer)
"""


@pytest.mark.slow
def test_controllers_that_were_reset_act_alike_after_another_reset_in_another_process():
    train("swingup", out="feedback.npz")
    short = {"controller.updates": 2}
    requests = [
        *(request("reach", arm="iiwa14", controller=kind) for kind in ("lqr", "ilqr", "mpc", "mppi")),
        request("reach", arm="so101", controller="pi2", set=short),
        request("excite", arm="iiwa14", set={"task.duration": 6}),
        request("swingup", controller="dp", set={"controller.positions": 41, "controller.speeds": 41}),
        request("swingup", policy="feedback.npz"),
        request("throw"),
    ]
    cases, expected = [], []
    for parts in map(assemble, requests):
        zero = np.zeros(parts.arm.n)
        first = State(0.0, parts.task.start, zero, zero, zero, Command())
        later = replace(first, time=0.3, q=first.q + 0.01)
        parts.controller.reset(first)
        expected.append([parts.controller.act(state) for state in (first, later)])
        cases.append((parts.controller, first, later))
    child = subprocess.run([sys.executable, "-c", ELSEWHERE], input=cloudpickle.dumps(cases), stdout=subprocess.PIPE)
    for ours, theirs in zip(expected, pickle.loads(child.stdout), strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert np.array_equal([a.q, a.v, a.torque], [b.q, b.v, b.torque]) and a.grip == b.grip


@pytest.mark.parametrize("controller", ["ilqr", "pi2"])
def test_a_plan_has_the_pace_of_a_problem_with_a_step_of_its_own(controller):
    class Coarse(Task):
        def make_problem(self):
            system = self.arm.system(0.03, inputs="torque", friction=False)
            return Problem(system, 100, LeastSquares(lambda x, u: [10 * (x[0] - 0.1), x[1], 0.1 * u]))

    parts = assemble(request("reach", arm="pendulum", task=Coarse, controller=controller))
    parts.controller.reset(resting_state(parts.arm, parts.task.start))
    assert parts.controller.trajectory.duration == pytest.approx(parts.task.duration)
