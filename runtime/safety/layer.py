"""The safety layer. Every command passes it, on every plant: first the monitors, then the limits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.compiler.equations import inverse_dynamics, mass_matrix
from armloop.dynamics.compiler.kernel import Kernel, call
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.tree import carrying
from armloop.dynamics.limits import Envelope
from armloop.runtime.interface import State
from armloop.runtime.safety.joint import Joint, JointMemory, joint_records
from armloop.runtime.safety.limits import apply_limits
from armloop.runtime.safety.monitors import ALARMS, first_alarm
from armloop.runtime.safety.settings import LOADED_BRAKING, SHORTEST_STOP, SWINGS
from armloop.runtime.tick import KD, KP, TORQUE, Q, V


class ModelTerms(NamedTuple):
    """The model at one state, as symbols or as numbers: (n,) each, and `mass` (n, n)."""

    bias: Any
    holding: Any  # the bias without centrifugal and Coriolis torque
    min_acceleration: Any
    max_acceleration: Any
    mass: Any


@remembered
def _compile_model(arm: Mechanism, envelope: Envelope) -> Kernel:
    """Return a kernel from the state and a payload to the `ModelTerms` as rows, (4 + n, n)."""
    n = arm.n
    q, v = ca.SX.sym("q", n), ca.SX.sym("v", n)
    payload, zero = ca.SX.sym("payload"), ca.SX.zeros(n)
    tree = carrying(arm.tree, payload)
    least, most = envelope.accelerations(q, v)
    terms = ModelTerms(
        bias=inverse_dynamics(tree, q, v, zero),
        holding=inverse_dynamics(tree, q, zero, zero) + arm.tree.damping * v,
        min_acceleration=least,
        max_acceleration=most,
        mass=mass_matrix(tree, q),
    )
    return Kernel(ca.Function("terms", [q, v, payload], [ca.densify(ca.horzcat(*terms).T)]), shared=1, lanes=1)


@jit(allocates=False)
def _filter(
    joints: Sequence[Joint], model: int, rows: Array, x: Array, payload: Array,
    requested: Array, age: Array, elapsed: float, stopping: bool, applied: Array, effort: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Do the work of `Safety.filter`. Return the Intervention flags, an alarm or 0, and the alarm's joint."""
    n = len(joints)
    for j in range(n):
        joint = joints[j]
        joint.q, joint.v, joint.age = x[j], x[n + j], age[j]
        joint.goal, joint.goal_speed, joint.feedforward = requested[Q, j], requested[V, j], requested[TORQUE, j]
        joint.kp, joint.kd = requested[KP, j], requested[KD, j]
        alarm = 0 if stopping else first_alarm(joint, elapsed)
        if alarm:
            return 0, alarm, j
    call(model, x, payload, rows)
    terms = ModelTerms(rows[0], rows[1], rows[2], rows[3], rows[4:])
    for j in range(n):
        joint = joints[j]
        joint.bias = terms.bias[j]
        joint.min_acceleration, joint.max_acceleration = terms.min_acceleration[j], terms.max_acceleration[j]
    flags = apply_limits(joints, terms.mass, terms.holding, elapsed)
    for j in range(n):
        joint = joints[j]
        applied[Q, j], applied[V, j], applied[TORQUE, j] = joint.goal, joint.goal_speed, joint.feedforward
        applied[KP, j], applied[KD, j], effort[j] = joint.kp, joint.kd, joint.effort
    return flags, 0, 0


@jit(allocates=False)
def _evaluate(model: int, x: Array, payload: Array, rows: Array) -> None:
    call(model, x, payload, rows)


class Safety:
    """Keeps position, speed, torque and step limits, and tells when the arm must stop.

    It predicts each tick with the arm's model, and changes the torque only as far as it must for every joint to
    stay inside the `Envelope`.

    Attributes:
        x: The state `[q, v]` that the next command is judged in. The loop sets it.
        load: The estimated torque from outside the model, (n,). The loop sets it too.
        payload: The mass at the tool, kg, (1,). Likewise.
        joints: A `Joint` record for each, as the last command left it.
        bias, mass: The model at the last state, with that payload and without that load: `torque = mass @ a + bias`.
    """

    def __init__(self, arm: Arm, dt: float, state: State) -> None:
        self.envelope, self.x = Envelope(arm, dt), np.r_[state.q, state.v]
        self.payload, self._rated_payload = np.zeros(1), arm.rated_payload
        self._names, self.joints = arm.joints, joint_records(arm, self.envelope, dt)
        self._model = _compile_model(arm.mechanism, self.envelope).address
        self._rows = np.zeros((4 + arm.n, arm.n))
        self.bias, self.mass, self.load = self._rows[0], self._rows[4:], self.joints["load"]
        resting = np.zeros((5, arm.n))
        resting[Q] = state.q
        self.filter(resting, state.age, dt, True, resting.copy(), np.empty(arm.n))  # compiles
        self.holding(state.q)

    def forget(self) -> None:
        """Start afresh, as if no command had passed."""
        for name in JointMemory.__annotations__:
            self.joints[name] = 0.0

    def filter(
        self, requested: Array, age: Array, elapsed: float, stopping: bool, applied: Array, effort: Array
    ) -> int | str:
        """Fill `applied` (5, n) and `effort` (n,), and return the Intervention flags; or return why to stop.

        Args:
            elapsed: Seconds since the last tick.
            stopping: The arm is already stopping, so limit the command whatever else is wrong.
        """
        flags, alarm, joint = _filter(
            self.joints,
            self._model,
            self._rows,
            self.x,
            self.payload,
            requested,
            age,
            elapsed,
            stopping,
            applied,
            effort,
        )
        return ALARMS[alarm].format(self._names[joint]) if alarm else int(flags)

    def holding(self, q: Array) -> Array:
        """Return the torque that holds the arm and its payload still at `q`, (n,)."""
        x, rows = np.zeros_like(self.x), np.empty_like(self._rows)
        x[: len(q)] = q
        _evaluate(self._model, x, self.payload, rows)
        return rows[0]

    def withdraw(self, goal: Array) -> None:
        """Forget the command that was just filtered, for one that brakes toward `goal` (n,). Waiting is no stall."""
        self.joints["last_goal"], self.joints["stalled_for"], self.joints["swings"] = goal, 0.0, 0.0

    def oscillation(self) -> str | None:
        """Return what is wrong, if a joint keeps swinging round its goal."""
        swings = self.joints["swings"]
        if swings.max() < SWINGS:
            return None
        return (
            f"Joint {self._names[swings.argmax()]!r} oscillates round its goal. "
            "Lower the gains, or tell the model of the arm's load and delay."
        )

    @property
    def loaded(self) -> float:
        """How many times longer a stop takes for the payload."""
        return 1 + LOADED_BRAKING * float(self.payload.item()) / self._rated_payload

    def stopping_time(self, v: Array) -> float:
        """Return how long a stop from the speeds `v` takes, s."""
        return max(SHORTEST_STOP, self.loaded * float((np.abs(v) / self.envelope.braking).max()))
