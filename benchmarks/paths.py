"""Paths on MotionBenchMaker's Panda problems, through `Planner.path`, beside VAMP.

`ARMLOOP_MBM` names the folder that holds `panda_problems.json` and `panda/panda.urdf`. `ARMLOOP_VAMP` may name a
program that takes the problems' file and prints a JSON list of {microseconds, length}. Without it, VAMP's figures are
those that the file recorded on another machine. Times are CPU time, the best of five, as VAMP's are.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np

from armloop.dynamics import load_arm
from armloop.dynamics.loading.scene import add_obstacles
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning import Planner

from .harness import Row, duration, versus

SPACING = 0.004  # rad between the poses at which MuJoCo checks a path


def obstacles_of(problem: dict) -> list[dict]:
    boxes, cylinders = (problem["obstacles"].get(kind, []) for kind in ("boxes", "cylinders"))
    return [dict(zip(("center", "size", "orientation"), box, strict=True)) for box in boxes] + [
        dict(zip(("center", "radius", "height", "orientation"), cylinder, strict=True)) for cylinder in cylinders
    ]


def touches(robot, obstacles: list[dict], path: np.ndarray) -> bool:
    """Return whether MuJoCo finds a contact anywhere along a path."""
    source = robot.source.copy()
    add_obstacles(source, [Obstacle(**obstacle) for obstacle in obstacles])
    model = source.compile()
    data = mujoco.MjData(model)
    for start, end in zip(path, path[1:], strict=False):  # noqa: RUF007
        for q in np.linspace(start, end, 2 + int(np.linalg.norm(end - start) / SPACING)):
            data.qpos[robot.qpos] = q
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if data.ncon and data.contact.dist.min() < 0:
                return True
    return False


def timed(job, *arguments) -> tuple[float, object]:
    began = time.thread_time()
    result = job(*arguments)
    return time.thread_time() - began, result


def measure() -> Iterator[Row]:
    if "ARMLOOP_MBM" not in os.environ:
        yield Row("Paths on MotionBenchMaker", "not run: set ARMLOOP_MBM")
        return
    file = Path(os.environ["ARMLOOP_MBM"]) / "panda_problems.json"
    problems, arm = json.loads(file.read_text()), load_arm(file.parent / "panda/panda.urdf", {"floor": None})
    planner, paths, times, changes = Planner(arm), [], [], []
    for problem in problems:
        changes.append(timed(planner.set_obstacles, obstacles_of(problem))[0])
        runs = [timed(planner.path, problem["start"], problem["goal"]) for _ in range(5)]
        times.append([seconds for seconds, _ in runs])
        paths.append(runs[0][1])
    peer, name = [problem["vamp"] for problem in problems], "VAMP, as recorded"
    if "ARMLOOP_VAMP" in os.environ:
        peer, name = json.loads(subprocess.check_output([os.environ["ARMLOOP_VAMP"], file])), "VAMP"

    theirs, ours = [1e-6 * each["microseconds"] for each in peer if each], np.min(times, axis=1)
    yield versus("A path on MotionBenchMaker, median", np.median(ours), name, np.median(theirs))
    yield versus("The same, 95th percentile", np.percentile(ours, 95), name, np.percentile(theirs, 95))
    yield Row("The same at the first call in a new scene, median", duration(np.median(np.array(times)[:, 0])))
    yield Row("`set_obstacles`, median", duration(np.median(changes)))
    solved = [
        (problem, path, other) for problem, path, other in zip(problems, paths, peer, strict=True) if path is not None
    ]
    lengths = np.array(
        [[np.linalg.norm(np.diff(path, axis=0), axis=1).sum(), other["length"]] for _, path, other in solved if other]
    )
    for what, (own, other) in (("mean", lengths.mean(axis=0)), ("median", np.median(lengths, axis=0))):
        yield Row(f"Their {what} length", f"{own:.2f} rad", f"{name}: {other:.2f} rad", f"{own / other:.2f}")
    touching = sum(touches(arm.robot, obstacles_of(problem), path) for problem, path, _ in solved)
    yield Row("Solved, and touching by MuJoCo", f"{len(solved)} of {len(problems)}, {touching}")
