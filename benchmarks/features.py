"""Each feature's wall time through the command line and the library, on a small input and a large one.

Every figure is one run in a new process. Cold is with an empty cache, and is taken for the small input only. Through
the library, the first call finds its kernels on disk and includes its imports, and the second has them in memory.
`python -m benchmarks.features NAME...` times only those.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import armloop

from .harness import Row, duration

CUBE = {"center": [0.24, 0.04, 0.015], "size": [0.03] * 3, "mass": 0.02}
TABLE = {"center": [0.35, 0, 0.15], "size": [0.4, 0.7, 0.3]}
POSTS = [{"center": [0.8 * np.cos(a), 0.8 * np.sin(a), 0.4], "radius": 0.02, "height": 0.8} for a in range(1, 41)]
SMALL, ON_TABLE = (
    {"arm": "so101"},
    {"scene.obstacles": [TABLE], "scene.objects.cube": CUBE | {"center": [0.3, 0, 0.315]}},
)
WITH_CUBE = SMALL | {"set": {"scene.objects.cube": CUBE, "task.to": [0.22, -0.06]}}
FEATURES = {  # the command, then for each size its argument and its options
    "reach": ("run", ("reach", SMALL), ("reach", {"arm": "iiwa14", "set": {"scene.obstacles": POSTS}})),
    "track": ("run", ("track", SMALL), ("track", {"set": {"task.waypoints": "../path.csv"}})),
    "mpc": ("run", *[("track", size | {"controller": "mpc"}) for size in (SMALL, {"set": {"task.duration": 60}})]),
    "emulate": (
        "run",
        *[
            ("reach", {"arm": arm, "emulate": True, "set": {"emulator.clock": "stepped"}})
            for arm in ("so101", "openarm")
        ],
    ),
    "throw": ("run", ("throw", SMALL), ("throw", {})),
    "pick": ("run", ("pick", WITH_CUBE), ("pick", {"set": ON_TABLE | {"task.to": [0.28, -0.15]}})),
    "push": ("run", ("push", WITH_CUBE), ("push", {"set": ON_TABLE | {"task.to": [0.3, -0.15]}})),
    "catch": ("run", ("catch", {}), ("catch", {"set": {"task.duration": 20}})),
    "swingup": ("run", *[("swingup", {"arm": "pendulum", "controller": kind}) for kind in ("ilqr", "dp")]),
    "train": ("train", *[(task, size | {"out": "policy.npz"}) for task, size in (("reach", SMALL), ("throw", {}))]),
    "adapt": ("adapt", ("throw", SMALL | {"trials": 2}), ("throw", {"trials": 5})),
    "sweep": ("sweep", ("reach", SMALL | {"seeds": 2}), ("reach", {"seeds": 50})),
    "identify": ("identify", ("../short.mcap", {}), ("../long.mcap", {})),
    "replay": ("replay", ("../short.mcap", {}), ("../long.mcap", {})),
    "compare": ("compare", *[(f"../{name}.mcap", {"html": "report.html"}) for name in ("short", "long")]),
}
TWICE = """
import json, os, sys, tempfile, time
command, argument, options = json.loads(sys.argv[1])
for _ in range(2):
    os.chdir(tempfile.mkdtemp(dir=".."))
    began = time.perf_counter()
    import armloop.launch
    getattr(armloop.launch, command)(argument, **options)
    print(time.perf_counter() - began)
"""


def write_inputs(folder):
    """Save trials of 5 s and 120 s, and a path of 10,000 waypoints that lasts 100 s."""
    armloop.run("excite", arm="so101", set={"task.duration": 5, "world.mass_scale": 1.1}, out=folder / "short.mcap")
    armloop.run("excite", set={"task.duration": 120, "world.mass_scale": 1.1}, out=folder / "long.mcap")
    arm, times = armloop.load_arm(), np.arange(10_000) / 100
    points = arm.tool_position(arm.home) + 0.02 * (np.cos(np.outer(times, [0.7, 1.1, 1.3])) - 1)
    np.savetxt(folder / "path.csv", np.column_stack([times, points]), delimiter=",", header="time,x,y,z", comments="")


def python(folder, *arguments, **variables):
    """Return a process's wall time and its output, from a new folder inside `folder`."""
    began, options = time.perf_counter(), {"cwd": tempfile.mkdtemp(dir=folder), "env": os.environ | variables}
    output = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, check=True, **options).stdout
    return time.perf_counter() - began, output


def flags(options):
    for name, value in options.items():
        if name == "set":
            yield from (f"--set={key}={json.dumps(each)}" for key, each in value.items())
        else:
            yield f"--{name}" if value is True else f"--{name}={value}"


def measure(names=FEATURES):
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder := Path(scratch))
        for name in names:
            command, *sizes = FEATURES[name]
            for size, (argument, options) in zip(("small", "large"), sizes, strict=True):
                line = ["-m", "armloop.cli", command, argument, *flags(options)]
                cache = {"ARMLOOP_CACHE": str(folder / name)}
                cold, warm = (python(folder, *line, **cache)[0] for _ in range(2))
                first, second = map(
                    float, python(folder, "-c", TWICE, json.dumps([command, argument, options]), **cache)[1].split()
                )
                times = {"cold": cold} if size == "small" else {}
                times |= {"warm": warm, "library": first, "again": second}
                yield Row(f"{name}, {size}", ", ".join(f"{key} {duration(each)}" for key, each in times.items()))


if __name__ == "__main__":
    for row in measure(sys.argv[1:] or FEATURES):
        print(row.work, row.ours, sep=": ", flush=True)
