"""What the benchmarks share. Each module of this folder has `measure()`, which yields Rows."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    """One line of the printed table."""

    work: str
    ours: str
    peer: str = ""
    ratio: str = ""


def duration(seconds: float) -> str:
    """Three digits and a fitting unit."""
    unit, scale = next(
        (pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)] if seconds >= 0.9995 * pair[1]), ("ns", 1e-9)
    )
    return f"{seconds / scale:.3g} {unit}"


def versus(work: str, ours: float, peer_name: str, peer: float) -> Row:
    """A row for two times in seconds."""
    return Row(work, duration(ours), f"{peer_name}: {duration(peer)}", f"{peer / ours:,.1f}×")


def fastest(*jobs: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each job's best wall time in seconds, after one warm-up. Jobs take turns, so they share any noise."""
    best = [float("inf")] * len(jobs)
    for turn in range(rounds + 1):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            if turn:
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def run_peer(variable: str, script: str, request: dict) -> dict | None:
    """Run peers/`script` with the Python that the environment `variable` names; JSON goes in and comes out."""
    if variable not in os.environ:
        return None
    command = [os.environ[variable], str(Path(__file__).parent / "peers" / script)]
    answer = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=False)
    if answer.returncode:
        raise RuntimeError(answer.stderr)
    return json.loads(answer.stdout.splitlines()[-1])
