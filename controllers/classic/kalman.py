"""The linear Kalman filter, and LQG: the LQR control applied to the filter's mean.

The plant is `x+ = Ax + Bu + N(0, W)`, measured as `y = Cx + N(0, V)`.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.solvers.lqr import Regulator, solve_lqr


class KalmanFilter:
    """The Gaussian belief about a linear plant's state. The prior defaults to N(0, I).

    Attributes:
        mean, covariance: The belief, (nx,) and (nx, nx).
        log_likelihood: Of all the measurements so far.
    """

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        C: ArrayLike,
        W: ArrayLike,
        V: ArrayLike,
        mean: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
    ) -> None:
        self.C = checked("C", C, None, None)
        ny, nx = self.C.shape
        self.A = checked("A", A, nx, nx)
        self.B = checked("B", B if np.ndim(B) == 2 else np.reshape(B, (-1, 1)), nx, None)
        self.W, self.V = _covariance("W", W, nx), _covariance("V", V, ny)
        self.mean = np.zeros(nx) if mean is None else checked("mean", mean, nx)
        self.covariance = np.eye(nx) if covariance is None else _covariance("covariance", covariance, nx)
        self.log_likelihood = 0.0

    def predict(self, u: ArrayLike) -> None:
        """Move the belief on by one step under the control `u`."""
        self.mean = self.A @ self.mean + self.B @ checked("u", u, self.B.shape[1])
        self.covariance = self.A @ self.covariance @ self.A.T + self.W

    def update(self, y: ArrayLike) -> Array:
        """Take in a measurement (ny,) and return the new mean. An entry that is NaN or infinite counts as lost."""
        y = np.array(y, dtype=float, ndmin=1)
        if y.shape != (len(self.C),):
            raise InputError(f"y has shape {y.shape}, and needs ({len(self.C)},).")
        seen = np.isfinite(y)
        C, V = (self.C, self.V) if seen.all() else (self.C[seen], self.V[np.ix_(seen, seen)])
        gain, self.covariance, precision = _measured(self.covariance, C, V)
        residual = y[seen] - C @ self.mean
        self.mean = self.mean + gain @ residual
        self.log_likelihood += (np.linalg.slogdet(precision / (2 * math.pi))[1] - residual @ precision @ residual) / 2
        return self.mean.copy()

    def steady_state(self) -> tuple[Array, Array, Array]:
        """Return the gain (nx, ny) that the filter settles to, and the covariances before and after an update."""
        try:
            before = solve_lqr(self.A.T, self.C.T, self.W, self.V).cost_to_go
        except InputError:
            raise InputError(
                "The filter does not settle: a mode that does not die away is never measured, or has no noise. "
                "Measure it, give it noise in W, or use a finite horizon."
            ) from None
        gain, after, _ = _measured(before, self.C, self.V)
        return gain, before, after


@dataclass
class LQG:
    """A filter and a regulator, joined.

    Attributes:
        expected_cost: Over the horizon, from the filter's prior; without a horizon, for each step in the long run.
    """

    filter: KalmanFilter
    regulator: Regulator
    expected_cost: float
    step: int = 0

    def control(self, y: ArrayLike) -> Array:
        """Take in this step's measurement, and return the control (nu,), which is assumed to be applied."""
        gain = self.regulator.gain
        if gain.ndim == 3 and self.step == len(gain):
            raise InputError(f"The horizon of {len(gain)} steps is over.")
        u = -(gain[self.step] if gain.ndim == 3 else gain) @ self.filter.update(y)
        self.filter.predict(u)
        self.step += 1
        return u


def solve_lqg(
    belief: KalmanFilter, Q: ArrayLike, R: ArrayLike, *, steps: int | None = None, final: ArrayLike | None = None
) -> LQG:
    """Minimise the expected sum of `x'Qx / 2 + u'Ru / 2` on a filter's plant. The result runs a copy of the filter."""
    A, B, C, W, V = belief.A, belief.B, belief.C, belief.W, belief.V
    regulator = solve_lqr(A, B, Q, R, steps=steps, final=final)
    S, R = regulator.cost_to_go, checked("R", R, B.shape[1], B.shape[1])

    def added(S: Array, gain: Array, error: Array) -> float:
        """What one step's noise costs, and what acting on an estimate does."""
        return float(np.trace(S @ W + gain.T @ (R + B.T @ S @ B) @ gain @ error)) / 2

    if steps is None:
        cost = added(S, regulator.gain, belief.steady_state()[2])
    else:
        covariance = belief.covariance
        cost = regulator.cost(belief.mean) + float(np.trace(S[0] @ covariance)) / 2
        for k in range(steps):
            error = _measured(covariance, C, V)[1]
            cost, covariance = cost + added(S[k + 1], regulator.gain[k], error), A @ error @ A.T + W
    return LQG(KalmanFilter(A, B, C, W, V, belief.mean, belief.covariance), regulator, cost)


def _measured(covariance: Array, C: Array, V: Array) -> tuple[Array, Array, Array]:
    """Return the gain, the covariance after a measurement, and the inverse of the measurement's covariance."""
    try:
        precision = np.linalg.inv(C @ covariance @ C.T + V)
    except np.linalg.LinAlgError:
        raise InputError("A measurement without noise is already known exactly. Give it noise in V.") from None
    gain = covariance @ C.T @ precision
    kept = np.eye(len(covariance)) - gain @ C
    return gain, kept @ covariance @ kept.T + gain @ V @ gain.T, precision  # Joseph's form stays positive


def _covariance(name: str, value: ArrayLike, size: int) -> Array:
    matrix = checked(name, value, size, size)
    slack = 1e-9 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise InputError(f"{name} must be a covariance: symmetric, with no negative eigenvalue.")
    return matrix
