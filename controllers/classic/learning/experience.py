"""Episodes on a `Problem` under a policy that chooses among actions, and the returns that learners fit to."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.solvers.dp.transitions import Transitions
from armloop.controllers.solvers.fitting import Fit


@dataclass(frozen=True)
class ChoicePolicy:
    """Chooses among `actions` (count, nu) by the `scores` that a basis gives them; the lowest is the best.

    Attributes:
        curve: The mean cost of an episode in each round of learning, exploration included.
    """

    scores: Fit
    actions: Array
    curve: tuple[float, ...] = ()

    def action(self, x: ArrayLike) -> Array:
        """Return the best action at `x`, (nx,) or (n, nx)."""
        return self.actions[self.scores.at(np.asarray(x, dtype=float)).argmin(axis=-1)]

    def chances(self, states: ArrayLike) -> Array:
        """Return the probabilities (n, count), in proportion to `exp(-score)`, at `states` (n, nx)."""
        return softmin(self.scores(states))


def softmin(scores: Array) -> Array:
    """Return probabilities along the last axis, in proportion to `exp(-scores)`."""
    weights = np.exp(scores.min(axis=-1, keepdims=True) - scores)
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Experience:
    """Episodes of equal length. After a true ending the state stands still and costs nothing.

    Attributes:
        states: (episodes, steps + 1, nx).
        running: (episodes, steps + 1): whether the episode had not yet ended. A time limit is no ending.
        choices, costs: (episodes, steps): each action's index, and its cost.
    """

    states: Array
    running: Array
    choices: Array
    costs: Array

    def __getitem__(self, episodes: Array | slice) -> "Experience":
        return Experience(*(getattr(self, part.name)[episodes] for part in fields(self)))

    def __add__(self, other: "Experience") -> "Experience":
        return Experience(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


def explore(
    transitions: Transitions, chances: Callable[[Array], Array], starts: Array, steps: int, random: np.random.Generator
) -> Experience:
    """Run one episode from each of `starts`, side by side, drawing actions by `chances(states)`."""
    count = len(starts)
    states, running = np.repeat(starts[:, None], steps + 1, axis=1), np.zeros((count, steps + 1), dtype=bool)
    choices, costs, running[:, 0] = np.zeros((count, steps), dtype=int), np.zeros((count, steps)), True
    for step in range(steps):
        live, states[:, step + 1] = np.flatnonzero(running[:, step]), states[:, step]
        if len(live):
            x = states[live, step]
            drawn = (chances(x).cumsum(axis=1)[:, :-1] < random.random((len(live), 1))).sum(axis=1)
            outcome = transitions.sample(x, transitions.actions[drawn], random)
            choices[live, step] = drawn
            costs[live, step], states[live, step + 1], running[live, step + 1] = outcome
    return Experience(states, running, choices, costs)


def learning_starts(transitions: Transitions, dims: int, starts: ArrayLike, **counts: int) -> Array:
    """Check what every learner is given, and return the start states (n, nx)."""
    transitions.require_stationary()
    if dims != transitions.problem.system.nx:
        raise InputError(f"The basis is over {dims} coordinates, and the system has {transitions.problem.system.nx}.")
    for name, count in counts.items():
        if not count >= 1:
            raise InputError(f"{name} is {count}, and must be at least 1.")
    return checked("starts", starts, None, dims)


def n_step_targets(
    costs: ArrayLike, following: ArrayLike, discount: float, n: int, ratios: ArrayLike = 1.0, *, centred: bool = False
) -> Array:
    """Return each step's discounted cost over `n` steps (fewer near the end), plus the value of what follows.

    Args:
        costs: (..., steps). Rewards work alike.
        following: (..., steps): the value of the state after each step; 0 after a true ending.
        ratios: (..., steps): each action's probability under the policy to be valued, over that under the policy
            that acted. They weigh all that comes after the first action, the value at the end included.
        centred: Fill what a ratio leaves, `1 - ratio`, with the state's value. The mean stays and the spread
            shrinks. A ratio of 0 then cuts the look ahead, and a constant ratio λ gives TD(λ).
    """
    costs, following = np.asarray(costs, dtype=float), np.asarray(following, dtype=float)
    if costs.shape != following.shape or n < 1:
        raise InputError("costs and following need one shape, and n must be at least 1.")
    later = np.broadcast_to(ratios, costs.shape)[..., 1:]
    targets = costs + discount * following
    own = costs[..., :-1] + centred * discount * (1 - later) * following[..., :-1]
    for _ in range(min(n, costs.shape[-1]) - 1):
        targets[..., :-1] = own + discount * later * targets[..., 1:]
    return targets
