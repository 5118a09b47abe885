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
_RESTARTED = b""  # in place of the noted zero


def find_gripper_zero(bus: Bus, joint: JointCalibration, zero: float) -> float:
    """Return the reading at which the gripper, the last device, is open. One that has torque is never opened.

    Where the reading fits both ends, `zero` takes it for closed. If it has torque, its count of turns has lasted since
    the connection that left it so, which has noted the answer. Otherwise it moves a little, to tell: an open one closes
    further than a closed one can, and if something is in the way, it opens less. Only its own torque is turned on.
    """
    gripper = bus.devices[-1]
    if not _counts_turns(joint):
        return zero
    closure = joint.sign * (gripper.angle - zero) - joint.trim
    if closure - math.tau >= joint.range[0] - RANGE_MARGIN:
        if noted := cache.load(_key(joint)) if gripper.enabled else _RESTARTED:
            zero += math.tau * round((float(noted) - zero) / math.tau)
        else:
            squeezing = gripper.enabled and joint.sign * gripper.effort > _SQUEEZING * gripper.gentle
            closes = not squeezing and _moves_past(bus, joint, 1, joint.range[1] - closure)
            if not closes and (squeezing or noted is None):
                raise Fault(
                    f"{gripper} may hold something, and reads the same nearly open as nearly closed. Take that out, "
                    "support the arm and run `armloop release --now`; or give the gripper's present angle from open "
                    "as its `start` in the calibration file."
                )
            if closes or not _moves_past(bus, joint, -1, closure - math.tau - joint.range[0]):
                zero += joint.sign * math.tau
    cache.store(_key(joint), repr(float(zero)).encode())
    return zero


def forget_turn(joint: JointCalibration) -> None:
    """Note that the gripper has restarted, before its torque comes on again other than in `find_gripper_zero`."""
    if _counts_turns(joint):
        cache.store(_key(joint), _RESTARTED)


def _counts_turns(joint: JointCalibration) -> bool:
    return joint.start is None and joint.range[1] - joint.range[0] + 2 * RANGE_MARGIN >= math.tau


def _key(joint: JointCalibration) -> str:
    return f"gripper's turn {joint.id} {joint.zero!r} {joint.sign}"


def _moves_past(bus: Bus, joint: JointCalibration, way: int, room: float) -> bool:
    """Return whether the gripper closes (1) or opens (-1) by more than `room` (rad) and `_FREE`, and bring it back."""
    log.info("The gripper reads the same open as closed, so it %s a little.", "closes" if way > 0 else "opens")
    gripper = bus.devices[-1]
    start, room = gripper.angle, max(room, 0.0) + _FREE

    def step(target: float) -> float:
        """Head for `target`, and return how far the gripper has closed."""
        goal = gripper_goal(gripper, target, gripper.angle, 0.0)
        bus.enable(gripper, goal if bus.max_gains else Goal(goal.angle))
        bus.link.wait(bus.link.now() + _STEP / _SPEED)
        bus.inspect(gripper)
        gripper.effort = goal.kp * (goal.angle - gripper.angle)  # as asked for, so that the next hold is no weaker
        return joint.sign * (gripper.angle - start)

    count = math.ceil((room + _PRESS) / _STEP)
    targets = np.linspace(start, start + way * joint.sign * (room + _PRESS), count).tolist()
    passed = any(way * step(target) > room for target in targets)
    back = np.linspace(gripper.angle if passed else targets[-1], start, count).tolist()
    for target in back + back[-1:] * 2:
        step(target)
    return passed
