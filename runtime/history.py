"""What a task keeps in memory for its metrics: every tick of a short run, and an even share of a long one."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from armloop.common.arrays import Array, resampled
from armloop.runtime.interface import Event

MAX_KEPT = 65_536  # ticks: over a minute at 1 kHz, in about 10 MB


@dataclass(frozen=True)
class History:
    """A run as tasks judge it. Arrays have one row for each tick kept, the first and the last among them.

    Attributes:
        q, v: As measured.
        effort: The torque that the applied command asked for.
        events: All but the `plan` events.
        grip: The gripper's closure as measured, from 0 (open) to 1, (ticks, 1); (ticks, 0) where it is not.
        objects: By name, each one's position and quaternion, (ticks, 7). Unless `simulated`, as it was thought to be.
        simulated: The plant sees every collision and landing, so where it reports none, there was none.
    """

    time: Array
    q: Array
    v: Array
    effort: Array
    work_us: Array
    events: list[Event]
    simulated: bool = False
    grip: Array = field(default_factory=lambda: np.empty((0, 0)))
    objects: dict[str, Array] = field(default_factory=dict)

    def at(self, times: Array, values: Array) -> Array:
        """Return `values`, one of this history's (ticks, n) arrays, interpolated at `times`."""
        return resampled(times, self.time, values)

    def last(self, seconds: float) -> Array:
        """Return which ticks lie within so many seconds of the end, (ticks,)."""
        return np.asarray(self.time >= self.time[-1] - seconds)

    def arrival(self, errors: Array, tolerance: float) -> float | None:
        """Return when `errors` (ticks,) came within `tolerance` for good (s), or None if they end outside."""
        first = np.flatnonzero(~(errors <= tolerance)).max(initial=-1) + 1
        return float(self.time[first]) if first < len(self.time) else None


class HistoryBuffer:
    """Keeps evenly spaced ticks of an activity that has at most `ticks` of them, and its events.

    Where the plant tells the true pose, as the emulator does, that is kept in place of the encoders'.
    """

    def __init__(self, dtype: np.dtype, ticks: int, objects: Collection[str] = ()) -> None:
        self._objects = objects
        self._stride, self._count = -(-ticks // MAX_KEPT), 0
        offsets: Any = dtype.fields
        names = "time", "true_q" if "true_q" in offsets else "q", "v", "effort", "work_us", "gripper", *objects
        spans = [
            np.arange(dtype[name].itemsize // 8) + offsets[name][1] // 8 if name in offsets else np.arange(0)
            for name in names
        ]
        self._columns, self._ends = np.concatenate(spans), np.cumsum([len(span) for span in spans])
        self._rows = np.full((ticks // self._stride + 2, len(self._columns)), 0.0)  # no page faults in the loop
        self._events: list[Event] = []
        self.note = self._events.append

    def add(self, row: Array) -> None:
        """Take one tick. It stays the last row until a later one replaces it."""
        row.take(self._columns, out=self._rows[min(-(-self._count // self._stride), len(self._rows) - 1)], mode="clip")
        self._count += 1

    def history(self) -> History | None:
        """Return what has been kept, with times that count from its first tick; None if there was none."""
        if not self._count:
            return None
        kept = self._rows[: -(-(self._count - 1) // self._stride) + 1]
        time, q, v, effort, work, grip, *poses = np.split(kept, self._ends[:-1], axis=1)
        began = float(time[0, 0])
        events = [replace(event, time=event.time - began) for event in self._events if event.time > began - 1e-6]
        objects = dict(zip(self._objects, poses, strict=True))
        return History(time[:, 0] - began, q, v, effort, work[:, 0], events, grip=grip, objects=objects)
