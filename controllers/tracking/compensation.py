"""What the tracker adds to the model's torque, for one joint in one tick. Compiled; torques in N m, speeds in rad/s."""

from typing import Any

import numpy as np

from armloop.common.jit import jit

MOST_LEARNED = 0.2
"""A learned term stays below this share of the torque limit, or of the arm's mass, so a blocked arm learns little."""

MOST_DAMPING = 3.0
"""Times a drive's own gain, which its bare rotor must bear if the load is dropped."""

REVERSAL_SPEED = 0.02
"""rad/s over which friction changes sign, where a true step would chatter; chosen by trial."""


@jit(allocates=False)
def direction_of(speed: float) -> float:
    """Return the sign of `speed`, smoothed around zero."""
    return float(speed / np.hypot(speed, REVERSAL_SPEED))


@jit(allocates=False)
def coulomb_friction(speed: float, friction: float, creep: float) -> float:
    """Return the torque that cancels Coulomb `friction`. A slow joint creeps against the damping `creep` instead."""
    size = min(creep * abs(speed), friction * abs(speed) / np.hypot(speed, REVERSAL_SPEED))
    return float(np.sign(speed) * size)


@jit(allocates=False)
def load_friction(torque: float, direction: float, loss: float) -> float:
    """Return what to add so that `torque` is left after a gear that loses the share `loss` of the motor's torque."""
    return float(loss * direction * abs(torque) / (1 - loss * direction * np.sign(torque)))


@jit(allocates=False)
def backlash_offset(torque: float, backlash: float, crossing: float) -> float:
    """Return how far the motor, and its encoder, must lead the link (rad).

    The motor bears on the side of the gap toward which it pushes, and changes sides within about `crossing` N m.
    """
    return float(backlash / 2 * torque / np.hypot(torque, crossing))


@jit(allocates=False)
def learn_friction(joint: Any, feedback: float, direction: float, dt: float) -> None:
    """Update `joint.learned_friction`: feedback that keeps pushing along the motion is making up for friction."""
    learned = joint.learned_friction + joint.learning_rate * dt * feedback * direction
    joint.learned_friction = min(max(learned, 0.0), MOST_LEARNED * joint.limit)


@jit(allocates=False)
def integrate(joint: Any, spring: float, unsaturated: bool, dt: float) -> None:
    """Update `joint.integral` with the torque `spring` that the position error causes.

    Against wind-up, it may only shrink unless the actuator is `unsaturated`.
    """
    if unsaturated or spring * joint.integral < 0:
        joint.integral += joint.integral_rate * dt * spring
    joint.integral *= 1 - joint.leak_rate * dt
