"""What is wrong with a motion, found before the arm moves."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.planning.trajectory import Trajectory, feed_forward

_SLACK = 1.001  # an optimised plan rides on the torque limit, and may pass it by rounding
_HOLDING_SHARE = 0.95  # of a motor's torque that gravity may take, so that some is left to move with


def torque_shortfall(arm: Arm, q: Array) -> Array:
    """Return the torque that each motor lacks to hold `q` (..., n), with a little to spare; 0 or less if none."""
    limit = arm.limits.torque
    return np.where(limit > 0, np.abs(arm.holding_torque(q)) - _HOLDING_SHARE * limit, 0.0)


def limit_violation(arm: Arm, envelope: Envelope, trajectory: Trajectory, checker: CollisionChecker) -> str | None:
    """Return the first kind of limit that `trajectory` would pass, or its first collision, in words."""
    limits, q, v, step = arm.limits, trajectory.q, trajectory.v, trajectory.step
    torque = feed_forward(arm, trajectory.states, step) * (limits.torque > 0)
    for what, values, low, high in (
        ("position", q, limits.low, limits.high),
        ("speed", v, -limits.speed, limits.speed),
        ("torque", torque, -_SLACK * limits.torque, _SLACK * limits.torque),
    ):
        beyond = np.nan_to_num(np.maximum(values - high, low - values), nan=np.inf)
        knot, joint = np.unravel_index(beyond.argmax(), beyond.shape)
        if beyond[knot, joint] > 0:
            limit = (high if values[knot, joint] > high[joint] else low)[joint]
            return (
                f"joint {arm.joints[joint]!r} would reach a {what} of {values[knot, joint]:.3g} "
                f"at {knot * step:.2f} s, past its limit of {limit:.3g}"
            )
    distinct = np.unique(np.round(q / envelope.unit / 0.01), axis=0, return_index=True)[1]
    touching = next((knot for knot in np.sort(distinct) if checker.clearance(q[knot]) <= 0), None)
    return None if touching is None else f"the arm would run into the scene or itself at {touching * step:.2f} s"
