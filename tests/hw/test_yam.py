"""What is particular to the YAM: its drives' timeout, and a gripper whose motor turns more than once."""

import mujoco
import numpy as np
import pytest
from emulated import Stepped, wired

from armloop.common.errors import Fault
from armloop.dynamics.robot import TOOL_SITE
from armloop.hw.drivers import damiao
from armloop.hw.emulator.spec import FaultSpec
from armloop.launch import calibrate
from armloop.launch.devices.calibrating import stand_in

STROKE = 6.57


def test_it_matches_figures_from_its_makers_file():
    robot = wired("yam")
    robot.place(data := mujoco.MjData(robot.model), np.array([0.3, 1.2, 0.9, -0.4, 0.5, 0.7]))
    mujoco.mj_forward(robot.model, data)
    assert data.site(TOOL_SITE).xpos == pytest.approx([0.3557, 0.0246, 0.2005], abs=2e-4)
    assert data.qfrc_bias[robot.dofs] == pytest.approx([0, -3.519, 6.578, 1.321, 0.159, -0.001], abs=0.01)


def test_its_timeout_is_off_while_it_holds_and_back_on_once_it_is_released():
    rig = Stepped("yam")
    drives = [mount.actuator for mount in rig.bench.mounts]
    assert {each.registers["timeout"] for each in drives} == {8000}
    drives[1].state = damiao.TIMED_OUT  # as its maker's software leaves it
    rig.start()
    rig.drive(0.05)
    rig.wait(0.6)  # the host has died
    assert all(each.enabled for each in drives)
    assert rig.q == pytest.approx(rig.robot.home, abs=0.01)
    rig.connect().release()
    assert {(each.registers["timeout"], each.eeprom_writes, each.enabled) for each in drives} == {(8000, 0, False)}


@pytest.mark.parametrize(
    ("start", "sign"), [(0.0, 1), (0.25, -1), (0.4, 1), (3.0, 1), (6.2, -1), (6.35, 1), (STROKE, -1)]
)
def test_the_gripper_finds_its_turn_from_anywhere(start, sign):
    rig = Stepped("yam", start={"gripper": start}, devices={"gripper": {"sign": sign, "zero": 2.0}})
    step, trail = rig.bench._step, [start]
    rig.bench._step = lambda: (step(), trail.append(rig.bench.positions["gripper"]))
    rig.start()
    rig.drive(0.05)
    assert rig.plant.signals["gripper"][0] == pytest.approx(start / STROKE, abs=0.005)
    assert start - (0.8 if start > 6 else 0.15) < min(trail)  # a limp one opens, to tell closed from full
    assert max(trail) < start + (0.7 if abs(start - STROKE / 2) > 2.8 else 0.01)


@pytest.mark.parametrize("width", [0.0945, pytest.param(0.0885, marks=pytest.mark.slow)])
def test_a_gripper_round_something_wide_is_not_taken_for_closed(width, tmp_path, monkeypatch):
    robot = wired("yam")
    robot.place(data := mujoco.MjData(robot.model), robot.home)
    mujoco.mj_kinematics(robot.model, data)
    bar = {"center": data.site(TOOL_SITE).xpos.tolist(), "radius": width / 2}
    there = (1 - width / 0.095) * STROKE
    rig = Stepped(
        "yam", world={"obstacles": [bar]}, start={**dict(zip(robot.joints, robot.home, strict=True)), "gripper": there}
    )
    for _ in "with its torque off", "squeezing":
        rig.start()
        rig.drive(0.1, grip=1.0)
        assert rig.plant.signals["gripper"][0] == pytest.approx(there / STROKE, abs=0.06)  # the obstacle yields
        rig.plant.close()
    monkeypatch.setenv("ARMLOOP_CACHE", str(tmp_path))  # as on another computer
    if width > 0.094:  # the other has yielded to where the reading is plain
        with pytest.raises(Fault, match="may hold something, and reads the same"):
            rig.start()


def test_the_gripper_opens_and_closes_fully_and_is_felt_for_only_once():
    rig = Stepped("yam", start={"gripper": STROKE})
    rig.start()
    for grip in 0.0, 1.0, 0.0:
        rig.drive(0.6, grip=grip)
        assert rig.bench.positions["gripper"] == pytest.approx(grip * STROKE, abs=0.05)
        rig.plant.hold()
        began = rig.link.now()
        assert rig.plant.start().command.grip == pytest.approx(grip, abs=0.01)
        assert rig.link.now() - began < 0.1


@pytest.mark.parametrize("noted", [True, False])
def test_a_gripper_with_torque_is_never_opened_to_find_its_turn(noted, tmp_path, monkeypatch):
    rig = Stepped("yam", start={"gripper": STROKE})  # as on a sheet of paper, which its effort does not show
    rig.start()
    rig.drive(0.1, grip=1.0)
    rig.plant.close()
    step, trail = rig.bench._step, []
    rig.bench._step = lambda: (step(), trail.append(rig.bench.positions["gripper"]))
    if noted:
        assert rig.start().command.grip == pytest.approx(1, abs=0.005)
    else:
        monkeypatch.setenv("ARMLOOP_CACHE", str(tmp_path))
        with pytest.raises(Fault, match="may hold something"):
            rig.start()
    assert min(trail) > STROKE - 0.02


def test_a_gripper_that_restarted_in_a_run_finds_its_turn_anew():
    rig = Stepped("yam", start={"gripper": STROKE})
    rig.start()
    rig.drive(0.6, grip=0.0)
    rig.bench.inject(FaultSpec(kind="reboot", joint="gripper"))
    rig.wait(0.2)
    rig.plant.close()
    assert rig.device("gripper").enabled
    rig.start()
    rig.drive(0.05)
    assert rig.plant.signals["gripper"][0] == pytest.approx(rig.bench.positions["gripper"] / STROKE, abs=0.005)


def test_a_new_connection_keeps_its_grip_on_something_thin():
    rig = Stepped("yam", start={"gripper": 6.4})
    rig.start()
    rig.bench.inject(FaultSpec(kind="block", joint="gripper"))
    rig.drive(0.1, grip=1.0)
    rig.plant.close()
    step, torques = rig.bench._step, []
    rig.bench._step = lambda: (step(), torques.append(rig.device("gripper").torque))
    rig.start()
    rig.drive(0.05)
    assert 0.5 < 0.95 * torques[0] < min(torques) <= max(torques) < 1.2


@pytest.mark.slow
def test_calibrating_measures_the_grippers_whole_travel(caplog):
    rig = Stepped("yam")
    found = calibrate("yam", rig.link, guide=stand_in(rig.link))
    assert found["joints"]["gripper"]["range"] == pytest.approx((0, STROKE), abs=0.01)
    assert "`start`" not in caplog.text
