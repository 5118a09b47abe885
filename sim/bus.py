"""What a serial bus of servos does to readings and commands, for a simulation that has none."""

from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.robot import Robot
from armloop.dynamics.servo_motors import TICK

# Bytes on the wire in a tick, for any bus and for each device: a sync read, its replies, and a sync write.
_BYTES = {"feetech": (16, 34), "dynamixel": (28, 40)}
_BITS = 10  # in a byte, with its start and stop


class BusEffects(NamedTuple):
    """`delay` is from a reading to the effect of the command that answers it, s; `resolution` is rad or m, (n,)."""

    delay: float
    resolution: Array


def bus_effects(robot: Robot) -> BusEffects | None:
    """Return those of the arm's bus; None unless its motors are the servos of a built-in family."""
    bus = robot.spec.bus
    if bus is None or robot.actuators.curve is None or bus.family.lower() not in _BYTES:
        return None
    fixed, each = _BYTES[bus.family.lower()]
    ratios = np.array([bus.joints[name].ratio for name in robot.joints])
    return BusEffects(_BITS * (fixed + each * len(bus.joints)) / bus.baud, TICK / ratios)
