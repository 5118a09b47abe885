"""The maximum a posteriori parameters, by Levenberg-Marquardt on the prediction errors, within bounds."""

from collections.abc import Callable
from functools import partial

import numpy as np

from armloop.calibration.identification.prediction import Windows
from armloop.common.arrays import Array
from armloop.common.boxqp import box_qp
from armloop.dynamics.parameters import ModelParameters

_DIFFERENCE_STEP = 1e-4  # prior standard deviations
_CLOSE = 40.0  # rad/s: the observer for a model that is still far off
_FINEST = 2e-5  # rad: a floor on the noise, so that noise-free data does not get infinite weight
_OUTLIER = 4.0  # the Cauchy loss's scale, in typical errors: wide enough that Gaussian noise keeps nearly full weight
_PROVEN, _LARGE = 4.0, 0.5  # deviations, by chance and of the prior, by which a doubtful entry must have moved
_BIN = 0.016  # s over which errors are averaged, which shrinks the Jacobian and loses little at an arm's bandwidth
_MEMORY = 0.15  # s over which errors may be correlated; they are weighted down to match


class LevenbergMarquardt:
    """Holds the estimate, and improves it by damped Gauss-Newton steps on a robust cost.

    Attributes:
        z, prior: The estimate, and where it stays if the data say nothing; see `ModelParameters`.
        windows: The data. Others of the same recordings may take their place.
        free: Which entries may change.
        information: The inverse of the covariance of `z`, after `descend`.
    """

    def __init__(
        self, parameters: ModelParameters, windows: Windows, prior: Array, on_step: Callable[[], None]
    ) -> None:
        self._parameters, self.windows, self._on_step = parameters, windows, on_step
        self.z, self.prior = prior.copy(), prior
        self.free, self.information = np.ones(len(prior), bool), np.eye(len(prior))
        self._bin = max(1, round(_BIN / windows.knot))

    def _errors(self, z: Array, bandwidth: float, rough: bool = False) -> Array:
        """Return the errors in bins, (windows, bins, n). A window that has diverged is wrong by a great deal."""
        errors = self.windows.errors(z, bandwidth, rough) * self.windows.counted[..., None]
        return np.nan_to_num(_means(errors, self._bin), nan=10.0).clip(-10.0, 10.0)

    def approach(self) -> None:
        """Take the first steps, with the model kept near the readings, where its errors are nearly linear."""
        self.descend(_CLOSE, 8, 0.3)

    def descend(self, bandwidth: float, iterations: int, tolerance: float, rough: bool = True) -> None:
        """Take steps until the cost falls by less than the share `tolerance`. See `Windows.errors`."""
        errors, damping = self._errors(self.z, bandwidth), 1e-5
        for _ in range(iterations):
            typical, repeats = _noise(errors, max(1, round(_MEMORY / self.windows.knot / self._bin)))
            cost = partial(self._cost, typical, repeats)
            weights = (1 / np.sqrt(repeats * (typical**2 + (errors / _OUTLIER) ** 2))).ravel()
            jacobian = self._jacobian(bandwidth, rough) * weights
            self.information = np.eye(len(self.z))
            self.information[np.ix_(self.free, self.free)] += jacobian @ jacobian.T
            gradient, before = self.z - self.prior, cost(self.z, errors)
            gradient[self.free] += jacobian @ (weights * errors.ravel())
            self._on_step()
            for _ in range(6):
                z = self._step(gradient, damping)
                trial = self._errors(z, bandwidth)
                if cost(z, trial) < before:
                    break
                damping = max(30 * damping, 1e-4)
            else:
                return
            self.z, errors, damping = z, trial, damping / 100
            if cost(z, errors) > (1 - tolerance) * before:
                return

    def _cost(self, typical: Array, repeats: Array, z: Array, errors: Array) -> float:
        loss = np.log1p((errors / (_OUTLIER * typical)) ** 2) * _OUTLIER**2 / repeats
        return float(np.sum((z - self.prior) ** 2) + loss.sum())

    def _jacobian(self, bandwidth: float, rough: bool) -> Array:
        """Return the derivatives of the errors, (free parameters, errors), by differences."""
        base = self._errors(self.z, bandwidth, rough).ravel()
        jacobian = np.empty((self.free.sum(), len(base)))
        for row, nudge in zip(jacobian, _DIFFERENCE_STEP * np.eye(len(self.z))[self.free], strict=True):
            row[:] = (self._errors(self.z + nudge, bandwidth, rough).ravel() - base) / _DIFFERENCE_STEP
        return jacobian

    def _step(self, gradient: Array, damping: float) -> Array:
        size, hessian = len(self.z), self.information
        low = np.where(self.free, self._parameters.low - self.z, 0.0)
        high = np.where(self.free, self._parameters.high - self.z, 0.0)
        step, scratch = np.empty(size), (np.empty(size, bool), np.empty((size, size)), np.empty((2, size)))
        box_qp(hessian + damping * np.diag(np.diag(hessian)), gradient, low, high, step, *scratch)
        return self.z + step

    def deviations(self) -> Array:
        """Return each entry's standard deviation, as a share of the prior's: 1 where the data say nothing."""
        return np.sqrt(np.diag(np.linalg.inv(self.information)))

    def drop_unproven(self, places: Array) -> None:
        """Put back for good those of these entries that have not clearly changed, and let the others make up for it."""
        change, covariance = self.z - self.prior, np.linalg.inv(self.information)
        left = self.deviations()[places]
        by_chance = left * np.sqrt((1 - left**2).clip(0))  # how far noise moves an entry whose prior value is right
        places = places[np.abs(change[places]) < np.maximum(_PROVEN * by_chance, _LARGE)]
        self.z -= covariance[:, places] @ np.linalg.solve(covariance[np.ix_(places, places)], change[places])
        self.z[places], self.free[places] = self.prior[places], False
        self.z = self.z.clip(self._parameters.low, self._parameters.high)


def _means(values: Array, size: int) -> Array:
    """Average (windows, knots, n) over runs of `size` knots."""
    return np.add.reduceat(values, np.arange(0, values.shape[1], size), axis=1) / size


def _noise(errors: Array, memory: int) -> tuple[Array, Array]:
    """Return each joint's typical error, and how many bins in a row hold only one bin's worth of information."""
    typical = 1.25 * np.abs(errors).mean(axis=(0, 1)) + _FINEST  # a Gaussian's deviation is √(π/2) times this mean
    lasting = 1.25 * np.abs(_means(errors, memory)).mean(axis=(0, 1)) + _FINEST
    return typical, np.maximum(memory * (lasting / typical) ** 2, 1.0)
