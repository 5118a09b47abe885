"""The first move on a bus is slow, weak and watched. Judged by the emulator's true values."""

import numpy as np
import pytest
from emulated import Stepped

import armloop
from armloop import Fault, replay
from armloop.hw.emulator.remote import obey

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("arm", "mistake"),
    [("openarm", ("sign", "joint4")), ("openarm", ("sign", "joint2")), ("openmanipulator", (90, "joint3"))],
)
def test_a_wrong_calibration_ends_the_first_move_gently(benchmark_module, arm, mistake):
    cases = benchmark_module("miscalibration")
    speed, torque, reason = cases.first_move(arm, cases.Mistake(*mistake))
    assert 0 < speed < 1.2 and torque < 0.45 and "calibrate --tour" in reason


def test_only_the_first_move_of_a_script_is_slowed():
    rig = Stepped("so101")
    with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
        robot.move_joints({"shoulder_pan": 0.02}, speed=1.0)  # too short to prove anything
        robot.move_joints({"shoulder_pan": 1.0}, speed=1.0)
        assert obey(rig.emulator, {})["peak_speed"] < 0.8
        robot.move_joints({"shoulder_pan": 0.0}, speed=1.0)
        assert obey(rig.emulator, {})["peak_speed"] > 1.5
    assert replay(robot.trial).identical


def test_a_script_that_begins_with_a_task_makes_a_first_move_before_it():
    rig = Stepped("openarm")
    with armloop.connect("openarm", rig.link, calibration=rig.calibration) as robot:
        assert robot.run("reach", controller="lqr")["reached"]
    calls = [event.details["call"] for event in robot.trial.events if event.kind == "input"]
    assert calls[:4] == ["hold", "move_joints", "move_joints", "load"]
    assert replay(robot.trial).identical


@pytest.mark.parametrize(("safety", "stops"), [({}, True), ({"first_torque": 0.5}, False)])
def test_a_first_move_is_weak_whatever_the_contact_threshold(safety, stops):
    rig = Stepped("openarm", world={"friction": {"joint1": 14.0}})  # of 40 N m
    settings = {"safety": {"contact_torque": 0.5, **safety}}
    with armloop.connect("openarm", rig.link, calibration=rig.calibration, set=settings) as robot:
        if stops:
            with pytest.raises(Fault, match="'joint1' needs far more torque"):
                robot.move_joints({"joint1": 0.5})
        else:
            robot.move_joints({"joint1": 0.5})
    assert np.isclose(rig.q[0], 0.5, atol=0.02) != stops
