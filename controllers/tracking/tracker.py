"""Following a planned motion, tick by tick: what every planning controller does in `act`."""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.jit import jit
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.solvers.plan import Plan
from armloop.dynamics.arm import Arm, Formula
from armloop.dynamics.compiler.derivatives import linearize
from armloop.dynamics.problem import System
from armloop.planning.trajectory import feed_forward
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.tasks.task import Task

_FRICTION_SPEED = 0.02  # rad/s over which the compensation of dry friction changes sign
_STRETCH = 256  # knots whose derivatives are held at once, so that an hour of them fits in memory
_UNSTICKING = 5.0  # 1/s
_FASTEST_INTEGRAL = 4.0  # 1/s
_MOST_LEARNED = 0.2  # of the torque limit
_WEIGHING = 12.0  # 1/s at which an unknown payload is learned
_CARRYING = 14.0  # rad/s: the bandwidth of the feedback that is added for it
(_OWN_KP, _OWN_KD, _FRICTION, _CREEP, _LOSS, _LIMIT, _RATE, _LEARNING, _PLAY, _CROSSING, _INTEGRAL, _LEARNED) = range(
    12
)


def tracking_gains(system: System, states: Array, controls: Array, omega: float, final: Array | None = None) -> Array:
    """Return time-varying LQR gains (steps, n, 2n) along a trajectory. See `tracking_weights`."""
    n, gains = system.nx // 2, np.empty((len(controls), system.nx // 2, system.nx))
    if final is None:  # where a unit mass would settle
        final = np.kron([[2 * omega, 1], [1, 2 / omega]], np.eye(n)) * omega**2 / system.dt
    for first in reversed(range(0, len(controls), _STRETCH)):
        part = slice(first, first + _STRETCH)
        A, B = linearize(system, states[:-1][part], controls[part])
        B = B[..., -n:]  # of an impedance drive's inputs, the torque
        regulator = solve_lqr(A, B, *tracking_weights(B, system.dt, omega), steps=len(A), final=final)
        gains[part], final = regulator.gain, regulator.cost_to_go[0]
    return gains


def tracking_weights(B: Array, dt: float, omega: float) -> tuple[Array, Array]:
    """Return Q and R that make errors die away at about `omega` (rad/s), critically damped, on any arm.

    Effort is measured by the acceleration that it causes, so light and heavy joints need no weights of their own.
    """
    n = B.shape[-1]
    pushes = B[..., n:, :] / dt
    R = pushes.mT @ pushes
    idle = np.diagonal(R, axis1=-2, axis2=-1) == 0  # joints without a motor
    return np.diag(np.repeat([omega**4, 2 * omega**2], n)), R + idle[..., None] * np.eye(n)


def first_guess(task: Task, state: State) -> Plan:
    """Return the task's reference, or else holding still, with the controls that it takes and no gains."""
    problem, arm, n = task.problem, task.arm, task.arm.n
    system, steps = problem.system, problem.horizon
    if system.nx != 2 * n:
        raise InputError(f"The task's problem has {system.nx} states, and the arm's state [q, v] has {2 * n}.")
    still = np.r_[state.q, np.zeros(n)][None]
    states = (still if task.reference is None else task.reference).take(range(steps + 1), axis=0, mode="clip")
    return Plan(states, controls_for(arm, system, states), np.zeros((1, system.nu, 2 * n)))


def controls_for(arm: Arm, system: System, states: Array) -> Array:
    """Return the system's controls, within their limits, that take the arm through `states` (steps + 1, 2n)."""
    q, v, torques = states[:-1, : arm.n], states[:-1, arm.n :], feed_forward(arm, states, system.dt)
    return np.clip(arm.controls(system.inputs, q, v, torques), system.low, system.high)


def _payload_table(arm: Arm, states: Array, step: float) -> Array:
    """Return for each step the tool's Jacobian, the torques that 1 kg there takes, and the kg that each torque implies.

    The shape is (steps, 5, n). Torques count by the acceleration that they cause, so the wrist decides.
    """

    def carrying(q: Any, v: Any, a: Any) -> Any:
        slopes = ca.jacobian(arm.tool_position(q), q)
        torques = slopes.T @ (slopes @ a + ca.jtimes(slopes @ v, q, v) - arm.tree.gravity)
        return ca.densify(ca.vec(ca.horzcat(slopes.T, torques)))

    q, v = states[:-1, : arm.n], states[:-1, arm.n :]
    table = Formula(arm.n, 3, carrying)(q, v, (states[1:, arm.n :] - v) / step).reshape(-1, 4, arm.n)
    weighted = table[:, 3:] / arm.inertias**2
    sizes = np.sum(table[:, 3:] * weighted, axis=2, keepdims=True)
    return np.hstack([table, weighted / (sizes + 0.1 * sizes.mean() + 1e-12)])


@jit
def _reference(states: Array, step: float, time: float, j: int) -> tuple[float, float]:
    """Joint j's position and speed between knots.

    A semi-implicit step gives each knot the speed of the half step before it. This parabola passes through the
    knots' positions with those speeds at those times, and its acceleration is the plan's.
    """
    n, last = states.shape[1] // 2, len(states) - 1
    place = min(max(time / step + 0.5, 0.0), last)
    k = min(int(place), last - 1)
    since, v, change = (place - k) * step, states[k, n + j], (states[k + 1, n + j] - states[k, n + j]) / step
    return states[k, j] + v * (since - step / 2) + change * since**2 / 2, v + change * since


@jit
def _follow(
    states: Array, torques: Array, gains: Array, carrying: Array, joints: Array, payload: Array, q: Array, v: Array,
    time: float, step: float, dt: float, is_servo: bool, out: Array,
) -> None:  # fmt: skip
    n, place = len(q), min(max((time + dt / 2) / step, 0.0), len(torques) - 1)
    k = int(place)
    gain, following = gains[min(k, len(gains) - 1)], min(k + 1, len(torques) - 1)
    per_kg, mass = carrying[min(k, len(carrying) - 1)], payload[0]
    for j in range(n):
        wanted, speed = _reference(states, step, time, j)
        out[3, j], out[4, j] = wanted - q[j], speed - v[j]
    for j in range(n):
        # A goal is held for the whole tick, so it is taken from the middle.
        goal, speed = _reference(states, step, time + dt / 2, j)
        spring, damper = 0.0, 0.0
        for i in range(n):
            spring, damper = spring + gain[j, i] * out[3, i], damper + gain[j, n + i] * out[4, i]
        for axis in range(3 if mass else 0):  # the payload's inertia needs feedback of its own
            for i in range(n):
                inertia = mass * per_kg[axis, j] * per_kg[axis, i]
                spring += inertia * _CARRYING**2 * out[3, i]
                damper += inertia * 2 * _CARRYING * out[4, i]
        torque = torques[k, j] + (place - k) * (torques[following, j] - torques[k, j]) + spring + damper
        torque += mass * per_kg[3, j]
        payload[0] += _WEIGHING * dt * per_kg[4, j] * (spring + damper)
        direction, loss = speed / np.hypot(speed, _FRICTION_SPEED), joints[_LOSS, j]
        # Soft gains on a light joint cannot overcome its friction, so the error steers the compensation too.
        slip = speed + _UNSTICKING * out[3, j] * (joints[_OWN_KP, j] == 0)
        rubbing = min(joints[_CREEP, j] * abs(slip), joints[_FRICTION, j] * abs(slip) / np.hypot(slip, _FRICTION_SPEED))
        torque += np.sign(slip) * rubbing + joints[_LEARNED, j] * direction
        torque += loss * direction * abs(torque) / (1 - loss * direction * np.sign(torque)) + joints[_INTEGRAL, j]
        # The motor bears on the side of the play toward which it pushes, and the encoder goes with the motor.
        push = torque - joints[_INTEGRAL, j]
        ahead = joints[_PLAY, j] / 2 * push / np.hypot(push, joints[_CROSSING, j])
        inside, limit = joints[_OWN_KP, j] * (out[3, j] + ahead), joints[_LIMIT, j]
        if joints[_LEARNING, j]:  # feedback that keeps pushing along the motion is making up for friction
            learned = joints[_LEARNED, j] + joints[_LEARNING, j] * dt * (spring + damper) * direction
            joints[_LEARNED, j] = min(max(learned, 0.0), _MOST_LEARNED * limit)
        bounded = min(max(torque, -limit), limit)
        if abs(torque + inside) < limit or (spring + inside) * joints[_INTEGRAL, j] < 0:  # no wind-up
            joints[_INTEGRAL, j] += joints[_RATE, j] * dt * (spring + inside)
        out[0, j], out[1, j], out[2, j] = goal + ahead, speed, bounded + is_servo * joints[_OWN_KD, j] * speed
    payload[0] = min(max(payload[0], 0.0), payload[1])


class TrajectoryTracker:
    """Turns a planned motion into commands: feed-forward, dry friction, feedback and a slow integral term.

    Drives and servos close the stiff loop themselves, so they need no `gains`. Torque actuators do. Those gains
    are soft on a light wrist, so with an `uncertain` model the follower learns dry friction and payload as it goes.
    """

    def __init__(self, arm: Arm, dt: float, uncertain: bool = False) -> None:
        self._dt, self._n, actuators = dt, arm.n, arm.actuators
        self._inside, self._is_servo = actuators.kind != "torque", actuators.kind == "position"
        self.needs_gains = not (self._inside and arm.limits.torque.all())
        self._kp, self._kd = actuators.kp * self._inside, actuators.kd * self._inside
        rate = np.full(arm.n, min(_FASTEST_INTEGRAL, bandwidth(dt) / 6))
        if self._inside:  # a spring with an integral term is stable below damping / inertia
            inertia = np.diag(arm.mass_matrix(arm.home).reshape(arm.n, arm.n))
            rate = np.minimum(rate, 0.25 * (self._kd + arm.tree.damping) / inertia)
        rate *= arm.limits.torque.all()  # with a joint that has no motor, an offset may need the opposite push
        self._arm, self._learns = arm, uncertain and not self._inside
        self._payload = np.array([0.0, _MOST_LEARNED * sum(link.mass for link in arm.tree.links)])  # and its bound
        learning = rate / 2 * self._learns
        rate -= 1.5 * learning  # with much friction, a quick integral term hunts
        self.integral_rate = rate
        fit = arm.robot.identified
        # Servos on a bus have no kd. Those in MuJoCo do, and have no play to make up for.
        play = (fit.of_joints("backlash") if fit else 0.0) * self._is_servo * (actuators.kd == 0)
        crossing = arm.tree.friction / 4 + 1e-9  # N m over which the play is crossed
        friction = arm.tree.friction, arm.creep, arm.tree.load_friction
        self._joints = np.array(
            [self._kp, self._kd, *friction, arm.limits.torque, rate, learning, play, crossing, *np.zeros((2, arm.n))]
        )

    def follow(self, start: float, step: float, states: Array, torques: Array, gains: Array | None = None) -> None:
        """Follow a motion whose knots are `step` apart from `start` (s), and hold its end after that.

        Args:
            states, torques, gains: (steps + 1, 2n), (steps, n) and (steps, n, 2n), as in a Plan.
        """
        gains = np.zeros((1, self._n, 2 * self._n)) if gains is None else gains
        self._start, self._step = start, step
        carrying = _payload_table(self._arm, states, step) if self._learns else np.zeros((1, 5, self._n))
        self._plan = [np.ascontiguousarray(part) for part in (states, torques, gains, carrying)]

    def reset(self, state: State) -> None:
        """Call this after the first `follow`: it compiles `act`, and clears the integral term."""
        self.act(state)
        self._joints[_INTEGRAL:], self._payload[0] = 0.0, 0.0

    def act(self, state: State) -> Command:
        out = np.empty((5, self._n))
        time = state.time - self._start
        _follow(
            *self._plan, self._joints, self._payload, state.q, state.v, time, self._step, self._dt, self._is_servo, out
        )
        return Command(out[0], out[1], self._kp, self._kd, out[2])
