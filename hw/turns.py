"""Which turn a gripper's motor is on, where its travel takes more than one. An encoder forgets that at power-up."""

import math

import numpy as np

from armloop.common import cache
from armloop.common.errors import Fault
from armloop.common.progress import log
from armloop.hw.bus import Bus, Goal
from armloop.hw.goals import gripper_goal
from armloop.hw.joints import RANGE_MARGIN, JointCalibration

_SPEED, _STEP = 2.0, 0.05  # rad/s and rad, at the motor
_FREE = RANGE_MARGIN + 0.1  # rad past an end that no gripper goes, however its sweep fell short or it flexes
_SQUEEZING = 0.1  # of its gentle torque; a gripper that has closed on nothing presses with less
_PRESS = 0.3  # rad further that the goal leads, so that friction does not pass for the end


def feel_for_zero(bus: Bus, joint: JointCalibration, zero: float) -> float:
    """Return the reading at which the gripper, the last device, is open. It lets go of nothing that it squeezes.

    Where the reading fits both ends, `zero` takes it for closed. If it is squeezing, its count of turns has lasted
    since the connection that left it so, which has noted the answer. Otherwise it moves a little, to tell. Only the
    gripper's torque is turned on.
    """
    gripper = bus.devices[-1]
    if joint.start is not None or joint.range[1] - joint.range[0] + 2 * RANGE_MARGIN < math.tau:
        return zero
    key, closure = (
        f"gripper's turn {joint.id} {joint.zero!r} {joint.sign}",
        joint.sign * (gripper.angle - zero) - joint.trim,
    )
    if closure - math.tau >= joint.range[0] - RANGE_MARGIN:
        if gripper.enabled and joint.sign * gripper.effort > _SQUEEZING * gripper.gentle:
            if (noted := cache.load(key)) is None:
                raise Fault(
                    f"{gripper} holds something, and reads the same nearly open as nearly closed. Take it out, or give "
                    "the gripper's present angle from open as its `start` in the calibration file."
                )
            zero += math.tau * round((float(noted) - zero) / math.tau)
        else:
            zero += joint.sign * math.tau * _is_open(bus, joint, closure)
    cache.store(key, repr(float(zero)).encode())
    return zero


def _is_open(bus: Bus, joint: JointCalibration, closure: float) -> bool:
    """Return whether a gripper that reads `closure` from open is a turn less than that.

    An open one closes further than a closed one can. If something is in the way, it opens less than a closed one.
    """
    log.info("The gripper's motor reads the same open as closed, so it moves a little to tell which.")
    gripper = bus.devices[-1]
    start = gripper.angle

    def step(target: float) -> float:
        """Head for `target`, and return how far the gripper has closed."""
        goal = gripper_goal(gripper, target, gripper.angle, 0.0)
        bus.enable(gripper, goal if bus.max_gains else Goal(goal.angle))
        bus.link.wait(bus.link.now() + _STEP / _SPEED)
        bus.inspect(gripper)
        gripper.effort = goal.kp * (goal.angle - gripper.angle)  # as asked for, so that the next hold is no weaker
        return joint.sign * (gripper.angle - start)

    def passes(way: int, room: float) -> bool:
        """Return whether it closes (1) or opens (-1) by more than `room` and `_FREE`, and bring it back."""
        room = max(room, 0.0) + _FREE
        count = math.ceil((room + _PRESS) / _STEP)
        targets = np.linspace(start, start + way * joint.sign * (room + _PRESS), count).tolist()
        passed = any(way * step(target) > room for target in targets)
        back = np.linspace(gripper.angle if passed else targets[-1], start, count).tolist()
        for target in back + back[-1:] * 2:
            step(target)
        return passed

    return passes(1, joint.range[1] - closure) or not passes(-1, closure - math.tau - joint.range[0])
