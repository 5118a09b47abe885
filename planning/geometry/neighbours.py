"""Links that are only a joint or two apart. They are always near, so it is worked out once where they cannot meet."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from armloop.common.cache import cached
from armloop.common.jit import source_of
from armloop.dynamics.arm import Arm
from armloop.planning.geometry.sweep import PAIR, Tables, first_blocked, measure
from armloop.planning.geometry.tables import ArmShapes, levers, partners_of, with_partners

_CLOSE_SHARE = 0.25  # of their distance at home, which parts that are built to be close must keep
_BEYOND = 0.1  # rad past the joints' limits, up to which the answers hold
_NARROWEST = 0.02  # rad; a slice of a joint's range that is not shown to be clear at this width, counts as not clear


def with_neighbours(arm: Arm, shapes: ArmShapes, clearance: float) -> Tables:
    """Return the arm's tables with its `pairs` filled in, for callers that ask for up to `clearance` (m)."""
    tables = shapes.tables
    fixed = tables.frames[len(tables.pairs) :]
    parts = tables.vertices, fixed, tables.partners, arm.home, arm.limits.low, arm.limits.high
    sizes = tables.shapes[["xx", "yy", "zz", "ball"]].tolist()
    sources = map(source_of, (with_neighbours, Tables, ArmShapes))
    key = repr((*sources, [part.tobytes() for part in parts], sizes, shapes.digest, clearance))
    stored = cached(key, lambda: _pairs(arm, shapes, clearance).tobytes())
    return replace(tables, pairs=np.frombuffer(stored, PAIR).reshape(tables.pairs.shape).copy())


def _pairs(arm: Arm, shapes: ArmShapes, clearance: float) -> Any:
    tables, links = shapes.tables, np.array(shapes.links)
    pairs, partners, bodies = tables.pairs.copy(), partners_of(tables), tables.shapes["body"]
    for a, b, distance, _ in measure(tables, arm.home, 2 * clearance):
        same = np.outer(bodies[: len(pairs)] == bodies[int(a)], bodies == bodies[int(b)])
        pairs["keep"][same] = np.minimum(pairs["keep"][same], _CLOSE_SHARE * max(distance, 0.0))
    for link, other in itertools.product(shapes.extents, sorted(set(shapes.links))):
        chosen = partners & np.outer(links[: len(pairs)] == link, links == other)
        if not chosen.any():
            continue
        rates: dict[int, float] = {}
        for index, lever in levers(arm, link, other, shapes.extents[link]):
            body = arm.tree.links[index]
            rates[body.joint] = rates.get(body.joint, 0.0) + abs(body.multiplier) * lever
        if 0 < len(rates) <= 2 and np.isfinite(arm.limits.low[arm.slides]).all():
            only, keep = with_partners(tables, chosen), min(clearance, pairs["keep"][chosen].min())
            ranges = [_clear_range(arm, only, joint, rates, keep) for joint in rates]
            _, joint, low, high = max(ranges)
            pairs["joint"][chosen], pairs["low"][chosen], pairs["high"][chosen] = joint, low, high
    return pairs


def _clear_range(
    arm: Arm, tables: Tables, joint: int, rates: dict[int, float], keep: float
) -> tuple[float, int, float, float]:
    """Return the range of `joint` round home in which the pairs keep clear, wherever the other joint in `rates` is.

    It comes as its share of the whole range, the joint, and its ends.
    """
    unit, endless = tables.motion[-1], np.isinf(arm.limits.low)
    low = np.where(endless, arm.home - np.pi, arm.limits.low - _BEYOND * unit)
    high = np.where(endless, arm.home + np.pi, arm.limits.high + _BEYOND * unit)
    free = np.isin(np.arange(arm.n), list(rates))
    start, end = np.where(free, low, arm.home), np.where(free, high, arm.home)

    def advance(here: float, limit: float) -> float:
        """Go toward `limit` in slices, each of which is clear if its middle is so with room to spare."""
        width = abs(limit - here)
        while here != limit and width > _NARROWEST * unit[joint]:
            there = float(np.clip(limit, here - width, here + width))
            start[joint] = end[joint] = (here + there) / 2
            if first_blocked(tables, [start, end], keep + rates[joint] * abs(there - here) / 2) >= 0:
                width /= 2
            else:
                here, width = there, 1.5 * width
        return here

    first, last = advance(arm.home[joint], low[joint]), advance(arm.home[joint], high[joint])
    share = (last - first) / (high - low)[joint]
    if share == 1 and endless[joint]:
        return share, joint, -np.inf, np.inf
    return (share, joint, first, last) if share else (share, joint, np.inf, -np.inf)
