"""n-step Q-learning with a replay buffer and target weights, on a basis over the state."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import require_at_most
from armloop.common.progress import progress
from armloop.controllers.classic.learning.experience import (
    ChoicePolicy,
    Experience,
    explore,
    learning_starts,
    n_step_targets,
)
from armloop.controllers.solvers.bases import Basis
from armloop.controllers.solvers.dp.transitions import Transitions
from armloop.controllers.solvers.fitting import MAX_FEATURES, Fit
from armloop.dynamics.problem import Problem

REFRESHES = 5  # of the target weights, for each batch: they share its matrix inverses, the dear part


def learn_q(
    problem: Problem,
    basis: Basis,
    actions: ArrayLike,
    starts: ArrayLike,
    *,
    discount: float = 0.99,
    rounds: int = 60,
    episodes: int = 16,
    n: int = 8,
    exploration: float = 0.1,
    memory: int = 256,
    caution: float = 0.1,
    seed: int = 0,
    **options: Any,
) -> ChoicePolicy:
    """Learn each action's cost-to-go from episodes of `problem.steps` steps, using the model only to simulate them.

    Each round adds episodes to the buffer and draws a batch from it. Targets come from frozen weights, and look
    ahead `n` steps or to the first action that those weights would not have chosen. The scores start at zero, which
    is optimistic about positive costs: with a local basis, that draws the learner to states it has not seen.
    The weights keep wandering, so the result is their mean over the second half of the rounds.

    Args:
        starts: (count, nx). Each episode starts at one of them, drawn at random.
        episodes: New ones a round. A batch is twice as many.
        exploration: The chance of a random action.
        memory: Episodes that the buffer keeps.
        caution: The ridge that holds each fit near the target weights. Larger is slower and steadier.
        options: As for `solve_grid`: goal, obstacle, failure and noise. A final cost counts only at a goal.
    """
    transitions = Transitions(problem, actions, discount=discount, **options)
    random = np.random.default_rng(seed)
    starts = learning_starts(transitions, basis.dims, starts, rounds=rounds, episodes=episodes, n=n, memory=memory)
    require_at_most(
        "Episodes times steps and basis functions", 2 * episodes * problem.horizon * basis.size, MAX_FEATURES
    )
    count = len(transitions.actions)
    weights, curve, buffer = np.zeros((basis.size, count)), [], None
    settled = weights.copy()

    def chances(states: Array) -> Array:
        scores = basis.features(states) @ weights
        best = scores == scores.min(axis=1, keepdims=True)
        return exploration / count + (1 - exploration) * best / best.sum(axis=1, keepdims=True)

    with progress("Q-learning", rounds) as report:
        for done in range(rounds):
            new = explore(transitions, chances, random.choice(starts, episodes), problem.horizon, random)
            buffer = (new if buffer is None else new + buffer)[:memory]
            batch = buffer[random.permutation(len(buffer.costs))[: 2 * episodes]]
            weights = _refit(basis, weights, batch, discount, n, caution)
            settled += (weights - settled) / max(1, done + 1 - rounds // 2)
            curve.append(float(new.costs.sum(axis=1).mean()))
            report(done + 1, f"(an episode costs {curve[-1]:.4g})")
    return ChoicePolicy(Fit(basis, settled), transitions.actions, tuple(curve))


def _refit(basis: Basis, weights: Array, batch: Experience, discount: float, n: int, caution: float) -> Array:
    features, scores = basis(batch.states[batch.running]), np.zeros((*batch.running.shape, weights.shape[1]))
    choices = np.pad(batch.choices, [(0, 0), (0, 1)], constant_values=-1)
    taken = [batch.running & (choices == action) for action in range(weights.shape[1])]
    designs = [features[mask[batch.running]] for mask in taken]
    inverses = [np.linalg.inv(design.T @ design + caution * np.eye(basis.size)) for design in designs]
    for _ in range(REFRESHES):
        scores[batch.running] = features @ weights
        values, chosen = scores.min(axis=2), np.take_along_axis(scores, choices[..., None], axis=2)[..., 0]
        targets = n_step_targets(batch.costs, values[:, 1:], discount, n, (chosen == values)[:, :-1], centred=True)
        errors = targets - chosen[:, :-1]
        changes = [
            inverse @ (errors[mask[:, :-1]] @ design)
            for inverse, design, mask in zip(inverses, designs, taken, strict=True)
        ]
        weights = weights + np.column_stack(changes)
    return weights
