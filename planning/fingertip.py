"""The end of the closed hand, as something to push with: its shape, and the poses that put it somewhere."""

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.gripping import articulated
from armloop.dynamics.obstacles import geom_solid, is_solid
from armloop.dynamics.pushing import harmonics
from armloop.dynamics.robot import TOOL_SITE
from armloop.planning.geometry.shapes import Convex

_ANGLES = np.arange(16) * np.pi / 8
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_FITTING = np.linalg.pinv(np.column_stack(harmonics(*_CIRCLE.T)))
_FEW_POINTS = 64  # a shape with no more has long edges, which are sampled too
# Weights in inverse kinematics, as arm lengths of error in the position that a radian counts as. The position comes
# first. The posture keeps the elbow bent, so that the hand leans outward long before the arm is stretched.
_UPRIGHT, _POSTURE, _DAMPING = 0.02, 0.005, 0.01
_LONGEST_STRIDE = 0.4  # rad in one iteration


def surface_points(shape: Convex) -> Array:
    """Return points (count, 3) whose hull, grown by the shape's `ball`, is about the shape."""
    points = shape.points
    if shape.ellipsoid.any():
        around = np.vstack([np.column_stack([_CIRCLE, 0 * _ANGLES]), [[0, 0, -1], [0, 0, 1]]]) * shape.ellipsoid
        points = (points[:, None] + around).reshape(-1, 3)
    return shape.origin + points @ shape.rotation.T


def _hand(arm: Arm) -> Array:
    """Return spheres (count, 4) that outline the closed hand, in the tool's frame."""
    robot = articulated(arm.robot) if arm.robot.fingers else arm.robot
    model, data, spheres = robot.model, mujoco.MjData(robot.model), []
    robot.place(data, arm.home)
    if robot.fingers:
        robot.fingers.place(data, 1.0)
    mujoco.mj_kinematics(model, data)
    tool, fingers = (
        data.site(TOOL_SITE),
        [model.body(name).id for name in robot.fingers.bodies] if robot.fingers else [],
    )
    welds = model.body_weldid[[model.site(TOOL_SITE).bodyid[0], *fingers]]
    for geom in np.flatnonzero(is_solid(model) & np.isin(model.body_weldid[model.geom_bodyid], welds)).tolist():
        own = geom_solid(model, geom)._replace(origin=np.zeros(3), quat=np.array([1.0, 0, 0, 0]))
        shape = Convex.of(own)
        points = data.geom_xpos[geom] + surface_points(shape) @ data.geom_xmat[geom].reshape(3, 3).T
        if len(points) <= _FEW_POINTS:
            points = np.linspace(points[:, None], points[None], 12).reshape(-1, 3)
        points = (points - tool.xpos) @ tool.xmat.reshape(3, 3)
        spheres.append(np.column_stack([points, np.full(len(points), shape.ball)]))
    if not spheres:
        raise InputError(f"The last link of {arm.name} has no collision shape to push with. Give it one.")
    return np.vstack(spheres)


class Fingertip:
    """The last `height` metres of a hand that points down, or leans no more than it must.

    Args:
        bounds: Of the joints.

    Attributes:
        radius: Of the upright cylinder that holds it, m.
        posture: What poses stay near, (n,).
    """

    def __init__(self, arm: Arm, height: float, bounds: tuple[Array, Array]) -> None:
        self._arm, self._bounds, self.posture, tool = arm, bounds, arm.home, arm.tree.tool
        axis = np.array(arm.robot.fingers.approach) if arm.robot.fingers else tool.origin @ tool.rotation
        self._axis = axis / np.linalg.norm(axis) if np.linalg.norm(axis) > 1e-3 else np.array([0.0, 0.0, 1.0])
        spheres = _hand(arm)
        reaches = spheres[:, :3] @ self._axis + spheres[:, 3]
        low = spheres[reaches >= reaches.max() - height]
        around = _CIRCLE @ np.linalg.svd(self._axis[None])[2][1:]
        widths = (low[:, :3] @ around.T + low[:, 3:]).max(axis=0)
        self._point = 2 * widths @ around / len(around) + reaches.max() * self._axis
        self.radius, self._height = float((widths - around @ self._point).max()), height
        self._spheres = spheres[reaches >= reaches.max() - 3 * height] - np.r_[self._point, 0.0]

    def outline(self, q: Array) -> Array:
        """Return how it looks from above at `q` (n,), as `pushing_system` takes that."""
        centres, radii = self._spheres[:, :3] @ self._arm.tool_rotation(q).T, self._spheres[:, 3:]
        low = centres[:, 2] <= max(self._height, centres[:, 2].min())
        return np.asarray(_FITTING @ (centres[low, :2] @ _CIRCLE.T + radii[low]).max(axis=0))

    def position(self, q: Array) -> Array:
        """Return the middle of its end, (..., 3), m."""
        return np.asarray(self._arm.tool_position(q) + self._arm.tool_rotation(q) @ self._point)

    def tilt(self, q: Array) -> Array:
        """Return the hand's angle from straight down, (...,), rad."""
        return np.asarray(np.arccos(np.clip(-(self._arm.tool_rotation(q) @ self._axis)[..., 2], -1, 1)))

    def poses(self, positions: Array, guesses: Array, iterations: int) -> Array:
        """Return poses (count, n) that put it at `positions` (count, 3) or near, as upright as the arm manages."""
        arm, q, (low, high) = self._arm, guesses.copy(), self._bounds
        posture = (_POSTURE / arm.unit) ** 2
        for _ in range(iterations):
            rotations, jacobians = arm.tool_rotation(q), arm.jacobian(q)
            lever, axis, spins = rotations @ self._point, rotations @ self._axis, jacobians[:, 3:].mT
            moves = (jacobians[:, :3].mT + np.cross(spins, lever[:, None])) / arm.size
            rates = np.concatenate([moves, _UPRIGHT * np.cross(spins, axis[:, None])], axis=2)
            errors = np.hstack([(positions - arm.tool_position(q) - lever) / arm.size, _UPRIGHT * ([0, 0, -1] - axis)])
            pull = np.matvec(rates, errors) + posture * (self.posture - q)
            curvature = rates @ rates.mT + np.diag(posture + (_DAMPING / arm.unit) ** 2)
            stride = np.linalg.solve(curvature, pull[..., None])[..., 0]
            if (stuck := (q + stride < low) | (q + stride > high)).any():  # the others make up for those at a limit
                stiff = 1e3 * stuck
                pull += stiff * (np.clip(q + stride, low, high) - q)
                stride = np.linalg.solve(curvature + stiff[..., None] * np.eye(arm.n), pull[..., None])[..., 0]
            stride /= np.maximum(np.abs(stride / arm.unit).max(axis=1, keepdims=True) / _LONGEST_STRIDE, 1.0)
            q = np.clip(q + stride, low, high)
        return q
