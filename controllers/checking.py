"""What is wrong with a motion, found before the arm moves."""

import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.tracking.tracker import feed_forward
from armloop.planning.rrt import Router
from armloop.tasks.task import Task

_SLACK = 1.001


def breach(task: Task, states: Array, step: float) -> str | None:
    """Return the first kind of limit that `states` (steps + 1, 2n), `step` seconds apart, would pass, in words."""
    arm, limits = task.arm, task.arm.limits
    q, v = states[:, : arm.n], states[:, arm.n :]
    torque = feed_forward(arm, states, step) * (limits.torque > 0)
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
    router = getattr(task, "router", None) or Router(arm, task.envelope)
    distinct = np.unique(np.round(q / task.envelope.unit / 0.01), axis=0, return_index=True)[1]
    touching = next((knot for knot in np.sort(distinct) if router.clearance(q[knot]) <= 0), None)
    return None if touching is None else f"the arm would run into the scene or itself at {touching * step:.2f} s"
