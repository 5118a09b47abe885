"""The drivers against the vendors' SDKs, and each bundled arm's rate on the emulator.

A cycle is one grouped read and one grouped write of six servos on a pseudo-terminal; the figure is the calling
thread's CPU time, best of five rounds. "Instant replies" answers each read at once with recorded bytes, which
leaves only the software; the time spent answering is not counted.
"At 1 Mbaud" uses the emulator's process, and has no peer: the SDKs spin while they wait, which is no work.
armloop reads position, speed, effort, voltage and temperature into SI units. The SDKs read only the first three,
as raw numbers, and dynamixel-sdk uses its quickest way, Fast Sync Read.

The rate rows run `track` with `lqr` for 60 s through the driver and the emulator's process, on the wall clock.
"""

import itertools
import os
import select
import tempfile
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import can
import dynamixel_sdk
import scservo_sdk

from armloop.dynamics.spec import arm_spec
from armloop.hw import Device, Emulator, Goal, Port, SteppedLink, connect, load_wired
from armloop.hw.families import driver
from armloop.launch import emulate, run
from benchmarks.harness import Row, duration, versus

SECONDS = 60
IDS = range(1, 7)
SDKS = {  # the module, its name, the motor, the fields that it reads, and the goal register
    "dynamixel": (dynamixel_sdk, "dynamixel-sdk", "XM430-W350", [(126, 2), (128, 4), (132, 4)], (116, 4)),
    "feetech": (scservo_sdk, "feetech-servo-sdk", "STS3215", [(56, 2), (58, 2), (60, 2)], (42, 2)),
}
Cycle = Callable[[], None]


def six_servos(family: str) -> dict[str, Any]:
    """The SO-101's links, on either family."""
    names = arm_spec("so101").bus.joints
    joints = {name: {"id": id, "motor": SDKS[family][2]} for id, name in zip(IDS, names, strict=True)}
    return {"model": "so101", "bus": {"family": family, "joints": joints}}


def our_cycle(family: str, link: Any) -> Cycle:
    bus = driver(family)(link, 1_000_000)
    bus.connect([Device(str(id), id, bus.motor(SDKS[family][2]), "position") for id in IDS])
    angles = [device.angle for device in bus.devices]

    def cycle() -> None:
        bus.read()
        bus.write([Goal(angle) for angle in angles])

    return cycle


def their_cycle(family: str, port: Any) -> Cycle:
    sdk, _, _, fields, (goal, size) = SDKS[family]
    handler = sdk.PacketHandler(2.0 if family == "dynamixel" else 0)
    reader = sdk.GroupSyncRead(port, handler, fields[0][0], sum(size for _, size in fields))
    writer = sdk.GroupSyncWrite(port, handler, goal, size)
    for id in IDS:
        reader.addParam(id)
        writer.addParam(id, [0] * size)
    read = getattr(reader, "fastSyncRead", reader.txRxPacket)

    def cycle() -> None:
        read()
        for id in IDS:
            for address, length in fields:
                reader.getData(id, address, length)
            writer.changeParam(id, list((2048).to_bytes(size, "little")))
        writer.txPacket()

    return cycle


def cpu_times(cycles: list[Cycle], count: int, clock: Callable[[], float]) -> list[float]:
    best = [float("inf")] * len(cycles)
    for _ in range(5):
        for index, cycle in enumerate(cycles):
            began = clock()
            for _ in range(count):
                cycle()
            best[index] = min(best[index], (clock() - began) / count)
    return best


def compared(family: str, name: str, count: int, answer: Callable[[bytes], None] | None = None) -> list[float]:
    """Time both on one port. `answer` is called after each write, with what was written."""
    port = SDKS[family][0].PortHandler(name)
    port.setBaudRate(1_000_000)
    spent = 0.0

    def answered(write: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
        def write_and_answer(data: bytes) -> Any:
            nonlocal spent
            written, began = write(data), time.thread_time()
            answer(bytes(data))
            spent += time.thread_time() - began
            return written

        return write_and_answer if answer else write

    with closing(Port(name)) as link, closing(port.ser):
        link.send, port.writePort = answered(link.send), answered(port.writePort)
        cycles = [our_cycle(family, link), their_cycle(family, port)]
        return cpu_times(cycles, count, lambda: time.thread_time() - spent)


def with_instant_replies(family: str) -> list[float]:
    emulator, replies = SteppedLink(Emulator(load_wired(arm_spec(six_servos(family))))), {}
    master, slave = os.openpty()
    tty.setraw(slave)

    def answer(request: bytes) -> None:
        os.read(master, 4096)
        if request not in replies:
            emulator.send(request)
            emulator.wait(emulator.now() + 0.01)
            replies[request] = emulator.receive(0.0)
        if replies[request]:
            os.write(master, replies[request])
            select.select([slave], [], [])  # the kernel passes it on in its own time

    try:
        return compared(family, os.ttyname(slave), 1000, answer)
    finally:
        os.close(master)
        os.close(slave)


def damiao_cycles() -> list[float]:
    """Time the driver's whole tick for eight drives, and python-can's SLCAN for the frames alone, with no port."""
    robot = load_wired(arm_spec("openarm"))
    bus = connect(robot, link := SteppedLink(Emulator(robot)))
    bus.period, goals = 1.0, [Goal(device.angle) for device in bus.devices]
    bus.read()
    bus.write(goals)
    link.wait(link.now() + 0.01)
    replies = link.receive(0.0)
    link.send, link.receive = len, lambda _: replies
    lines = itertools.cycle(replies.decode().splitlines(keepends=True))
    with can.Bus("loop://", "slcan", sleep_after_open=0) as theirs:
        theirs._write, theirs._read = len, lambda _: next(lines)

        def frames() -> None:
            for id in range(1, 9):
                theirs.send(can.Message(0.0, id, False, data=bytes(8), is_fd=True, bitrate_switch=True))
                theirs.recv(0)

        return cpu_times([lambda: (bus.read(), bus.write(goals)), frames], 1000, time.thread_time)


def measure() -> Iterator[Row]:
    for family, (_, peer, *_) in SDKS.items():
        ours, theirs = with_instant_replies(family)
        yield versus(f"CPU for a six-servo {family} cycle, instant replies", ours, peer, theirs)
        with emulate(six_servos(family)) as emulation:
            ours, _ = compared(family, emulation.port, 100)
        yield Row(f"CPU for a six-servo {family} cycle at 1 Mbaud", duration(ours))
    ours, theirs = damiao_cycles()
    yield Row("CPU for an eight-drive Damiao cycle", duration(ours), f"python-can, frames only: {duration(theirs)}")
    for arm in "so101", "openmanipulator", "openarm", "yam":
        with tempfile.TemporaryDirectory() as folder:
            settings = {"task.duration": SECONDS}
            trial = run("track", arm=arm, controller="lqr", emulate=True, set=settings, out=Path(folder) / "t.mcap")
        rate, summary = trial.header["rate"], trial.summary
        kept = 100 * (1 - summary["missed_deadlines"] / (SECONDS * rate))
        dropped = trial.metrics["lost_readings"]
        result = f"{summary['outcome']}; {kept:.2f}% of ticks on time, {dropped} readings dropped"
        yield Row(f"{arm} at {rate:g} Hz for {SECONDS} s on the emulator", result)
