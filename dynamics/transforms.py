"""Rotations and rigid transforms. A quaternion is (w, x, y, z), and a pose is a position and then a quaternion."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array


def rotation_of(quat: Array) -> Array:
    """Return a unit quaternion as a matrix (3, 3), whose columns are the turned axes."""
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, quat)
    return rotation.reshape(3, 3)


def quat_of(rotation: Array) -> Array:
    """The reverse of `rotation_of`."""
    quat = np.empty(4)
    mujoco.mju_mat2Quat(quat, np.ravel(rotation))
    return quat


def rpy_quat(rpy: ArrayLike) -> Array:
    """Return the quaternion of a roll, pitch and yaw about fixed axes."""
    quat = np.empty(4)
    mujoco.mju_euler2Quat(quat, np.array(rpy, dtype=float), "XYZ")
    return quat
