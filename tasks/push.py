"""Push a loose object over the surface that it lies on."""

import math
from typing import Any

import casadi as ca
import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.contacts import arm_bodies, part_name, scene_parts
from armloop.dynamics.objects import axes_of, object_poses, require_object
from armloop.dynamics.problem import Cost, Problem
from armloop.dynamics.pushing import PLACE, TIP, Footprint, pushing_system
from armloop.planning.arguments import require_near
from armloop.planning.fingertip import Fingertip, surface_points
from armloop.planning.geometry.loose import read_objects
from armloop.planning.pacing import Pacer
from armloop.planning.rrt import RrtConnect
from armloop.planning.trajectory import Trajectory
from armloop.runtime.history import History
from armloop.tasks.kinds import PushOptions
from armloop.tasks.reach import HELD_SECONDS
from armloop.tasks.task import Task

STEP, SPEED = 0.04, 0.08
"""Of the planning model, s, and of the fingertip along either axis, m/s. Much faster, and the object slides on."""

LIFTING = 0.8
"""Seconds at the end in which the hand rises clear of the object."""

_TOLERANCE, _NEAR_ENOUGH = 0.01, 0.2  # m, and the share of the tolerance within which pushing on gains nothing
_MEAN_SPEED, _MANOEUVRES = 0.04, 6.0  # m/s, and s for going round the object and for the last corrections
_ABOVE, _BESIDE = 0.006, 0.012  # m between the fingertip and the surface, and the object as the hand comes down
_CLOSING, _SETTLING = 1.5, 0.3  # times the fingers' own time for their stroke, and s for the arm to catch up
_MOST_TILT, _MISSED = 1.0, 0.002  # rad and m: beyond either, the fingertip does not reach a place
_LIMIT_MARGIN, _GUESSES, _SIDES = 0.05, 24, 12  # rad from the joints' limits; poses, and places round the object, tried
_CELL, _ROOM, _POSTS = 0.02, 0.1, 40  # m between places that are tried, and round the way; the most that bar the tip
_EFFORT, _BARRED, _ENDING = 0.3, 30.0, 1.0  # weights beside a metre of the object's distance: s²/m, none and s
_LEVEL = 0.003  # m within which two surfaces are one


def _distance(x: Any, goal: Any, enough: Any) -> Any:
    return ca.fmax(ca.norm_2(x[PLACE] - goal), enough)


def _running(x: Any, u: Any, goal: Any, enough: Any, posts: Any) -> dict[str, Any]:
    nearest = ca.sqrt(ca.mmin((posts[::2] - x[TIP][0]) ** 2 + (posts[1::2] - x[TIP][1]) ** 2))
    barred = _BARRED * ca.fmax(_CELL - nearest, 0)
    return {"object": _distance(x, goal, enough), "effort": _EFFORT * ca.sumsqr(u), "reach": barred}


def _final(x: Any, goal: Any, enough: Any) -> Any:
    return _ENDING * _distance(x, goal, enough)


class Push(Task):
    """See `PushOptions`. The hand comes down on the side that is nearest to it, and the rest is the controller's.

    Attributes:
        object: Its name.
        target: Where its centre is to end, (2,), m.
        fingertip, height, rise: What pushes, the height of its end while it does, and how far it is lifted after; m.
        approach: The motion to where pushing begins.
        pushing: The Problem from there on, in the state of `pushing_system`. No cost draws the tip anywhere.
    """

    uncertain, hand = True, "empty"

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(PushOptions, options, "task")
        super().__init__(arm, dt)
        if arm.beyond_equations or not arm.limits.torque.all():
            raise InputError(f"push needs an open chain with a motor at each joint, and {arm.name} is none.")
        poses = object_poses(arm.robot)
        if given.object is None and len(poses) > 1:
            raise InputError(f"Name one of {', '.join(poses)} as task.object.")
        self.object = require_object(arm.robot, given.object or next(iter(poses), "cube"))
        self.start, self.tolerance = self.pose("start", given.start), given.tolerance or _TOLERANCE
        if given.to is None:
            raise InputError(f"Say where to push {self.object!r}, as in --set 'task.to=[0.3, 0.1]'.")
        pose, self.target = poses[self.object], np.array(given.to)
        self.markers = np.r_[self.target, pose[2]][None]
        require_near(arm, f"The place of {self.object!r}", pose[:3])
        require_near(arm, "task.to", self.markers[0])
        footprint, bottom, top = self._measure(pose)
        surface, support = self._support(pose[:2], top)
        if not abs(bottom - surface) < _ABOVE:
            raise InputError(f"{self.object!r} lies on nothing. Put it on the floor, or on one of `scene.obstacles`.")
        if not abs(self._support(self.target, top)[0] - surface) < _LEVEL:
            raise InputError(f"task.to is not on the surface that {self.object!r} lies on. Choose a place that is.")
        self.may_touch = tuple(dict.fromkeys((*given.may_touch, self.object, *support)))
        self.height, self.rise = surface + min(_ABOVE, (top - bottom) / 3), top - bottom + _BESIDE
        self.fingertip = Fingertip(arm, top - self.height, self.envelope.inset(_LIMIT_MARGIN))
        self.checker.set_grip(1.0)

        gap = math.hypot(*footprint[:2]) + footprint.rounding + self.fingertip.radius
        self.approach = self._approach(pose[:2], gap + _BESIDE)
        posts = self._posts(pose[:2], gap)
        way = float(np.linalg.norm(self.target - pose[:2]))
        least = self.approach.duration + LIFTING + way / SPEED
        self.duration = given.duration or round(self.approach.duration + LIFTING + way / _MEAN_SPEED + _MANOEUVRES, 1)
        if self.duration < least:
            self.refusal = f"task.duration is {self.duration:g} s, and the arm needs over {least:.1f} s. Allow more."
        self.reference = self.approach.states.take(range(self.steps + 1), axis=0, mode="clip")
        self.closures = np.ones(1) if arm.robot.fingers else None
        model = arm.robot.model
        friction = model.geom_friction[model.body_rootid[model.geom_bodyid] == model.body(self.object).id, 0].max()
        system = pushing_system(footprint, self.fingertip.outline(self.approach.q[-1]), friction, STEP, SPEED)
        parameters: dict[str, Any] = {"goal": self.target, "enough": _NEAR_ENOUGH * self.tolerance, "posts": posts}
        self.pushing = Problem(system, None, Cost(_running), Cost(_final), parameters)

    def planar(self, pose: Array) -> Array:
        """Return the object's x, y and yaw as `pushing` has them, from its pose (7,). It may have tipped over."""
        axes = axes_of(pose)
        level = axes[:, self._level_axes[int(abs(axes[2, self._level_axes[0]]) > 0.7)]]
        return np.r_[pose[:2], math.atan2(level[1], level[0])]

    def _measure(self, pose: Array) -> tuple[Footprint, float, float]:
        """Return the object's footprint, and the heights of its bottom and its top."""
        shapes, axes = read_objects(self.arm.robot)[self.object], axes_of(pose)
        if not shapes:
            raise InputError(f"{self.object!r} has no collision shape, so nothing can push it. Give it one.")
        self._level_axes = np.delete(np.arange(3), np.abs(axes[2]).argmax())
        points = np.vstack([surface_points(shape) for shape in shapes])
        heights, ball = pose[2] + points @ axes[2], max(shape.ball for shape in shapes)
        base = points[heights < heights.min() + _LEVEL / 3][:, self._level_axes]
        if len(base) < 3 or np.linalg.matrix_rank(base - base.mean(axis=0), _LEVEL) < 2:
            raise InputError(f"{self.object!r} does not lie on a flat face, so it would roll away. Use `pick` for it.")
        level = points[:, self._level_axes]
        half, farthest = np.abs(level).max(axis=0), float(np.linalg.norm(level, axis=1).max())
        gyration = float(np.linalg.norm(base, axis=1).max())  # MuJoCo, like an uneven table, bears it at its corners
        is_round = farthest < 1.05 * half.min()
        footprint = Footprint(0.0, 0.0, farthest, gyration) if is_round else Footprint(half[0], half[1], ball, gyration)
        return footprint, float(heights.min()) - ball, float(heights.max()) + ball

    def _support(self, place: Array, top: float) -> tuple[float, list[str]]:
        """Return the height of what is fixed under the height `top` at a place, and its name if it has one."""
        robot, highest, names = self.arm.robot, -np.inf, list[str]()
        model, data = robot.model, mujoco.MjData(robot.model)
        mujoco.mj_kinematics(model, data)
        fixed = (model.body_weldid == 0) & ~arm_bodies(robot)
        start, down = np.r_[place, top], np.array([0.0, 0.0, -1.0])
        for geom in np.flatnonzero(fixed[model.geom_bodyid] & (model.geom_contype | model.geom_conaffinity != 0)):
            if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
                depth = mujoco.mj_rayMesh(model, data, geom, start, down)
            else:
                kind, size = model.geom_type[geom], model.geom_size[geom]
                size = size * (kind != mujoco.mjtGeom.mjGEOM_PLANE)  # which collides without end
                depth = mujoco.mju_rayGeom(data.geom_xpos[geom], data.geom_xmat[geom], size, start, down, kind)
            if depth >= 0 and top - depth > highest:
                highest, names = top - depth, [part_name(model, int(geom))]
        return highest, [name for name in names if name in scene_parts(robot)]

    def _reaching(self, places: Array, guesses: Array, lift: float = 0.0) -> tuple[Array, Array]:
        """Return poses that have the fingertip at `places` (count, 2), and whether each does and is clear."""
        tip, goals = self.fingertip, np.column_stack([places, np.full(len(places), self.height + lift)])
        poses = tip.poses(goals, np.broadcast_to(guesses, (len(places), self.arm.n)), 30)
        reached = (np.linalg.norm(tip.position(poses) - goals, axis=1) < _MISSED) & (tip.tilt(poses) < _MOST_TILT)
        room = self.checker.margin / 2
        return poses, np.array([ok and self.checker.clearance(q) > room for ok, q in zip(reached, poses, strict=True)])

    def _approach(self, place: Array, radius: float) -> Trajectory:
        """Choose the fingertip's posture. Return the motion that closes the hand and lowers it beside the object."""
        arm, tip, checker = self.arm, self.fingertip, self.checker
        guesses = np.vstack([self.start, arm.home, self.envelope.sample(np.random.default_rng(0), _GUESSES)])
        middles, usable = self._reaching(np.tile(place, (len(guesses), 1)), guesses)
        awkward = tip.tilt(middles) + 0.1 * np.linalg.norm((middles - arm.home) / arm.unit, axis=1)
        angles = np.arange(_SIDES) * 2 * np.pi / _SIDES
        sides = place + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        sides = sides[np.linalg.norm(sides - tip.position(self.start)[:2], axis=1).argsort()]
        rrt, pacer = RrtConnect(arm, self.envelope, checker), Pacer(arm, self.envelope, checker, self.step)
        others = [name for name in self.may_touch if name != self.object]
        for middle in middles[usable][awkward[usable].argsort()][:3]:
            tip.posture = middle
            checker.allow(others)
            ways = [self._reaching(sides, middle, lift) for lift in np.linspace(self.rise, 0, 4)]
            for descent in np.stack([poses for poses, _ in ways], axis=1)[np.all([ok for _, ok in ways], axis=0)]:
                checker.allow(self.options.may_touch)
                if path := rrt.path(self.start, [descent[0]]):
                    travel, drive = pacer.along(path, pacer.pace(None)), arm.robot.fingers and arm.robot.fingers.drive
                    checker.allow(self.may_touch)
                    closing = _CLOSING * (1 - arm.robot.grip) * drive.travel / drive.top_speed if drive else 0.0
                    still = [
                        np.tile(q, (1 + round(wait / self.step), 1))
                        for q, wait in ((self.start, closing), (descent[-1], _SETTLING))
                    ]
                    lowering = pacer.along(list(descent), pacer.pace(None))
                    return Trajectory.through(np.vstack([still[0], travel, lowering, still[1]]), self.step)
            checker.allow(self.may_touch)
        raise InputError(
            f"The hand cannot come down beside {self.object!r} at ({place[0]:.3g}, {place[1]:.3g}) m. "
            "Put it nearer, or on a higher table, or clear its surroundings."
        )

    def _posts(self, place: Array, gap: float) -> Array:
        """Return places (2 * _POSTS,) that fence in where the fingertip can go. Refuses a way that leaves that."""
        low, high = np.minimum(place, self.target) - _ROOM - gap, np.maximum(place, self.target) + _ROOM + gap
        grid = np.stack(np.meshgrid(*(np.arange(*ends, _CELL) for ends in zip(low, high, strict=True))), axis=-1)
        free = self._reaching(grid.reshape(-1, 2), self.fingertip.posture)[1].reshape(grid.shape[:2])
        way = self.target - place
        behind = np.linspace(place, self.target, 12) - gap * way / (np.linalg.norm(way) or 1.0)
        if (
            np.linalg.norm(way) > self.tolerance
            and not self._reaching(behind[[0, -1]], self.fingertip.posture)[1].all()
        ):
            raise InputError(
                f"The hand cannot get behind {self.object!r} both where it is and at task.to: that is out of reach, or "
                "something is in the way. Choose another place."
            )
        padded = np.pad(free, 1)
        border = grid[~free & (padded[2:, 1:-1] | padded[:-2, 1:-1] | padded[1:-1, 2:] | padded[1:-1, :-2])]
        nearness = np.linalg.norm(border[:, None] - behind, axis=2).min(axis=1)
        return np.vstack([border[nearness.argsort()], np.full((_POSTS, 2), 1e3)])[:_POSTS].ravel()

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_m` is the object's level distance from `target` at the end: on a real arm, as a camera last told."""
        metrics = super().metrics(history) | {"error_m": None, "arrival_s": None, "target": self.target.tolist()}
        path = history.objects[self.object]
        if np.isfinite(path[-1, 0]) and (history.simulated or (path != path[0]).any()):
            errors = np.linalg.norm(path[:, :2] - self.target, axis=1)
            metrics["arrival_s"] = history.arrival(errors, self.tolerance)
            # One that slides through the target has not arrived. A camera may tell of it only at the very end.
            arrived = errors[history.last(HELD_SECONDS * history.simulated)].max() <= self.tolerance
            upright = abs(path[-1, 2] - self.markers[0, 2]) <= self.tolerance  # neither toppled, lifted nor fallen off
            metrics["error_m"] = float(errors[-1])
            metrics["reached"] = bool(arrived and upright and not metrics["collisions"])
        return metrics
