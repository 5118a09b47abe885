"""Recording, loading and comparing trials of a seven-joint arm at 1 kHz.

The ticks are sine waves with noise in every last digit, so they compress about as badly as a real run's, and there
is a `plan` event every 10 ms. The recorder is timed from the loop's side. Its peers write, or read, only the two
joint channels with `mcap-ros2-support`, while armloop handles all of a tick. The hour goes through the recorder as
fast as it takes ticks; memory is the resident size of the writing process. Comparing takes two trials and writes
the page. Files come from the operating system's cache.
"""

import io
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from mcap_ros2.writer import Writer

from armloop.dynamics import load_arm
from armloop.dynamics.loading import bundle
from armloop.launch import compare
from armloop.runtime.interface import Event
from armloop.runtime.tick import Q, V, tick_dtype
from armloop.trials import McapRecorder, load_trial
from armloop.trials.layout import COMMANDS, STATES, Layout
from benchmarks.harness import Row, duration, fastest, versus

RATE = 1000
DTYPE = tick_dtype(7, {})


def measure() -> Iterator[Row]:
    robot = load_arm("iiwa14").robot
    header = {"joints": robot.joints, "rate": RATE, "clock": "lockstep", "launch": {}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def record(name: str, seconds: int) -> tuple[float, list[float]]:
            """Return the wall time, and the writer's memory in MB after each minute."""
            recorder = McapRecorder(folder / name, header, DTYPE, {"robot": bundle.pack(robot)}, wait=True)
            recorder.ready()
            rows, memory, start = _second(len(name)), [], time.perf_counter()
            for second in range(1, seconds + 1):
                for row in rows:
                    recorder.record(row)
                for moment in rows[::10, 0].tolist():
                    recorder.note(Event(moment, "plan", {"iterations": 3}))
                rows[:, 0] += 1.0
                if second % 60 == 0:
                    size = subprocess.check_output(["ps", "-o", "rss=", "-p", str(recorder._writer.process.pid)])
                    memory.append(int(size) / 1000)
            recorder.close({"outcome": "completed"})
            return time.perf_counter() - start, memory

        yield _one_call(folder / "call.mcap", header)
        ours = min(record(f"{turn}.mcap", 20)[0] for turn in range(3)) / 20
        (peer,) = fastest(lambda: _write_with_peer(robot.joints), rounds=3)
        yield versus("record 1,000 ticks, to the finished file", ours, "mcap-ros2-support", peer)

        path = folder / "0.mcap"
        ours, peer = fastest(lambda: load_trial(path).ticks, lambda: _read_with_peer(path), rounds=2)
        yield versus("load_trial, 20,000 ticks", ours, "mcap-ros2-support", peer)

        for seconds in (30, 120, 480):
            names = [f"{seconds}{suffix}.mcap" for suffix in ("", "-other")]
            for name in names:
                record(name, seconds)
            paths, page = [folder / name for name in names], folder / "page.html"
            (taken,) = fastest(lambda paths=paths, page=page: compare(paths, html=page), rounds=1)
            figures = f"{duration(taken)}, {duration(taken / (2 * seconds * RATE))} a tick"
            yield Row(f"compare two trials of {seconds} s", f"{figures}; page {page.stat().st_size / 1e6:.1f} MB")
            for path in paths:
                path.unlink()

        taken, memory = record("hour.mcap", 3600)
        figures = f"memory at most {max(memory[:30]):.0f} MB in the first half, {max(memory[30:]):.0f} MB in the second"
        size = (folder / "hour.mcap").stat().st_size
        yield Row("record an hour", f"{figures}; {duration(taken)}; file {size / 1e9:.1f} GB")


def _second(seed: int) -> np.ndarray:
    """One second of ticks, as flat rows."""
    random = np.random.default_rng(seed)
    ticks = np.zeros(RATE, DTYPE)
    ticks["time"] = np.arange(RATE) / RATE

    def wave() -> np.ndarray:
        return np.sin(2 * np.pi * ticks["time"][:, None] + random.normal(size=7)) + random.normal(0, 1e-4, (RATE, 7))

    for name in ("q", "v", "torque", "effort"):
        ticks[name] = wave()
    ticks["requested"] = ticks["applied"] = np.stack([wave(), wave(), *np.ones((2, RATE, 7)), wave()], axis=1)
    ticks["work_us"] = random.lognormal(3, 0.2, RATE)
    return ticks.view(float).reshape(RATE, -1)


def _one_call(path: Path, header: dict) -> Row:
    recorder = McapRecorder(path, header, DTYPE, {})
    recorder.ready()
    times = []
    for row in _second(0):
        start = time.perf_counter()
        recorder.record(row)
        times.append(time.perf_counter() - start)
    recorder.close({})
    return Row(
        "the recorder's share of a tick", f"{duration(np.median(times))}; p99 {duration(np.quantile(times, 0.99))}"
    )


def _write_with_peer(joints: tuple[str, ...]) -> None:
    with Writer(io.BytesIO()) as writer:
        schema = writer.register_msgdef(*Layout(joints, {}).schemas[STATES])
        for index, tick in enumerate(_second(0).view(DTYPE)[:, 0]):
            stamp = {"stamp": {"sec": 0, "nanosec": index * 10**6}, "frame_id": ""}
            for topic, parts in {
                STATES: (tick["q"], tick["v"], tick["torque"]),
                COMMANDS: (tick["applied"][Q], tick["applied"][V], tick["effort"]),
            }.items():
                values = dict(zip(("position", "velocity", "effort"), (part.tolist() for part in parts), strict=True))
                writer.write_message(topic, schema, {"header": stamp, "name": list(joints), **values}, index, index)


def _read_with_peer(path: Path) -> None:
    with path.open("rb") as file:
        for _ in make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages([STATES, COMMANDS]):
            pass
