"""Reading a bus without driving it, as for a leader arm: no `prepare`, `enable` or `write`."""

import numpy as np
import pytest
from emulated import ARMS, Stepped

from armloop.hw.drivers import damiao
from armloop.hw.wiring import connect

LEFT_BY_ANOTHER_PROGRAM = {  # all of which `prepare` or `enable` would change
    "so101": {"return_delay": 250, "phase": 0x1C, "i": 3},
    "openmanipulator": {"return_delay": 250, "mode": 4, "drive_mode": 8},
    "openarm": {"mode": 2, "timeout": 2000},
}


def recorded_changes(rig):
    """Return a list that grows with each request that could change a device."""
    changes = []
    for mount in rig.bench.mounts:
        each = mount.actuator
        if rig.robot.spec.bus.family == "damiao":
            each.command = lambda data: changes.append(data)
            each.setting = lambda data, setting=each.setting: (
                setting(data) if data[2] in (damiao.READ, damiao.POLL) else changes.append(data)
            )
        else:
            each.write = lambda *request: changes.append(request)
    return changes


def true_angles(rig):
    return np.array([mount.actuator.angle for mount in rig.bench.mounts])


def assert_reads_follow(rig, bus, ticks):
    """Every reading is free of errors, and was true at some moment after `read` was called."""
    for _ in range(ticks):
        rig.wait(0.01)
        before, samples, after = true_angles(rig), bus.read(), true_angles(rig)
        angles, *_, errors = np.array(samples).T
        assert not errors.any()
        assert (np.abs(angles - (before + after) / 2) <= np.abs(after - before) / 2 + 0.002).all()


@pytest.mark.parametrize("arm", ARMS)
def test_a_limp_arm_is_followed_and_nothing_is_written(arm):
    joints = Stepped(arm).robot.joints
    rig = Stepped(arm, devices={name: {"registers": LEFT_BY_ANOTHER_PROGRAM[arm]} for name in joints})
    changes, bus = recorded_changes(rig), connect(rig.robot, rig.link)
    bus.period = bus.round_trip()
    assert bus.latency < 0.0005  # the servos' return delays are not blamed on the adapter
    rig.bench.move_by_hand({joints[0]: rig.q[0] + 0.4})
    assert_reads_follow(rig, bus, 12)
    assert rig.q[0] - rig.robot.home[0] > 0.3
    assert not changes
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


@pytest.mark.parametrize("arm", ARMS)
def test_a_holding_arm_is_read_undisturbed(arm):
    rig = Stepped(arm)
    rig.start()
    rig.plant.close()
    changes, bus = recorded_changes(rig), connect(rig.robot, rig.link)
    bus.round_trip()
    assert_reads_follow(rig, bus, 5)
    assert not changes
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)


@pytest.mark.parametrize("arm", ARMS)
def test_readings_are_fresh_and_prompt_directly_after_disabling(arm):
    rig = Stepped(arm)
    rig.start()
    bus = rig.plant.bus
    rig.plant.write(rig.first.command)  # its replies, if any, are never collected
    for device in bus.devices:
        bus.disable(device)
    began = rig.link.now()
    assert [sample[5] for sample in bus.read()] == [0] * len(bus.devices)
    assert rig.link.now() - began < 2.1 * bus.cycle_time()
    assert_reads_follow(rig, bus, 8)
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


@pytest.mark.parametrize("arm", ARMS)
def test_late_replies_are_not_fresh_when_nothing_is_written(arm):
    rig = Stepped(arm)
    bus = connect(rig.robot, rig.link)
    rig.spoil(latency=0.1)
    assert not any(any(bus.read()) for _ in range(10))


def test_a_damiao_timeout_is_an_error_only_on_a_drive_that_was_holding():
    rig = Stepped("openarm")
    rig.start()
    rig.device("joint1").state = damiao.TIMED_OUT
    assert rig.plant.bus.read()[0][5] == damiao.TIMED_OUT
    assert connect(rig.robot, rig.link).read()[0][5] == 0
