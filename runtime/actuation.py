"""The one map from a Command to each kind of actuator, and how stiff the host's own feedback may be."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.robot import Actuators
from armloop.runtime.interface import Command


def bandwidth(dt: float) -> float:
    """Return the bandwidth (rad/s) of feedback from the host that stays stable with two ticks of delay, or 10 ms."""
    return min(30.0, 0.2 / dt)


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
