"""What a fast motion on a bus needs: permission for its tool speed, and room to coast should the host die.

A dead host sends no stop. Each device keeps its last goal, and the arm swings on until those springs have caught it.
"""

from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.hw.families import driver
from armloop.hw.goals import impedance_goals, servo_goals
from armloop.hw.wiring import bus_spec, ratios_of
from armloop.planning.collision import CollisionChecker
from armloop.planning.pacing import GENTLE_SPEED
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import Command
from armloop.runtime.safety.spec import SafetySpec

FAST = 1.25 * GENTLE_SPEED
"""rad/s at any joint from which a motion needs room. A gentle move stays below it, its tracking error included."""

SPARE, LEAST_SPARE = 0.15, 0.03
"""Room beyond the predicted coasting: this share of it, or this many rad if that is more. The emulated arms go up to
8% farther than predicted, and on short coasts up to 0.03 rad."""

_STEP, _STEPS = 0.004, 150  # s, and 0.6 s in all: a swing out and back on the softest springs of the OpenArm
_CREEP = 0.05  # rad/s below which Coulomb friction is taken as viscous, so that it can be integrated implicitly
_RESOLUTION = 0.02  # rad between poses checked for collisions: the tool moves by less than a finger's width
_BLOCK = 256  # instants simulated at once, which bounds the memory that a long motion takes


def require_permission(arm: Arm, q: Array, v: Array, safety: SafetySpec, what: str) -> None:
    """Refuse a motion (count, n) on a real arm whose tool is faster than the launch allows."""
    fastest = float(np.linalg.norm(arm.tool_velocity(q, v), axis=1).max())
    if fastest > safety.tool_speed:
        raise InputError(
            f"In {what} the tool reaches {fastest:.2f} m/s, and `safety.tool_speed` allows a real arm "
            f"{safety.tool_speed:g}. It was not started. Slow it down; or, if nobody can get near the arm or what it "
            f"throws, set safety.tool_speed={np.ceil(10.5 * fastest) / 10:g}."
        )


class Instant(NamedTuple):
    """A tick of a motion: its time (s), the readings `q` and `v` (n,), and the command that answers them."""

    time: float
    q: Array
    v: Array
    command: Command


class Coasting:
    """Predicts how an arm on a bus moves after its host has died.

    Args:
        dt: The control period, s.
        delay: From a reading to the command that answers it taking effect, s.
    """

    def __init__(self, arm: Arm, dt: float, delay: float) -> None:
        self._arm, self._delay, self._lead = arm, delay, delay + dt / 2
        self._max_gains = driver(bus_spec(arm.robot.spec).family).max_gains
        self._gear, self._unit = np.array(ratios_of(arm.robot)[: arm.n]), Envelope(arm, dt).unit

    def is_fast(self, v: Array) -> Array:
        """Return for each of the speeds (..., n) whether the arm needs room to coast."""
        return np.asarray((np.abs(v) > FAST * self._unit).any(axis=-1))

    def along(self, trajectory: Trajectory) -> list[Instant]:
        """Return the fast knots of a prepared move, with the commands that the tracker gives there."""
        assert trajectory.torques is not None
        q, v, kp, kd = trajectory.q, trajectory.v, self._arm.actuators.kp, self._arm.actuators.kd
        return [
            Instant(k * trajectory.step, q[k] - v[k] * self._lead, v[k], Command(q[k], v[k], kp, kd, torque))
            for k, torque in enumerate(trajectory.torques)
            if self.is_fast(v[k])
        ]

    def paths(self, instants: list[Instant]) -> Array:
        """Return the poses (instants, steps, n) that follow each of these, if its command is the last."""
        arm, n, h, limits = self._arm, self._arm.n, _STEP, self._arm.limits
        goal, speed, kp, kd, push = np.stack([self._left(*each[1:]) for each in instants], axis=1)
        q, v = np.array([each.q for each in instants]), np.array([each.v for each in instants])
        q, poses = q + v * self._delay, np.empty((len(q), _STEPS, n))
        for step in range(_STEPS):  # implicit in the springs and dampers, which are stiff on a light wrist
            wanted = push + kp * (goal - q) + kd * (speed - v)
            given = np.clip(wanted, *arm.robot.torque_range(v))
            linear = given == wanted
            friction = arm.tree.friction / np.maximum(np.abs(v), _CREEP)
            torque = given - (friction + h * kp * linear) * v
            damping = arm.tree.damping + friction + (kd + h * kp) * linear
            inertia = arm.mass_matrix(q).reshape(-1, n, n) + h * damping[:, :, None] * np.eye(n)
            bias = arm.inverse_dynamics(q, v, np.zeros_like(q))
            v = v + h * np.linalg.solve(inertia, (torque - bias)[:, :, None])[:, :, 0]
            free = q + h * v
            q = poses[:, step] = np.clip(free, limits.low, limits.high)
            v = v * (q == free)  # an end stop
        return poses

    def require_room(self, checker: CollisionChecker, instants: list[Instant], what: str) -> None:
        """Refuse a motion if the arm would coast into something from one of its `instants`."""
        for first in range(0, len(instants), _BLOCK):
            block = instants[first : first + _BLOCK]
            for instant, path in zip(block, self.paths(block), strict=True):
                if collision := self._collision(checker, instant.q, path):
                    raise InputError(
                        f"There is too little room for {what} at this speed, so it was not started. If the computer or "
                        f"the cable failed at {instant.time:.2f} s, the arm would coast on by up to "
                        f"{np.abs(path - instant.q).max():.2f} rad, to where {collision}. Slow it down, or make room."
                    )

    def _collision(self, checker: CollisionChecker, start: Array, path: Array) -> str | None:
        """Return what the arm meets on `path` (steps, n) from `start`, or within the spare room beyond it."""
        if checker.clearance(start) <= 0:  # it is lifting off what it lay on
            return None
        spare = max(SPARE, LEAST_SPARE / max(np.abs((path - start) / self._unit).max(), LEAST_SPARE))
        poses = np.clip(path + spare * (path - start), self._arm.limits.low, self._arm.limits.high)
        _, distinct = np.unique(np.round((poses - start) / self._unit / _RESOLUTION), axis=0, return_index=True)
        return next(filter(None, map(checker.collision, poses[np.sort(distinct)])), None)

    def _left(self, q: Array, v: Array, command: Command) -> Array:
        """Return the goal, speed, kp, kd and torque that the devices are left with, at the joints; (5, n)."""
        actuators, gear, ahead = self._arm.actuators, self._gear, q + v * self._lead
        if self._max_gains:
            goals = impedance_goals(actuators, command, ahead, v, gear, self._max_gains, self._lead)
            return np.array(list(goals)).T * [1 / gear, 1 / gear, gear**2, gear**2, gear]
        angles = np.ravel(list(servo_goals(actuators, command, ahead, v, gear)))
        return np.array([angles / gear, 0 * v, actuators.kp, actuators.kd, 0 * v])
