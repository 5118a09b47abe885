"""The controlled stop: slow down along the present line of motion, then stand still."""

import numpy as np

from armloop.dynamics.arm import Arm
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.settings import AT_REST, STOP_PATIENCE, STOP_SETTLING


class Stop:
    """Brings the arm to rest from `state`. It leans on the safety layer's model, so it compiles nothing."""

    def __init__(self, arm: Arm, safety: Safety, dt: float, state: State) -> None:
        self._actuators, self._safety, self._bandwidth = arm.actuators, safety, bandwidth(dt)
        self._began, self._q, self._v = state.time, state.q.copy(), state.v.copy()
        self._duration = safety.stopping_time(state.v)
        self._powered = arm.limits.torque > 0

    def act(self, state: State) -> Command:
        spent, envelope = min(state.time - self._began, self._duration), self._safety.envelope
        left = 1 - spent / self._duration
        q = np.clip(self._q + self._v * spent * (1 + left) / 2, envelope.low, envelope.high)
        moving = (q > envelope.low) & (q < envelope.high)
        v, a = self._v * left * moving, -self._v / self._duration * (moving & (left > 0))
        kind, kp, kd = self._actuators.kind, self._actuators.kp, self._actuators.kd
        if kind == "torque":
            a += self._bandwidth * (self._bandwidth * (q - state.q) + 2 * (v - state.v)) * self._powered
            return Command(q, v, kp=0.0, kd=0.0, torque=self._safety.mass @ a + self._safety.bias)
        return Command(q, v, kp, kd, self._safety.mass @ a + self._safety.bias + (kind == "position") * kd * v)

    def is_over(self, state: State) -> bool:
        """Return whether the arm is at rest, or has had all the time that it gets."""
        overtime = state.time - self._began - self._duration
        return overtime > STOP_PATIENCE or (
            overtime > STOP_SETTLING and bool((np.abs(state.v) * self._powered < AT_REST).all())
        )
