"""The actuator model of the simulation and the planners, for one emulated device."""

from types import SimpleNamespace

from armloop.dynamics.motor import Motor
from armloop.dynamics.robot import torque_range

_FLOATS = SimpleNamespace(fmin=min, fmax=max)  # NumPy would take ten times as long, in every step of every device


def saturated(
    motor: Motor, peak: float, volts: float, speed: float, torque: float, damping: float
) -> tuple[float, float]:
    """Return what a motor gives of a wanted `torque`, and by how much that falls for each rad/s more.

    Args:
        peak: Its torque limit, N m.
        damping: By how much the wanted torque falls.
    """
    least, most = torque_range(peak, motor.stall * volts / motor.volts, motor.slope, 0.0, speed, _FLOATS)
    if least <= torque <= most:
        return torque, damping
    given = min(max(torque, least), most)
    return given, motor.slope * (abs(given) < peak)
