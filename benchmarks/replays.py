"""Replaying and sweeping the default arm's reach.

A replay is timed from opening the file to its verdict, so it includes rebuilding the arm and solving again.
Compiled code comes from the cache.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from armloop.launch import replay, run
from benchmarks.harness import Row, duration, fastest

SECONDS, RUNS = 10, 8


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        for kind in ("ilqr", "mpc"):
            path = Path(scratch, f"{kind}.mcap")
            run("reach", controller=kind, set={"task.duration": SECONDS}, out=path)
            (took,) = fastest(lambda path=path: replay(path), rounds=2)
            yield Row(f"Replay {SECONDS} s of {kind}", duration(took))
        (took,) = fastest(lambda: replay(path, simulate=True), rounds=2)
        yield Row(f"Simulate {SECONDS} s of logged commands", duration(took))

        command = [sys.executable, "-m", "armloop.cli", "sweep", "reach", "--seeds", str(RUNS), "--workers", "1"]
        (took,) = fastest(
            lambda: subprocess.run(command, cwd=tempfile.mkdtemp(dir=scratch), capture_output=True, check=True),
            rounds=2,
        )
        yield Row(f"Sweep {RUNS} seeds on one core", duration(took))
