"""Loose objects in the `Tables` of a sweep: as fixed shapes that can be put elsewhere, or carried by the tool."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.objects import axes_of, loose_bodies, object_solids, or_far_away, pose_of
from armloop.dynamics.obstacles import CORNERS
from armloop.dynamics.robot import Robot
from armloop.planning.geometry.shapes import Convex, tabulate
from armloop.planning.geometry.simd import LANES
from armloop.planning.geometry.sweep import Tables

_ANGLES = np.arange(16) * np.pi / 8
_RIM = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES]) / np.cos(np.pi / 16)  # round a unit circle


def tool_pose(arm: Arm, q: Array) -> Array:
    """Return the tool's position and quaternion, (7,)."""
    return pose_of(arm.tool_position(q), arm.tool_rotation(q))


def read_objects(robot: Robot) -> dict[str, list[Convex]]:
    """Return each object's shapes, in its own frame."""
    return {name: list(map(Convex.of, object_solids(robot, name))) for name in loose_bodies(robot.model)}


def hull_of(parts: Sequence[Convex]) -> Convex:
    """Return one shape without an ellipsoid that holds all of `parts`."""
    if len(parts) == 1 and not parts[0].ellipsoid.any():
        return parts[0]
    clouds = []
    for part in parts:
        is_cylinder = part.ellipsoid[0] and not part.ellipsoid[2]
        outline = (_RIM if is_cylinder else CORNERS) * (part.ellipsoid + part.ball)
        clouds.append(part.origin + (part.points[:, None] + outline).reshape(-1, 3) @ part.rotation.T)
    points = np.unique(np.vstack(clouds), axis=0)
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    return Convex(np.eye(3), middle, points - middle, np.zeros(3), 0.0, False)


def put(tables: Tables, first: int, parts: Sequence[Convex], pose: Array) -> None:
    """Move an object, whose shapes are in `tables` from the index `first` on. One without a pose goes far away."""
    pose = or_far_away(pose)
    rotation = axes_of(pose)
    for index, part in enumerate(parts, first):
        frame = np.vstack([(rotation @ part.rotation).T, pose[:3] + rotation @ part.origin])
        tables.frames[index], tables.columns[index // LANES, :12, index % LANES] = frame[..., None], frame.ravel()


def carrying(tables: Tables, hull: Convex, grasp: Array, body: int) -> Tables:
    """Return `tables` in which the last shape that moves is a `hull`, at the pose `grasp` in the tool."""
    rotation = axes_of(grasp)
    centre = grasp[:3] + rotation @ hull.origin
    in_tool = hull._replace(points=centre + hull.points @ (rotation @ hull.rotation).T, is_tight=False)
    (shape,), vertices = tabulate([in_tool], len(tables.vertices))
    shape["x"], shape["y"], shape["z"] = np.abs(in_tool.points).max(axis=0)
    shape["first_sphere"], shape["end_sphere"], shape["body"] = len(tables.spheres), len(tables.spheres) + 1, body
    shapes, sphere = tables.shapes.copy(), np.array([*centre, hull.bound, 0.0], np.float32)
    shapes[len(tables.pairs) - 1] = shape
    vertices, spheres = np.vstack([tables.vertices, vertices]), np.vstack([tables.spheres, sphere])
    return replace(tables, shapes=shapes, vertices=vertices, spheres=spheres)
