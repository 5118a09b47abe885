"""`catch`: balls caught, with replanning and with one plan, and the CPU time of a replan.

`python -m benchmarks.catching 50` throws 50 balls for each row; `50 emulator` throws them at the emulator on the wall
clock, which needs an idle machine. "Planned once" takes one estimate, early in a flight of 0.9 s, and no later one.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import armloop
from armloop.runtime import planning
from armloop.runtime.tick import Intervention

from .harness import Row, duration

CASES = {"openarm": {}, "iiwa14": {"task.restitution": 0.12}}
WORLD = {"world.mass_scale": 1.05, "task.duration": 3.2}


def throw_at(arm, settings, seeds, **plant):
    """Return in words how many balls were caught, and how the safety layer fared."""
    caught, stopped, guarded, fastest = 0, 0, 0, 0.0
    model = armloop.load_arm(arm)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            try:
                trial = armloop.run(
                    "catch", arm=model, seed=seed, set=settings, out=Path(folder, "trial.mcap"), **plant
                )
            except armloop.Fault:
                stopped += 1
                continue
            caught += bool(trial.metrics["reached"])
            stopped += trial.summary["outcome"] != "completed"
            guarded += bool((trial.interventions.astype(int) & Intervention.GUARD).any())
            fastest = max(fastest, np.abs(trial.v / model.limits.speed).max())
    return f"{caught} of {len(seeds)}; {stopped} stopped, {guarded} braked, at most {fastest:.0%} of a speed limit"


def measure(seeds=range(5)):
    for arm, settings in CASES.items():
        seconds, attempt = [], planning._attempt

        def timed(*arguments, seconds=seconds, attempt=attempt):
            began = time.thread_time()
            update = attempt(*arguments)
            seconds.append(time.thread_time() - began)
            return update

        with mock.patch.object(planning, "_attempt", timed):
            yield Row(f"{arm}, caught", throw_at(arm, WORLD | settings, seeds))
        median, slow = map(duration, np.percentile(seconds, [50, 99]))
        yield Row(f"{arm}, a replan", f"{median}; 99th percentile {slow}")
        for watch in (0.12, 0.25):
            yield Row(
                f"{arm}, planned once at {watch} s", throw_at(arm, WORLD | settings | {"task.watch": watch}, seeds)
            )


if __name__ == "__main__":
    fresh = range(1000, 1000 + int(sys.argv[1]))
    if "emulator" in sys.argv:
        print("openarm, emulator:", throw_at("openarm", {"world.mass_scale": 1.05}, fresh, emulate=True))
    else:
        for row in measure(fresh):
            print(row.work, row.ours, sep=": ", flush=True)
