"""The observer's model of an arm with tendons or closed loops, which only MuJoCo knows."""

import copy

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.callbacks import Callback
from armloop.dynamics.mujoco_system import generalized_force
from armloop.dynamics.robot import TOOL_SITE

_RANK = 1e-6  # singular values below this share of the largest are rounding: a planar loop has redundant constraints


class LinkageModel:
    """Gives the observer's rows for the motions that the constraints allow, in terms of the motors' torques.

    Args:
        measured: The motors' torques, (n,), kept up to date by the caller. Where more motors drive a loop than it has
            freedoms, the part of them that only strains it is taken as it is.

    Attributes:
        address: Of a kernel from `[q, v, a]` to the torque, its part from the links' masses, its part for each kg at
            the tool, and the tool's Jacobian; (6, n).
        hidden_friction: Dry friction in tendons and in joints without a motor, which any motor may feel, N m.
    """

    def __init__(self, arm: Arm, measured: Array) -> None:
        robot, bits = arm.robot, mujoco.mjtDisableBit
        model = self._model = copy.copy(robot.model)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        model.opt.disableflags |= int(bits.mjDSBL_CONTACT) | int(bits.mjDSBL_FRICTIONLOSS)
        model.jnt_limited[:] = False  # the observer has its own rule for joints' stops; tendons' limits stay
        self._robot, self._data, self._measured = robot, mujoco.MjData(model), measured
        self._motors = np.eye(model.nv)[:, robot.dofs] * (arm.limits.torque > 0)
        self._jacobian, self._tool = np.zeros((3, model.nv)), model.site(TOOL_SITE).id
        self._callback = Callback(self._rows, (3 * arm.n, 6 * arm.n), 1, np.dtype(float))
        self.address = self._callback.address
        self.hidden_friction = float(model.tendon_frictionloss.sum() + arm.tree.friction[arm.limits.torque == 0].sum())

    def _rows(self, x: Array, out: Array) -> None:
        model, data, jacobian, (q, v, a) = self._model, self._data, self._jacobian, x.reshape(3, -1)
        self._robot.place(data, q, a)
        accelerations = data.qvel.copy()
        needed = generalized_force(self._robot, model, data, q, v, a)
        links = needed + data.qfrc_passive - model.dof_armature * accelerations
        point, body = data.site_xpos[self._tool], model.site_bodyid[self._tool]
        mujoco.mj_jacDot(model, data, jacobian, None, point, body)
        drift = jacobian @ data.qvel
        mujoco.mj_jac(model, data, jacobian, None, point, body)
        per_kg = jacobian.T @ (jacobian @ accelerations + drift - model.opt.gravity)
        constraints = data.efc_J.reshape(-1, model.nv)
        free = np.eye(model.nv) - np.linalg.pinv(constraints, _RANK) @ constraints
        to_motors = np.linalg.pinv(free @ self._motors, _RANK) @ free
        rows = np.vstack([needed - self._motors @ self._measured, links, per_kg, jacobian]) @ to_motors.T
        rows[0] += self._measured
        out[:, 0] = rows.ravel()
