"""Limits: the rules that filter a command. Each changes `Joint` records in place, as little as it must.

They predict the tick with the model `effort = mass @ acceleration + bias`, and return `Intervention` flags.
"""

from collections.abc import Sequence
from math import copysign, inf, isfinite

import numpy as np

from armloop.common.arrays import Array
from armloop.common.boxqp import box_qp
from armloop.common.jit import jit
from armloop.dynamics.robot import torque_range
from armloop.runtime.safety.joint import Joint
from armloop.runtime.safety.settings import (
    CENTRIFUGAL_SHARE,
    DEVICE_PERIOD,
    LOADED_SHARE,
    MAX_MAGNITUDE,
    OVERDRIVE_ACCELERATION,
    OVERDRIVE_INSET,
    OVERDRIVE_SPEED,
    OVERDRIVE_SPEED_SHARE,
    SETTLING_TICKS,
)
from armloop.runtime.tick import Intervention

_POSITION, _SPEED, _TORQUE, _STEP = (int(Intervention[name]) for name in ("POSITION", "SPEED", "TORQUE", "STEP"))
_ROUNDING = 1e-6  # a command this near its torque limit, as a share, is at it
_torque_range = jit(torque_range, allocates=False)


@jit(allocates=False)
def apply_limits(joints: Sequence[Joint], mass: Array, holding: Array, elapsed: float) -> int:
    """Filter the command. `holding` (n,) is the bias without centrifugal and Coriolis torque."""
    flags, overloaded, overdriven = 0, np.bool_(False), False  # a literal would have `_keep_envelope` compiled twice
    actuated = True
    for j in range(len(joints)):
        joint = joints[j]
        joint.min_effort, joint.max_effort = _torque_range(
            joint.max_torque, joint.stall, joint.slope, joint.back_emf, joint.v
        )
        flags |= _limit_gains(joint)
        flags |= _limit_goal(joint, elapsed)
        overloaded |= _has_centrifugal_overload(joint, holding[j])
        actuated &= not joint.swings_freely
        _predict_torque(joint)
        mass[j, j] += joint.added_inertia
        joint.lowest, joint.highest = -inf, inf
    _accelerate(joints, mass)

    overloaded &= actuated  # braking the other joints does not slow one that swings freely
    passes = not overloaded
    for j in range(len(joints)):
        joint = joints[j]
        mass[j, j] -= joint.added_inertia
        asked = joint.effort - joint.added_inertia * joint.acceleration
        flags |= _limit_torque(joint, asked)
        passes &= joint.effort == asked
        overdriven |= joint.demand > 1
    for joint in joints:
        if not joint.max_torque:  # nothing can be asked of a joint without a motor
            joint.min_acceleration, joint.max_acceleration = -inf, inf
        elif overdriven:
            _limit_overdrive(joint)
        passes &= joint.min_acceleration <= joint.acceleration <= joint.max_acceleration
    if not passes:
        flags |= _keep_envelope(joints, mass, overloaded)

    for joint in joints:
        if not (joint.has_loop and joint.max_torque):  # the plant must not redo this sum with its raw readings
            joint.kp, joint.kd, joint.feedforward = 0.0, 0.0, joint.effort
        elif not passes:
            joint.feedforward = joint.effort + joint.added_inertia * joint.acceleration - joint.feedback
            sign = copysign(1.0, joint.lead)
            if sign * joint.effort > _most_effort(joint, sign) - _ROUNDING * joint.max_torque:  # still saturated
                joint.feedforward += joint.lead
    return flags


@jit(allocates=False)
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@jit(allocates=False)
def _most_effort(joint: Joint, sign: float) -> float:
    """Return the most torque that the motor can give in this direction."""
    return joint.max_effort if sign > 0 else -joint.min_effort


@jit(allocates=False)
def _limit_gains(joint: Joint) -> int:
    """Keep the gains positive and stable. A position servo runs its own, toward a goal at rest."""
    if joint.is_servo:
        joint.goal_speed, joint.kp, joint.kd = 0.0, joint.own_kp, joint.own_kd
    asked_kp, asked_kd = joint.kp, joint.kd
    joint.kp, joint.kd = _clip(asked_kp, 0.0, joint.max_kp), _clip(asked_kd, 0.0, MAX_MAGNITUDE)
    joint.feedforward = _clip(joint.feedforward, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    return _TORQUE * (joint.kp != asked_kp or joint.kd != asked_kd)


@jit(allocates=False)
def _limit_goal(joint: Joint, elapsed: float) -> int:
    """Keep the goal in range, and both its motion and the goal speed under the speed limit."""
    last, step = joint.last_goal if joint.last_kp else joint.q, joint.max_speed * elapsed
    in_range = _clip(joint.goal, joint.low, joint.high)
    goal = _clip(in_range, last - step, last + step) if joint.kp else in_range
    speed = _clip(joint.goal_speed, -joint.max_speed, joint.max_speed)
    flags = _POSITION * (joint.kp > 0 and in_range != joint.goal) | _STEP * (goal != in_range)
    flags |= _SPEED * (joint.kd > 0 and speed != joint.goal_speed)
    joint.goal, joint.goal_speed, joint.last_goal, joint.last_kp = goal, speed, goal, joint.kp
    return flags


@jit(allocates=False)
def _has_centrifugal_overload(joint: Joint, holding: float) -> bool:
    """The motion of the other joints is about to overpower this one's motor."""
    limit = joint.max_torque
    return (
        limit > 0 and abs(joint.bias - holding) > CENTRIFUGAL_SHARE * limit and abs(joint.bias) > LOADED_SHARE * limit
    )


@jit(allocates=False)
def _predict_torque(joint: Joint) -> None:
    """Set `effort` to the command's torque at constant speed, and add load and Coulomb friction to `bias`."""
    kp, kd, v, dt = joint.kp, joint.kd, joint.v, joint.dt
    # A loop in the device gives way as the joint speeds up, which acts like added inertia.
    travel = joint.has_loop * v * max(dt - DEVICE_PERIOD, 0.0) / 2  # the mean of what its samples see
    joint.feedback = kp * (joint.goal - joint.q - travel) + kd * (joint.goal_speed - v)
    # A heavy joint's speed changes evenly over the tick (shares 1/2 and 1/6), and a light one's at once (1 and 1/2).
    lightness = kd * dt / (kd * dt + 6 * joint.inertia)
    joint.added_inertia = joint.has_loop * (kd * dt * (1 + lightness) / 2 + kp * dt * dt * (1 + 2 * lightness) / 6)
    joint.effort = joint.feedforward + joint.feedback
    joint.bias -= joint.load
    # Friction takes up the first part of a push, which on a light wrist would be a large acceleration.
    # A joint may creep against it, so it counts only as far as that creeping keeps to the allowed speeds.
    least = _clip(joint.creep * (v + joint.reaction * joint.min_acceleration), -joint.friction, 0.0)
    most = _clip(joint.creep * (v + joint.reaction * joint.max_acceleration), 0.0, joint.friction)
    joint.friction_torque = _clip(joint.effort - joint.bias, least, most)
    joint.bias += joint.friction_torque


@jit(allocates=False)
def _limit_torque(joint: Joint, asked: float) -> int:
    """Clip the mean torque over the tick, and set aside as `lead` the excess that an unstated delay may explain.

    A goal that arrives late must be ahead of the reading by the way covered meanwhile. On a stiff servo that looks
    like a large torque, and clipping it would throttle the joint. A blocked joint gets no lead, since it is at rest.
    """
    joint.effort = _clip(asked, joint.min_effort, joint.max_effort)
    sign = copysign(1.0, joint.v)
    explained = joint.max_delay * joint.own_kp * abs(joint.v)
    joint.lead = sign * _clip(sign * asked - _most_effort(joint, sign), 0.0, explained)
    asked -= joint.lead
    joint.demand = abs(asked) / joint.overdrive
    return _TORQUE * (max(asked - joint.max_effort, joint.min_effort - asked) > _ROUNDING * joint.max_torque)


@jit(allocates=False)
def _limit_overdrive(joint: Joint) -> None:
    """Narrow the bounds on the acceleration: violent motion changes too much within a tick to predict."""
    speed, most = OVERDRIVE_SPEED_SHARE * joint.max_speed, OVERDRIVE_ACCELERATION * joint.unit
    if isfinite(joint.low):
        speed = min(speed, OVERDRIVE_SPEED * joint.unit)
    inset = min(OVERDRIVE_INSET * joint.unit, (joint.max_acceleration - joint.min_acceleration) / 4)
    low, high, settling = joint.min_acceleration + inset, joint.max_acceleration - inset, SETTLING_TICKS * joint.dt
    joint.min_acceleration = _clip(_clip((-speed - joint.v) / settling, -most, most), low, high)
    joint.max_acceleration = _clip(_clip((speed - joint.v) / settling, -most, most), low, high)


@jit(allocates=False)
def _keep_envelope(joints: Sequence[Joint], mass: Array, slow_down: bool) -> int:
    """Change the torques as little as keeps all accelerations in bounds, and so all speeds and positions.

    By Gauss's principle this is what a mechanical stop would do: only joints at a bound get another torque.
    """
    for joint in joints:
        braking = _clip(joint.v / (SETTLING_TICKS * joint.dt), -joint.braking, joint.braking) * slow_down
        joint.fallback_acceleration = _clip(-braking, joint.min_acceleration, joint.max_acceleration)
        if slow_down and joint.max_torque and joint.v > 0:
            joint.max_acceleration = joint.fallback_acceleration
        elif slow_down and joint.max_torque:
            joint.min_acceleration = joint.fallback_acceleration
        gentlest = joint.fallback_acceleration
        joint.lowest, joint.highest = (-inf, inf) if joint.swings_freely else (gentlest, gentlest)
    _accelerate(joints, mass)  # a joint that swings freely goes where the others' gentlest motion takes it
    for joint in joints:
        joint.fallback_acceleration = joint.acceleration
        joint.lowest, joint.highest = joint.min_acceleration, joint.max_acceleration
    _accelerate(joints, mass)
    flags = 0
    for j in range(len(joints)):
        joint = joints[j]
        needed = joint.fallback_effort = joint.bias
        for i in range(len(joints)):
            needed += mass[j, i] * joints[i].acceleration
            joint.fallback_effort += mass[j, i] * joints[i].fallback_acceleration
        if joint.at_bound and needed != joint.effort:
            joint.effort = needed
            flags |= _SPEED if slow_down or abs(joint.v) > joint.max_speed / 2 else _POSITION
    _fall_back(joints)
    return flags


@jit(allocates=False)
def _fall_back(joints: Sequence[Joint]) -> None:
    """If that takes more torque than a motor has, blend all joints toward the gentlest motion within the bounds."""
    share = 1.0
    for joint in joints:
        if not joint.min_effort <= joint.effort <= joint.max_effort:
            sign = copysign(1.0, joint.effort - joint.max_effort)
            room = _most_effort(joint, sign) - sign * joint.fallback_effort
            share = min(share, room / abs(joint.effort - joint.fallback_effort) if room > 0 else 0.0)
    if share < 1:
        for joint in joints:
            effort, acceleration = joint.fallback_effort, joint.fallback_acceleration
            joint.effort = _clip(effort + share * (joint.effort - effort), joint.min_effort, joint.max_effort)
            joint.acceleration = acceleration + share * (joint.acceleration - acceleration)


@jit
def _accelerate(joints: Sequence[Joint], mass: Array) -> None:
    """Forward dynamics: set the accelerations from `lowest` to `highest` that are nearest to what the efforts give."""
    n = len(joints)
    gradient, low, high, solution, free = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n, np.bool_)
    for j in range(n):
        joint = joints[j]
        gradient[j] = joint.bias - joint.effort
        low[j], high[j] = joint.lowest, joint.highest
    box_qp(mass, gradient, low, high, solution, free, np.empty((n, n)), np.empty((2, n)))
    for j in range(n):
        joints[j].acceleration, joints[j].at_bound = solution[j], not free[j]
