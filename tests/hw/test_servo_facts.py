"""What owners and bench tests report of Feetech and Dynamixel servos, and each unconfirmed fact both ways."""

import math

import numpy as np
import pytest
from emulated import Stepped, wired

from armloop.common.errors import Fault
from armloop.dynamics.servo_motors import TICK
from armloop.hw.bus import Goal
from armloop.hw.drivers.feetech import OVERLOAD
from armloop.hw.servos import READ
from armloop.hw.wiring import connect
from armloop.runtime.interface import Command

AS_LEROBOT_LEAVES_IT = {"acceleration": 254, "max_acceleration": 254, "lock": 0}


def one_servo(arm, joint, **spec):
    rig = Stepped(arm, **spec)
    rig.bench.mount(joint).backlash = 0.0
    bus = connect(rig.robot, rig.link)
    return rig, bus, next(device for device in bus.devices if device.name == joint)


def time_to_cover(rig, bus, device, ticks):
    """Return the seconds that a jammed Feetech servo takes to ask for 99% of the duty that a step is worth."""
    rig.bench.move_by_hand(rig.bench.positions)
    rig.bench.mount(device.name).backlash = 0.0
    bus.inspect(device)
    servo, began = rig.device(device.name), rig.link.now()
    bus.put(device.id, "goal_position", round(device.angle / TICK) + ticks)
    while servo.duty < 0.99 * servo.registers["p"] * servo.motor.duty_gain * ticks * TICK:
        rig.wait(0.001)
        assert rig.link.now() - began < 1
    return rig.link.now() - began


def triangle(ticks, acceleration):
    return math.sqrt(ticks / acceleration) * (2 - math.sqrt(0.02))


@pytest.mark.parametrize(
    ("writes", "seconds"),
    [
        ({}, triangle(150, 5000)),
        ({"acceleration": 254}, triangle(150, 5000)),
        ({"max_acceleration": 254, "acceleration": 0}, triangle(150, 5000)),
        ({"max_acceleration": 254, "acceleration": 254}, triangle(150, 25400)),
        ({"max_acceleration": 0}, triangle(150, 5000)),
        ({"max_acceleration": 0, "acceleration": 0}, 150 / 3400),
    ],
)
def test_the_emulated_profile_is_the_measured_one(writes, seconds):
    rig, bus, device = one_servo("so101", "shoulder_pan")
    for name, value in {"torque_enable": 1, **writes}.items():
        bus.put(device.id, name, value)
    rig.wait(0.01)
    assert time_to_cover(rig, bus, device, 150) == pytest.approx(seconds, abs=0.008)


@pytest.mark.parametrize("registers", [{}, AS_LEROBOT_LEAVES_IT])
@pytest.mark.parametrize(("quirks", "seconds"), [([], 150 / 3400), (["profile_stays_on"], triangle(150, 25400))])
def test_the_profile_is_turned_off_or_as_far_as_it_goes_and_not_for_good(registers, quirks, seconds):
    rig = Stepped("so101", devices={"shoulder_pan": {"registers": registers}}, quirks=quirks)
    rig.start()
    rig.wait(0.01)
    bus = rig.plant.bus
    assert time_to_cover(rig, bus, bus.devices[0], 150) == pytest.approx(seconds, abs=0.008)
    assert not rig.device("shoulder_pan").eeprom_writes


def test_an_arm_whose_torque_came_on_without_a_goal_is_taken_over_where_it_is():
    rig = Stepped("so101")
    bus = connect(rig.robot, rig.link)
    for device in bus.devices:
        bus.put(device.id, "torque_enable", 1)
        assert bus.fetch(device)["goal_position"] == 0
    rig.wait(0.5)
    before = rig.q
    assert rig.start().command.grip == pytest.approx(0, abs=0.02)
    rig.wait(0.5)
    assert rig.q == pytest.approx(before, abs=0.02)


@pytest.mark.parametrize(("volts", "limit", "kp"), [(4.9, 120, 5.9), (7.6, 120, 9.1), (12.0, 140, 22.1)])
def test_the_winding_goes_by_the_supply_and_not_by_the_voltage_limit(volts, limit, kp):
    rig = Stepped("so101", devices={"elbow_flex": {"voltage": volts, "registers": {"max_voltage": limit}}})
    assert rig.connect().robot.actuators.kp[2] == pytest.approx(kp, abs=0.1)


def test_speed_comes_in_steps():
    rig = Stepped("so101")
    rig.start()
    speeds = np.array([state.v for state in rig.drive(0.3, swing=0.2)]) / (50 * TICK)
    assert speeds.max() > 4 and speeds == pytest.approx(speeds.round())


@pytest.mark.parametrize("latched", [False, True])
@pytest.mark.parametrize("relief", ["load", "torque"])
def test_an_overload_clears_as_its_message_says(relief, latched):
    rig, bus, device = one_servo(
        "so101",
        "shoulder_pan",
        quirks=["latched_overload"] * latched,
        faults=[{"kind": "block", "joint": "shoulder_pan"}],
        devices={"shoulder_pan": {"registers": {"overload_time": 5}}},
    )
    here = device.angle
    bus.enable(device, Goal(here + 0.5))
    rig.wait(0.2)
    with pytest.raises(Fault, match=r"shoulder_pan.*overload.*load off.*release --now.*If it stays.*power"):
        rig.connect()
    bus.enable(device, Goal(here)) if relief == "load" else bus.disable(device)
    rig.wait(0.2)
    assert bus.fetch(device)["status"] == OVERLOAD * latched


@pytest.mark.parametrize("spreads", [False, True])
def test_the_others_are_read_while_one_servo_is_silent(spreads):
    rig, bus, _ = one_servo("so101", "elbow_flex", quirks=["silence_spreads"] * spreads)
    rig.device("elbow_flex").silent_until = math.inf
    assert [sample is None for sample in bus.read()] == [False, False, True, *[spreads] * 3]
    assert [sample is None for sample in bus.read()] == [False, False, True, False, False, False]


@pytest.mark.parametrize("quirks", [[], ["twos_complement_offset"]])
@pytest.mark.parametrize("old", [0, -300])
def test_centring_is_right_however_a_negative_offset_is_read(quirks, old):
    mounting = {"zero": 0.1, "registers": {"homing_offset": old}}
    _, bus, device = one_servo("so101", "shoulder_pan", quirks=quirks, devices={"shoulder_pan": mounting})
    before = device.angle
    shift = bus.centre(device, before - 1.9, before + 1.9)
    assert math.remainder(before + shift - device.angle, math.tau) == pytest.approx(0, abs=TICK)
    assert device.travel[0] < device.angle - 1.9 and device.angle + 1.9 < device.travel[1]


@pytest.mark.parametrize("mounting", [{}, {"registers": {"firmware": 42}}, {"motor": "XL430-W250"}])
def test_a_dynamixel_is_asked_only_for_documented_addresses(mounting):
    rig = Stepped("openmanipulator", devices={"joint1": mounting})
    if "motor" in mounting:
        spec = rig.robot.spec.model_dump(exclude_unset=True)
        spec["bus"]["joints"]["joint1"]["motor"] = mounting["motor"]
        rig = Stepped(wired(**{"arm": spec.pop("model"), **spec}))
    asked, answer = set(), rig.emulator.chain.answer

    def noting(request):
        if request[:2] == (11, READ):
            address, size = rig.emulator.chain.framing.span.unpack(request[2])
            asked.update(range(address, address + size))
        return answer(request)

    rig.emulator.chain.answer = noting
    rig.start()
    rig.drive(0.05)
    rig.plant.close()
    undefined = {14, 19, 28, 30, 40, 43, 56, 59, 61, 62, 66, 67, 71, 75, 86, 87, 92, 97, 99}
    undefined |= {38, 102} if "motor" in mounting else {60} if mounting else set()
    assert {11, 20, 64, 84, 132} < asked and not asked & undefined
    assert rig.plant.bus._ask(11, READ, rig.emulator.chain.framing.span.pack(0, 147), 0) == (7, b"")


@pytest.mark.parametrize("quirks", [[], ["stiff_current_loop"], ["soft_current_loop"]])
def test_a_torque_is_right_whatever_the_gain_means_in_current_mode(quirks):
    rig = Stepped("openmanipulator", "torque", quirks=quirks)
    for _ in range(2):  # from limp, and from holding
        held = rig.start().command
        rig.wait(0.2)
        assert rig.q == pytest.approx(rig.robot.home, abs=0.015)
    rig.bench.move_by_hand(rig.bench.positions)
    zero = np.zeros(4)
    for tick in range(5):
        rig.plant.read(tick * rig.dt)
        rig.plant.write(Command(held.q, zero, zero, zero, np.full(4, 0.8)))
    rig.wait(0.02)
    assert [mount.actuator.torque for mount in rig.bench.mounts[:4]] == pytest.approx([0.8] * 4, abs=0.1)


@pytest.mark.parametrize("offset", [300, -1900])
@pytest.mark.parametrize(("mode", "kind"), [(3, None), (4, None), (5, None), (3, "torque")])
def test_a_homing_offset_is_left_alone_in_every_mode_and_a_dead_host_moves_nothing(mode, kind, offset):
    registers = {"mode": mode, "homing_offset": offset}
    rig = Stepped(
        "openmanipulator", kind, devices={"joint1": {"registers": registers}, "joint4": {"registers": registers}}
    )
    assert rig.start().q == pytest.approx(rig.robot.home, abs=0.01)
    rig.drive(0.2)
    rig.wait(1.0)
    assert rig.q[[0, 3]] == pytest.approx(rig.robot.home[[0, 3]], abs=0.02)
    assert rig.device("joint4").registers["homing_offset"] == offset
    rig.plant.release()
    assert not any(mount.actuator.registers["watchdog"] for mount in rig.bench.mounts)


def test_a_gripper_that_holds_in_current_mode_is_not_made_to_let_go():
    rig, bus, gripper = one_servo("openmanipulator", "gripper", devices={"gripper": {"registers": {"mode": 5}}})
    bus.put(gripper.id, "torque_enable", 1)
    rig.start()
    rig.drive(0.8, grip=1.0)
    assert rig.plant.signals["gripper"][0] > 0.9 and rig.device("gripper").registers["mode"] == 5
