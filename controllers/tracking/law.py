"""The tracker's control law for one tick, compiled."""

from typing import Any, NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.controllers.tracking.compensation import (
    backlash_offset,
    coulomb_friction,
    direction_of,
    integrate,
    learn_friction,
    load_friction,
)
from armloop.controllers.tracking.payload import add_payload_feedback, carry, learn_payload
from armloop.dynamics.robot import torque_range

_torque_range = jit(torque_range, allocates=False)
_JOINT_FIELDS = (
    "device_kp",  # N m/rad of the loop inside the device; 0 for a torque actuator
    "servo_kd",  # N m s/rad with which a position servo, which takes no goal speed, brakes the planned motion
    "limit",  # N m
    "stall",  # this and the next two as in `TorqueCurve`
    "slope",
    "back_emf",
    "friction",  # Coulomb friction, N m
    "creep",  # see `Arm.creep`
    "unsticking_rate",  # 1/s: turns the position error into a speed, which also steers the friction's compensation
    "load_friction",  # the share of the motor's torque that the gear loses
    "backlash",  # rad
    "crossing",  # N m; see `backlash_offset`
    "integral_rate",  # 1/s
    "integral_lag",  # s that each kg m² of payload adds to 1 / `integral_rate`
    "leak_rate",  # 1/s at which the integral term fades
    "learning_rate",  # 1/s, of `learned_friction`
    # What changes from tick to tick:
    "integral",  # N m
    "learned_friction",  # N m
    "error",  # reference less measurement, rad
    "speed_error",  # rad/s
    "acceleration",  # of the reference, rad/s²
)
JOINT = np.dtype((np.record, [(name, float) for name in _JOINT_FIELDS]))


class Reference(NamedTuple):
    """A Trajectory as compiled code takes it. A single row of `gains` or `regressors` serves every step."""

    states: Array
    torques: Array
    gains: Array
    regressors: Array
    step: float


@jit(allocates=False)
def _interpolate(states: Array, step: float, time: float, j: int) -> tuple[float, float]:
    """Return joint j's position and speed between knots.

    A semi-implicit step gives each knot the speed of the half step before it. This parabola passes through the
    knots' positions with those speeds at those times, and its acceleration is the plan's.
    """
    n, last = states.shape[1] // 2, len(states) - 1
    place = min(max(time / step + 0.5, 0.0), last)
    k = min(int(place), last - 1)
    since, v, a = (place - k) * step, states[k, n + j], (states[k + 1, n + j] - states[k, n + j]) / step
    return states[k, j] + v * (since - step / 2) + a * since**2 / 2, v + a * since


@jit(allocates=False)
def track(
    fields: tuple[Any, ...], joints: Array, payloads: Array, weighed: float, jacobian: Array, in_contact: bool,
    q: Array, v: Array, time: float, dt: float, out: Array,
) -> None:  # fmt: skip
    """Fill `out` (3, n) with the command's `q`, `v` and `torque`, and update what `joints` and `payloads[0]` learn.

    `fields` are a Reference's: Numba takes a microsecond longer to recognise a named tuple than a plain one.
    `weighed` is the payload that the observer has found (kg), and `jacobian` (3, n) the tool's.
    """
    reference = Reference(*fields)
    states, torques, step, n = reference.states, reference.torques, reference.step, len(q)
    middle = time + dt / 2  # a command is held for the whole tick, so it is taken from the middle
    place = min(max(middle / step, 0.0), len(torques) - 1)
    k, following = int(place), min(int(place) + 1, len(torques) - 1)
    gain = reference.gains[min(k, len(reference.gains) - 1)]
    regressors = reference.regressors[min(k, len(reference.regressors) - 1)]
    payload, mass = payloads[0], payloads[0].mass
    for j in range(n):
        position, speed = _interpolate(states, step, time, j)
        joints[j].error, joints[j].speed_error = position - q[j], speed - v[j]
        joints[j].acceleration = (_interpolate(states, step, time + dt, j)[1] - speed) / dt if weighed else 0.0

    for j in range(n):
        joint = joints[j]
        goal, speed = _interpolate(states, step, middle, j)
        spring, damper, direction = 0.0, 0.0, direction_of(speed)
        for i in range(n):
            spring += gain[j, i] * joints[i].error
            damper += gain[j, n + i] * joints[i].speed_error
        if mass:
            spring, damper = add_payload_feedback(spring, damper, mass, regressors, joints, j)

        torque = torques[k, j] + (place - k) * (torques[following, j] - torques[k, j]) + spring + damper
        torque += mass * regressors[j].torque_per_kg
        carrying, inertia = carry(payload, weighed, jacobian, joints, j)
        torque += carrying
        slip = speed + joint.unsticking_rate * joint.error
        torque += coulomb_friction(slip, joint.friction, joint.creep) + joint.learned_friction * direction
        torque += load_friction(torque, direction, joint.load_friction) + joint.integral
        lead = backlash_offset(torque - joint.integral, joint.backlash, joint.crossing)
        out[0, j], out[1, j] = goal + lead, speed
        least, most = _torque_range(joint.limit, joint.stall, joint.slope, joint.back_emf, speed)
        out[2, j] = min(max(torque, least), most) + joint.servo_kd * speed

        if in_contact:
            continue
        device_spring = joint.device_kp * (joint.error + lead)
        integrate(
            joint,
            spring + device_spring,
            least < torque + device_spring < most,
            dt / (1 + joint.integral_rate * joint.integral_lag * inertia),
        )
        if joint.learning_rate:
            learn_friction(joint, spring + damper, direction, dt)
        learn_payload(payload, regressors[j], spring + damper, dt)
    payload.mass = 0.0 if weighed else min(max(payload.mass, 0.0), payload.most)  # what was weighed is carried already
