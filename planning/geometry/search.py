"""RRT-Connect (Kuffner and LaValle, 2000), as one compiled loop.

The trees take turns unless one is far smaller, and a node that has failed draws only on samples near it (Yershova et
al., 2005). In clutter most samples lie in one direction, which is blocked. So the node that a sample chooses often goes
its own way: on along the edge that led to it, toward the other tree, and at random. The figures were chosen by trial.
"""

from math import ceil, inf
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.planning.geometry.edges import NODES, SEARCH, WAYPOINTS, Search, blend, extend, is_free, length
from armloop.planning.geometry.pointers import doubles, floats, integer, pointer_to
from armloop.planning.geometry.shortening import shorten
from armloop.planning.geometry.simd import first_lane, greatest, if_less, lanes, load
from armloop.planning.geometry.sweep import excuse

GAVE_UP, TOUCHING, OUTSIDE = 0, -1, -2
"""What `plan` returns in place of a count of waypoints."""

_STEP, _STRIDE, _DOMAIN = (
    1.0,
    2.0,
    4.0,
)  # rad: a tree's growth, an edge toward the other, and the reach of a failed node
_OWN_WAY, _ONWARD, _ACROSS = 0.6, 2.5, 1.75  # how often a node goes its own way, and the weights against chance's 1
_ROOMY = 200  # extensions after which a search asks for half the clearance; after a third of all, for a twentieth

_search = pointer_to(SEARCH)


@jit(allocates=False)
def _random(search: Search) -> float:
    """Return the next number in [0, 1) of Knuth's linear congruential generator."""
    search.random = search.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return integer(search.random >> np.uint64(11)) * 2.0**-53


@jit(allocates=False)
def _node(search: Search, side: int, index: int) -> Any:
    return doubles(search.nodes, (side * NODES + index) * (search.n + 2))


@jit(allocates=False)
def _add(search: Search, side: int, index: int, pose: Any, parent: int) -> None:
    node, n = _node(search, side, index), search.n
    scaled, lane = floats(search.scaled, (side * NODES + (index & -8)) * n), index & 7
    for j in range(n):
        node[j] = pose[j]
        for later in range(lane, 8):
            scaled[8 * j + later] = pose[j] * doubles(search.joints, 4 * n)[j]
    node[n], node[n + 1] = parent, inf


@jit(allocates=False)
def _closest(search: Search, side: int, size: int, aim: Any) -> int:
    best, where, n, scale = lanes(-inf), lanes(0), search.n, doubles(search.joints, 4 * search.n)
    for first in range(0, size, 8):
        scaled, nearness = floats(search.scaled, (side * NODES + first) * n), lanes(0)
        for j in range(n):
            offset = load(scaled, 8 * j) - aim[j] * scale[j]
            nearness = nearness - offset * offset
        best, where = if_less(best, nearness, nearness, best), if_less(best, nearness, first, where)
    lane = first_lane(~(best < greatest(best)))
    return int(where[lane]) + lane


@jit(allocates=False)
def _join(search: Search, last: int, first: int) -> int:
    """Put in `path` the way from the start to node `last` of its tree, and on from node `first` of the other."""
    n, count, index, side = search.n, 0, last, integer(0)
    while index >= 0:
        count, index = count + 1, int(_node(search, side, index)[n])
    place, index = count - 1, last
    while (index >= 0) & (place < WAYPOINTS // 2):
        node = _node(search, side, index)
        blend(search, node, node, 0.0, doubles(search.path, place * n))
        index, place = int(node[n]), place + 2 * side - 1
        if (index < 0) & (side == 0):
            side, index, place = side + 1, first, count
    return place if index < 0 else GAVE_UP


@jit(allocates=False)
def _connect(search: Search, goals: int, extensions: int, clearance: float) -> int:
    """Grow the trees from their roots until they meet. Put the way in `path`, and return its count of waypoints."""
    n, low, high = search.n, doubles(search.joints, 2 * search.n), doubles(search.joints, 3 * search.n)
    aim, pose = doubles(search.path, WAYPOINTS * n), doubles(search.path, (WAYPOINTS + 1) * n)
    side, size, other_size, tried, draws = integer(1), goals, integer(1), 0, 0
    while (tried < extensions) & (max(size, other_size) < NODES - 1):
        if 2 * size > other_size:
            side, size, other_size = 1 - side, other_size, size
        for j in range(n):
            aim[j] = low[j] + _random(search) * (high[j] - low[j])
        parent, draws = _closest(search, side, size, aim), draws + 1
        node = _node(search, side, parent)
        if (length(search, node, aim) > node[n + 1]) & (draws & 7 > 0):  # with many joints, few samples are near
            continue
        if _random(search) < _OWN_WAY:
            goal, last = (
                _node(search, 1 - side, integer(0)),
                _node(search, side, int(node[n]) if node[n] >= 0 else parent),
            )
            across, onward = _ACROSS / length(search, node, goal), _ONWARD / (length(search, node, last) + 1e-9)
            for j in range(n):
                chance = (2 * _random(search) - 1) / doubles(search.joints, 4 * n)[j]
                way = chance + across * (goal[j] - node[j]) + onward * (node[j] - last[j])
                aim[j] = min(max(node[j] + way, low[j]), high[j])
        room, tried = clearance * (1.0 if tried < _ROOMY else 0.5 if 3 * tried < extensions else 0.05), tried + 1
        # The longer it takes, the narrower the way must be, and the shorter some steps are.
        step = _STEP * (1.0 if tried < 10 * _ROOMY else _random(search) ** 2)
        extend(search, node, aim, min(step / length(search, node, aim), 0.999), pose)
        if not is_free(search, node, pose, room):
            node[n + 1] = _DOMAIN
            continue
        _add(search, side, size, pose, parent)
        met, size = _node(search, side, size), size + 1
        parent = _closest(search, 1 - side, other_size, met)
        while other_size < NODES:
            node = _node(search, 1 - side, parent)
            distance = length(search, node, met)
            share = 1 / ceil(distance / _STRIDE + 1e-9)
            extend(search, node, met, share, pose)
            if not (length(search, pose, met) <= distance * (1 - share / 4) and is_free(search, node, pose, room)):
                break
            if share == 1:
                return _join(search, parent if side else size - 1, size - 1 if side else parent)
            _add(search, 1 - side, other_size, pose, parent)
            parent, other_size = other_size, other_size + 1
    return GAVE_UP


@jit(allocates=False)
def plan(address: int, ends: Array, extensions: int, clearance: float, may_touch: bool) -> int:
    """Find a path from the first of `ends` (count, n) to one of the others. Return how many waypoints are in `path`.

    Unless the ends `may_touch` something or lie outside the limits, it returns `TOUCHING` or `OUTSIDE` if one does.
    """
    search, first = _search(address, 0), integer(ends.ctypes.data)
    n, joints, start = search.n, doubles(search.joints, 0), doubles(first, 0)
    search.random, count, goals = np.uint64(1), integer(GAVE_UP), len(ends) - 1
    for index in range(len(ends)):
        end, side = doubles(first, index * n), integer(index > 0)
        for j in range(n):
            if not (may_touch | ((joints[j] <= end[j]) & (end[j] <= joints[n + j]) & (abs(end[j]) < 1e3))):
                return OUTSIDE
        if excuse(search.tables, end, 2 * clearance + 1e-4, 0.5) <= 0 and not may_touch:
            return TOUCHING
        _add(search, side, index - side, end, integer(-1))
    for j in range(n):
        if not joints[5 * n + j]:
            joints[2 * n + j] = joints[3 * n + j] = start[j]
        elif joints[j] == -inf:
            goal = doubles(first, n)[j]
            joints[2 * n + j], joints[3 * n + j] = min(start[j], goal) - np.pi, max(start[j], goal) + np.pi
    for index in range(goals):
        if is_free(search, start, doubles(first, (index + 1) * n), clearance):
            return _join(search, integer(0), index)
    count = _connect(search, goals, extensions, clearance)
    return shorten(search, count, clearance)
