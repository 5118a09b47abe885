"""The path integral by sampling paths, and weighing each by its cost."""

import math

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.jit import jit
from armloop.controllers.classic.path_integrals.estimator import Estimate, PathIntegral
from armloop.controllers.classic.path_integrals.paths import PathProblem

BLOCK = 512  # paths advanced together: enough to fill vectors, few enough to stay in the first cache


class MonteCarlo(PathIntegral):
    """Weighs `samples` fresh paths for each estimate. A path is dropped at the first wall it touches.

    The control's standard error is about `sqrt(noise / (dt * effective_samples))`.

    Args:
        guide: Controls (steps, nu) to sample around. The weights undo the bias, and more paths survive.
    """

    def __init__(self, paths: PathProblem, samples: int, *, guide: ArrayLike | None = None, seed: int = 0) -> None:
        super().__init__(paths)
        if not samples >= 1:
            raise InputError(f"samples is {samples}, and must be at least 1.")
        self._samples, self._random = int(samples), np.random.default_rng(seed)
        guide = paths.rest if guide is None else checked("guide", guide, paths.steps, paths.nu)
        self._guide = np.linalg.solve(paths.scale, (guide - paths.rest)[..., None])[..., 0]

    def _integrate(self, x: Array, step: int) -> Estimate:
        paths, noise = self.paths, np.zeros(self.paths.nu)
        chain = paths.dynamics, paths.offsets, paths.spread, paths.first, paths.directions
        factors = paths.hard, paths.precision, paths.pull, paths.openings
        top, total, squares = _sample(*chain, *factors, self._guide, x, step, self._samples, self._random, noise)
        if not total:
            return Estimate(noise, -math.inf, converged=False, effective_samples=0.0)
        return Estimate(noise / total, top + math.log(total / self._samples), True, total**2 / squares)


@jit(vectorize=True)
def _sample(
    dynamics: Array,
    offsets: Array,
    spread: Array,
    first: Array,
    directions: Array,
    hard: Array,
    precision: Array,
    pull: Array,
    openings: Array,
    guide: Array,
    start_state: Array,
    start: int,
    samples: int,
    random: np.random.Generator,
    noise: Array,
) -> tuple[float, float, float]:
    """Return the top log weight, and relative to it the sums of the weights and of their squares.

    Adds the weighted first noise to `noise`.
    """
    steps, n = offsets.shape
    x, following = np.empty((n, BLOCK)), np.empty((n, BLOCK))
    kick, first_kicks = np.empty(BLOCK), np.empty((len(noise), BLOCK))
    log_weight, z, inside = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    origin = np.empty(BLOCK, np.uint64)
    top, total, squares = -math.inf, 0.0, 0.0
    for done in range(0, samples, BLOCK):
        alive = min(BLOCK, samples - done)
        for p in range(alive):
            log_weight[p], origin[p] = 0.0, p
            for i in range(n):
                x[i, p] = start_state[i]
        for k in range(start, steps):
            for i in range(n):
                following[i].fill(offsets[k, i])
                for j in range(n):
                    _add(following[i], dynamics[k, i, j], x[j], alive)
            x, following = following, x
            for channel in range(len(noise)):
                shift = guide[k, channel]
                for p in range(alive):
                    kick[p] = random.standard_normal() + shift
                for p in range(alive):
                    log_weight[p] += shift * (shift / 2 - kick[p])
                for i in range(n):
                    _add(x[i], spread[k, i, channel], kick, alive)
                for p in range(alive if k == start else 0):
                    first_kicks[channel, p] = kick[p]
            for f in range(first[k + 1], first[k + 2]):
                z.fill(0.0)
                for i in range(n):
                    _add(z, directions[f, i], x[i], alive)
                if not hard[f]:
                    for p in range(alive):
                        log_weight[p] += z[p] * (pull[f] - precision[f] * z[p] / 2)
                    continue
                inside.fill(0.0)
                for opening in range(openings.shape[1]):
                    low, high = openings[f, opening, 0], openings[f, opening, 1]
                    for p in range(alive):
                        inside[p] += (low <= z[p]) & (z[p] <= high)
                for p in range(alive - 1, -1, -1):
                    if not inside[p]:  # the last living path takes its place
                        alive -= 1
                        log_weight[p], origin[p] = log_weight[alive], origin[alive]
                        for i in range(n):
                            x[i, p] = x[i, alive]
            if not alive:
                break
        for p in range(alive):
            if log_weight[p] > top:
                fade, top = math.exp(top - log_weight[p]), log_weight[p]
                total, squares = total * fade, squares * fade * fade
                for channel in range(len(noise)):
                    noise[channel] *= fade
            weight = math.exp(log_weight[p] - top)
            total, squares = total + weight, squares + weight * weight
            for channel in range(len(noise)):
                noise[channel] += weight * first_kicks[channel, origin[p]]
    return top, total, squares


@jit
def _add(target: Array, factor: float, source: Array, count: int) -> None:
    for p in range(count):
        target[p] += factor * source[p]
