"""A model of actuator, as its maker's figures describe it. All is at the output shaft, in SI units."""

from dataclasses import dataclass

_TOP = 1.05  # times the stated speed, at which a drive that controls its current has no torque left
_FADE = 0.1  # the share of that speed over which its torque fades; no maker gives the curve


@dataclass(frozen=True)
class Motor:
    """At speed `v` it gives at most `torque`, and at most `stall - slope × v`.

    Attributes:
        number: What the device reports when asked for its model.
        torque, speed: Peak torque (N m) and unloaded speed (rad/s) on a supply of `volts`.
        armature, friction, viscous: Rotor inertia (kg m²), Coulomb friction (N m) and viscous friction (N m s).
        backlash: Of the gearbox, rad.
    """

    name: str
    number: int
    torque: float
    speed: float
    volts: float
    armature: float
    friction: float = 0.0
    viscous: float = 0.0
    backlash: float = 0.0

    @property
    def stall(self) -> float:
        """The torque that the whole of `volts` would give at rest, if nothing limited it, N m."""
        return self.torque / _FADE

    @property
    def slope(self) -> float:
        """By how much back-EMF lowers that torque with speed, N m s."""
        return self.stall / (_TOP * self.speed)

    @property
    def gentle(self) -> float:
        """The torque that it can exert against a stop for as long as it likes, N m; a cautious guess."""
        return 0.15 * self.torque

    @property
    def damping(self) -> float:
        """The braking that back-EMF gives while the motor is driven by voltage, N m s."""
        return 0.0


DAMIAO = [  # no register holds the model, so the gear ratio stands in for its number
    Motor("DM4310", 10, 7.0, 20.9, 24.0, 0.0018),
    Motor("DM4340", 40, 27.0, 5.5, 24.0, 0.032),
    Motor("DM8009", 9, 40.0, 17.6, 24.0, 0.0158),
    # No rotor inertia is published for these two. It is scaled from the others' by the stator's diameter.
    Motor("DM3507", 7, 3.0, 48.2, 24.0, 0.0004),
    Motor("DM6248", 48, 97.0, 6.3, 24.0, 0.17),
]
