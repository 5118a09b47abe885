"""Whether an arm whose move is over has got there, is still getting nearer, or is stuck."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.runtime.interface import State
from armloop.runtime.safety.settings import AT_REST

LOOK_EVERY = 0.05
"""Seconds between two calls of `Arrival.look`."""
LYING = 0.05
"""By this share of its length, an arm may come to lie on something short of `rest`. Further up, it would fall."""

# A move has arrived once the tool is this near its goal (m): on drives, and on position servos, whose encoders are
# coarser. One that stops getting nearer at over ten times that, which is the tolerance of `reach`, has failed.
_ARRIVED, _ARRIVED_ON_SERVOS, _FAILED = 0.0005, 0.001, 10
_JOINT_LEVER = 0.1  # m that a radian at a joint counts as, since some joints do not move the tool
_PATIENCE = 1.0  # s without a tenth of the error going away, after which an arm that is near enough has arrived
_UNSTICKING = 5.0  # likewise before a move fails: a soft integral term needs so long to free a joint from friction


class Arrival:
    """Watches an arm settle at the pose `goal`, (n,). It is no failure to stay within `allowed` of that, m.

    Attributes:
        failure: Why the arm is to be stopped, once it is stuck.
    """

    def __init__(self, arm: Arm, goal: Array, allowed: float = 0.0) -> None:
        self._arm, self._goal = arm, goal
        self._near = _ARRIVED_ON_SERVOS if arm.actuators.kind == "position" else _ARRIVED
        self._far = max(_FAILED * self._near, allowed)
        self._least, self._idle = np.inf, 0.0
        self.failure: str | None = None

    def look(self, state: State) -> bool:
        """Return whether the arm has arrived."""
        arm, goal = self._arm, self._goal
        errors = np.abs(state.q - goal) * np.where(arm.slides, 1.0, _JOINT_LEVER)
        error = max(errors.max(), float(np.linalg.norm(arm.tool_position(state.q) - arm.tool_position(goal))))
        self._least, self._idle = (error, 0.0) if error < 0.9 * self._least else (self._least, self._idle + LOOK_EVERY)
        if error <= self._far or state.in_contact:
            return bool(self._idle > _PATIENCE or (error < self._near and np.abs(state.v).max() < AT_REST))
        if self._idle > _UNSTICKING:
            self.failure = (
                f"The arm stays {1000 * error:.0f} mm short of its goal, most of all at joint "
                f"{arm.joints[errors.argmax()]!r}. It may be blocked, or too weak for its load."
            )
        return False
