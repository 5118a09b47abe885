"""Recordings cut into windows, and what a model predicts in each: one window a lane of the compiled rollouts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

from armloop.calibration.identification.recordings import Recording
from armloop.common.arrays import Array
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.compiler.stepping import advance, servo
from armloop.dynamics.parameters import ModelParameters
from armloop.dynamics.problem import Problem, System

RUN_IN = 0.15  # s before each window in which an observer finds the state that the window starts from
_KNOT, _STEP = 0.004, 0.001  # s: the least time between readings that are compared, and the plant's own step
_RUN_IN_BANDWIDTH = 25.0  # rad/s: the run-in is then nearly four time constants


class Predictor:
    """One kernel for all values of the parameters. Each step starts with an optional observer correction.

    The state is the encoders' positions, the joints' speeds and, on servos or with `backlash`, how far each is
    across its backlash.
    """

    def __init__(self, parameters: ModelParameters, backlash: bool = False) -> None:
        self.parameters, arm = parameters, parameters.arm
        n, geared = arm.n, backlash or arm.actuators.kind == "position"
        self.nx = (2 + geared) * n

        def step(x: Any, u: Any, dt: Any, physical: Any) -> Any:
            bias, kp, kd, powered, carried, reading, observer_q, observer_v = ca.vertsplit(
                u, np.cumsum([0, n, n, n, 1, 1, n, 1, 1]).tolist()
            )
            q, v = x[:n] + observer_q * (reading - x[:n]), x[n : 2 * n] + observer_v * (reading - x[:n])
            gain, strength, backlash, limp = (
                parameters.part(physical, name) for name in ("gain", "strength", "backlash", "limp_damping")
            )
            tree = parameters.tree(physical, carried)
            tree = dataclasses.replace(tree, damping=limp + powered * (tree.damping - limp))
            # A servo's gain acts before its limit, and a drive's after it.
            strength = strength if geared else gain
            law = kp * (gain / strength), kd * (gain / strength), bias * (gain / strength)
            given = servo(ca.vertcat(q, v), 0, 0, *law, arm.limits.torque, arm.actuators)
            torque, damping = (strength * part for part in given)
            if not geared:
                return advance(tree, ca.vertcat(q, v), torque, dt, damping)
            # Inside the backlash nothing but its own back-EMF holds the motor back, and the joint feels none of it.
            slack, back_emf = x[2 * n :], ca.fmax(tree.damping - limp, 0)
            resistance = (back_emf + damping) / dt + gain * kp + 1e-9
            crossed = ca.fmin(ca.fmax(slack + (torque - back_emf * v) / resistance, -backlash / 2), backlash / 2)
            x = advance(tree, ca.vertcat(q - slack, v), torque - resistance * (crossed - slack), dt, damping)
            return ca.vertcat(x[:n] + crossed, x[n:], crossed)

        inputs = {"physical": np.ones(parameters.physical.numel_out())}
        self._rollouts = Rollouts(Problem(System(step, self.nx, 4 * n + 4, _STEP, parameters=inputs)))

    def run(self, z: Array, starts: Array, inputs: Array, dt: float) -> Array:
        """Return the states (windows, steps + 1, nx)."""
        row = np.r_[0.0, dt, self.parameters.physical(z).full().ravel()]
        table = np.broadcast_to(row, (inputs.shape[1] + 1, len(row)))
        return self._rollouts.run(table, starts, inputs, keep=["states"]).states


def _knot_of(recordings: Sequence[Recording]) -> float:
    """Return the time between the readings that are compared, s: a whole number of ticks."""
    period = round(max(float(np.median(np.diff(recording.time))) for recording in recordings), 5)
    return period * np.ceil(_KNOT / period - 1e-3)


class Windows:
    """Stretches of equal length, each with its run-in.

    Args:
        places: For each window, the recording's index and the time at which its run-in ends, s.
        length: s.

    Attributes:
        times: Of each knot from the end of the run-in on, s, (windows, knots + 1).
        readings: At each knot after the run-in, (windows, knots, n).
        counted: Whether that reading is a real one, (windows, knots).
    """

    def __init__(
        self, model: Predictor, recordings: Sequence[Recording], places: Sequence[tuple[int, float]], length: float
    ) -> None:
        self._model, self.knot, arm = model, _knot_of(recordings), model.parameters.arm
        self._lead, self._delay = max(4, round(RUN_IN / self.knot)), model.parameters.places("delay")[0]
        knots = np.arange(-self._lead, round(length / self.knot) + 1)
        self._parts, readings, real = [], [], []
        for index, recording in enumerate(recordings):
            firsts = np.array([round(start / self.knot) for owner, start in places if owner == index])
            if len(firsts):
                times = (np.maximum(firsts, self._lead)[:, None] + knots) * self.knot
                self._parts.append((times[:, 0], *_integrated(recording, arm.actuators.goal_speed)))
                known = recording.time[recording.usable]
                readings.append(np.stack([np.interp(times, known, q) for q in recording.q[recording.usable].T], -1))
                after = np.searchsorted(known, times).clip(1, len(known) - 1)
                nearest = np.minimum(np.abs(known[after] - times), np.abs(times - known[after - 1]))
                real.append(nearest < 0.75 * np.median(np.diff(recording.time)))
        self._readings, self._real = np.concatenate(readings), np.concatenate(real)
        self.readings, self.counted = self._readings[:, self._lead + 1 :], self._real[:, self._lead + 1 :]
        beginnings = np.concatenate([part[0] for part in self._parts])
        self.times = beginnings[:, None] + self.knot * (knots[self._lead :] + self._lead)
        self._starts = np.zeros((len(self._readings), model.nx))
        first, _, third = self._readings[:, :3].swapaxes(0, 1)
        self._starts[:, : 2 * arm.n] = np.hstack([first, (third - first) / (2 * self.knot)])
        stable = arm.substeps(self.knot, "impedance" if any(each.kp.any() for each in recordings) else "torque")
        self._substeps = [max(stable, int(np.ceil(self.knot / step - 0.05))) for step in (_STEP, 1.3 * _KNOT)]
        self._inputs: dict[bool, tuple[tuple[float, float], Array]] = {}

    def errors(self, z: Array, bandwidth: float = 0.0, rough: bool = False, starts: Array | None = None) -> Array:
        """Return the readings less the predictions, (windows, knots, n).

        Args:
            bandwidth: Of the observer after the run-in, rad/s. 0 is open loop.
            rough: Take longer steps, which is enough for derivatives.
            starts: States (windows, nx) to take in place of a run-in.
        """
        return self.readings - self.states(z, bandwidth, rough, starts)[:, 1:, : self.readings.shape[2]]

    def states(self, z: Array, bandwidth: float = 0.0, rough: bool = False, starts: Array | None = None) -> Array:
        """Return the states (windows, knots + 1, nx) from the end of the run-in on. See `errors`."""
        substeps, key = self._substeps[rough], (self._model.parameters.values(z)[self._delay], bandwidth)
        if rough not in self._inputs or self._inputs[rough][0] != key:
            self._inputs[rough] = key, self._make_inputs(*key, substeps)
        inputs, lead, dt = self._inputs[rough][1], self._lead * substeps, self.knot / substeps
        if starts is not None:
            return self._model.run(z, starts, inputs[:, lead:], dt)[:, ::substeps]
        return self._model.run(z, self._starts, inputs, dt)[:, lead::substeps]

    def _make_inputs(self, delay: float, bandwidth: float, substeps: int) -> Array:
        """Each step gets the mean of the commands in force during it, so that the delay acts smoothly."""
        (count, knots, n), dt = self._readings.shape, self.knot / substeps
        inputs, done = np.zeros((count, (knots - 1) * substeps, 4 * n + 4)), 0
        # A semi-implicit step feels its input half a step early. Shift it so that every step size agrees with 1 ms.
        edges = np.arange(inputs.shape[1] + 1) * dt - delay - (dt - _STEP) / 2
        for firsts, time, values, integral in self._parts:
            times = firsts[:, None] + edges
            tick = (np.searchsorted(time, times, "right") - 1).clip(0)
            totals = integral[tick] + values[tick] * (times - time[tick])[..., None]
            inputs[done : done + len(firsts), :, : 3 * n + 2] = np.diff(totals, axis=1) / dt
            done += len(firsts)
        inputs[:, ::substeps, 3 * n + 2 : -2] = self._readings[:, :-1]
        inputs[:, ::substeps, -2:] = self._observer_gains(bandwidth) * self._real[:, :-1, None]
        return inputs

    def _observer_gains(self, bandwidth: float) -> Array:
        """Return an alpha-beta filter's gains at each knot. In the run-in they fit a line to the readings so far."""
        k = np.arange(self._readings.shape[1] - 1)
        pole = np.exp(-self.knot * np.where(k < self._lead, max(bandwidth, _RUN_IN_BANDWIDTH), bandwidth))
        growing = np.array([2 * (2 * k + 5), np.full(len(k), 6)]) / ((k + 3) * (k + 4)) * (k < self._lead)
        return np.maximum(growing, [1 - pole**2, (1 - pole) ** 2]).T / [1, self.knot]


def _integrated(recording: Recording, goal_speed: Array | None) -> tuple[Array, Array, Array]:
    """Return the times at which the inputs change, the inputs from then on, and their integral up to then."""
    time = recording.time
    values = np.column_stack([recording.bias, recording.kp, recording.kd, recording.powered, recording.carried])
    if goal_speed is not None:
        time, ticks, bias = _slewed(recording, goal_speed)
        values = np.hstack([bias, values[ticks, bias.shape[1] :]])
    areas = values[:-1] * np.diff(time)[:, None]
    return time, values, np.vstack([np.zeros_like(values[0]), np.cumsum(areas, axis=0)])


def _slewed(recording: Recording, goal_speed: Array) -> tuple[Array, Array, Array]:
    """Return each step of servos whose target moves to the goal at this speed: its time, its tick and its bias."""
    kp, periods = recording.kp, np.r_[np.diff(recording.time), _STEP]
    goals = np.divide(recording.bias, kp, out=recording.q.copy(), where=kp > 0)  # a limp one aims where it is
    targets = np.vstack([goals[:1], goals])  # as each tick begins
    for tick, strides in enumerate(np.outer(periods, goal_speed)):
        targets[tick + 1] = np.minimum(np.maximum(goals[tick], targets[tick] - strides), targets[tick] + strides)
    counts = np.clip(np.rint(periods / _STEP), 1, 1000).astype(int)
    ticks = np.repeat(np.arange(len(counts)), counts)
    steps, lengths = np.arange(len(ticks)) - (np.cumsum(counts) - counts)[ticks], (periods / counts)[ticks]
    strides = np.outer((steps + 1) * lengths, goal_speed)
    behind = goals[ticks] - np.clip(goals[ticks], targets[ticks] - strides, targets[ticks] + strides)
    return recording.time[ticks] + steps * lengths, ticks, recording.bias[ticks] - kp[ticks] * behind
