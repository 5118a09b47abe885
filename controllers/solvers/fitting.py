"""Least-squares weights for a basis: by SVD, with a ridge, by gradient steps, or one sample at a time."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, unknown
from armloop.controllers.solvers.bases import Basis

Method = Literal["svd", "ridge", "gradient", "recursive"]
MAX_FEATURES = 250_000_000  # entries of the design matrices that a solver or learner holds


@dataclass(frozen=True)
class Fit:
    """A weighted sum of basis functions. `weights` is (basis.size,) or (basis.size, outputs)."""

    basis: Basis
    weights: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", _columns("weights", self.weights, self.basis.size))

    def __call__(self, points: ArrayLike) -> Array:
        """Return the values at n points: (n,) or (n, outputs)."""
        return self.basis(points) @ self.weights

    def at(self, x: Array) -> Any:
        """Return the value at one point (dims,). Checks nothing, so that a control loop can afford it."""
        return self.basis.features(x).dot(self.weights)

    def log_likelihood(self, points: ArrayLike, targets: ArrayLike) -> float:
        """Return the data's log-likelihood under Gaussian noise of the likeliest variance."""
        values = self(points)
        variance = float(np.mean((values - checked("targets", targets, *values.shape)) ** 2))
        return -0.5 * values.size * (math.log(2 * math.pi * variance) + 1) if variance else math.inf


def fit_basis(basis: Basis, points: ArrayLike, targets: ArrayLike, **options: Any) -> Fit:
    """Fit `targets`, (n,) or (n, outputs), at n `points`. The options are those of `least_squares`."""
    return Fit(basis, least_squares(basis(points), targets, **options))


def least_squares(
    design: ArrayLike,
    targets: ArrayLike,
    *,
    method: Method | None = None,
    ridge: float = 0.0,
    importance: ArrayLike | None = None,
    rate: float | None = None,
    iterations: int = 1000,
) -> Array:
    """Return the w that minimises `sum(importance * (design @ w - targets)²) + ridge * |w|²`.

    Args:
        design: (n, size).
        targets: (n,) or (n, outputs).
        method: "svd" is the most accurate, and gives the smallest weights when several fit equally.
            "ridge" solves the normal equations, several times faster, and is the default given a `ridge`.
            "gradient" takes `iterations` steps from zero. "recursive" takes the samples one at a time.
        ridge: Larger gives smaller weights and a smoother fit.
        importance: (n,), 0 or more. A sample with 0 is ignored.
        rate: The gradient step. The default is half the largest that converges.
    """
    design = checked("design", design, None, None)
    targets = _columns("targets", targets, len(design))
    method = method or ("ridge" if ridge else "svd")
    if method not in get_args(Method):
        raise unknown("method", method, get_args(Method))
    if not 0 <= ridge < math.inf or (ridge == 0 and method in ("ridge", "recursive")):
        raise InputError(f"ridge is {ridge}. It must be above 0, or 0 with the svd or gradient method.")
    if importance is not None:
        importance = checked("importance", importance, len(design))
        if (importance < 0).any():
            raise InputError("importance must be 0 or more.")
        design, targets = (design.T * np.sqrt(importance)).T, (targets.T * np.sqrt(importance)).T
    size = design.shape[1]
    if method == "svd":
        if ridge:
            design = np.vstack([design, math.sqrt(ridge) * np.eye(size)])
            targets = np.concatenate([targets, np.zeros((size, *targets.shape[1:]))])
        return np.linalg.lstsq(design, targets)[0]
    if method == "recursive":
        recursive = RecursiveFit(size, ridge, targets.shape[1:])
        for features, target in zip(design, targets, strict=True):
            recursive.add(features, target)
        return recursive.weights
    curvature, pull = design.T @ design + ridge * np.eye(size), design.T @ targets
    if method == "ridge":
        return np.linalg.solve(curvature, pull)
    limit = 2 / max(np.linalg.eigvalsh(curvature)[-1], 1e-300)
    rate = limit / 2 if rate is None else rate
    if not 0 < rate < limit:
        raise InputError(f"Gradient steps with rate {rate:g} do not converge. Keep it between 0 and {limit:g}.")
    weights = np.zeros_like(pull)
    for _ in range(iterations):
        weights -= rate * (curvature @ weights - pull)
    return weights


class RecursiveFit:
    """Ridge regression that takes one sample at a time. `weights` has shape (size, *outputs)."""

    def __init__(self, size: int, ridge: float, outputs: tuple[int, ...] = ()) -> None:
        if not ridge > 0:
            raise InputError(f"ridge is {ridge}, and must be above 0.")
        self.weights = np.zeros((size, *outputs))
        self._spread = np.eye(size) / ridge

    def add(self, features: Array, target: Array | float) -> None:
        """Take in one sample's features (size,) and its target."""
        direction = self._spread @ features
        scale = 1 + features @ direction
        self.weights += np.multiply.outer(direction / scale, target - features @ self.weights)
        self._spread -= np.outer(direction, direction) / scale


def _columns(name: str, value: Any, rows: int) -> Array:
    return checked(name, value, rows, None) if np.ndim(value) > 1 else checked(name, value, rows)
