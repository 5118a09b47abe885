"""How near the arm comes to a collision, at a pose or all along a motion, by the exact shapes of MuJoCo's model."""

import copy
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.contacts import scene_bodies, scene_parts
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning.geometry.neighbours import with_neighbours
from armloop.planning.geometry.sweep import Tables, excuse_all, first_blocked, measure
from armloop.planning.geometry.tables import partners_of, read_shapes, with_obstacles, with_partners

MARGIN = 0.02
"""The clearance that counts as enough, as a share of the arm's length: a few times the usual error in tracking."""

_read: weakref.WeakKeyDictionary[Arm, tuple[Tables, list[str]]] = weakref.WeakKeyDictionary()


class CollisionChecker:
    """Measures the clearance between the arm and the scene, and between its own links. Use it from one thread.

    Attributes:
        margin: The clearance that counts as enough, m.
        tables: For compiled loops that call `geometry.sweep`.
    """

    def __init__(self, arm: Arm, margin: float = MARGIN) -> None:
        self.arm, self.margin = arm, margin * arm.size
        if arm not in _read:
            shapes = read_shapes(arm)
            _read[arm] = with_neighbours(arm, shapes, MARGIN * arm.size / 2), shapes.names
        self._bare = _read[arm]
        self._allowed: Sequence[str] = ()
        self.set_obstacles(arm.robot.scene.obstacles)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the scene's obstacles. What may be touched stays so, by its name."""
        (bare, names), parts = self._bare, scene_parts(self.arm.robot)
        spare = self.arm.robot.model.nbody
        numbered = {f"obstacle {i}": parts.get(f"obstacle {i}", spare + i) for i in range(1, len(obstacles) + 1)}
        self._parts = {name: body for name, body in parts.items() if not name.startswith("obstacle ")} | numbered
        self.tables, self._names = with_obstacles(bare, obstacles, list(numbered.values())), [*names, *numbered]
        self._partners, self._bodies = partners_of(self.tables), self.tables.shapes["body"].tolist()
        self.allow([name for name in self._allowed if name in self._parts])

    def allow(self, names: Sequence[str]) -> None:
        """Ignore these parts of the scene, in place of those that were named before."""
        allowed = np.isin(self._bodies, self.bodies(names))
        self.tables, self._allowed = with_partners(self.tables, self._partners & ~allowed), tuple(names)

    def bodies(self, names: Sequence[str]) -> list[int]:
        """Return the bodies that these parts of the scene are, among the present obstacles."""
        return scene_bodies(self.arm.robot, names, self._parts)

    def is_near(self, q: Array, bodies: Sequence[int]) -> bool:
        """Return whether the arm at `q` is within `margin` of one of these bodies."""
        return any(self._bodies[int(b)] in bodies for _, b, _, _ in measure(self.tables, q, self.margin))

    def clearance(self, q: Array) -> float:
        """Return the least distance at `q`, up to `margin`; m. Parts close at home count only if they touch."""
        return min(self._clearances(q), default=(self.margin,))[0]

    def collision(self, q: Array, obstacles_only: bool = False) -> str | None:
        """Return the worst collision at `q` in words, or None if there is none."""
        found = [each for each in self._clearances(q) if each[2] >= obstacles_only * len(self._bare[1])]
        clearance, a, b = min(found, default=(self.margin, 0, 0))
        return f"{self._names[a]!r} touches {self._names[b]!r}" if clearance <= 0 else None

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
