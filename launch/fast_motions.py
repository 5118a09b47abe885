"""What a fast motion on a bus needs: permission for its tool speed, and room to coast should the host die."""

from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.hw.families import driver
from armloop.hw.goals import impedance_goals, servo_goals
from armloop.hw.wiring import bus_spec, ratios_of
from armloop.planning.coasting import coast, is_fast, lack_of_room, too_little_room
from armloop.planning.collision import CollisionChecker
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import Command
from armloop.runtime.safety.spec import SafetySpec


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
        self._gear = np.array(ratios_of(arm.robot)[: arm.n])

    def is_fast(self, v: Array) -> Array:
        """Return for each of the speeds (..., n) whether the arm needs room to coast."""
        return is_fast(self._arm, v)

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
        _, q, v, laws = self._arrays(instants)
        return coast(self._arm, q + v * self._delay, v, laws)

    def require_room(self, checker: CollisionChecker, instants: list[Instant], what: str) -> None:
        """Refuse a motion if the arm would coast into something from one of its `instants`."""
        if instants and (lack := lack_of_room(self._arm, checker, *self._arrays(instants), self._delay)):
            raise InputError(too_little_room(what, lack))

    def _arrays(self, instants: list[Instant]) -> tuple[Array, Array, Array, Array]:
        """Return the times, `q`, `v` and the laws that the devices are left with."""
        times, q, v = (np.array([each[field] for each in instants]) for field in range(3))
        return times, q, v, np.array([self._left(*each[1:]) for each in instants])

    def _left(self, q: Array, v: Array, command: Command) -> Array:
        """Return the goal, speed, kp, kd and torque that the devices are left with, at the joints; (5, n)."""
        actuators, gear, ahead = self._arm.actuators, self._gear, q + v * self._lead
        if self._max_gains:
            goals = impedance_goals(actuators, command, ahead, v, gear, self._max_gains, self._lead)
            return np.array(list(goals)).T * [1 / gear, 1 / gear, gear**2, gear**2, gear]
        angles = np.ravel(list(servo_goals(actuators, command, ahead, v, gear)))
        return np.array([angles / gear, 0 * v, actuators.kp, actuators.kd, 0 * v])
