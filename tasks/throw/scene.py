"""The scene as a throw's costs see it: a parameter, so that adding or moving things compiles nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.dynamics.objects import loose_bodies
from armloop.dynamics.obstacles import upright_box
from armloop.planning.collision import MARGIN
from armloop.planning.penetration import Penetration, surroundings

_UNDER_FLIGHT = 4  # obstacles that the ball's flight is kept from; the exact check sees all
_TALLNESS = 0.25  # m nearer to the flight that each m of an obstacle's height counts as
_REACH = 1.3  # arm lengths from its first joint, beyond which a part is in the way of the ball only
_NOWHERE = -1e3  # m: the height of a box that fills an empty slot
_SLACK = 1.5  # times its radius, within which a ball is of the pads' middle whatever the grasp


class ThrowScene:
    """For a ball of this `radius` (m), which may stand for the scene's object `thrown`.

    The costs have room for a few parts, whatever the scene. Of more, they see those that matter most to the throw.

    Attributes:
        spheres: The arm's, and last the held ball's.
        crowded: There are more parts than a link sees at once, so `values` depends on the poses.
    """

    def __init__(self, arm: Arm, envelope: Envelope, start: Array, radius: float, thrown: str | None) -> None:
        obstacles, margin = arm.robot.scene.obstacles, 2.5 * MARGIN * arm.size
        self._upright = np.tile([0, 0, _NOWHERE, 0, 0, 0, 0], (max(len(obstacles), _UNDER_FLIGHT), 1))
        for box, obstacle in zip(self._upright, obstacles, strict=False):
            (centre, half), rounding = upright_box(obstacle), 0.0 if obstacle.height else obstacle.radius or 0.0
            box[:] = *centre, *(half - rounding), rounding
        floor, boxes = _within_reach(arm, thrown)
        boxes[:, 15] += margin
        spheres = Penetration.of(arm, envelope.sample(np.random.default_rng(0), 128))
        fingers, tool = arm.robot.fingers, arm.tree.tool
        middle = tool.shifted(fingers.pads(fingers.grip_at(2 * radius)).mean(axis=0)) if fingers else tool
        self.spheres = replace(
            spheres, links=np.r_[spheres.links, tool.link], centres=np.vstack([spheres.centres, middle.origin]),
            radii=np.r_[spheres.radii, _SLACK * radius],
        )  # fmt: skip
        self._arm, self._floor, self._boxes, self.crowded = arm, floor + margin, boxes, len(boxes) > spheres.boxes
        self._at_start = self._near(start[None])
        self._depths = ca.evalf(self.spheres.depth(ca.SX(start), self._at_start[0])).full().ravel()

    def _near(self, poses: Array) -> Array:
        rows = self.spheres.among(self._arm, poses, self._floor, self._boxes)
        rows[:, len(self.spheres.links) - 1] = _NOWHERE  # the floor has a cost of its own for the ball
        return rows

    def values(self, base: Array, target: Array, poses: Array | None = None) -> Array:
        """Return the parameter of `obstacles` and `depth` near each of `poses` (count, n), or else near the start.

        The ball flies from about `base` to `target`, (x, y) each. The result is (count, size).
        """
        centres, halves = self._upright[:, :3], self._upright[:, 3:6] + self._upright[:, 6:]
        beside = np.abs(np.linspace(base, target, 32)[:, None] - centres[:, :2]) - halves[:, :2]
        gaps, tops = np.linalg.norm(beside.clip(min=0), axis=2).min(axis=0), (centres + halves)[:, 2]
        under = self._upright[np.argsort(gaps - _TALLNESS * tops, kind="stable")[:_UNDER_FLIGHT]]
        near = self._at_start if poses is None else self._near(poses)
        return np.array([np.r_[under.ravel(), row, self._depths] for row in near])


def obstacles(values: Any) -> Iterator[tuple[Any, Any, Any]]:
    """On symbols: yield each obstacle as an upright box: its centre, its half edges and their rounding."""
    for first in range(0, 7 * _UNDER_FLIGHT, 7):
        yield values[first : first + 3], values[first + 3 : first + 6], values[first + 6]


def depth(spheres: Penetration, q: Any, values: Any) -> Any:
    """On symbols: how much deeper the arm is in the scene's margin, and in itself, than at the start; m, (2,)."""
    return spheres.depth(q, values[7 * _UNDER_FLIGHT : -2]) - values[-2:]


def _within_reach(arm: Arm, thrown: str | None) -> tuple[float, Array]:
    """Return the `surroundings` that the arm can get to, with one box round all loose objects but the one `thrown`."""

    def near(boxes: Array) -> Array:
        beyond = np.abs(boxes[:, :9].reshape(-1, 3, 3) @ arm.tree.links[0].origin - boxes[:, 9:12]) - boxes[:, 12:15]
        return boxes[np.linalg.norm(beyond.clip(min=0), axis=1) - boxes[:, 15] < _REACH * arm.size]

    floor, fixed = surroundings(arm, list(loose_bodies(arm.robot.model)))
    everything = surroundings(arm, [thrown] if thrown else [])[1]
    loose = near(everything[~(everything[:, None] == fixed).all(axis=2).any(axis=1)])
    if not len(loose):
        return floor, near(fixed)
    axes = loose[:, :9].reshape(-1, 3, 3).mT
    centres, halves = np.matvec(axes, loose[:, 9:12]), np.matvec(np.abs(axes), loose[:, 12:15]) + loose[:, 15:]
    low, high = (centres - halves).min(axis=0), (centres + halves).max(axis=0)
    return floor, np.vstack([near(fixed), np.r_[np.eye(3).ravel(), (low + high) / 2, (high - low) / 2, 0.0]])
