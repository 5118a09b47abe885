"""`scan` and `setup`, and a robot file's whole way from `scan` to `run`."""

import math
from pathlib import Path

import numpy as np
import pytest
from emulated import ARMS, Stepped, askew, six_joint_arm, wired

from armloop.common.errors import Fault, InputError
from armloop.dynamics.spec import BUNDLED
from armloop.launch import calibrate, run, scan, setup
from armloop.launch.devices.calibrating import stand_in


@pytest.mark.parametrize("arm", ARMS)
def test_scan_finds_the_bus_and_changes_nothing(arm):
    rig = Stepped(arm)
    found, bus = scan(rig.link), rig.robot.spec.bus
    assert (found["family"], found["baud"]) == (bus.family, bus.baud)
    assert [(each["id"], each["motor"]) for each in found["devices"]] == [(d.id, d.motor) for d in bus.joints.values()]
    assert found["rate"] >= rig.robot.spec.rate
    assert not any(mount.actuator.enabled or mount.actuator.eeprom_writes for mount in rig.bench.mounts)


@pytest.mark.parametrize("arm", ARMS)
def test_scan_reports_device_errors(arm):
    joint = Stepped(arm).robot.joints[1]
    rig = Stepped(arm, faults=[{"kind": "overload", "joint": joint}], quirks=["latched_overload"])
    rig.bench.advance = lambda until: None
    problems = {each["id"]: each["problem"] for each in scan(rig.link)["devices"] if each["problem"]}
    assert list(problems) == [rig.robot.spec.bus.joints[joint].id]
    assert "overload" in problems.popitem()[1]


def test_scan_finds_high_ids_and_a_servo_at_another_rate():
    rig = Stepped(
        "openmanipulator", devices={"joint2": {"registers": {"baud": 1}}, "joint3": {"registers": {"id": 200}}}
    )
    found = {each["id"]: each["baud"] for each in scan(rig.link)["devices"]}
    assert found == {11: 1_000_000, 12: 57600, 14: 1_000_000, 15: 1_000_000, 200: 1_000_000}


def test_the_draft_states_the_limits_that_the_robot_file_lacks():
    scan(Stepped("so101").link, arm=BUNDLED / "so101.xml", out="arm.yaml")
    assert not wired(Path("arm.yaml").absolute()).limits.unstated
    with pytest.raises(InputError, match="exists already"):
        scan(Stepped("so101").link, out="arm.yaml")


def plugging(rig):
    def prompt(text):
        for mount in rig.bench.mounts:
            mount.actuator.silent_until = 0.0 if f"for {mount.name} " in text else math.inf

    return prompt


@pytest.mark.parametrize("arm", ARMS)
def test_setup_gives_new_devices_ids_that_outlast_the_power(arm):
    rig = Stepped(arm, factory=True, lost=0.01)
    setup(arm, rig.link, prompt=plugging(rig))
    for mount in rig.bench.mounts:
        mount.actuator.restart()
        mount.actuator.silent_until = 0.0
    rig.calibration = rig.bench.calibration()
    assert [joint.id for joint in rig.calibration.joints.values()] == [d.id for d in rig.robot.spec.bus.joints.values()]
    assert rig.start().q == pytest.approx(rig.robot.home, abs=0.01)


@pytest.mark.parametrize("factory", [False, True])
@pytest.mark.parametrize("arm", ["so101", "openarm"])
def test_setup_changes_nothing_while_several_are_connected(arm, factory):
    rig = Stepped(arm, factory=factory)
    rig.bench.advance = lambda until: None  # a search of every id and rate takes many seconds
    before = [mount.actuator.registers["id"] for mount in rig.bench.mounts]
    with pytest.raises(Fault, match="Connect only the one for gripper"):
        setup(arm, rig.link, prompt=lambda text: None)
    assert [mount.actuator.registers["id"] for mount in rig.bench.mounts] == before


def test_setup_notices_that_the_servo_was_not_swapped():
    rig = Stepped("so101", factory=True)
    with pytest.raises(InputError, match="just been given id 6"):
        setup("so101", rig.link, prompt=lambda text: plugging(rig)("for gripper "))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["dynamixel", "damiao"])
def test_a_urdf_goes_through_scan_calibrate_and_run(family, tmp_path):
    urdf, mapping = six_joint_arm(tmp_path, family)
    robot = wired(urdf, bus=mapping["bus"])
    rig = Stepped(robot, devices=askew(robot.joints))
    scan(rig.link, arm=urdf, out="arms/six.yaml")
    calibrate("arms/six.yaml", rig.link, guide=stand_in(rig.link))
    rig.bench.move_by_hand(dict.fromkeys(robot.joints, 0.1))
    rig.wait(1.0)
    trial = run("reach", arm="arms/six.yaml", controller="lqr", port=rig.link)
    assert trial.metrics["reached"]
    rig.bench.physics.refresh()
    tool = rig.bench.physics.data.site("armloop_tool").xpos
    assert np.linalg.norm(tool - trial.metrics["target"]) < 0.005
