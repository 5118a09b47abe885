"""LeRobot's names and units for an arm's joints and gripper."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.robot import Robot
from armloop.dynamics.servo_motors import TICK
from armloop.hw.families import driver
from armloop.hw.joints import Calibration


def _is_damiao(robot: Robot) -> bool:
    return bool(robot.spec.bus and robot.spec.bus.family.lower() == "damiao")


def keys_of(robot: Robot) -> list[str]:
    """Return the keys of an action: each joint's, and then any gripper's."""
    names = [re.sub(r"^joint(\d)$", r"joint_\1", name) if _is_damiao(robot) else name for name in robot.joints]
    return [f"{name}.pos" for name in names + ["gripper"] * bool(robot.spec.gripper)]


@dataclass(frozen=True)
class Units:
    """LeRobot's values are `scale * x + offset`, where `x` is the joints' positions and then the gripper's closure."""

    scale: Array
    offset: Array

    def to_lerobot(self, x: Array) -> Array:
        return self.scale * x + self.offset

    def from_lerobot(self, values: Array) -> Array:
        return (values - self.offset) / self.scale

    @classmethod
    def nominal(cls, robot: Robot, slides: Array, degrees: bool) -> Self:
        """Return those of an arm that LeRobot has calibrated perfectly. A joint that slides is in mm."""
        bus, gripper, (low, high) = robot.spec.bus, robot.spec.gripper, (robot.limits.low, robot.limits.high)
        if degrees:
            scale = np.where(slides, 1000.0, math.degrees(1))
            offset = -scale * [bus.joints[name].zero if bus else 0.0 for name in robot.joints]
        elif np.isfinite(high - low).all():
            scale, offset = 200 / (high - low), -100 * (high + low) / (high - low)
        else:
            raise InputError(f"{robot.name} has a joint without a range. Give --robot.use_degrees=true.")
        if not gripper:
            return cls(scale, offset)
        opened, closed = np.degrees([gripper.open, gripper.closed]) if _is_damiao(robot) else (100.0, 0.0)
        return cls(np.r_[scale, closed - opened], np.r_[offset, opened])

    @classmethod
    def calibrated(cls, robot: Robot, ours: Calibration, theirs: Mapping[str, Any], degrees: bool) -> Self:
        """Return what LeRobot's own driver reads on these servos, with its `MotorCalibration` for each."""
        bus, gripper, by_id, rows = robot.spec.bus, robot.spec.gripper, {each.id: each for each in theirs.values()}, []
        assert bus
        shift = driver(bus.family).shift
        for name in [*robot.joints, *([gripper.joint] if gripper else [])]:
            joint, grips = ours.joints.get(name), name not in robot.joints
            if joint is None or (motor := by_id.get(joint.id)) is None or motor.range_max <= motor.range_min:
                raise InputError(
                    f"The calibrations of LeRobot and armloop do not both have {name!r}. Check --robot.id."
                )
            offsets = motor.homing_offset, joint.settings.get("homing_offset", 0)
            zero = joint.zero + shift({"homing_offset": offsets[0]}) - shift({"homing_offset": offsets[1]})
            per_unit = joint.sign * (joint.range[1] - joint.range[0] if grips else bus.joints[name].ratio) / TICK
            # Counts from the middle of LeRobot's sweep, in the turn that brings the middle of our range nearest.
            origin = joint.sign * joint.range[0] / TICK if grips else -per_unit * joint.trim
            counts = zero / TICK + origin - (motor.range_min + motor.range_max) / 2
            counts -= 4096 * round((counts + per_unit * (0.5 if grips else sum(joint.range) / 2)) / 4096)
            mirrored = -1 if motor.drive_mode and bus.family.lower() == "feetech" else 1
            span = mirrored * (motor.range_max - motor.range_min)
            per_count = 100 / span if grips else 360 / 4095 if degrees else 200 / span
            rows.append((per_count * per_unit, per_count * counts + 50 * grips))
        return cls(*np.transpose(rows))
