"""Keeping a moving reference clear of the scene and of the arm itself, by the exact shapes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.planning.geometry.sweep import BLOCKED, CLEAR, EXCUSES, Tables, leniently, measure

_APPROACH = 0.25  # s: the time constant with which a gap closes
_STANDOFF = 1.3  # times the guard's margin, so that errors in tracking do not wake the guard
_RANGE = 8.0  # times the standoff within which things are steered round. Beyond, the arm just brakes for them
_NUDGE = 0.01  # rad, for the gradient of a gap: shapes are placed to a micrometre
_PARTING = 0.1  # parts that are too near must part at this share of the speed, since a slide along them may curve in
_ROUNDS = 12  # of projection, for a corner between several gaps


class Avoidance:
    """Velocity dampers: a gap may close only in proportion to what is left of it, so the arm slides along things.

    Args:
        surroundings: `Guard.surroundings`, which change with the scene and with what may be touched.
        unit: What counts as a radian at each joint, (n,).
    """

    def __init__(self, surroundings: Callable[[], tuple[Tables, float]], unit: Array) -> None:
        self._surroundings, self._unit, (_, self._margin) = surroundings, unit, surroundings()
        self._standoff = _STANDOFF * self._margin
        self._original: Tables | None = None

    def is_blocked(self, start: Array, end: Array) -> bool:
        """Return whether the guard would object to the line between two poses."""
        return leniently(self._surroundings()[0], np.array([start, end]), self._margin) == BLOCKED

    def steer(self, q: Array, v: Array, low: Array, high: Array) -> Array:
        """Return the speeds between `low` and `high` that are nearest to `v`, and close no gap at `q` too fast."""
        tables = self._without_excuses()
        if leniently(tables, np.array([q, q + _APPROACH * v]), self._standoff) == CLEAR:
            return v
        gaps, within = self._gaps(tables, q, _RANGE * self._standoff), 2 * _RANGE * self._standoff
        nudged = [self._gaps(tables, pose, within) for pose in q + _NUDGE * np.diag(self._unit)]
        spare = np.array(list(gaps.values()))
        gradients = np.array([[each.get(pair, gap) - gap for each in nudged] for pair, gap in gaps.items()]) / _NUDGE
        v, low, high = v / self._unit, low / self._unit, high / self._unit
        if len(gaps):
            sizes = np.maximum(np.linalg.norm(gradients, axis=1), 1e-9)
            normals, felt = gradients / sizes[:, None], sizes > self._margin / 10
            least = np.minimum(-spare / _APPROACH / sizes, _PARTING * np.linalg.norm(v))
            v = _projected(v, normals[felt], least[felt], low, high)
        return np.asarray(v * self._unit)

    def _without_excuses(self) -> Tables:
        """The guard lets an arm sink into what it lay on at the start. A reference has no need to."""
        if (tables := self._surroundings()[0]) is not self._original:
            self._original, self._strict = tables, replace(tables, work=tables.work.copy())
            self._strict.work[EXCUSES] = 0
        return self._strict

    def _gaps(self, tables: Tables, q: Array, within: float) -> dict[tuple[float, float], float]:
        """Return for each pair of shapes `within` that distance how much nearer they may come, m."""
        found = measure(tables, q, within)
        return {(a, b): distance - min(_STANDOFF * limit, self._standoff) for a, b, distance, limit in found}


def _projected(v: Array, normals: Array, least: Array, low: Array, high: Array) -> Array:
    """Return a vector near `v` between `low` and `high`, with `normals @ v >= least` as far as that is found."""
    for _ in range(_ROUNDS if len(least) else 0):
        lack = least - normals @ v
        if lack[worst := lack.argmax()] < 1e-4:
            break
        free = normals[worst] * np.where(normals[worst] > 0, v < high, v > low)
        v = np.clip(v + free * lack[worst] / max(free @ free, 0.1), low, high)
    return v
