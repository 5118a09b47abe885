"""Trust-region policy improvement, on a basis over the state."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import rel_entr

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.progress import progress
from armloop.controllers.classic.learning.experience import (
    ChoicePolicy,
    explore,
    learning_starts,
    n_step_targets,
    softmin,
)
from armloop.controllers.solvers.bases import Basis
from armloop.controllers.solvers.dp.transitions import Transitions
from armloop.controllers.solvers.fitting import MAX_FEATURES, Fit, least_squares
from armloop.dynamics.problem import Problem


def surrogate(new: Array, old: Array, choices: Array, advantages: Array) -> tuple[Array, Array]:
    """Evaluate the probabilities `new` (n, actions) by samples drawn under `old`.

    Returns each sample's advantage (its cost above the state's value) reweighted for `new`, and KL(new || old).
    """
    taken = np.arange(len(old)), choices
    return advantages * new[taken] / old[taken], rel_entr(new, old).sum(axis=1)


def trust_region_step(
    weights: Array,
    features: Array,
    choices: Array,
    advantages: Array,
    *,
    limit: float,
    shares: Array | None = None,
    damping: float = 1e-8,
) -> Array:
    """Return better weights (size, actions) for the policy `softmin(features @ weights)`.

    The step follows the natural gradient, and is halved until the surrogate cost falls and the mean KL divergence
    is at most `limit`. If no step does that, the weights stay.

    Args:
        features, choices, advantages: (n, size), (n,) and (n,), from samples under the present weights.
        shares: Each sample's weight, summing to 1. The default is equal.
        damping: Added to the Fisher matrix, as a share of its mean diagonal. It calms what few samples cover.
    """
    if not limit > 0:
        raise InputError(f"limit is {limit}, and must be above 0.")
    shares = np.full(len(features), 1 / len(features)) if shares is None else shares
    old = softmin(features @ weights)
    gradient = features.T @ ((shares * advantages)[:, None] * (np.eye(old.shape[1])[choices] - old))
    diagonal = np.einsum("ni,ni,n", features, features, shares * (old * (1 - old)).sum(axis=1)) / weights.size

    def fisher(direction: Array) -> Array:
        change = features @ direction.reshape(weights.shape)
        change = shares[:, None] * old * (change - np.vecdot(old, change)[:, None])
        return (features.T @ change).ravel() + damping * diagonal * direction

    direction = cg(LinearOperator((weights.size,) * 2, fisher, dtype=float), gradient.ravel(), maxiter=12)[0]
    if not (curvature := direction @ fisher(direction)) > 0:
        return weights
    step = direction.reshape(weights.shape) * math.sqrt(2 * limit / curvature)
    for halvings in range(12):
        better = weights + step / 2**halvings
        costs, divergences = surrogate(softmin(features @ better), old, choices, advantages)
        if shares @ costs < shares @ advantages and shares @ divergences <= limit:
            return better
    return weights


def learn_trust_region(
    problem: Problem,
    basis: Basis,
    actions: ArrayLike,
    starts: ArrayLike,
    *,
    discount: float = 0.99,
    rounds: int = 60,
    episodes: int = 32,
    limit: float = 0.05,
    trace: float = 0.9,
    seed: int = 0,
    **options: Any,
) -> ChoicePolicy:
    """Improve a random policy from fresh episodes of `problem.steps` steps, using the model only to simulate them.

    Args:
        starts: (count, nx). Each episode starts at one of them, drawn at random. The policy learns only from what
            it stumbles on, so where costs are flat until a goal, include starts from which chance gets there.
        limit: The mean KL divergence allowed in a round. Larger is faster and less sure.
        trace: TD(λ)'s λ for the advantages. Larger leans less on the fitted values, and is noisier.
        options: As for `solve_grid`: goal, obstacle, failure and noise. A final cost counts only at a goal.
    """
    transitions = Transitions(problem, actions, discount=discount, **options)
    random = np.random.default_rng(seed)
    starts = learning_starts(transitions, basis.dims, starts, rounds=rounds, episodes=episodes)
    steps = problem.horizon
    require_at_most("Episodes times steps and basis functions", episodes * steps * basis.size, MAX_FEATURES)
    weights, critic, curve = np.zeros((basis.size, len(transitions.actions))), np.zeros(basis.size), []

    def chances(states: Array) -> Array:
        return softmin(basis.features(states) @ weights)

    with progress("Improving the policy", rounds) as report:
        for done in range(rounds):
            new = explore(transitions, chances, random.choice(starts, episodes), steps, random)
            acted, values = new.running[:, :-1], np.zeros(new.running.shape)
            features = basis(new.states[:, :-1][acted])
            values[:, :-1][acted] = features @ critic
            values[:, -1] = new.running[:, -1] * (basis(new.states[:, -1]) @ critic)
            targets = n_step_targets(new.costs, values[:, 1:], discount, steps, trace, centred=True)
            errors = (targets - values[:, :-1])[acted]
            change = least_squares(features, errors, ridge=1e-2)
            critic, advantages = critic + change, errors - features @ change
            weights = trust_region_step(weights, features, new.choices[acted], advantages, limit=limit, damping=0.01)
            curve.append(float(new.costs.sum(axis=1).mean()))
            report(done + 1, f"(an episode costs {curve[-1]:.4g})")
    return ChoicePolicy(Fit(basis, weights), transitions.actions, tuple(curve))
