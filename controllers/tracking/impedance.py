"""Cartesian impedance with a force: the tool is tied to its reference by springs along the world's axes."""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.controllers.compliance import Compliance
from armloop.controllers.tracking.compensation import MOST_DAMPING, REVERSAL_SPEED
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.compiler.equations import inverse_dynamics, mass_matrix, pose
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.tree import carrying
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State

APPROACH_SPEED = 0.04
"""m/s at which a force takes the tool toward a surface that it has yet to meet."""

_DAMPING_RATIO = 0.8
_LEAST_DAMPING = 0.25  # of a drive's own gain, which it always has on a bus
_DAMPING_MARGIN = 1.5  # a light joint gets this many times the damping that its spring needs to be stable
_PRESSING_DAMPING = 1.5  # the damping ratio along the force: with less, a tool that sticks and slips hops
_DRAG_SMOOTHING = 0.008  # s; shorter lets the encoders' steps into the force, and longer acts as a mass at the tool
_SLOWEST_MODE = 2.5  # rad/s: on torque actuators, a motion without a spring is damped as if it had this one
_LAG_TICKS = 3  # a spring in the host acts half as late as this, and so undoes half of the damping that it is allowed
_SERVO_RESPONSE = 0.08  # s in which a servo's goal gives way: twice the lag of the observer and the servo together
_PRESSING_SHARE = 0.5  # of the greatest stable stiffness, for the spring that bounds the force's travel
_STRETCH, _LEAST_FORCE = 0.004, 2.0  # m at which that spring gives the force, or these N, if it can be so stiff
_OVERTRAVEL = 2.0  # times the stretch at which that spring gives the force, so that bumps take nothing off
_ARRIVAL_RATE = 4.0  # 1/s at which the tool settles at the end of its travel: slower than that spring on any arm
_HOLDING_SHARE = 0.4  # of the greatest stable stiffness, for what holds the directions that are free
_SLIP, _SLIP_OF_LOAD = 0.005, 0.03  # of a motor's limit and of its load, from which that slips: the model's error
_WITH_FRICTION = 1.5  # times the force that the tool may feel in any direction, with a friction coefficient of about 1
_RIDGE = 1e-6  # m² or 1: near a singularity, a direction that the tool can hardly take counts as free


@remembered
def _compile_model(arm: Mechanism) -> Kernel:
    """Return a kernel from `q`, the reference and a payload to the tool's error (6,), Jacobian, inertia and load."""
    q, goal, payload, still = ca.SX.sym("q", arm.n), ca.SX.sym("goal", arm.n), ca.SX.sym("payload"), ca.SX.zeros(arm.n)
    tree = arm.tree
    (place, axes), (wanted_place, wanted_axes) = (pose(tree, each, tree.tool) for each in (q, goal))
    turn = sum(ca.cross(axes[:, i], wanted_axes[:, i]) for i in range(3)) / 2
    spin = sum(ca.skew(axes[:, i]) @ ca.jacobian(axes[:, i], q) for i in range(3)) / 2
    outputs = (
        ca.vertcat(wanted_place - place, turn),
        ca.vertcat(ca.jacobian(place, q), spin),
        mass_matrix(carrying(tree, payload), q),
        *(inverse_dynamics(tree, each, still, still) for each in (q, goal)),
    )
    flat = ca.densify(ca.vertcat(*(ca.vec(each.T) for each in outputs)))
    return Kernel(ca.Function("impedance", [q, goal, payload], [flat]), lanes=1)


def _modes(stiffness: Array, inertia: Array) -> tuple[Array, Array, Array]:
    """Return the eigenvalues of `stiffness` over `inertia`, the modes as columns, and `inertia` times those."""
    inverse = np.linalg.inv(np.linalg.cholesky(inertia))
    values, vectors = np.linalg.eigh(inverse @ stiffness @ inverse.T)
    modes = inverse.T @ vectors
    return np.maximum(values, 0.0), modes, inertia @ modes


class CartesianImpedance:
    """Turns a tracker's feed-forward into the command of a compliant arm. It pickles small, for the loop's process.

    Torque actuators and drives are given the springs' torque. A position servo's goal moves until the observer feels
    that torque, which is admittance control. Stiffness that the loop could not keep stable is left out, mode by mode.

    The force is a stiff spring that is never stretched further than that force takes. Its far end advances at
    `APPROACH_SPEED`, and no further than `travel`, so the tool can neither strike a surface nor run away without one.

    What neither the stiffness nor the force acts on, such as the elbow of a redundant arm, is held as by dry friction.
    So errors in the model move nothing, and a hand does.
    """

    def __init__(self, arm: Arm, dt: float, compliance: Compliance) -> None:
        if arm.beyond_equations or not arm.limits.torque.all():
            lacks = (
                f"the compiled model lacks {arm.beyond_equations}" if arm.beyond_equations else "a joint has no motor"
            )
            raise InputError(f"{arm.name} cannot comply, since {lacks}. Use stiff moves, with `may_touch`.")
        self.compliance, self._dt, self._actuators, self._limit = compliance, dt, arm.actuators, arm.limits.torque
        self._stiffness, force = np.array(compliance.stiffnesses(arm.size)), np.array(compliance.force)
        self._force = float(np.linalg.norm(force))
        self._along = np.r_[force / (self._force or 1.0), np.zeros(3)]
        held = np.vstack([np.eye(6)[self._stiffness > 0], self._along])
        values, vectors = np.linalg.eigh(held.T @ held)
        self._held = vectors.T[values > 1e-9]  # the directions that the stiffness or the force acts in, as rows

        self._fastest = 1.5 * bandwidth(dt) if arm.actuators.kind == "torque" else bandwidth(dt) / 2
        self._holding = _HOLDING_SHARE * np.diag(self._stiffest(np.diag(arm.inertias), arm.actuators.kd))
        self._slip = _SLIP * np.where(np.isfinite(self._limit), self._limit, 50 * arm.inertias)
        self._depth, self._slipped, self._dragging = 0.0, np.zeros(arm.n), 0.0
        self._last: State | None = None
        self._model, self._ends = _compile_model(arm.mechanism), np.cumsum([6, 6 * arm.n, arm.n**2, arm.n])
        if self._force:
            self._require_strength(arm, force)

    def _require_strength(self, arm: Arm, force: Array) -> None:
        _, jacobian, _, load, _ = self._terms(arm.home, arm.home, 0.0)
        if (np.abs(force @ jacobian[:3]) > 2 * self._limit + np.abs(load)).any():
            raise InputError(f"A force of {self._force:g} N is far beyond the motors of {arm.name}. Ask for less.")

    def _terms(self, q: Array, goal: Array, payload: float) -> tuple[Array, ...]:
        out, n = np.zeros((1, self._model.width)), len(q)
        self._model.into(np.concatenate([q, goal, [payload]])[None], out)
        error, jacobian, mass, load, planned_load = np.split(out[0], self._ends)
        return error, jacobian.reshape(6, n), mass.reshape(n, n), load, planned_load

    def _stiffest(self, mass: Array, kd: Array) -> Any:
        """Return the joint stiffness (n, n) up to which the loop is stable, with the drives' damping `kd`."""
        if self._actuators.kind == "position":
            return np.diag(self._actuators.kp)
        in_drives = self._actuators.kind == "impedance"
        return self._fastest**2 * mass + np.diag(in_drives * kd / (_LAG_TICKS * self._dt))

    def act(self, state: State, planned: Command) -> Command:
        """Return this tick's command. `planned` has the reference at the tick's middle, and the torque for it."""
        actuators, reference = self._actuators, planned.q - planned.v * self._dt / 2
        error, jacobian, mass, load, planned_load = self._terms(state.q, reference, state.payload)
        stiffness, lever = jacobian.T * self._stiffness @ jacobian, self._along @ jacobian
        pressing = self._pressing_stiffness(lever, mass) if self._force else 0.0
        damping, kd = self._damping(stiffness, stiffness + pressing * np.outer(lever, lever), mass)
        shares, modes, duals = _modes(stiffness, self._stiffest(mass, kd))
        springs = duals @ ((self._stiffness * error) @ jacobian @ modes / np.maximum(shares, 1.0))
        springs += self._hold(reference - state.q, jacobian, mass, load)
        force = self._press(-float(self._along @ error), pressing) if self._force else 0.0

        torque = planned.torque + load - planned_load
        if len(state.corrections):
            torque += state.corrections[0] + state.corrections[1] * planned.v / np.hypot(planned.v, REVERSAL_SPEED)
        # With its reference at rest the arm runs into nothing, so what it feels then is someone's push.
        expected = (
            _WITH_FRICTION * self._force * np.linalg.norm(jacobian[:3], axis=0) if planned.v.any() else self._limit
        )
        if actuators.kind == "position":
            excess = springs + force * lever + state.external_torque
            goal = state.command.q + (planned.v + excess / (actuators.kp * _SERVO_RESPONSE)) * self._dt
            return Command(goal, planned.v, actuators.kp, kd, torque, expected_contact=expected)
        if self._force:
            force += self._drag(state, planned.v, jacobian, mass, damping, pressing)
        torque += springs + force * lever + (damping - np.diag(kd)) @ (planned.v - state.v)
        return Command(state.q, planned.v, 0 * kd, kd, torque, expected_contact=expected)

    def _pressing_stiffness(self, lever: Array, mass: Array) -> float:
        give = float(lever @ np.linalg.solve(self._stiffest(mass, self._actuators.kd), lever))
        return min(_PRESSING_SHARE / max(give, 1e-6), max(self._force, _LEAST_FORCE) / _STRETCH)

    def _damping(self, stiffness: Array, with_force: Array, mass: Array) -> tuple[Array, Array]:
        """Return the joints' damping (n, n), and the part of it (n,) that the devices give."""
        kind, own = self._actuators.kind, self._actuators.kd
        if kind == "torque":
            squares, _, duals = _modes(with_force, mass)
            rates = 2 * _DAMPING_RATIO * np.clip(np.sqrt(squares), _SLOWEST_MODE, self._fastest)
            return duals * rates @ duals.T, 0 * own
        if kind == "position":
            return np.diag(own), own
        wanted = np.minimum(2 * _DAMPING_RATIO * np.sqrt(np.diag(with_force) * np.diag(mass)), own)
        needed = _DAMPING_MARGIN * _LAG_TICKS * self._dt * np.diag(stiffness)
        kd = np.clip(np.maximum(wanted, needed), _LEAST_DAMPING * own, MOST_DAMPING * own)
        return np.diag(kd), kd

    def _drag(self, state: State, planned: Array, jacobian: Array, mass: Array, damping: Array, spring: float) -> float:
        """Return the force (N) that damps the pressing `spring` (N/m), less what `damping` gives that way already.

        The joints' damping would turn any lag along the surface into force on it. Speeds come from positions here,
        since a contact misleads the estimator.
        """
        response = np.linalg.solve(mass, jacobian.T)
        share = response @ np.linalg.solve(jacobian @ response + _RIDGE * np.eye(6), self._along)
        last, self._last = self._last or state, state
        passed = state.time - last.time
        slip = planned - ((state.q - last.q) / passed if passed > 0 else state.v)
        critical = 2 * np.sqrt((spring + self._along**2 @ self._stiffness) * (share @ mass @ share))
        drag = float((_PRESSING_DAMPING * critical * self._along @ jacobian - share @ damping) @ slip)
        self._dragging += self._dt / (self._dt + _DRAG_SMOOTHING) * (drag - self._dragging)
        return self._dragging

    def _press(self, beyond: float, stiffness: float) -> float:
        """Return the pressing spring's force (N), with the tool so far `beyond` its reference (m)."""
        speed = min(APPROACH_SPEED, _ARRIVAL_RATE * (self.compliance.travel - beyond))
        self._depth = min(self._depth + speed * self._dt, beyond + _OVERTRAVEL * self._force / stiffness)
        return min(stiffness * (self._depth - beyond), self._force)

    def _hold(self, error: Array, jacobian: Array, mass: Array, load: Array) -> Array:
        """Return a torque against `error` (n,) in the free directions, which adds no force in the others."""
        held = self._held @ jacobian
        response = np.linalg.solve(mass, held.T)
        free = np.eye(len(error)) - response @ np.linalg.solve(held @ response + _RIDGE * np.eye(len(held)), held)
        error, most = free @ error, self._slip + _SLIP_OF_LOAD * np.abs(load)
        torque = np.clip(self._holding * (error - self._slipped), -most, most)
        self._slipped = error - torque / self._holding
        return np.asarray(torque @ free)
