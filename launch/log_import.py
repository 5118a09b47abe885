"""A run that another program logged, as a trial that `compare` can set beside ours."""

from pathlib import Path

import numpy as np

from armloop.common.errors import InputError
from armloop.common.log_spec import LogSpec
from armloop.common.logs import CLOCKS, Log, filled
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.bundle import pack
from armloop.dynamics.loading.motors import require_radians
from armloop.runtime.tick import TORQUE, Q, tick_dtype
from armloop.trials.layout import LOGGED
from armloop.trials.trial import Trial
from armloop.trials.writer import TrialWriter


def as_trial(path: Path, arm: Arm, spec: LogSpec, out: Path) -> Trial:
    """Write the log's times, positions, and any goals and torques, to `out`. What it lacks is NaN there."""
    log, positions = Log(path, spec), np.where(arm.slides, "length", "angle").tolist()
    time, q = log.column("time", *CLOCKS), log.of_joints("position", arm.joints, positions)
    if time is None or q is None:
        raise InputError(f"{path} needs the columns time, {', '.join(arm.joints)}. `log.columns` says which is which.")
    if (np.diff(time) < 0).any():
        raise InputError(f"{path}: `time` must rise from row to row. Give each run a file of its own.")
    rows = np.flatnonzero(np.isfinite(q).any(axis=1))
    rows = rows[np.diff(time[rows], append=np.inf) > 0]
    if len(rows) < 2:
        raise InputError(f"{path} needs at least two rows with different times.")
    ticks = np.full((len(rows), tick_dtype(arm.n, {}).itemsize // 8), np.nan).view(tick_dtype(arm.n, {}))[:, 0]
    ticks["time"], ticks["q"] = time[rows] - time[rows[0]], filled(time, q, str(path))[rows]
    require_radians(f"A position in {path}", *np.abs(ticks["q"][:, np.isfinite(arm.limits.low)]).max(axis=0))
    ticks["v"], ticks["age"], ticks["interventions"] = np.gradient(ticks["q"], ticks["time"], axis=0), 0.0, 0.0
    if (goal := log.of_joints("goal", arm.joints, positions)) is not None:
        ticks["applied"][:, Q] = filled(time, goal, str(path))[rows]
    if (torque := log.of_joints("torque", arm.joints, ["torque"] * arm.n)) is not None:
        ticks["torque"] = ticks["effort"] = ticks["applied"][:, TORQUE] = filled(time, torque, str(path))[rows]
    ticks["requested"] = ticks["applied"]
    rate = float(f"{1 / np.median(np.diff(ticks['time'])):.4g}")
    header = {"launch": {}, "joints": list(arm.joints), "rate": rate, "plant": LOGGED}
    with out.open("wb") as file:
        writer = TrialWriter(file, header, {}, {"robot": pack(arm.robot)})
        writer.write(ticks)
        writer.finish({"outcome": "completed", "ticks": len(ticks)})
    return Trial(out)
