"""The vendors' own clients, unchanged, against the emulator's port; and our requests against theirs."""

import struct
import time

import can
import dynamixel_sdk
import pytest
import scservo_sdk
from emulated import Stepped, served, wired

from armloop.hw.bus import Goal
from armloop.hw.servos import TICK


def answered(call, *arguments):
    """Return what the call gives besides its result code. The SDKs give up after 34 ms, and CI can be slower."""
    for _ in range(20):
        *value, result, error = call(*arguments)
        if result == 0:
            return (*value, error)
        time.sleep(0.2)
        arguments[0].ser.reset_input_buffer()
    raise AssertionError(f"{call.__name__} got no answer")


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def message(can_id, data, fd):
    return can.Message(arbitration_id=can_id, data=data, is_extended_id=False, is_fd=fd, bitrate_switch=fd)


def opened(sdk, terminal):
    port = sdk.PortHandler(terminal.port)
    assert port.setBaudRate(1_000_000)
    return port, sdk.PacketHandler(2.0 if sdk is dynamixel_sdk else 0)


def test_dynamixel_sdk_drives_a_joint():
    with served("openmanipulator") as terminal:
        port, sdk = opened(dynamixel_sdk, terminal)
        assert answered(sdk.ping, port, 11) == (1020, 0)
        eventually(lambda: sdk.broadcastPing(port)[0] == {id: [1020, 48] for id in range(11, 16)})
        (start, _), ids = answered(sdk.read4ByteTxRx, port, 11, 132), range(11, 16)
        assert answered(sdk.write1ByteTxRx, port, 11, 64, 1) == (0,)
        assert answered(sdk.write1ByteTxRx, port, 11, 11, 0) == (7,)  # EEPROM, with torque on
        assert answered(sdk.write4ByteTxRx, port, 11, 116, 5000) == (6,)
        assert answered(sdk.write2ByteTxRx, port, 11, 116, 5) == (5,)
        assert answered(sdk.write4ByteTxRx, port, 11, 132, 5) == (7,)
        writer = dynamixel_sdk.GroupSyncWrite(port, sdk, 116, 4)
        writer.addParam(11, list(struct.pack("<i", start + 200)))
        assert writer.txPacket() == 0
        eventually(lambda: terminal.emulator.bench.positions["joint1"] == pytest.approx(200 * TICK, abs=0.01))

        truth = [round(mount.actuator.angle / TICK) for mount in terminal.emulator.bench.mounts]
        sync, bulk = dynamixel_sdk.GroupSyncRead(port, sdk, 126, 10), dynamixel_sdk.GroupBulkRead(port, sdk)
        for id in ids:
            sync.addParam(id)
            bulk.addParam(id, 132, 4 + id % 2)
        for group, read in (
            (sync, sync.txRxPacket),
            (sync, sync.fastSyncRead),
            (bulk, bulk.txRxPacket),
            (bulk, bulk.fastBulkRead),
        ):
            eventually(lambda read=read: read() == 0)
            assert [group.getData(id, 132, 4) for id in ids] == pytest.approx(truth, abs=8)

        assert answered(sdk.write2ByteTxRx, port, 12, 168, 146) == (0,)  # an indirect address
        assert answered(sdk.read1ByteTxRx, port, 12, 224) == (28, 0)
        assert answered(sdk.regWriteTxRx, port, 12, 65, 1, [1]) == (0,)
        assert answered(sdk.read1ByteTxRx, port, 12, 65) == (0, 0)
        sdk.action(port, 0xFE)
        assert answered(sdk.read1ByteTxRx, port, 12, 65) == (1, 0)
        assert answered(sdk.write1ByteTxRx, port, 11, 98, 2) == (0,)
        eventually(lambda: terminal.emulator.bench.mounts[0].actuator.registers["watchdog"] == -1)
        assert answered(sdk.write4ByteTxRx, port, 11, 116, start) == (4,)
        assert answered(sdk.reboot, port, 11) == (0,)
        assert answered(sdk.read1ByteTxRx, port, 11, 64) == (0, 0)
        port.setBaudRate(57600)
        assert sdk.ping(port, 11)[1] == dynamixel_sdk.COMM_RX_TIMEOUT
        port.closePort()


def test_feetech_sdk_drives_a_joint():
    with served("so101") as terminal:
        port, sdk = opened(scservo_sdk, terminal)
        assert answered(sdk.ping, port, 1) == (777, 0)
        start, _ = answered(sdk.read2ByteTxRx, port, 1, 56)
        writer, reader = scservo_sdk.GroupSyncWrite(port, sdk, 42, 2), scservo_sdk.GroupSyncRead(port, sdk, 56, 2)
        writer.addParam(1, list(struct.pack("<H", start - 200)))
        assert writer.txPacket() == 0
        assert answered(sdk.read1ByteTxRx, port, 1, 40) == (1, 0)  # the goal turned torque on
        eventually(lambda: terminal.emulator.bench.positions["shoulder_pan"] == pytest.approx(-200 * TICK, abs=0.01))
        assert answered(sdk.write2ByteTxRx, port, 5, 31, 0x800 | 100) == (0,)
        for id in range(1, 7):
            reader.addParam(id)
        eventually(lambda: reader.txRxPacket() == 0)
        assert reader.getData(1, 56, 2) == pytest.approx(start - 200, abs=12)
        assert (
            reader.getData(5, 56, 2) == round(terminal.emulator.bench.mount("wrist_roll").actuator.angle / TICK) + 100
        )
        port.closePort()


@pytest.mark.parametrize(("fd", "lenient"), [(False, False), (True, True)])
def test_python_can_drives_a_joint(fd, lenient):
    timing = can.BitTimingFd.from_sample_point(80_000_000, 1_000_000, 75, 5_000_000, 75) if fd else None
    with (
        served(wired("openarm", bus={"baud": 5_000_000 if fd else 1_000_000}), lenient=lenient) as terminal,
        can.Bus(terminal.port, "slcan", bitrate=1_000_000, timing=timing, sleep_after_open=0) as bus,
    ):

        def ask(can_id, data):
            bus.send(message(can_id, bytes.fromhex(data), fd))
            deadline = time.monotonic() + 10
            while (reply := bus.recv(0.1)) is None:
                assert time.monotonic() < deadline
            assert (reply.arbitration_id, reply.is_fd, reply.bitrate_switch) == (0x15, fd, fd)
            return bytes(reply.data)

        assert ask(0x7FF, "0500331600000000") == bytes.fromhex("050033160000F041")
        assert ask(5, "FFFFFFFFFFFFFFFC")[0] == 0x15
        ask(5, "8A3C7FF0A33337FF")  # 1 rad, kp 20, kd 1
        eventually(lambda: abs(int.from_bytes(ask(0x7FF, "0500CC0000000000")[1:3]) - 0x8A3C) < 30)
        assert terminal.emulator.bench.positions["joint5"] == pytest.approx(1, abs=0.02)
        ask(0x7FF, "0500550964000000")  # a timeout of 5 ms
        time.sleep(0.05)
        eventually(lambda: terminal.emulator.bench.mount("joint5").actuator.state == 0xD)


class Tap:
    """Stands in for an SDK's port and keeps what is written."""

    is_using = False

    def __init__(self):
        self.sent = []

    def writePort(self, packet):
        self.sent.append(bytes(packet))
        return len(packet)

    def __getattr__(self, name):
        return lambda *arguments: None


def sent_by_us(rig, action):
    sent, send = [], rig.link.send
    rig.link.send = lambda data: (sent.append(data), send(data))
    action()
    return sent


@pytest.mark.parametrize("firmware", [44, 48])
def test_dynamixel_requests_equal_the_sdks(firmware):
    rig = Stepped("openmanipulator", devices={"joint2": {"registers": {"firmware": firmware}}})
    bus, tap, sdk = rig.connect().bus, Tap(), dynamixel_sdk.PacketHandler(2.0)
    reader, writer = dynamixel_sdk.GroupSyncRead(tap, sdk, 120, 27), dynamixel_sdk.GroupSyncWrite(tap, sdk, 116, 4)
    for id in range(11, 16):
        reader.addParam(id)
        writer.addParam(id, list(struct.pack("<i", 700 * (id - 12))))
    for send in (
        reader.fastSyncReadTxPacket if firmware > 44 else reader.txPacket,
        writer.txPacket,
        lambda: sdk.write1ByteTxOnly(tap, 11, 65, 1),
        lambda: sdk.readTx(tap, 11, 100, 47),
    ):
        tap.is_using = False
        send()
    goals = [Goal(700 * (id - 12) * TICK) for id in range(11, 16)]
    ours = sent_by_us(rig, lambda: (bus.read(), bus.write(goals), bus.put(11, "led", 1), bus.table(11, "position")))
    assert ours == tap.sent


def test_feetech_requests_equal_the_sdks():
    rig = Stepped("so101")
    bus, tap, sdk = rig.connect().bus, Tap(), scservo_sdk.PacketHandler(0)
    reader, writer = scservo_sdk.GroupSyncRead(tap, sdk, 40, 24), scservo_sdk.GroupSyncWrite(tap, sdk, 42, 2)
    for id in range(1, 7):
        reader.addParam(id)
        writer.addParam(id, list(struct.pack("<H", 511 * id)))
    for send in reader.txPacket, writer.txPacket, lambda: sdk.write2ByteTxOnly(tap, 1, 46, 3400):
        tap.is_using = False
        send()
    goals = [Goal(511 * id * TICK) for id in range(1, 7)]
    assert sent_by_us(rig, lambda: (bus.read(), bus.write(goals), bus.put(1, "goal_speed", 3400))) == tap.sent


@pytest.mark.parametrize("baud", [1_000_000, 5_000_000])
def test_slcan_lines_equal_python_cans(baud):
    rig = Stepped(wired("openarm", bus={"baud": baud}))
    bus = rig.connect().bus
    (ours,) = sent_by_us(rig, lambda: bus.write([Goal(0.1 * n, -1, 20, 1, 0.5) for n in range(8)]))
    with can.Bus("loop://", "slcan", sleep_after_open=0, timeout=5) as theirs:  # not its 1 ms, on a busy host
        theirs.serialPortOrig.reset_input_buffer()
        for id, line in enumerate(ours.split(), start=1):
            theirs.send(message(id, bytes.fromhex(line[5:].decode()), baud > 1_000_000))
        assert theirs.serialPortOrig.read(len(ours)) == ours
        theirs.serialPortOrig.write(b"".join(line for _, line in rig.emulator.outbox))
        replies = [theirs.recv(1) for _ in range(8)]
    assert list(bus._can.receive(0.01)) == [(each.arbitration_id, each.data) for each in replies]
