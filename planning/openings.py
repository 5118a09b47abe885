"""A gripper's fingers in the `Tables` of a sweep, at any opening. The arm's own tables have them open."""

from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.gripping import displacements
from armloop.planning.geometry.loose import hull_of
from armloop.planning.geometry.shapes import Convex
from armloop.planning.geometry.simd import LANES
from armloop.planning.geometry.sweep import Tables, measure

_STRETCHES = 16  # of the stroke. In each, a finger counts as all that it sweeps there
_OPEN = 0.005  # of the stroke: a few counts of an encoder


def stretch_of(grip: float) -> int:
    """Return which part of the stroke a grip is in, from 1; 0 is open."""
    return min(int(grip * _STRETCHES) + 1, _STRETCHES) if grip > _OPEN else 0


class MovingFingers:
    """Works out beforehand what the fingers' shapes are in each stretch of the stroke, so that a tick can choose."""

    def __init__(self, arm: Arm, tables: Tables) -> None:
        robot, data = arm.robot, mujoco.MjData(arm.robot.model)
        robot.place(data, arm.home)
        mujoco.mj_kinematics(robot.model, data)
        moves = displacements(robot, data, np.linspace(0, 1, _STRETCHES + 1))
        measure(tables, arm.home, 0.0)  # places the shapes
        self._which = np.flatnonzero(np.isin(tables.shapes["body"], list(moves)))
        self._shapes: Any = np.tile(tables.shapes[self._which], (_STRETCHES, 1))
        self._spheres = np.tile(tables.spheres, (_STRETCHES, 1, 1))
        blocks = [np.empty((_STRETCHES, 0, 3, LANES))]
        for index, records in zip(self._which, self._shapes.T, strict=True):
            shape, frame = tables.shapes[index], np.eye(4)
            frame[:3] = tables.frames[index, ..., 0].T
            move = np.linalg.inv(frame) @ moves[shape["body"]] @ frame
            outline = _outline(tables, shape)
            points = np.concatenate(_at_both_ends(move, outline.origin + outline.points), axis=1)
            # A hinged finger bulges a little past the hull of its two ends.
            turn = np.linalg.norm(np.diff(move[:, :3, :3], axis=0), axis=(1, 2)) / np.sqrt(2)
            bulge = turn * np.linalg.norm(np.diff(np.split(points, 2, axis=1), axis=0)[0], axis=2).max(axis=1) / 8
            first, count = sum(each.shape[1] for each in blocks), -(-points.shape[1] // LANES)
            blocks.append(points[:, np.arange(count * LANES) % points.shape[1]].reshape(_STRETCHES, -1, LANES, 3).mT)
            records["first_block"], records["end_block"] = first, first + count
            records["x"], records["y"], records["z"] = np.abs(points).max(axis=1).T
            records["xx"] = records["yy"] = records["zz"] = records["disc"] = records["is_tight"] = 0
            records["ball"] = outline.ball + bulge
            records["bound"] = np.linalg.norm(points, axis=2).max(axis=1) + records["ball"]
            spheres = self._spheres[:, shape["first_sphere"] : shape["end_sphere"]]
            before, after = _at_both_ends(move, spheres[0, :, :3])
            spheres[..., 3] += np.linalg.norm(after - before, axis=2) / 2 + bulge[:, None]
            spheres[..., :3], spheres[..., 4] = (before + after) / 2, 0.0
        self._vertices = np.concatenate(blocks, axis=1).astype(np.float32)

    def within(self, tables: Tables, stretch: int) -> Tables:
        """Return `tables`, which have the fingers open, with them in this stretch of the stroke."""
        if not (stretch and len(self._which)):
            return tables
        shapes, pairs = tables.shapes.copy(), tables.pairs.copy()
        shapes[self._which] = self._shapes[stretch - 1]
        for end in ("first_block", "end_block"):
            shapes[end][self._which] += len(tables.vertices)
        pairs["low"][self._which], pairs["high"][self._which] = np.inf, -np.inf  # shown to be clear only when open
        vertices = np.vstack([tables.vertices, self._vertices[stretch - 1]])
        return replace(tables, shapes=shapes, pairs=pairs, vertices=vertices, spheres=self._spheres[stretch - 1])


def _outline(tables: Tables, shape: Any) -> Convex:
    """Return a shape in its own frame, as points and a ball."""
    points = tables.vertices[shape["first_block"] : shape["end_block"]].mT.reshape(-1, 3).astype(float)
    ellipsoid = np.sqrt([shape["xx"], shape["yy"], shape["zz"]])
    return hull_of([Convex(np.eye(3), np.zeros(3), points, ellipsoid, float(shape["ball"]), False)])


def _at_both_ends(moves: Array, points: Array) -> tuple[Array, Array]:
    """Return points (k, 3) at the start and at the end of each stretch, (stretches, k, 3) each."""
    moved = points @ moves[:, :3, :3].mT + moves[:, None, :3, 3]
    return moved[:-1], moved[1:]
