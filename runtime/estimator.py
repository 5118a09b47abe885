"""A Kalman filter on the arm's model: speed from coarse encoders, through lost samples, load and delay."""

import math

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.compiler.equations import mass_matrix
from armloop.dynamics.compiler.kernel import Kernel, call
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.stepping import advance, servo
from armloop.dynamics.compiler.tree import carrying
from armloop.runtime.interface import Command, State

# Process noise, as spectral densities chosen by trial. More of either follows the encoders faster, and their noise too.
_ACCELERATION_NOISE = 0.05  # rad²/s³ of white acceleration that the model misses
_LOAD_DRIFT = 20.0  # rad²/s⁵ with which the acceleration from an unknown load wanders
_LEAST_NOISE = 1e-4  # rad; it keeps the gain on an exact encoder finite
_LONGEST_STEP = 0.0025  # s of integration; a control period of 100 Hz in one step would be too coarse


@jit(allocates=False)
def _propagate(
    model: int, inputs: Array, outputs: Array, times: Array, commands: Array, start: float, end: float, longest: float
) -> None:
    """Integrate the state in `inputs` from `start` to `end`, under `commands` that take effect at `times`.

    The kernel `model` takes `[x, load, command, payload, step]`, and gives `[next x, mass matrix]`.
    """
    size = commands.shape[1]
    n = size // 5
    for k in range(len(times)):
        span = min(end, times[k + 1] if k + 1 < len(times) else end) - (max(start, times[k]) if k else start)
        if span > 1e-9:
            steps = math.ceil(span / longest - 1e-6)
            for i in range(size):
                inputs[3 * n + i] = commands[k, i]
            inputs[-1] = span / steps
            for _ in range(steps):
                call(model, inputs, inputs, outputs)
                for i in range(2 * n):
                    inputs[i] = outputs[i]


@jit(allocates=False)
def _predict_covariance(p: Array, h: float) -> None:
    """`p = F p F' + Q` over `h` seconds, for one joint's position, speed and steady acceleration."""
    for _ in range(2):  # each pass multiplies by F and transposes
        for i in range(3):
            p[0, i] += h * p[1, i] + h * h / 2 * p[2, i]
            p[1, i] += h * p[2, i]
        for i in range(3):
            for k in range(i):
                p[i, k], p[k, i] = p[k, i], p[i, k]
    p[0, 0] += _ACCELERATION_NOISE * h**3 / 3
    p[0, 1] += _ACCELERATION_NOISE * h**2 / 2
    p[1, 0] += _ACCELERATION_NOISE * h**2 / 2
    p[1, 1] += _ACCELERATION_NOISE * h
    p[2, 2] += _LOAD_DRIFT * h


@jit(allocates=False)
def _correct(estimate: Array, mass: Array, covariances: Array, q: Array, age: Array, noise: Array, h: float) -> None:
    """Correct `estimate`, `[q, v, load]`, with the readings that are fresh, whose variances are `noise`.

    Each joint has its own filter. The mass matrix turns its steady acceleration into a load on all joints.
    """
    n = len(q)
    for j in range(n):
        p = covariances[j]
        _predict_covariance(p, h)
        if age[j] == 0:
            column, variance = (p[0, 0], p[1, 0], p[2, 0]), p[0, 0] + noise[j]
            innovation = (q[j] - estimate[j]) / variance
            estimate[j] += column[0] * innovation
            estimate[n + j] += column[1] * innovation
            for i in range(n):
                estimate[2 * n + i] += mass[j, i] * column[2] * innovation
            for i in range(3):
                for k in range(3):
                    p[i, k] -= column[i] * column[k] / variance


@remembered
def _compile_model(arm: Mechanism) -> Kernel:
    """Return the kernel from `[x, load, command, payload, step]` to the next state and the mass matrix."""
    n = arm.n
    x, load, command, payload, step = (ca.SX.sym("input", size) for size in (2 * n, n, 5 * n, 1, 1))
    goal, speed, kp, kd, torque = ca.vertsplit(command, n)
    torque, damping = servo(x, goal, speed, kp, kd, torque, arm.limits.torque, arm.actuators)
    tree = carrying(arm.tree, payload)
    outputs = [advance(tree, x, torque + load, step, damping), ca.densify(mass_matrix(tree, x[:n]))]
    return Kernel(ca.Function("predict", [x, load, command, payload, step], outputs), lanes=1)


class Estimator:
    """Estimates the state at the moment when the next command will take effect.

    Args:
        dt: The control period, s.
        delay: From a reading to the effect of the command that answers it, s.
        resolution: Of the encoders, rad or m; one number or (n,).
        noise: The standard deviation of a position reading beyond that.

    Attributes:
        load: The torque that neither the model nor the readings' `payload` explains, N m, (n,).
    """

    def __init__(
        self, arm: Arm, dt: float, delay: float = 0.0, resolution: ArrayLike = 0.0, noise: ArrayLike = 0.0
    ) -> None:
        n = self._n = arm.n
        self._dt, self._delay = dt, delay
        self._longest = _LONGEST_STEP / arm.substeps(_LONGEST_STEP, arm.actuators.kind)
        self._variances = np.full(n, np.square(resolution) / 12 + np.square(noise) + _LEAST_NOISE**2)
        self._model = _compile_model(arm.mechanism).address
        self._inputs, self._outputs = np.zeros(8 * n + 2), np.zeros(2 * n + n * n)
        self.load, self._mass = self._inputs[2 * n : 3 * n], self._outputs[2 * n :].reshape(n, n)

    def reset(self, state: State) -> None:
        """Start from a plant's first state, in which the arm holds still."""
        kept = int(self._delay / self._dt) + 3
        self._times, self._commands = np.full(kept, -np.inf), np.zeros((kept, 5 * self._n))
        self._store(state.command, slice(None))
        self._covariances = np.array([np.diag([variance, 1e-4, 1.0]) for variance in self._variances])
        self._inputs[: 3 * self._n], self._time = np.r_[state.q, np.zeros(2 * self._n)], state.time
        self.update(state)  # no time passes, so this changes nothing; it compiles

    def _store(self, command: Command, rows: slice | int) -> None:
        self._commands[rows] = np.concatenate((command.q, command.v, command.kp, command.kd, command.torque))

    def update(self, measured: State) -> State:
        """Take in a tick's readings and the command applied before it; return the estimate, stamped `delay` later."""
        n, now, times, commands = self._n, measured.time, self._times, self._commands
        times[:-1], commands[:-1] = times[1:], commands[1:]
        times[-1] = self._time + self._delay
        self._store(measured.command, -1)
        self._inputs[-2] = measured.payload
        _propagate(self._model, self._inputs, self._outputs, times, commands, self._time, now, self._longest)
        elapsed = now - self._time
        _correct(self._inputs, self._mass, self._covariances, measured.q, measured.age, self._variances, elapsed)
        ahead, self._time = self._inputs.copy(), now
        _propagate(self._model, ahead, self._outputs, times, commands, now, now + self._delay, self._longest)
        return State(now + self._delay, ahead[:n], ahead[n : 2 * n], measured.torque, measured.age, measured.command)
