"""Importing the calibration that LeRobot made for an SO-100, an SO-101 or an OpenArm."""

import json
import math
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, Field

from armloop.common.errors import InputError
from armloop.common.files import MAX_YAML_BYTES, read_text
from armloop.common.progress import log
from armloop.common.schema import Section, validate
from armloop.dynamics.resting import stops_of
from armloop.dynamics.robot import Robot
from armloop.dynamics.servo_motors import TICK
from armloop.hw.bus import Device
from armloop.hw.joint_ranges import ExpectedSweep, expected_sweep
from armloop.hw.joints import Calibration, JointCalibration, within_a_turn
from armloop.hw.wiring import bus_spec, devices_of, ratios_of

HELD = 2047  # the reading in the pose that LeRobot has its user hold: the middle of each range, by eye
AGAIN = "Calibrate it again in LeRobot, taking each joint to both stops, or run `armloop calibrate` without the file."
_GRIPPER = ExpectedSweep(math.radians(30), math.radians(130), math.radians(200))  # any opening will do, if it closes


class LerobotJoint(Section):
    """One motor in LeRobot's file. A servo's range is in ticks, after the offset that it applies itself."""

    model_config = ConfigDict(extra="ignore")

    id: int
    drive_mode: int = Field(default=0, ge=0, le=1)
    homing_offset: int
    range_min: int
    range_max: int


def _read(path: str | Path) -> dict[str, object]:
    try:
        document = json.loads(read_text(path, MAX_YAML_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not the JSON file that LeRobot writes: {error}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a LeRobot calibration, which has an entry for each joint's name.")
    if isinstance(document.get("homing_offset"), list):
        raise InputError(
            f"{path} has LeRobot's older layout, with one list for each field. It holds two poses that were held by "
            f"eye and no sweeps, so it cannot place the zeros. {AGAIN}"
        )
    return document


def from_lerobot(path: str | Path, robot: Robot) -> Calibration:
    """Return the calibration in a LeRobot JSON file. Refuses one that is doubtful."""
    bus = bus_spec(robot.spec)
    family, zeroed = bus.family.lower(), any(device.zero for device in bus.joints.values())
    if family != "feetech" and not (family == "damiao" and zeroed):
        raise InputError(
            "Only the files of an SO-100, an SO-101 and an OpenArm can be imported: others do not say which way each "
            "joint turns. Run `armloop calibrate` without --from-lerobot. LeRobot's own calibration will stay valid."
        )
    entries = {
        str(name).lower(): validate(LerobotJoint, entry, f"{path}: {name}") for name, entry in _read(path).items()
    }
    by_id, joints = {entry.id: entry for entry in entries.values()}, {}
    for index, device in enumerate(devices_of(robot)):
        entry = entries.get(device.name.lower()) or by_id.get(device.id)
        if entry is None or entry.id != device.id:
            raise InputError(f"{path} has no entry for {device}. Name the file that LeRobot made for this arm.")
        try:
            joints[device.name] = (_swept if family == "feetech" else _zeroed)(robot, index, device, entry)
        except InputError as error:
            raise InputError(f"{path}: {device} {error}") from None
    if family == "damiao":
        log.warning(
            "LeRobot's file does not say which side the arm is for. It is taken to be as the robot file has it."
        )
    return Calibration(family=family, joints=joints)


def _swept(robot: Robot, index: int, device: Device, entry: LerobotJoint) -> JointCalibration:
    """Return a Feetech servo's calibration. LeRobot's zero is the middle of its sweep."""
    if abs(entry.homing_offset) > 2047 or not 0 <= entry.range_min <= entry.range_max <= 4095:
        raise InputError(
            f"has the offset {entry.homing_offset} and the range {entry.range_min} to {entry.range_max}, which its "
            f"servo cannot hold. Either the file is another arm's, or the sweep crossed its encoder's wrap. {AGAIN}"
        )
    low, high, settings = entry.range_min * TICK, entry.range_max * TICK, {"homing_offset": entry.homing_offset}
    if device.grips:
        if doubt := _GRIPPER.doubt(high - low):
            raise InputError(f"{doubt} {AGAIN}")
        # Closed is the low end, unless the drive mode mirrors it.
        zero, sign = (low, 1) if entry.drive_mode else (high, -1)
        return JointCalibration.model_validate(
            {"id": entry.id, "zero": zero, "sign": sign, "range": (0.0, high - low), "settings": settings}
        )
    expected, zero, swept = expected_sweep(robot, index), (low + high) / 2, (high - low) / ratios_of(robot)[index]
    if doubt := expected.doubt(swept):
        raise InputError(f"{doubt} {AGAIN}")
    return JointCalibration(id=entry.id, zero=zero, range=(-swept / 2, swept / 2), settings=settings)


def unsure_joints(calibration: Calibration, robot: Robot) -> list[int]:
    """Return the joints of an imported calibration whose sweep only the arm itself can confirm."""
    joints = [calibration.joints[name] for name in robot.joints] if calibration.family == "feetech" else []
    return [
        index
        for index, joint in enumerate(joints)
        if expected_sweep(robot, index).may_be_short(float(np.ptp(joint.range)), joint.zero - HELD * TICK)
    ]


def _zeroed(robot: Robot, index: int, device: Device, entry: LerobotJoint) -> JointCalibration:
    """Return a Damiao drive's calibration. LeRobot zeroes it in the maker's pose, and its file holds nothing more."""
    if entry.homing_offset or entry.drive_mode or entry.range_max > 360:
        raise InputError("is no Damiao drive in that file. Name the file that LeRobot made for this arm.")
    spec, gripper = bus_spec(robot.spec).joints[device.name], robot.spec.gripper
    if gripper and device.grips:
        travel = (gripper.closed - gripper.open) * spec.ratio
        zero = (gripper.open - spec.zero) * spec.ratio
        return JointCalibration(id=entry.id, zero=zero, sign=1 if travel > 0 else -1, range=(0.0, abs(travel)))
    low, high = np.clip(stops_of(robot)[index], -1e3, 1e3).tolist()
    span = within_a_turn((low, high), float(robot.home[index]), spec.ratio)
    return JointCalibration(id=entry.id, zero=-spec.zero * spec.ratio, range=span)
