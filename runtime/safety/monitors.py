"""Monitors: the rules that stop the arm. Each is a message in `ALARMS` and a test of a `Joint` in `first_alarm`."""

from math import isfinite

from armloop.common.jit import jit
from armloop.runtime.safety.joint import Joint
from armloop.runtime.safety.settings import (
    GOAL_JUMP,
    OVERSPEED_FACTOR,
    OVERSPEED_MARGIN,
    OVERTRAVEL,
    OVERTRAVEL_SPEED,
    STALE_SECONDS,
    SWING_SECONDS,
    SWING_SPEED,
    TRACKING_ERROR,
    TRACKING_PROGRESS,
    TRACKING_SECONDS,
)

BAD_READING, STALE_READING, BAD_COMMAND, RUNAWAY, STALLED = range(1, 6)
ALARMS = {
    BAD_READING: "The reading of joint {!r} is not a finite number.",
    STALE_READING: f"Joint {{!r}} has given no reading for {STALE_SECONDS} s. Check its cable and power.",
    BAD_COMMAND: "The command for joint {!r} is not a finite number.",
    RUNAWAY: "Joint {!r} has passed its range or its speed limit. Something pushes it, or the model is wrong.",
    STALLED: "Joint {!r} is far from its goal and is not getting closer. It may be blocked, or too weak.",
}


@jit(allocates=False)
def first_alarm(joint: Joint, elapsed: float) -> int:
    """Return the key in `ALARMS` of the first reason that this joint gives to stop, or 0."""
    if not isfinite(joint.q + joint.v):
        return BAD_READING
    if not joint.age <= STALE_SECONDS:
        return STALE_READING
    for field in (joint.goal, joint.goal_speed, joint.kp, joint.kd, joint.feedforward):
        if not isfinite(field):
            return BAD_COMMAND
    _count_swings(joint, elapsed)
    if joint.max_torque and _runs_away(joint):
        return RUNAWAY
    if joint.max_torque and _is_stalled(joint, elapsed):
        return STALLED
    return 0


@jit(allocates=False)
def _count_swings(joint: Joint, elapsed: float) -> None:
    """Count the reversals of a joint whose goal hardly moves. They stop nothing until the run's end."""
    fast = SWING_SPEED * joint.unit
    joint.swing_age += elapsed
    if joint.swing_age > SWING_SECONDS or abs(joint.goal - joint.last_goal) > fast / 2 * elapsed:
        joint.swings, joint.swing_speed, joint.swing_age = 0.0, 0.0, 0.0
    elif joint.max_torque and abs(joint.v) > fast and joint.v * joint.swing_speed <= 0:
        joint.swings, joint.swing_speed, joint.swing_age = joint.swings + 1, joint.v, 0.0


@jit(allocates=False)
def _runs_away(joint: Joint) -> bool:
    """The joint is well out of its range and leaving, or well over its speed limit."""
    outside, speed = joint.q - joint.high if joint.v > 0 else joint.low - joint.q, abs(joint.v)
    leaving = outside > OVERTRAVEL * joint.unit and speed > OVERTRAVEL_SPEED * joint.unit
    return leaving or speed > OVERSPEED_FACTOR * joint.max_speed + OVERSPEED_MARGIN * joint.unit


@jit(allocates=False)
def _is_stalled(joint: Joint, elapsed: float) -> bool:
    """The joint has been far from its goal for some time, and gets no closer."""
    error = abs(min(max(joint.goal, joint.low), joint.high) - joint.q)
    is_near = min(error, joint.error) < TRACKING_ERROR * joint.unit
    has_jumped = error > joint.error + GOAL_JUMP * joint.unit
    joint.error = error
    joint.stalled_for += elapsed
    if is_near or has_jumped or error < TRACKING_PROGRESS * joint.least_error:
        joint.least_error, joint.stalled_for = error, 0.0
    return joint.stalled_for > TRACKING_SECONDS
