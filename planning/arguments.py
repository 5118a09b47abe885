"""What is passed to a move or a task, checked and turned into arrays."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, unknown
from armloop.dynamics.arguments import floats, numbers
from armloop.dynamics.arm import Arm
from armloop.dynamics.lengths import not_metres, room_for
from armloop.dynamics.limits import Envelope
from armloop.dynamics.loading.home import ROUNDING
from armloop.dynamics.loading.motors import require_radians

_LEEWAY = 0.1  # rad past its range at which a joint may start, and is led back
_LEAST_BOUND = 2.0  # m; a smaller tolerance or extent could be meant, however short the arm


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


def tilt_bound(max_tilt: Any) -> float | None:
    """Return an angle as a float, or None for no bound."""
    angle = None if max_tilt is None else floats("max_tilt", max_tilt, 1)[0]
    if angle is not None and not 0 < angle <= np.pi:
        raise InputError(f"max_tilt is {angle:g}, and must be above 0 and at most π. Give radians, not degrees.")
    return angle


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


def waypoints(arm: Arm, envelope: Envelope, path: Any) -> Array:
    """Return a path (k, n) within the joints' ranges. All but its start is moved inside the safety layer's margin."""
    if path is None:
        raise InputError("The path is None, so none was found. The planner's `failure` says why.")
    poses, low, high = checked("The path", path, None, arm.n), arm.limits.low, arm.limits.high
    if not len(poses):
        raise InputError("The path is empty, and needs at least its start.")
    beyond = np.maximum(low - poses, poses - high)
    beyond[0] -= _LEEWAY * envelope.unit
    if beyond.max() > ROUNDING:
        k, j = np.unravel_index(beyond.argmax(), beyond.shape)
        raise InputError(
            f"Waypoint {k + 1} puts {arm.joints[j]!r} at {poses[k, j]:g}, outside its range of {low[j]:.4g} to "
            f"{high[j]:.4g} (rad or m)."
        )
    low, high = envelope.inset(0.001)
    poses[1:] = np.minimum(np.maximum(poses[1:], low), high)
    return poses
