"""What the page draws of one trial, reduced to a given number of bytes without losing a peak."""

import base64
import math
from collections import defaultdict
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.runtime.interface import Event
from armloop.runtime.tick import Intervention, Q
from armloop.trials.geometry import Geometry
from armloop.trials.layout import to_json

TICK_BINS = np.logspace(-1, 6, 7 * 20 + 1)
"""Edges of the tick-time histogram, µs."""

_QUANTITIES = ("q", "v", "effort", "torque")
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


class Sketch:
    """Takes a trial's ticks and events a block at a time, and gives what the page draws in about `size` bytes."""

    def __init__(self, geometry: Geometry, size: int) -> None:
        self._geometry, self._trial = geometry, geometry.trial
        columns = 2 + len(_QUANTITIES) * len(self._trial.joints)
        numbers = size * 3 / 16  # float32 in base64
        self._points = int(np.clip(0.75 * numbers / columns, 8, 10_000))
        self._path_points = int(np.clip(0.12 * numbers / 9, 8, 2000))
        self._marks = int(np.clip(0.02 * numbers, 8, 1000))
        self._texts = int(np.clip(0.03 * size / 200, 1, 100))
        self._bucket = self._trial.most_ticks // self._points // 2
        self._stride = max(1, self._trial.most_ticks // self._path_points // 2)
        self._curves, self._paths = [np.empty((0, columns))], [np.empty((0, 9))]
        self._has_goal, self._flags = False, 0
        self._times: dict[str, list[float]] = defaultdict(list)
        self._details: dict[str, dict[float, str]] = defaultdict(dict)

    def add(self, block: Array) -> None:
        """Take the next ticks."""
        tool, goal = self._geometry.tool(block["q"]), self._geometry.goal(block["time"])
        self._has_goal = goal is not None
        wanted = self._geometry.tool(block["applied"][:, Q]) if goal is None else goal
        error = np.linalg.norm(tool - wanted, axis=1)
        rows = np.column_stack([block["time"], error, *(block[name] for name in _QUANTITIES)])
        self._curves.append(envelope(rows, self._bucket))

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
        if event.kind == "start":  # every run has one, at 0
            return
        kind = event.kind[:40] if event.kind[:40] in self._times or len(self._times) < _MAX_KINDS else "other"
        self._times[kind].append(event.time)
        if len(self._times[kind]) <= self._texts and event.details:
            words = (f"{key}: {v if isinstance(v, str) else to_json(v)}" for key, v in event.details.items())
            self._details[kind][event.time] = ", ".join(words)[:160]

    def drawing(self, work_us: Array) -> dict[str, Any]:
        """Return the page's data. Arrays are float32 in base64, a column after another."""
        curves, paths = np.concatenate(self._curves), np.concatenate(self._paths)
        if len(curves) > self._points:
            curves = envelope(curves, math.ceil(2 * len(curves) / self._points))
        if len(paths) > self._path_points:
            paths = paths[np.linspace(0, len(paths) - 1, self._path_points).astype(int)]
        counts = np.histogram(np.clip(work_us, TICK_BINS[0], TICK_BINS[-1]), TICK_BINS)[0]
        return {
            "joints": self._trial.joints,
            "units": self._geometry.units,
            "hasGoal": self._has_goal,
            "reduced": len(curves) < len(work_us),
            "curves": _packed(curves),
            "paths": _packed(paths),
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
        return {"count": len(self._times[kind]), "times": _packed(times), "texts": texts}


def _packed(rows: Array) -> str:
    return base64.b64encode(rows.T.astype("<f4").tobytes()).decode()
