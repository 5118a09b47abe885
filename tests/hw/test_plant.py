"""The serial plant against the emulator on the stepped clock."""

import math
from dataclasses import replace

import numpy as np
import pytest
from emulated import ARMS, Stepped

from armloop.common.errors import Fault, InputError
from armloop.hw.plant import SILENCE
from armloop.hw.servos import TICK
from armloop.runtime.interface import Command

KINDS = [*((arm, None) for arm in ARMS), ("openmanipulator", "torque"), ("openarm", "torque")]


def third(rig):
    return rig.robot.joints[2]


def largest_move(rig, seconds, since):
    largest = 0.0
    for _ in range(round(seconds / 0.02)):
        rig.wait(0.02)
        largest = max(largest, np.abs(rig.q - since).max())
    return largest


def recalibrated(rig, joint, **changes):
    joints = rig.calibration.joints
    rig.calibration = rig.calibration.model_copy(
        update={"joints": joints | {joint: joints[joint].model_copy(update=changes)}}
    )


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(("arm", "kind"), KINDS)
def test_torque_comes_on_without_a_jump(arm, kind, lenient):
    rig = Stepped(arm, kind, lenient=lenient, start={})
    rig.bench.move_by_hand(dict(zip(rig.robot.joints, rig.robot.home, strict=True)))  # the old goals stay behind
    rig.wait(0.5)
    rig.connect()
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)
    assert rig.plant.start().q == pytest.approx(rig.robot.home, abs=0.006)
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)
    assert largest_move(rig, 0.3, rig.robot.home) < 0.012


@pytest.mark.parametrize("arm", ARMS)
def test_joints_follow_and_are_read_through_any_mounting(arm):
    joints = Stepped(arm).robot.joints
    middle = 0.0 if arm == "openarm" else math.pi
    rig = Stepped(arm, devices={joints[1]: {"sign": -1, "zero": middle - 0.4}, joints[2]: {"sign": -1}})
    rig.start()
    for state in rig.ticks(0.8, swing=0.15):
        assert state.q == pytest.approx(rig.q, abs=0.012)
        assert not state.age.any()
    assert state.v == pytest.approx(rig.bench.physics.v, abs=0.08)
    assert rig.q - rig.robot.home == pytest.approx(0.15 * math.sin(2.4), abs=0.04)


@pytest.mark.parametrize(("arm", "kind"), [("openmanipulator", "torque"), ("openarm", "torque"), ("openarm", None)])
def test_a_torque_command_gives_that_torque(arm, kind):
    rig = Stepped(arm, kind)
    held = rig.start().command
    zero = np.zeros(len(held.q))
    for tick in range(12):
        began = rig.link.now()
        rig.plant.read(tick * rig.dt)
        rig.plant.write(Command(held.q, zero, zero, zero, held.torque + np.eye(len(zero))[0] * 0.5))
        rig.link.wait(began + rig.dt)
    assert rig.bench.mounts[0].actuator.torque - held.torque[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("arm", "kind"), KINDS)
def test_the_arm_stays_put_after_closing_and_through_reconnecting(arm, kind):
    rig = Stepped(arm, kind, world={"payload": 0.05})
    rig.start()
    rig.drive(0.6, grip=1.0)
    left, writes = rig.q, [mount.actuator.eeprom_writes for mount in rig.bench.mounts]
    for _ in range(3):
        rig.plant.close()
        assert largest_move(rig, 0.7, left) < 0.015
        assert rig.start().command.grip > 0.9
        rig.drive(0.1)
    assert all(mount.actuator.registers.get("watchdog", 0) >= 0 for mount in rig.bench.mounts)
    assert [mount.actuator.eeprom_writes for mount in rig.bench.mounts] == writes


@pytest.mark.parametrize(("arm", "kind"), KINDS)
def test_no_joint_runs_away_when_the_host_dies_while_pushing(arm, kind):
    rig = Stepped(arm, kind)
    held = rig.start().command
    zero = np.zeros(len(held.q))
    for tick in range(10):
        state = rig.plant.read(tick * rig.dt)
        rig.plant.write(Command(state.q, zero, zero, zero, held.torque + 0.02 * rig.robot.limits.torque))
        rig.wait(rig.dt)
    assert largest_move(rig, 2.5, rig.q) < 0.6
    assert largest_move(rig, 0.3, rig.q) < 0.02
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)
    if arm == "openmanipulator":
        assert rig.device("joint1").registers["watchdog"] == -1
    left = rig.q
    rig.start()
    rig.drive(0.2)
    assert np.abs(rig.q - left).max() < 0.03


@pytest.mark.parametrize("arm", ARMS)
def test_no_bad_or_late_packet_is_taken_for_a_fresh_reading(arm):
    rig = Stepped(arm)
    rig.start()
    rig.spoil(lost=0.01, corrupt=0.01, late=0.01, split=0.05)
    trail, times = [], []
    step = rig.bench._step
    rig.bench._step = lambda: (
        step(),
        trail.append([m.actuator.angle for m in rig.bench.mounts]),
        times.append(rig.bench.time),
    )
    previous, fresh, asked = rig.first, 0, rig.link.now()
    zero, gear = np.array([(mount.zero, mount.gear) for mount in rig.bench.mounts]).T
    for state in rig.ticks(3.0, swing=0.3):
        n = len(state.q)
        since = np.searchsorted(times, asked - 2.5 * rig.dt * (arm == "openarm") - 0.002)
        window = ((np.array(trail[since:]) - zero) / gear)[:, :n]
        slack = 0.001 + 0.004 * (arm == "openarm")
        inside = (window.min(axis=0) - slack <= state.q) & (state.q <= window.max(axis=0) + slack)
        assert inside[state.age == 0].all()
        assert (state.q == previous.q)[state.age > 0].all()
        previous, fresh, asked = state, fresh + np.mean(state.age == 0), rig.link.now()
    assert fresh > 0.6 * 3.0 / rig.dt
    assert rig.plant.lost_readings > 0 or arm == "openarm"  # which polls again within the tick


@pytest.mark.parametrize("arm", ARMS)
def test_replies_that_are_all_late_are_never_taken_for_newer_ones(arm):
    rig = Stepped(arm)
    rig.start()
    rig.drive(0.05)
    rig.spoil(latency=0.1)
    with pytest.raises(Fault, match="No good reply from every device"):
        for tick, state in enumerate(rig.ticks(1.0)):
            assert state.age.all() or tick == 0


@pytest.mark.parametrize("arm", ARMS)
def test_a_bus_that_corrupts_everything_faults_in_the_stated_time(arm):
    rig = Stepped(arm)
    rig.start()
    rig.spoil(corrupt=1.0)
    began = rig.link.now()
    with pytest.raises(Fault, match="No good reply"):
        rig.drive(1.0)
    assert SILENCE - 0.02 < rig.link.now() - began < SILENCE + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("arm", ARMS)
def test_a_minute_of_corrupt_replies_is_counted_and_outlasted(arm):
    rig = Stepped(arm)
    rig.start()
    rig.spoil(corrupt=0.01)
    for state in rig.ticks(60, swing=0.1):
        assert (np.abs(state.q - rig.q) < 0.015)[state.age == 0].all()
    assert 0 < rig.plant.lost_readings < 0.05 * 60 / rig.dt * len(rig.bench.mounts)


def test_an_impossible_jump_that_no_checksum_caught_is_dropped():
    rig = Stepped("openarm")
    rig.start()
    rig.drive(0.02)
    due, line = rig.emulator.outbox[0]
    rig.emulator.outbox[0] = due, line[:7] + b"C" + line[8:]  # about a turn away
    state = rig.plant.read(0.0)
    assert state.age[0] > 0
    assert state.q == pytest.approx(rig.q, abs=0.002)


def test_a_lost_damiao_reply_does_not_hold_up_the_tick():
    rig = Stepped("openarm")
    held = rig.start().command
    rig.plant.write(held)
    del rig.emulator.outbox[2]
    rig.wait(rig.dt)
    began = rig.link.now()
    assert not rig.plant.read(rig.dt).age.any()
    assert rig.link.now() - began < rig.dt / 4


def test_damiao_replies_that_waited_out_a_stall_are_not_fresh():
    rig = Stepped("openarm")
    held = rig.start().command
    rig.plant.write(Command(held.q + 0.05, held.v, held.kp, held.kd, held.torque))
    rig.wait(0.06)
    state = rig.plant.read(0.0)
    assert not state.age.any()
    assert state.q == pytest.approx(rig.q, abs=0.015)
    assert np.abs(state.q - held.q).max() > 0.04


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("silent", "No good reply"),
        ("reboot", "restarted"),
        ("hot", "overheating"),
        ("overheat", "overheating"),
        ("overload", "overload"),
    ],
)
def test_a_fault_names_its_joint_alone_and_the_rest_hold(arm, kind, cause):
    joint = third(Stepped(arm))
    rig = Stepped(arm, faults=[{"kind": kind, "joint": joint, "at": 0.2}])
    rig.start()
    with pytest.raises(Fault, match=cause) as raised:
        for state in rig.ticks(1.0):
            last = state
    assert [name for name in rig.robot.joints if name in str(raised.value)] == [joint]
    assert (last.age > 0).sum() <= 1
    rig.plant.close()
    rig.wait(0.7)
    for mount in rig.bench.mounts:
        assert mount.actuator.enabled or (mount.name == joint and kind in ("overheat", "overload"))
        assert mount.name == joint or mount.actuator.registers.get("watchdog", 0) == 0


@pytest.mark.parametrize("arm", ARMS)
def test_unplugging_is_a_fault_and_the_arm_holds(arm):
    rig = Stepped(arm, faults=[{"kind": "unplug", "at": 0.3}])
    rig.start()
    with pytest.raises(Fault, match="disconnected"):
        rig.drive(1.0, swing=0.1)
    rig.plant.close()
    assert largest_move(rig, 1.0, rig.q) < 0.08


def test_a_servo_that_obeys_but_no_longer_answers_is_not_sent_back():
    rig = Stepped("so101")
    rig.start()
    in_turn = rig.emulator.chain.in_turn
    rig.emulator.chain.in_turn = lambda statuses, id=None: in_turn(
        [s for s in statuses if s[0].registers["id"] != 1], id
    )
    with pytest.raises(Fault, match="shoulder_pan"):
        rig.drive(1.0, swing=0.4)
    reached = rig.q[0]
    rig.plant.close()
    assert rig.q[0] >= reached > 0.1


@pytest.mark.parametrize("arm", ARMS)
def test_a_hiccup_is_tolerated_and_a_stall_stops_the_run(arm):
    rig = Stepped(arm)
    rig.start()
    rig.drive(0.05)
    rig.wait(0.2)
    assert not rig.plant.read(0.0).age.any()
    rig.wait(0.7)
    with pytest.raises(Fault, match="stalled"):
        rig.plant.read(0.0)
    rig.plant.hold()
    assert not any(mount.actuator.registers.get("watchdog") for mount in rig.bench.mounts)


def test_a_multi_turn_servo_that_restarts_is_not_sent_round_a_turn():
    mounting = {"zero": math.tau - 0.75, "registers": {"drive_mode": 8}}  # a goal turns its torque on
    rig = Stepped(
        "openmanipulator", devices={"joint4": mounting}, faults=[{"kind": "reboot", "joint": "joint4", "at": 0.5}]
    )
    rig.start()
    with pytest.raises(Fault, match=r"joint4.*restarted"):
        rig.drive(1.0, swing=0.3)
    rig.plant.close()
    assert largest_move(rig, 0.5, rig.q) < 0.1
    assert rig.device("joint4").enabled


@pytest.mark.parametrize("arm", ARMS)
def test_a_blocked_gripper_is_not_overloaded(arm):
    rig = Stepped(
        arm,
        faults=[{"kind": "block", "joint": "gripper"}],
        devices={"gripper": {"registers": {"overload_threshold": 25} if arm == "so101" else {}}},
    )
    rig.start()
    rig.drive(3.2, grip=1.0)
    gripper = rig.device("gripper")
    assert 0.05 < abs(gripper.torque) / gripper.motor.torque < 0.55


@pytest.mark.parametrize("firmware", [44, 48])
def test_values_that_spell_a_header_decode_exactly(firmware):
    rig = Stepped("openmanipulator", devices={"joint1": {"registers": {"firmware": firmware}}})
    bus, servo = rig.connect().bus, rig.device("joint1")
    servo.measure = lambda: servo.registers.update(current=-1, velocity=-3, position=2048)
    rig.spoil(split=1.0)
    for _ in range(100):
        assert bus.read()[0][:3] == pytest.approx((math.pi, -3 * 0.02398, -0.00269 * 4.1 / 2.3), rel=1e-3)


def test_a_joint_outside_its_servos_limits_is_refused_and_stays_off():
    rig = Stepped("so101", devices={"elbow_flex": {"registers": {"max_position": 2100}}})
    with pytest.raises(Fault, match=r"elbow_flex.*outside the limits.*would jump"):
        rig.connect()
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


@pytest.mark.parametrize("ticks", [4368, -20])
def test_multi_turn_reporting_leads_to_no_full_turn_move(ticks):
    mounting = {"zero": ticks * TICK - 0.5, "registers": {"phase": 0x1C}}
    rig = Stepped("so101", start={"wrist_roll": 0.5}, devices={"wrist_roll": mounting})
    if ticks > 0:  # 272, with home on the other side of the wrap
        with pytest.raises(InputError, match=r"wrist_roll.*cross the encoder's wrap"):
            rig.connect()
        rig.robot = replace(rig.robot, home=rig.q)
    assert rig.connect().bus.devices[4].angle == pytest.approx(ticks % 4096 * TICK)
    rig.plant.start()
    assert largest_move(rig, 0.4, rig.q) < 0.06


def test_goals_keep_clear_of_the_wrap_and_crossing_it_by_hand_is_no_jump():
    rig = Stepped("so101", devices={"wrist_roll": {"zero": 0.2}})
    rig.connect()
    rig.bench.move_by_hand({"wrist_roll": -0.4})
    for _ in range(100):
        state = rig.plant.read(0.0)
        assert state.q[4] == pytest.approx(rig.q[4], abs=0.01)
        assert not state.age.any()
    assert state.q[4] < -0.3

    rig = Stepped("so101", devices={"wrist_roll": {"zero": 0.2}})
    rig.start()
    assert -0.2 < rig.plant.robot.limits.low[4] < -0.1
    assert -0.2 < min(state.q[4] for state in rig.ticks(1.8, swing=0.4)) < -0.1


def test_a_dynamixel_range_across_the_wrap_uses_multi_turn_mode():
    rig = Stepped("openmanipulator", devices={"joint4": {"zero": -0.6}})
    rig.start()
    rig.drive(1.6, swing=0.3)
    assert rig.device("joint4").registers["mode"] == 4
    assert rig.q[3] == pytest.approx(0.4, abs=0.03)


def test_the_turn_is_found_from_the_range_after_a_power_cycle():
    rig = Stepped("openmanipulator", devices={"joint4": {"zero": math.radians(364) - 0.7}})
    assert rig.connect().bus.devices[3].angle == pytest.approx(math.radians(4), abs=TICK)
    assert rig.plant.pose == pytest.approx(rig.robot.home, abs=TICK)
    recalibrated(rig, "joint4", range=(-7.0, 7.0))
    with pytest.raises(Fault, match=r"joint4.*a motor turn from there"):
        rig.connect()
    recalibrated(rig, "joint4", start=1.0)
    assert rig.connect().pose == pytest.approx(rig.robot.home, abs=TICK)


def test_a_trim_corrects_a_wrist_mounted_a_quarter_turn_off():
    rig = Stepped("so101", start={"wrist_roll": 0.3})
    joint = rig.calibration.joints["wrist_roll"]
    recalibrated(rig, "wrist_roll", zero=joint.zero + math.pi / 2, trim=math.pi / 2)
    assert rig.connect().pose[4] == pytest.approx(0.3, abs=TICK)


@pytest.mark.parametrize(
    ("arm", "joint", "register", "value"),
    [("so101", "wrist_roll", "homing_offset", 40), ("openmanipulator", "joint2", "drive_mode", 1)],
)
def test_a_calibration_that_no_longer_matches_is_refused(arm, joint, register, value):
    rig = Stepped(arm)
    rig.device(joint).registers[register] = value
    with pytest.raises(InputError, match=f"{joint}.*was calibrated with"):
        rig.connect()


def test_a_moved_zero_is_noticed_from_the_range():
    rig = Stepped("openarm")
    recalibrated(rig, "joint4", zero=2.0)
    with pytest.raises(Fault, match=r"joint4.*outside its calibrated range"):
        rig.connect()


@pytest.mark.parametrize(
    ("arm", "joint", "mounting", "message"),
    [
        ("so101", "elbow_flex", {"voltage": 12}, "supply of 12.0 V, and needs 4.0 to 8.0"),
        ("openarm", "joint3", {"voltage": 48}, "over-voltage"),
        ("openarm", "joint3", {"registers": {"baud": 4}}, "classic CAN and CAN FD jam"),
        ("openarm", "joint3", {"motor": "DM4310"}, "is a DM4310"),
        ("openmanipulator", "joint3", {"motor": "XL430-W250"}, "is a XL430-W250"),
    ],
)
def test_a_device_that_is_wrong_is_named_before_torque_comes_on(arm, joint, mounting, message):
    rig = Stepped(arm, devices={joint: mounting})
    with pytest.raises((Fault, InputError), match=f"{joint}.*{message}"):
        rig.start()
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


def test_a_holding_arm_is_not_dropped_to_change_its_mode():
    rig = Stepped("openmanipulator")
    rig.start()
    rig.plant.close()
    rig.robot = Stepped("openmanipulator", "torque").robot
    with pytest.raises(Fault, match=r"joint1.*mode 3.*armloop release"):
        rig.connect()
    with pytest.raises(Fault, match=r"did not take mode = 5 \(error 7.*reads 3"):
        rig.plant.bus.store(rig.plant.bus.devices[0], mode=5)
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)


def test_damiao_scales_come_from_the_drive():
    rig = Stepped(
        "openarm", devices={"joint4": {"registers": {"vmax": 8.0, "tmax": 17.0, "pmax": 3.2, "timeout": 200}}}
    )
    rig.start()
    state = rig.drive(0.4)[-1]
    assert state.q[3] == pytest.approx(rig.robot.home[3], abs=0.002)
    assert state.torque[3] == pytest.approx(rig.device("joint4").torque, abs=0.05)
    rig.plant.close()
    rig.wait(0.1)
    assert rig.device("joint4").enabled


def test_gains_come_from_the_devices():
    rig = Stepped("so101", devices={"elbow_flex": {"registers": {"p": 32}}})
    assert rig.connect().robot.actuators.kp == pytest.approx([8.9, 8.9, 17.8, 8.9, 8.9], rel=0.01)


@pytest.mark.parametrize(
    ("arm", "rate", "latency"), [*((arm, 2000, 0) for arm in ARMS), ("openmanipulator", 200, 0.016)]
)
def test_a_rate_beyond_the_bus_is_refused_with_one_that_works(arm, rate, latency):
    rig = Stepped(arm, latency=latency)
    rig.dt = 1 / rate
    with pytest.raises(InputError, match=f"cannot carry {rate} Hz") as raised:
        rig.connect()
    rig.dt = 1 / int(str(raised.value).split("rate=")[1].split("`")[0])
    rig.start()
    began = rig.link.now()
    assert not any(state.age.any() for state in rig.drive(50 * rig.dt))
    assert rig.link.now() - began == pytest.approx(50 * rig.dt)
