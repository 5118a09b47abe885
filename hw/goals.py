"""From a Command to goals that the devices can safely be left with, should the host die before the next.

Arguments are at the joints, shape (n,): `q` is where they will be while the goal is in force, and `gear` is the
signed motor angle for one unit of each. The angles returned count from each joint's zero.
"""

from collections.abc import Iterator

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import GRIPPER_GAINS, gripper_aim
from armloop.dynamics.robot import Actuators
from armloop.hw.bus import Device, Goal
from armloop.runtime.actuation import drive
from armloop.runtime.interface import Command

# These set how an impedance drive stops if the host dies. Each trades a shorter coast against freedom to follow.
LEAST_GAINS = 0.25  # the share of its holding gains that a drive always has
MAX_PUSH = 0.3  # rad after which its spring has cancelled whatever torque it was left with
FAST = 3.0  # rad/s from which it keeps half of its stiffness; with less, it coasts far


def servo_goals(actuators: Actuators, command: Command, q: Array, v: Array, gear: Array) -> Iterator[tuple]:
    """Return goal angles. A servo is a spring, so a torque is asked for by stretching it that far."""
    law = drive(actuators, command, q, v)
    angles = law.q if actuators.kind == "position" else q + law.torque / actuators.kp
    return zip((angles * gear).tolist())


def impedance_goals(
    actuators: Actuators,
    command: Command,
    q: Array,
    v: Array,
    gear: Array,
    max_gains: tuple[float, float],
    lead: float | Array,
) -> Iterator[tuple]:
    """Return goals that give the command's torque at `q` and `v`, with gains that the drives can take and hold by.

    Gain that is added acts about `q` and `v`, so it does nothing until the next goal fails to come. Gain that
    the drive cannot take becomes feed-forward torque. So does some of a moving joint's stiffness: when a tick is
    missed, a stiff spring drags the joint back to the old goal, and the arm rings for long enough to spoil a throw.

    Args:
        lead: Seconds from the reading to the middle of this goal's period.
    """
    law = drive(actuators, command, q, v)
    squared, error, slip = gear * gear, law.q - q, law.v - v
    kd = np.minimum(np.maximum(law.kd, LEAST_GAINS * actuators.kd), max_gains[1] * squared)
    speed = v + slip * np.minimum(law.kd / np.maximum(kd, 1e-9), 1.0)
    # Stiffness that acts `lead` late undoes `kp × lead` of the damping, and may have half.
    shed = np.minimum(law.kp / 2 * np.minimum(np.abs(v * gear) / FAST, 1.0), kd / (2 * lead))
    push = np.abs(law.torque + kd * speed) + shed * np.abs(error)
    least = np.maximum(LEAST_GAINS * actuators.kp, push * np.abs(gear) / MAX_PUSH)
    kp = np.minimum(np.maximum(law.kp - shed, least), max_gains[0] * squared)
    angle = q + error * np.minimum(law.kp / kp, 1.0)
    torque = law.torque + np.maximum(law.kp - kp, 0.0) * error + np.maximum(law.kd - kd, 0.0) * slip
    return map(tuple, np.array([angle * gear, speed * gear, kp / squared, kd / squared, torque / gear]).T.tolist())


def gripper_goal(device: Device, target: float, angle: float, speed: float, eager: bool = False) -> Goal:
    """Return a goal toward `target` that never presses harder than the device can keep up. All at the motor.

    An `eager` one uses all its strength, as it may for a moment to let go of something.
    """
    kp, kd = (device.kp, device.motor.damping) if device.kp else GRIPPER_GAINS
    target = gripper_aim(target, angle, speed, kp, kd, device.motor.torque if eager else device.gentle)
    return Goal(min(max(target, device.travel[0]), device.travel[1]), 0.0, kp, kd)
