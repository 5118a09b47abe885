"""Where an arm would be under LeRobot's own driver, which hands each goal to its motor's spring as it is."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm

_STEP, _LONGEST = 0.002, 1.0  # s of a step of the model, and after which it has settled


class PlainArm:
    """The model of such an arm, with its sag, lag and friction. It starts at rest at `q` (n,), at `time` (s)."""

    def __init__(self, arm: Arm, q: Array, time: float) -> None:
        if arm.actuators.kind == "torque":
            raise InputError(f"{arm.name}'s motors have no springs to sag on. Give --robot.tracking=exact.")
        self._arm, self._x, self._time = arm, np.r_[q, np.zeros(arm.n)], time
        self._goal = q + arm.holding_torque(q) / arm.actuators.kp
        self._after(1)  # compiles

    def follow(self, goal: Array, time: float) -> Array:
        """Return its pose at `time`, from when on it has this goal."""
        if steps := round((time - self._time) / _STEP):
            self._x, self._time = self._after(min(steps, round(_LONGEST / _STEP))), self._time + steps * _STEP
        self._goal = goal
        return np.clip(self._x[: self._arm.n], self._arm.limits.low, self._arm.limits.high)

    def _after(self, steps: int) -> Array:
        kind = self._arm.actuators.kind
        control = self._goal if kind == "position" else np.r_[self._goal, np.zeros(2 * self._arm.n)]
        states = self._arm.rollout(self._x, np.tile(control, (1, steps, 1)), _STEP, inputs=kind, stops=True)
        return np.array(states[0, -1])
