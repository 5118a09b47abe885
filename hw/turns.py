"""Which turn a gripper's motor is on, where its travel takes more than one. An encoder forgets that at power-up."""

import math
from collections.abc import Sequence

import numpy as np

from armloop.common.progress import log
from armloop.hw.bus import Bus, Goal
from armloop.hw.goals import gripper_goal
from armloop.hw.joints import RANGE_MARGIN, JointCalibration

_SPEED, _STEP = 2.0, 0.05  # rad/s and rad, at the motor
_FREE = RANGE_MARGIN + 0.1  # rad past its closed end that no gripper goes, however its sweep fell short or it flexes
_PRESS = 0.3  # rad further that the goal leads, so that friction does not pass for the end


def feel_for_zero(bus: Bus, holding: Sequence[Goal], joint: JointCalibration, zero: float) -> float:
    """Return the reading at which the gripper, the last device, is open.

    Where the reading fits both ends, `zero` takes it for closed. It then closes gently, which lets go of nothing, and
    goes back. If it went further than a closed one can, it was open.

    Args:
        holding: Goals that keep the devices where they are. Only the gripper's torque is turned on.
    """
    gripper = bus.devices[-1]
    start = gripper.angle
    closure = joint.sign * (start - zero) - joint.trim
    if joint.start is not None or closure - math.tau < joint.range[0] - RANGE_MARGIN:
        return zero
    log.info("The gripper's motor reads the same open as closed, so it moves a little to tell which.")
    room = max(joint.range[1] - closure, 0.0) + _FREE

    def step(target: float) -> float:
        """Head for `target`, and return how far the gripper has closed."""
        goal = gripper_goal(gripper, target, gripper.angle, 0.0)
        bus.enable(gripper, goal if bus.max_gains else Goal(goal.angle))
        bus.link.wait(bus.link.now() + _STEP / _SPEED)
        bus.inspect(gripper)
        gripper.effort = goal.kp * (goal.angle - gripper.angle)  # as asked for, so that the next hold is no weaker
        return joint.sign * (gripper.angle - start)

    held, count = holding[-1].angle, math.ceil((room + _PRESS) / _STEP)
    inward = np.linspace(held, start + joint.sign * (room + _PRESS), count).tolist()
    was_open = any(step(target) > room for target in inward)
    back = np.linspace(gripper.angle if was_open else inward[-1], start if was_open else held, count).tolist()
    for target in back + back[-1:] * 2:
        step(target)
    return zero + joint.sign * math.tau * was_open
