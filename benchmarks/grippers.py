"""How well each gripper holds a ball, and what fingers cost a simulation that touches nothing.

`ARMLOOP_GRIPPERS` may list further robot files, as `PATH` lists folders.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.spec import arm_spec
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec
from benchmarks.harness import Row, duration, fastest

BUNDLED = "openarm", "yam", "so101", "so100", "koch", "openmanipulator"


def measure() -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from hands import creep

    for name in (*BUNDLED, *filter(None, os.environ.get("ARMLOOP_GRIPPERS", "").split(os.pathsep))):
        robot = load_robot(arm_spec(name))
        if fingers := robot.fingers:
            work = f"{Path(name).name}: opens {1e3 * fingers.width(0.0):.0f} mm, {fingers.force:.1f} N; a ball's creep"
            radius = max(0.012, fingers.width(1.0))
            yield Row(work, f"{1e3 * creep(robot, radius=radius):.3f} mm in 3 s")
    for name in ("openarm", "so101"):
        robot = load_robot(arm_spec(name))
        welded, unused, closed = (
            Physics(each, WorldSpec(), robot.home) for each in (replace(robot, gripper=None), robot, robot)
        )
        closed.command(replace(closed.hold(), grip=1.0))
        base, *times = fastest(*(partial(each.advance, 0.2) for each in (welded, unused, closed)), rounds=25)
        for state, time in zip(("never used", "closed on nothing"), times, strict=True):
            yield Row(f"{name}: a step, gripper {state}", duration(time / 200), f"welded: {duration(base / 200)}")
