"""Dynamixel and Feetech servos as DC motors. Figures are from the makers' data sheets and Rhoban's BAM fits."""

import math
from dataclasses import dataclass, replace
from typing import Self

from armloop.dynamics.motor import Motor

TICK = math.tau / 4096  # rad in one encoder count
FULL_PWM = 885  # a Dynamixel's counts for a duty of 1
TOP_SPEED = 3400  # ticks a second at which a Feetech's target may move


@dataclass(frozen=True)
class ServoMotor(Motor):
    """A geared DC motor: `torque = kt (duty × volts - ke × speed) / resistance`, up to its peak `torque`.

    Attributes:
        duty_gain: The duty for one unit of the P register and one radian of error.
        p: What that register usually holds.
        goal_speed: The fastest that the target of its position loop moves toward a goal, rad/s.
        gentle_duty: The duty that it can keep up against a stop, if its overload protection goes by that.
        amps: The unit of the current registers, or 0 without a current sensor.
    """

    kt: float = 0.0
    ke: float = 0.0
    resistance: float = 0.0
    duty_gain: float = 0.0
    amps: float = 0.0
    p: int = 0
    max_duty: float = 1.0
    goal_speed: float = math.inf
    gentle_duty: float = 0.0

    def output(self, duty: float, volts: float, speed: float) -> float:
        """Return the torque in N m, whatever its peak."""
        return self.kt * (duty * volts - self.ke * speed) / self.resistance

    def supplied(self, volts: float) -> Self:
        """Return this motor on another supply."""
        share = volts / self.volts
        return replace(self, volts=volts, torque=share * self.torque, speed=min(share, 1.0) * self.speed)

    @property
    def stiffness(self) -> float:
        """Of its position loop at the usual P, N m/rad."""
        return self.output(self.p * self.duty_gain, self.volts, 0.0)

    @property
    def stall(self) -> float:
        return self.output(self.max_duty, self.volts, 0.0)

    @property
    def gentle(self) -> float:
        return self.output(self.gentle_duty, self.volts, 0.0) or 0.2 * self.torque  # a rule of thumb

    @property
    def slope(self) -> float:
        return self.kt * self.ke / self.resistance

    @property
    def damping(self) -> float:
        return self.slope


def _feetech(name: str, number: int, peak: float, volts: float, *rotor: float, **winding: float) -> ServoMotor:
    """P is 16 as LeRobot leaves it, and the bridge is never fully on."""
    return ServoMotor(
        name, number, peak, TOP_SPEED * TICK, volts, rotor[0], rotor[1], rotor[2], math.radians(0.5),
        winding["kt"], winding["ke"], winding["resistance"], winding["duty_gain"],
        amps=0.0065, p=16, max_duty=0.97, goal_speed=TOP_SPEED * TICK, gentle_duty=0.3,
    )  # fmt: skip


STS3215 = _feetech(
    "STS3215", 777, 1.9, 7.4, 0.0284, 0.0524, 0.0591, kt=1.212, ke=1.212, resistance=2.676, duty_gain=0.166
)
STS3215_12V = _feetech(
    "STS3215", 777, 2.9, 12.0, 0.0325, 0.196, 0.0305, kt=1.444, ke=1.444, resistance=2.030, duty_gain=0.162
)
# From 4.9 N m and 4.2 A at stall, and 7.9 rad/s without load. Its rotor and loop are taken to be the 12 V STS3215's.
STS3250 = _feetech(
    "STS3250", 2825, 4.9, 12.0, 0.0325, 0.196, 0.0305, kt=1.167, ke=1.524, resistance=2.857, duty_gain=0.162
)
FEETECH = [STS3215, STS3250]

_SERIES = {  # volts, the unit of current, and the divisor of P. The XL330's is measured; the manual has 128 for all
    "XL330": (5.0, 0.001, 256),
    "XC330": (12.0, 0.001, 256),
    "XL430": (12.0, 0.0, 128),
    "XC430": (12.0, 0.0, 128),
    "XM430": (12.0, 0.00269, 128),
    "XM540": (12.0, 0.00269, 128),
    "XH540": (12.0, 0.00269, 128),
}


def _dynamixel(name: str, number: int, p: int, stall: float, amps: float, rpm: float, *rotor: float) -> ServoMotor:
    """Derive the motor constants from the stall and no-load figures."""
    (volts, unit, divisor), speed = _SERIES[name[:5]], rpm * math.tau / 60
    return ServoMotor(
        name, number, stall, speed, volts, rotor[0], rotor[1], rotor[2], math.radians(0.25),
        kt=stall / amps, ke=volts / speed, resistance=volts / amps,
        duty_gain=1 / (TICK * FULL_PWM * divisor), amps=unit, p=p,
    )  # fmt: skip


# Rotor inertia and friction were fitted for the XL330-M288 only; the rest are scaled from it, the MX-64 and MX-106.
DYNAMIXEL = [
    _dynamixel("XL330-M288", 1200, 400, 0.52, 1.47, 103, 0.0018, 0.013, 0.0037),
    _dynamixel("XL330-M077", 1190, 400, 0.215, 1.47, 383, 0.00013, 0.004, 0.0003),
    _dynamixel("XC330-T288", 1220, 900, 1.0, 0.88, 71, 0.0018, 0.02, 0.0037),
    _dynamixel("XC330-T181", 1210, 900, 0.8, 0.88, 113, 0.0007, 0.013, 0.0015),
    _dynamixel("XL430-W250", 1060, 640, 1.5, 1.4, 61, 0.006, 0.04, 0.006),
    _dynamixel("XC430-W150", 1070, 460, 1.6, 1.4, 106, 0.0023, 0.025, 0.0023),
    _dynamixel("XM430-W350", 1020, 800, 4.1, 2.3, 46, 0.012, 0.09, 0.012),
    _dynamixel("XM430-W210", 1030, 800, 3.0, 2.3, 77, 0.0043, 0.055, 0.004),
    _dynamixel("XM540-W270", 1120, 800, 10.6, 4.4, 30, 0.027, 0.10, 0.035),
    _dynamixel("XM540-W150", 1130, 800, 7.3, 4.4, 53, 0.0083, 0.06, 0.011),
    _dynamixel("XH540-W150", 1110, 800, 7.1, 4.9, 70, 0.0083, 0.06, 0.011),
]
