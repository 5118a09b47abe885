"""Waypoints from a file: the tool's positions or poses, or joint positions; with or without times and a gripper."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.log_spec import LogSpec
from armloop.common.logs import CLOCKS, UNITS, Log, filled, listed
from armloop.common.progress import log
from armloop.dynamics.arm import Arm
from armloop.dynamics.lengths import ROOM_IN_ARMS, likely_unit
from armloop.dynamics.loading.motors import require_radians
from armloop.tasks.kinds import MAX_DURATION
from armloop.tasks.recorded import closures_in, quaternions_in
from armloop.tasks.tidying import DENSE, denoised, spikes, unwrapped

_PACE = 0.2  # arm lengths a second, where the file gives no times: a pace that is easy to watch
_LEVER = 0.2  # arm lengths that a radian counts as there
_GRIPPING = 1.0  # s that such a path gives the gripper for its whole stroke
_NOISE = 0.01  # rad, or a fifth of that in m. Rougher than this, a path is meant to be so
_PAST_LIMIT, _INSET = 0.1, 0.005  # rad by which a real joint reads past its model's stop; and kept from it instead
_SAME_INSTANT = 0.05  # rad or m between rows whose times are equal only because they were rounded


class Waypoints:
    """A smooth path through a file's rows, from rest to rest.

    Attributes:
        timed: The rows have times.
        in_joints: The rows are joint positions, not the tool's.
        values: (rows, n); or for the tool its position in m and any quaternion (w, x, y, z), (rows, 3 or 7).
        closures: Of the gripper, from 0 (open) to 1, (rows,); None if the file has none.
    """

    def __init__(self, path: str, arm: Arm, spec: LogSpec | None = None) -> None:
        self.source = path
        clock, self.values, self.closures = self._read(Log(path, spec), arm)
        self.timed = clock is not None
        self._times = self._drop_repeats(clock) if clock is not None else np.arange(len(self.values)) / DENSE
        if len(self.values) < 2:
            raise InputError(f"{path} needs at least two waypoints. For one, use `reach`.")
        self._tidy(arm)
        points = arm.tool_position(self.values) if self.in_joints else self.values[:, :3]
        self._require_metres(arm, points)
        if not self.timed:
            strides = np.linalg.norm(np.diff(points, axis=0), axis=1) / arm.size
            turns = np.diff(self.values if self.in_joints else 2 * self.values[:, 3:], axis=0)
            strides = np.maximum(strides, _LEVER * np.abs(turns).max(axis=1, initial=0))
            if self.closures is not None:
                strides = np.maximum(strides, _PACE * _GRIPPING * np.abs(np.diff(self.closures)))
            self._times = np.r_[0, np.cumsum(np.maximum(strides, 0.1 * strides.mean() + 1e-3))] / _PACE
        what = "the joints" if self.in_joints else "the tool's position" + " and orientation" * self.oriented
        log.info(
            "%s: %d waypoints of %s%s.", path, len(points), what, ", and the gripper" * (self.closures is not None)
        )
        require_at_most(f"The duration of {path} in s", self._times[-1], MAX_DURATION)

    @property
    def oriented(self) -> bool:
        """Whether the rows hold the tool's orientation."""
        return not self.in_joints and self.values.shape[1] > 3

    def _read(self, file: Log, arm: Arm) -> tuple[Array | None, Array, Array | None]:
        """Return the rows' times, values and closures."""
        table, width = file.table, file.table.values.shape[1]
        if not table.columns and width in (3, 4):
            self.in_joints = False
            return table.values[:, 0] if width == 4 else None, table.values[:, -3:], None
        clock, self.in_joints = file.column("time", *CLOCKS), None in (table.find(axis) for axis in "xyz")
        if self.in_joints:
            values = file.of_joints("position", arm.joints, np.where(arm.slides, "length", "angle").tolist())
        else:
            parts = file.columns("length", *zip("xyz")), quaternions_in(file)
            values = np.hstack([part for part in parts if part is not None])
        if values is None:
            raise InputError(
                f"{self.source} needs the columns x, y and z, or {', '.join(arm.joints)}; time is optional. It has "
                f"{listed([*table.columns, *table.unusable]) or f'{width} columns and no header'}. "
                "`log.columns` says which is which."
            )
        closures = closures_in(file, arm, self.in_joints)
        for index, name in enumerate(table.columns if clock is None else ()):
            if index not in file.used and (np.diff(table.values[:, index]) > 0).all():
                raise InputError(f"{self.source}: column {name!r} may hold times. Name it time, or remove it.")
        file.mention_unused()
        rows, order = np.isfinite(values).any(axis=1), np.arange(len(values)) if clock is None else clock
        closures = None if closures is None else filled(order, closures[:, None], self.source)[rows, 0]
        return None if clock is None else clock[rows], filled(order, values, self.source)[rows], closures

    def _drop_repeats(self, clock: Array) -> Array:
        """Keep the last of the rows that a logger gave one time, and return the times from 0."""
        steps, strides = np.diff(clock), np.abs(np.diff(self.values, axis=0)).max(axis=1)
        if (wrong := (steps < 0) | ((steps == 0) & (strides > _SAME_INSTANT * (len(clock) >= DENSE)))).any():
            raise InputError(f"{self.source}: time must rise, and does not at waypoint {wrong.argmax() + 2}.")
        kept = np.r_[steps > 0, True]
        self.values, self.closures = self.values[kept], None if self.closures is None else self.closures[kept]
        return clock[kept] - clock[0]

    def _tidy(self, arm: Arm) -> None:
        """Undo wraps, take out noise, and bring what is a hair past a limit inside it."""
        values, low, high = self.values.copy(), arm.limits.low, arm.limits.high
        if not self.in_joints:
            self.values = self._denoised(values, _NOISE * np.r_[[0.2] * 3, [1.0] * 4][: values.shape[1]])
            return
        unit = arm.unit
        for j in np.flatnonzero(~arm.slides):
            typed = arm.limits.speed[j] * np.diff(self._times) if self.timed else np.inf  # a whole turn may be meant
            values[:, j] = unwrapped(values[:, j], low[j], high[j], typed if len(values) < DENSE else 0.0)
            if np.isinf(low[j]):
                require_radians(f"{self.source}: a step of {arm.joints[j]!r}", *np.diff(values[:, j], prepend=0))
        beyond = np.maximum(low - values, values - high) / unit
        row, j = np.unravel_index(beyond.argmax(), beyond.shape)
        where = f"{self.source}: waypoint {row + 1} puts {arm.joints[j]!r} at {values[row, j]:g}, outside its range"
        if beyond.max() > _PAST_LIMIT:
            in_degrees = abs(values[row, j]) > 2 * max(abs(low[j]), abs(high[j])) and not arm.slides[j]
            advice = (
                f"Give radians, a header such as {arm.joints[j]} [deg], or `log.unit`." if in_degrees else "Move it."
            )
            raise InputError(f"{where} of {low[j]:.4g} to {high[j]:.4g}. {advice}")
        if beyond.max() > 0:
            log.info("%s. The path keeps just inside.", where)
        self.values = self._denoised(values, _NOISE * unit).clip(low + _INSET * unit, high - _INSET * unit)

    def _denoised(self, values: Array, most: Array) -> Array:
        if (bad := spikes(values, most)).any():
            log.info("%s: waypoint %d is a glitch, and is skipped, as are any like it.", self.source, bad.argmax() + 1)
            values = filled(self._times, np.where(bad[:, None], np.nan, values), self.source)
        return denoised(self._times, values, most)

    def _require_metres(self, arm: Arm, points: Array) -> None:
        if np.linalg.norm(points - arm.tool_position(arm.home), axis=1).max() > ROOM_IN_ARMS * arm.size:
            unit, scale = likely_unit(float(np.linalg.norm(points, axis=1).max()), arm.size)
            symbol = next(symbol for symbol, size in UNITS["length"].items() if size == scale)
            raise InputError(
                f"{self.source} goes far beyond the arm's reach, and may be in {unit}. "
                f"Give metres, or a header such as x [{symbol}]."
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
        return CubicHermiteSpline(self._times, self.values, tangents)(self._phase(times, span))

    def closures_at(self, times: Array, span: float) -> Array | None:
        """Return the gripper's closure at `times`, likewise. It changes evenly from one row to the next."""
        return None if self.closures is None else np.interp(self._phase(times, span), self._times, self.closures)

    def _phase(self, times: Array, span: float) -> Array:
        phase = np.clip(times / span, 0, 1)
        return np.asarray((phase if self.timed else phase**2 * (3 - 2 * phase)) * self._times[-1])
