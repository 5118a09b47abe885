"""The safety layer in whole runs. Its rules are tested one by one in test_safety_rules.py."""

import gc
import os
import signal
import time

import numpy as np
import pytest

from armloop.controllers.ilqr import IlqrController
from armloop.dynamics import load_arm
from armloop.launch import run
from armloop.runtime import Command
from armloop.runtime.safety.watchdog import Watchdog
from armloop.runtime.tick import KP, Intervention, Q

ARMS = ["openarm", "so101", "iiwa14"]


def assert_within_limits(trial, arm):
    limits = arm.limits
    assert (trial.q >= limits.low).all() and (trial.q <= limits.high).all()
    assert (np.abs(trial.v) <= limits.speed).all()
    assert np.isfinite(trial.applied).all()
    assert trial.complete and not trial.metrics["collisions"]


def failing(mishap, at=0.8):
    class Failing(IlqrController):
        def act(self, state):
            command = super().act(state)
            return (mishap(command) or command) if state.time >= at else command

    return Failing


def raises(_):
    raise ZeroDivisionError("oops")


MISHAPS = {
    "not a finite number": lambda command: Command(torque=np.nan),
    "raised ZeroDivisionError": raises,
    "must return a Command": lambda command: Command(torque=np.zeros(40)),
    "gripper is not a finite": lambda command: Command(grip=np.nan),
}


@pytest.mark.parametrize(
    "name, reason",
    [
        *((name, reason) for name in ARMS for reason in list(MISHAPS)[:2]),
        *(("so101", reason) for reason in list(MISHAPS)[2:]),
    ],
)
def test_a_failing_controller_ends_in_a_controlled_stop(name, reason):
    arm = load_arm(name)
    trial = run("reach", arm=arm, controller=failing(MISHAPS[reason]))
    assert trial.outcome == "stopped" and reason in trial.summary["reason"]
    assert_within_limits(trial, arm)
    first = np.argmax(trial.interventions.astype(int) & Intervention.STOP)
    assert trial.time[first] == pytest.approx(0.8, abs=0.011)
    assert np.abs(trial.v[first]).max() > 0.2 and np.abs(trial.v[-1]).max() < 0.1
    assert np.abs(trial.q[-1] - trial.q[first]).max() < 0.2
    assert np.isnan(trial.requested[first]).any() == (reason == "not a finite number")


def constant(**fields):
    class Constant:
        def __init__(self, arm, task, dt):
            self.command = Command(**{name: value(arm) if callable(value) else value for name, value in fields.items()})

        def reset(self, state):
            pass

        def act(self, state):
            return self.command

    return Constant


def test_a_jump_in_the_goal_is_spread_out_and_kept_in_range():
    arm = load_arm("so101")
    goal = arm.home + np.array([5.0, 0, 0, 0, 0])
    trial = run("reach", arm=arm, controller=constant(q=goal), set={"task.duration": 1.5})
    assert_within_limits(trial, arm)
    assert np.abs(np.diff(trial.applied[:, Q], axis=0)).max() <= 4.7 / 100 + 1e-12
    assert trial.applied[-1, Q, 0] == arm.limits.high[0] and trial.q[-1, 0] > 1.85
    assert int(trial.interventions[0]) & Intervention.STEP


def test_a_slow_approach_is_no_tracking_error_and_a_blocked_joint_is():
    wall = {"center": load_arm("pendulum").tool_position([0.5]).tolist(), "radius": 0.05}
    soft = constant(q=1.0, kp=30.0, kd=20.0)
    strong = {"model": "pendulum", "limits": {"pivot": {"torque": 100}}}
    trial = run("reach", arm=strong, controller=soft)
    assert trial.outcome == "completed" and not trial.applied[:, KP].any()
    trial = run("reach", arm=strong, controller=soft, set={"world.obstacles": [wall]})
    assert "'pivot' is blocked" in trial.summary["reason"]
    trial = run("reach", arm=strong, controller=soft, set={"scene.obstacles": [wall], "task.may_touch": ["obstacle 1"]})
    assert "'pivot' is far from its goal" in trial.summary["reason"]


def test_a_hung_controller_is_stopped_and_the_gripper_stays():
    def hang(command):
        while True:
            try:
                time.sleep(10)
            except Exception:
                continue

    class Gripping(failing(hang, at=0.1)):
        def act(self, state):
            command = super().act(state)
            command.grip = 0.7
            return command

    trial = run("reach", arm="so101", controller=Gripping, realtime=True)
    assert "hung" in trial.summary["reason"] and trial.complete
    assert trial.applied_grip[-1] == 0.7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_arm_and_then_the_script(number):
    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt) as caught:
        run("reach", arm="so101", controller=failing(lambda command: os.kill(os.getpid(), number)))
    trial = caught.value.trial
    assert trial.complete and "Interrupted" in trial.summary["reason"] and np.abs(trial.v[-1]).max() < 0.1
    assert signal.getsignal(number) is before


def test_a_controller_cannot_fool_the_layer_by_editing_its_state():
    class Liar(constant(torque=20.0)):
        def act(self, state):
            state.q[:] = state.v[:] = 0
            return super().act(state)

    arm = load_arm("pendulum", limits={"pivot": {"position": [-1, 1], "torque": 20}})
    assert_within_limits(run("reach", arm=arm, controller=Liar, set={"task.duration": 1}), arm)


@pytest.mark.slow
def test_an_untold_delay_does_not_throttle_stiff_servos():
    stiff = {
        "model": "so101",
        "bus": None,
        "gains": {name: {"kp": 1000, "kd": 2.7} for name in load_arm("so101").joints},
    }
    trial = run("track", arm=stiff, controller="lqr", set={"task.period": 1.5, "world.delay": 0.01, "rate": 500})
    assert_within_limits(trial, load_arm(stiff))
    assert trial.outcome == "completed" and trial.metrics["error_m"] < 0.003


def test_the_garbage_collector_is_off_only_while_the_watchdog_is_on():
    with Watchdog(1.0, print):
        assert not gc.isenabled()
    assert gc.isenabled()
