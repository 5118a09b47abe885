"""What is wrong with a motion, found before the arm moves."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.dynamics.arguments import ROUNDING
from armloop.dynamics.arm import HOLDING_SHARE, Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.planning.trajectory import Trajectory, feed_forward

SUNK = 0.06
"""By this share of its length, a resting arm may overlap what it lies on, since its shapes are rough."""

PASSIVE_TOLERANCE = 0.01
"""A joint without a motor that stays this near a position (rad) counts as being there."""

_SLACK = 0.001  # of the torque limit, which an optimised plan rides on, and may pass by rounding
_BRIEF_OVERLOAD = 1.05  # times the torque limit: a joint that is asked for no more at its peak only lags a little


def torque_shortfall(arm: Arm, q: Array) -> Array:
    """Return the torque that each motor lacks to hold `q` (..., n), with a little to spare; 0 or less if none."""
    limit = arm.limits.torque
    return np.where(limit > 0, np.abs(arm.holding_torque(q)) - HOLDING_SHARE * limit, 0.0)


def heaviest_payload(arm: Arm, trajectory: Trajectory, share: float = _BRIEF_OVERLOAD) -> float:
    """Return the most that the tool can carry (kg) through a motion timed without it, on this `share` of the torque."""
    q, v, a, step = trajectory.q, trajectory.v, trajectory.a, trajectory.step
    jacobian = arm.jacobian(q)[:, :3]
    velocity = np.matvec(jacobian, v)
    per_kg = np.vecmat(np.diff(velocity, axis=0, append=velocity[-1:]) / step - arm.tree.gravity, jacobian)
    return _heaviest(arm, arm.inverse_dynamics(q, v, a), per_kg, share)


def heaviest_held(arm: Arm, poses: Array, share: float) -> float:
    """Return the most that the tool can hold still (kg) in each of `poses` (k, n), on this `share` of the torque."""
    per_kg = np.vecmat(-arm.tree.gravity, arm.jacobian(poses)[:, :3])
    return _heaviest(arm, arm.inverse_dynamics(poses, 0 * poses, 0 * poses), per_kg, share)


def _heaviest(arm: Arm, torque: Array, per_kg: Array, share: float) -> float:
    spare = share * arm.limits.torque - np.sign(per_kg) * torque
    felt = (np.abs(per_kg) > 1e-9) & (arm.limits.torque > 0)
    return float((np.maximum(spare[felt], 0) / np.abs(per_kg[felt])).min(initial=np.inf))


def require_holdable(arm: Arm, poses: Array, payload: float) -> None:
    """Refuse a move that takes a payload (kg) to where the motors could not hold it. It may come from there."""
    most = heaviest_held(arm, poses, arm.holding_share)
    if most < min(payload, HOLDING_SHARE * heaviest_held(arm, poses[:1], arm.holding_share)):
        raise InputError(
            f"The arm carries about {payload:.2g} kg, and on this move could hold only {most:.2g}. "
            "Keep the load nearer to the arm's base, or take it off."
        )


def limit_violation(arm: Arm, envelope: Envelope, trajectory: Trajectory, checker: CollisionChecker) -> str | None:
    """Return the first kind of limit that `trajectory` would pass, or its first collision, in words."""
    limits, q, v, step = arm.limits, trajectory.q, trajectory.v, trajectory.step
    torque = feed_forward(arm, trajectory.states, step) * (limits.torque > 0)
    least, most = arm.robot.torque_range(v[:-1])
    slack = _SLACK * limits.torque
    for what, values, low, high in (
        ("position", q, limits.low, limits.high),
        ("speed", v, -limits.speed, limits.speed),
        ("torque", torque, least - slack, most + slack),
    ):
        beyond = np.nan_to_num(np.maximum(values - high, low - values), nan=np.inf)
        knot, joint = np.unravel_index(beyond.argmax(), beyond.shape)
        if beyond[knot, joint] > 0:
            limit = np.clip(values, low, high)[knot, joint]
            return (
                f"joint {arm.joints[joint]!r} would reach a {what} of {values[knot, joint]:.3g} "
                f"at {knot * step:.2f} s, past its limit of {limit:.3g}"
            )
    touching = checker.first_blocked(q)
    return None if touching < 0 else f"the arm would run into the scene or itself at {touching * step:.2f} s"


def is_rest(arm: Arm, q: Array) -> bool:
    """Return whether `q` is the arm's `rest`, the one goal in which it may lie on the floor or on itself."""
    return np.allclose(q, arm.robot.rest, atol=ROUNDING)


def blocked_end(checker: CollisionChecker, start: Array, goal: Array) -> str | None:
    """Return in a sentence what a path may not touch at either of its ends, if it does."""
    for name, pose, may_lie in (("start", start, True), ("goal", goal, is_rest(checker.arm, goal))):
        sunk = checker.clearance(pose) < -SUNK * checker.arm.size
        if collision := checker.collision(pose, obstacles_only=may_lie and not sunk):
            return f"At the {name}, {collision}."
    return None


def require_not_sunk(checker: CollisionChecker, q: Array, where: str) -> None:
    """Raise Fault if the model has the arm deeper in something at `q` than lying on it explains."""
    if (depth := -checker.clearance(q)) > SUNK * checker.arm.size:
        raise Fault(
            f"In the model, {checker.collision(q)} {where}, {1000 * depth:.0f} mm deep. "
            "Nothing has moved. Check `scene`, `base` and the calibration, or move the arm clear."
        )


def require_feasible(checker: CollisionChecker, poses: Array, where: str) -> None:
    """Refuse `poses` (count, n) if one is in collision, or too heavy to hold."""
    arm = checker.arm
    for collision in filter(None, map(checker.collision, poses)):
        raise InputError(f"{where}, {collision}. Choose another goal.")
    if (lacking := torque_shortfall(arm, poses).max(axis=0)).max() > 0:
        j = lacking.argmax()
        raise InputError(
            f"{where}, the arm is too heavy to hold: joint {arm.joints[j]!r} needs "
            f"{np.abs(arm.holding_torque(poses)[:, j]).max():.3g} {'N' if arm.slides[j] else 'N m'} "
            "and some to spare, and has "
            f"{arm.limits.torque[j]:.3g}. Choose a goal that loads it less, or swing through with a task."
        )


def require_passive_joints_still(arm: Arm, envelope: Envelope, motion: Trajectory) -> None:
    """Refuse a motion that would swing a joint which neither a motor nor a closed loop holds."""
    for j in np.flatnonzero(arm.limits.torque == 0) if arm.loop_gaps is None else ():
        deflected = motion.q + PASSIVE_TOLERANCE * envelope.unit * (np.arange(arm.n) == j)
        restoring = np.abs(arm.holding_torque(deflected) - arm.holding_torque(motion.q))[:, j]
        needed = np.abs(arm.inverse_dynamics(motion.q, motion.v, motion.a))[:, j]
        if (needed > restoring + arm.tree.friction[j] + 1e-9).any():
            raise InputError(
                f"Joint {arm.joints[j]!r} has no motor, and this move would swing it. "
                "Choose a lower speed and a goal in which it balances, or run a task such as reach."
            )


def require_strength(arm: Arm, pose: Array) -> None:
    """Refuse a task's start that the motors cannot hold."""
    for name, needed, limit in zip(arm.joints, np.abs(arm.holding_torque(pose)), arm.limits.torque, strict=True):
        if needed > limit:
            unit = "N" if arm.slides[arm.joints.index(name)] else "N m"
            raise InputError(
                f"Holding the task's start takes {needed:.3g} {unit} at joint {name!r}, "
                f"and its motor gives {limit:.3g}. "
                "Check its `motor` and `ratio`, any limit stored in it and the links' masses, or set another `home`."
            )
