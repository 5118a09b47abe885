"""Comparing two runs tick by tick, in constant memory: a trial with its replay, or with another trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.trials.layout import COMMAND_ROWS


@dataclass(frozen=True)
class Difference:
    """One value in which two runs differ.

    Attributes:
        tick: The row of the trial, from 0; `time` is in s.
        field: What differs: a field of the tick such as `effort` or `applied.q`, `plan`, or `end`.
        joint: The joint that differs most; None if the field is not a joint's.
        size: The absolute difference of `logged` and `replayed`, in the field's unit; None if they are not numbers.
        logged, replayed: The value in the first run, and in the second.
    """

    tick: int
    time: float
    field: str
    joint: str | None = None
    size: float | None = None
    logged: Any = None
    replayed: Any = None


def first_difference(
    field: str, ours: Array, theirs: Array, unequal: Array, joints: Sequence[str] | None, tick: int, times: Array
) -> Difference | None:
    """Return the largest difference in the first row that has any.

    Args:
        ours, theirs: The field's values in both runs, (ticks, columns). `unequal` marks those that count as different.
        joints: The columns' names; None if they are not joints.
        tick: The number of the first row. `times` has each row's time, s.
    """
    if not unequal.any():
        return None
    row = int(unequal.any(axis=1).argmax())
    with np.errstate(all="ignore"):
        sizes = np.where(unequal[row], np.abs(theirs[row] - ours[row]), -1.0)
    column = int(sizes.argmax())
    joint = None if joints is None or field.endswith("grip") else joints[column]
    values = sizes[column], ours[row, column], theirs[row, column]
    return Difference(tick + row, float(times[row]), field, joint, *map(float, values))


def columns(ticks: Array, fields: Sequence[str]) -> dict[str, Array]:
    """Return each field as (ticks, columns). A command comes apart into its rows, such as `applied.kp`."""
    found: dict[str, Array] = {}
    for name in fields:
        if ticks[name].ndim == 3:
            found |= {f"{name}.{row}": ticks[name][:, index] for index, row in enumerate(COMMAND_ROWS)}
        else:
            found[name] = ticks[name].reshape(len(ticks), -1)
    return found


class TickComparator:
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
        ours, theirs = columns(logged, self._fields), columns(replayed, self._fields)
        for name in ours:
            old, new = ours[name], theirs[name]
            unequal = (old.view(np.uint64) != new.view(np.uint64)) & ~(np.isnan(old) & np.isnan(new))
            with np.errstate(all="ignore"):
                size = np.where(unequal, np.abs(new - old), 0.0)
                self._squares[name] = self._squares.get(name, 0.0) + np.square(size).sum(axis=0)
            self._largest[name] = np.maximum(self._largest.get(name, 0.0), size.max(axis=0))
            differs |= unequal.any(axis=1)
            joints = None if name in self._signals else self._joints
            if first := first_difference(name, old, new, unequal, joints, self.ticks, logged["time"]):
                self.note(first)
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
