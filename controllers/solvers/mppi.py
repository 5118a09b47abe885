"""Model-predictive path integral control (Williams and others, 2017), with smooth noise."""

import dataclasses
from functools import partial
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armloop.common.arrays import Array, checked, for_each
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.kinds import MAX_SAMPLES
from armloop.controllers.solvers.plan import Plan, as_plan, feedback_sizes, follow
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import Problem, once

MAX_BUMPS = 100  # each is compiled into the rollout

# Multiples of the weighted mean to try. With the best sample they make eight, which fill the widest vector.
_STRETCHES = np.array([0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0])[:, None]
_LEAST_SCALE = 1e-3  # of the noise, so that it can grow back within some twenty updates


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
    """Improves a plan by sampling. Between updates it keeps only its random state and the scale of its noise.

    Args:
        samples: Rollouts an update, in mirrored pairs.
        bumps: How many overlapping bumps make up each control's noise. More can shape finer detail.
        effective: The effective sample size that sets the temperature, as a share of `samples`.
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
    ) -> None:
        require_at_most("The number of samples", samples, MAX_SAMPLES)
        require_at_most("The number of bumps", bumps, MAX_BUMPS)
        if samples < 2 or bumps < 1 or not 0 < effective <= 1:
            raise InputError("MPPI needs at least 2 samples, at least 1 bump, and `effective` between 0 and 1.")
        nu = problem.system.nu
        shared, varied = feedback_sizes(problem) | {"bumps": bumps, "spread": nu * nu}, {"_heights": nu * bumps}
        build = partial(Rollouts, problem, _perturbed, shared=shared, varied=varied, dtype=dtype)
        self._rollouts = once(problem, ("mppi", bumps, np.dtype(dtype)), build)
        self._shape, self._bumps, self._effective = (samples // 2, nu * bumps), bumps, effective * samples
        self._random, self._threads, self._scale = np.random.default_rng(seed), threads, 1.0

    def update(self, problem: Problem, x0: Array, plan: Plan, spread: Array) -> Plan:
        """Return a plan from `x0` that costs no more than following `plan`, whose gains stabilise the samples.

        Args:
            spread: (nu, nu) or (steps, nu, nu): turns unit noise into the largest noise to try on the controls.

        The report counts the samples that `diverged` and those with an `undefined` cost, and `usable` ones.
        """
        table, rollouts = problem.table(), self._rollouts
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
        self._scale = min(1.0, max(_LEAST_SCALE, self._scale))
        states, controls = final.states[best].astype(float), final.controls[best].astype(float)
        return Plan(states, controls, plan.gains, float(scores[best]), 1, report)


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
    sampler, spread = Mppi(problem, **options), np.diag(for_each("noise", noise, problem.system.nu))
    for _ in range(iterations):
        plan = sampler.update(problem, start, plan, spread)
    return dataclasses.replace(plan, iterations=iterations)
