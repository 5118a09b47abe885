"""Fitted value iteration: the Bellman backup at sample states, with a basis in place of a grid.

Done plainly, it has two faults. A least-squares fit overshoots, and backups can feed on that until they diverge: so
values are kept within the bounds that the costs imply. And where a step is short beside the basis functions, the
fit's error outweighs the difference between actions: so a backup may hold each action for several steps.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most
from armloop.common.progress import progress
from armloop.controllers.solvers.bases import Basis
from armloop.controllers.solvers.dp.convergence import allowed_change
from armloop.controllers.solvers.dp.transitions import NotFinite, Transitions
from armloop.controllers.solvers.fitting import MAX_FEATURES, Fit
from armloop.dynamics.problem import Problem

HOLDS = 1, 4, 16, 64  # steps for which an action is held; each is tried, so they are spaced widely
MAX_STEPS = 40_000  # that the backups may look ahead, all told, before a hold is given up
TRIAL_STARTS, TRIAL_STEPS = 64, 1_000  # the size of the simulation that ranks the holds


@dataclass(frozen=True)
class FittedValues:
    """The least expected cost as a weighted sum of basis functions.

    Attributes:
        value: Call it on states (n, nx).
        misfit: The most by which the basis misses a backed-up value. Such errors add up along a path.
        hold: The steps for which a backup holds each action.
        bounds: The least and the greatest value that the costs allow.
    """

    value: Fit
    misfit: float
    hold: int
    bounds: tuple[float, float]
    transitions: Transitions

    def action(self, x: ArrayLike) -> Array:
        """Return the action that is best `hold` steps ahead of `x`, (nx,) or (n, nx). Ask again at every step."""
        states = checked("x", x, None, self.value.basis.dims)
        costs, shares, features = _ahead(self.transitions, self.value.basis, states, self.hold)
        totals = costs + np.vecdot(shares, np.clip(features @ self.value.weights, *self.bounds))
        actions = self.transitions.actions[totals.argmin(axis=1)]
        return actions if np.ndim(x) > 1 else actions[0]


def solve_fitted(
    problem: Problem,
    basis: Basis,
    states: ArrayLike,
    actions: ArrayLike,
    discount: float | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> FittedValues:
    """Back up the cost at `states` (n, nx) and fit the basis to it, until no value changes by `tolerance`.

    The states should cover wherever paths go. Several holds are tried, and the one whose policy costs least on the
    model is kept. The other arguments are those of `solve_grid`, for a problem without `steps`.
    """
    if problem.steps or basis.dims != problem.system.nx:
        raise InputError(f"Give a problem without `steps`, and a basis over its {problem.system.nx} states.")
    transitions = Transitions(problem, actions, discount=discount, **options)
    transitions.require_stationary()
    states = checked("states", states, None, basis.dims)
    if not len(states):
        raise InputError("Give at least one state.")
    size = len(states) * len(transitions.actions) * len(transitions.chances) * basis.size
    require_at_most("The number of states times actions, outcomes and basis functions", size, MAX_FEATURES)
    starts = np.random.default_rng(0).permutation(states)[:TRIAL_STARTS]
    bounds, best, to_beat = _bounds(transitions, states), None, math.inf
    for hold in HOLDS:
        if best and hold > 16 * best.hold:
            break
        if fitted := _iterate(transitions, basis, states, hold, bounds, tolerance):
            cost = _cost_of_following(fitted, starts)
            if best is None or cost < to_beat:
                best, to_beat = fitted, min(0.995 * cost, 1.005 * cost)  # a longer hold must earn its coarseness
    if best is None:
        raise InputError(
            "Fitted value iteration does not settle. Use a more local basis, more states or a lower discount."
        )
    return best


def _iterate(
    transitions: Transitions,
    basis: Basis,
    states: Array,
    hold: int,
    bounds: tuple[float, float],
    tolerance: float | None,
) -> FittedValues | None:
    """Return the values that backups of `hold` steps settle to, if they do."""
    try:
        design, (costs, shares, features) = basis(states), _ahead(transitions, basis, states, hold)
    except NotFinite:  # an unstable system, held for too long
        return None
    project, features = np.linalg.pinv(design, rtol=1e-8), features.reshape(-1, basis.size)
    values, step_size, earlier = np.zeros(len(states)), 1.0, math.inf
    with progress("Fitting values") as report:
        for done in range(MAX_STEPS // hold):
            weights = project @ values
            following = np.clip(features @ weights, *bounds).reshape(shares.shape)
            targets = np.clip((costs + np.vecdot(shares, following)).min(axis=1), *bounds)
            if (change := np.abs(targets - values).max()) <= allowed_change(tolerance, targets):
                misfit = np.abs(design @ weights - targets).max()
                return FittedValues(Fit(basis, weights), misfit, hold, bounds, transitions)
            if change > 1e6 * np.abs(costs).max():
                break
            if done % 200 == 0:  # values that swing to and fro settle with shorter strides
                step_size, earlier = max(step_size / 2, 0.1) if change > earlier else step_size, change
                report(done, f"(values change by {change:.1e})")
            values += step_size * (targets - values)
    return None


def _bounds(transitions: Transitions, states: Array) -> tuple[float, float]:
    """No path costs less than the cheapest step taken for ever, nor more than the dearest."""
    costs = transitions(states[:, None], transitions.actions)[0]
    steps = 1 / (1 - transitions.discount) if transitions.discount < 1 else math.inf
    low, high = (cost and cost * steps for cost in (min(costs.min(), 0.0), max(costs.max(), 0.0)))
    return low, min(high, transitions.ceiling)


def _ahead(transitions: Transitions, basis: Basis, states: Array, hold: int) -> tuple[Array, Array, Array]:
    """Hold each action. Return its cost (n, actions), and each outcome's discounted chance and features.

    The held steps follow the mean, and all their noise comes at the end.
    """
    x, total, weight = states[:, None], np.zeros(1), np.ones(1)
    for _ in range(hold):
        costs, outcomes, goes_on = transitions(x, transitions.actions)
        shares = weight[..., None] * transitions.discount * transitions.chances * goes_on
        total, weight = total + weight * costs, shares.sum(axis=-1)
        x = np.where(weight[..., None] > 0, transitions.chances @ outcomes, x)
    mean = (transitions.chances @ outcomes)[..., None, :]
    return total, shares, basis.features(mean + math.sqrt(hold) * (outcomes - mean))


def _cost_of_following(fitted: FittedValues, starts: Array) -> float:
    """The policy's mean cost on the model. Every policy meets the same noise."""
    transitions, random = fitted.transitions, np.random.default_rng(0)
    x, total, weights = starts, 0.0, np.ones(len(starts))
    for _ in range(TRIAL_STEPS):
        try:
            costs, following, goes_on = transitions.sample(x, fitted.action(x), random)
        except NotFinite:
            return math.inf
        total, weights = total + float(weights @ costs), weights * transitions.discount * goes_on
        x = np.where(goes_on[:, None], following, x)
        if weights.max() < 0.01:
            break
    return total / len(starts)
