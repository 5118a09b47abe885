"""A ball's flight through air, and an extended Kalman filter that finds it in a camera's readings."""

import math

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit

_STEP = 0.02  # s of integration: with the drag taken at the middle, a second's flight is good to 0.1 mm
_GUSTS = 0.01  # m²/s³ of white acceleration, for spin and draughts
_FASTEST, _DRAG_DOUBT = 10.0, 0.3  # standard deviations before any reading: m/s, and a share of the resistance
_OUTLIER, _LOST = 25.0, 3  # a reading's squared Mahalanobis distance, and how many in a row start a new track
_LONGEST_GAP = 0.3  # s without a reading, after which the next one starts a new track
_AXES = np.arange(3)


@jit(allocates=False)
def _advance(x: Array, gravity: Array, h: float) -> None:
    """Move `x = [position, velocity, resistance]` on by `h` seconds."""
    drag, middle = x[6] * math.sqrt(x[3] ** 2 + x[4] ** 2 + x[5] ** 2), 0.0
    for i in range(3):
        middle += (x[3 + i] + h / 2 * (gravity[i] - drag * x[3 + i])) ** 2
    for i in range(3):
        speed = x[3 + i] + h / 2 * (gravity[i] - drag * x[3 + i])
        x[i] += h * speed
        x[3 + i] += h * (gravity[i] - x[6] * math.sqrt(middle) * speed)


@jit(allocates=False)
def _fill(path: Array, gravity: Array, h: float) -> None:
    for k in range(1, len(path)):
        for i in range(7):
            path[k, i] = path[k - 1, i]
        _advance(path[k], gravity, h)


def flight(x: Array, gravity: Array, seconds: float) -> Array:
    """Return the states (steps + 1, 7) at even steps over `seconds`, from `x = [position, velocity, resistance]`.

    The resistance is as in `Ball`.
    """
    path = np.empty((max(1, math.ceil(seconds / _STEP)) + 1, 7))
    path[0] = x
    _fill(path, gravity, seconds / (len(path) - 1))
    return path


class FlightFilter:
    """Tracks one ball, and learns its drag. A ball that is not in free flight, as in a hand, keeps starting anew.

    Args:
        resistance: As it is thought to be; see `Ball`.
        noise: The standard deviation of each coordinate of a reading, m.

    Attributes:
        time: Of the last reading that was used, s.
        mean, covariance: Of `[position, velocity, resistance]` then.
        count: Of the readings in this track.
    """

    def __init__(self, gravity: Array, resistance: float, noise: float) -> None:
        self._gravity, self._resistance, self._variance = gravity, resistance, noise**2
        self._begin(-math.inf, np.zeros(3))
        flight(self.mean, gravity, _STEP)  # compiles

    def _begin(self, time: float, position: Array) -> None:
        self.time, self.count, self._outliers = time, 1, 0
        self.mean = np.concatenate([position, np.zeros(3), [self._resistance]])
        self.covariance = np.diag([*[self._variance] * 3, *[_FASTEST**2] * 3, (_DRAG_DOUBT * self._resistance) ** 2])

    def update(self, time: float, position: Array) -> None:
        """Take in where the ball was seen at `time`. A reading that a later one has overtaken is left out."""
        if (elapsed := time - self.time) <= 0:
            return
        if elapsed > _LONGEST_GAP or self._outliers >= _LOST:
            return self._begin(time, position)
        mean, covariance = flight(self.mean, self._gravity, elapsed)[-1], self._covariance_after(elapsed)
        innovation, precision = position - mean[:3], np.linalg.inv(covariance[:3, :3] + self._variance * np.eye(3))
        if innovation @ precision @ innovation > _OUTLIER:
            self._outliers += 1
            return
        gain = covariance[:, :3] @ precision
        self.mean, self.covariance = mean + gain @ innovation, covariance - gain @ covariance[:3]
        self.time, self.count, self._outliers = time, self.count + 1, 0

    def _covariance_after(self, seconds: float) -> Array:
        velocity, transition = self.mean[3:6], np.eye(7)
        speed = math.hypot(*velocity)
        slowing = self.mean[6] * speed * seconds
        transition[_AXES, _AXES + 3], transition[_AXES + 3, _AXES + 3] = seconds * (1 - slowing / 2), 1 - slowing
        transition[:3, 6], transition[3:6, 6] = -speed * velocity * seconds**2 / 2, -speed * velocity * seconds
        covariance = transition @ self.covariance @ transition.T
        covariance[_AXES + 3, _AXES + 3] += _GUSTS * seconds
        return np.asarray(covariance)

    def nearest(self, point: Array, within: float) -> tuple[float, Array, float] | None:
        """Return when the falling ball passes nearest to a point (s), its state then, and that position's variance.

        None if it does not `within` so many seconds of the last reading.
        """
        path = flight(self.mean, self._gravity, within)
        closing = np.vecdot(path[:, :3] - point, path[:, 3:6])
        passes = np.flatnonzero((closing[:-1] < 0) & (closing[1:] >= 0) & (path[1:, 3:6] @ self._gravity > 0))
        if not len(passes):
            return None
        k = passes[0]
        share = closing[k] / (closing[k] - closing[k + 1])
        seconds = (k + share) * within / (len(path) - 1)
        variance = float(self._covariance_after(seconds)[:3, :3].trace())
        return self.time + seconds, path[k] + share * (path[k + 1] - path[k]), variance
