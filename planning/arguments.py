"""What is passed to a move or a task, checked and turned into arrays."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, unknown
from armloop.dynamics.arm import Arm
from armloop.dynamics.lengths import not_metres, room_for
from armloop.dynamics.loading.home import ROUNDING
from armloop.dynamics.loading.motors import require_radians
from armloop.dynamics.loading.urdf import rpy_quat

_LEAST_BOUND = 2.0  # m; a smaller tolerance or extent could be meant, however short the arm


def numbers(name: str, value: Any, size: int | None) -> Array:
    """Return `value` as a finite array (size,). NumPy alone would take "1" and True for numbers."""
    array = checked(name, value, size)
    if any(isinstance(entry, str | bytes | bool) for entry in np.array(value, dtype=object).flat):
        raise InputError(f"{name} must hold numbers, not {value!r:.80}.")
    return array


def require_near(arm: Arm, what: str, points: Any, farthest: float | None = None) -> None:
    """Refuse `points` (..., 3), or (x, y), that lie beyond the arm's surroundings, or else beyond `farthest` (m)."""
    points = np.atleast_2d(points)
    distances = np.linalg.norm(points - arm.tool_position(arm.home)[: points.shape[1]], axis=1)
    if distances.max() > (farthest or room_for(arm.size)):
        point = points[distances.argmax()]
        raise not_metres(what, point, float(np.linalg.norm(point)), arm.size)


def require_small(arm: Arm, what: str, length: float | None, usual: float) -> None:
    """Refuse a tolerance or an extent that is larger than the arm's whole workspace. `usual` is in m."""
    if length is not None and length >= max(_LEAST_BOUND, 2 * arm.size):
        raise not_metres(what, length, length, usual)


def speed_share(speed: Any) -> float | None:
    """Return a share of the limits as a float, or None for the default."""
    if speed is not None and (isinstance(speed, bool) or not isinstance(speed, Real) or not 0 < float(speed) <= 1):
        raise InputError(f"speed is {speed!r:.80}, and must be a share of the limits: above 0, and at most 1.")
    return None if speed is None else float(speed)


def rotation_matrix(name: str, orientation: Any) -> Array:
    """Return the rotation (3, 3) of a roll, pitch and yaw, or of a quaternion (w, x, y, z)."""
    values = numbers(name, orientation, None)
    if len(values) == 3:
        require_radians(name, *values)
        values = rpy_quat(values)
    if len(values) != 4 or abs(np.linalg.norm(values) - 1) > 0.5:
        raise InputError(f"{name} must be a roll, pitch and yaw, or a unit quaternion (w, x, y, z).")
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, values / np.linalg.norm(values))
    return rotation.reshape(3, 3)


def joint_positions(arm: Arm, q: Any, present: Array) -> Array:
    """Return the pose (n,) that `q` gives in joint order, or by name with the others as at `present`.

    Each joint must be within its range, or no farther outside than it is at `present`.
    """
    if isinstance(q, Mapping):
        for name in (name for name in q if name not in arm.joints):
            raise unknown("joint", name, arm.joints)
        q = [q.get(name, here) for name, here in zip(arm.joints, present, strict=True)]
    pose, low, high = numbers(f"q, for {', '.join(arm.joints)},", q, arm.n), arm.limits.low, arm.limits.high
    outside = (pose < np.minimum(low, present) - ROUNDING) | (pose > np.maximum(high, present) + ROUNDING)
    for j in np.flatnonzero(outside):
        unit = "m" if arm.slides[j] else "rad. Give radians, not degrees" if abs(pose[j]) > np.pi else "rad"
        raise InputError(
            f"q puts {arm.joints[j]!r} at {pose[j]:g}, outside its range of {low[j]:.4g} to {high[j]:.4g} {unit}."
        )
    require_radians("The way to q", *(pose - present)[np.isinf(low) & ~arm.slides])
    return pose
