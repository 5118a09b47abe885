"""A reference that pursues a moving goal, within the limits on speed, acceleration and jerk."""

import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.following.avoidance import Avoidance
from armloop.dynamics.limits import Envelope
from armloop.planning.coasting import FAST
from armloop.planning.pacing import GENTLE_SPEED
from armloop.runtime.goals import FAR
from armloop.runtime.interface import State

_BANDWIDTH = 16.0  # rad/s, critically damped: as quick as the filter on the goals
_SHARE = 0.8  # of the limits on speed and acceleration; the rest is for feedback
_MOST_ACCELERATION, _RAMP = 25.0, 0.04  # rad/s², which a hand hardly passes, and the seconds in which it builds up
_CLOSING = 5.0  # rad/s² with which the arm slows down for a goal that it has gone to
_LEASH = 0.15, 0.25  # rad by which an arm may lag before the reference slows down, and before it waits
_REACTION = 0.05  # s before braking has its full effect, in the reference and then in the arm
_COASTING = 0.15  # s for which a fast arm goes on if its host dies: about a quarter swing on a drive's spring
_STILL = 1e-3  # rad/s


class Pursuit:
    """Moves with the goal, and closes the distance to it at a gentle pace, straight in joint space.

    Args:
        step: Between two calls of `advance`, s.
        tool_speed: The tool's greatest, m/s.
        margin: Kept inside the envelope's range, rad.

    Attributes:
        q, v: The reference at the start of the present step, (n,).
        a: Its acceleration all through that step.
        top_speed: What no joint passes, rad/s.
    """

    def __init__(self, envelope: Envelope, avoidance: Avoidance, step: float, tool_speed: float, margin: float) -> None:
        self._envelope, self._avoidance, self._step, self._tool_speed = envelope, avoidance, step, tool_speed
        self._unit, self._range = envelope.unit, envelope.inset(margin)
        self._acceleration = np.minimum(_SHARE * envelope.acceleration, _MOST_ACCELERATION * self._unit)
        self._jerk = np.minimum(envelope.jerk, self._acceleration / _RAMP)
        self.top_speed: float | None = None
        self.start(np.zeros(len(self._unit)), np.zeros(len(self._unit)))

    def start(self, q: Array, v: Array) -> None:
        """Begin in this state."""
        self.q, self.v, self.a = q.copy(), v.copy(), np.zeros(len(q))

    @property
    def is_still(self) -> bool:
        """It has arrived, or can get no nearer."""
        return bool(np.abs((np.abs(self.v) + _REACTION * np.abs(self.a)) / self._unit).max() < _STILL)

    def toward(self, goal: Array) -> Array:
        """Return `goal` if that is near, and else a pose on the way there that it can stop at."""
        stop = self.q + self.v * self._stopping_time(self.v, 1.0)
        return goal if np.abs((goal - stop) / self._unit).max() < FAR else stop

    def advance(self, goal: Array, speed: Array, state: State, loaded: float) -> None:
        """Begin the next step, for a `goal` that moves at `speed`. Braking takes `loaded` times as long as usual."""
        h, before = self._step, self.a
        self.q, self.v = q, v = self.q + h * (self.v + h / 2 * self.a), self.v + h * self.a
        most, allowed, change = self._acceleration / loaded, self._allowed(loaded), h * self._jerk
        wanted = self._avoidance.steer(q, np.clip(self._wanted(goal, speed, state, loaded), *allowed), *allowed)
        a = before + _within(_within(2 * _BANDWIDTH * (wanted - v), most) - before, change)
        # To keep its direction, the motion changes no faster than its busiest joint. One near its end cannot wait.
        a = np.clip(a, *np.clip(np.clip(2 * _BANDWIDTH * (allowed - v), -most, most), before - change, before + change))
        later = v + h * a
        if self._avoidance.is_blocked(q, q + later * self._stopping_time(later, loaded)):
            a = before + _within(_within(-v / (2 * h), most) - before, h * self._envelope.jerk)
        self.a = a

    def _wanted(self, goal: Array, speed: Array, state: State, loaded: float) -> Array:
        """Return the speeds to aim for."""
        unit, q = self._unit, self.q
        inside = np.clip(goal, *self._range)
        way = inside - q
        distance = max(float(np.abs(way / unit).max()), 1e-12)
        braking = min(_CLOSING, _SHARE / loaded / max(float(np.abs(way / self._acceleration).max()) / distance, 1e-9))
        knee = 2 * braking / _BANDWIDTH  # a parabola that ends in a straight line
        closing = min(np.sqrt(knee**2 + 2 * braking * distance) - knee, GENTLE_SPEED)
        v = way * closing / distance + speed * (inside == goal) * min(max(2 - distance / FAR, 0.0), 1.0)

        lag = float((np.sign(v) * (q - state.q) / unit).max())
        v = v * min(max((_LEASH[1] - lag) / (_LEASH[1] - _LEASH[0]), 0.0), 1.0)
        v = _within(v, self._fastest)
        return v / max(1.0, float(np.linalg.norm(state.tool_jacobian @ v)) / self._tool_speed)

    @property
    def _fastest(self) -> Array:
        return np.minimum(_SHARE * self._envelope.speed, (self.top_speed or np.inf) * self._unit)

    def _allowed(self, loaded: float) -> Array:
        """Return the least and greatest speeds (2, n) from which each joint stops within its range."""
        room = np.maximum([self.q - self._range[0], self._range[1] - self.q], 0.0)
        braking = self._acceleration / loaded * _SHARE
        knee = 2 * braking / _BANDWIDTH
        return np.asarray([[-1], [1]] * np.minimum(np.sqrt(knee**2 + 2 * braking * room) - knee, self._fastest))

    def _stopping_time(self, v: Array, loaded: float) -> float:
        """Return the time in which the speeds `v` cover the way to a stop, with room to coast if they are fast."""
        coasting = _COASTING * min(max(float(np.abs(v / self._unit).max()) / FAST - 0.8, 0.0) / 0.2, 1.0)
        return _REACTION + max(loaded * float((np.abs(v) / self._acceleration).max()) / 2, coasting)


def _within(vector: Array, most: Array) -> Array:
    """Return `vector`, shortened as far as it must be for no entry to pass `most`."""
    return vector / max(1.0, float((np.abs(vector) / most).max()))
