"""The two clocks. Each yields the index of the next tick, from `first` on, and how late it begins (s)."""

import contextlib
import itertools
import os
import time
from collections.abc import Generator

Ticks = Generator[tuple[int, float], None, None]

_SPIN = 200e-6  # sleep wakes up late, so the last stretch is spun
_PRIORITY = 40  # below the kernel's interrupt threads, at 50, which deliver the bus's bytes


def lockstep(first: int = 0) -> Ticks:
    """Every tick, as fast as they can be run."""
    for index in itertools.count(first):
        yield index, 0.0


def real_time(dt: float, first: int = 0) -> Ticks:
    """Ticks at absolute deadlines `dt` apart. Those that cannot start within half a period are left out."""
    with real_time_priority():
        start, index, spin = time.perf_counter() - first * dt, first, min(_SPIN, dt / 4)
        while True:
            deadline = start + index * dt
            if (rest := deadline - spin - time.perf_counter()) > 0:
                time.sleep(rest)
            while (late := time.perf_counter() - deadline) < 0:
                pass
            if late > dt / 2:
                index += int(late / dt + 0.5)
            else:
                yield index, late
                index += 1


@contextlib.contextmanager
def real_time_priority() -> Generator[None, None, None]:
    """SCHED_FIFO for this thread, where the system has it and allows it."""
    try:
        before = os.sched_getscheduler(0), os.sched_getparam(0)
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(_PRIORITY))
    except (AttributeError, OSError):
        before = None
    try:
        yield
    finally:
        if before:
            with contextlib.suppress(PermissionError):
                os.sched_setscheduler(0, before[0] | os.SCHED_RESET_ON_FORK, before[1])
