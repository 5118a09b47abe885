"""What the safety layer knows of a joint: one record of a structured array, whose fields compiled rules use by name.

Units are given for a joint that turns.
"""

from typing import Any, get_type_hints

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.runtime.safety.settings import MAX_STIFFNESS, STIFF_ERROR, UNTOLD_DELAY


class JointMemory:
    """The fields that carry over from one tick to the next. All start at 0."""

    load: float  # the estimated torque from outside the model, N m
    acceleration: float  # predicted for the tick, rad/s²
    last_goal: float
    last_kp: float
    error: float  # distance from the goal, rad
    least_error: float
    stalled_for: float  # s since `least_error` last fell
    swings: float  # how many times in a row it has reversed round a quiet goal
    swing_speed: float  # rad/s, as the last one began
    swing_age: float  # s since then


class Joint(JointMemory):
    """The record's layout. It is never instantiated."""

    # Constants; see `joint_records`.
    low: float
    high: float
    max_speed: float
    max_torque: float  # 0 without a motor
    swings_freely: bool  # as in `Envelope`
    stall: float  # this and the next two as in `TorqueCurve`
    slope: float
    back_emf: float
    max_kp: float
    own_kp: float
    own_kd: float
    is_servo: bool  # it runs its own gains, whatever the command says
    has_loop: bool  # the device applies the gains, all through the tick
    max_delay: float  # s of motion by which the goal may lead
    inertia: float
    friction: float
    creep: float
    dt: float
    braking: float  # this and the next three as in `Envelope`
    reaction: float
    overdrive: float
    unit: float

    # The state, and the command, which the limits change in place.
    q: float
    v: float
    age: float
    goal: float
    goal_speed: float
    kp: float
    kd: float
    feedforward: float

    # The prediction for this tick. Torques are means over the tick, N m.
    bias: float  # the torque that gives no acceleration
    min_acceleration: float
    max_acceleration: float
    min_effort: float  # what the motor can give at this speed
    max_effort: float
    feedback: float  # what the gains add if the joint keeps its speed
    added_inertia: float  # the torque that they give up for each rad/s², kg m²
    friction_torque: float
    effort: float  # the whole torque
    demand: float  # the size of the torque asked for, over `overdrive`
    lead: float  # the part of that torque which a delay may explain
    lowest: float  # the bounds on the acceleration in one solve
    highest: float
    at_bound: bool  # the envelope sets its acceleration
    fallback_acceleration: float  # of the gentlest motion that the envelope allows
    fallback_effort: float


# One object for all arms: Numba would compare an equal copy field by field at every call.
_DTYPE = np.dtype((np.record, np.dtype(list(get_type_hints(Joint).items()), align=True)))


def joint_records(arm: Arm, envelope: Envelope, dt: float) -> Any:
    """Return a `Joint` record for each of the arm's joints, (n,), with the constants filled in."""
    limits, actuators = arm.limits, arm.actuators
    is_servo = actuators.kind == "position"
    constants = {
        "low": limits.low,
        "high": limits.high,
        "max_speed": limits.speed,
        "max_torque": limits.torque,
        "swings_freely": envelope.swings_freely,
        **arm.robot.curve._asdict(),
        "max_kp": np.maximum(actuators.kp, arm.inertias * MAX_STIFFNESS),
        "own_kp": actuators.kp,
        "own_kd": actuators.kd,
        "is_servo": is_servo,
        "has_loop": actuators.kind != "torque",
        "max_delay": UNTOLD_DELAY * is_servo * _may_lead(arm, envelope),
        "inertia": arm.inertias,
        "friction": arm.tree.friction,
        "creep": arm.creep,
        "dt": dt,
        "braking": envelope.braking,
        "reaction": envelope.reaction,
        "overdrive": envelope.overdrive,
        "unit": envelope.unit,
    }
    joints = np.zeros(arm.n, _DTYPE)
    for name, values in constants.items():
        joints[name] = values
    return joints


def _may_lead(arm: Arm, envelope: Envelope) -> Array:
    """Return which servos are stiff enough to need a lead, and cannot be overloaded by one, (n,).

    Without a delay, a lead only saturates a servo. That keeps the torque limit if it is the servo's own, from the
    robot file. Under a limit that the `arm` mapping sets, the servo may well be stronger.
    """
    given = arm.robot.spec.limits
    has_own_limit = [name not in given or given[name].torque is None for name in arm.joints]
    return (arm.actuators.kp * STIFF_ERROR * envelope.unit > arm.limits.torque) & has_own_limit
