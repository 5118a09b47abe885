"""How far a replay is from its trial, kept in constant memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.trials.layout import COMMAND_ROWS


@dataclass(frozen=True)
class Difference:
    """Where a replay first differs from its trial.

    Attributes:
        tick: The row of the trial, from 0; `time` is in s.
        field: What differs: a field of the tick such as `effort` or `applied.q`, `plan`, or `end`.
        joint: The joint that differs most; None if the field is not a joint's.
        size: The absolute difference of `logged` and `replayed`, in the field's unit; None if they are not numbers.
    """

    tick: int
    time: float
    field: str
    joint: str | None = None
    size: float | None = None
    logged: Any = None
    replayed: Any = None


class Gaps:
    """Compares ticks bit for bit.

    Args:
        fields: The fields to compare. Where several differ in one tick, the earliest of them is reported.
        signals: Those among them whose columns are not joints.

    Attributes:
        ticks, differing: How many ticks have been compared, and how many differed.
    """

    def __init__(self, joints: Sequence[str], fields: Sequence[str], signals: Sequence[str] = ()) -> None:
        self._joints, self._fields, self._signals = joints, fields, signals
        self.ticks = self.differing = 0
        self.first: Difference | None = None
        self._squares: dict[str, Array] = {}
        self._largest: dict[str, Array] = {}

    def add(self, logged: Array, replayed: Array) -> None:
        """Take equally many ticks of the trial and of the replay."""
        if not len(logged):
            return
        differs = np.zeros(len(logged), bool)
        for (name, old), new in zip(self._columns(logged).items(), self._columns(replayed).values(), strict=True):
            unequal = (old.view(np.uint64) != new.view(np.uint64)) & ~(np.isnan(old) & np.isnan(new))
            with np.errstate(all="ignore"):
                size = np.where(unequal, np.abs(new - old), 0.0)
                self._squares[name] = self._squares.get(name, 0.0) + np.square(size).sum(axis=0)
            self._largest[name] = np.maximum(self._largest.get(name, 0.0), size.max(axis=0))
            rows = unequal.any(axis=1)
            differs |= rows
            if rows.any():
                row = int(rows.argmax())
                column = int(np.where(unequal[row], size[row], -1.0).argmax())
                joint = None if name in self._signals or name.endswith("grip") else self._joints[column]
                values = (float(part[row, column]) for part in (size, old, new))
                self.note(Difference(self.ticks + row, float(logged["time"][row]), name, joint, *values))
        self.ticks += len(logged)
        self.differing += int(differs.sum())

    def note(self, difference: Difference) -> None:
        """Keep `difference` if it is the earliest so far. Within a tick, one that has a size says more."""
        self.first = min(filter(None, (self.first, difference)), key=lambda one: (one.tick, one.size is None))

    def sizes(self, names: Sequence[str]) -> dict[str, dict[str, dict[str, float]]]:
        """Return the `rms` and `max` difference by joint, for each of the fields `names`."""
        return {
            name: {
                joint: {"rms": float(np.sqrt(squares / self.ticks)), "max": float(largest)}
                for joint, squares, largest in zip(self._joints, self._squares[name], self._largest[name], strict=True)
            }
            for name in names
            if self.ticks
        }

    def _columns(self, ticks: Array) -> Mapping[str, Array]:
        columns: dict[str, Array] = {}
        for name in self._fields:
            if ticks[name].ndim == 3:
                columns |= {f"{name}.{row}": ticks[name][:, index] for index, row in enumerate(COMMAND_ROWS)}
            else:
                columns[name] = ticks[name].reshape(len(ticks), -1)
        return columns
