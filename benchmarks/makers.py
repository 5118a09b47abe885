"""Makers' robot files, with no settings: each must load and reach the default target, and then a whole pose.

`ARMLOOP_ARMS` names a folder of YAML files, each with a `model` and any `xacro` arguments that it needs.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np

from armloop import InputError, load_arm, run
from armloop.dynamics.robot import TOOL_SITE
from benchmarks.harness import Row


def outcome(file: Path, folder: Path) -> str:
    """Return how one arm did. The pose is where MuJoCo puts the tool a third of the way through the first run."""
    arm = load_arm(file)
    first = run("reach", arm=arm, out=folder / "default.mcap")
    data, quaternion = mujoco.MjData(arm.robot.model), np.zeros(4)
    arm.robot.place(data, first.q[len(first.q) // 3])
    mujoco.mj_kinematics(arm.robot.model, data)
    mujoco.mju_mat2Quat(quaternion, data.site(TOOL_SITE).xmat)
    pose = {"task.target": data.site(TOOL_SITE).xpos, "task.orientation": quaternion}
    trials = first, run("reach", arm=arm, controller="lqr", set=pose, out=folder / "pose.mcap")
    error, changed = max(each.metrics["error_m"] for each in trials), sum(each.interventions.any() for each in trials)
    verdict = "reached" if all(each.metrics["reached"] for each in trials) else "missed"
    return f"{verdict}, {1000 * error:.3f} mm, {arm.n} joints" + ", safety acted" * bool(changed)


def measure() -> Iterator[Row]:
    for file in sorted(Path(os.environ["ARMLOOP_ARMS"]).glob("*.yaml")) if "ARMLOOP_ARMS" in os.environ else ():
        with tempfile.TemporaryDirectory() as folder:
            try:
                yield Row(file.stem, outcome(file, Path(folder)))
            except InputError as error:
                yield Row(file.stem, f"refused: {error}")
