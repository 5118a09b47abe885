"""Movement primitives: a few weights for each joint that shape a whole motion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked, resampled
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.solvers.bases import Gaussian
from armloop.controllers.solvers.fitting import least_squares
from armloop.dynamics.problem import MAX_STEPS, System

MAX_WEIGHTS = 200  # for each joint; each is compiled into the rollout

_DAMPING, _PHASE_RATE = 12.5, 12.5 / 3  # for a motion of one second
# Of the duration: motions slower than this cost their size, and quicker ones their acceleration.
_QUICKNESS = 0.15


def _as_it_is(x: Any, forcing: Any) -> Any:
    return forcing


@dataclass(frozen=True)
class Primitive:
    """At step i the control is `law(x, bias[i] + weights @ basis[i])`, for weights (n, size).

    Attributes:
        basis: (steps, size).
        kernels: (steps, size), 0 or more: how much each weight matters at each step.
        bias: (steps, n).
        law: On symbols.
    """

    basis: Array
    kernels: Array
    bias: Array
    law: Callable[[Any, Any], Any] = _as_it_is


def double_integrator(n: int, dt: float) -> System:
    """Return `n` joints whose control is their acceleration. The state is `[q, v]`."""

    def step(x: Any, u: Any, dt: Any) -> Any:
        return ca.vertcat(x[:n] + dt * (x[n:] + dt * u), x[n:] + dt * u)

    return System(step, 2 * n, n, dt)


def accelerations_of(poses: Array, step: float) -> Array:
    """Return the accelerations (steps, n) of a motion from rest."""
    return np.diff(poses, 2, axis=0, prepend=poses[:1]) / step**2


def rest_to_rest(steps: int, size: int) -> Array:
    """Return (steps + 1, size) smooth motions from rest at 0 to rest anywhere.

    They are scaled so that equal noise on their weights gives gentle motions, of about the size of that noise.
    """
    phase = (np.arange(steps) + 1) / steps
    edge = np.minimum(np.minimum(phase, 1 - phase) * size / 1.5, 1)
    speeds = Gaussian.even(0, 1, size, 0.8, normalised=True)(phase) * (edge**2 * (3 - 2 * edge))[:, None]
    shapes = np.vstack([np.zeros(size), np.cumsum(speeds, axis=0)])
    stacked = np.vstack([shapes, _QUICKNESS**2 * accelerations_of(shapes, 1 / steps)])
    return shapes @ np.linalg.inv(np.linalg.qr(stacked / np.sqrt(steps), mode="r"))


class Dmp:
    """A dynamic movement primitive (Ijspeert and others, 2013): a damped spring toward a goal, and a push that fades.

    Args:
        duration, dt: s.
        size: Weights for each joint.
        span: How many durations to run for. After the first, the push ends and the spring settles.
    """

    def __init__(self, duration: float, dt: float, size: int = 10, span: float = 1.0) -> None:
        if not 0 < dt <= duration / 2 or size < 2:
            raise InputError("A movement primitive needs at least two steps and two weights.")
        require_at_most("The number of steps", span * duration / dt, MAX_STEPS)
        require_at_most("The number of weights", size, MAX_WEIGHTS)
        self.duration, self.dt, self.steps = duration, dt, round(span * duration / dt)
        self._damping = _DAMPING / duration
        self._stiffness = self._damping**2 / 4
        phase = np.exp(-_PHASE_RATE * np.arange(self.steps) * dt / duration)
        centres = np.exp(-_PHASE_RATE * np.linspace(0, 1, size))
        widths = -0.55 * np.diff(centres)[np.minimum(range(size), size - 2)]
        self.kernels = Gaussian(centres, widths)(phase)
        self.basis = Gaussian(centres, widths, normalised=True)(phase) * phase[:, None]
        self.basis[round(duration / dt) :] = 0.0

    def _spring(self, x: Any, forcing: Any) -> Any:
        n = forcing.shape[0]
        return forcing - self._stiffness * x[:n] - self._damping * x[n:]

    def toward(self, goal: ArrayLike) -> Primitive:
        """Return the primitive for `solve_pi2`, on a system whose control is the acceleration."""
        bias = np.tile(self._stiffness * checked("goal", goal, None), (self.steps, 1))
        return Primitive(self.basis, self.kernels, bias, self._spring)

    def fit(self, q: ArrayLike, v: ArrayLike, a: ArrayLike, goal: ArrayLike) -> Array:
        """Return the weights (n, size) whose accelerations best match `a` at `q` and `v`, each (steps, n)."""
        goal = checked("goal", goal, None)
        q, v, a = (checked(name, value, self.steps, len(goal)) for name, value in zip("qva", (q, v, a), strict=True))
        return least_squares(self.basis, a - self._stiffness * (goal - q) + self._damping * v).T

    def imitate(self, times: ArrayLike, positions: ArrayLike) -> Array:
        """Return the weights (n, size) that best repeat a demonstration, (samples,) and (samples, n).

        The positions themselves are fitted, since differentiating them twice would magnify their noise.
        """
        times = checked("times", times, None)
        positions = checked("positions", positions, len(times), None)
        if len(times) < 3 or (np.diff(times) <= 0).any():
            raise InputError("A demonstration needs at least three samples, and its time must rise.")
        knots, size = times[0] + np.arange(self.steps + 1) * self.dt, self.basis.shape[1]
        shown = resampled(knots, times, positions)
        unforced = self.poses(np.zeros((positions.shape[1], size)), positions[0], positions[-1])
        return least_squares(self.poses(np.eye(size), np.zeros(size), np.zeros(size)), shown - unforced).T

    def poses(self, weights: ArrayLike, start: ArrayLike, goal: ArrayLike) -> Array:
        """Return the motion (steps + 1, n) from rest at `start`."""
        bias = self.toward(goal).bias
        n = bias.shape[1]
        forcing = bias + self.basis @ checked("weights", weights, n, self.basis.shape[1]).T
        poses, v = np.tile(checked("start", start, n), (self.steps + 1, 1)), np.zeros(n)
        for i in range(self.steps):
            v += self.dt * self._spring(np.concatenate([poses[i], v]), forcing[i])
            poses[i + 1] = poses[i] + self.dt * v
        return poses
