"""The forms of PI². Each proposes samples, and then moves its weights by what they cost.

Theodorou, Buchli and Schaal, "A Generalized Path Integral Control Approach to Reinforcement Learning" (2010);
Stulp and Sigaud, "Path Integral Policy Improvement with Covariance Matrix Adaptation" (2012).
"""

from dataclasses import dataclass

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.controllers.solvers.pi2.primitives import Primitive

_SHARPNESS = 10.0  # the worst rollout weighs exp(-10) times the best, as in Theodorou, Buchli and Schaal (2010)
_HASTE = 3.0  # times the usual rates of CMA-ES: a run here is a few hundred updates


def path_weights(costs: Array) -> Array:
    """Return weights that sum to 1 over the first axis: the worst finite cost gets exp(-10) of the best's."""
    finite = np.isfinite(costs)
    low = np.min(costs, axis=0, where=finite, initial=np.inf)
    span = np.max(costs, axis=0, where=finite, initial=-np.inf) - low
    with np.errstate(invalid="ignore"):
        weights = np.where(finite, np.exp(-_SHARPNESS * (costs - low) / np.where(span > 0, span, 1)), 0.0)
    return weights / np.maximum(weights.sum(axis=0), 1.0)


def _to_go(costs: Array) -> Array:
    return np.cumsum(costs[:, ::-1], axis=1)[:, ::-1]


@dataclass
class Learner:
    """The black-box form: one sample of the weights for each rollout, weighed by its whole cost.

    Attributes:
        weights: (n, size).
        penalty: (n,); each step costs `penalty * |weights|² / 2`.
    """

    primitive: Primitive
    weights: Array
    noise: float
    decay: float
    reuse: int
    penalty: Array
    exploration: str
    random: np.random.Generator

    by_step = False
    """Whether `update` needs each step's cost, (samples, steps), and not only their sum, (samples, 1)."""

    def __post_init__(self) -> None:
        self._kept: tuple[Array, Array] | None = None
        self._remaining = np.arange(len(self.primitive.basis), 0, -1.0)

    def sample(self, count: int) -> Array:
        """Return the weights of `count` rollouts, (count, n, size)."""
        return self.weights + self.noise * self.random.standard_normal((count, *self.weights.shape))

    def update(self, samples: Array, costs: Array) -> None:
        """Learn from the samples' costs, which leave out the penalty."""
        samples, costs = self._with_kept(samples, costs)
        totals = costs[:, 0] + len(self._remaining) * self.price(samples)
        self.weights = self.weights + np.einsum("k,knm->nm", path_weights(totals), samples - self.weights)
        self._finish(samples, costs, totals)

    def price(self, weights: Array) -> Array:
        """Return the penalty for one step on weights (..., n, size)."""
        return np.einsum("...nm,...nm,n->...", weights, weights, self.penalty) / 2

    def _with_kept(self, samples: Array, costs: Array) -> tuple[Array, Array]:
        if self._kept is None:
            return samples, costs
        return np.concatenate([samples, self._kept[0]]), np.concatenate([costs, self._kept[1]])

    def _finish(self, samples: Array, costs: Array, totals: Array) -> None:
        best = np.argsort(totals, kind="stable")[: self.reuse]
        self._kept, self.noise = (samples[best], costs[best]), self.noise * self.decay


class StepWise(Learner):
    """PI² itself: each step weighs the rollouts by their cost from there on. Its samples are forcings."""

    by_step = True

    def sample(self, count: int) -> Array:
        """Return the forcing of `count` rollouts, (count, steps, n)."""
        basis, (n, size) = self.primitive.basis, self.weights.shape
        if self.exploration == "step":
            noise = self.random.standard_normal((count, len(basis), n)) * np.linalg.norm(basis, axis=1)[:, None]
        else:
            active = self.primitive.kernels.argmax(axis=1)[:, None] == np.arange(size)
            felt = basis * active if self.exploration == "active" else basis
            noise = np.einsum("im,knm->kin", felt, self.random.standard_normal((count, n, size)))
        return basis @ self.weights.T + self.noise * noise

    def update(self, samples: Array, costs: Array) -> None:
        samples, costs = self._with_kept(samples, costs)
        basis = self.primitive.basis
        nominal, squares = basis @ self.weights.T, np.maximum((basis**2).sum(axis=1), 1e-300)[:, None]
        # Only noise along a step's basis vector had any effect there, and this is how much of it there was.
        along = (samples - nominal) / squares
        prices = np.einsum("kin,n->ki", along * (nominal + along * squares / 2), self.penalty)
        to_go = _to_go(costs + prices + self.price(self.weights))
        changes = np.einsum("ki,kin->in", path_weights(to_go), along)
        shares = self._remaining[:, None] * self.primitive.kernels
        self.weights = self.weights + np.einsum("in,im->nm", changes, shares * basis / shares.sum(axis=0))
        self._finish(samples, costs, to_go[:, 0])


class Cma(Learner):
    """PI²-CMA: each joint's noise takes the covariance of the samples that did well."""

    by_step = True

    def __post_init__(self) -> None:
        super().__post_init__()
        n, size = self.weights.shape
        self._covariance = np.tile(self.noise**2 * np.eye(size), (n, 1, 1))
        self._floor = min(0.01, self.noise**2 / 100) * np.eye(size)

    def sample(self, count: int) -> Array:
        noise = self.random.standard_normal((count, *self.weights.shape))
        return self.weights + np.einsum("nij,knj->kni", np.linalg.cholesky(self._covariance), noise)

    def update(self, samples: Array, costs: Array) -> None:
        samples, costs = self._with_kept(samples, costs)
        to_go, noise = _to_go(costs + self.price(samples)[:, None]), samples - self.weights
        shares = (path_weights(to_go) * self._remaining).sum(axis=1) / self._remaining.sum()
        self.weights = self.weights + np.einsum("k,knm->nm", shares, noise)
        # About the old mean, or it shrinks too early.
        fresh = np.einsum("k,kni,knj->nij", shares, noise, noise)
        self._covariance = 0.8 * self._covariance + 0.2 * fresh + self._floor
        self._finish(samples, costs, to_go[:, 0])


@jit(vectorize=True)
def _product(left: Array, right: Array) -> Array:
    """A matrix product whose rounding, unlike a BLAS's, cannot depend on the number of threads."""
    out = np.zeros((left.shape[0], right.shape[1]), left.dtype)
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            factor = left[i, k]
            for j in range(right.shape[1]):
                out[i, j] += factor * right[k, j]
    return out


class CmaEs(Learner):
    """PI²-CMAES, as a black box: one covariance for all joints, and a noise level that sets itself.

    Rollouts are weighed by rank, so one huge penalty does not flatten the rest. The covariance is kept as its
    factor (Beyer and Sendhoff, "Simplify Your Covariance Matrix Adaptation Evolution Strategy", 2017).
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._factor, self._path = np.eye(self.weights.size, dtype=np.float32), np.zeros(self.weights.size)

    def sample(self, count: int) -> Array:
        half = self.random.standard_normal((-(-count // 2), self.weights.size), np.float32)
        shaped = _product(half, self._factor)
        self._drawn, self._shaped = (np.concatenate([part, -part])[:count] for part in (half, shaped))
        return self.weights + self.noise * self._shaped.reshape(count, *self.weights.shape)

    def update(self, samples: Array, costs: Array) -> None:
        totals = costs[:, 0] + (len(self._remaining) * self.price(samples) if self.penalty.any() else 0)
        count, size = min(len(samples) // 2, np.isfinite(totals).sum()), self.weights.size
        if not count:
            self.noise /= 2
            return
        best = np.argsort(np.where(np.isfinite(totals), totals, np.inf), kind="stable")[:count]
        shares = np.log(count + 0.5) - np.log(np.arange(1, count + 1))
        shares /= shares.sum()
        effective, drawn, shaped = 1 / (shares @ shares), self._drawn[best], self._shaped[best]
        self.weights = self.weights + self.noise * np.einsum("k,kj->j", shares, shaped).reshape(self.weights.shape)

        fading = (effective + 2) / (effective + size + 5)
        stride = np.sqrt(effective * fading * (2 - fading)) * np.einsum("k,kj->j", shares, drawn)
        self._path = (1 - fading) * self._path + stride
        by_path = _HASTE * 2 / ((size + 1.3) ** 2 + effective)
        by_samples = min(0.5, _HASTE * 2 * (effective - 2 + 1 / effective) / ((size + 2) ** 2 + effective))
        left = np.vstack([by_samples / 2 * shares[:, None] * drawn, by_path / 2 * self._path])
        right = np.vstack([shaped, np.einsum("i,ij->j", self._path, self._factor)])
        self._factor *= np.float32(1 - (by_path + by_samples) / 2)
        self._factor += _product(left.T.astype(np.float32, order="C"), right.astype(np.float32))
        self.noise *= float(np.exp(fading / 4 * (self._path @ self._path / size - 1)).clip(0.5, 2))


FORMS = {"pi2": StepWise, "black-box": Learner, "cma": Cma, "cmaes": CmaEs}
