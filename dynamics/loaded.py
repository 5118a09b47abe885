"""An arm's dynamics with its load as parameters, for planners that learn the load while they run."""

from dataclasses import replace
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Formula, Mechanism
from armloop.dynamics.compiler.equations import inverse_dynamics, mass_matrix
from armloop.dynamics.compiler.kernel import Expression
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.stepping import advance
from armloop.dynamics.compiler.tree import carrying
from armloop.dynamics.problem import LeastSquares, Problem, System

_STRAIN, _SPARED = 100.0, 0.06  # a residual's weight, and the share of a limit by which it starts early; by trial


def _step(arm: Mechanism, x: Any, u: Any, dt: Any, _payload: Any, _load: Any) -> Any:
    tree = replace(carrying(arm.tree, _payload), friction=np.zeros(arm.n), load_friction=np.zeros(arm.n))
    return advance(tree, x, arm.actuate(x, u, "torque")[0] - _load, dt)


@remembered
def _balance(arm: Mechanism) -> Expression:
    x, u, dt, payload, load, a = inputs = [ca.SX.sym("input", size) for size in (2 * arm.n, arm.n, 1, 1, arm.n, arm.n)]
    (q, v), tree = ca.vertsplit(x, arm.n), carrying(arm.tree, payload)
    excess = arm.actuate(x, u, "torque")[0] - load - inverse_dynamics(tree, q, v, a)
    return Expression(ca.Function("balance", inputs, [excess, dt * ca.SX(tree.damping), mass_matrix(tree, q)]))


def loaded_system(arm: Arm, system: System) -> System | None:
    """Return the arm's `system` with two more parameters; None unless it is one step of torque without friction.

    `_payload` is a point mass at the tool (kg), and `_load` the further torque that the motors must give (N m, (n,)).
    """
    if not system.balance or arm.beyond_equations:
        return None
    if system.expression.digest != arm.system(system.dt, inputs="torque", friction=False).expression.digest:
        return None
    parameters = {"_payload": np.zeros(1), "_load": np.zeros(arm.n)}
    step = partial(_step, arm.mechanism)
    loaded = System(step, system.nx, system.nu, system.dt, low=system.low, high=system.high, parameters=parameters)
    loaded.balance = _balance(arm.mechanism)
    return loaded


def is_loaded(problem: Problem) -> bool:
    """Return whether a problem is on a `loaded_system`, with a payload."""
    return bool(np.any(problem.parameters.get("_payload", 0.0)))


def _strain(arm: Mechanism, limits: Array, easy: float, x: Any, u: Any, _payload: Any) -> dict[str, Any]:
    rest = ca.SX.zeros(arm.n)
    holding = inverse_dynamics(carrying(arm.tree, _payload), x[: arm.n], rest, rest)
    return {"strain": _STRAIN * (_payload > 0) * ca.fmax(ca.fabs(holding) / limits - easy, 0)}


def sparing(arm: Arm, problem: Problem, limits: Array) -> Problem:
    """Return a problem on a `loaded_system` with a steep cost for holding a payload near a motor's limit.

    Its plans then carry the load in another posture, if there is one, and the safety layer need not stop them.
    `limits` (n,) are `Envelope.holding_limits`.
    """
    return problem.extended(LeastSquares(partial(_strain, arm.mechanism, limits, arm.holding_share - _SPARED)))


def _per_kg(arm: Mechanism, q: Any, v: Any, a: Any) -> Any:
    jacobian = ca.jacobian(arm.tool_position(q), q)
    return ca.densify(jacobian.T @ (jacobian @ a + ca.jtimes(jacobian @ v, q, v) - arm.tree.gravity))


class Load:
    """What the motors bear beyond the model, as it is estimated from an arm's states.

    Attributes:
        payload: As the observer has weighed it, smoothed; kg.
        torque: What that leaves unexplained of the measured torque, smoothed; N m, (n,).
    """

    def __init__(self, arm: Arm, smoothing: float) -> None:
        self._arm, self._smoothing, self._per_kg = arm, smoothing, Formula(arm.n, 3, partial(_per_kg, arm.mechanism))
        self.payload, self.torque = 0.0, np.zeros(arm.n)
        self._last: tuple[float, Array] | None = None
        self._per_kg(self.torque, self.torque, self.torque)  # compiles

    def update(self, time: float, q: Array, v: Array, torque: Array, payload: float) -> None:
        """Take in a state. A plant that measures no `torque` gives zeros."""
        now = np.array([q, v, torque])
        (then, before), self._last = self._last or (time, now), (time, now)
        elapsed = time - then
        share = elapsed / (elapsed + self._smoothing)
        # A plan for a load that appeared all at once would snatch the arm into a posture that suits it.
        self.payload = payload = self.payload + share * (payload - self.payload) if payload else 0.0
        if elapsed > 0 and torque.any():
            motion = *(now[:2] + before[:2]) / 2, (v - before[1]) / elapsed
            needed = self._arm.inverse_dynamics(*motion) + (payload and payload * self._per_kg(*motion))
            unexplained = ((torque + before[2]) / 2 - needed) * (self._arm.limits.torque > 0)
            self.torque = self.torque + share * (unexplained - self.torque)

    def along(self, states: Array, step: float) -> Array:
        """Return the torque that it takes in each step between `states` (steps + 1, 2n); N m, (steps, n) or (n,)."""
        if not self.payload:
            return self.torque
        q, v = np.hsplit(states, 2)
        return np.asarray(self.torque + self.payload * self._per_kg(q[:-1], v[:-1], np.diff(v, axis=0) / step))
