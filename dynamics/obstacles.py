"""Collision shapes as plain geometry: those of obstacles, and of MuJoCo's geoms."""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arguments import require_radians
from armloop.dynamics.scene_spec import Obstacle
from armloop.dynamics.transforms import rotation_of, rpy_quat

CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
"""Of the box with half edges of 1, (8, 3)."""

_KINDS = mujoco.mjtGeom
_FLAT = 1e-5  # of its length: a hull that is thinner has no volume to speak of


class Solid(NamedTuple):
    """A shape in MuJoCo's terms, placed in some frame; m.

    Attributes:
        kind, size: As for a geom.
        origin, quat: Its own frame.
        vertices: Of a mesh, in that frame, (k, 3).
    """

    kind: int
    size: Array
    origin: Array
    quat: Array
    vertices: Array | None = None

    @property
    def rotation(self) -> Array:
        """Its axes, as the columns of a (3, 3) matrix."""
        return rotation_of(self.quat)


def solid_of(obstacle: Obstacle, name: str = "the obstacle") -> Solid:
    """Return an obstacle in the world frame. Refuses angles in degrees and flat meshes."""
    turn = np.array(obstacle.orientation or (1.0, 0, 0, 0))
    if len(turn) == 3:
        require_radians(f"The orientation of {name}", *turn)
        turn = rpy_quat(turn)
    place = np.array(obstacle.center), turn / np.linalg.norm(turn)
    if obstacle.vertices:
        vertices = np.array(obstacle.vertices)
        spread = np.linalg.svd(vertices - vertices.mean(axis=0), compute_uv=False)
        if spread[2] <= _FLAT * spread[0]:
            raise InputError(f"The vertices of {name} lie in one plane. Give it a thickness.")
        return Solid(int(_KINDS.mjGEOM_MESH), np.zeros(3), *place, vertices)
    if obstacle.size:
        return Solid(int(_KINDS.mjGEOM_BOX), np.divide(obstacle.size, 2), *place)
    kind = _KINDS.mjGEOM_CYLINDER if obstacle.height else _KINDS.mjGEOM_SPHERE
    return Solid(int(kind), np.array([obstacle.radius, (obstacle.height or 0) / 2, 0]), *place)


def is_solid(model: mujoco.MjModel) -> Array:
    """Return for each geom whether it is a collision shape, rather than only shown."""
    return np.asarray((model.geom_contype | model.geom_conaffinity) != 0)


def geom_solid(model: mujoco.MjModel, geom: int, base: Array | float = 0.0, reach: float = 0.0) -> Solid:
    """Return a geom in its body's frame. A plane becomes a box that holds all of it within `reach` (m) of `base`."""
    kind, size = int(model.geom_type[geom]), model.geom_size[geom]
    solid = Solid(kind, size, model.geom_pos[geom], model.geom_quat[geom])
    if kind in (_KINDS.mjGEOM_MESH, _KINDS.mjGEOM_SDF):
        first, count = model.mesh_vertadr[model.geom_dataid[geom]], model.mesh_vertnum[model.geom_dataid[geom]]
        return solid._replace(vertices=model.mesh_vert[first : first + count].astype(float))
    if kind not in (_KINDS.mjGEOM_PLANE, _KINDS.mjGEOM_HFIELD):
        return solid
    middle, half = model.geom_aabb[geom].reshape(2, 3)
    if kind == _KINDS.mjGEOM_PLANE:
        middle, half = np.r_[((base - solid.origin) @ solid.rotation)[:2], -reach], np.full(3, reach)
    return Solid(int(_KINDS.mjGEOM_BOX), half, solid.origin + solid.rotation @ middle, solid.quat)


def upright_box(obstacle: Obstacle) -> tuple[Array, Array]:
    """Return the centre and half edges of the least box along the world's axes that holds an obstacle; m."""
    solid = solid_of(obstacle)
    rotation, (radius, half, _) = solid.rotation, solid.size
    if solid.vertices is not None:
        points = solid.origin + solid.vertices @ rotation.T
        return (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0) / 2
    if obstacle.size:
        return solid.origin, np.abs(rotation) @ solid.size
    across = np.linalg.norm(rotation[:, :2], axis=1) if obstacle.height else np.ones(3)
    return solid.origin, radius * across + half * np.abs(rotation[:, 2])
