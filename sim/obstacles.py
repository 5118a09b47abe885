"""Obstacles that are replaced, or move, in a running simulation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import mujoco
import numpy as np

from armloop.dynamics.loading.scene import ANYTHING, add_obstacles
from armloop.dynamics.obstacles import solid_of
from armloop.dynamics.robot import PREFIX
from armloop.dynamics.scene_spec import Obstacle
from armloop.runtime.obstacles import SPARE, LiveObstacles

_STRIDE = 0.002  # s between two places of an obstacle that moves: a millimetre at a walking pace
_PLACEHOLDER = Obstacle(center=(0, 0, 0), radius=1e-3)


def add_spares(source: mujoco.MjSpec, count: int) -> None:
    """Append room for more obstacles than the `count` that it has. Once it is compiled, `switch_on` only those."""
    add_obstacles(source, [_PLACEHOLDER] * SPARE, first=count + 1)


def switch_on(model: mujoco.MjModel, count: int) -> list[Any]:
    """Make the first `count` obstacles solid and visible, and no others. Return the geoms of the former."""
    geoms: list[Any] = []
    while mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, name := f"{PREFIX}obstacle {len(geoms) + 1}") >= 0:
        geom, counts = model.geom(name), len(geoms) < count
        body, mask = geom.bodyid[0], ANYTHING["contype"] * counts
        geom.contype[0] = geom.conaffinity[0] = model.body_contype[body] = model.body_conaffinity[body] = mask
        geom.rgba[3] = counts
        geoms.append(geom)
    return geoms[:count]


class SimulatedObstacles:
    """The scene's obstacles in a `Physics`. They go on from where they are in the simulation that it replaces."""

    def __init__(self, physics: Any, before: "SimulatedObstacles | None" = None) -> None:
        self._physics, self.present = physics, LiveObstacles(tuple(physics.robot.scene.obstacles))
        if before and before.present.since is not None:
            self._take(before.present)

    def set(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace them with some that `fit_in_place`. Those with a velocity set off now."""
        self._take(LiveObstacles(tuple(obstacles), self._physics.time))

    def _take(self, obstacles: LiveObstacles) -> None:
        model, self.present = self._physics.model, obstacles
        geoms = switch_on(model, len(obstacles.given))
        self._bodies = [int(geom.bodyid[0]) for geom in geoms]
        self._origins = np.reshape([each.center for each in obstacles.given], (-1, 3))
        for geom, body, solid in zip(geoms, self._bodies, map(solid_of, obstacles.given), strict=True):
            model.body_quat[body] = solid.quat
            if solid.vertices is None:
                geom.type[0], geom.size[:], geom.dataid[0] = solid.kind, solid.size, -1
                geom.pos[:], geom.quat[:], geom.sameframe[0] = 0.0, (1, 0, 0, 0), mujoco.mjtSameFrame.mjSAMEFRAME_BODY
                reach = geom.rbound[0] = np.linalg.norm(solid.size)
                model.geom_aabb[geom.id] = 0, 0, 0, reach, reach, reach
                from_centre = reach + np.linalg.norm(model.body_ipos[body])
                model.bvh_aabb[model.body_bvhadr[body]] = 0, 0, 0, from_centre, from_centre, from_centre
        self._move(obstacles)

    def _move(self, obstacles: LiveObstacles) -> None:
        if obstacles is self.present:
            self._physics.model.body_pos[self._bodies] = self._origins + obstacles.shifts(self._physics.time)
            if obstacles.moving:
                self._physics.after(_STRIDE, partial(self._move, obstacles))
