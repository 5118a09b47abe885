"""How near the arm comes to a collision, at a pose or all along a motion, by the exact shapes of MuJoCo's model."""

import copy
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.contacts import scene_bodies, scene_parts
from armloop.dynamics.objects import UNKNOWN, loose_bodies, object_poses
from armloop.dynamics.obstacles import solid_of
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning.geometry.loose import carrying, hull_of, put, read_objects
from armloop.planning.geometry.neighbours import with_neighbours
from armloop.planning.geometry.shapes import Convex
from armloop.planning.geometry.sweep import EXCUSES, excuse_all, first_blocked, measure
from armloop.planning.geometry.tables import ArmShapes, partners_of, read_shapes, with_fixed, with_partners
from armloop.planning.openings import MovingFingers, stretch_of

MARGIN = 0.02
"""The clearance that counts as enough, as a share of the arm's length: a few times the usual error in tracking."""

_read: weakref.WeakKeyDictionary[Arm, tuple[ArmShapes, MovingFingers]] = weakref.WeakKeyDictionary()


class CollisionChecker:
    """Measures the clearance between the arm and the scene, and between its own links. Use it from one thread.

    Loose objects count where `set_objects` has them, and at first where the model does.

    Args:
        sinking: How deep an object in the hand may be in anything while it may be touched, m. Otherwise it keeps clear.

    Attributes:
        margin: The clearance that counts as enough, m.
        tables: For compiled loops that call `geometry.sweep`.
    """

    def __init__(self, arm: Arm, margin: float = MARGIN, sinking: float | None = None) -> None:
        self.arm, self.margin, self._sinking = arm, margin * arm.size, sinking
        if arm not in _read:
            shapes = read_shapes(arm)
            shapes = shapes._replace(tables=with_neighbours(arm, shapes, MARGIN * arm.size / 2))
            _read[arm] = shapes, MovingFingers(arm, shapes.tables)
        (self._bare, self._fingers), self._objects = _read[arm], read_objects(arm.robot)
        self._stretch = stretch_of(arm.robot.grip)
        self._hulls = {name: hull_of(parts) for name, parts in self._objects.items() if parts}
        self._allowed: Sequence[str] = ()
        self._held: str | None = None
        self._poses = object_poses(arm.robot)
        self.set_obstacles(arm.robot.scene.obstacles)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the scene's obstacles. What may be touched stays so, by its name."""
        bare, parts, spare = self._bare, scene_parts(self.arm.robot), self.arm.robot.model.nbody
        numbered = {f"obstacle {i}": parts.get(f"obstacle {i}", spare + i) for i in range(1, len(obstacles) + 1)}
        self._parts = {name: body for name, body in parts.items() if not name.startswith("obstacle ")} | numbered
        self._parts |= loose_bodies(self.arm.robot.model)
        added = [(name, convex) for name, convexes in self._objects.items() for convex in convexes]
        self._obstacles = [Convex.of(solid_of(obstacle)) for obstacle in obstacles]
        added += zip(numbered, self._obstacles, strict=True)
        self._empty_handed = with_fixed(bare.tables, [each[1] for each in added], [self._parts[n] for n, _ in added])
        self._names = [*bare.names, *(name for name, _ in added)]
        self._first = {name: self._names.index(name, len(bare.names)) for name in self._hulls}
        self._partners, self._bodies = partners_of(self._empty_handed), self._empty_handed.shapes["body"].tolist()
        self._allowed = [name for name in self._allowed if name in self._parts]
        poses, self._poses, self.tables = self._poses, {}, self._empty_handed
        self.set_objects(poses, self._held)
        self._pair_up()

    def shift_obstacles(self, shifts: Array) -> None:
        """Put each obstacle this far (count, 3) from where it was set; m. A tick may call it."""
        first = len(self._bodies) - len(self._obstacles)
        for index, (convex, shift) in enumerate(zip(self._obstacles, shifts, strict=True), first):
            put(self._empty_handed, index, [convex], np.r_[shift, 1.0, 0, 0, 0])

    def set_objects(self, poses: Mapping[str, Array], held: str | None = None, within: float = 0.0) -> None:
        """Put loose objects at these poses (7,), unless they are there already to `within` (m, or of a quaternion).

        The pose of the one that is `held` is in the tool's frame, and it moves with the arm.
        """
        changed, self._held = held != self._held, held
        for name, first in self._first.items():
            pose, before = poses.get(name, UNKNOWN), self._poses.get(name)
            if changed or before is None or not (pose is before or np.abs(pose - before).max() <= within):
                put(self._empty_handed, first, self._objects[name], UNKNOWN if name == held else pose)
                self._poses, changed = self._poses | {name: pose}, changed or name == held
        if changed:
            self._pair_up()

    def set_grip(self, grip: float) -> None:
        """Put the gripper's fingers at this grip, from 0 (open) to 1. A tick may call it."""
        if (stretch := stretch_of(grip)) != self._stretch:
            self._stretch = stretch
            self._pair_up()

    def while_grasping(self) -> Iterator[Self]:
        """Yield checkers with the fingers at a few openings, if there is an object that the arm may touch."""
        if self.arm.robot.fingers and not self._hulls.keys().isdisjoint(self._allowed):
            for grip in (0.0, 0.25, 0.5, 0.75, 1.0):
                other = copy.copy(self)
                other.set_grip(grip)
                other.tables = replace(other.tables, ends=other.tables.ends.copy(), work=other.tables.work.copy())
                other.tables.work[EXCUSES] = 0
                yield other

    def allow(self, names: Sequence[str]) -> None:
        """Ignore these parts of the scene, in place of those that were named before."""
        self.bodies(names)
        self._allowed = tuple(names)
        self._pair_up()

    def _pair_up(self) -> None:
        """Make `tables` for what may be touched, and for what is in the hand."""
        tables = self._fingers.within(self._empty_handed, self._stretch)
        partners, held = self._partners.copy(), self._held
        if self._hulls:
            place, links, hand = len(partners) - 1, np.array(self._bare.links), self.arm.tree.tool.link
            partners[place] = held in self._hulls
            partners[place, : len(links)] &= (links != hand) & (links != self.arm.tree.links[hand].parent) | (links < 0)
            tables.pairs["keep"][place] = -self._sinking if self._sinking and held in self._allowed else np.inf
            if held in self._hulls:
                tables = carrying(tables, self._hulls[held], self._poses[held], self._parts[held])
                self._names = [*self._names[:place], held, *self._names[place + 1 :]]
        self.tables = with_partners(tables, partners & ~np.isin(self._bodies, self.bodies(self._allowed)))

    def bodies(self, names: Sequence[str]) -> list[int]:
        """Return the bodies that these parts of the scene are, among the present obstacles."""
        return scene_bodies(self.arm.robot, names, self._parts)

    def is_near(self, q: Array, bodies: Sequence[int]) -> bool:
        """Return whether the arm at `q` is within `margin` of one of these bodies, or holds one that near anything."""
        owners = self.tables.shapes["body"]
        pairs = measure(self.tables, q, self.margin)
        return any(owners[int(a)] in bodies or owners[int(b)] in bodies for a, b, _, _ in pairs)

    def clearance(self, q: Array) -> float:
        """Return the least distance at `q`, up to `margin`; m. Parts close at home count only if they touch."""
        return min(self._clearances(q), default=(self.margin,))[0]

    def collision(self, q: Array, obstacles_only: bool = False, within: float = 0.0) -> str | None:
        """Return the worst collision at `q` in words, or None if there is none. Parts `within` (m) count as one."""
        first_obstacle = len(self._bare.names) + sum(map(len, self._objects.values()))
        found = [each for each in self._clearances(q) if each[2] >= obstacles_only * first_obstacle]
        clearance, a, b = min(found, default=(np.inf, 0, 0))
        return f"{self._names[a]!r} touches {self._names[b]!r}" if clearance <= within else None

    def all_clear(self, poses: Array, clearance: float = 0.0) -> bool:
        """Return whether each of `poses` (count, n) keeps more than `clearance` (m). What lies between is not tried."""
        return first_blocked(self.tables, poses, clearance, joined=False) < 0

    def first_blocked(self, poses: Array, clearance: float = 0.0) -> int:
        """Return the first of `poses` (count, n) whose line to the next comes within `clearance` (m), or -1.

        Between poses that are far apart, the clearance is kept only roughly. But nothing touches anywhere.
        """
        return first_blocked(self.tables, poses, clearance)

    def tolerating(self, ends: Iterable[Array], unit: Any = None, share: float = 0.5) -> Self:
        """Return a checker for paths between `ends`, at which the arm may be near something, or lie on it.

        Near an end, parts that are close there need keep only `share` of their distance. Those that overlap must part
        as the arm leaves it, by joint distances in `unit` (n,). All other parts count as before.
        """
        other, tables = copy.copy(self), self.tables
        motion = tables.motion if unit is None else np.vstack([tables.motion[:-1], unit])
        other.tables = replace(tables, motion=motion, ends=tables.ends.copy(), work=tables.work.copy())
        excuse_all(other.tables, list(ends), self.margin, share)
        return other

    def _clearances(self, q: Array) -> list[tuple[float, int, int]]:
        """Return the clearance that each pair of shapes leaves, if it is less than `margin`."""
        found = []
        for a, b, distance, limit in measure(self.tables, q, self.margin):
            if limit == self.tables.pairs[int(a), int(b)]["keep"] < np.inf:
                limit = 0.0
            if distance <= limit:
                found.append((distance - (limit if limit < np.inf else 0.0), int(a), int(b)))
        return found
