"""Collision shapes as a smooth function for optimisers: a few spheres on each link, against the scene and each other.

The scene is a parameter, so one kernel serves any obstacles. Each link sees only the few that are nearest to it, each
as a rounded box. That is a rough fit: use it to steer a plan, and `CollisionChecker` to check one.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.equations import link_poses
from armloop.dynamics.compiler.tree import WORLD, Tree
from armloop.dynamics.contacts import scene_bodies
from armloop.dynamics.obstacles import CORNERS, geom_solid, is_solid, solid_of
from armloop.dynamics.robot import FLOOR, PREFIX
from armloop.dynamics.scene_spec import Obstacle
from armloop.dynamics.transforms import rotation_of
from armloop.planning.geometry.shapes import Convex

# The depth is evaluated at every step of every rollout, so its size is capped. The caps were chosen by trial.
_SPHERES_A_LINK, _BOXES_A_LINK, _MOST_SELF_PAIRS = 3, 2, 40
# Points on a shape, as shares of its bounding box: between those of a box and of an ellipsoid.
_OUTLINE = np.vstack([np.eye(3), -np.eye(3), 0.65 * CORNERS])
_FAR = 1e3  # m
_NO_BOX = np.r_[np.eye(3).ravel(), np.zeros(6), -_FAR]  # its axes as rows, its centre along them, half edges, rounding


@dataclass(frozen=True)
class Penetration:
    """An arm's spheres. It is plain data, and the same in any scene.

    Attributes:
        links, centres, radii: Each sphere's link, its centre in that link, and its radius; m.
        pairs: The spheres that may meet, (2, count).
        boxes: How many parts of the scene each link sees at once.
    """

    tree: Tree
    links: Array
    centres: Array
    radii: Array
    pairs: Array
    boxes: int

    @classmethod
    def of(cls, arm: Arm, poses: Array, boxes: int = _BOXES_A_LINK) -> "Penetration":
        """Fit spheres to an arm. Those that meet in none of `poses` (samples, n) are not paired."""
        links, centres, radii = _spheres(arm)
        seen = _locate(arm.tree, links, centres, np.vstack([arm.home, poses]))
        touches = np.linalg.norm(seen[:, :, None] - seen[:, None], axis=3) < radii[:, None] + radii
        parents = np.array([WORLD - 1 if link == WORLD else arm.tree.links[link].parent for link in links])
        apart = (links[:, None] < links) & (links[:, None] != parents)
        # Spheres that overlap at home, or in much of the workspace, do so only because they fit badly.
        often = touches.mean(axis=0) * (apart & ~touches[0] & (touches.mean(axis=0) < 0.4))
        likeliest = np.argsort(-often, axis=None, kind="stable")[: min(_MOST_SELF_PAIRS, np.count_nonzero(often))]
        return cls(arm.mechanism.tree, links, centres, radii, np.array(np.unravel_index(likeliest, often.shape)), boxes)

    @property
    def size(self) -> int:
        """The length of a `scene`."""
        return len(self.links) + len(self._moving) * self.boxes * len(_NO_BOX)

    @property
    def _moving(self) -> list[int]:
        return sorted(set(self.links.tolist()) - {WORLD})

    def overhangs(self, arm: Arm) -> Array:
        """Return for each sphere how far its link's exact shapes stick out of that link's spheres; m."""
        model, overhangs = arm.robot.model, np.zeros(len(self.links))
        for geom in _own_geoms(arm)[0]:
            body = arm.tree.bodies[model.geom_bodyid[geom]]
            if body.link != WORLD:
                shape, own = Convex.of(geom_solid(model, geom, np.zeros(3), arm.size)), self.links == body.link
                points = body.origin + (shape.origin + shape.points @ shape.rotation.T) @ body.rotation.T
                outside = (np.linalg.norm(points[:, None] - self.centres[own], axis=2) - self.radii[own]).min(axis=1)
                overhangs[own] = overhangs[own].clip(min=outside.max() + shape.ball + shape.ellipsoid.max())
        return overhangs

    def depth(self, q: Any, scene: Any) -> Any:
        """On symbols: how deep the arm is within the margin of the scene, and within itself; m, (2,)."""
        if not len(self.links):
            return ca.SX.zeros(2)
        frames, scene = link_poses(self.tree, q), ca.SX(scene)
        places = zip(self.links, self.centres, strict=True)
        points = ca.horzcat(*[frames[link][0] + frames[link][1] @ centre for link, centre in places])
        total = ca.sum2(ca.fmax(scene[: len(self.links)].T - points[2, :], 0))
        boxes = (scene[first : first + len(_NO_BOX)] for first in range(len(self.links), self.size, len(_NO_BOX)))
        for link in self._moving:
            for box in itertools.islice(boxes, self.boxes):
                for sphere in np.flatnonzero(self.links == link).tolist():
                    beyond = ca.fabs(box[:9].reshape((3, 3)).T @ points[:, sphere] - box[9:12]) - box[12:15]
                    distance = ca.sqrt(ca.sumsqr(ca.fmax(beyond, 0)) + 1e-12) + ca.fmin(ca.mmax(beyond), 0)
                    total += ca.fmax(self.radii[sphere] + box[15] - distance, 0)
        first, second = self.pairs.tolist()
        reach = ca.DM(self.radii[first] + self.radii[second]).T
        squared = ca.sum1((points[:, first] - points[:, second]) ** 2)
        return ca.vertcat(total, ca.sum2(ca.fmax(reach / 2 - squared * (0.5 / reach), 0)) if first else 0)

    def scene(
        self, arm: Arm, poses: Array, margin: float, may_touch: Sequence[str] = (), room: float | None = None
    ) -> Array:
        """Return the `scene` of `depth` for each of `poses` (count, n), as (count, size).

        It holds wherever each link has the same nearest `boxes` as in that pose; with no more than those, everywhere.
        `margin` (m) is added round all but the parts that the arm `may_touch`. With `room` (m), parts shrink for each
        link as far as it takes to leave the first pose that much.
        """
        floor, boxes = surroundings(arm, may_touch)
        boxes[:, 15] += margin
        return self.among(arm, poses, floor + margin, boxes, room=room)

    def among(
        self,
        arm: Arm,
        poses: Array,
        floor: float,
        boxes: Array,
        shifts: Array | None = None,
        wider: Array | None = None,
        room: float | None = None,
    ) -> Array:
        """As `scene`, for a floor and `boxes` with their margins.

        `shifts` (count, boxes, 3) moves them, by pose. `wider` (spheres, boxes) adds to their margins, by link.
        """
        wider = np.zeros((len(self.links), len(boxes))) if wider is None else wider
        # What a sphere cannot get away from says nothing.
        anywhere = np.random.default_rng(0).uniform(-np.pi, np.pi, (32, arm.n)).clip(arm.limits.low, arm.limits.high)
        points = _locate(self.tree, self.links, self.centres, np.vstack([poses, anywhere]))
        lowest = floor + self.radii
        lowest[points[len(poses) :, :, 2].max(axis=0) <= lowest] = -_FAR
        room = -np.inf if room is None else room
        lowest = np.minimum(lowest, points[0, :, 2] - room)
        placed = np.tile(boxes, (len(points), 1, 1))
        if shifts is not None:
            placed[: len(poses), :, 9:12] += np.matvec(boxes[:, :9].reshape(-1, 3, 3), shifts)
        along = (points @ boxes[:, :9].reshape(-1, 3).T).reshape(*points.shape[:2], len(boxes), 3)
        beyond = np.abs(along - placed[:, None, :, 9:12])
        beyond -= boxes[:, 12:15]
        gaps = np.linalg.norm(beyond.clip(min=0), axis=3) + beyond.max(axis=3).clip(max=0) - boxes[:, 15]
        gaps -= self.radii[:, None] + wider
        columns, each = [np.tile(lowest, (len(poses), 1))], np.arange(len(poses))[:, None]
        none, far = np.tile(_NO_BOX, (len(poses), self.boxes, 1)), np.full((len(poses), self.boxes), _FAR)
        for link in self._moving:
            own = gaps[:, self.links == link]
            counted = (own[len(poses) :].max(axis=0) > 0).all(axis=0)
            counted |= shifts is not None and shifts.any(axis=(0, 2))
            choices = np.hstack([placed[: len(poses), counted], none])
            shrinking = np.minimum(own[0].min(axis=0) - room, 0.0)
            choices[:, : counted.sum(), 15] += (wider[self.links == link][0] + shrinking)[counted]
            nearest = np.argsort(np.hstack([own[: len(poses), :, counted].min(axis=1), far]), kind="stable")
            columns.append(choices[each, nearest[:, : self.boxes]].reshape(len(poses), -1))
        return np.hstack(columns)


def _locate(tree: Tree, links: Array, centres: Array, poses: Array) -> Array:
    """Return the spheres' centres in the world, (poses, spheres, 3). Unlike `link_poses`, it traces nothing."""
    frames = np.tile(np.eye(4), (len(tree.links) + 1, len(poses), 1, 1))  # the last is the world's
    for index, link in enumerate(tree.links):
        moved, place, motion = link.multiplier * poses[:, link.joint] + link.offset, np.eye(4), frames[index]
        place[:3, :3], place[:3, 3] = link.rotation, link.origin
        if link.slides:
            motion[:, 2, 3] = moved
        else:
            motion[:, 0, 0] = motion[:, 1, 1] = np.cos(moved)
            motion[:, 1, 0], motion[:, 0, 1] = np.sin(moved), -np.sin(moved)
        frames[index] = frames[link.parent] @ place @ motion
    return (np.matvec(frames[links, :, :3, :3], centres[:, None]) + frames[links, :, :3, 3]).swapaxes(0, 1)


def _own_geoms(arm: Arm) -> tuple[list[int], list[int]]:
    """Return the collision geoms of the arm with its base, and all the others."""
    model, bodies = arm.robot.model, arm.robot.model.geom_bodyid
    root = model.body_rootid[model.dof_bodyid[arm.robot.dofs[0]]]
    solid = np.flatnonzero(is_solid(model)).tolist()
    moving = {body for body, place in arm.tree.bodies.items() if place.link != WORLD}
    own = [geom for geom in solid if bodies[geom] in moving or model.body_rootid[bodies[geom]] == root]
    return [geom for geom in own if bodies[geom] in arm.tree.bodies], sorted(set(solid) - set(own))


def surroundings(arm: Arm, may_touch: Sequence[str]) -> tuple[float, Array]:
    """Return the floor's height, and a rounded box round each other part of the scene."""
    model, data = arm.robot.model, mujoco.MjData(arm.robot.model)
    mujoco.mj_kinematics(model, data)
    allowed, floor, boxes = scene_bodies(arm.robot, may_touch), -_FAR, []
    for geom in (geom for geom in _own_geoms(arm)[1] if model.geom_bodyid[geom] not in allowed):
        middle, half = model.geom_aabb[geom].reshape(2, 3)
        if model.geom(geom).name == PREFIX + FLOOR:
            floor = data.geom_xpos[geom, 2]
            continue
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE:
            middle, half = np.array([0, 0, -10 * arm.size]), np.array([_FAR, _FAR, 10 * arm.size])
        boxes.append(
            _box(model.geom_type[geom], data.geom_xmat[geom].reshape(3, 3), data.geom_xpos[geom], middle, half)
        )
    return floor, np.reshape(boxes, (-1, len(_NO_BOX)))


def boxes_round(obstacles: Sequence[Obstacle]) -> Array:
    """Return a rounded box round each obstacle, as `surroundings` does."""
    boxes = []
    for obstacle in obstacles:
        solid, radius = solid_of(obstacle), obstacle.radius
        half = np.array([radius, radius, solid.size[1] or radius]) if radius else solid.size
        corners = np.array([-half, half]) if solid.vertices is None else solid.vertices
        low, high = corners.min(axis=0), corners.max(axis=0)
        boxes.append(_box(solid.kind, solid.rotation, solid.origin, (low + high) / 2, (high - low) / 2))
    return np.reshape(boxes, (-1, len(_NO_BOX)))


def _box(kind: int, rotation: Array, origin: Array, middle: Array, half: Array) -> Array:
    """Return the rounded box round a shape, given the `middle` and `half` edges of its bounds in its own frame."""
    kinds, rounding = mujoco.mjtGeom, 0.0
    if kind in (kinds.mjGEOM_SPHERE, kinds.mjGEOM_CAPSULE):
        half, rounding = half - half[0], half[0]
    elif kind == kinds.mjGEOM_CYLINDER and half[2] > 2 * half[0]:
        half, rounding = half * [0, 0, 1], half[0]
    return np.concatenate([rotation.T.ravel(), rotation.T @ origin + middle, half, [rounding]])


def _spheres(arm: Arm) -> tuple[Array, Array, Array]:
    """Return each sphere's link, its centre in that link, and its radius."""
    model, clouds = arm.robot.model, dict[int, list[Array]]()
    for geom in _own_geoms(arm)[0]:
        body, box = arm.tree.bodies[model.geom_bodyid[geom]], model.geom_aabb[geom]
        points = model.geom_pos[geom] + (box[:3] + _OUTLINE * box[3:]) @ rotation_of(model.geom_quat[geom]).T
        clouds.setdefault(body.link, []).append(body.origin + points @ body.rotation.T)
    links, centres, radii = [], [], []
    for link, cloud in sorted(clouds.items()):
        points = np.vstack(cloud)
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        axis = np.linalg.svd(points - middle, full_matrices=False)[2][0]
        along = (points - middle) @ axis
        radius = np.percentile(np.linalg.norm(points - middle - np.outer(along, axis), axis=1), 90)
        count = int(np.clip(round(np.ptp(along) / (2 * radius + 1e-9) + 0.3), 1, _SPHERES_A_LINK))
        first, last = (along.min() + radius, along.max() - radius) if count > 1 else (along.mean(), 0)
        links += [link] * count
        radii += [radius] * count
        centres += [middle + axis * place for place in np.linspace(first, last, count)]
    return np.array(links, dtype=int), np.reshape(centres, (-1, 3)), np.array(radii)
