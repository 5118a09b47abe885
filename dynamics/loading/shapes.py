"""Collision shapes as the points whose hull they are, for measuring a gripper."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array

_KINDS = mujoco.mjtGeom
_CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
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


def rotation_of(quat: Array) -> Array:
    """Return a quaternion as a matrix (3, 3)."""
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, np.asarray(quat, float) / np.linalg.norm(quat))
    return matrix.reshape(3, 3)


def shapes_of(model: mujoco.MjModel, bodies: Sequence[int]) -> list[Outline]:
    """Return the collision shapes of these bodies. Round ones come out up to 5% of their radius too small."""
    solid = ((model.geom_contype | model.geom_conaffinity) != 0) & np.isin(model.geom_bodyid, bodies)
    return [
        Outline(int(geom.bodyid[0]), geom.id, _outline(model, geom.id) @ rotation_of(geom.quat).T + geom.pos)
        for geom in map(model.geom, np.flatnonzero(solid).tolist())
    ]


def _outline(model: mujoco.MjModel, geom: int) -> Array:
    kind, size = int(model.geom_type[geom]), model.geom_size[geom]
    if kind == _KINDS.mjGEOM_MESH:
        first, count = model.mesh_vertadr[model.geom_dataid[geom]], model.mesh_vertnum[model.geom_dataid[geom]]
        return model.mesh_vert[first : first + count].astype(float)
    if kind in (_KINDS.mjGEOM_CAPSULE, _KINDS.mjGEOM_CYLINDER):
        end = size[0] * (_RING if kind == _KINDS.mjGEOM_CYLINDER else _BALL[_BALL[:, 2] >= 0]) + size[1] * _UP
        return np.vstack([end, -end])
    if kind in (_KINDS.mjGEOM_SPHERE, _KINDS.mjGEOM_ELLIPSOID):
        return _BALL * (size[0] if kind == _KINDS.mjGEOM_SPHERE else size)
    return _CORNERS * size


def crossings(starts: Array, ends: Array, direction: Array, level: float) -> Array:
    """Return where the lines from `starts` to `ends`, (..., 3) each, cross the plane at `level` along `direction`."""
    starts, ends = np.broadcast_arrays(starts, ends)
    before, after = starts @ direction - level, ends @ direction - level
    cross = (before < 0) != (after < 0)
    return starts[cross] + (before[cross] / (before - after)[cross])[:, None] * (ends - starts)[cross]
