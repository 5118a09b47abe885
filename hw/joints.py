"""The map from the devices' readings to the arm's joints, and the calibration file that holds it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import platformdirs
from pydantic import Field, model_validator

from armloop.common.errors import Fault, InputError
from armloop.common.files import read_yaml, write_yaml
from armloop.common.outputs import CALIBRATION
from armloop.common.progress import log
from armloop.common.schema import Section, validate
from armloop.hw.bus import Bus, Device

FORMAT = 1
RANGE_MARGIN = 0.15  # rad at the motor by which a joint may lie outside its range: a sweep by hand can stop short
STORED_MARGIN = 0.27  # likewise if LeRobot made the sweep: it asks for no second try, and some are this short
SAME_STOP = 0.06  # rad within which two sweeps by hand find the same stop
RECALIBRATE = "Run `armloop calibrate`, or name this arm's own file with --calibration."


class JointCalibration(Section):
    """`q = sign × (reading - zero) / ratio + trim`, where the reading is in rad at the motor, give or take turns.

    A gripper's `q` is its motor's angle from open, and the end of its range is closed.

    Attributes:
        range: What the joint can reach, in rad or m, before `trim`.
        trim: A correction of your own.
        start: Where you promise that the joint is, to half a motor turn, whenever armloop connects.
            Needed only if its range takes more than one turn of the motor.
        settings: The device's registers that this calibration depends on.
    """

    id: int
    zero: float
    sign: Literal[1, -1] = 1
    range: tuple[float, float]
    trim: float = Field(default=0.0, ge=-math.tau, le=math.tau)
    start: float | None = None
    settings: dict[str, int] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise InputError("`range` must give the lower end first")
        return self


class Calibration(Section):
    """What `armloop calibrate` measured on one arm."""

    format: int = FORMAT
    family: str
    joints: dict[str, JointCalibration]

    def as_json(self) -> dict[str, Any]:
        """Return what the file holds."""
        return self.model_dump(mode="json", exclude_none=True)

    def save(self, path: str | Path) -> None:
        """Write the file, whole or not at all."""
        write_yaml(path, self.as_json(), CALIBRATION)


def default_path(arm_name: str) -> Path:
    """Return where an arm's calibration is kept unless a file is named."""
    name = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in arm_name)
    return platformdirs.user_config_path("armloop") / "calibrations" / f"{name}.yaml"


def load_calibration(path: str | Path) -> Calibration:
    """Read a calibration file."""
    document = read_yaml(path)
    if any(isinstance(value, dict) and "homing_offset" in value for value in document.values()):
        raise InputError(f"{path} is a LeRobot calibration. Import it: `armloop calibrate --from-lerobot FILE`.")
    version = next((value for key, value in document.items() if str(key).lower() == "format"), None)
    if str(version) != str(FORMAT):
        raise InputError(f"{path} is not a calibration of format {FORMAT}. Run `armloop calibrate`.")
    return validate(Calibration, document, str(path))


def check(calibration: Calibration, family: str, devices: Sequence[Device]) -> None:
    """Refuse a calibration that was made for other devices, or for these as they no longer are."""
    if calibration.family.lower() != family:
        raise InputError(f"The calibration is for a {calibration.family} arm, not a {family} one. {RECALIBRATE}")
    for device in devices:
        joint = calibration.joints.get(device.name)
        if joint is None or joint.id != device.id:
            raise InputError(f"The calibration has no entry for {device}. {RECALIBRATE}")
        for name, value in device.settings.items():
            if joint.settings.get(name, value) != value:
                raise InputError(
                    f"{device} has {name} = {value}, and was calibrated with {joint.settings[name]}. {RECALIBRATE}"
                )


def following_offsets(calibration: Calibration, bus: Bus, ratios: Sequence[float]) -> Calibration:
    """Return the calibration for homing offsets that LeRobot has changed since, if this is surely the same arm.

    LeRobot stores its sweeps beside its offsets, and on another arm they would end elsewhere than ours did.
    """
    joints, witnesses = dict(calibration.joints), 0
    for device, ratio in zip(bus.devices, ratios, strict=True):
        joint = joints.get(device.name)
        if joint is None or "homing_offset" not in joint.settings.keys() & device.settings.keys():
            return calibration
        if (offset := device.settings["homing_offset"]) != joint.settings["homing_offset"]:
            zero = joint.zero + bus.shift(device.settings) - bus.shift(joint.settings)
            update = {"zero": zero, "settings": joint.settings | {"homing_offset": offset}}
            joint = joints[device.name] = joint.model_copy(update=update)
        if device.swept:
            ours = sorted(joint.zero + joint.sign * ratio * end for end in joint.range)
            low, high = (math.remainder(a - b, math.tau) for a, b in zip(device.swept, ours, strict=True))
            if min(low, high) > SAME_STOP or max(low, high) < -SAME_STOP:  # neither sweep is part of the other
                return calibration
            witnesses += min(abs(low), abs(high)) < SAME_STOP
    if witnesses < 3 or joints == calibration.joints:
        return calibration
    log.info("The servos have been calibrated by another program since. Their stops show that the arm is the same.")
    return calibration.model_copy(update={"joints": joints})


def within_a_turn(span: tuple[float, float], home: float, ratio: float) -> tuple[float, float]:
    """Return a direct-drive joint's range, cut to the one turn about `home` that its encoder can tell apart."""
    half = 3.14 / ratio  # just under half a turn, so that the two ends read differently
    if ratio > 1 or span[1] - span[0] <= 2 * half:
        return span
    middle = min(max(home, span[0] + half), span[1] - half)
    return middle - half, middle + half


def locate(device: Device, joint: JointCalibration, ratio: float, known: float | None = None) -> float:
    """Return the reading at which the joint is at 0, on the turn that the device is counting in now.

    The turn count is lost at power-up, so it is found from the joint's range, unless the answer is `known` from
    earlier. A gripper that could be at either end is taken for closed, until `find_gripper_zero` has told.
    """
    low, high = (end * ratio for end in joint.range)
    angle = joint.sign * (device.angle - joint.zero)
    aim = (low + high) / 2 if joint.start is None else (joint.start - joint.trim) * ratio
    if known is not None:
        aim = joint.sign * (device.angle - known) - joint.trim * ratio
    elif device.grips and joint.start is None:
        aim = max(aim, high + RANGE_MARGIN - math.pi)
    angle += math.tau * round((aim - angle) / math.tau)
    margin = STORED_MARGIN if device.swept else RANGE_MARGIN
    if not low - margin <= angle <= high + margin:
        raise Fault(
            f"{device} reads {angle / ratio:.2f}, outside its calibrated range of {joint.range[0]:.2f} to "
            f"{joint.range[1]:.2f}. If it is not really there, its zero has moved. {RECALIBRATE}"
        )
    if joint.start is None and not device.grips and (low <= angle - math.tau or angle + math.tau <= high):
        raise Fault(
            f"{device} could be at {angle / ratio:.2f} or a motor turn from there: the count is lost at power-up. "
            "Give it a `start` in the calibration file, and put it there before connecting."
        )
    return device.angle - joint.sign * (angle + joint.trim * ratio)
