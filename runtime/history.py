"""What a run keeps in memory for its summary: every tick of a short run, and an even share of a long one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.runtime.interface import Event

MAX_KEPT = 65_536
_FIELDS = ("time", "q", "v", "effort", "work_us")


@dataclass(frozen=True)
class History:
    """A run as tasks judge it. Arrays have one row for each tick kept, the first and the last among them.

    Attributes:
        q, v: As measured.
        effort: The torque that the applied command asked for.
        events: All but the `plan` events.
    """

    time: Array
    q: Array
    v: Array
    effort: Array
    work_us: Array
    events: list[Event]

    def at(self, times: Array, values: Array) -> Array:
        """Return `values`, one of this history's (ticks, n) arrays, interpolated at `times`."""
        return np.column_stack([np.interp(times, self.time, column) for column in values.T])


class HistoryBuffer:
    """Keeps every `stride`th tick of a run that has at most `ticks` of them."""

    def __init__(self, dtype: np.dtype, ticks: int) -> None:
        self._dtype, self._stride, self._count = dtype, -(-ticks // MAX_KEPT), 0
        offsets: Any = dtype.fields
        spans = [np.arange(dtype[name].itemsize // 8) + offsets[name][1] // 8 for name in _FIELDS]
        self._columns, self._ends = np.concatenate(spans), np.cumsum([len(span) for span in spans])
        self._rows = np.full((ticks // self._stride + 2, len(self._columns)), 0.0)  # no page faults in the loop

    def add(self, row: Array) -> None:
        """Take one tick. It stays the last row until a later one replaces it."""
        row.take(self._columns, out=self._rows[min(-(-self._count // self._stride), len(self._rows) - 1)], mode="clip")
        self._count += 1

    def history(self, events: list[Event]) -> History:
        """Return what has been kept."""
        kept = self._rows[: -(-(self._count - 1) // self._stride) + 1 if self._count else 0]
        time, q, v, effort, work = np.split(kept, self._ends[:-1], axis=1)
        return History(time[:, 0], q, v, effort, work[:, 0], events)
