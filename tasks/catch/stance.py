"""The pose in which an arm waits for a ball."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker

_SEEDS, _ITERATIONS = 24, 60
_FACING, _PLACE = 10.0, 6.0  # weights of the cup's axis and of its place in arm lengths, beside 1 for a joint's range
_WORST_FACING = 0.35  # rad


def stance(arm: Arm, envelope: Envelope, checker: CollisionChecker, place: Array, facing: Array) -> Array:
    """Return a pose (n,) with the tool's z along `facing`, the tool near `place`, and room to move in every joint."""
    low, high = np.maximum(envelope.low, arm.home - np.pi), np.minimum(envelope.high, arm.home + np.pi)
    middle, half = (low + high) / 2, (high - low) / 2
    poses = np.vstack([arm.home, envelope.sample(np.random.default_rng(0), _SEEDS)]).clip(low, high)
    for _ in range(_ITERATIONS):  # Gauss-Newton. The cube makes the middle of a range flat, and its ends steep
        axes, jacobians, out = arm.tool_rotation(poses)[..., 2], arm.jacobian(poses), (poses - middle) / half
        weight = _PLACE / arm.size
        parts = _FACING * (axes - facing), weight * (arm.tool_position(poses) - place), out + 2 * out**3
        turning = _FACING * np.cross(jacobians[:, 3:].mT, axes[:, None]).mT
        ranges = ((1 + 6 * out**2) / half)[:, None] * np.eye(arm.n)
        residuals, jacobian = np.hstack(parts), np.hstack([turning, weight * jacobians[:, :3], ranges])
        poses = (poses - np.matvec(np.linalg.pinv(jacobian), residuals) / 2).clip(low, high)
    for index in np.argsort(np.square(residuals).sum(axis=1).round(6), kind="stable"):
        if axes[index] @ facing > np.cos(_WORST_FACING) and checker.clearance(poses[index]) >= checker.margin:
            return np.asarray(poses[index])
    raise InputError(
        f"{arm.name} has no pose in the clear in which a cup along its tool's z faces the ball. Give a task.stance."
    )
