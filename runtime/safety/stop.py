"""The controlled stop: slow down along the present line of motion, then hold."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.runtime.safety.contact import ContactMonitor
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.settings import (
    AT_REST,
    EASING_SECONDS,
    SHORTEST_STOP,
    STOP_PATIENCE,
    STOP_SETTLING,
    YIELD,
    YIELD_SECONDS,
)

_BRISK, _BRISK_SHARE = 0.3, 0.95  # s beyond which a stop uses this share of the torque that gravity leaves


def brisk_time(safety: Safety, limit: Array, v: Array) -> float:
    """Return how long a stop from the speeds `v` is to take if nobody knows that it has room, s.

    The braking that every pose allows would let a throw run on into the floor, so a long stop uses what this pose has.
    """
    usual = safety.stopping_time(v)
    if usual <= _BRISK or not limit.all():
        return usual
    impulse = -safety.mass @ v
    spare = _BRISK_SHARE * (limit - np.sign(impulse) * (safety.bias - safety.load))
    return float(np.clip((np.abs(impulse) / spare.clip(min=1e-9)).max(), _BRISK, usual))


class Stop:
    """Brakes the arm evenly from `state`, and then holds it for as long as `act` is called.

    It leans on the safety layer's model, so it compiles nothing. It carries the load that was estimated when it
    began: feeding the live estimate forward is integral feedback, which a heavy payload makes unstable.

    Once `contact` finds the arm touching something, it lets go of the force: it carries only the weight that the
    observer had learned, and its goal gives way to the arm.
    """

    def __init__(
        self,
        arm: Arm,
        safety: Safety,
        dt: float,
        state: State,
        contact: ContactMonitor | None = None,
        has_room: bool = False,
    ) -> None:
        self._actuators, self._safety, self._bandwidth = arm.actuators, safety, bandwidth(dt)
        self._began, self._q, self._v = state.time, state.q.copy(), state.v.copy()
        self.duration = safety.stopping_time(state.v) if has_room else brisk_time(safety, arm.limits.torque, state.v)
        self._load, self._powered = safety.load.copy(), arm.limits.torque > 0
        self._contact, self._yields_since = contact, np.inf
        # An arm at rest has run into nothing. What it feels may be a weight, which would snatch a joint that let go.
        self._eases = bool(np.abs(state.v).max() < AT_REST)
        self._damping, self._slack = arm.tree.damping, np.zeros(arm.n)

    def act(self, state: State) -> Command:
        safety, envelope = self._safety, self._safety.envelope
        spent = min(state.time - self._began, self.duration)
        left = 1 - spent / self.duration
        q = np.clip(self._q + self._v * spent * (1 + left) / 2, envelope.low, envelope.high)
        moving = (q > envelope.low) & (q < envelope.high)
        v, a = self._v * left * moving, -self._v / self.duration * (moving & (left > 0))
        kind, kp, kd = self._actuators.kind, self._actuators.kp, self._actuators.kd
        drag = (kind == "position") * kd * v  # a servo damps toward rest, whatever the goal speed
        contact, load = self._contact, self._load
        if contact and contact.touching and state.time < self._yields_since:
            self._yields_since, self._slack = (
                state.time,
                YIELD * envelope.unit * np.sign(contact.observer.outputs[: len(q)]),
            )
        if contact and state.time >= self._yields_since:
            # The arm is not pulled along its path, nor urged on once it has been slowed, and its damping may brake it.
            q = np.clip(q - self._v * min(spent, SHORTEST_STOP) / 2, envelope.low, envelope.high)
            share = min((state.time - self._yields_since) / EASING_SECONDS, 1.0) if self._eases else 1.0
            ends = np.array([q, self._q, self._q + share * self._slack])
            q = np.clip(state.q, ends.min(axis=0), ends.max(axis=0))
            v = np.clip(state.v, np.minimum(v, 0.0), np.maximum(v, 0.0)) * (self.duration > SHORTEST_STOP)
            a *= state.v * self._v > 0
            drag = -self._damping * state.v
            load = share * contact.observer.steady_load(safety.bias + drag) + (1 - share) * load
        if kind == "torque":  # the host closes the loop, critically damped
            feedback = self._bandwidth * (self._bandwidth * (q - state.q) + 2 * (v - state.v)) * self._powered
            a += feedback
            if contact:  # gains that counted on the payload would be unstable if it had been dropped
                load = load + contact.observer.inertia() @ feedback
            kp = kd = np.zeros(len(q))
        return Command(q, v, kp, kd, safety.mass @ a + safety.bias - load + drag)

    def shift(self, by: Array) -> None:
        """Move the whole stop, and so the pose that it holds, `by` (n,)."""
        self._q = self._q + by

    def is_over(self, state: State) -> bool:
        """Return whether the arm is at rest, or has had all the time that it gets."""
        overtime = state.time - self._began - self.duration
        if 0 <= state.time - self._yields_since < YIELD_SECONDS:
            return False
        at_rest = bool((np.abs(state.v) * self._powered < AT_REST).all())
        return overtime > STOP_PATIENCE or (overtime > STOP_SETTLING and at_rest)
