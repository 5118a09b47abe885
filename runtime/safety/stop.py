"""The controlled stop: slow down along the present line of motion, then hold."""

import numpy as np

from armloop.dynamics.arm import Arm
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.settings import AT_REST, STOP_PATIENCE, STOP_SETTLING


class Stop:
    """Brakes the arm evenly from `state`, and then holds it for as long as `act` is called.

    It leans on the safety layer's model, so it compiles nothing. It carries the load that was estimated when it
    began: feeding the live estimate forward is integral feedback, which a heavy payload makes unstable.
    """

    def __init__(self, arm: Arm, safety: Safety, dt: float, state: State) -> None:
        self._actuators, self._safety, self._bandwidth = arm.actuators, safety, bandwidth(dt)
        self._began, self._q, self._v = state.time, state.q.copy(), state.v.copy()
        self._duration, self._load = safety.stopping_time(state.v), safety.load.copy()
        self._powered = arm.limits.torque > 0

    def act(self, state: State) -> Command:
        safety, envelope = self._safety, self._safety.envelope
        spent = min(state.time - self._began, self._duration)
        left = 1 - spent / self._duration
        q = np.clip(self._q + self._v * spent * (1 + left) / 2, envelope.low, envelope.high)
        moving = (q > envelope.low) & (q < envelope.high)
        v, a = self._v * left * moving, -self._v / self._duration * (moving & (left > 0))
        kind, kp, kd = self._actuators.kind, self._actuators.kp, self._actuators.kd
        if kind == "torque":  # the host closes the loop, critically damped
            a += self._bandwidth * (self._bandwidth * (q - state.q) + 2 * (v - state.v)) * self._powered
            return Command(q, v, kp=0.0, kd=0.0, torque=safety.mass @ a + safety.bias - self._load)
        drag = (kind == "position") * kd * v  # a servo damps toward rest, whatever the goal speed
        return Command(q, v, kp, kd, safety.mass @ a + safety.bias - self._load + drag)

    def is_over(self, state: State) -> bool:
        """Return whether the arm is at rest, or has had all the time that it gets."""
        overtime = state.time - self._began - self._duration
        at_rest = bool((np.abs(state.v) * self._powered < AT_REST).all())
        return overtime > STOP_PATIENCE or (overtime > STOP_SETTLING and at_rest)
