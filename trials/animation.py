"""The arm and its scene for the page: convex outlines of their shapes, and where each body is in each frame."""

import base64
import contextlib
import itertools
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.contacts import arm_bodies
from armloop.dynamics.gripping import articulated
from armloop.dynamics.objects import loose_bodies
from armloop.dynamics.obstacles import Solid, geom_solid, solid_of
from armloop.dynamics.robot import PREFIX
from armloop.dynamics.scene_spec import SceneSpec
from armloop.planning.geometry.shapes import Convex
from armloop.runtime.interface import Event
from armloop.sim.viewer import arrange
from armloop.trials.curves import packed
from armloop.trials.measures import number
from armloop.trials.trial import Trial

_RATE = 60  # frames a second, if there is room
_MOST_SHAPES = 300  # of the model, and again of obstacles that came later
_BALL_RADIUS = 0.025  # m, unless the trial tells
_POSE_BYTES = 7 * 4 * 4 / 3  # a position and a quaternion, as float32 in base64
_DIRECTIONS = np.array(
    [
        (np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up))
        for around, up in itertools.product(np.radians(range(15, 360, 30)), np.radians([-70, -35, -1, 1, 35, 70]))
    ]
)


def outline(solid: Solid) -> dict[str, str]:
    """Return the hull of a solid's farthest points in 72 directions: `points` (m), and outward `triangles` as bytes."""
    from scipy.spatial import ConvexHull

    shape = Convex.of(solid)
    stretched = _DIRECTIONS * shape.ellipsoid
    bulge = shape.ellipsoid * stretched / np.linalg.norm(stretched, axis=1, keepdims=True).clip(min=1e-12)
    points = shape.points[(_DIRECTIONS @ shape.points.T).argmax(axis=1)] + bulge + shape.ball * _DIRECTIONS
    points = np.unique(points.round(6), axis=0) @ shape.rotation.T + shape.origin
    if len(points) < 4:
        return {"points": "", "triangles": ""}
    hull = ConvexHull(points, qhull_options="QJ")  # joggled, so that a flat mesh has a hull too
    a, b, c = points[hull.simplices.T]
    inward = np.vecdot(np.cross(b - a, c - a), hull.equations[:, :3]) < 0
    triangles = np.where(inward[:, None], hull.simplices[:, ::-1], hull.simplices)
    return {"points": packed(points), "triangles": base64.b64encode(triangles.astype(np.uint8).tobytes()).decode()}


class Animation:
    """Takes a trial's ticks and events a block at a time, and gives frames of about `size` bytes.

    The arm is where it truly was, if the trial knows that. A signal of seven numbers is the pose of the body it names.
    """

    def __init__(self, trial: Trial, size: int) -> None:
        robot = articulated(trial.arm.robot)
        self._trial, self._robot, self._data = trial, robot, mujoco.MjData(robot.model)
        model, signals = robot.model, trial.header["signals"]
        self._loose = {body: name for name, body in loose_bodies(model).items() if signals.get(name) == 7}
        self._of_arm = arm_bodies(robot)
        self._bodies = [
            body for body in np.flatnonzero(model.body_geomnum).tolist() if self._of_arm[body] or body in self._loose
        ]
        self._has_ball, self._ball_radius = signals.get("ball") == 3, _BALL_RADIUS
        frames = max(size / _POSE_BYTES / (len(self._bodies) + 2), 2)
        self._stride = max(round(trial.header["rate"] / _RATE), int(trial.most_ticks / frames) + 1)
        self._ticks, self._last = [np.empty(0, trial.dtype)], np.empty(0, trial.dtype)
        self._count = 0
        self._scenes: list[tuple[float, Any]] = []

    def add(self, block: Array) -> None:
        """Take the next ticks."""
        self._ticks.append(block[-self._count % self._stride :: self._stride].copy())
        self._count, self._last = self._count + len(block), block[-1:].copy()

    def note(self, event: Event) -> None:
        """Take an event."""
        match event.kind, event.details:
            case "ball", {"radius": radius} if 0 < (number(radius) or 0) < 1:
                self._ball_radius = radius
            case "input", {"call": "set_obstacles", "arguments": {"obstacles": obstacles}}:
                self._scenes.append((event.time, obstacles))

    def drawing(self) -> dict[str, Any] | None:
        """Return `shapes`, and `frames`: the time, and then a position and a quaternion for each moving body."""
        ticks = np.concatenate([*self._ticks, self._last])
        if not len(ticks):
            return None
        frames = np.array([self._frame(tick) for tick in ticks])
        shapes = self._shapes_of_model()[:_MOST_SHAPES] + self._later_obstacles()
        if self._has_ball:
            ball = Solid(int(mujoco.mjtGeom.mjGEOM_SPHERE), np.full(3, self._ball_radius), np.zeros(3), np.eye(4)[0])
            shapes.append({"role": "object", "body": len(self._bodies), **outline(ball)})
        floor = self._robot.scene.floor
        return {"shapes": shapes, "frames": packed(frames), "columns": frames.shape[1], "floor": number(floor)}

    def _frame(self, tick: Array) -> Array:
        robot, data = self._robot, self._data
        signals = self._trial.header["signals"]
        grip = tick["gripper"][0] if signals.get("gripper") else tick["applied_grip"]
        arrange(robot, data, np.nan_to_num(tick["true_q" if "true_q" in signals else "q"]), float(grip), {})
        mujoco.mj_kinematics(robot.model, data)
        poses = np.hstack([data.xpos, data.xquat])
        for body, name in self._loose.items():
            poses[body] = tick[name]
        ball = [*tick["ball"], 1, 0, 0, 0] if self._has_ball else []
        return np.concatenate([[tick["time"]], poses[self._bodies].ravel(), ball])

    def _shapes_of_model(self) -> list[dict[str, Any]]:
        """A body shows its collision shapes, or what it has if none."""
        model, data, shapes = self._robot.model, self._data, []
        collides = (model.geom_contype | model.geom_conaffinity) != 0
        flat = np.isin(model.geom_type, [mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD])
        for geom in np.flatnonzero(~flat & (collides | ~np.isin(model.geom_bodyid, model.geom_bodyid[collides]))):
            body, solid = int(model.geom_bodyid[geom]), geom_solid(model, int(geom), np.zeros(3), 0.0)
            if body in self._bodies:
                role = "arm" if self._of_arm[body] else "object"
                shapes.append({"role": role, "body": self._bodies.index(body), **outline(solid)})
                continue
            turn, name = np.empty(4), model.body(body).name
            mujoco.mju_mulQuat(turn, data.xquat[body], solid.quat)
            solid = solid._replace(origin=data.xpos[body] + data.xmat[body].reshape(3, 3) @ solid.origin, quat=turn)
            until = self._scenes[0][0] if self._scenes and name.startswith(PREFIX + "obstacle") else None
            shapes.append({"role": "scene", "until": until, **outline(solid)})
        return shapes

    def _later_obstacles(self) -> list[dict[str, Any]]:
        """Those of the `world`, which the controller did not know of, and those that a script set."""
        world, scenes = self._trial.launch.get("world"), self._scenes
        count = sum(len(obstacles) for _, obstacles in scenes if isinstance(obstacles, list))
        scenes = scenes[:: count // _MOST_SHAPES + 1]
        spans: list[tuple[dict[str, Any], Any]] = [
            ({"role": "scene", "from": time, "until": until}, obstacles)
            for (time, obstacles), (until, _) in itertools.pairwise([*scenes, (None, None)])
        ]
        shapes = []
        for look, obstacles in [({"role": "unknown"}, isinstance(world, dict) and world.get("obstacles")), *spans]:
            with contextlib.suppress(InputError):  # a page is worth having without them
                checked = validate(SceneSpec, {"obstacles": obstacles or []}, "obstacles").obstacles
                shapes += [look | outline(solid_of(each)) for each in checked[:_MOST_SHAPES]]
        return shapes
