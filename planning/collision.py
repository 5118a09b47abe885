"""How near a pose comes to a collision, by MuJoCo's own shapes."""

import copy
import itertools

import mujoco

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.poses import arm_bodies

MARGIN = 0.02
"""The clearance that counts as enough, as a share of the arm's length."""


class CollisionChecker:
    """Measures the gaps between the arm and the scene, and between its own links.

    Attributes:
        margin: The clearance that counts as enough, m.
    """

    def __init__(self, arm: Arm, margin: float = MARGIN) -> None:
        self.arm, self.margin = arm, margin * arm.size
        self._model, self._moving = copy.copy(arm.robot.model), arm_bodies(arm.robot)
        self._model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
        self._model.opt.o_margin = self.margin
        self._data = mujoco.MjData(self._model)
        self._touching = {pair for pair, gap in self._gaps(arm.home).items() if gap < self.margin / 2}

    def _gaps(self, q: Array) -> dict[tuple[int, int], float]:
        self.arm.robot.place(self._data, q)
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        gaps: dict[tuple[int, int], float] = {}
        if self._data.ncon:
            contacts = self._data.contact
            for (a, b), gap in zip(
                self._model.geom_bodyid[contacts.geom].tolist(), contacts.dist.tolist(), strict=True
            ):
                if self._moving[a] or self._moving[b]:
                    gaps[a, b] = min(gap, gaps.get((a, b), gap))
        return gaps

    def clearance(self, q: Array) -> float:
        """Return the smallest gap at `q`, up to `margin`; m. Parts that are close at home count only if they touch."""
        gaps = [gap for pair, gap in self._gaps(q).items() if gap <= 0 or pair not in self._touching]
        return min([self.margin, *gaps])

    def all_clear(self, poses: Array, clearance: float = 0.0) -> bool:
        """Return whether all `poses` (count, n) along a path keep more than `clearance` (m)."""
        coarse_first = itertools.chain(poses[::-8], poses)  # a collision usually spans many poses
        return all(self.clearance(q) > clearance for q in coarse_first)
