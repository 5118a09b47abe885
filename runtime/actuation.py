"""What a Command means for each kind of actuator, and how stiff the host's own feedback may be."""

from functools import cached_property

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import Actuators, Robot
from armloop.runtime.interface import Command, Unstated

_MOST_DAMPING = 0.3  # of a joint's speed in one tick; two coupled joints add up to 0.6, which bears two ticks of delay


def bandwidth(dt: float) -> float:
    """Return the bandwidth (rad/s) of feedback from the host that stays stable with two ticks of delay, or 10 ms."""
    return min(30.0, 0.2 / dt)


class CommandDefaults:
    """Fills in what a Command leaves out, for one arm at the control period `dt` (s)."""

    def __init__(self, robot: Robot, dt: float) -> None:
        self._robot, self._dt, self._sampler = robot, dt, PoseSampler(robot)

    @cached_property
    def _gains(self) -> tuple[Array, Array]:
        kind, kp, kd = self._robot.actuators.kind, self._robot.actuators.kp, self._robot.actuators.kd
        if kind != "torque":
            return kp, kd
        # Here the host closes the loop, which is stable only while a tick's damping takes a part of the speed.
        # Scaling kp with the square keeps the damping ratio.
        share = np.minimum(1.0, _MOST_DAMPING * self._sampler.burdens()[2] / self._dt / np.maximum(kd, 1e-12))
        return kp * share**2, kd * share

    def fill(self, command: Command, q: Array, rows: Array) -> None:
        """Put the command's q, v, kp, kd and torque in `rows` (5, n), for an arm that is at `q`."""
        rows[0] = q if command.q is None else command.q
        rows[1], rows[2], rows[3], rows[4] = command.v, command.kp, command.kd, command.torque
        if type(command.kp) is Unstated and type(command.kd) is Unstated and command.q is not None:
            rows[2], rows[3] = self._gains
            if type(command.torque) is Unstated:
                rows[4] = self._sampler.load(q) * (self._robot.limits.torque > 0)

    def completed(self, command: Command, q: Array) -> Command:
        """Return the command with an array in every field, as it is if it has them."""
        if (
            type(command.q)
            is type(command.v)
            is type(command.kp)
            is type(command.kd)
            is type(command.torque)
            is np.ndarray
        ):
            return command
        self.fill(command, q, rows := np.empty((5, len(q))))
        return Command(rows[0], rows[1], rows[2], rows[3], rows[4], command.grip)


def drive(actuators: Actuators, command: Command, q: Array, v: Array) -> Command:
    """Return what the devices themselves are to run until the next tick, given the measured `q` and `v`.

    An impedance drive runs the command as it is. A torque actuator gets one torque, with no gains.
    A position servo gets one goal `q`, and runs its own gains toward it.
    Torques and gains are by the devices' own reckoning, which differs from the truth by their `gain`.
    """
    law = _law(actuators, command, q, v)
    return law if actuators.gain is None else scaled(law, 1 / actuators.gain)


def scaled(command: Command, factor: Array) -> Command:
    """Return the command that gives `factor` (n,) times the torque in every state."""
    return Command(
        command.q, command.v, factor * command.kp, factor * command.kd, factor * command.torque, command.grip
    )


def _law(actuators: Actuators, command: Command, q: Array, v: Array) -> Command:
    if actuators.kind == "impedance":
        return command
    zero = np.zeros_like(q)
    if actuators.kind == "position":
        offset = np.divide(command.torque, actuators.kp, out=np.zeros_like(q), where=actuators.kp > 0)
        return Command(command.q + offset, zero, actuators.kp, actuators.kd, zero, command.grip)
    torque = command.torque + command.kp * (command.q - q) + command.kd * (command.v - v)
    return Command(command.q, zero, zero, zero, torque, command.grip)
