"""The path integral by the variational method, which minimises KL(approximation || paths).

A Gaussian approximation always has mass inside a hard wall. As walls harden it shrinks onto the cheapest
noise-free path, which `NoiseFree` finds. `MeanField` keeps some spread by cutting each step's Gaussian at the walls.
Both follow the one best route, and cost O(walled steps³).
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.classic.path_integrals.estimator import Estimate, PathIntegral
from armloop.controllers.classic.path_integrals.paths import PathProblem
from armloop.controllers.classic.path_integrals.truncated import truncate_each

MAX_NOISES = 2_000  # a dense matrix of this size is factored at every step


@dataclass(frozen=True)
class _Future:
    """The paths after one step, weighted by their costs but with no walls yet, given `y = [x, 1]`.

    The first noise is `noise @ y + noise_spread @ e` and the walled numbers are `mean @ y + spread @ e`, for one
    standard normal e. The best path's log weight is `y @ best @ y`, and the integral adds `log_volume`.
    """

    walls: Array
    mean: Array
    spread: Array
    noise: Array
    noise_spread: Array
    best: Array
    log_volume: float

    @cached_property
    def free(self) -> Array:
        """Which walled numbers the noise has reached."""
        return np.count_nonzero(self.spread, axis=1) > 0

    @cached_property
    def precision(self) -> tuple[Array, float]:
        """Their inverse covariance, and the log of its determinant."""
        spread = self.spread[self.free]
        if len(spread) and np.linalg.matrix_rank(spread) < len(spread):
            raise InputError("Mean field needs noise that moves every wall's coordinate freely. Use another estimator.")
        inverse = np.linalg.pinv(spread)
        return inverse.T @ inverse, float(np.linalg.slogdet(inverse.T @ inverse)[1])


def _future(paths: PathProblem, start: int) -> _Future:
    known, noises = paths.nx + 1, (paths.steps - start) * paths.nu
    state, rows = np.eye(paths.nx, known + noises), []  # each a linear function of [x, 1, every noise]
    for k in range(start, paths.steps):
        state = paths.dynamics[k] @ state
        state[:, known - 1] += paths.offsets[k]
        state[:, known + (k - start) * paths.nu :][:, : paths.nu] = paths.spread[k]
        rows.append(paths.directions[paths.first[k + 1] : paths.first[k + 2]] @ state)
    z, factors = np.concatenate(rows), np.arange(paths.first[start + 1], len(paths.hard))
    pull = np.outer(paths.pull[factors] @ z, np.arange(known + noises) == known - 1)
    energy = (z.T * paths.precision[factors]) @ z - pull - pull.T
    root = np.linalg.cholesky(energy[known:, known:] + np.eye(noises))
    spread = solve_triangular(root, np.eye(noises), lower=True).T
    noise = -spread @ (spread.T @ energy[known:, :known])
    best = -(energy[:known, :known] + energy[:known, known:] @ noise) / 2
    walls, z = factors[paths.hard[factors]], z[paths.hard[factors]]
    mean, log_volume = z[:, :known] + z[:, known:] @ noise, -float(np.log(root.diagonal()).sum())
    first_noise, first_spread = noise[: paths.nu].copy(), spread[: paths.nu].copy()
    return _Future(walls, mean, z[:, known:] @ spread, first_noise, first_spread, best, log_volume)


class _Variational(PathIntegral):
    def __init__(self, paths: PathProblem) -> None:
        super().__init__(paths)
        require_at_most("The number of steps times controls", paths.steps * paths.nu, MAX_NOISES)
        self._latest = 0, _future(paths, 0)

    @abstractmethod
    def _fit(self, future: _Future, low: Array, high: Array) -> tuple[Array, float, bool] | None:
        """Given the room about the free numbers' means: the mean of e, the log weight, and whether it settled."""

    def _integrate(self, x: Array, step: int) -> Estimate:
        if self._latest[0] != step:
            self._latest = step, _future(self.paths, step)
        future, y = self._latest[1], np.append(x, 1.0)
        mean = future.mean @ y

        def through(low: Array, high: Array) -> Estimate:
            low, high, free = low[future.walls] - mean, high[future.walls] - mean, future.free
            if not np.where(free, low < high, (low <= 0) & (high >= 0)).all():
                return self._no_path()
            if (fit := self._fit(future, low[free], high[free])) is None:
                return self._no_path()
            return Estimate(future.noise @ y + future.noise_spread @ fit[0], y @ future.best @ y + fit[1], fit[2])

        return max(self._routes(step, through), key=lambda route: route.log_z)


class NoiseFree(_Variational):
    """The cheapest path with the noise ignored. It grazes the walls; `log_z` is minus its cost over the temperature."""

    def _fit(self, future: _Future, low: Array, high: Array) -> tuple[Array, float, bool] | None:
        spread, floors = future.spread[future.free], np.concatenate([low, -high])
        if (floors <= 0).all():
            return np.zeros(spread.shape[1]), 0.0, True
        # The shortest e with G e >= h, by way of non-negative least squares (Lawson and Hanson).
        system = np.column_stack([np.concatenate([spread, -spread]), floors])[np.isfinite(floors)].T
        target = np.eye(1, len(system), len(system) - 1)[0]
        weights, distance = nnls(system, target)
        if distance < 1e-9:
            return None
        e = system[:-1] @ weights / distance**2
        return e, -e @ e / 2, True


class MeanField(_Variational):
    """Treats the walled steps as independent. Its `log_z` is a true lower bound, and a loose one."""

    def _fit(self, future: _Future, low: Array, high: Array) -> tuple[Array, float, bool]:
        precision, log_determinant = future.precision
        variances, eye = 1 / precision.diagonal(), np.eye(len(low))
        coupling = eye - variances[:, None] * precision  # each step's centre, given the others' means
        centres, size = np.zeros(len(low)), 1.0

        def mismatch(centres: Array) -> tuple[Array, Array]:
            moments = truncate_each(centres, variances, low, high)
            return moments, coupling @ moments[1] - centres

        moments, gap = mismatch(centres)
        for _ in range(200):  # Newton's method: sweeping the steps in turn would take about steps² sweeps
            if settled := bool(gap**2 @ precision.diagonal() < 1e-20):
                break
            trial = centres + size * np.linalg.solve(eye - coupling * moments[2] / variances, gap)
            tried = mismatch(trial)
            if tried[1] @ tried[1] < gap @ gap:
                centres, (moments, gap), size = trial, tried, min(1.0, 2 * size)
            else:
                size /= 4
        log_mass, means, _ = moments
        pulls = precision @ means
        entropy = log_mass.sum() + (np.log(variances) + (means - centres) ** 2 / variances).sum() / 2
        bound = future.log_volume + entropy + (log_determinant - means @ pulls) / 2
        return pulls @ future.spread[future.free], bound, settled and math.isfinite(bound)
