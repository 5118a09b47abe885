"""What is checked, and learned from the devices, before an arm may move."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.common.progress import log
from armloop.dynamics.loading.bus import as_found
from armloop.dynamics.motor import Motor
from armloop.dynamics.robot import Robot
from armloop.dynamics.servo_motors import TICK, ServoMotor
from armloop.hw.bus import Bus, Device
from armloop.hw.joint_ranges import expected_sweep
from armloop.hw.joints import RECALIBRATE, Calibration

MAX_JUMP = 0.05  # rad (3°) by which a servo may pull its joint inside its limits when torque comes on
USUAL_RATE = 250  # Hz: the fastest bundled arm's rate, unless the bus is slower or another rate is asked for
BUS_LOAD = 0.85  # the share of a period that the bus may fill; the rest absorbs jitter


def require_health(devices: Sequence[Device]) -> None:
    """Refuse devices that report a problem."""
    if faulty := [device for device in devices if device.problem]:
        others = ", ".join(device.name for device in faulty[1:])
        raise Fault(f"{faulty[0]} {faulty[0].problem}" + (f" Also at fault: {others}." if others else ""))


def require_sound_import(robot: Robot, calibration: Calibration) -> None:
    """Refuse a zero that is the middle of a doubtful sweep. Such a file holds that sweep's ends as `settings`."""
    for index, name in enumerate(robot.joints):
        joint = calibration.joints[name]
        low, high = (joint.settings.get(end, math.nan) * TICK for end in ("min_position", "max_position"))
        imported = abs(joint.zero - (low + high) / 2) < 1e-9 and not joint.trim
        if imported and (doubt := expected_sweep(robot, index).doubt(joint.range[1] - joint.range[0])):
            raise InputError(f"In the calibration that was imported, {name} {doubt} Run `armloop calibrate`.")


def require_within_travel(device: Device) -> None:
    """Refuse a joint that its servo would snatch into range, and warn of one that it would nudge."""
    outside = max(device.travel[0] - device.angle, device.angle - device.travel[1])
    where = f"{device} rests {math.degrees(outside):.1f}° outside the limits stored in it"
    if outside > MAX_JUMP:
        raise Fault(f"{where}, and would jump. Move it toward the middle of its range by hand.")
    if outside > MAX_JUMP / 3:  # a sweep by hand misses a stop by less
        log.warning(f"{where}, and will move that far when torque comes on.")


def carried_period(bus: Bus, dt: float | None, slowest: int = 0) -> float:
    """Return `dt` if the bus can carry it; by default, one that leaves time to spare, at `slowest` Hz or more."""
    needed = max(bus.round_trip(max(dt or 0.0, bus.cycle_time())), bus.cycle_time())
    rate = max(min(carried_rate(needed), USUAL_RATE), slowest)
    dt = dt or 1 / rate
    if needed > dt:
        remedy = "shorten the adapter's latency timer" if bus.latency > 0.004 else "raise the baud rate"
        advice = f"Use `--set rate={rate}`, or" if rate * needed <= 1 else f"This arm needs {slowest} Hz, so"
        raise InputError(
            f"This bus cannot carry {1 / dt:g} Hz: a tick takes {1000 * needed:.1f} ms on it. "
            f"{advice} {remedy}; see docs/hardware.md."
        )
    return dt


def travel_of(devices: Sequence[Device], zero: Array, gear: Array) -> Array:
    """Return the joint positions between which each device can be sent, (devices, 2)."""
    return np.sort((np.array([device.travel for device in devices]) - zero[:, None]) / gear[:, None])


def _as_supplied(device: Device) -> Motor:
    motor = device.motor
    return motor.supplied(device.voltage) if isinstance(motor, ServoMotor) and device.voltage else motor


def fitted(robot: Robot, bus: Bus, zero: Array, gear: Array, ranges: Array) -> Robot:
    """Return the arm with its servos' gains, and only the range and torque that calibration and devices allow.

    For each device, `reading = zero + gear × q`, and `ranges` holds its calibrated ends.
    """
    n = len(robot.joints)
    devices, squared = bus.devices[:n], gear[:n] ** 2
    motors, strengths = [_as_supplied(device) for device in bus.devices], np.array([each.strength for each in devices])
    robot = as_found(robot, motors[:n], np.abs(gear[:n]), strengths, motors[n] if len(motors) > n else None)
    actuators = robot.actuators
    travel = travel_of(devices, zero[:n], gear[:n])
    low = np.maximum.reduce([robot.limits.low, ranges[:n, 0], travel[:, 0]])
    high = np.minimum.reduce([robot.limits.high, ranges[:n, 1], travel[:, 1]])
    for device, least, most, home in zip(devices, low, high, robot.home, strict=True):
        if not least - 1e-3 <= home <= most + 1e-3:
            raise InputError(
                f"{device} can be sent only from {least:.2f} to {most:.2f}, and `home` puts it at {home:.2f}. "
                f"Its range may cross the encoder's wrap. {RECALIBRATE}"
            )
    if not bus.max_gains:
        kp = np.array([device.kp for device in devices]) * squared
        if actuators.kind == "position" and actuators.gain is not None:
            kp = kp * actuators.gain
        actuators = replace(actuators, kp=kp, kd=np.zeros(n))  # back-EMF is in the joints' damping
    limits = replace(robot.limits, low=low, high=high)
    return replace(robot, limits=limits, actuators=actuators, rest=np.clip(robot.rest, low, high))


def carried_rate(tick: float) -> int:
    """Return a round rate in Hz at which ticks of this many seconds leave time to spare."""
    rates = 1000, 500, 400, 300, 250, 200, 150, 125, 100, 80, 60, 50, 40, 30, 25, 20, 15
    return next((rate for rate in rates if rate * tick <= BUS_LOAD), 10)
