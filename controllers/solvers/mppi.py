"""Model-predictive path integral control (Williams and others, 2017), with smooth noise."""

import dataclasses
from functools import partial
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armloop.common.arrays import Array, checked, for_each, whole
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.controllers.kinds import MAX_SAMPLES, MAX_THREADS
from armloop.controllers.solvers.multipliers import FEASIBLE
from armloop.controllers.solvers.plan import Plan, as_plan, feedback_sizes, follow
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import PENALTY, Problem, once

MAX_BUMPS = 100  # each is compiled into the rollout

# Multiples of the weighted mean to try. With the best sample they make eight, which fill the widest vector.
_STRETCHES = np.array([0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0])[:, None]
_LEAST_SCALE = 1e-3  # of the noise, so that it can grow back within some twenty updates
_STIFFER, _SOFTER, _MOST_PENALTY = 1.5, 0.95, 1e4 * PENALTY  # an update after a violation, and after none; by trial


def temperature_for(costs: Array, effective: float) -> float:
    """Return the temperature at which the weights of these finite costs have this effective sample size."""
    regrets = costs.astype(float) - costs.min()
    effective = min(effective, 0.9 * len(regrets))
    if np.count_nonzero(regrets == 0) >= effective:
        return 0.0
    guess = np.log(np.partition(regrets, int(effective))[int(effective)])
    low, high = guess - 50, np.log(regrets.max()) + 5
    for _ in range(60):  # Newton's method on logarithms, kept inside a shrinking bracket
        scaled = regrets * np.exp(-guess)
        weights = np.exp(-scaled)
        squares = weights * weights
        total, total_squares = weights.sum(), squares.sum()
        excess = np.log(total**2 / total_squares / effective)
        if abs(excess) < 1e-8:
            break
        low, high = (low, guess) if excess > 0 else (guess, high)
        guess -= excess / max(2 * (weights @ scaled / total - squares @ scaled / total_squares), 1e-12)
        guess = guess if low < guess < high else (low + high) / 2
    return float(np.exp(guess))


def sample_weights(costs: Array, effective: float) -> Array:
    """Return weights that sum to 1 and have this effective sample size. A cost that is not finite gets none."""
    finite, weights = np.isfinite(costs), np.zeros(len(costs))
    if finite.any():
        regrets = costs[finite].astype(float) - costs[finite].min()
        temperature = temperature_for(costs[finite], effective)
        weights[finite] = np.exp(-regrets / temperature) if temperature else regrets == 0
        weights /= weights.sum()
    return weights


def smooth_bumps(steps: int, count: int) -> Array:
    """Return (steps, count) overlapping raised cosines that sum to 1: the shapes of the noise."""
    distance = np.linspace(0, count - 1, steps)[:, None] - np.arange(count)
    return np.where(np.abs(distance) < 1, (1 + np.cos(np.pi * distance)) / 2, 0.0)


def _perturbed(x: Any, u: Any, nominal: Any, path: Any, gain: Any, bumps: Any, spread: Any, _heights: Any) -> Any:
    nu = nominal.numel()
    noise = spread.reshape((nu, nu)).T @ (ca.reshape(_heights, nu, bumps.numel()) @ bumps)
    return follow(x, nominal + noise, path, gain)


class Mppi:
    """Improves a plan by sampling. Between updates it keeps only its random state and a few scales.

    Constraints are penalties, whose weight grows while they are passed. The plan's `violation` says what is left.

    Args:
        samples: Rollouts an update, in mirrored pairs.
        bumps: How many overlapping bumps make up each control's noise. More can shape finer detail.
        effective: The effective sample size that sets the temperature, as a share of `samples`.
        adaptive: The noise shrinks while few samples do better. That would end the search where the cost is flat.
    """

    def __init__(
        self,
        problem: Problem,
        samples: int = 1024,
        bumps: int = 6,
        effective: float = 0.1,
        seed: int = 0,
        threads: int = 1,
        dtype: DTypeLike = np.float32,
        adaptive: bool = True,
    ) -> None:
        samples = whole("The number of samples", samples, 2, MAX_SAMPLES)
        bumps, threads = whole("The number of bumps", bumps, 1, MAX_BUMPS), whole("threads", threads, 1, MAX_THREADS)
        if not 0 < checked("effective", effective) <= 1:
            raise InputError(f"effective is {effective}, and must be a share of the samples: above 0 and at most 1.")
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise InputError(f"dtype is {np.dtype(dtype)}, and must be float32 or float64.")
        problem, nu, self._penalty = problem.penalized(), problem.system.nu, PENALTY
        shared, varied = feedback_sizes(problem) | {"bumps": bumps, "spread": nu * nu}, {"_heights": nu * bumps}
        build = partial(Rollouts, problem, _perturbed, shared=shared, varied=varied, dtype=dtype)
        self._rollouts = once(problem, ("mppi", bumps, np.dtype(dtype)), build)
        self._shape, self._bumps, self._effective = (samples // 2, nu * bumps), bumps, effective * samples
        self._random, self._threads, self._scale = np.random.default_rng(whole("seed", seed, 0, 2**128)), threads, 1.0
        self._least_scale = _LEAST_SCALE if adaptive else 1.0

    def update(self, problem: Problem, x0: Array, plan: Plan, spread: Array) -> Plan:
        """Return a plan from `x0` that costs no more than following `plan`, whose gains stabilise the samples.

        Args:
            spread: (nu, nu) or (steps, nu, nu): turns unit noise into the largest noise to try on the controls.

        The report counts the samples that `diverged` and those with an `undefined` cost, and `usable` ones.
        """
        table, rollouts = problem.penalized(self._penalty).table(), self._rollouts
        shared: dict[str, Any] = plan.feedback() | {
            "bumps": smooth_bumps(problem.horizon, self._bumps),
            "spread": spread.reshape(*spread.shape[:-2], -1),
        }
        half = self._scale * self._random.standard_normal(self._shape, np.float32)
        heights = np.vstack([half, -half])
        tried = rollouts.run(table, x0, threads=self._threads, _heights=heights, **shared)
        diverged = ~np.isfinite(tried.ends @ np.ones(len(x0), rollouts.dtype))
        costs = np.where(diverged | ~np.isfinite(tried.costs), np.inf, tried.costs)
        usable, lost = int(np.isfinite(costs).sum()), int(diverged.sum())
        report = {"usable": usable, "diverged": lost, "undefined": len(costs) - usable - lost}
        # Spare lanes try the weighted mean at several lengths, beside no change and the best sample.
        mean = sample_weights(costs, self._effective).astype(np.float32) @ heights
        choices = np.vstack([_STRETCHES * mean, heights[costs.argmin()]])
        final = rollouts.run(table, x0, keep=("states", "controls"), _heights=choices, **shared)
        scores = np.where(np.isfinite(final.costs + final.ends.sum(axis=1)), final.costs, np.inf)
        best = scores.argmin()
        if not usable or np.isinf(scores[best]):
            return dataclasses.replace(plan, cost=np.inf, iterations=1, report=report)
        # Noise is about the right size when a fifth of the samples do better.
        self._scale *= 1.3 if np.count_nonzero(costs < scores[0]) > len(costs) / 5 else 0.8
        self._scale = min(1.0, max(self._least_scale, self._scale))
        states, controls = final.states[best].astype(float), final.controls[best].astype(float)
        excess = np.maximum(problem.constraint_values(states, controls, table), 0.0)
        cost = float(scores[best] - problem.system.dt / 2 * np.square(self._penalty * excess).sum())
        change = _STIFFER if excess[1:].max(initial=0.0) > FEASIBLE else _SOFTER
        self._penalty = min(max(change * self._penalty, PENALTY), _MOST_PENALTY)
        return Plan(states, controls, plan.gains, cost, 1, report, float(excess.max(initial=0.0)))


def solve_mppi(
    problem: Problem,
    x0: ArrayLike,
    controls: Plan | ArrayLike | None = None,
    *,
    noise: ArrayLike = 1.0,
    iterations: int = 50,
    **options: Any,
) -> Plan:
    """Return the plan after `iterations` updates. `noise` is each control's largest standard deviation.

    `controls` is the first guess, as for `solve_ilqr`; `options` are those of `Mppi`.
    """
    start, plan = checked("x0", x0, problem.system.nx), as_plan(problem, controls)
    spread, iterations = for_each("noise", noise, problem.system.nu), whole("iterations", iterations, 1, 10**9)
    if not (np.isfinite(spread).all() and spread.min() >= 0 and spread.any()):
        raise InputError(f"noise is {noise!r}. It must be finite and not negative, and above 0 for some control.")
    sampler = Mppi(problem, **options)
    for _ in range(iterations):
        plan = sampler.update(problem, start, plan, np.diag(spread))
    if plan.violation > FEASIBLE:
        log.warning("MPPI only penalises constraints, and passes one by %.2g. solve_ilqr holds them.", plan.violation)
    return dataclasses.replace(plan, iterations=iterations)
