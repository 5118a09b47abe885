"""MuJoCo's shapes in one form: the hull of some points, grown by an ellipsoid and by a ball."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.obstacles import CORNERS, Solid
from armloop.planning.geometry import spheres
from armloop.planning.geometry.gjk import SHAPE
from armloop.planning.geometry.simd import LANES

_KINDS = mujoco.mjtGeom
_SIDES = 16  # of the prism round a cylinder, to which its spheres are fitted
_OVERSHOOT = 0.15  # of a shape's bounding radius. Finer spheres cost more than the exact tests that they save


class Convex(NamedTuple):
    """One shape, with its frame in the middle of its bounding box; m.

    Attributes:
        rotation, origin: That frame, in the one that the solid was given in.
        points, ellipsoid, ball: As in `Shape`; (k, 3), the half axes, and the radius.
        is_tight: It is no mesh and no ellipsoid.
    """

    rotation: Array
    origin: Array
    points: Array
    ellipsoid: Array
    ball: float
    is_tight: bool

    @classmethod
    def of(cls, solid: Solid) -> "Convex":
        """Convert a solid of any kind but a plane."""
        (radius, half, _), ellipsoid, ball = solid.size, np.zeros(3), 0.0
        points = np.array([[0, 0, -half], [0, 0, half]])
        if solid.vertices is not None:
            points = solid.vertices
        elif solid.kind in (_KINDS.mjGEOM_SPHERE, _KINDS.mjGEOM_CAPSULE):
            points, ball = points * (solid.kind == _KINDS.mjGEOM_CAPSULE), radius
        elif solid.kind == _KINDS.mjGEOM_CYLINDER:
            ellipsoid[:2] = radius
        elif solid.kind == _KINDS.mjGEOM_ELLIPSOID:
            points, ellipsoid = 0 * points, solid.size
        else:
            points = CORNERS * solid.size
        middle, rotation = (points.min(axis=0) + points.max(axis=0)) / 2, solid.rotation
        is_tight = solid.vertices is None and not ellipsoid[2]
        return cls(rotation, solid.origin + rotation @ middle, points - middle, ellipsoid, ball, is_tight)

    @property
    def bound(self) -> float:
        """The radius round its origin that holds it."""
        return float(np.hypot(np.linalg.norm(self.points, axis=1).max(), self.ellipsoid.max())) + self.ball

    def cover(self, least_overshoot: float) -> Array:
        """Return `spheres.covering` of this shape."""
        points, overshoot = self.points, max(least_overshoot, _OVERSHOOT * self.bound)
        if self.ball:
            return spheres.along_axis(self.ball, points[1, 2], overshoot)
        if not self.ellipsoid.any():
            return spheres.covering(points, overshoot)
        angles, widening = np.arange(_SIDES) * 2 * np.pi / _SIDES, 1 / np.cos(np.pi / _SIDES)
        rim = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * self.ellipsoid * widening
        height = np.array([0, 0, points[1, 2] + self.ellipsoid[2]])
        cover = spheres.covering(np.vstack([rim - height, rim + height]), overshoot).copy()
        cover[:, 4] = (cover[:, 4] - (widening - 1) * self.ellipsoid[0]).clip(min=0) * self.is_tight
        return cover


def tabulate(convexes: Sequence[Convex], first_block: int = 0) -> tuple[Any, Array]:
    """Return a `Shape` record for each, and their vertices in float32 blocks (count, 3, LANES)."""
    records, blocks = np.zeros(len(convexes), SHAPE), [np.empty((0, 3, LANES))]
    for index, convex in enumerate(convexes):
        count, ellipsoid = -(-len(convex.points) // LANES), convex.ellipsoid
        blocks.append(np.resize(convex.points, (count, LANES, 3)).mT)
        disc = ellipsoid[0] * convex.is_tight
        half = convex.points.max(axis=0) + ellipsoid * (not convex.is_tight)
        exact = first_block, first_block + count, *ellipsoid**2, convex.ball
        records[index] = (*exact, *half, disc, convex.is_tight, convex.bound, 0, 0, 0)
        first_block += count
    return records, np.vstack(blocks).astype(np.float32)
