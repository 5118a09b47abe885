"""The path integral by expectation propagation (Mensink, Verbeek and Kappen, ECAI 2010).

Each wall's indicator is replaced by a Gaussian factor `exp(-precision z² / 2 + pull z)`, tuned so that the path's
mean and variance there are those that the real wall would give. A sweep costs O(steps nx³). It inverts neither the
noise nor a covariance, so the noise may reach some coordinates only through others.
"""

import math

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.controllers.classic.path_integrals.estimator import NEGLIGIBLE, Estimate, PathIntegral
from armloop.controllers.classic.path_integrals.paths import PathProblem
from armloop.controllers.classic.path_integrals.truncated import truncated_moments

MAX_SWEEPS = 200  # EP need not converge; after these the estimate says that it has not


class ExpectationPropagation(PathIntegral):
    """Needs no samples, and is exact for one wall at one step. Walls with several openings are summed route by route.

    Args:
        tolerance: Sweeps end when no mean would move by this many deviations, nor a variance by this part.
    """

    def __init__(self, paths: PathProblem, tolerance: float = 1e-6) -> None:
        super().__init__(paths)
        self._tolerance = float(tolerance)
        self._chain = paths.dynamics, paths.offsets, paths.spread, paths.first, paths.directions
        self._factors = paths.hard, paths.precision, paths.pull

    def _integrate(self, x: Array, step: int) -> Estimate:
        state = tuple(x.tolist())  # its length is part of its type, so Numba unrolls the loops over it

        def through(low: Array, high: Array) -> Estimate:
            noise = np.zeros(self.paths.nu)
            result = _propagate(*self._chain, *self._factors, low, high, state, step, self._tolerance, noise)
            return Estimate(noise, *result)

        routes = self._routes(step, through)
        if len(routes) == 1:
            return routes[0]
        best = max(route.log_z for route in routes)
        shares = np.exp([route.log_z - best for route in routes])
        noise = shares.dot([route.control for route in routes]) / shares.sum()
        converged = all(route.converged or route.log_z < best - NEGLIGIBLE for route in routes)
        return Estimate(noise, best + math.log(shares.sum()), converged)


@jit(vectorize=True)
def _propagate(
    dynamics: Array,
    offsets: Array,
    spread: Array,
    first: Array,
    directions: Array,
    hard: Array,
    cost_precision: Array,
    cost_pull: Array,
    low: Array,
    high: Array,
    x: tuple[float, ...],
    start: int,
    tolerance: float,
    noise: Array,
) -> tuple[float, bool]:
    """Return log Z and whether the sweeps settled, and set `noise` to the mean first noise.

    Gaussians are held with the state extended by a constant 1. A message `exp(-y'Jy / 2)` is then one symmetric
    matrix J, and the covariance and mean are the rows of one matrix.
    """
    steps, n = len(offsets), len(x)
    precision, pull = cost_precision.copy(), cost_pull.copy()
    messages = np.empty((len(hard), n + 1, n + 1))  # what follows each factor
    message, moments, scratch = np.empty((n + 1, n + 1)), np.empty((n + 1, n)), np.empty((n + 1, n + 1))
    vector = np.empty(n + 1)
    damping, residual, correction = 1.0, math.inf, 0.0
    for sweep in range(MAX_SWEEPS + 1):
        last = residual < tolerance or sweep == MAX_SWEEPS
        log_z = 0.0
        message.fill(0.0)
        for k in range(steps - 1, start - 1, -1):
            for f in range(first[k + 2] - 1, first[k + 1] - 1, -1):
                for i in range(n + 1):
                    for j in range(n + 1):
                        messages[f, i, j] = message[i, j]
                for i in range(n):
                    for j in range(n):
                        message[i, j] += precision[f] * directions[f, i] * directions[f, j]
                    message[n, i] = message[i, n] = message[i, n] - pull[f] * directions[f, i]
            for channel in range(len(noise)):  # integrate the noise out, one channel at a time
                total = 1.0
                for i in range(n + 1):
                    value = 0.0
                    for j in range(n):
                        value += message[i, j] * spread[k, j, channel]
                    vector[i] = value
                for i in range(n):
                    total += vector[i] * spread[k, i, channel]
                for i in range(n + 1):
                    value = vector[i] / total
                    for j in range(n + 1):
                        message[i, j] -= value * vector[j]
                if last:
                    log_z -= math.log(total) / 2
            if k == start:
                break
            for _ in range(2):  # J <- T'JT for the step T, as two products that each transpose
                for i in range(n + 1):
                    value = message[i, n]
                    for m in range(n):
                        value += message[i, m] * offsets[k, m]
                    scratch[n, i] = value
                    for j in range(n):
                        value = 0.0
                        for m in range(n):
                            value += message[i, m] * dynamics[k, m, j]
                        scratch[j, i] = value
                for i in range(n + 1):
                    for j in range(n + 1):
                        message[i, j] = scratch[i, j]
        if last:
            break

        previous, residual, correction = residual, 0.0, 0.0
        moments.fill(0.0)
        for i in range(n):
            moments[n, i] = x[i]
        for k in range(start, steps):
            _predict(n, dynamics, offsets, spread, k, moments, scratch)
            for f in range(first[k + 1], first[k + 2]):
                if hard[f]:
                    mean, variance = _cavity(n, messages, directions, f, moments, scratch)
                    if variance <= 0:  # no noise has reached this coordinate yet
                        if not low[f] <= mean <= high[f]:
                            return -math.inf, False
                        continue
                    if not low[f] < high[f]:
                        return -math.inf, False
                    log_mass, cut_mean, cut_variance = truncated_moments(mean, variance, low[f], high[f])
                    shrink = 1 / (1 + precision[f] * variance)
                    moved = abs((mean + variance * pull[f]) * shrink - cut_mean) / math.sqrt(cut_variance)
                    residual = max(residual, max(moved, abs(variance * shrink / cut_variance - 1)))
                    precision[f] += damping * (1 / cut_variance - 1 / variance - precision[f])
                    pull[f] += damping * (cut_mean / cut_variance - mean / variance - pull[f])
                    if residual < tolerance or sweep == MAX_SWEEPS - 1:  # the wall's mass over its stand-in's
                        total = 1 + precision[f] * variance
                        exponent = pull[f] * (pull[f] * variance + 2 * mean) - precision[f] * mean * mean
                        correction += log_mass + math.log(total) / 2 - exponent / (2 * total)
                _absorb(n, directions, f, precision[f], pull[f], moments, vector)
        if residual > previous and sweep > 2:
            damping = max(damping / 2, 0.25)

    for i in range(n):
        vector[i] = offsets[start, i]
        for j in range(n):
            vector[i] += dynamics[start, i, j] * x[j]
    vector[n] = 1.0
    for i in range(n + 1):
        gradient = 0.0
        for j in range(n + 1):
            gradient -= message[i, j] * vector[j]
        log_z += gradient * vector[i] / 2
        for channel in range(len(noise) if i < n else 0):
            noise[channel] += gradient * spread[start, i, channel]
    if not math.isfinite(log_z + correction):
        noise.fill(0.0)
        return -math.inf, False
    return log_z + correction, residual < tolerance


@jit
def _predict(n: int, dynamics: Array, offsets: Array, spread: Array, k: int, moments: Array, scratch: Array) -> None:
    """Carry the covariance and the mean through step k."""
    for i in range(n + 1):
        for j in range(n):
            value = 0.0
            for m in range(n):
                value += moments[i, m] * dynamics[k, j, m]
            scratch[i, j] = value
    for j in range(n):
        moments[n, j] = scratch[n, j] + offsets[k, j]
        for i in range(n):
            value = 0.0
            for m in range(n):
                value += dynamics[k, i, m] * scratch[m, j]
            for channel in range(spread.shape[2]):
                value += spread[k, i, channel] * spread[k, j, channel]
            moments[i, j] = value


@jit
def _cavity(n: int, messages: Array, directions: Array, f: int, moments: Array, system: Array) -> tuple[float, float]:
    """The mean and variance of factor f's number under every other factor, from `(I + JP) y = direction`."""
    for i in range(n):
        system[i, n] = directions[f, i]
        for j in range(n):
            value = 1.0 if i == j else 0.0
            for m in range(n):
                value += messages[f, i, m] * moments[m, j]
            system[i, j] = value
    for i in range(n):
        for row in range(i + 1, n):
            if abs(system[row, i]) > abs(system[i, i]):
                for j in range(i, n + 1):
                    system[i, j], system[row, j] = system[row, j], system[i, j]
            ratio = system[row, i] / system[i, i]
            for j in range(i + 1, n + 1):
                system[row, j] -= ratio * system[i, j]
    mean = variance = 0.0
    for i in range(n - 1, -1, -1):
        y = system[i, n]
        for j in range(i + 1, n):
            y -= system[i, j] * system[j, n]
        system[i, n] = y = y / system[i, i]
        mean += y * moments[n, i]
        for j in range(n):
            mean -= y * moments[i, j] * messages[f, j, n]
            variance += y * moments[i, j] * directions[f, j]
    return mean, variance


@jit
def _absorb(n: int, directions: Array, f: int, precision: float, pull: float, moments: Array, along: Array) -> None:
    """Multiply factor f into the covariance and the mean."""
    for i in range(n + 1):
        value = 0.0
        for j in range(n):
            value += moments[i, j] * directions[f, j]
        along[i] = value
    total = 1.0
    for i in range(n):
        total += precision * along[i] * directions[f, i]
    for j in range(n):
        gain = along[j] / total
        moments[n, j] += gain * (pull - precision * along[n])
        for i in range(n):
            moments[i, j] -= gain * precision * along[i]
