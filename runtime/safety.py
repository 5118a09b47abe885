"""The safety layer. Every command passes it, on every plant."""

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.boxqp import box_qp
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm
from armloop.dynamics.envelope import Envelope
from armloop.dynamics.kernel import Kernel, call
from armloop.runtime.interface import State
from armloop.runtime.tick import KD, KP, TORQUE, Intervention, Q, V

STALE_SECONDS = 0.4
TRACKING_ERROR = 0.35
"""A joint this far from its goal (rad) that gets no closer for `TRACKING_SECONDS` stops the arm."""
TRACKING_SECONDS = 0.5

_HUGE = 1e9
_SWING_SHARE = 0.6  # of a motor's spare torque that centrifugal load may take before the arm is slowed
_POSITION, _SPEED, _TORQUE, _STEP = (
    int(Intervention[name]) for name in ("POSITION", "SPEED", "TORQUE", "STEP")
)

# Rows of the table of constants, and of what the layer remembers between ticks.
_LOW, _HIGH, _FASTEST, _STRONGEST, _OWN_KP, _OWN_KD, _MOST_KP, _BRAKING, _UNIT = range(9)
_GOAL, _STIFF, _CLOSEST, _SINCE, _LOAD = range(5)
_TORQUE_KIND, _IMPEDANCE, _SERVO = range(3)
_ALARMS = {
    -1: "The command for joint {joint!r} is not a finite number.",
    -2: f"Joint {{joint!r}} has given no reading for {STALE_SECONDS} s. Check its cable and power.",
    -3: "The reading of joint {joint!r} is not a finite number.",
    -4: "Joint {joint!r} is far from its goal and is not getting closer. It may be blocked, or too weak.",
    -5: "Joint {joint!r} has passed its range or its speed limit. Something pushes it, or the model is wrong.",
}


@jit
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@jit
def _alarm(
    table: Array, memory: Array, x: Array, age: Array, command: Array, elapsed: float
) -> tuple[int, int]:
    """Return the reason to stop and its joint, or (0, 0)."""
    n = len(age)
    for j in range(n):
        q, v, unit = x[j], x[n + j], table[_UNIT, j]
        if not np.isfinite(q + v):
            return -3, j
        if not age[j] <= STALE_SECONDS:
            return -2, j
        for row in range(5):
            if not np.isfinite(command[row, j]):
                return -1, j
        beyond = (q - table[_HIGH, j] if v > 0 else table[_LOW, j] - q) > 0.1 * unit and abs(v) > 0.5 * unit
        if table[_STRONGEST, j] and (beyond or abs(v) > 1.5 * table[_FASTEST, j] + unit):
            return -5, j
        error = abs(_clip(command[Q, j], table[_LOW, j], table[_HIGH, j]) - q)
        memory[_SINCE, j] += elapsed
        if (
            error < max(TRACKING_ERROR * unit, 0.95 * memory[_CLOSEST, j])
            or error > memory[_CLOSEST, j] + unit
        ):
            memory[_CLOSEST, j], memory[_SINCE, j] = error, 0.0
        elif memory[_SINCE, j] > TRACKING_SECONDS and table[_STRONGEST, j]:
            return -4, j
    return 0, 0


@jit
def _limit_fields(kind: int, table: Array, memory: Array, x: Array, elapsed: float, command: Array) -> int:
    """Bring the goal, speed and gains within their limits, in place."""
    flags = 0
    for j in range(command.shape[1]):
        if kind == _SERVO:
            command[V, j], command[KP, j], command[KD, j] = 0.0, table[_OWN_KP, j], table[_OWN_KD, j]
        kp, kd = _clip(command[KP, j], 0.0, table[_MOST_KP, j]), _clip(command[KD, j], 0.0, _HUGE)
        last, stride = memory[_GOAL, j] if memory[_STIFF, j] else x[j], table[_FASTEST, j] * elapsed
        inside = _clip(command[Q, j], table[_LOW, j], table[_HIGH, j])
        goal = _clip(inside, last - stride, last + stride) if kp else inside
        speed = _clip(command[V, j], -table[_FASTEST, j], table[_FASTEST, j])
        flags |= _POSITION * (kp > 0 and inside != command[Q, j]) | _STEP * (goal != inside)
        flags |= _SPEED * (kd > 0 and speed != command[V, j]) | _TORQUE * (
            kp != command[KP, j] or kd != command[KD, j]
        )
        command[Q, j], command[V, j], command[KP, j], command[KD, j] = goal, speed, kp, kd
        command[TORQUE, j] = _clip(command[TORQUE, j], -_HUGE, _HUGE)
        memory[_GOAL, j], memory[_STIFF, j] = goal, kp
    return flags


@jit
def _respond(mass: Array, bias: Array, torque: Array, low: Array, high: Array, a: Array, out: Array) -> None:
    """Find the accelerations within bounds that are nearest to those of `torque`, and the torque that gives them.

    By Gauss's principle this is what a mechanical stop would do: only joints at a bound get another torque.
    """
    n = len(a)
    free, inverse, work = np.empty(n, np.bool_), np.empty((n, n)), np.empty((3, n))
    for j in range(n):
        work[2, j] = bias[j] - torque[j]
    box_qp(mass, work[2], low, high, a, free, inverse, work)
    for j in range(n):
        out[j] = torque[j] if free[j] else _needed(mass, bias, a, j)


@jit
def _needed(mass: Array, bias: Array, a: Array, j: int) -> float:
    torque = bias[j]
    for i in range(len(a)):
        torque += mass[j, i] * a[i]
    return torque


@jit
def _guard(
    model: int,
    kind: int,
    dt: float,
    elapsed: float,
    stopping: bool,
    table: Array,
    memory: Array,
    terms: Array,
    x: Array,
    age: Array,
    requested: Array,
    command: Array,
    effort: Array,
) -> tuple[int, int]:
    n = len(age)
    if not stopping:
        alarm, joint = _alarm(table, memory, x, age, requested, elapsed)
        if alarm:
            return alarm, joint
    for row in range(5):
        for j in range(n):
            command[row, j] = requested[row, j]
    flags = _limit_fields(kind, table, memory, x, elapsed, command)
    call(model, x, x, terms)
    bias, holding, low, high, mass = terms[0], terms[1], terms[2], terms[3], terms[4:]
    scratch = np.empty((7, n))
    feedback, yielding, wanted, a, below, above, coasting = (
        scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5], scratch[6],
    )  # fmt: skip

    # The mean torque over the tick. A loop inside the device gives way as the joint moves, like added inertia.
    inside, swinging = kind != _TORQUE_KIND, False
    for j in range(n):
        kp, kd, v, limit = command[KP, j], command[KD, j], x[n + j], table[_STRONGEST, j]
        swinging |= (
            limit > 0 and abs(bias[j] - holding[j]) > _SWING_SHARE * limit and abs(bias[j]) > 0.8 * limit
        )
        bias[j] -= memory[_LOAD, j]
        feedback[j] = kp * (command[Q, j] - x[j] - inside * v * dt / 2) + kd * (command[V, j] - v)
        yielding[j] = inside * (kd * dt + kp * dt * dt / 2)
        wanted[j], below[j], above[j] = command[TORQUE, j] + feedback[j], -np.inf, np.inf
        mass[j, j] += yielding[j]
    _respond(mass, bias, wanted, below, above, a, effort)
    unchanged = not swinging
    for j in range(n):
        mass[j, j] -= yielding[j]
        mean, limit = wanted[j] - yielding[j] * a[j], table[_STRONGEST, j]
        wanted[j] = effort[j] = _clip(mean, -limit, limit)
        flags |= _TORQUE * (abs(mean) > limit * (1 + 1e-6))
        if not limit:  # nothing can be asked of a joint without a motor
            low[j], high[j] = -np.inf, np.inf
        unchanged &= wanted[j] == mean and low[j] <= a[j] <= high[j]

    if not unchanged:
        for j in range(n):
            v, braking = x[n + j], table[_BRAKING, j]
            coasting[j] = _clip(-swinging * _clip(v / (4 * dt), -braking, braking), low[j], high[j])
            if swinging and table[_STRONGEST, j]:  # a motor is about to be overpowered: nothing may speed up
                low[j], high[j] = (low[j], coasting[j]) if v > 0 else (coasting[j], high[j])
        _respond(mass, bias, wanted, low, high, a, effort)
        share = 1.0  # if that takes more torque than there is, fall back toward the gentlest safe motion
        for j in range(n):
            if effort[j] != wanted[j]:
                flags |= _SPEED if swinging or abs(x[n + j]) > 0.5 * table[_FASTEST, j] else _POSITION
            below[j], limit = _needed(mass, bias, coasting, j), table[_STRONGEST, j]
            if abs(effort[j]) > limit:
                room = limit - np.sign(effort[j]) * below[j]
                share = min(share, room / abs(effort[j] - below[j]) if room > 0 else 0.0)
        for j in range(n):
            if share < 1:
                effort[j] = _clip(
                    below[j] + share * (effort[j] - below[j]), -table[_STRONGEST, j], table[_STRONGEST, j]
                )
                a[j] = coasting[j] + share * (a[j] - coasting[j])
            command[TORQUE, j] = effort[j] + yielding[j] * a[j] - feedback[j]
    for j in range(n):
        if not inside or not table[_STRONGEST, j]:  # the plant must not redo this sum with its raw readings
            command[KP, j], command[KD, j], command[TORQUE, j] = 0.0, 0.0, effort[j]
    return flags, 0


class Safety:
    """Keeps position, speed, torque and step limits, and tells when the arm must stop.

    It predicts each tick with the arm's model, and changes the torque only as far as it must for every joint to
    stay inside the `Envelope`.

    Attributes:
        x: The state `[q, v]` that the next command is judged in. The loop sets it.
        load: The estimated torque from outside the model, (n,).
        bias, mass: The model's terms at the last state: `torque = mass @ a + bias`.
    """

    def __init__(self, arm: Arm, dt: float, state: State) -> None:
        n, limits, actuators = arm.n, arm.limits, arm.actuators
        self.envelope, self._joints, self._dt = Envelope(arm, dt), arm.joints, dt
        self._kind = ("torque", "impedance", "position").index(actuators.kind)
        stiffest = np.maximum(actuators.kp, arm.inertias * 5e5)  # stable in a device that runs at 1 kHz
        self._table = np.array(
            [limits.low, limits.high, limits.speed, limits.torque, actuators.kp, actuators.kd, stiffest,
             self.envelope.braking, self.envelope.unit]
        )  # fmt: skip
        q, v = ca.SX.sym("q", n), ca.SX.sym("v", n)
        rows = (
            arm.inverse_dynamics(q, v, np.zeros(n)),
            arm.holding_torque(q),
            *self.envelope.accelerations(q, v),
        )
        terms = ca.densify(ca.horzcat(*rows, arm.mass_matrix(q)).T)
        self._model = Kernel(ca.Function("terms", [q, v], [terms]), lanes=1).address
        self._terms, self._memory, self.x = np.zeros((4 + n, n)), np.zeros((5, n)), np.r_[state.q, state.v]
        self.bias, self.mass, self.load = self._terms[0], self._terms[4:], self._memory[_LOAD]
        resting = np.zeros((5, n))
        resting[Q] = state.q
        self.filter(
            resting, state.age, dt, True, resting.copy(), np.empty(n)
        )  # compiles, and fills the terms

    def filter(
        self, requested: Array, age: Array, elapsed: float, stopping: bool, applied: Array, effort: Array
    ) -> int | str:
        """Fill `applied` (5, n) and `effort` (n,), and return the Intervention flags; or return why to stop.

        Args:
            elapsed: Seconds since the last tick.
            stopping: The arm is already stopping, so limit the command whatever else is wrong.
        """
        flags, joint = _guard(
            self._model, self._kind, self._dt, elapsed, stopping, self._table, self._memory, self._terms,
            self.x, age, requested, applied, effort,
        )  # fmt: skip
        return flags if flags >= 0 else _ALARMS[flags].format(joint=self._joints[joint])
