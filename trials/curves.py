"""What the page draws of one trial, reduced to a given number of bytes without losing a peak."""

import base64
import math
from collections import defaultdict
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.runtime.interface import Event
from armloop.runtime.tick import Intervention, Q
from armloop.trials.geometry import tool_goal
from armloop.trials.narration import describe
from armloop.trials.trial import Trial

TICK_BINS = np.logspace(-1, 6, 7 * 20 + 1)
"""Edges of the tick-time histogram, µs."""

_OF_TRIAL = ("time", "error", "errorByEncoders", "externalForce", "contactForce")
_OF_JOINTS = ("q", "v", "torque", "goal", "effort")
# Each of these calls lasts until the next.
_ACTIVITIES = ("hold", "move_joints", "move_through", "move_to", "move_line", "run", "stop", "follow")
_SILENT = ("load", "add_object")  # calls that only prepare another
_MAX_KINDS = 16  # of events; further kinds are drawn as "other", so that no trial can swell the page


def envelope(rows: Array, bucket: int) -> Array:
    """Reduce every `bucket` rows to two: each column's least and greatest value, in the order they came."""
    if bucket <= 2 or len(rows) <= 2:
        return rows
    bucket = min(bucket, len(rows))
    padded = np.pad(rows, [(0, -len(rows) % bucket), (0, 0)], "edge").reshape(-1, bucket, rows.shape[1])
    missing = np.isnan(padded)
    least, greatest = np.where(missing, np.inf, padded).argmin(1), np.where(missing, -np.inf, padded).argmax(1)
    places = np.stack([np.minimum(least, greatest), np.maximum(least, greatest)], axis=1)
    return np.take_along_axis(padded, places, axis=1).reshape(-1, rows.shape[1])


class PlotData:
    """Takes a trial's ticks and events a block at a time, and gives what the page draws in about `size` bytes."""

    def __init__(self, trial: Trial, size: int) -> None:
        self._trial = trial
        columns = len(_OF_TRIAL) + len(_OF_JOINTS) * len(self._trial.joints)
        numbers = size * 3 / 16  # float32 in base64
        self._points = int(np.clip(0.75 * numbers / columns, 8, 10_000))
        self._path_points = int(np.clip(0.12 * numbers / 9, 8, 2000))
        self._marks = int(np.clip(0.02 * numbers, 8, 1000))
        self._texts = int(np.clip(0.03 * size / 200, 1, 100))
        self._bucket = self._trial.most_ticks // self._points // 2
        self._stride = max(1, self._trial.most_ticks // self._path_points // 2)
        self._curves, self._paths = [np.empty((0, columns))], [np.empty((0, 9))]
        self._has_goal, self._flags, self._lost = False, 0, np.zeros(len(self._trial.joints), bool)
        self._times: dict[str, list[float]] = defaultdict(list)
        self._details: dict[str, dict[float, str]] = defaultdict(dict)
        self._calls: list[tuple[float, str, str]] = []
        self._stops: list[tuple[float, str]] = []

    def add(self, block: Array) -> None:
        """Take the next ticks."""
        arm, signals, lost = self._trial.arm, self._trial.header["signals"], block["age"] > 0
        q, v, torque = (np.where(lost, np.nan, block[name]) for name in ("q", "v", "torque"))  # those are old ones
        commanded = np.reshape(block["applied"].any(axis=(1, 2)), (-1, 1))  # with torque off, all is zero
        goals, effort = (np.where(commanded, each, np.nan) for each in (block["applied"][:, Q], block["effort"]))
        by_encoders, goal = arm.tool(q), tool_goal(self._trial, block["time"])
        tool = arm.tool(block["true_q"]) if "true_q" in signals else by_encoders
        self._has_goal = goal is not None
        wanted, nothing = arm.tool(goals) if goal is None else goal, np.full((len(block), 1), np.nan)
        forces = (block[name] if name in signals else nothing for name in ("external_force", "contact_force"))
        vectors = tool - wanted, nothing if tool is by_encoders else by_encoders - wanted, *forces
        sizes = (np.linalg.norm(each, axis=1) for each in vectors)
        rows = np.column_stack([block["time"], *sizes, q, v, torque, goals, effort])
        self._curves.append(envelope(rows, self._bucket))
        for tick, joint in np.argwhere(lost & ~np.vstack([self._lost, lost[:-1]])).tolist():
            self._mark("lost reading", float(block["time"][tick]), self._trial.joints[joint])
        self._lost = lost[-1]

        paths = np.full((len(block), 3, 3), np.nan)
        paths[:, 0] = tool
        if self._trial.header["signals"].get("ball") == 3:
            paths[:, 1] = block["ball"][:, :3]
        if goal is not None and goal.ndim == 2:
            paths[:, 2] = goal
        self._paths.append(paths.reshape(-1, 9)[np.r_[0 : len(block) - 1 : self._stride, -1]])

        flags = block["interventions"].astype(int)
        begun = flags & ~np.r_[self._flags, flags[:-1]]
        self._flags = flags[-1]
        for flag in Intervention if begun.any() else ():
            for time in block["time"][begun & flag.value != 0].tolist():
                self._times[f"safety: {str(flag.name).lower()}"].append(time)

    def note(self, event: Event) -> None:
        """Take an event."""
        call = event.details.get("call") if event.kind == "input" else None
        if event.kind == "stop" and event.details.get("reason") and len(self._stops) < self._texts:
            self._stops.append((event.time, describe(event)))
        if call in _ACTIVITIES and len(self._calls) < 2 * self._texts:
            self._calls.append((event.time, call, describe(event)))
        elif call in _ACTIVITIES and self._calls[-1][1] != "…":
            self._calls.append((event.time, "…", "further calls, for which the page has no room"))
        elif call not in _ACTIVITIES + _SILENT and event.kind not in ("start", "pause", "ball"):  # every run has those
            kind = str(call or event.kind)[:40]
            kind = kind if kind in self._times or len(self._times) < _MAX_KINDS else "other"
            self._mark(kind, event.time, describe(event) if len(self._times[kind]) < self._texts else "")

    def _mark(self, kind: str, time: float, text: str) -> None:
        self._times[kind].append(time)
        if text and len(self._times[kind]) <= self._texts:
            self._details[kind][time] = ", ".join(filter(None, [self._details[kind].get(time), text[:320]]))[:320]

    def drawing(self, work_us: Array) -> dict[str, Any]:
        """Return the page's data."""
        curves, paths = np.concatenate(self._curves), np.concatenate(self._paths)
        if len(curves) > self._points:
            curves = envelope(curves, math.ceil(2 * len(curves) / self._points))
        if len(paths) > self._path_points:
            paths = paths[np.linspace(0, len(paths) - 1, self._path_points).astype(int)]
        counts = np.histogram(np.clip(work_us, TICK_BINS[0], TICK_BINS[-1]), TICK_BINS)[0]
        return {
            "joints": self._trial.joints,
            "units": self._trial.arm.units,
            "hasGoal": self._has_goal,
            "reduced": len(curves) < len(work_us),
            "columns": [_OF_TRIAL, _OF_JOINTS],
            "isTrue": "true_q" in self._trial.header["signals"],
            "calls": self._calls if len(self._calls) > 1 else [],
            "stops": self._stops,
            "curves": packed(curves),
            "paths": packed(paths),
            "events": {kind: self._thinned(kind) for kind in self._times},
            "firstBin": int(np.argmax(counts > 0)),
            "counts": np.trim_zeros(counts),
        }

    def _thinned(self, kind: str) -> dict[str, Any]:
        """Keep one event for each stretch of time, so that a lone one is never dropped."""
        times = np.array(self._times[kind], float)
        if len(times) > self._marks:
            stretches = (times - times.min()) / (np.ptp(times) or 1.0) * self._marks
            times = times[np.unique(stretches.astype(int), return_index=True)[1]]
        details = self._details[kind]
        texts = {index: details[time] for index, time in enumerate(times.tolist()) if time in details}
        return {"count": len(self._times[kind]), "times": packed(times), "texts": texts}


def packed(rows: Array) -> str:
    """Return rows as the page reads them: float32 in base64, a column after another."""
    return base64.b64encode(rows.T.astype("<f4").tobytes()).decode()
