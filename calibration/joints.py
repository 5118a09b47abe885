"""Finding each joint's zero, direction and range by having a person move the arm with its torque off."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from armloop.calibration.guidance import FRAME, Guide, PoseDescription, Step
from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.dynamics.robot import Robot
from armloop.hw.bus import Bus
from armloop.hw.joint_ranges import NOTABLE, expected_sweep
from armloop.hw.joints import Calibration, JointCalibration, within_a_turn
from armloop.hw.wiring import ratios_of

ATTEMPTS = 3  # at each joint, before the fault is taken to be the arm's file and not the person's
STOPS_MATCH = 0.15  # rad; a sweep this close to the model's range went from stop to stop, and places the zero
POSE_ERROR = 0.35  # rad (20°) by which a pose held by eye may be off

_Result = TypeVar("_Result")


class Implausible(InputError):
    """A measurement that cannot be right, and is worth repeating."""


class UnwrappedAngles:
    """Follows the motors' angles through their encoders' wraps."""

    def __init__(self, bus: Bus, guide: Guide) -> None:
        self._bus, self._guide = bus, guide
        self._angles = np.array([device.angle for device in bus.devices])

    def sample(self) -> list[bool]:
        """Read once, and return which devices answered."""
        samples = self._bus.read()
        for index, (device, sample) in enumerate(zip(self._bus.devices, samples, strict=True)):
            if sample:
                moved = sample[0] - self._angles[index]
                self._angles[index] += math.remainder(moved, math.tau) if device.wraps else moved
        return [sample is not None for sample in samples]

    def after(self, step: Step) -> Array:
        """Return the angles once a step has been carried out."""
        self._guide(step, self.sample)
        answered = np.zeros(len(self._angles), dtype=bool)
        for _ in range(20):
            answered |= self.sample()
            if answered.all():
                return self._angles.copy()
        raise self._bus.no_answer(self._bus.devices[int(answered.argmin())])


def calibrate_joints(robot: Robot, bus: Bus, guide: Guide) -> Calibration:
    """Guide a person through the procedure. A device's registers change only if its range crosses its wrap."""
    _let_go(bus, guide)
    wording, angles = PoseDescription(robot), UnwrappedAngles(bus, guide)
    bent = "".join(f", but {name} at {q:.2f}" for name, q in zip(robot.joints, wording.pose, strict=True) if q)
    text = f"Hold the arm with every joint at the robot file's zero{bent}: it runs {wording.shape()}. {FRAME}"
    reference = angles.after(Step(text, dict(zip(robot.joints, wording.pose.tolist(), strict=True))))
    measures = [partial(_joint, robot, bus, wording, angles, reference, index) for index in range(len(robot.joints))]
    measures += [partial(_gripper, bus, angles)] * (len(bus.devices) - len(robot.joints))
    measured = [_until_plausible(measure) for measure in measures]
    joints = {}
    for device, ratio, (zero, sign, span) in zip(bus.devices, ratios_of(robot), measured, strict=True):
        zero += bus.centre(device, *sorted(zero + sign * ratio * end for end in span))
        if (span[1] - span[0]) * ratio > math.tau and not device.grips:
            log.warning(f"{device} turns its motor more than once: give it a `start` in the calibration file.")
        joints[device.name] = JointCalibration(
            id=device.id,
            zero=round(zero % math.tau, 5),
            sign=1 if sign > 0 else -1,
            range=(round(span[0], 4), round(span[1], 4)),
            settings=device.settings,
        )
    return Calibration(family=bus.family, joints=joints)


def confirm_sweeps(robot: Robot, bus: Bus, guide: Guide, calibration: Calibration, joints: list[int]) -> None:
    """Have a person take these `joints` to their stops. Refuse the calibration if one turns further than it says."""
    _let_go(bus, guide)
    angles = UnwrappedAngles(bus, guide)
    for index in joints:
        device, told = bus.devices[index], float(np.ptp(calibration.joints[robot.joints[index]].range))
        top, bottom = _until_plausible(partial(_stops, robot, bus, angles, index, f"Move {device.name} one way"))
        if (swept := abs(top - bottom) / ratios_of(robot)[index]) > told + NOTABLE:
            raise InputError(
                f"{device} turns through {math.degrees(swept):.0f}°, and its calibration swept only "
                f"{math.degrees(told):.0f}°. That sweep stopped short, so its zero is off. Calibrate it again."
            )


def _let_go(bus: Bus, guide: Guide) -> None:
    if any(device.enabled for device in bus.devices):
        guide(Step("The arm is holding itself up, and its torque must now go off. Support it."), lambda: None)
        for device in bus.devices:
            bus.disable(device)
            bus.inspect(device)


Measured = tuple[float, float, tuple[float, float]]
"""The reading at the joint's zero, its sign, and its range."""


def _until_plausible(measure: Callable[[], _Result]) -> _Result:
    for _ in range(ATTEMPTS - 1):
        try:
            return measure()
        except Implausible as error:
            log.warning(f"{error} Once more.")
    try:
        return measure()
    except Implausible as error:
        raise InputError(f"{error} Nothing was saved.") from None


def _ends(
    bus: Bus, angles: UnwrappedAngles, index: int, first: Step, second: Step, least: float
) -> tuple[float, float]:
    """Return a motor's readings after two steps, between which it must have turned by `least`."""
    start, end = angles.after(first), angles.after(second)
    moved = np.abs(end - start)
    if moved[index] < least:
        device, other = bus.devices[index], bus.devices[int(moved.argmax())]
        swapped = f" {other} moved instead: check the ids in the arm's file." if moved.max() >= least else ""
        raise Implausible(
            f"{device} turned {math.degrees(moved[index]):.0f}°, "
            f"and should turn at least {math.degrees(least):.0f}°.{swapped}"
        )
    return float(start[index]), float(end[index])


def _stops(robot: Robot, bus: Bus, angles: UnwrappedAngles, index: int, way: str) -> tuple[float, float]:
    """Return a motor's readings at its joint's stops. `way` says how to move it toward the first."""
    name, low, high = robot.joints[index], float(robot.limits.low[index]), float(robot.limits.high[index])
    steps = (
        Step(f"{way}, as far as it goes.", {name: high}),
        Step(f"Move {name} the other way, as far as it goes.", {name: low}),
    )
    return _ends(bus, angles, index, *steps, 0.5 * (high - low) * ratios_of(robot)[index])


def _joint(
    robot: Robot, bus: Bus, wording: PoseDescription, angles: UnwrappedAngles, reference: Array, index: int
) -> Measured:
    device, ratio, q = bus.devices[index], ratios_of(robot)[index], float(wording.pose[index])
    name, low, high = device.name, float(robot.limits.low[index]), float(robot.limits.high[index])
    way = f"From the zero pose, move {name} {wording.rising(index)}"
    if (span := within_a_turn((low, high), float(robot.home[index]), ratio)) != (low, high) or math.isinf(high - low):
        steps = (Step(f"{way} by about a quarter turn.", {name: q + 1.5}), Step(f"Move {name} back.", {name: q}))
        there, back = _ends(bus, angles, index, *steps, 0.5 * ratio)
        sign = math.copysign(1, there - back)
        return float(reference[index]) - sign * ratio * q, sign, (max(span[0], -1e3), min(span[1], 1e3))
    top, bottom = _stops(robot, bus, angles, index, way)
    sign, swept = math.copysign(1, top - bottom), abs(top - bottom) / ratio
    if swept > 1.8 * (high - low) + 0.2 / ratio:
        raise Implausible(
            f"{device} moved {swept / (high - low):.1f} times its range in the robot file. Check its `ratio`."
        )
    usual, narrowed = expected_sweep(robot, index), name in robot.spec.limits and robot.spec.limits[name].position
    known = usual.known and not narrowed
    if known and (doubt := usual.doubt(swept)):
        raise Implausible(f"{device} {doubt} Take it to both of its stops, with no cable or table in its way.")
    held = float(reference[index]) - sign * ratio * q
    middle = sign * ratio * (low + high) / 2
    if known and usual.may_be_short(swept, (top + bottom) / 2 - middle - held):
        log.warning(f"{device} may have stopped short. Once more, with no cable or table in its way.")
        ends = sorted((top, bottom, *_stops(robot, bus, angles, index, way)), key=lambda reading: sign * reading)
        top, bottom, swept = ends[-1], ends[0], abs(ends[-1] - ends[0]) / ratio
    by_stops = (top + bottom) / 2 - middle
    # The ends place the zero to within half of what the sweep has more or less than the file's range.
    surplus = (swept - (high - low)) * ratio
    stop_to_stop = abs(surplus) < STOPS_MATCH or (known and surplus > 0)
    leeway = 0.0 if stop_to_stop else abs(surplus) / 2
    zero = min(max(held, by_stops - leeway), by_stops + leeway)
    if abs(zero - held) > POSE_ERROR:
        raise Implausible(
            f"The ends of {device} put its zero {math.degrees(abs(zero - held)):.0f}° from the pose that you held. "
            "Either it went the other way first, or that pose was off."
        )
    if leeway:
        log.warning(
            f"{device} turns {math.degrees(abs(surplus)):.0f}° {'more' if surplus > 0 else 'less'} than the robot "
            "file says, so its zero is the pose that you held, as far as its ends allow."
        )
    return zero, sign, (sign * (bottom - zero) / ratio, sign * (top - zero) / ratio)


def _gripper(bus: Bus, angles: UnwrappedAngles) -> Measured:
    name = bus.devices[-1].name
    steps = (
        Step("Close the gripper.", {name: 2 * math.tau}),
        Step("Open the gripper as wide as it should go.", {name: 0.0}),
    )
    closed, opened = _ends(bus, angles, len(bus.devices) - 1, *steps, 0.1)
    return opened, math.copysign(1, closed - opened), (0.0, abs(closed - opened))
