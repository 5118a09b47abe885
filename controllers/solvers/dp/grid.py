"""The Hamilton-Jacobi-Bellman equation on a grid: `V(x) = min over u of E[cost + discount V(next state)]`."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most
from armloop.common.progress import progress
from armloop.controllers.solvers.dp.axis import Axis, grid_points
from armloop.controllers.solvers.dp.convergence import allowed_change
from armloop.controllers.solvers.dp.interpolation import GridTable, layout
from armloop.controllers.solvers.dp.sweeps import Moves, back_up, bytes_per_move, padded, tabulate
from armloop.controllers.solvers.dp.transitions import Transitions
from armloop.dynamics.problem import Problem

POLICY_SWEEPS = 4  # a round compares all actions once, then makes these cheap sweeps under its policy, twice
MAX_ROUNDS = 10_000  # so that values that never settle end the search


class GridSolution(GridTable):
    """A table that also knows its problem, and so can look one step ahead from a state between the nodes."""

    def __init__(
        self, transitions: Transitions, axes: Sequence[Axis], values: Array, policy: Array, tolls: Array
    ) -> None:
        super().__init__(axes, values, transitions.actions[policy])
        self._transitions, self._following = transitions, (-1, np.empty(0))
        self._toll = GridTable(axes, tolls, tolls[..., None]).value if tolls.any() else lambda x: np.zeros(len(x))

    def best_action(self, x: ArrayLike, step: int = 0) -> Array:
        """Return the action that is best from exactly `x`, (nx,) or (n, nx). Slower than `action`, and better."""
        states, horizon = checked("x", x, None, len(self.axes)), self._transitions.problem.steps
        if horizon and not 0 <= step < horizon:
            raise InputError(f"step is {step}, and must be from 0 to {horizon - 1}.")
        step *= self._timed
        if self._following[0] != step:
            self._following = step, padded(self._values[step + self._timed], self.axes)
        moves = tabulate(self._transitions, self.axes, states, step)
        if not horizon:
            self._charge_for_standing_still(states, moves)
        _, choices = _step_back(self._transitions, self.axes, moves, self._following[1])
        actions = self._transitions.actions[choices]
        return actions if np.ndim(x) > 1 else actions[0]

    def _charge_for_standing_still(self, states: Array, moves: Moves) -> None:
        """An action that moves nothing would be chosen for ever, so it costs that, whatever the table says.

        Beside a goal, interpolation can otherwise make it look better to wait than to arrive.
        """
        transitions, spacings = self._transitions, np.array([axis.spacing for axis in self.axes])
        _, following, goes_on = transitions(states[:, None], transitions.actions)
        still = (goes_on & (np.abs(following - states[:, None, None]) < 1e-9 * spacings).all(axis=3)).all(axis=2)
        # The moves leave out this step's toll, which is the same for every action.
        tolls = self._toll(states)[still.nonzero()[0]]
        moves.costs[still] = (moves.costs[still] + tolls) / max(1 - transitions.discount, 1e-12) - tolls
        moves.cells[still] = self.values.size

    def rollout(self, start: ArrayLike, steps: int | None = None, seed: int = 0) -> tuple[Array, Array, float]:
        """Follow `best_action` until the path ends, or for `steps` (default: the horizon, or 10,000).

        Returns the states (n + 1, nx), the controls (n, nu) and their cost, with the discount.
        """
        transitions, horizon = self._transitions, self._transitions.problem.steps
        states, controls = [checked("start", start, len(self.axes))[None]], []
        random, total, weight = np.random.default_rng(seed), 0.0, 1.0
        for step in range(steps or horizon or 10_000):
            controls.append(u := self.best_action(states[-1], step))
            cost, x, goes_on = transitions.sample(states[-1], u, random, step * self._timed)
            states.append(x)
            total, weight = total + weight * cost[0], weight * transitions.discount
            if not goes_on[0]:
                break
            if transitions.failure is not None and not all(map(Axis.holds, self.axes, x[0])):
                total += weight * transitions.failure
                break
            if step + 1 == horizon:
                total += weight * transitions.evaluate(x, u, horizon)[0, 1]
        path = np.concatenate(states)
        total += float(self._toll(path[:-1]) @ transitions.discount ** np.arange(len(controls)))
        return path, np.concatenate(controls), float(total)


def solve_grid(
    problem: Problem,
    axes: Sequence[Axis],
    actions: ArrayLike,
    discount: float | None = None,
    tolerance: float | None = None,
    *,
    cost_map: ArrayLike = 0.0,
    **options: Any,
) -> GridSolution:
    """Return the least cost and the best action at every node, with multilinear interpolation between them.

    A problem with `steps` is swept backward from its final cost. One without runs for ever or until a goal,
    and is swept until no value changes by more than `tolerance`: by default 1e-4, or a millionth of the largest
    value if that is less. For minimum time, give a goal and a running cost of 1.

    Args:
        axes: One for each state. A path that leaves the grid costs `failure` if that is given, and no value then
            exceeds it. Otherwise the path is put back on the grid's edge.
        cost_map: A further running cost, per second, as an array that broadcasts to the grid: a measured terrain,
            say, or a penalty from a collision checker.
        actions, discount, options: As for `Transitions`: goal, obstacle, failure, noise and quadrature.
    """
    if not isinstance(problem, Problem):
        raise InputError("Give a Problem: Problem(system, running=Cost(...)).")
    if isinstance(axes, Axis) or [type(axis) for axis in axes] != [Axis] * problem.system.nx:
        raise InputError(f"Give a list with one Axis for each of the system's {problem.system.nx} states.")
    transitions = Transitions(problem, actions, discount=discount, axes=axes, **options)
    refuse_too_large(axes, transitions.actions, len(transitions.chances), problem.steps or 0)
    shape = tuple(axis.count for axis in axes)
    try:
        tolls = np.broadcast_to(problem.system.dt * checked("cost_map", cost_map, *np.shape(cost_map)), shape)
    except ValueError:
        raise InputError(f"cost_map must be finite, with a shape that broadcasts to {shape}.") from None
    values, policy = (
        _sweep_backward(transitions, axes, tolls) if problem.steps else _settle(transitions, axes, tolls, tolerance)
    )
    return GridSolution(transitions, axes, values, policy, tolls)


def refuse_too_large(axes: Sequence[Axis], actions: Array, outcomes: int = 1, steps: int = 0) -> None:
    """Refuse a grid that would take over half of this machine's memory."""
    nodes, (count, nu) = math.prod(int(axis.count) for axis in axes), actions.shape
    needed = nodes * ((count + 2) * bytes_per_move(len(axes), outcomes) + 16 * len(axes) + (12 + 8 * nu) * (steps + 4))
    allowed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    if needed > allowed:
        raise InputError(
            f"A grid of {nodes:,} states with {count:,} actions needs {needed / 1e9:,.1f} GB, and half this "
            f"machine's memory is {allowed / 1e9:,.1f} GB. Use fewer nodes or actions, or fitted value iteration."
        )
    require_at_most("The number of states", nodes, 2**31)
    require_at_most("The number of nodes on an axis", max(axis.count for axis in axes), 10**7)


def _step_back(transitions: Transitions, axes: Sequence[Axis], moves: Moves, following: Array) -> tuple[Array, Array]:
    """Return each state's least cost and best action, given the padded values one step later."""
    values, policy = np.empty(len(moves.costs)), np.empty(len(moves.costs), np.uint32)
    terms = layout(axes)[1], transitions.discount * transitions.chances, transitions.ceiling, policy
    back_up(following, values, False, np.zeros(1, int), False, *terms, *moves)
    return values, policy


def _moves(transitions: Transitions, axes: Sequence[Axis], tolls: Array, step: int = 0) -> Moves:
    moves = tabulate(transitions, axes, grid_points(axes), step)
    if tolls.any():  # but not where the path has ended, or ends whatever is done
        moves.costs[:] += (tolls.ravel() * (moves.cells < tolls.size).any(axis=(1, 2)))[:, None]
    return moves


def _sweep_backward(transitions: Transitions, axes: Sequence[Axis], tolls: Array) -> tuple[Array, Array]:
    steps, nodes, shape = transitions.problem.horizon, grid_points(axes), [axis.count for axis in axes]
    values, policy = np.empty((steps + 1, len(nodes))), np.empty((steps, len(nodes)), np.uint32)
    values[-1] = checked("The final cost", transitions.evaluate(nodes, transitions.actions[0], steps)[:, 1], None)
    moves = None
    with progress("Sweeping the grid", steps) as report:
        for step in reversed(range(steps)):
            if moves is None or transitions.varies:
                moves = None  # make room first
                moves = _moves(transitions, axes, tolls, step)
            values[step], policy[step] = _step_back(transitions, axes, moves, padded(values[step + 1], axes))
            report(steps - step)
    return values.reshape(-1, *shape), policy.reshape(-1, *shape)


def _settle(
    transitions: Transitions, axes: Sequence[Axis], tolls: Array, tolerance: float | None
) -> tuple[Array, Array]:
    """Modified policy iteration. Sweeps run in place and in every direction by turns, to follow any flow."""
    transitions.require_stationary()
    if transitions.has_goal and transitions.discount == 1 and transitions.failure is None:
        raise InputError("Give `failure`, the cost of never reaching the goal: a few times that of reaching it.")
    shape, moves = tolls.shape, _moves(transitions, axes, tolls)
    count, ceiling = len(moves.costs), transitions.ceiling
    values = padded(np.full(count, _first_guess(transitions, moves)), axes)
    policy, unused = np.empty((2, count), np.uint32)
    starts = np.arange(0, count, shape[-1]).reshape(shape[:-1])
    ways = itertools.product([slice(None), slice(None, None, -1)], repeat=len(axes) - 1)
    orders = itertools.cycle([(np.array(starts[way]).ravel(), backward) for way in ways for backward in (False, True)])
    terms = layout(axes)[1], transitions.discount * transitions.chances, ceiling
    with progress("Sweeping the grid") as report:
        for _ in range(MAX_ROUNDS):
            change = back_up(values, values, True, *next(orders), *terms, policy, *moves)
            if change <= (aim := allowed_change(tolerance, values)):
                return values[:count].reshape(shape), policy.reshape(shape)
            report(0, f"(values change by {change:.1e}, aiming for {aim:.1e})")
            picks = np.arange(0, moves.costs.size, len(transitions.actions)) + policy
            chosen = [part.reshape(-1, 1, *part.shape[2:]).take(picks, axis=0) for part in moves]
            turns, history = list(itertools.islice(orders, POLICY_SWEEPS)), [values.copy()]
            for _ in range(2):
                for order in turns:
                    back_up(values, values, True, *order, *terms, unused, *chosen)
                history.append(values.copy())
            _skip_ahead(values, history[1] - history[0], history[2] - history[1])
    raise InputError(
        f"After {MAX_ROUNDS:,} rounds the values still change by {change:.3g}. The cost may have no end: "
        "lower the discount, give a goal, or raise the tolerance."
    )


def _first_guess(transitions: Transitions, moves: Moves) -> float:
    """An upper bound, if there is one. Values fall to a path's cost in one sweep, but climb out of a loop slowly."""
    if transitions.discount < 1:
        return min(max(moves.costs[:, 0].max(), 0.0) / (1 - transitions.discount), transitions.ceiling)
    return transitions.ceiling if transitions.has_goal else 0.0


def _skip_ahead(values: Array, earlier: Array, later: Array) -> None:
    """If two changes have one shape, add the rest of their geometric series. Such a creep is the last to die."""
    pairs = (earlier, later), (earlier, earlier), (later, later)
    overlap, first, second = (np.einsum("i,i", *pair) for pair in pairs)  # BLAS would round by thread count
    if 0 < overlap < 0.9999 * first and overlap**2 > 0.999 * first * second:
        values += later * (overlap / (first - overlap))
