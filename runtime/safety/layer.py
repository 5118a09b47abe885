"""The safety layer. Every command passes it, on every plant."""

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.runtime.interface import State
from armloop.runtime.safety import limits as limiter
from armloop.runtime.tick import Q

_SHORTEST_STOP = 0.05  # s
_LOOK_EVERY = 0.1  # rad along the way to a standstill
_UNTOLD_DELAY = 0.015  # s
_STIFF = 0.01  # rad within which a stiff servo reaches its torque limit
_OVERDRIVEN = (
    "The controller asks joint {!r} for far more torque than it has, and is driving the arm into a collision. "
    "The joint may be blocked."
)
_ALARMS = {
    limiter.NOT_FINITE: "The command for joint {!r} is not a finite number.",
    limiter.STALE: f"Joint {{!r}} has given no reading for {limiter.STALE_SECONDS} s. Check its cable and power.",
    limiter.BAD_READING: "The reading of joint {!r} is not a finite number.",
    limiter.NOT_TRACKING: "Joint {!r} is far from its goal and is not getting closer. It may be blocked, or too weak.",
    limiter.BEYOND: "Joint {!r} has passed its range or its speed limit. Something pushes it, or the model is wrong.",
}


class Safety:
    """Keeps position, speed, torque and step limits, and tells when the arm must stop.

    It predicts each tick with the arm's model, and changes the torque only as far as it must for every joint to
    stay inside the `Envelope`.

    Attributes:
        x: The state `[q, v]` that the next command is judged in. The loop sets it.
        load: The estimated torque from outside the model, (n,).
        bias, mass: The model's terms at the last state: `torque = mass @ a + bias`.
    """

    def __init__(self, arm: Arm, dt: float, state: State) -> None:
        n, limits, actuators = arm.n, arm.limits, arm.actuators
        self.envelope, self._joints, self._dt = Envelope(arm, dt), arm.joints, dt
        self._gaps = CollisionChecker(arm)
        self._kind = limiter.KINDS.index(actuators.kind)
        stiffest = np.maximum(actuators.kp, arm.inertias * 5e5)  # stable in a device that runs at 1 kHz
        # A bus states its delay, and its servos may be stronger than their limits, so those get no lead.
        stiff = actuators.kp * _STIFF * self.envelope.unit > limits.torque
        lead = _UNTOLD_DELAY * actuators.kp * stiff * (actuators.kind == "position" and not arm.robot.spec.bus)
        self._table = np.array(
            [limits.low, limits.high, limits.speed, limits.torque, actuators.kp, actuators.kd, stiffest,
             self.envelope.braking, self.envelope.unit, self.envelope.overdrive, arm.tree.friction, arm.creep,
             np.full(n, self.envelope.reaction), lead]
        )  # fmt: skip
        q, v = ca.SX.sym("q", n), ca.SX.sym("v", n)
        rows = (
            arm.inverse_dynamics(q, v, np.zeros(n)),
            arm.holding_torque(q) + arm.tree.damping * v,  # damping slows a joint, and swings no other
            *self.envelope.accelerations(q, v),
        )
        terms = ca.densify(ca.horzcat(*rows, arm.mass_matrix(q)).T)
        self._model = Kernel(ca.Function("terms", [q, v], [terms]), lanes=1).address
        self._terms, self._memory, self.x = (
            np.zeros((4 + n, n)),
            np.zeros((limiter.ACCELERATION + 1, n)),
            np.r_[state.q, state.v],
        )
        self.bias, self.mass, self.load = self._terms[0], self._terms[4:], self._memory[limiter.LOAD]
        resting = np.zeros((5, n))
        resting[Q] = state.q
        self.filter(resting, state.age, dt, True, resting.copy(), np.empty(n))  # compiles

    def forget(self) -> None:
        """Start afresh, as if no command had passed."""
        self._memory[:] = 0.0

    def filter(
        self, requested: Array, age: Array, elapsed: float, stopping: bool, applied: Array, effort: Array
    ) -> int | str:
        """Fill `applied` (5, n) and `effort` (n,), and return the Intervention flags; or return why to stop.

        Args:
            elapsed: Seconds since the last tick.
            stopping: The arm is already stopping, so limit the command whatever else is wrong.
        """
        flags, joint = limiter.guard(
            self._model, self._kind, self._dt, elapsed, stopping, self._table, self._memory, self._terms,
            self.x, age, requested, applied, effort,
        )  # fmt: skip
        if flags < 0:
            return _ALARMS[flags].format(self._joints[joint])
        # An impact would knock joints past their limits, whatever torque they were given.
        if flags & limiter.OVERDRIVEN and not stopping and self._would_collide():
            return _OVERDRIVEN.format(self._joints[joint])
        return int(flags & ~limiter.OVERDRIVEN)

    def stopping_time(self, v: Array) -> float:
        """Return how long a stop from the speeds `v` takes, s."""
        return max(_SHORTEST_STOP, float((np.abs(v) / self.envelope.braking).max()))

    def _would_collide(self) -> bool:
        """Return whether a stop would come too late after two more ticks like this one."""
        (q, v), envelope, gaps = self.x.reshape(2, -1), self.envelope, self._gaps
        v = v + 2 * self._dt * self._memory[limiter.ACCELERATION]
        stride = v * (3 * self._dt + 0.6 * self.stopping_time(v))
        count = min(8, 1 + int(np.abs(stride / envelope.unit).max() / _LOOK_EVERY))
        ahead = np.clip(q + np.arange(1, count + 1)[:, None] / count * stride, envelope.low, envelope.high)
        return min(map(gaps.clearance, ahead)) < min(gaps.margin, gaps.clearance(q)) / 2
