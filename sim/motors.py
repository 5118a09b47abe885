"""The motors of a bus in MuJoCo, whose own actuators know neither back-EMF nor backlash."""

from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.robot import Robot, cross_backlash, torque_range

_torque_range, _cross_backlash = (jit(each, allocates=False) for each in (torque_range, cross_backlash))
_FIELDS = "limit", "stall", "slope", "back_emf", "backlash", "goal_speed", "slack", "target", "driven", "torque"
_DTYPE = np.dtype((np.record, [*((name, float) for name in _FIELDS), ("qpos", int), ("dof", int)]))


@jit(allocates=False)
def _drive(
    motors: Any, qpos: Array, qvel: Array, ctrl: Array, bias: Array, bounds: Array, added: Array, h: float
) -> None:
    """Set each actuator's `bounds`, and the force `added` at its joint, for a step of `h` seconds."""
    for j in range(len(motors)):
        motor, kp, kd = motors[j], -bias[j, 1], -bias[j, 2]
        v = qvel[motor.dof]
        if not (kp or ctrl[j]):  # with its torque off, no current flows
            bounds[j, 0] = bounds[j, 1] = motor.driven = motor.torque = 0.0
            added[motor.dof], motor.target = motor.back_emf * v, qpos[motor.qpos] + motor.slack
            continue
        # The loop runs from its target to the encoder, and MuJoCo's from the goal to the joint.
        spring = kp * motor.slack
        if kp and motor.goal_speed:
            goal, stride = ctrl[j] / kp, motor.goal_speed * h
            motor.target = min(max(goal, motor.target - stride), motor.target + stride)
            spring += kp * (goal - motor.target)
        least, most = _torque_range(motor.limit, motor.stall, motor.slope, motor.back_emf, v)
        bounds[j, 0], bounds[j, 1] = least + spring, most + spring  # since `spring` is taken off after them
        motor.driven = min(max(ctrl[j] - kp * qpos[motor.qpos] - kd * v - spring, least), most)
        motor.torque = delivered = motor.driven - motor.back_emf * v
        if motor.backlash and h:
            motor.slack, delivered = _cross_backlash(motor.slack, motor.backlash, motor.torque, motor.back_emf, h)
        added[motor.dof] = delivered - motor.torque - spring


class BusMotors:
    """Works on `data` between MuJoCo's steps, for a robot whose actuators have a curve. It starts out holding.

    Attributes:
        driven: The torques before back-EMF, as last worked out; (n,).
        slack: By how much each encoder is ahead of its joint, within the backlash; (n,).
    """

    def __init__(self, robot: Robot, data: mujoco.MjData, backlash: bool) -> None:
        model, n = robot.model, len(robot.joints)
        motors: Any = np.zeros(n, _DTYPE)
        motors["limit"], motors["qpos"], motors["dof"] = robot.limits.torque, robot.qpos, robot.dofs
        motors["stall"], motors["slope"], back_emf = robot.curve
        motors["back_emf"] = np.minimum(back_emf, model.dof_damping[robot.dofs])  # a fit may have found less
        if backlash and robot.actuators.backlash is not None:
            motors["backlash"] = robot.actuators.backlash * (motors["back_emf"] > 0)
        if (goal_speed := robot.actuators.goal_speed) is not None:
            motors["goal_speed"] = np.where(np.isinf(goal_speed), 0.0, goal_speed)
            motors["target"] = data.ctrl[:n] / np.where(robot.actuators.kp > 0, robot.actuators.kp, np.inf)
        model.actuator_forcelimited[:n] = True
        self._motors, self.slack, self.has_backlash = motors, motors["slack"], bool(motors["backlash"].any())
        self.driven = motors["driven"]
        actuators = model.actuator_biasprm, model.actuator_forcerange
        self._views = data.qpos, data.qvel, data.ctrl, *actuators, data.qfrc_applied

    def take_up(self, load: Array) -> None:
        """Put each motor at the side of its backlash from which it bears this load, (n,)."""
        self.slack[:] = np.sign(load) * self._motors["backlash"] / 2

    def drive(self, step: float) -> None:
        """Prepare MuJoCo's next step, of this many seconds."""
        _drive(self._motors, *self._views, step)

    def torque(self) -> Array:
        """Return the torques at the motors' shafts at this instant, (n,)."""
        self.drive(0.0)
        return np.array(self._motors["torque"])
