"""The safety layer's work in one tick, compiled. `armloop.runtime.safety.layer` sets up its tables."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.boxqp import box_qp
from armloop.common.jit import jit
from armloop.dynamics.compiler.kernel import call
from armloop.runtime.tick import KD, KP, TORQUE, Intervention, Q, V

STALE_SECONDS = 0.4
TRACKING_ERROR = 0.35
"""A joint this far from its goal (rad) that gets no closer for `TRACKING_SECONDS` stops the arm."""
TRACKING_SECONDS = 0.5

OVERDRIVEN = 1 << 8
"""A flag beside the interventions: the command asks a motor for more than twice its torque."""

KINDS = ("torque", "impedance", "position")
NOT_FINITE, STALE, BAD_READING, NOT_TRACKING, BEYOND = range(-1, -6, -1)
"""Reasons to stop."""

_HUGE = 1e9
_SWING_SHARE = 0.6  # of a motor's spare torque that centrifugal load may take before the arm is slowed
_POSITION, _SPEED, _TORQUE, _STEP = (int(Intervention[name]) for name in ("POSITION", "SPEED", "TORQUE", "STEP"))

# Rows of the table of constants, and of what the layer remembers between ticks.
(
    _LOW,
    _HIGH,
    _FASTEST,
    _STRONGEST,
    _OWN_KP,
    _OWN_KD,
    _MOST_KP,
    _BRAKING,
    _UNIT,
    _WILD,
    _FRICTION,
    _CREEP,
    _REACTION,
    _LEAD,
) = range(14)
_GOAL, _STIFF, _CLOSEST, _SINCE, _ERROR, _DEMAND, LOAD, ACCELERATION = range(8)
_TORQUE_KIND, _IMPEDANCE, _SERVO = range(3)


@jit
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@jit
def _alarm(table: Array, memory: Array, x: Array, age: Array, command: Array, elapsed: float) -> tuple[int, int]:
    """Return the reason to stop and its joint, or (0, 0)."""
    n = len(age)
    for j in range(n):
        q, v, unit = x[j], x[n + j], table[_UNIT, j]
        if not np.isfinite(q + v):
            return BAD_READING, j
        if not age[j] <= STALE_SECONDS:
            return STALE, j
        for row in range(5):
            if not np.isfinite(command[row, j]):
                return NOT_FINITE, j
        beyond = (q - table[_HIGH, j] if v > 0 else table[_LOW, j] - q) > 0.1 * unit and abs(v) > 0.5 * unit
        if table[_STRONGEST, j] and (beyond or abs(v) > 1.5 * table[_FASTEST, j] + unit):
            return BEYOND, j
        error = abs(_clip(command[Q, j], table[_LOW, j], table[_HIGH, j]) - q)
        fresh = min(error, memory[_ERROR, j]) < TRACKING_ERROR * unit or error > memory[_ERROR, j] + 0.2 * unit
        memory[_ERROR, j] = error
        memory[_SINCE, j] += elapsed
        if (
            fresh or error < 0.95 * memory[_CLOSEST, j]
        ):  # the goal is near, or has just jumped, or the joint gains on it
            memory[_CLOSEST, j], memory[_SINCE, j] = error, 0.0
        elif memory[_SINCE, j] > TRACKING_SECONDS and table[_STRONGEST, j]:
            return NOT_TRACKING, j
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
        flags |= _SPEED * (kd > 0 and speed != command[V, j]) | _TORQUE * (kp != command[KP, j] or kd != command[KD, j])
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
def _keep_envelope(table: Array, terms: Array, v: Array, dt: float, swinging: bool, a: Array, effort: Array) -> int:
    """Change the torques `effort` as little as keeps the accelerations in bounds, and set `a` to those."""
    n, flags = len(v), 0
    bias, low, high, mass = terms[0], terms[2], terms[3], terms[4:]
    wanted, gentle, gentle_effort = effort.copy(), np.empty(n), np.empty(n)
    for j in range(n):
        slowing = _clip(v[j] / (4 * dt), -table[_BRAKING, j], table[_BRAKING, j])
        gentle[j] = _clip(-slowing * swinging, low[j], high[j])
        if swinging and table[_STRONGEST, j]:  # a motor is about to be overpowered, so all must slow down
            low[j], high[j] = (low[j], gentle[j]) if v[j] > 0 else (gentle[j], high[j])
    _respond(mass, bias, wanted, low, high, a, effort)
    share = 1.0  # if that takes more torque than there is, fall back toward the gentlest safe motion
    for j in range(n):
        if effort[j] != wanted[j]:
            flags |= _SPEED if swinging or abs(v[j]) > 0.5 * table[_FASTEST, j] else _POSITION
        gentle_effort[j], limit = _needed(mass, bias, gentle, j), table[_STRONGEST, j]
        if abs(effort[j]) > limit:
            room = limit - np.sign(effort[j]) * gentle_effort[j]
            share = min(share, room / abs(effort[j] - gentle_effort[j]) if room > 0 else 0.0)
    for j in range(n if share < 1 else 0):
        limit = table[_STRONGEST, j]
        effort[j] = _clip(gentle_effort[j] + share * (effort[j] - gentle_effort[j]), -limit, limit)
        a[j] = gentle[j] + share * (a[j] - gentle[j])
    return flags


@jit
def _calmed(table: Array, j: int, v: float, dt: float, low: float, high: float) -> tuple[float, float]:
    """Narrow the bounds on a joint's acceleration: violent motion changes too much within a tick to predict."""
    unit, speed = table[_UNIT, j], 0.6 * table[_FASTEST, j]
    if np.isfinite(table[_LOW, j]):
        speed = min(speed, 4 * unit)
    most, inset = 100 * unit, min(30 * unit, (high - low) / 4)  # rad/s²; the inset keeps it off its stops
    low, high = low + inset, high - inset
    least, greatest = _clip((-speed - v) / (4 * dt), -most, most), _clip((speed - v) / (4 * dt), -most, most)
    return _clip(least, low, high), _clip(greatest, low, high)


@jit
def _lead(table: Array, j: int, v: float, mean: float) -> float:
    """Return the part of a stiff servo's torque `mean`, beyond its limit, that a delay may account for.

    A goal that arrives late must be ahead of the reading by the way covered meanwhile. Taking that for torque would
    throttle the joint. If there is no such delay the servo only saturates, and a blocked joint gets no lead.
    """
    return np.sign(v) * _clip(np.sign(v) * mean - table[_STRONGEST, j], 0.0, table[_LEAD, j] * abs(v))


@jit
def _limit_torque(
    inside: bool, dt: float, table: Array, memory: Array, terms: Array, x: Array, command: Array, effort: Array
) -> int:
    """Bring the mean torque over the tick, `effort`, within its limits and the envelope, by the feed-forward."""
    n, flags, swinging = len(effort), 0, False
    bias, holding, low, high, mass, a = terms[0], terms[1], terms[2], terms[3], terms[4:], memory[ACCELERATION]
    feedback, yielding, wanted, below, above = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    rubbing, lead = np.empty(n), np.empty(n)
    for j in range(n):
        kp, kd, v, limit = command[KP, j], command[KD, j], x[n + j], table[_STRONGEST, j]
        swinging |= limit > 0 and abs(bias[j] - holding[j]) > _SWING_SHARE * limit and abs(bias[j]) > 0.8 * limit
        bias[j] -= memory[LOAD, j]
        # A loop `inside` the device gives way as the joint moves, which acts like added inertia.
        feedback[j] = kp * (command[Q, j] - x[j] - inside * v * dt / 2) + kd * (command[V, j] - v)
        yielding[j] = inside * (kd * dt + kp * dt * dt / 2)
        wanted[j], below[j], above[j] = command[TORQUE, j] + feedback[j], -np.inf, np.inf
        mass[j, j] += yielding[j]
        # Dry friction takes up the first part of a push, which on a light wrist would be a large acceleration.
        # A joint may creep against it, so it counts only as far as that creeping keeps to the allowed speeds.
        slowest, fastest = v + table[_REACTION, j] * low[j], v + table[_REACTION, j] * high[j]
        least, most = (
            max(-table[_FRICTION, j], min(0.0, table[_CREEP, j] * slowest)),
            min(table[_FRICTION, j], max(0.0, table[_CREEP, j] * fastest)),
        )
        rubbing[j] = _clip(wanted[j] - bias[j], least, most)
        bias[j] += rubbing[j]
    _respond(mass, bias, wanted, below, above, a, effort)
    fine = not swinging
    for j in range(n):
        mass[j, j] -= yielding[j]
        mean, limit = wanted[j] - yielding[j] * a[j], table[_STRONGEST, j]
        effort[j] = _clip(mean, -limit, limit)
        fine &= effort[j] == mean
        lead[j] = _lead(table, j, x[n + j], mean)
        mean -= lead[j]
        memory[_DEMAND, j] = abs(mean) / table[_WILD, j]
        flags |= _TORQUE * (abs(mean) > limit * (1 + 1e-6)) | OVERDRIVEN * (abs(mean) > table[_WILD, j])
    for j in range(n):
        if flags & OVERDRIVEN:
            low[j], high[j] = _calmed(table, j, x[n + j], dt, low[j], high[j])
        if not table[_STRONGEST, j]:  # nothing can be asked of a joint without a motor
            low[j], high[j] = -np.inf, np.inf
        fine &= low[j] <= a[j] <= high[j]
    if not fine:
        flags |= _keep_envelope(table, terms, x[n:], dt, swinging, a, effort)
    for j in range(n):
        bias[j] -= rubbing[j]
        if not inside or not table[_STRONGEST, j]:  # the plant must not redo this sum with its raw readings
            command[KP, j], command[KD, j], command[TORQUE, j] = 0.0, 0.0, effort[j]
        elif not fine:
            saturated = effort[j] * np.sign(lead[j]) > (1 - 1e-6) * table[_STRONGEST, j]
            command[TORQUE, j] = effort[j] + yielding[j] * a[j] - feedback[j] + saturated * lead[j]
    return flags


@jit
def guard(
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
    """Fill `command` and `effort`. Return the flags and the most strained joint; or a reason to stop and its joint.

    The kernel `model` gives `terms`: bias, holding torque, least and greatest acceleration, and the mass matrix.
    """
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
    flags |= _limit_torque(kind != _TORQUE_KIND, dt, table, memory, terms, x, command, effort)
    return flags, int(np.argmax(memory[_DEMAND]))
