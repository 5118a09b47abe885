"""A Kalman filter on the arm's model: speed from coarse encoders, through lost samples, load and delay."""

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.kernel import Kernel, call
from armloop.dynamics.compiler.stepping import advance, servo
from armloop.runtime.interface import Command, State

# Spectral densities of what the model misses: white acceleration (rad²/s³), and drift of a steady one (rad²/s⁵).
_JOLTS, _DRIFT = 0.05, 20.0
_FINEST = 1e-4  # rad; trusting an encoder more than this gains nothing
_LONGEST_STEP = 0.0025


@jit
def _propagate(
    model: int, block: Array, out: Array, times: Array, commands: Array, start: float, end: float, longest: float
) -> None:
    """Move the state in `block` ([x, load, command, step]) through the commands given from `start` to `end`."""
    size = commands.shape[1]
    n = size // 5
    for k in range(len(times)):
        span = min(end, times[k + 1] if k + 1 < len(times) else end) - (max(start, times[k]) if k else start)
        if span > 1e-9:
            steps = int(np.ceil(span / longest - 1e-6))
            for i in range(size):
                block[3 * n + i] = commands[k, i]
            block[-1] = span / steps
            for _ in range(steps):
                call(model, block, block, out)
                for i in range(2 * n):
                    block[i] = out[i]


@jit
def _correct(block: Array, out: Array, covariances: Array, q: Array, age: Array, variances: Array, h: float) -> None:
    """Each joint has its own filter on position, speed and a steady acceleration, which the inertia makes a load."""
    n = len(q)
    for j in range(n):
        p = covariances[j]
        for _ in range(2):  # p = F p F', as two passes that each multiply by F and transpose
            for i in range(3):
                p[0, i] += h * p[1, i] + h * h / 2 * p[2, i]
                p[1, i] += h * p[2, i]
            for i in range(3):
                for k in range(i):
                    p[i, k], p[k, i] = p[k, i], p[i, k]
        p[0, 0] += _JOLTS * h**3 / 3
        p[0, 1] += _JOLTS * h**2 / 2
        p[1, 0] += _JOLTS * h**2 / 2
        p[1, 1] += _JOLTS * h
        p[2, 2] += _DRIFT * h
        if age[j] == 0:
            column, spread = (p[0, 0], p[1, 0], p[2, 0]), p[0, 0] + variances[j]
            surprise = (q[j] - block[j]) / spread
            block[j] += column[0] * surprise
            block[n + j] += column[1] * surprise
            for i in range(n):
                block[2 * n + i] += out[2 * n + j * n + i] * column[2] * surprise
            for i in range(3):
                for k in range(3):
                    p[i, k] -= column[i] * column[k] / spread


class Estimator:
    """Estimates the state at the moment when the next command will take effect.

    Args:
        dt: The control period, s.
        delay: From a reading to the effect of the command that answers it, s.
        resolution: Of the encoders, rad or m; one number or (n,).
        noise: The standard deviation of a position reading beyond that.

    Attributes:
        load: The torque that the model does not explain, N m, (n,).
    """

    def __init__(
        self, arm: Arm, dt: float, delay: float = 0.0, resolution: ArrayLike = 0.0, noise: ArrayLike = 0.0
    ) -> None:
        n = self._n = arm.n
        self._dt, self._delay = dt, delay
        self._longest = _LONGEST_STEP / arm.substeps(_LONGEST_STEP, arm.actuators.kind)
        self._variances = np.full(n, np.square(resolution) / 12 + np.square(noise) + _FINEST**2)
        x, load, command, step = (ca.SX.sym("input", size) for size in (2 * n, n, 5 * n, 1))
        goal, speed, kp, kd, torque = ca.vertsplit(command, n)
        torque, damping = servo(x, goal, speed, kp, kd, torque, arm.limits.torque)
        outputs = [advance(arm.tree, x, torque + load, step, damping), ca.densify(arm.mass_matrix(x[:n]))]
        self._model = Kernel(ca.Function("predict", [x, load, command, step], outputs), lanes=1).address
        self._block, self._out = np.zeros(8 * n + 1), np.zeros(2 * n + n * n)
        self.load = self._block[2 * n : 3 * n]

    def reset(self, state: State) -> None:
        """Start from a plant's first state, in which the arm holds still."""
        kept = int(self._delay / self._dt) + 3
        self._times, self._commands = np.full(kept, -np.inf), np.zeros((kept, 5 * self._n))
        self._store(state.command, slice(None))
        self._covariances = np.array([np.diag([variance, 1e-4, 1.0]) for variance in self._variances])
        self._block[: 3 * self._n], self._time = np.r_[state.q, np.zeros(2 * self._n)], state.time
        self.update(state)  # no time passes, so this changes nothing; it compiles

    def _store(self, command: Command, rows: slice | int) -> None:
        self._commands[rows] = np.concatenate((command.q, command.v, command.kp, command.kd, command.torque))

    def update(self, measured: State) -> State:
        """Take in a tick's readings and the command applied before it; return the estimate, stamped `delay` later."""
        n, now, times, commands = self._n, measured.time, self._times, self._commands
        times[:-1], commands[:-1] = times[1:], commands[1:]
        times[-1] = self._time + self._delay
        self._store(measured.command, -1)
        _propagate(self._model, self._block, self._out, times, commands, self._time, now, self._longest)
        _correct(self._block, self._out, self._covariances, measured.q, measured.age, self._variances, now - self._time)
        ahead, self._time = self._block.copy(), now
        _propagate(self._model, ahead, self._out, times, commands, now, now + self._delay, self._longest)
        return State(now + self._delay, ahead[:n], ahead[n : 2 * n], measured.torque, measured.age, measured.command)
