"""Collision shapes as the points whose hull they are, for measuring a gripper."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.obstacles import CORNERS, geom_solid, is_solid
from armloop.dynamics.transforms import rotation_of

_KINDS = mujoco.mjtGeom
_RING = np.array([[np.cos(angle), np.sin(angle), 0.0] for angle in np.arange(16) * np.pi / 8])
_UP = np.array([0.0, 0.0, 1.0])
_BALL = np.vstack([-_UP, *(np.cos(up) * _RING + np.sin(up) * _UP for up in np.arange(-2, 3) * np.pi / 6), _UP])


class Outline(NamedTuple):
    """The hull of `points` (k, 3) in the frame of a `body`: a `geom`, or a part of one."""

    body: int
    geom: int
    points: Array

    def placed(self, data: mujoco.MjData) -> Array:
        """Return the points in the world."""
        return self.points @ data.xmat[self.body].reshape(3, 3).T + data.xpos[self.body]

    @staticmethod
    def cloud(shapes: Sequence["Outline"], data: mujoco.MjData) -> Array:
        """Return the points of all these shapes in the world."""
        return np.vstack([np.empty((0, 3)), *(shape.placed(data) for shape in shapes)])


def shapes_of(model: mujoco.MjModel, bodies: Sequence[int]) -> list[Outline]:
    """Return the collision shapes of these bodies. Round ones come out up to 5% of their radius too small."""
    solid = is_solid(model) & np.isin(model.geom_bodyid, bodies)
    return [
        Outline(int(geom.bodyid[0]), geom.id, _outline(model, geom.id) @ rotation_of(geom.quat).T + geom.pos)
        for geom in map(model.geom, np.flatnonzero(solid).tolist())
    ]


def _outline(model: mujoco.MjModel, geom: int) -> Array:
    kind, size = int(model.geom_type[geom]), model.geom_size[geom]
    if kind == _KINDS.mjGEOM_MESH:
        return np.asarray(geom_solid(model, geom).vertices)
    if kind in (_KINDS.mjGEOM_CAPSULE, _KINDS.mjGEOM_CYLINDER):
        end = size[0] * (_RING if kind == _KINDS.mjGEOM_CYLINDER else _BALL[_BALL[:, 2] >= 0]) + size[1] * _UP
        return np.vstack([end, -end])
    if kind in (_KINDS.mjGEOM_SPHERE, _KINDS.mjGEOM_ELLIPSOID):
        return _BALL * (size[0] if kind == _KINDS.mjGEOM_SPHERE else size)
    return CORNERS * size
