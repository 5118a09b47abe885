"""Paths in joint space that keep clear of the scene and the arm itself, and that the motors can hold throughout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.planning.validation import torque_shortfall

_EXTENSION = 0.4  # rad that a tree grows by at once; longer edges fail more often in clutter. Chosen by trial
_CLEARANCE_SHARES = 0.5, 0.1  # of the clearance at a path's ends, kept all along it: the second is for narrow passages


@dataclass(frozen=True)
class RrtConnect:
    """Finds paths by RRT-Connect (Kuffner and LaValle, 2000). It is seeded, so its answers are the same every time.

    Attributes:
        resolution: The farthest that a joint moves between two checked poses, rad. At the default, one joint moves
            the tool by little more than the checker's margin.
    """

    arm: Arm
    envelope: Envelope
    checker: CollisionChecker
    resolution: float = 0.025

    def segment(self, start: Array, end: Array) -> Array:
        """Return the poses (count, n) that are checked on the straight line from `start` to `end`."""
        return np.linspace(start, end, 2 + int(np.abs((end - start) / self.envelope.unit).max() / self.resolution))

    def is_free(self, start: Array, end: Array, clearance: float) -> bool:
        """Return whether the straight line between two poses can be held, and keeps more than `clearance` (m)."""
        poses = self.segment(start, end)[1:]
        return bool((torque_shortfall(self.arm, poses) <= 0).all()) and self.checker.all_clear(poses, clearance)

    def path(self, start: Array, goals: Sequence[Array], attempts: int = 1500) -> list[Array] | None:
        """Return the waypoints of a path to one of `goals`, the earlier the better, or None if none is found."""
        at_ends = [min(self.checker.clearance(start), self.checker.clearance(goal)) for goal in goals]
        for goal, clearance in zip(goals, at_ends, strict=True):
            if self.is_free(start, goal, _CLEARANCE_SHARES[0] * clearance):
                return [start, goal]
        for share in _CLEARANCE_SHARES if goals else ():
            if waypoints := self._search(start, goals, share * max(at_ends), attempts):
                return self._shortcut(waypoints, share * max(at_ends))
        return None

    def _search(self, start: Array, goals: Sequence[Array], clearance: float, attempts: int) -> list[Array] | None:
        """Grow a tree from the start and one from the goals, each in turn, until they meet."""
        trees, parents = ([start], list(goals)), ([-1], [-1] * len(goals))
        unit, powered = self.envelope.unit, self.arm.limits.torque > 0

        def extend(side: int, aim: Array, edges: int) -> int:
            """Extend a tree toward `aim` by up to `edges`; return the last node added, or -1."""
            tree, added = trees[side], -1
            node = int(np.linalg.norm((np.array(tree) - aim) / unit, axis=1).argmin())
            for _ in range(edges):
                distance = np.linalg.norm((aim - tree[node]) / unit)
                pose = aim if distance <= _EXTENSION else tree[node] + (aim - tree[node]) * _EXTENSION / distance
                if not self.is_free(tree[node], pose, clearance):
                    break
                tree.append(pose)
                parents[side].append(node)
                node = added = len(tree) - 1
                if pose is aim:
                    break
            return added

        def to_root(side: int, node: int) -> list[Array]:
            return [] if node < 0 else [trees[side][node], *to_root(side, parents[side][node])]

        for attempt, aim in enumerate(self.envelope.sample(np.random.default_rng(0), attempts)):
            side = attempt % 2
            node = extend(side, np.where(powered, aim, start), 2)
            met = extend(1 - side, trees[side][node], 50) if node >= 0 else -1
            if met >= 0 and trees[1 - side][met] is trees[side][node]:
                ends = (node, met) if side == 0 else (met, node)
                return to_root(0, ends[0])[::-1] + to_root(1, ends[1])[1:]
        return None

    def _shortcut(self, waypoints: list[Array], clearance: float) -> list[Array]:
        """Go from each waypoint straight to the farthest one that can be reached."""
        kept, here = [waypoints[0]], 0
        while here < len(waypoints) - 1:
            farthest = range(len(waypoints) - 1, here + 1, -1)
            here = next((k for k in farthest if self.is_free(waypoints[here], waypoints[k], clearance)), here + 1)
            kept.append(waypoints[here])
        return kept
