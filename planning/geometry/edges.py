"""What a search for a path works on, and the straight edges that it joins poses by. A pose is a pointer to float64."""

from math import ceil, sqrt
from typing import Any

import numpy as np

from armloop.common.jit import jit
from armloop.planning.geometry.pointers import doubles, integer, record_dtype, run_kernel
from armloop.planning.geometry.sweep import CLEAR, STRICT, sweep

NODES, WAYPOINTS = 1 << 15, 512
"""The room in each tree, and in a path."""

_RESOLUTION = 0.02  # rad between the poses at which a constraint is checked
_PROJECTIONS = 3  # Newton steps that put a new node on the constraint


class Search:
    """The layout of a search's settings and state, with the addresses of its arrays. It is never instantiated."""

    tables: np.int64
    n: np.int64
    joints: np.int64  # (6, n): the limits, the range of the samples, one over the unit, and whether it has a motor
    nodes: np.int64  # (2, NODES, n + 2): a pose, its parent, and how far from it samples count
    scaled: np.int64  # the same poses in their units, float32, (2, NODES / 8, n, 8)
    path: np.int64  # (WAYPOINTS + 2, n); the last two are scratch
    constraints: np.int64  # how many
    kernels: np.int64  # for each: the address of a float64 kernel, and of its parameters; as float64
    width: np.int64  # the kernels' lanes
    block: np.int64  # (n + 1, width), for them to work in
    random: np.uint64


SEARCH = record_dtype(Search)


@jit(allocates=False)
def waypoint(search: Search, index: int) -> Any:
    """Return a row of `path`."""
    return doubles(search.path, index * search.n)


@jit(allocates=False)
def length(search: Search, a: Any, b: Any) -> float:
    """Return the distance between two poses, in the joints' units."""
    total, scale = 0.0, doubles(search.joints, 4 * search.n)
    for j in range(search.n):
        total += ((a[j] - b[j]) * scale[j]) ** 2
    return sqrt(total)


@jit(allocates=False)
def blend(search: Search, a: Any, b: Any, share: float, out: Any) -> None:
    """Put in `out` the pose a `share` of the way from `a` to `b`."""
    for j in range(search.n):
        out[j] = a[j] + share * (b[j] - a[j])


@jit(allocates=False)
def _constrain(search: Search, index: int) -> None:
    kernel, block = doubles(search.kernels, 2 * index), doubles(search.block, 0)
    run_kernel(int(kernel[0]), block, doubles(int(kernel[1]), 0), block)


@jit(allocates=False)
def is_free(search: Search, a: Any, b: Any, clearance: float) -> bool:
    """Return whether the line between two poses is clear, and keeps the constraints."""
    if sweep(search.tables, a, b, clearance, integer(STRICT)) != CLEAR:
        return False
    block, n, width = doubles(search.block, 0), search.n, search.width
    for index in range(search.constraints):
        count = width * ceil(length(search, a, b) / _RESOLUTION / width)
        for first in range(0, count, width):
            for at in range(n * width):
                j = at // width
                block[at] = a[j] + (b[j] - a[j]) * (first + at - j * width + 1) / count
            _constrain(search, index)
            for lane in range(width):
                if not block[n * width + lane] <= 0:
                    return False
    return True


@jit(allocates=False)
def extend(search: Search, pose: Any, aim: Any, share: float, out: Any) -> None:
    """Go a `share` of the way to `aim`, and from there onto the constraints."""
    blend(search, pose, aim, share, out)
    block, n = doubles(search.block, 0), search.n
    for index in range(search.constraints * _PROJECTIONS * (share < 1)):
        for j in range(n):
            block[j * search.width] = out[j]
        _constrain(search, index // _PROJECTIONS)
        for j in range(n):
            out[j] = min(
                max(block[j * search.width], doubles(search.joints, 2 * n)[j]), doubles(search.joints, 3 * n)[j]
            )
