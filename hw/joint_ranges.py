"""How far a joint should turn from stop to stop. A sweep that falls short puts the zero, its middle, off."""

import math
from typing import NamedTuple

from armloop.dynamics.resting import stops_of
from armloop.dynamics.robot import Robot
from armloop.hw.wiring import bus_spec

# Degrees, from the calibrations that owners have published: a little under the shortest sound sweep, and the median.
_SO_ARM = {
    "shoulder_pan": (195, 227),
    "shoulder_lift": (192, 208),
    "elbow_flex": (185, 195),
    "wrist_flex": (173, 202),
    "wrist_roll": (270, 338),
}
_SHORTEST, _LONGEST = 0.88, 1.25  # for other arms, and for all: shares of the usual sweep

NOTABLE = math.radians(5)
"""A zero that is off by more puts the tool of a desk arm over 2 cm from where it should be."""


class ExpectedSweep(NamedTuple):
    """The least, the usual and the most that a sweep covers, in rad or m.

    Attributes:
        known: They come from real arms of this kind, whose stops lie evenly about those of the model.
    """

    least: float
    usual: float
    most: float
    known: bool = False

    def doubt(self, swept: float) -> str | None:
        """Return what is wrong with a sweep this long, if anything."""
        found = f"was swept through {math.degrees(swept):.0f}°"
        if swept < self.least:
            return (
                f"{found}, and turns about {math.degrees(self.usual):.0f}° from stop to stop. "
                "The sweep stopped short, and is too little to place its zero."
            )
        if swept > self.most:
            return (
                f"{found}, and turns only about {math.degrees(self.usual):.0f}°. "
                "The sweep crossed its encoder's wrap, or was of another arm."
            )
        return None

    def may_be_short(self, swept: float, off_centre: float) -> bool:
        """Return whether a sweep that passes is notably short, with its middle notably far from the pose held (rad).

        That is how one looks that missed a stop; but so does a whole one, of narrow stops, after a careless pose.
        """
        return min((self.usual - swept) / 2, abs(off_centre)) > NOTABLE


def expected_sweep(robot: Robot, index: int) -> ExpectedSweep:
    """Return the sweep of one of the arm's joints."""
    low, high = stops_of(robot)[index]
    model = min(float(high - low), math.tau)
    if bus_spec(robot.spec).family.lower() == "feetech" and set(robot.joints) == set(_SO_ARM):
        least, usual = map(math.radians, _SO_ARM[robot.joints[index]])
        return ExpectedSweep(min(least, 0.98 * model), usual, _LONGEST * max(usual, model), known=True)
    return ExpectedSweep(_SHORTEST * model, model, _LONGEST * model)
