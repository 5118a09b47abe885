"""Making room in an arm's model for wherever the real one lies, so that it can be led out and put back."""

from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.common.progress import log
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import STOP_MARGIN
from armloop.dynamics.resting import covering, lifted, stops_of, with_stops
from armloop.dynamics.robot import Robot
from armloop.sim.falling import SAFE_FALL, fall

_AT_REST = 0.05  # rad from its `rest` pose within which an arm counts as lying there
_HOVER = 0.015  # of its length above the table at which it is let go, so that an error in tracking drags nothing
_STEP = 0.02  # rad by which limits widen: kernels are compiled for them, and the next start should find the same


def lies_at(robot: Robot, q: Array) -> bool:
    """Return whether `q` is a pose other than `rest` in which the arm can be left with its torque off."""
    if (np.abs(q - robot.rest) < _AT_REST * Arm(robot).unit).all():
        return False
    return fall(with_stops(robot, covering(stops_of(robot), q)), q) <= SAFE_FALL * Arm(robot).size


def with_room_for(robot: Robot, pose: Array, bed: Array | None, ranges: Array, travel: Array) -> Robot:
    """Return the robot with limits that take in the `pose` that it has, and with its `rest` just above the `bed`.

    A range that the user gave stays as it is: the safety layer leads the joint back into it.

    Args:
        ranges, travel: As calibrated, and as far as the devices can be sent, (n, 2). The model's stops cover the first.
    """
    limits, unit, given = robot.limits, Arm(robot).unit, robot.spec.limits
    rest = robot.rest if bed is None else np.clip(bed, *ranges.T)
    low, high = np.minimum(pose, rest), np.maximum(pose, rest)
    free = np.array([name not in given or given[name].position is None for name in robot.joints])
    for j in np.flatnonzero(~free & (np.maximum(limits.low - pose, pose - limits.high) > _AT_REST * unit)):
        log.warning(
            f"{robot.joints[j]} is at {pose[j]:.2f}, outside the range that `limits` gives it, and no path can be "
            "planned there. If the first move is refused, move it inside by hand, or widen that range."
        )
    step, room = _STEP * unit, 2 * STOP_MARGIN * unit  # the safety layer itself leads a joint in by that much
    low = np.where(free & (low < limits.low - room), np.floor((low - room) / step) * step, limits.low)
    high = np.where(free & (high > limits.high + room), np.ceil((high + room) / step) * step, limits.high)
    low, high = np.maximum(low, travel[:, 0]), np.minimum(high, travel[:, 1])
    robot = with_stops(robot, covering(stops_of(robot), ranges, low, high, pose))
    robot = replace(robot, limits=replace(limits, low=low, high=high), rest=np.clip(rest, low, high))
    return robot if bed is None else replace(robot, rest=lifted(robot, robot.rest, _HOVER * Arm(robot).size))
