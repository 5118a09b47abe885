"""How an object fits between a gripper's fingers, by the exact shapes of both. Poses are the object's, in the tool."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.gripping import articulated
from armloop.dynamics.objects import composed, pose_indices, pose_of
from armloop.dynamics.obstacles import geom_solid, is_solid
from armloop.dynamics.robot import TOOL_SITE, Robot
from armloop.planning.geometry.shapes import Convex

_FAR = 0.05  # m beyond which a gap is not measured
_TOUCH = 2e-4  # m at which a finger counts as touching. Nearer, the direction between two shapes is lost in rounding
_YAWS, _WINDOW, _APART = 720, 40, 60  # directions in half a turn; within so many a width is least; between two grips


class Pinch(NamedTuple):
    """An object between closed fingers.

    Attributes:
        pose: Where they have pushed it.
        skew: Half the angle between the directions in which the two sides press, rad. Friction must make up for it.
    """

    pose: Array
    grip: float
    skew: float


def extent(parts: Sequence[Convex], directions: Array) -> Array:
    """Return how far shapes reach along each of the unit `directions` (..., 3) of their frame, m."""
    reaches = []
    for part in parts:
        own = directions @ part.rotation
        rounding = np.linalg.norm(own * part.ellipsoid, axis=-1) + part.ball
        reaches.append(directions @ part.origin + (own @ part.points.T).max(axis=-1) + rounding)
    return np.asarray(np.max(reaches, axis=0))


def narrow_ways(parts: Sequence[Convex], rotation: Array) -> list[tuple[Array, float]]:
    """Return level directions in which an object with these axes is locally narrowest, each with that width (m).

    Fingers that close in any other direction would turn it.
    """
    yaws = np.arange(_YAWS) * np.pi / _YAWS
    ways = np.column_stack([np.cos(yaws), np.sin(yaws), 0 * yaws])
    widths = extent(parts, ways @ rotation) + extent(parts, -ways @ rotation)
    around = widths.take(np.arange(_YAWS)[:, None] + np.arange(-_WINDOW, _WINDOW + 1), mode="wrap")
    free, found = widths <= 1.003 * around.min(axis=1), []
    for index in np.argsort(widths.round(6), kind="stable").tolist():
        if free[index]:
            found.append((ways[index], float(widths[index])))
            free[np.arange(index - _APART + 1, index + _APART) % _YAWS] = False
    return found


class GripModel:
    """One object and the gripper of a robot that has fingers.

    Attributes:
        reach: How far the open fingers go beyond the tool, along their approach; m.
    """

    def __init__(self, robot: Robot, name: str) -> None:
        assert robot.fingers
        self._fingers, self._axis = robot.fingers, np.array(robot.fingers.axis)
        model = self._model = articulated(robot).model
        self._data, self._indices = mujoco.MjData(model), pose_indices(model, [name])[0]
        mujoco.mj_kinematics(model, self._data)
        tool = self._data.site(TOOL_SITE)
        self._tool, self._tool_axes = pose_of(tool.xpos, tool.xmat), tool.xmat.reshape(3, 3).copy()
        self._own = np.flatnonzero(
            is_solid(model) & (model.body_rootid[model.geom_bodyid] == model.body(name).id)
        ).tolist()
        self._hand = self._fingers.geoms(model)
        self._sides = [
            [geom for geom in self._hand if model.body(model.geom_bodyid[geom]).name in side]
            for side in self._fingers.sides
        ]
        approach = self._tool_axes @ self._fingers.approach
        self.reach = -np.inf
        for geom in self._hand:
            pose = pose_of(self._data.geom_xpos[geom] - tool.xpos, self._data.geom_xmat[geom])
            solid = geom_solid(model, geom)._replace(origin=pose[:3], quat=pose[3:])
            self.reach = max(self.reach, float(extent([Convex.of(solid)], approach)))

    def clearance(self, pose: Array) -> float:
        """Return the distance between the object and the open gripper with its hand, m."""
        self._place(pose, 0.0)
        return self._nearest(self._hand)[0]

    def between(self, pose: Array, room: float) -> Array:
        """Shift the object along the closing axis, until it is `room` (m) from both open fingers or midway."""
        for _ in range(3):
            self._place(pose, 0.0)
            first, second = (self._nearest(side)[0] for side in self._sides)
            wanted = min(room, (first + second) / 2)
            pose = self._shifted(pose, max(wanted - first, 0.0) - max(wanted - second, 0.0))
        return pose

    def closed_on(self, pose: Array) -> Pinch | None:
        """Close the fingers, which slide the object along their axis. Return None if they would not hold it."""
        grip, stroke = 0.0, float(self._fingers.width(0.0) - self._fingers.width(1.0))
        for _ in range(40):
            self._place(pose, grip)
            (first, toward), (second, back) = map(self._nearest, self._sides)
            if max(abs(first - _TOUCH), abs(second - _TOUCH)) < _TOUCH / 2:
                presses = min(toward @ self._axis, -back @ self._axis) > 0.5  # not the palm, nor a finger's tip
                skew = float(np.arccos(np.clip(-toward @ back, -1, 1))) / 2
                return Pinch(pose, grip, skew) if presses and self._fingers.holds(grip, 1.0) else None
            pose = self._shifted(pose, (second - first) / 4)
            grip = min(max(grip + 0.6 * (first + second - 2 * _TOUCH) / stroke, 0.0), 1.0)
        return None

    def _shifted(self, pose: Array, by: float) -> Array:
        return np.r_[pose[:3] + by * self._axis, pose[3:]]

    def _place(self, pose: Array, grip: float) -> None:
        self._data.qpos[self._indices] = composed(self._tool, pose)
        self._fingers.place(self._data, grip)
        mujoco.mj_kinematics(self._model, self._data)

    def _nearest(self, geoms: Sequence[int]) -> tuple[float, Array]:
        """Return the object's distance from these shapes, and the direction in which they would push it."""
        least, way, ends = _FAR, np.zeros(3), np.zeros(6)
        for geom in geoms:
            for own in self._own:
                if (distance := mujoco.mj_geomDistance(self._model, self._data, geom, own, _FAR, ends)) < least:
                    least, way = distance, (ends[3:] - ends[:3]) / (distance or 1.0)
        return least, way @ self._tool_axes
