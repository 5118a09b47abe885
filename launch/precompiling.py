"""The first run after installing compiles all of armloop's loops. Other cores can do those that it needs last."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from armloop.common import cache
from armloop.common.processes import ChildProcess

_DT = 0.01  # s; the loops are the same for any period, and for any arm


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def compile_safety(_link: object = None) -> None:
    """Compile what watches every tick, by building it for a small arm."""
    from armloop.dynamics.arm import load_arm
    from armloop.runtime.interface import resting_state
    from armloop.runtime.safety.contact import ContactMonitor
    from armloop.runtime.safety.layer import Safety
    from armloop.runtime.safety.spec import SafetySpec

    arm = load_arm("pendulum")
    state = resting_state(arm, arm.home)
    ContactMonitor(arm, Safety(arm, _DT, state).envelope, _DT, SafetySpec(), state)


def compile_control(_link: object = None) -> None:
    """Compile LQR, iLQR and the tracker, by holding a small arm still."""
    import numpy as np

    from armloop.controllers.solvers.ilqr import solve_ilqr
    from armloop.controllers.tracking.tracker import TrajectoryTracker
    from armloop.dynamics.arm import load_arm
    from armloop.dynamics.problem import LeastSquares, Problem
    from armloop.planning.trajectory import Trajectory
    from armloop.runtime.interface import resting_state

    arm = load_arm("pendulum")
    tracker, still = TrajectoryTracker(arm, _DT), Trajectory.through(np.tile(arm.home, (2, 1)), _DT)
    tracker.follow(still)
    solve_ilqr(Problem(arm.system(_DT), 1, LeastSquares(lambda x, u: u)), still.states[0])
    tracker.reset(resting_state(arm, arm.home))


def compile_all(_link: object = None) -> None:
    """Do both jobs, in the order in which a run needs them."""
    compile_safety()
    compile_control()


@contextlib.contextmanager
def precompiling() -> Iterator[None]:
    """Fill the cache from other processes meanwhile, if this installation has not used it yet."""
    key = repr((__file__, Path(__file__).stat().st_mtime_ns, sys.version))
    cores = usable_cores()
    with contextlib.ExitStack() as children:
        if cores > 1 and cache.load(key) is None:
            cache.store(key, b"")
            jobs = [compile_safety, compile_control] if cores > 2 else [compile_all]  # starting Numba is slow too
            for job in jobs if cache.load(key) is not None else ():
                children.callback(ChildProcess(job).close)
        yield
