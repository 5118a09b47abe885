"""What the guard expects of an activity: whether its plan is clear, and where that comes nearer than the margin."""

from dataclasses import dataclass, replace

import numpy as np

from armloop.common.arrays import Array
from armloop.planning.collision import CollisionChecker
from armloop.planning.geometry.sweep import EXCUSES, excuse_all
from armloop.planning.trajectory import Trajectory

LYING = 0.001
"""Parts that are nearer than this share of the arm's length at a plan's end lie on each other."""

SPACING = 0.02
"""rad between the poses at which a plan is looked at."""

_PLANNED_SHARE = 0.25  # near a plan, the margin is this share of the plan's own clearance, or all of that but a margin


@dataclass(frozen=True)
class Expectation:
    """What an activity means the arm to do.

    Attributes:
        plan: Its motion, if that touches nothing.
        excuses: Rows of `Tables.ends`: where it comes nearer to things than the guard would allow.
        recipe: The arguments of `Guard.prepare`.
    """

    plan: Trajectory | None
    excuses: Array
    recipe: tuple[Trajectory | None, Array | None, bool]


def expectation_of(
    checker: CollisionChecker, margin: float, plan: Trajectory | None, guide: Array | None, may_end_lying: bool
) -> Expectation:
    """Do the work of `Guard.prepare`, for a guard with this `margin` (m)."""
    arm, excusing = checker.arm, checker.tolerating([]).tables

    def is_clear(poses: Array) -> bool:
        way = np.cumsum(np.abs(np.diff(poses, axis=0, prepend=poses[:1]) / arm.unit).max(axis=1)) // SPACING
        poses = np.vstack([poses[np.diff(way, prepend=-1) > 0], poses[-1]])
        ends = poses[[0, -1] if may_end_lying else [0]]
        if clear := checker.tolerating(ends, share=0.0).first_blocked(poses) < 0:
            excuse_all(excusing, np.vstack([ends, poses]), 2 * margin, 1.0)
            for closed in checker.while_grasping():  # fingers that swing come nearer as they close
                if len(free := poses[[closed.all_clear(pose, LYING * arm.size) for pose in poses]]):
                    excuse_all(replace(closed.tables, ends=excusing.ends, work=excusing.work), free, 2 * margin, 1.0)
        return clear

    trusted = replace(plan, states=plan.states.copy()) if plan is not None and is_clear(plan.q) else None
    if guide is not None:
        is_clear(guide)
    rows = excusing.ends[: int(excusing.work[EXCUSES])]
    loosen(rows, margin, arm.size)
    return Expectation(trusted, rows, (plan, guide, may_end_lying))


def loosen(excuses: Array, margin: float, size: float) -> None:
    """Turn the distances in rows of `Tables.ends` into the least that an arm of this `size` (m) must keep there."""
    gaps = excuses[:, 2]
    share = np.where(gaps < LYING * size, -np.inf, _PLANNED_SHARE * gaps)
    gaps[:] = np.maximum(gaps - margin, share)
