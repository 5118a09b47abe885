"""Fitted value iteration: the Bellman backup at sample states, with a basis in place of a grid."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most
from armloop.common.progress import progress
from armloop.controllers.bases import Basis
from armloop.controllers.dp.transitions import Transitions
from armloop.controllers.fitting import Fit
from armloop.dynamics.problem import Problem

MAX_FEATURES = 250_000_000


@dataclass(frozen=True)
class FittedValues:
    """The least expected cost as a weighted sum of basis functions.

    Attributes:
        value: Call it on states (n, nx).
        misfit: The most by which the basis misses a backed-up value. Such errors add up along a path.
    """

    value: Fit
    misfit: float
    transitions: Transitions

    def action(self, x: ArrayLike) -> Array:
        """Return the action that is best one step ahead of `x`, (nx,) or (n, nx)."""
        costs, features = _ahead(
            self.transitions, self.value.basis, checked("x", x, None, self.value.basis.dims)
        )
        actions = self.transitions.actions[(costs + features @ self.value.weights).argmin(axis=1)]
        return actions if np.ndim(x) > 1 else actions[0]


def solve_fitted(
    problem: Problem,
    basis: Basis,
    states: ArrayLike,
    actions: ArrayLike,
    discount: float | None = None,
    tolerance: float = 1e-4,
    *,
    ridge: float = 0.0,
    iterations: int = 20_000,
    **options: Any,
) -> FittedValues:
    """Back up the cost at `states` (n, nx) and fit the basis to it, until no value changes by `tolerance`.

    A least-squares fit can overshoot, so this can diverge; that is reported. Tiles in one tiling never do.
    It suits smooth values. Where they jump, as in minimum-time problems, prefer a grid.
    The other arguments are those of `solve_grid`, for a problem without `steps`.
    """
    if problem.steps or basis.dims != problem.system.nx:
        raise InputError(f"Give a problem without `steps`, and a basis over its {problem.system.nx} states.")
    transitions, states = (
        Transitions(problem, actions, discount=discount, **options),
        checked("states", states, None, basis.dims),
    )
    transitions.require_stationary()
    size = len(states) * len(transitions.actions) * len(transitions.chances) * basis.size
    require_at_most("The number of states times actions, outcomes and basis functions", size, MAX_FEATURES)
    design, (costs, features) = basis(states), _ahead(transitions, basis, states)
    project = np.linalg.pinv(np.vstack([design, math.sqrt(ridge) * np.eye(basis.size)]))[
        :, : len(states)
    ].copy()
    weights, values, features = np.zeros(basis.size), np.zeros(len(states)), features.reshape(-1, basis.size)
    ceiling, change = math.inf if transitions.failure is None else transitions.failure, math.inf
    with progress("Fitting values") as report:
        for iteration in range(iterations):
            targets = np.minimum((costs + (features @ weights).reshape(costs.shape)).min(axis=1), ceiling)
            weights, values, change = project @ targets, targets, np.abs(targets - values).max()
            if change <= tolerance:
                return FittedValues(
                    Fit(basis, weights), np.abs(design @ weights - targets).max(), transitions
                )
            if change > 1e6 * np.abs(costs).max():
                break
            report(iteration, f"(values change by {change:.1e}, aiming for {tolerance:.1e})")
    raise InputError(
        f"Fitted value iteration does not settle: the values still change by {change:.3g}. "
        "Use a more local basis, more states, a ridge or a lower discount."
    )


def _ahead(transitions: Transitions, basis: Basis, states: Array) -> tuple[Array, Array]:
    """Return each action's cost (n, actions), and the discounted mean features that follow (n, actions, size)."""
    costs, following, goes_on = transitions(states[:, None], transitions.actions)
    features = basis(following.reshape(-1, basis.dims)).reshape(*goes_on.shape, basis.size)
    return costs, np.vecmat(transitions.discount * transitions.chances * goes_on, features)
