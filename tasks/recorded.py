"""What a path's file says of the tool's orientation and of the gripper."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.logs import Log
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.motors import require_radians

_QUATERNION = [
    (f"q{part}", f"quat_{part}", f"orientation_{part}", f"orientation.{part}", f"orientation/{part}", f"rot_{part}")
    for part in "wxyz"
]
_HAIR = 0.05  # of its stroke by which a gripper may read past its ends


def quaternions_in(log: Log) -> Array | None:
    """Return the orientations (rows, 4) as w, x, y, z, each on the side of the one before; None without any."""
    from scipy.spatial.transform import Rotation

    quaternions = log.columns("share", *_QUATERNION)
    angles = log.columns("angle", ["roll"], ["pitch"], ["yaw"]) if quaternions is None else None
    if angles is not None:
        require_radians(f"An orientation in {log.source}", *np.nanmax(np.abs(angles), axis=0))
        quaternions = Rotation.from_euler("xyz", np.nan_to_num(angles)).as_quat(scalar_first=True)
        quaternions[np.isnan(angles).any(axis=1)] = np.nan
    for name in ("rx", "ry", "rz", "w") if quaternions is None else ():
        if log.table.find(name) is not None:
            raise InputError(
                f"{log.source}: column {name!r} may be part of an orientation, of a kind that it does not say. "
                "Give roll, pitch and yaw, or qw, qx, qy and qz."
            )
    if quaternions is None:
        return None
    lengths = np.linalg.norm(quaternions, axis=1, keepdims=True)
    if (wrong := np.abs(lengths - 1) > 0.1).any():
        raise InputError(f"{log.source}: the quaternion of waypoint {wrong.argmax() + 1} does not have a length of 1.")
    known = np.isfinite(lengths[:, 0])  # in some logs the signals take turns
    turned = np.sum(quaternions[known][1:] * quaternions[known][:-1], axis=1) < 0
    lengths[known, 0] *= np.cumprod(np.r_[1, np.where(turned, -1, 1)])
    return quaternions / lengths


def closures_in(log: Log, arm: Arm, beside_joints: bool) -> Array | None:
    """Return the gripper's closure (rows,), from 0 (open) to 1; None without any."""
    gripper, closure = arm.gripper, log.column("share", "grip", "applied_grip", "closure")
    name = gripper.joint if gripper else "gripper"
    if closure is None and (opening := log.column("share", f"{name}.pos", "gripper.pos")) is not None:
        closure = 1 - opening / 100  # LeRobot's
    if closure is None and (bare := log.column("share", "gripper", name)) is not None:
        closure = bare
        if gripper and beside_joints and not np.isin(bare, (0, 1)).all():  # it may be one more joint
            as_joint = (bare - gripper.open) / (gripper.closed - gripper.open)
            if _fits(as_joint) and _fits(bare):
                raise InputError(
                    f"{log.source}: its gripper's column may be a closure from 0 to 1, or the joint's position. "
                    f"Name it grip, or q_{name}."
                )
            closure = as_joint if _fits(as_joint) else bare
    if closure is None and gripper:
        position = log.column("angle", f"q_{name}", f"position_{name}", f"{name}_position", f"{name}/position")
        closure = None if position is None else (position - gripper.open) / (gripper.closed - gripper.open)
        closure = None if closure is None else closure.clip(0, 1)  # a real jaw opens wider than `open`
    if closure is not None and not _fits(closure):
        raise InputError(f"{log.source}: the gripper's column must go from 0 (open) to 1 (closed), and be named grip.")
    return None if closure is None else closure.clip(0, 1)


def _fits(closure: Array) -> bool:
    return bool(np.nanmin(closure) >= -_HAIR and np.nanmax(closure) <= 1 + _HAIR)
