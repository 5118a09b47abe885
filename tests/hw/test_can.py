"""Damiao drives over each CAN link, on the stepped clock unless a test says otherwise."""

import errno
from contextlib import closing

import can
import numpy as np
import pytest
from emulated import Stepped, served, wired

import armloop
from armloop.common.errors import Fault, InputError
from armloop.hw.bus import Device, Goal
from armloop.hw.drivers.damiao import Damiao
from armloop.hw.emulator.spec import FaultSpec
from armloop.hw.plant import SILENCE
from armloop.hw.transport import interfaces, port
from armloop.hw.transport.links import open_link
from armloop.hw.wiring import connect
from armloop.launch import emulate, release, scan, setup

ADAPTERS = ["slcan", "canable", "dongle", "virtual"]
READ_VMAX = b"t7FF80%d00331600000000\r"


def classic():
    return wired("openarm", bus={"baud": 1_000_000})


def replies_to(rig, data):
    rig.link.send(b"C\rS8\rO\r")
    rig.link.send(data)
    rig.wait(0.02)
    return rig.link.receive(0.0).count(b"t01")


@pytest.fixture
def rig_for():
    """Makes rigs whose links are closed afterward, as python-can asks."""
    rigs = []
    yield lambda *arm, **spec: rigs.append(Stepped(*arm, **spec)) or rigs[-1]
    for rig in rigs:
        rig.link.close()


def test_the_emulator_loses_what_real_adapters_and_drives_may():
    burst = b"".join(READ_VMAX % id for id in [*range(1, 9)] * 3)
    assert replies_to(Stepped("openarm"), READ_VMAX % 1) == 0  # it answers in CAN FD
    assert replies_to(Stepped(classic()), READ_VMAX % 1 * 2) == 1
    assert replies_to(Stepped(classic(), lenient=True), READ_VMAX % 1 * 2) == 2
    assert replies_to(Stepped(classic()), burst) == 448 // 22
    assert replies_to(Stepped(classic(), adapter="canable", lenient=True), burst) == 320 // 22
    assert replies_to(Stepped(classic(), adapter="canable"), burst[: 8 * 22]) == 2


@pytest.mark.parametrize(("adapter", "lenient"), [*((name, False) for name in ADAPTERS), ("canable", True)])
def test_joints_follow_over_every_link_and_no_reading_is_lost(rig_for, adapter, lenient):
    rig = rig_for("openarm", adapter=adapter, lenient=lenient)
    rig.start()
    for state in rig.ticks(0.2, swing=0.15):
        assert state.q == pytest.approx(rig.q, abs=0.005)
    assert rig.q - rig.robot.home == pytest.approx(0.15 * np.sin(0.6), abs=0.01)
    rig.wait(0.05)  # after which every drive is asked twice
    assert not rig.plant.read(0.0).age.any()
    assert rig.plant.lost_readings == 0
    assert rig.plant.bus.baud == (5_000_000 if adapter in ("slcan", "virtual") else 1_000_000)
    assert (rig.plant.bus._can.window == 1) == (adapter == "canable" and not lenient)


@pytest.mark.parametrize(("drives", "file"), [(1_000_000, 5_000_000), (5_000_000, 1_000_000), (2_000_000, 2_000_000)])
def test_frames_are_of_the_drives_own_kind_whatever_the_file_says(drives, file):
    rig = Stepped(wired("openarm", bus={"baud": drives}))
    rig.robot = wired("openarm", bus={"baud": file})
    rig.start()
    sent, send = [], rig.link.send
    rig.link.send = lambda data: (sent.append(data), send(data))
    assert not rig.drive(0.02)[-1].age.any()
    assert {line[:1] for line in b"".join(sent).split()} == {b"b" if drives > 1_000_000 else b"t"}


def test_fifteen_drives_overflow_no_queue():
    rig = Stepped(classic(), adapter="canable", lenient=True)
    drives = rig.emulator.chain.actuators
    for id in range(9, 16):
        drives.append(extra := type(drives[0])(drives[0].motor, None, True, 0.0))
        extra.install(id, 1_000_000, {})
    bus = Damiao(rig.link, 1_000_000)
    bus.connect([Device(str(each), each.registers["id"], each.motor, "impedance") for each in drives])
    bus.period = 0.01
    bus.write([Goal(1.0)] * 15)
    assert [each._goal.angle for each in drives] == pytest.approx([1.0] * 15, abs=1e-3)
    assert all(bus.read())


def test_the_openarm_reads_zero_hanging_down_with_its_gripper_closed():
    rig = Stepped("openarm", start={"gripper": 1.0})
    assert [each.angle for each in connect(rig.robot, rig.link).devices] == pytest.approx([0] * 8, abs=0.021)


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize(("kind", "cause"), [("bus_off", "went bus-off"), ("queue_full", "send queue is full")])
def test_a_stuck_bus_is_outlasted_if_brief_and_else_stops_the_run_with_the_arm_holding(rig_for, adapter, kind, cause):
    rig = rig_for("openarm", adapter=adapter)
    rig.start()
    for state in rig.ticks(0.2, swing=0.3):
        if state.time == 5 * rig.dt:
            rig.bench.inject(FaultSpec(kind=kind, lasts=0.08))
        assert (np.abs(state.q - rig.q) < 0.012)[state.age == 0].all()
    assert rig.plant.lost_readings
    assert not state.age.any()

    rig.start()
    rig.bench.inject(FaultSpec(kind=kind))
    began, where = rig.link.now(), rig.q
    with pytest.raises(Fault, match=f"No good reply from every.*{cause if adapter == 'virtual' else 'the cables'}"):
        rig.drive(1.0)
    assert rig.link.now() - began < SILENCE + 0.15
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)
    assert rig.q == pytest.approx(where, abs=0.05)


@pytest.mark.parametrize("adapter", ADAPTERS[1:])
@pytest.mark.parametrize(
    ("kind", "cause"), [("silent", "No good reply from joint3"), ("reboot", "joint3.*restarted"), ("unplug", "disconn")]
)
def test_faults_are_named_as_on_slcan(rig_for, adapter, kind, cause):
    rig = rig_for("openarm", adapter=adapter, faults=[{"kind": kind, "joint": "joint3", "at": 0.05}])
    rig.start()
    with pytest.raises(Fault, match=cause):
        rig.drive(0.6)
    rig.plant.close()
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ADAPTERS[1:])
def test_no_bad_or_late_frame_is_taken_for_a_fresh_reading(rig_for, adapter):
    rig = rig_for("openarm", adapter=adapter, lost=0.01, corrupt=0.01, late=0.002, split=0.05)
    rig.start()
    step, trail = rig.bench._step, []
    rig.bench._step = lambda: (step(), trail.append(rig.q))
    since = fresh = 0
    rig.wait(0.01)
    for state in rig.ticks(2.0, swing=0.3):
        window = np.array(trail[max(since - 12, 0) :])
        inside = (window.min(axis=0) - 0.005 <= state.q) & (state.q <= window.max(axis=0) + 0.005)
        assert inside[state.age == 0].all()
        since, fresh = len(trail), fresh + np.mean(state.age == 0)
    assert fresh > 0.8 * 2.0 / rig.dt


@pytest.mark.parametrize("adapter", ADAPTERS[1:])
def test_scan_finds_the_drives_behind_every_adapter(rig_for, adapter):
    rig = rig_for("openarm", adapter=adapter)
    rig.bench.advance = rig.bench._sense
    found = scan(rig.link)
    assert (found["family"], found["baud"]) == ("damiao", rig.device("joint1").baud)
    assert [each["id"] for each in found["devices"]] == list(range(1, 9))


def test_a_classic_adapter_explains_drives_that_it_cannot_hear_and_sets_none_out_of_its_reach():
    rig = Stepped("openarm", adapter="dongle", devices={"joint1": {"registers": {"baud": 9}}})
    rig.bench.advance = rig.bench._sense
    with pytest.raises(Fault, match=r"No answer from joint1.*CAN FD"):
        rig.connect()
    for mount in rig.bench.mounts[:-1]:
        mount.actuator.silent_until = np.inf
    with pytest.raises(Fault, match=r"Nothing was saved.*arm\.bus\.baud=1000000"):
        setup("openarm", rig.link, joint="gripper", prompt=str)
    assert not rig.device("gripper").eeprom_writes


def test_a_drive_that_is_absent_does_not_keep_the_others_from_letting_go():
    rig = Stepped("openarm")
    rig.start()
    rig.bench.inject(FaultSpec(kind="silent", joint="joint7"))
    rig.bench.advance = rig.bench._sense
    with pytest.raises(Fault, match=r"joint7.*confirmed off at: joint1"):
        release("openarm", rig.link, now=True)
    assert [mount.name for mount in rig.bench.mounts if mount.actuator.enabled] == ["joint7"]


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "adapter"), [("yam", "virtual"), ("openarm", "dongle")])
def test_a_script_reaches_grips_and_releases(arm, adapter):
    with armloop.connect(arm, emulate=True, set={"emulator": {"adapter": adapter, "clock": "stepped"}}) as robot:
        robot.move_joints(robot.arm.home)
        goal = robot.arm.tool_position(robot.state.q) + 0.04
        robot.move_line(goal)
        assert robot.arm.tool_position(robot.state.q) == pytest.approx(goal, abs=0.003)
        assert not robot.grip(1.0)
        assert robot.state.grip > 0.98
        robot.release()


def test_python_cans_own_slcan_carries_the_driver_in_fd():
    """On the wall clock. It is the one interface of python-can's that can be run here between two ends of a wire."""
    with served("openarm") as terminal, closing(interfaces.CanPort(f"slcan:{terminal.port}")) as link:
        can.rc["sleep_after_open"] = 0
        try:
            bus = connect(wired("openarm"), link)
        finally:
            del can.rc["sleep_after_open"]
        assert bus._can.fd
        assert bus.devices[3].angle == pytest.approx(0.02, abs=0.001)
        with pytest.raises(InputError, match="another armloop is using it"):
            interfaces.CanPort(link.name)


@pytest.fixture
def socketcan(tmp_path, monkeypatch):
    """Linux's description of an interface `left` with CAN FD, a `can1` that is down, and a network card."""
    for name, values in {"left": (280, "0xc1", 72), "can1": (280, "0x80", 16), "eth0": (1, "0x1003", 1500)}.items():
        (tmp_path / "net" / name).mkdir(parents=True)
        for key, value in zip(("type", "flags", "mtu"), values, strict=True):
            (tmp_path / "net" / name / key).write_text(f"{value}\n")
    for module in port, interfaces:
        monkeypatch.setattr(module, "NETWORK", tmp_path / "net")


def test_scan_lists_socketcan_interfaces(socketcan):
    ports = {each["port"]: each["description"] for each in scan()["ports"] if "SocketCAN" in each["description"]}
    assert ports == {"can1": "SocketCAN, down", "left": "SocketCAN, CAN FD"}


def test_socketcan_is_opened_for_fd_and_its_errors_are_understood(socketcan, monkeypatch):
    """The virtual bus stands in for the socket. The errors are those that python-can raises for the kernel's."""
    asked, real = [], can.Bus
    with emulate("openarm", set={"emulator.adapter": "virtual"}) as arm, closing(open_link("left")) as link:
        channel = arm.port.partition(":")[2]
        monkeypatch.setattr(
            can, "Bus", lambda *names, **options: asked.append((*names, options)) or real(channel, "virtual")
        )
        bus = connect(wired("openarm"), link)
        assert asked == [("left", "socketcan", {"fd": True})]

        def failing(number):
            def send(*_):
                raise can.CanOperationError("Failed to transmit", number)

            monkeypatch.setattr(bus._can._bus, "send", send)

        failing(errno.ENOBUFS)
        assert not any(bus.read())
        assert "send queue is full" in bus.advice()
        failing(errno.ENODEV)
        with pytest.raises(Fault, match="left was disconnected"):
            bus.read()


@pytest.mark.parametrize(
    ("arm", "name", "message"),
    [
        ("openarm", "can1", "can1 is down.*ip link set can1 up type can bitrate 1000000 dbitrate 5000000 fd on"),
        ("openarm", "can7", "no such SocketCAN interface"),
        ("openarm", "pcam:PCAN_USBBUS1", "pcan"),
        ("openarm", "slcan:/dev/absent", "no such port"),
        ("yam", "virtual:nobody", "in this process"),
        ("so101", "virtual:nobody", "need a serial port"),
    ],
)
def test_a_port_that_cannot_serve_says_why(socketcan, arm, name, message):
    with pytest.raises(InputError, match=message):
        release(arm, name, now=True)


def test_the_interface_that_listens_on_every_network_is_never_opened(monkeypatch):
    monkeypatch.setattr(can, "Bus", pytest.fail)
    with pytest.raises(InputError, match="whole network"):
        open_link("udp_multicast:anything")


@pytest.mark.parametrize("adapter", ["slcan", "dongle"])
def test_lost_frames_hold_up_no_tick(adapter):
    rig = Stepped("openarm", adapter=adapter, seed=3)
    rig.start()
    rig.drive(0.02)
    rig.spoil(lost=0.03)
    held, began, ages = rig.first.command, rig.link.now(), []
    for tick in range(200):
        rig.link.wait(began + tick * rig.dt)
        assert rig.link.now() - began - tick * rig.dt < rig.dt / 2
        ages.append(rig.plant.read(0.0).age.max())
        rig.plant.write(held)
    assert max(ages) < 6 * rig.dt


def test_a_drive_whose_answers_to_polls_are_all_late_is_heard_again():
    rig = Stepped("openarm")
    rig.start()
    rig.drive(0.02)
    del rig.emulator.outbox[2]
    rig.spoil(latency=0.0025)
    assert not any(state.age.any() for state in rig.drive(0.04)[3:])
