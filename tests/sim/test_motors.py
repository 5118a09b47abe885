"""One actuator model: an arm with a bus in MuJoCo, against data sheets, the compiled model and the emulated devices."""

from dataclasses import replace

import numpy as np
import pytest

from armloop.dynamics import Arm, load_arm
from armloop.dynamics.loading.bundle import pack, unpack
from armloop.dynamics.loading.bus import BUILT_IN, Family
from armloop.hw import Emulator, SteppedLink
from armloop.hw.emulator.spec import EmulatorSpec
from armloop.hw.families import driver
from armloop.hw.plant import SerialPlant
from armloop.hw.wiring import connect
from armloop.runtime import Command
from armloop.sim import MujocoPlant, WorldSpec

DT = 0.005
WHEEL = """<mujoco><option gravity="0 0 0"/><compiler angle="radian"/><worldbody><body pos="0 0 1">
<joint name="wheel" range="-2.8 2.8"/><geom size="0.05" mass="0.3"/></body></worldbody></mujoco>"""


def wheel(folder, family, motor, **settings):
    (folder / "wheel.xml").write_text(WHEEL)
    bus = {"family": family, "joints": {"wheel": {"id": 1, "motor": motor}}}
    return load_arm(folder / "wheel.xml", bus=bus, home=[-2.0], **settings)


def on_emulator(robot, **devices):
    emulator = Emulator(robot, WorldSpec(), EmulatorSpec(clock="stepped", devices=devices))
    return SerialPlant(robot, connect(robot, SteppedLink(emulator)), emulator.bench.calibration(), DT)


def step_response(plant, robot, goal, seconds):
    """Return q, v and torque at each tick after the goal jumps, (3, ticks)."""
    plant.start()
    zero, states = np.zeros(1), []
    for tick in range(round(seconds / DT)):
        states.append(plant.read(tick * DT))
        plant.write(Command(zero + goal, zero, robot.actuators.kp, robot.actuators.kd, zero))
    return np.array([np.r_[state.q, state.v, state.torque] for state in states]).T


@pytest.mark.parametrize(
    ("family", "motor", "stall", "unloaded"),
    [
        ("dynamixel", "XC330-T288", 1.0, 71),
        ("dynamixel", "XC330-T181", 0.8, 113),
        ("dynamixel", "XC430-W150", 1.6, 106),
        ("dynamixel", "XH540-W150", 7.1, 70),
        ("dynamixel", "XM430-W350", 4.1, 46),
        ("feetech", "STS3215", 1.9, 49.8),  # a Feetech's target moves at 3400 ticks a second
        ("feetech", "STS3250", 4.9, 49.8),
    ],
)
def test_a_servo_keeps_to_its_data_sheet_and_moves_as_on_its_bus(tmp_path, family, motor, stall, unloaded):
    robot = wheel(tmp_path, family, motor).robot
    assert robot.actuators.kind == "position" and robot.limits.torque == pytest.approx(stall, rel=0.04)
    seconds = 30 / unloaded  # half a turn
    q, v, torque = step_response(MujocoPlant(robot, WorldSpec(), DT, backlash=True), robot, 2.0, seconds)
    assert v[-1] == pytest.approx(unloaded * np.pi / 30, rel=0.08)
    losses = driver(family).motor(motor).friction + driver(family).motor(motor).viscous * v[-1]
    assert torque[-1] == pytest.approx(losses, abs=0.02 * stall) and np.abs(torque).max() <= stall * 1.001
    bus = on_emulator(robot)
    assert bus.robot.actuators.kp == pytest.approx(robot.actuators.kp)
    emulated = step_response(bus, robot, 2.0, seconds)
    assert np.abs(emulated[0] - q).max() < 0.003 * v.max()  # the bus's delay is about a millisecond
    assert emulated[2, -20:].mean() == pytest.approx(losses, abs=0.02 * stall)


def test_a_drive_has_no_torque_left_at_its_top_speed(tmp_path):
    robot = wheel(tmp_path, "damiao", "DM4340", gains={"wheel": {"kp": 100, "kd": 1}}).robot
    _, v, torque = step_response(MujocoPlant(robot, WorldSpec(), DT), robot, 2.0, 0.3)
    assert torque[1] == 27 and v[-1] == pytest.approx(1.05 * 5.5, rel=0.01) and abs(torque[-1]) < 1


@pytest.mark.parametrize("name", ["so101", "koch"])
def test_the_compiled_model_saturates_as_the_simulation_does(name):
    robot = load_arm(name, scene={"floor": None}).robot
    arm = Arm(replace(robot, actuators=replace(robot.actuators, goal_speed=None)))
    goals = arm.home + np.repeat([[1.5, 0, 0, 0, 2], [-1.5, 0, 0, 0, -2]], 200, axis=0)  # flat out, and then reversed
    plant, zero, poses = MujocoPlant(arm.robot, WorldSpec(), 0.001), np.zeros(arm.n), []
    for goal in goals:
        plant.write(Command(goal, zero, arm.actuators.kp, zero, zero))
        poses.append(plant.physics.q)
    predicted = arm.rollout(np.r_[arm.home, zero], goals[None], dt=0.001)[0, 1:, : arm.n]
    assert np.abs(predicted - poses).max() < 0.002 and np.ptp(poses, axis=0)[0] > 0.5


def test_links_hang_below_their_encoders_by_half_the_backlash():
    robot = load_arm("so101").robot
    plant = MujocoPlant(robot, WorldSpec(), 0.01, backlash=True)
    plant.start()
    assert plant.read(0.3).q == pytest.approx(robot.home, abs=1e-5)
    assert plant.signals["true_q"] - robot.home == pytest.approx(np.radians([0, 0.25, 0.25, 0.25, 0]), abs=1e-5)


def test_a_weak_supply_lowers_what_is_planned_for(tmp_path):
    robot = wheel(tmp_path, "feetech", "STS3215").robot
    found = on_emulator(robot, wheel={"voltage": 5.0})
    _, v, torque = step_response(found, found.robot, 2.0, 0.4)
    assert v.max() == pytest.approx(found.robot.limits.speed, rel=0.05) and v.max() < 3.7
    assert found.robot.limits.torque == pytest.approx(1.9 * 5 / 7.4)
    assert found.robot.torque_range(v[-1:])[1] == pytest.approx(torque[-1] + 0.549 * v[-1], rel=0.01)


def test_the_model_travels_with_a_trial_and_only_a_bus_brings_it():
    robot = load_arm("so101").robot
    np.testing.assert_equal(vars(unpack(pack(robot)).actuators), vars(robot.actuators))
    for plain in ({"bus": None}, {"actuators": "torque"}):  # the second is nothing that a Feetech can be
        assert load_arm({"model": "so101", **plain}).actuators.curve is None


@pytest.mark.parametrize("name", BUILT_IN)
def test_loading_knows_each_family_as_its_driver_does(name):
    assert BUILT_IN[name] == Family(driver(name).kinds, driver(name).motors, driver(name).max_gains)
