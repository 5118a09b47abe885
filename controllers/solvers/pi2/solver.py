"""`solve_pi2`: learn a primitive's weights from compiled rollouts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most, unknown
from armloop.controllers.kinds import MAX_SAMPLES
from armloop.controllers.solvers.pi2.primitives import Primitive
from armloop.controllers.solvers.pi2.updates import FORMS
from armloop.dynamics.compiler.rollouts import Rollouts, Trajectories
from armloop.dynamics.problem import Problem, once

EXPLORATIONS = ("active", "constant", "step")


@dataclass(frozen=True)
class Learned:
    """The best `weights` (n, size) seen, their `cost`, and the `curve` of the cost without noise, (updates + 1,)."""

    weights: Array
    cost: float
    curve: Array


def _by_forcing(law: Callable[[Any, Any], Any], x: Any, u: Any, bias: Any) -> Any:
    return law(x, bias + u)


def _by_weights(law: Callable[[Any, Any], Any], x: Any, u: Any, bias: Any, basis: Any, weights: Any) -> Any:
    return law(x, bias + ca.reshape(weights, basis.numel(), -1).T @ basis)


class PrimitiveCost:
    """Tells what a primitive's weights cost on a problem.

    Args:
        spread: For some of the problem's parameters, one row for each case, such as a light and a heavy arm.
            Weights are tried in every case and get the mean cost, so that what is learned forgives them.
    """

    def __init__(
        self,
        problem: Problem,
        x0: ArrayLike,
        primitive: Primitive,
        spread: Mapping[str, ArrayLike] | None = None,
        threads: int = 1,
        dtype: DTypeLike = np.float64,
    ) -> None:
        problem.require_unconstrained()
        if len(primitive.basis) != problem.horizon:
            raise InputError(f"The primitive has {len(primitive.basis)} steps, and the problem {problem.horizon}.")
        self.primitive, self._problem = primitive, problem
        self._threads, self._dtype = threads, np.dtype(dtype)
        self._x0, self._table = checked("x0", x0, problem.system.nx), problem.table()
        cases = {name: np.atleast_1d(rows) for name, rows in (spread or {}).items()}
        self._cases, self._spread = max(map(len, cases.values()), default=1), dict[str, Array]()
        for name, rows in cases.items():
            if name not in problem.parameters:
                raise unknown("parameter", name, problem.parameters)
            width = problem.parameters[name].shape[1]
            self._spread[name] = checked(name, rows.reshape(len(rows), -1), self._cases, width)

    def _rollouts(self, forced: bool) -> Rollouts:
        law, n, size = self.primitive.law, self.primitive.bias.shape[1], self.primitive.basis.shape[1]
        varied = {name: rows.shape[1] for name, rows in self._spread.items()}
        varied |= {} if forced else {"weights": n * size}
        policy = partial(_by_forcing if forced else _by_weights, law)
        shared = {"bias": n, "basis": size}
        build = partial(Rollouts, self._problem, policy, shared=shared, varied=varied, dtype=self._dtype)
        return once(self._problem, ("pi2", law, size, self._dtype, *varied), build)

    def _run(self, samples: Array, forced: bool, keep: list[str]) -> Trajectories:
        repeated = np.repeat(samples.astype(self._dtype), self._cases, axis=0)
        cases = {name: np.tile(rows, (len(samples), 1)) for name, rows in self._spread.items()}
        return self._rollouts(forced).run(
            self._table, self._x0, repeated if forced else None, keep=keep, threads=self._threads,
            bias=self.primitive.bias, basis=self.primitive.basis, weights=repeated.reshape(len(repeated), -1), **cases,
        )  # fmt: skip

    def states(self, weights: Array) -> Array:
        """Return the states (steps + 1, nx) that one set of weights leads to, in the first case."""
        return self._run(weights[None], False, ["states"]).states[0].astype(float)

    def __call__(self, samples: Array, by_step: bool = False, forced: bool = False) -> Array:
        """Return the costs of weights (count, n, size), or of forcings (count, steps, n) if `forced`.

        They are (count, 1); or (count, steps) `by_step`, with the final cost in the last.
        """
        count, result = len(samples), self._run(samples, forced, ["spent"] * by_step)
        totals = np.column_stack([result.spent[:, :-1], result.costs]) if by_step else result.costs[:, None]
        with np.errstate(invalid="ignore"):
            costs = np.diff(totals, axis=1, prepend=0.0) if by_step else totals.astype(float)
            costs = costs.reshape(count, self._cases, -1).mean(axis=1)
        return np.where(np.isnan(costs), np.inf, costs)


def solve_pi2(
    problem: Problem,
    x0: ArrayLike,
    primitive: Primitive,
    weights: ArrayLike | None = None,
    *,
    spread: Mapping[str, ArrayLike] | None = None,
    threads: int = 1,
    dtype: DTypeLike = np.float64,
    **options: Any,
) -> Learned:
    """Learn a primitive's weights (n, size), from `weights` or zero. See `PrimitiveCost` and `improve`."""
    return improve(PrimitiveCost(problem, x0, primitive, spread, threads, dtype), weights, **options)


def improve(
    cost_of: PrimitiveCost,
    weights: ArrayLike | None = None,
    *,
    form: str = "pi2",
    exploration: str = "active",
    samples: int = 15,
    updates: int = 100,
    noise: float = 1.0,
    decay: float = 0.99,
    reuse: int = 0,
    penalty: ArrayLike = 0.0,
    seed: int = 0,
    on_update: Callable[[int, float], None] | None = None,
) -> Learned:
    """Run PI². The result depends on the seed, and not on the number of threads.

    Args:
        form: "pi2" weighs each step by its cost-to-go, and "black-box" each rollout by its whole cost. "cma" adapts
            each joint's covariance. "cmaes" adapts one for all joints and the noise level, and needs no tuning.
        exploration: For "pi2": noise on the "active" weight alone, "constant" over a rollout, or new each "step".
        noise, decay: The noise on the weights at first, and for the first two forms its factor at each update.
        reuse: How many of the best rollouts to carry into the next update; "cmaes" carries none.
        penalty: One number, or one for each joint: each step costs `penalty * |weights|² / 2`.
        on_update: Called with the count and the cost.
    """
    primitive = cost_of.primitive
    (steps, size), n = primitive.basis.shape, primitive.bias.shape[1]
    for what, name, choices in (("form", form, FORMS), ("exploration", exploration, EXPLORATIONS)):
        if name not in choices:
            raise unknown(what, name, choices)
    require_at_most("The number of samples", samples, MAX_SAMPLES)
    if samples < 2 or updates < 0 or reuse < 0 or not (noise > 0 and decay > 0):
        raise InputError("PI² needs at least 2 samples, noise and decay above 0, and no negative count.")
    weights = np.zeros((n, size)) if weights is None else checked("weights", weights, n, size)
    prices = np.full(n, penalty, dtype=float)
    learner = FORMS[form](primitive, weights, noise, decay, reuse, prices, exploration, np.random.default_rng(seed))
    forced, curve, best, least = form == "pi2", np.empty(updates + 1), weights, np.inf
    for count in range(updates + 1):
        weights = learner.weights
        plain = (primitive.basis @ weights.T if forced else weights)[None]  # shares the samples' batch
        tried = learner.sample(samples) if count < updates else plain[:0]
        costs = cost_of(np.concatenate([plain, tried]), learner.by_step, forced)
        curve[count] = costs[0].sum() + steps * learner.price(weights)
        if curve[count] < least:
            best, least = weights, float(curve[count])
        if on_update:
            on_update(count, least)
        if count < updates:
            learner.update(tried, costs[1:])
    if np.isinf(least):
        raise InputError("Every rollout diverges, or its cost is not a number. Give steadier weights, or a smaller dt.")
    return Learned(best, least, curve)
