"""A connection's trial: the header and files that are known before its first tick."""

import datetime
import functools
import hashlib
import os
import platform
import re
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from armloop.common.arrays import Array
from armloop.dynamics.compiler.kernel import host_cpu
from armloop.dynamics.loading.bundle import pack
from armloop.dynamics.robot import Robot
from armloop.launch.assembly import Assembly, estimator_for
from armloop.launch.connection.storing import PARTS, code_digests, store
from armloop.launch.spec import Launch
from armloop.runtime.interface import Plant
from armloop.runtime.tick import signal_sizes, tick_dtype
from armloop.trials.geometry import goal_attachment
from armloop.trials.recorder import McapRecorder

TRIAL_FOLDER = Path("runs")
_DECIDING_FOLDERS = ("common", "dynamics", "planning", "runtime", "tasks", "controllers", "sim")
_PACKAGES = ("casadi", "llvmlite", "mujoco", "numba", "numpy", "scipy")


def open_trial(
    launch: Launch,
    robot: Robot,
    plant: Plant,
    start: Array,
    *,
    realtime: bool,
    out: str | Path | None,
    parts: Assembly | None = None,
    attachments: Mapping[str, bytes] | None = None,
) -> McapRecorder:
    """Start to record a run of `parts`, or without them a script, whose launch then names no task or controller.

    Args:
        launch: With its rate filled in.
        start: The pose that the task, or else the arm, starts from.
        out: The trial's path; the default is a new file in `runs/`.
    """
    sensing = estimator_for(launch.estimator, plant, robot)
    stored, files = store(launch.model_copy(update={"estimator": sensing, "scene": robot.scene}))
    files["robot"] = pack(robot)
    if parts:
        files |= goal_attachment(parts.task.tool_goal()) | code_digests(parts.task, parts.controller)
    else:
        stored["launch"] = {key: value for key, value in stored["launch"].items() if key not in PARTS}
    header = {
        **stored,
        "joints": list(robot.joints),
        "rate": launch.rate,
        "clock": "realtime" if realtime else "lockstep",
        "plant": plant.kind,
        "bus_delay": plant.delay or 0.0,
        "start": start.tolist(),
        "robot_sha256": hashlib.sha256(files["robot"]).hexdigest(),
        "started": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        **environment(),
    }
    dtype = tick_dtype(len(robot.joints), signal_sizes(len(robot.joints), plant.signals))
    path = out or new_trial_path(launch if parts else None, robot)
    return McapRecorder(path, header, dtype, {**files, **(attachments or {})}, wait=not realtime)


def new_trial_path(launch: Launch | None, robot: Robot) -> Path:
    """Return an unused name in `runs/` that tells when, and what was run: a launch, or else a script."""
    words = [*((launch.task.kind, launch.controller.kind) if launch else ["script"]), robot.name]
    label = "-".join(re.sub(r"\W+", "_", word.rpartition(":")[2])[:30] for word in words)
    return TRIAL_FOLDER / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{label}-{os.urandom(2).hex()}.mcap"


def environment() -> dict[str, Any]:
    """Return what a bit-for-bit replay depends on, besides the trial."""
    versions = {"armloop": f"{version('armloop')}+{_source_digest()}", "python": platform.python_version()}
    versions |= {name: import_module(name).__version__ for name in _PACKAGES}
    name, features = host_cpu()
    vectors = [flag[1:] for flag in features.split(",") if re.match(r"\+(avx|fma|neon|sve)", flag)]
    return {"versions": versions, "cpu": f"{name} ({' '.join(vectors)})"}


@functools.cache
def _source_digest() -> str:
    """Tell apart two checkouts that carry one version number."""
    folders = [Path(__file__).parents[2] / name for name in _DECIDING_FOLDERS]
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
