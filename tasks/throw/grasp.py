"""How a ball sits between the fingers, and the room that they leave it. Vectors are in the tool's frame."""

from dataclasses import dataclass

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import Fingers
from armloop.dynamics.objects import axes_of, composed, pose_of
from armloop.dynamics.robot import TOOL_SITE

INSET = 0.01  # m from the fingertips to the ball's centre: it leaves quickly, and a grasp may still be 3 mm off
_FAR = 1.0  # m; from there, the nearest point of a finger is its tip
_HALVINGS = 14  # of the stroke, which leaves some micrometres
_HOLD = 0.5  # of the pads' friction that a swing may use


@dataclass(frozen=True)
class Grasp:
    """What the search knows of the fingers round a ball.

    Attributes:
        pose: Of the ball, (7,).
        normals: From each pad to the ball, (2, 3).
        grip: At which both touch it.
        rooms: How far each pad gets out of its way by the time that the gripper is open, m, (2,).
        across: The directions in which a grasp may be off: from the palm to the tips, and sideways; (2, 3).
        reach: How far along the first the ball must move to be clear of them, m.
        hold: The force that friction can be trusted with, N.
    """

    pose: Array
    normals: Array
    grip: float
    rooms: Array
    across: Array
    reach: float
    hold: float


class Gauge:
    """Measures between the fingers of an articulated model and the free body `name`."""

    def __init__(self, fingers: Fingers, model: mujoco.MjModel, name: str) -> None:
        self._fingers, self._model, self._data = fingers, model, mujoco.MjData(model)
        body, geoms = model.body(name), fingers.geoms(model)
        solid = (model.geom_contype | model.geom_conaffinity) != 0
        self._own = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == body.id)).tolist()
        self._sides = [[g for g in geoms if model.body(model.geom_bodyid[g]).name in side] for side in fingers.sides]
        self._pose = self._data.joint(body.jntadr[0]).qpos
        mujoco.mj_kinematics(model, self._data)
        self._tool = pose_of(self._data.site(TOOL_SITE).xpos, self._data.site(TOOL_SITE).xmat)

    def gaps(self, pose: Array, grip: float) -> tuple[Array, Array]:
        """Return the distance from each side to the body (m, (2,)), and the nearest point of each, (2, 3)."""
        model, data, ends = self._model, self._data, np.zeros(6)
        self._pose[:] = composed(self._tool, pose)
        self._fingers.place(data, grip)
        mujoco.mj_kinematics(model, data)
        nearest = [
            min(
                (mujoco.mj_geomDistance(model, data, pad, own, 2 * _FAR, ends), *ends[:3])
                for pad in side
                for own in self._own
            )
            for side in self._sides
        ]
        return np.array(nearest)[:, 0], (np.array(nearest)[:, 1:] - self._tool[:3]) @ axes_of(self._tool)

    def seat(self, pose: Array) -> tuple[Array, float]:
        """Return where closing fingers push a body that is held out at `pose`, and the grip at which both touch it."""
        axis, low, high = np.r_[self._fingers.axis, 0, 0, 0, 0], 0.0, 1.0
        for _ in range(_HALVINGS):
            grip = (low + high) / 2
            gaps = self.gaps(pose, grip)[0]
            low, high = (grip, high) if gaps.sum() > 0 else (low, grip)
        for _ in range(3):  # pads that are not parallel answer a shift unequally
            pose = pose + axis * np.diff(self.gaps(pose, low)[0]) / 2
        return pose, low

    def at_the_tips(self, radius: float) -> Array:
        """Return the pose in which to hold out the body, which is a ball, for a throw."""
        fingers, approach = self._fingers, np.array(self._fingers.approach)
        grip = fingers.grip_at(2 * radius)
        centre = fingers.pads(grip)[0] + radius * np.array(fingers.axis)
        return np.r_[centre + approach * max(self.to_the_tips(centre, grip) - INSET, 0.0), 1, 0, 0, 0]

    def to_the_tips(self, point: Array, grip: float) -> float:
        """Return how far the first side reaches past `point`, m."""
        approach = np.array(self._fingers.approach)
        return float((self.gaps(np.r_[point + _FAR * approach, 1, 0, 0, 0], grip)[1][0] - point) @ approach)

    def grasp(self, pose: Array, radius: float) -> Grasp:
        """Return the grasp of the body, which is held out at `pose` and lies within `radius` (m) of that."""
        fingers, (pose, grip) = self._fingers, self.seat(pose)
        rooms, points = self.gaps(pose, 0.0)[0], self.gaps(pose, grip)[1]
        normals, rooms = pose[:3] - points, np.maximum(rooms, 0.0)
        if not np.allclose(np.linalg.norm(normals, axis=1), radius, rtol=0.05):  # no ball, so it meets the pads' faces
            normals = np.outer([1, -1], fingers.axis)
        return Grasp(
            pose, normals / np.linalg.norm(normals, axis=1, keepdims=True), grip, rooms,
            np.array([fingers.approach, np.cross(fingers.axis, fingers.approach)]),
            self.to_the_tips(pose[:3], grip) + radius, _HOLD * 2 * fingers.friction * fingers.force,
        )  # fmt: skip
