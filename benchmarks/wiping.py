"""Wiping with a force on the emulated OpenArm, judged by the emulator's true force."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import armloop
from benchmarks.harness import Row

FORCE, HIGHER = 5.0, 0.005
DOWN, SLANTED = ([0.17, -0.08, 0.26], 0.0), ([0.32, -0.1, 0.3], -1.0)  # a corner of the patch, and the hand's pitch
CASES: dict[str, tuple[Any, float | None, dict[str, Any]]] = {
    "fingers down": (DOWN, None, {}),
    "fingers slanted": (SLANTED, None, {}),
    "slanted; masses 10% off, 0.05 N m of friction": (SLANTED, None, {"world.mass_scale": 1.1, "world.friction": 0.05}),
    "fingers down, at speed 0.3": (DOWN, 0.3, {}),
}


def wipe(corner: list[float], pitch: float, speed: float | None, world: dict[str, Any], out: Path) -> Any:
    """Return the true force in each tick of a way round a square of 6 cm, N."""
    x, y, z = corner
    tables = [[{"center": [x + 0.04, y, top - 0.01], "size": [0.24, 0.3, 0.02]}] for top in (z, z + HIGHER)]
    settings = {"scene.obstacles": tables[0], "world.obstacles": tables[1], "emulator.clock": "stepped"} | world
    with armloop.connect("openarm", emulate=True, set=settings, out=out) as robot:
        robot.move_joints(robot.arm.home)
        robot.move_to([x, y, z + 0.04], [np.pi, pitch, 0])
        robot.may_touch("obstacle 1")
        robot.comply([500, 500, 0, 30, 30, 30], [0, 0, -FORCE])
        began = robot.state.time
        for along, across in [(0.06, 0), (0.06, 0.06), (0, 0.06), (0, 0)]:
            robot.move_line([x + along, y + across, z + 0.04], speed=speed)
        ended = robot.state.time
    trial = robot.trial
    return trial.signals["contact_force"][(trial.time > began) & (trial.time < ended)]


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, (place, speed, world)) in enumerate(CASES.items()):
            force = wipe(*place, speed, world, Path(folder) / f"{index}.mcap")
            figures = f"{np.sqrt(np.mean((force - FORCE) ** 2)):.2f} N rms off; mean {force.mean():.2f} N"
            yield Row(f"wiping with 5 N: {name}", figures)
