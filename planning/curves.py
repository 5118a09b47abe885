"""Smooth paths in joint space, on the grid that they are timed on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from armloop.common.arrays import Array

_INTERVALS, _PER_BEND = 48, 6  # to a whole path, and at least to each corner; twice as many gain under 1% in time
_NEAR_END = np.array([1 / 64, 1 / 16, 1 / 4])  # of an interval: the speed allowed near a joint's limit changes fast


def _refined(count: int) -> Array:
    """Return 0 to `count`, with more places in the first and the last interval."""
    return np.concatenate([[0], _NEAR_END, np.arange(1, count), count - _NEAR_END[::-1], [count]])


@dataclass(frozen=True)
class Curve:
    """Poses `q` and their derivatives `slopes` (nodes, n) at the rising `places` (nodes,), with parabolas between."""

    places: Array
    q: Array
    slopes: Array

    @classmethod
    def rounded(cls, path: Array, unit: Array, shares: Array) -> Self:
        """Return the way along `path` (k, n), with each corner cut by a share (k - 2,) of the most that fits.

        Waypoints must differ from their neighbours. `unit` (n,) is what counts as a radian at each joint.
        """
        spans = path[1:] - path[:-1]
        lengths = np.sqrt(((spans / unit) ** 2).sum(axis=1))
        corners, room = lengths.cumsum(), 0.499 * lengths  # a sliver of each segment stays straight
        room[[0, -1]] *= 2
        radii, joints = shares * np.minimum(room[:-1], room[1:]), np.zeros(2 * len(spans))
        joints[1:-1:2], joints[2::2], joints[-1] = corners[:-1] - radii, corners[:-1] + radii, corners[-1]
        counts = np.ceil((joints[1:] - joints[:-1]) * (_INTERVALS / corners[-1]))
        counts[1::2] = np.maximum(counts[1::2], _PER_BEND)
        indexes = np.concatenate([[0], counts.cumsum()])
        grid = _refined(int(indexes[-1]))
        places, segments = np.interp(grid, indexes, joints), np.interp(grid, indexes, np.arange(len(joints)) // 2)
        directions, before = spans / lengths[:, None], segments.astype(int)
        slopes = directions[before]
        slopes += (segments - before)[:, None] * (directions.take(before + 1, axis=0, mode="clip") - slopes)
        strides = (slopes[1:] + slopes[:-1]) * ((places[1:] - places[:-1]) / 2)[:, None]
        q = np.concatenate([path[:1], strides]).cumsum(axis=0)
        q[-1] = path[-1]
        return cls(places, q, slopes)

    @classmethod
    def of_spline(cls, spline: Any) -> Self:
        """Return a SciPy spline of poses over 0 to 1."""
        count = max(_INTERVALS, 2 * len(spline.x))
        places = _refined(count) / count
        return cls(places, spline(places), spline(places, 1))

    @cached_property
    def widths(self) -> Array:
        """Of the intervals, (nodes - 1, 1)."""
        return (self.places[1:] - self.places[:-1])[:, None]

    @cached_property
    def tangents(self) -> Array:
        """The first derivative in the middle of each interval, (nodes - 1, n)."""
        return (self.q[1:] - self.q[:-1]) / self.widths

    @cached_property
    def bends(self) -> Array:
        """The second derivative in each interval, (nodes - 1, n)."""
        return (self.slopes[1:] - self.slopes[:-1]) / self.widths

    def at(self, places: Array) -> Array:
        """Return the poses (count, n) at `places` (count,)."""
        k = self.places[1:-1].searchsorted(places)
        past = (places - self.places[k])[:, None]
        return self.q[k] + past * (self.tangents[k] + self.bends[k] * ((past - self.widths[k]) / 2))
