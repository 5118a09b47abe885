"""How a gripper lets go: its motor alone, from squeezing something until it has opened."""

import math
from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import PAD_GIVE, Fingers, Linkage, gripper_aim
from armloop.dynamics.robot import cross_backlash

_GIVE = 0.01  # of its stroke, by which a gripper whose gap is unknown yields to its force
_CREEP = 0.02  # s in which pads spring back
_STEP, _STEPS = 1e-3, 250  # s, and how many


class Opening(NamedTuple):
    """`delay` is from the goal to open until the pads press no longer, s. Then `grips` are given up by `times`, s."""

    delay: float
    times: Array
    grips: Array


def opening(gripper: Linkage, grip: float = 0.3) -> Opening:
    """Return how this gripper opens from something that it holds at `grip`; by default, a throw's usual ball."""
    share = 2 * PAD_GIVE / (gripper.width(0.0) - gripper.width(1.0)) if isinstance(gripper, Fingers) else _GIVE
    drive = gripper.drive
    give, slack = float(share) * drive.travel, drive.backlash / 2
    angle, speed, angles = give, 0.0, []  # closing counts positive, from where the pads touch
    target, stride = angle + slack + drive.gentle / drive.kp, drive.goal_speed * _STEP or math.inf
    inertia = drive.inertia + _STEP * (drive.kd + drive.viscous)  # implicit in the damping
    for _ in range(_STEPS):
        angles.append(angle)
        aim = gripper_aim(-grip * drive.travel, angle + slack, speed, drive.kp, drive.kd, drive.peak)
        target = max(aim, target - stride)
        least = max(-drive.stall - drive.slope * speed, -drive.peak)
        torque = max(drive.kp * (target - angle - slack) - drive.kd * speed, least)
        slack, torque = cross_backlash(slack, drive.backlash, torque, drive.kd, _STEP)
        pressing = drive.gentle * max(angle + _CREEP * speed, 0.0) / give
        speed += _STEP * (torque - pressing - drive.viscous * speed) / inertia
        speed = math.copysign(max(abs(speed) - _STEP * drive.friction / inertia, 0.0), speed)
        angle += _STEP * speed
    grips, times = -np.minimum.accumulate(angles) / drive.travel, _STEP * np.arange(_STEPS)
    delay = round(float(np.interp(0.0, grips, times)), 4)
    return Opening(delay, times - delay, grips)
