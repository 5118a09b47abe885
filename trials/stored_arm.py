"""The arm whose robot file travels inside a trial: what its joint positions mean in space."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError


@functools.lru_cache(maxsize=8)
def _robot(content: bytes) -> Any:
    from armloop.dynamics.loading.bundle import unpack

    return unpack(content)


@functools.lru_cache(maxsize=8)
def _arm(content: bytes) -> Any:
    from armloop.dynamics import Arm

    return Arm(_robot(content))


@dataclass(frozen=True)
class StoredArm:
    """`content` is the robot's stored form, or None if there is none that loads."""

    joints: tuple[str, ...]
    content: bytes | None

    @classmethod
    def checked(cls, joints: tuple[str, ...], content: bytes | None) -> "StoredArm":
        """Leave out a robot that does not load, or has other joints. Ticks are worth having even without one."""
        try:
            return cls(joints, content if content and _robot(content).joints == joints else None)
        except InputError:
            return cls(joints, None)

    @property
    def robot(self) -> Any:
        """The Robot, or None."""
        return _robot(self.content) if self.content else None

    @property
    def units(self) -> list[str]:
        """Each joint's unit of position: "rad", "m", or "" if unknown."""
        if not self.content:
            return [""] * len(self.joints)
        from mujoco import mjtJoint

        return ["m" if self.robot.model.joint(name).type[0] == mjtJoint.mjJNT_SLIDE else "rad" for name in self.joints]

    def tool(self, q: Array) -> Array:
        """Return the tool's positions, (ticks, 3) in m; NaN without an arm."""
        return _arm(self.content).tool_position(q.copy()) if self.content else np.full((len(q), 3), np.nan)

    def tool_poses(self, q: Array) -> Array:
        """Return the tool's positions (m) and quaternions (w, x, y, z), (ticks, 7); NaN without an arm."""
        from scipy.spatial.transform import Rotation

        poses = np.hstack([self.tool(q), np.full((len(q), 4), np.nan)])
        if (known := np.isfinite(poses[:, 0])).any():
            turns = _arm(self.content).tool_rotation(q[known]).reshape(-1, 3, 3)
            poses[known, 3:] = Rotation.from_matrix(turns).as_quat(scalar_first=True)
        return poses
