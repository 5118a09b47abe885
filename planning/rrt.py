"""Routes between poses that keep clear of the scene and the arm itself, and how fast the arm can take them."""

import itertools
from collections.abc import Sequence

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker

_CHECK_EVERY = 0.025  # rad
_BRANCH = 0.4  # rad
_HOLDING_SHARE = 0.95


class RrtConnect(CollisionChecker):
    """Checks poses and finds routes on MuJoCo's own collision shapes. Its answers are the same every time."""

    def __init__(self, arm: Arm, envelope: Envelope) -> None:
        super().__init__(arm)
        self._envelope = envelope

    def shortfall(self, q: Array) -> Array:
        """Return the torque that each motor lacks to hold `q` (..., n), with a little to spare; 0 or less if none."""
        limit = self._arm.limits.torque
        return np.where(limit > 0, np.abs(self._arm.holding_torque(q)) - _HOLDING_SHARE * limit, 0.0)

    def line(self, start: Array, end: Array) -> Array:
        """Return closely spaced poses from `start` to `end`."""
        return np.linspace(start, end, 2 + int(np.abs((end - start) / self._envelope.unit).max() / _CHECK_EVERY))

    def is_open(self, start: Array, end: Array, gap: float) -> bool:
        """Return whether the straight line between two poses can be held, and keeps more than `gap` (m) clear."""
        poses = self.line(start, end)[1:]
        coarse_first = itertools.chain(poses[::-8], poses)
        return bool((self.shortfall(poses) <= 0).all()) and all(self.clearance(q) > gap for q in coarse_first)

    def route(self, start: Array, goals: Sequence[Array], attempts: int = 1500) -> list[Array] | None:
        """Return the corners of a route to one of `goals`, the earlier the better, or None if none is found."""
        room = [min(self.clearance(start), self.clearance(goal)) for goal in goals]
        for goal, gap in zip(goals, room, strict=True):
            if self.is_open(start, goal, 0.5 * gap):
                return [start, goal]
        for share in (0.5, 0.1) if room and attempts else ():
            if corners := self._search(start, goals, share * max(room), attempts):
                return self._shortened(corners, share * max(room))
        return None

    def _search(self, start: Array, goals: Sequence[Array], gap: float, attempts: int) -> list[Array] | None:
        """RRT-Connect (Kuffner and LaValle, 2000): a tree from the start and one from the goals grow together."""
        trees, parents = ([start], list(goals)), ([-1], [-1] * len(goals))
        unit, powered = self._envelope.unit, self._arm.limits.torque > 0

        def grow(side: int, aim: Array, branches: int) -> int:
            """Extend a tree toward `aim`; return the last node added, or -1."""
            tree, added = trees[side], -1
            node = int(np.linalg.norm((np.array(tree) - aim) / unit, axis=1).argmin())
            for _ in range(branches):
                distance = np.linalg.norm((aim - tree[node]) / unit)
                pose = aim if distance <= _BRANCH else tree[node] + (aim - tree[node]) * _BRANCH / distance
                if not self.is_open(tree[node], pose, gap):
                    break
                tree.append(pose)
                parents[side].append(node)
                node = added = len(tree) - 1
                if pose is aim:
                    break
            return added

        def branch(side: int, node: int) -> list[Array]:
            return [] if node < 0 else [trees[side][node], *branch(side, parents[side][node])]

        for attempt, aim in enumerate(self._envelope.sample(np.random.default_rng(0), attempts)):
            side = attempt % 2
            node = grow(side, np.where(powered, aim, start), 2)
            met = grow(1 - side, trees[side][node], 50) if node >= 0 else -1
            if met >= 0 and trees[1 - side][met] is trees[side][node]:
                ends = (node, met) if side == 0 else (met, node)
                return branch(0, ends[0])[::-1] + branch(1, ends[1])[1:]
        return None

    def _shortened(self, corners: list[Array], gap: float) -> list[Array]:
        kept, here = [corners[0]], 0
        while here < len(corners) - 1:
            farthest = range(len(corners) - 1, here + 1, -1)
            here = next((k for k in farthest if self.is_open(corners[here], corners[k], gap)), here + 1)
            kept.append(corners[here])
        return kept

    def least_times(self, corners: Sequence[Array]) -> Array:
        """Return how long each leg needs (s), from rest to rest, to stay well within speed, braking and torque."""
        arm, envelope, times = self._arm, self._envelope, []
        share, rate, acceleration = _quintic(np.linspace(0, 1, 21)[:, None])
        for start, end in itertools.pairwise(corners):
            q, span = start + share * (end - start), end - start
            time = max(
                0.2, (2.5 * np.abs(span) / envelope.speed).max(), np.sqrt(8 * np.abs(span) / envelope.braking).max()
            )
            allowed = np.where(
                arm.limits.torque > 0, 0.8 * arm.limits.torque + 0.2 * np.abs(arm.holding_torque(q)), np.inf
            )
            for _ in range(15):
                if (
                    np.abs(arm.inverse_dynamics(q, rate * span / time, acceleration * span / time**2)) <= allowed
                ).all():
                    break
                time *= 1.15
            times.append(time)
        return np.array(times)


def _quintic(phase: Array) -> tuple[Array, Array, Array]:
    """Return the share of a move that is done at `phase` (0 to 1), and its first two derivatives."""
    rest = 1 - phase
    return phase**3 * (10 - 15 * phase + 6 * phase**2), 30 * (phase * rest) ** 2, 60 * phase * rest * (rest - phase)


def minimum_jerk(corners: Sequence[Array], legs: Array, times: Array) -> Array:
    """Return the poses at `times` (s) of a motion that stops at each corner and takes `legs` seconds between them."""
    phases = np.clip((times[:, None] - (np.cumsum(legs) - legs)) / legs, 0, 1)
    return corners[0] + _quintic(phases)[0] @ np.diff(corners, axis=0)
