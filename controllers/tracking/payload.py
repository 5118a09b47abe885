"""Compensation of a point mass at the tool: one that the observer has weighed, or one learned from the feedback."""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm, Formula
from armloop.planning.trajectory import Trajectory

REGRESSOR = np.dtype((np.record, [("jacobian", float, 3), ("torque_per_kg", float), ("kg_per_torque", float)]))
"""For one step and joint: its column of the tool's Jacobian, the torque that 1 kg takes, and a left inverse of that."""

ESTIMATE = np.dtype((np.record, [("mass", float), ("most", float), ("gravity", float, 3), ("bandwidth", float)]))
"""The payload as learned so far, and its bound (kg); gravity (m/s²), and the rad/s of feedback on a weighed payload."""

_LEARNING_RATE = 12.0  # 1/s: quick enough to catch a payload before a soft wrist sags far; chosen by trial
BANDWIDTH = 14.0  # rad/s of the feedback on the payload's inertia, about half the arm's; chosen by trial
_REGULARISATION = 0.1  # of the mean sensitivity, so that poses in which no joint feels the mass teach little


class PayloadModel:
    """How a mass at the tool loads an arm's joints."""

    def __init__(self, arm: Arm) -> None:
        def columns(q: Any, v: Any, a: Any) -> Any:
            jacobian = ca.jacobian(arm.tool_position(q), q)
            torques = jacobian.T @ (jacobian @ a + ca.jtimes(jacobian @ v, q, v) - arm.tree.gravity)
            return ca.densify(ca.vec(ca.horzcat(jacobian.T, torques)))

        self._columns, self._inertias = Formula(arm.n, 3, columns), arm.inertias

    def regressors(self, trajectory: Trajectory) -> Array:
        """Return a REGRESSOR for each step and joint. Torques count by the acceleration that they cause."""
        n = len(self._inertias)
        columns = self._columns(trajectory.q[:-1], trajectory.v[:-1], trajectory.a[:-1]).reshape(-1, 4, n)
        weighted = columns[:, 3] / self._inertias**2
        sensitivity = np.sum(columns[:, 3] * weighted, axis=1, keepdims=True)
        table = np.empty((len(columns), n), REGRESSOR)
        table["jacobian"], table["torque_per_kg"] = columns[:, :3].mT, columns[:, 3]
        table["kg_per_torque"] = weighted / (sensitivity + _REGULARISATION * sensitivity.mean() + 1e-12)
        return table


@jit(allocates=False)
def add_payload_feedback(
    spring: float, damper: float, mass: float, regressors: Array, joints: Array, j: int
) -> tuple[float, float]:
    """Return joint j's feedback torques with critically damped feedback on the payload's inertia, `mass JᵀJ`."""
    for axis in range(3):
        for i in range(len(joints)):
            inertia = mass * regressors[j].jacobian[axis] * regressors[i].jacobian[axis]
            spring += inertia * BANDWIDTH**2 * joints[i].error
            damper += inertia * 2 * BANDWIDTH * joints[i].speed_error
    return spring, damper


@jit(allocates=False)
def carry(estimate: Any, weighed: float, jacobian: Array, joints: Array, j: int) -> tuple[float, float]:
    """Return joint j's torque that makes a `weighed` payload follow the reference, and its inertia at that joint."""
    torque, inertia, omega = 0.0, 0.0, estimate.bandwidth
    for axis in range(3 if weighed else 0):
        acceleration = -estimate.gravity[axis]
        for i in range(len(joints)):
            joint = joints[i]
            acceleration += jacobian[axis, i] * (
                joint.acceleration + omega * (omega * joint.error + 2 * joint.speed_error)
            )
        torque += weighed * jacobian[axis, j] * acceleration
        inertia += weighed * jacobian[axis, j] ** 2
    return torque, inertia


@jit(allocates=False)
def learn_payload(estimate: Any, regressor: Any, feedback: float, dt: float) -> None:
    """Move `estimate.mass` toward the mass that would explain one joint's `feedback` torque."""
    estimate.mass += _LEARNING_RATE * dt * regressor.kg_per_torque * feedback
