"""`check` names each difference that the emulator has, and no other. `python -m benchmarks.checks all` tries more."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from emulated import Stepped, wired

from armloop.cli.check import describe
from armloop.common.errors import InputError
from armloop.launch import check, replay, run

STEPPED = {"emulator.clock": "stepped"}


def named(result):
    return {each["quantity"]: each["joints"] for each in result["differences"]}


def measured(result, quantity, joint=None):
    return next(m["measured"] for m in result["measurements"] if (m["quantity"], m["joint"]) == (quantity, joint))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arm": "so101"}, "--port"),
        ({"emulate": True}, "--arm"),
        ({"arm": "so101", "emulate": True, "out": "check.txt"}, r"\.yaml"),
        ({"arm": "so101", "emulate": True, "out": "notes.yaml"}, "not an earlier fit"),
        ({"arm": "iiwa14", "emulate": True}, "has no `bus`"),
    ],
)
def test_mistakes_are_refused_before_anything_moves(arguments, message, tmp_path):
    (tmp_path / "notes.yaml").write_text("mine: 1\n")
    with pytest.raises(InputError, match=message):
        check(**arguments)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["so101", "yam"])
def test_nothing_is_named_on_an_arm_that_is_as_its_model_says(arm):
    rig = Stepped(arm, start={})
    step, trail = rig.bench._step, []
    rig.bench._step = lambda: (step(), trail.append(np.r_[rig.q - rig.robot.home, rig.bench.physics.v]))
    result = check(arm, rig.link, calibration=rig.calibration, set={"task.seed": 11})
    assert (result["differences"], result["stopped"]) == ([], None)
    assert "Nothing differs" in describe(result, True)
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)
    away, speed = np.hsplit(np.abs(trail[-12000:]), 2)
    assert away.max() < 0.33
    assert speed.max() < 1.5


@pytest.mark.slow
def test_a_servo_arms_differences_are_named_and_the_file_makes_up_for_them():
    world = STEPPED | {
        "world.delay": 0.008,
        "emulator.devices.shoulder_lift.strength": 0.7,
        "emulator.devices.shoulder_pan.backlash": 0.035,
    }
    result = check("so101", emulate=True, set=world | {"task.seed": 12})
    lift = ["shoulder_lift"]
    assert named(result) == {"delay": [], "stiffness": lift, "torque_scale": lift, "backlash": ["shoulder_pan"]}
    assert measured(result, "delay") == pytest.approx(0.0102, abs=0.0015)
    assert measured(result, "stiffness", *lift) == pytest.approx(0.7 * 8.9, rel=0.07)
    assert measured(result, "backlash", "shoulder_pan") == pytest.approx(0.035, rel=0.25)
    assert yaml.safe_load(Path("check.yaml").read_text())["report"]["differences"] == result["differences"]
    assert replay(result["trial"]).identical

    fitted = world | {"arm.identified": "check.yaml"}
    assert named(check("so101", emulate=True, set=fitted | {"task.seed": 13}, out="again.yaml")) == {}
    loose = {"safety": {"contact_torque": 0.3}}
    before, after = (
        run("track", arm="so101", controller="lqr", emulate=True, set=keys | loose).metrics["error_m"]
        for keys in (world, fitted)
    )
    assert after < 0.7 * before


@pytest.mark.slow
def test_a_drives_differences_are_named_and_a_slow_adapter_with_a_rate_that_works():
    devices = {"joint3": {"strength": 0.7}, "joint1": {"backlash": 0.03}}
    result = check("yam", emulate=True, set=STEPPED | {"emulator.devices": devices, "task.seed": 14})
    assert named(result) == {"stiffness": ["joint3"], "torque_scale": ["joint3"], "backlash": ["joint1"]}
    assert measured(result, "torque_scale", "joint3") == pytest.approx(0.7, abs=0.03)

    result = check("openmanipulator", emulate=True, set=STEPPED | {"emulator.latency": 0.016})
    assert named(result) == {"round_trip": []}
    assert measured(result, "round_trip") == pytest.approx(0.018, abs=0.001)
    assert "--set rate=40" in result["differences"][0]["remedy"]


@pytest.mark.slow
def test_the_command_names_a_profile_and_a_winding_that_the_driver_cannot_see():
    settings = [
        "--set",
        "emulator={clock: stepped, quirks: [profile_stays_on, other_winding]}",
        "--set",
        "task.seed=15",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "armloop.cli", "check", "--arm", "so101", "--emulate", "--json", *settings],
        capture_output=True,
    )
    result = json.loads(done.stdout)
    assert done.returncode == 1
    assert set(named(result)) == {"profile", "stiffness", "torque_scale"}
    assert measured(result, "profile", "elbow_flex") == pytest.approx(25400 * math.tau / 4096, rel=0.3)
    assert measured(result, "stiffness", "elbow_flex") == pytest.approx(1.53 * 8.9, rel=0.07)


@pytest.mark.slow
def test_a_stop_still_leaves_a_file_that_changes_nothing():
    fault = {"kind": "overheat", "joint": "elbow_flex", "at": 0.5}
    result = check("so101", emulate=True, set=STEPPED | {"emulator.faults": [fault]})
    assert "overheating" in result["stopped"]
    assert "too soon to measure" in describe(result, False)
    assert wired("so101", identified=str(result["out"])).actuators.kp == pytest.approx(wired("so101").actuators.kp)
