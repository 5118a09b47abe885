"""Importing the calibration that LeRobot made for an SO-100 or SO-101."""

import json
import math
from pathlib import Path

from pydantic import ConfigDict, Field

from armloop.common.errors import InputError
from armloop.common.files import MAX_YAML_BYTES, read_text
from armloop.common.schema import Section, validate
from armloop.dynamics.robot import Robot
from armloop.hw.joints import Calibration, JointCalibration
from armloop.hw.servos import TICK
from armloop.hw.wiring import bus_spec, devices_of, ratios_of


class LerobotJoint(Section):
    """One motor in LeRobot's file. The range is in ticks, after the offset that the servo applies itself."""

    model_config = ConfigDict(extra="ignore")

    id: int
    drive_mode: int = Field(default=0, ge=0, le=1)
    homing_offset: int = Field(ge=-2047, le=2047)
    range_min: int = Field(ge=0, le=4095)
    range_max: int = Field(ge=0, le=4095)


def _read(path: str | Path) -> dict[str, object]:
    try:
        document = json.loads(read_text(path, MAX_YAML_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not the JSON file that LeRobot writes: {error}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a LeRobot calibration, which has an entry for each joint's name.")
    return document


def from_lerobot(path: str | Path, robot: Robot) -> Calibration:
    """Return the calibration in a LeRobot JSON file, whose zero is the middle of each joint's sweep."""
    if (family := bus_spec(robot.spec).family.lower()) != "feetech":
        raise InputError(
            f"Only SO-100 and SO-101 files can be imported, and this arm's bus is {family}. "
            "Run `armloop calibrate` without --from-lerobot."
        )
    entries = {
        str(name).lower(): validate(LerobotJoint, entry, f"{path}: {name}") for name, entry in _read(path).items()
    }
    by_id, joints = {entry.id: entry for entry in entries.values()}, {}
    for index, (device, ratio) in enumerate(zip(devices_of(robot), ratios_of(robot), strict=True)):
        entry = entries.get(device.name.lower()) or by_id.get(device.id)
        if entry is None or entry.id != device.id:
            raise InputError(f"{path} has no entry for {device}. Name the file that LeRobot made for this arm.")
        low, high = entry.range_min * TICK, entry.range_max * TICK
        is_gripper = index == len(robot.joints)
        least = 0.1 if is_gripper else min(robot.limits.high[index] - robot.limits.low[index], math.tau) * ratio / 2
        if high - low < least:
            raise InputError(
                f"{path}: {device} was swept through {math.degrees(high - low):.0f}°, too little to place its zero. "
                "Calibrate it again."
            )
        if is_gripper:  # closed is the low end, unless the drive mode mirrors it
            zero, sign, span = low if entry.drive_mode else high, 2 * entry.drive_mode - 1, (0.0, high - low)
        else:
            zero, sign, span = (low + high) / 2, 1, ((low - high) / 2 / ratio, (high - low) / 2 / ratio)
            if high - low > 6.1 and robot.limits.high[index] - robot.limits.low[index] < 4.5:  # a turn that it lacks
                raise InputError(f"{path}: the sweep of {device} crossed its encoder's wrap. Calibrate it again.")
        stored_limits = {"min_position": entry.range_min, "max_position": entry.range_max}
        settings = {"homing_offset": entry.homing_offset, **stored_limits}
        joints[device.name] = JointCalibration.model_validate(
            {"id": entry.id, "zero": zero, "sign": sign, "range": span, "settings": settings}
        )
    return Calibration(family=family, joints=joints)
