"""What is passed to a move or a task, checked and turned into arrays."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, unknown
from armloop.dynamics.arguments import ROUNDING, floats, numbers, out_of_range, require_radians
from armloop.dynamics.arm import Arm
from armloop.dynamics.lengths import not_metres, room_for
from armloop.dynamics.limits import Envelope

START_LEEWAY = 0.1
"""How far past its range a joint may start (rad). It is led back."""

_LEAST_BOUND = 2.0  # m; a smaller tolerance or extent could be meant, however short the arm


def require_arm(arm: Any) -> None:
    """Refuse anything but an `Arm`, such as its name."""
    if not isinstance(arm, Arm):
        raise InputError(f"A planner needs an arm from `load_arm`, not {arm!r:.80}.")


def require_in_range(arm: Arm, what: str, q: Array, leeway: Array | float) -> None:
    """Refuse a pose (n,) that is farther outside the joints' ranges than `leeway`."""
    low, high = arm.limits.low, arm.limits.high
    for j in np.flatnonzero(np.maximum(low - q, q - high) > leeway):
        raise out_of_range(what, arm.joints[j], q[j], low[j], high[j], arm.slides[j])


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


def in_joint_order(arm: Arm, by_name: Mapping[str, Any], present: Array) -> list[Any]:
    """Return values that are given by joint name, with those of `present` for the joints that are left out."""
    for name in (name for name in by_name if name not in arm.joints):
        raise unknown("joint", name, arm.joints)
    return list(map(by_name.get, arm.joints, present))


def joint_positions(arm: Arm, q: Any, present: Array) -> Array:
    """Return the pose (n,) that `q` gives in joint order, or by name with the others as at `present`.

    Each joint must be within its range, or no farther outside than it is at `present`.
    """
    if isinstance(q, Mapping):
        q = in_joint_order(arm, q, present)
    pose, low, high = numbers(f"q, for {', '.join(arm.joints)},", q, arm.n), arm.limits.low, arm.limits.high
    beyond = np.where(pose < low, low - present, present - high)
    require_in_range(arm, "q", pose, np.maximum(beyond, 0.0) + ROUNDING)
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
    beyond[0] -= START_LEEWAY * envelope.unit
    if beyond.max() > ROUNDING:
        k, j = divmod(int(beyond.argmax()), arm.n)
        raise out_of_range(f"Waypoint {k + 1}", arm.joints[j], poses[k, j], low[j], high[j], arm.slides[j])
    low, high = envelope.inset(0.001)
    poses[1:] = np.minimum(np.maximum(poses[1:], low), high)
    return poses
