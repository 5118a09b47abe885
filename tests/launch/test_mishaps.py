"""What an arm meets in its first week, as whole runs through the emulator, judged by its true values.

Wrong calibrations are in test_first_move.py, a scene at `release` in test_releasing.py, and a host that dies in
test_fast_motions.py.
"""

import numpy as np
import pytest

from armloop import InputError, load_arm, load_trial, run
from armloop.runtime.interface import Command

pytestmark = pytest.mark.slow


@pytest.fixture
def perform(benchmark_module):
    return benchmark_module("faults").perform


@pytest.mark.parametrize(("task", "controller"), [("reach", "mpc"), ("track", "lqr")])
def test_a_payload_shakes_no_controller(perform, task, controller):
    unloaded, loaded = (perform("openarm", task, controller, {"world.payload": mass}) for mass in (0.0, 2.0))
    assert loaded.reason is None and loaded.peak_speed < max(1.5, 1.2 * unloaded.peak_speed)


@pytest.mark.parametrize(
    ("arm", "joint", "at", "payload"),
    [
        ("openarm", "joint1", 1.5, 2.0),
        ("openarm", "joint1", 4.5, 2.0),
        ("so101", "elbow_flex", 0.6, 0.0),
        ("openmanipulator", "joint2", 0.6, 0.0),
    ],
)
def test_a_stop_makes_no_lurch(perform, arm, joint, at, payload):
    hot = [{"kind": "hot", "joint": joint, "at": at}]
    outcome = perform(arm, settings={"emulator.faults": hot, "world.payload": payload})
    assert "overheating" in outcome.reason and outcome.peak_speed < 1.2


def test_a_blocked_joint_is_let_go(perform):
    outcome = perform("openarm", settings={"emulator.faults": [{"kind": "block", "joint": "joint1", "at": 2.2}]})
    assert "'joint1' is blocked" in outcome.reason and outcome.torque_left < 0.3


def test_a_sphere_at_the_target_is_let_go(perform):
    target = run("reach", set={"task.duration": 3.0}, controller="lqr").metrics["target"]
    outcome = perform("openarm", settings={"world.obstacles": [{"center": target, "radius": 0.04}]})
    assert "has hit something" in outcome.reason and 0 < outcome.peak_force < 25 and outcome.left < 3


class Deserter:
    """Holds still in its rehearsal, and then heads for the table."""

    built = 0

    def __init__(self, arm, task, dt):
        self.start, self.way = task.start, np.array([0.0, 0.6, 0.0, 0.0, 0.0]) * Deserter.built
        Deserter.built = 1

    def reset(self, state):
        pass

    def act(self, state):
        return Command(self.start + self.way * min(state.time, 2.0))


def test_a_controller_that_leaves_its_rehearsal_does_not_press_on_the_table(perform, monkeypatch):
    monkeypatch.setattr(Deserter, "built", 0)
    outcome = perform("so101", controller=Deserter, keep="trial.mcap")
    assert outcome.peak_force < 8 and outcome.left < 3
    assert load_arm("so101").tool_position(load_trial("trial.mcap").signals["true_q"])[:, 2].min() < 0.04


@pytest.mark.parametrize(
    "settings", [{"task.target": [300, 0, 400]}, {"scene.obstacles": [{"center": [300, 0, 400], "radius": 50}]}]
)
def test_millimetres_are_refused(perform, settings):
    with pytest.raises(InputError, match="metres"):
        perform("openarm", settings=settings)
