"""Waypoints from a CSV file: tool positions or joint positions, with or without times."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.tables import Table, read_table
from armloop.dynamics.arm import Arm
from armloop.dynamics.lengths import ROOM_IN_ARMS, likely_unit
from armloop.dynamics.loading.motors import require_radians
from armloop.tasks.kinds import MAX_DURATION

_UNITS = {
    "time": {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3},
    "length": {"": 1.0, "m": 1.0, "cm": 1e-2, "mm": 1e-3},
    "angle": {"": 1.0, "rad": 1.0, "deg": np.pi / 180, "degrees": np.pi / 180, "°": np.pi / 180},
}
_CLOCKS = ("time", "t", "time_s", "t_s", "seconds", "sec", "timestamp", "stamp")
_PACE = 0.2  # arm lengths a second, where the file gives no times: a pace that is easy to watch


def in_si(table: Table, index: int, quantity: str) -> Array:
    """Return a column that holds a "time", "length" or "angle" in s, m or rad, by the unit in its header."""
    if table.unit(index) not in _UNITS[quantity]:
        known = ", ".join(filter(None, _UNITS[quantity]))
        raise InputError(f"{table.source}: column {table.columns[index]!r} must be in one of {known}.")
    return table.values[:, index] * _UNITS[quantity][table.unit(index)]


class Waypoints:
    """A smooth path through a file's rows, from rest to rest.

    Attributes:
        timed: The rows have times.
        in_joints: The rows are joint positions, not the tool's.
        values: (rows, 3) in m, or (rows, n).
    """

    def __init__(self, path: str, arm: Arm) -> None:
        table, self.source = read_table(path), path
        width = table.values.shape[1]
        clock, columns = table.find(*_CLOCKS), [table.find(axis) for axis in "xyz"]
        if not table.columns and width in (3, 4):
            clock, columns = 0 if width == 4 else None, list(range(width - 3, width))
        self.in_joints = None in columns
        if self.in_joints:
            columns = [table.find(name, f"q_{name}") for name in arm.joints]
        if None in columns:
            raise InputError(
                f"{path} needs the columns x, y and z, or {', '.join(arm.joints)}; time is optional. "
                f"It has {', '.join(table.columns) or f'{width} columns and no header'}."
            )
        for index, name in enumerate(table.columns if clock is None else ()):
            if index not in columns and (np.diff(table.values[:, index]) > 0).all():
                raise InputError(f"{path}: column {name!r} may hold times. Name it time, or remove it.")
        kinds = ["length" if slides else "angle" for slides in arm.slides] if self.in_joints else ["length"] * 3
        self.values = np.column_stack([in_si(table, int(i or 0), kind) for i, kind in zip(columns, kinds, strict=True)])
        points = arm.tool_position(self.values) if self.in_joints else self.values
        self._check(arm, points)
        self.timed = clock is not None
        if clock is not None:
            self._times = in_si(table, clock, "time") - in_si(table, clock, "time")[0]
            if (backward := np.diff(self._times) <= 0).any():
                raise InputError(f"{path}: time must rise, and does not at waypoint {backward.argmax() + 2}.")
        else:
            strides = np.linalg.norm(np.diff(points, axis=0), axis=1) / arm.size
            if self.in_joints:
                strides = np.maximum(strides, 0.2 * np.abs(np.diff(self.values, axis=0)).max(axis=1))
            self._times = np.r_[0, np.cumsum(np.maximum(strides, 0.1 * strides.mean() + 1e-3))] / _PACE
        require_at_most(f"The duration of {path} in s", self._times[-1], MAX_DURATION)

    def _check(self, arm: Arm, points: Array) -> None:
        if len(points) < 2:
            raise InputError(f"{self.source} needs at least two waypoints. For one, use `reach`.")
        if np.linalg.norm(points - arm.tool_position(arm.home), axis=1).max() > ROOM_IN_ARMS * arm.size:
            unit, scale = likely_unit(float(np.linalg.norm(points, axis=1).max()), arm.size)
            symbol = next(symbol for symbol, size in _UNITS["length"].items() if size == scale)
            raise InputError(
                f"{self.source} goes far beyond the arm's reach, and may be in {unit}. "
                f"Give metres, or a header such as x [{symbol}]."
            )
        for joint in np.flatnonzero(np.isinf(arm.limits.low) & ~arm.slides) if self.in_joints else ():
            require_radians(
                f"{self.source}: a step of {arm.joints[joint]!r}", *np.diff(self.values[:, joint], prepend=0)
            )
        if self.in_joints and (outside := (self.values < arm.limits.low) | (self.values > arm.limits.high)).any():
            row, joint = np.argwhere(outside)[0]
            raise InputError(
                f"{self.source}: waypoint {row + 1} puts {arm.joints[joint]!r} at {self.values[row, joint]:g}, outside "
                f"its range. Give radians, or a header such as {arm.joints[joint]} [deg]."
            )

    def span(self, available: float | None) -> float:
        """Return how long the path takes (s). Without times of its own it fills the time `available`."""
        if available is None:
            return float(self._times[-1] if self.timed else max(1.0, 1.5 * self._times[-1]))
        needed = float(self._times[-1]) if self.timed else 0.1
        if available < needed - 1e-6:
            raise InputError(f"task.duration is {needed - available:.2f} s too short for {self.source}. Leave it out.")
        return needed if self.timed else available

    def at(self, times: Array, span: float) -> Array:
        """Return the path at `times` (s), when all of it takes `span`. No coordinate overshoots its waypoints."""
        from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

        tangents = PchipInterpolator(self._times, self.values)(self._times, 1)
        tangents[[0, -1]] = 0
        phase = np.clip(times / span, 0, 1)
        phase = phase if self.timed else phase**2 * (3 - 2 * phase)
        return CubicHermiteSpline(self._times, self.values, tangents)(phase * self._times[-1])
