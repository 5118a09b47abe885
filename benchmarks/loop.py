"""Our work in a tick, missed deadlines in real time, and the time from the command line to a result.

Work in a tick is the estimator, controller, safety layer and recorder, as every trial reports it. For deadlines,
`mpc` tracks a figure eight at 1 kHz for 60 s, and the same clock then runs for 60 s with nothing to do. Cold means
an empty cache folder.
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from armloop.launch import run
from armloop.runtime.clock import real_time

from .harness import Row, duration, fastest

SECONDS, RATE = 60, 1000


def empty_loop_misses():
    for done, (index, _) in enumerate(real_time(1 / RATE)):
        if index >= SECONDS * RATE:
            return index - done


def command(*arguments, folder, **variables):
    options = {"cwd": folder, "env": os.environ | variables, "capture_output": True, "check": True}
    return functools.partial(subprocess.run, [sys.executable, *arguments], **options)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for controller in ("lqr", "ilqr", "mpc", "mppi"):
            trial = run("reach", controller=controller, set={"rate": RATE}, out=Path(folder) / controller)
            yield Row(f"median work in a tick, `{controller}`, lockstep", f"{trial.summary['tick_us']['p50']} µs")
        settings = {"rate": RATE, "task.duration": SECONDS}
        summary = run("track", controller="mpc", set=settings, realtime=True, out=Path(folder) / "long").summary
        work = summary["tick_us"]
        yield Row("the same for `mpc` in real time", f"{work['p50']} µs; 99% within {work['p99']} µs")
        missed, empty = summary["missed_deadlines"], f"an empty loop: {empty_loop_misses()}"
        yield Row(f"deadlines missed in {SECONDS * RATE:,} ticks of that", str(missed), empty)

        armloop = functools.partial(command, "-m", "armloop.cli", folder=folder)
        imports = command("-c", "import mujoco, numba, casadi", folder=folder)
        bare, reach, listing = fastest(imports, armloop("run", "reach"), armloop("list"))
        peer = f"importing mujoco, numba and casadi: {duration(bare)}"
        yield Row("`armloop run reach`, warm", duration(reach), peer, f"{reach / bare:.2f}× as long")
        yield Row("`armloop list`", duration(listing))
        for task in ("reach", "throw"):
            (cold,) = fastest(
                lambda task=task: armloop("run", task, ARMLOOP_CACHE=tempfile.mkdtemp(dir=folder))(), rounds=1
            )
            yield Row(f"`armloop run {task}`, cold", duration(cold))
