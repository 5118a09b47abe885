"""The Bellman backup on a grid, over moves that are worked out once and then stored."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.jit import jit
from armloop.controllers.solvers.dp.axis import Axis
from armloop.controllers.solvers.dp.interpolation import interpolate, layout, locate
from armloop.controllers.solvers.dp.transitions import Transitions

CHUNK = 4096  # moves worked out at a time, so that they stay in the cache


class Moves(NamedTuple):
    """Where each action leads from each of some states.

    Attributes:
        costs: (states, actions).
        boosts: (states, actions): 1 / (1 - the discounted weight with which a node's move lands on that node).
            Multiplying an update by it solves that loop at once, where plain sweeps would creep.
        cells: (states, actions, outcomes). A path that ends lands in the zeros that follow the values.
        fractions: (states, actions, outcomes, axes).
    """

    costs: Array
    boosts: Array
    cells: Array
    fractions: Array


def bytes_per_move(axes: int, outcomes: int) -> int:
    """Return the memory that one state and action take in `Moves`."""
    return 12 + 4 * outcomes * (1 + axes)


def padded(values: Array, axes: Sequence[Axis]) -> Array:
    """Return the values flat, followed by one cell's span of zeros."""
    return np.concatenate([values.ravel(), np.zeros(sum(layout(axes)[1]) + 1)])


def tabulate(transitions: Transitions, axes: Sequence[Axis], states: Array, step: int = 0) -> Moves:
    """Work out every move from `states` (n, nx). The boosts hold only if these are the grid's nodes, in order."""
    shape = len(states), len(transitions.actions), len(transitions.chances), len(axes)
    moves = Moves(*(np.empty(shape[:n], kind) for n, kind in [(2, "f8"), (2, "f4"), (3, "u4"), (4, "f4")]))
    weights, size = transitions.discount * transitions.chances, max(1, CHUNK // shape[1])
    failure, grid = transitions.ceiling, layout(axes)
    for first in range(0, len(states), size):
        results = transitions.evaluate(states[first : first + size, None], transitions.actions, step)
        if (faulty := _store(results, first, *grid, weights, failure, *moves)) >= 0:
            raise InputError(
                f"The dynamics or the cost gave NaN or infinity at the state {states[faulty].tolist()}. "
                "For forbidden states, give `obstacle`."
            )
    return moves


@jit
def _store(
    results: Array,
    first: int,
    geometry: Array,
    strides: tuple[int, ...],
    weights: Array,
    failure: float,
    costs: Array,
    boosts: Array,
    cells: Array,
    fractions: Array,
) -> int:
    """Turn the results of `Transitions.evaluate` into moves. Return the first state with no finite cost, or -1."""
    n, end = len(strides), strides[0] * int(geometry[0, 2] + 1)
    own = np.empty(n)
    for row in range(len(results)):
        node = first + row
        for d in range(n):
            own[d] = node // strides[d] % int(geometry[d, 2] + 1)
        for action in range(results.shape[1]):
            cost, staying = results[row, action, 0], 0.0
            for k in range(len(weights)):
                cell, share, left = 0, weights[k], False
                goes_on = results[row, action, 2 + k * (n + 1) + n] != 0
                for d in range(n):
                    x = results[row, action, 2 + k * (n + 1) + d] if goes_on else geometry[d, 0]
                    index, fraction, beyond = locate(x, geometry[d, 0], geometry[d, 1], geometry[d, 2], geometry[d, 3])
                    cell, left, cost = cell + index * strides[d], left | beyond, cost + 0 * x
                    fractions[node, action, k, d] = fraction
                    share *= max(0.0, 1 - abs(index + fraction - own[d]))
                if left and failure < math.inf:
                    cost, goes_on = cost + weights[k] * failure, False
                cells[node, action, k] = cell if goes_on else end
                staying += share if goes_on else 0.0
            if not math.isfinite(cost):
                return node
            costs[node, action], boosts[node, action] = cost, 1 / max(1 - staying, 1e-5)
    return -1


@jit(vectorize=True)
def back_up(
    values: Array,
    out: Array,
    in_place: bool,
    rows: Array,
    backward: bool,
    strides: tuple[int, ...],
    weights: Array,
    ceiling: float,
    policy: Array,
    costs: Array,
    boosts: Array,
    cells: Array,
    fractions: Array,
) -> float:
    """Set each state's least cost in `out` and its action in `policy`, and return the largest change.

    States are taken in equal rows that start at `rows`, each forward or `backward`. `in_place` says that `out`
    is `values`, so that each node sees what those before it have just learned.
    """
    length, actions, outcomes = len(costs) // len(rows), np.uint64(costs.shape[1]), np.uint64(len(weights))
    change = 0.0
    for row in rows:
        for i in range(length):
            node = np.uint64(row + (length - 1 - i if backward else i))
            old = values[node] if in_place else 0.0
            best, choice = math.inf, 0
            for action in range(actions):
                at = np.int64((node * actions + action) * outcomes) * len(strides)
                gain = costs[node, action] - old
                gain += weights[0] * interpolate(values, cells[node, action, 0], strides, fractions, at)
                for k in range(1, len(weights)):
                    gain += weights[k] * interpolate(
                        values, cells[node, action, k], strides, fractions, at + k * len(strides)
                    )
                if in_place:
                    gain *= boosts[node, action]
                if gain < best:
                    best, choice = gain, action
            out[node], policy[node] = min(old + best, ceiling), choice
            change = max(change, abs(out[node] - old))
    return change
