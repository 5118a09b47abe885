"""From a goal for the tool to the poses that a path may end in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from armloop.common.arrays import Array
from armloop.planning.collision import CollisionChecker
from armloop.planning.ik import InverseKinematics
from armloop.planning.validation import torque_shortfall

EXACT = 2e-4
"""A pose that leaves the tool this near its goal (m) meets it: a tenth of what an executed move may miss by."""

GOALS_TRIED = 6
"""How many poses one search for a path aims at. Each costs a check of the straight way there; chosen by trial."""

ROUNDS = ((32, 0.1, 400), (256, 0.02, 400), (1024, 0.001, 1500))
"""Guesses, the margin kept from the joints' limits (rad), and the attempts that a search for a path deserves.
Most goals are met in the first round, which is cheap and leaves the joints room. Chosen by trial."""


@dataclass(frozen=True)
class Candidates:
    """What one round of inverse kinematics found.

    Attributes:
        poses: (count, n), best first: by their error, and among the exact by their distance from the start.
        errors: How far each leaves the tool from its goal, m, (count,).
        attempts: For `RrtConnect.path`.
    """

    poses: Array
    errors: Array
    attempts: int

    @property
    def exact(self) -> Array:
        """The poses that meet the goal, nearest first."""
        return self.poses[self.errors < EXACT]


def candidates(
    solver: InverseKinematics, start: Array, goal: Array, rounds: Sequence[tuple[int, float, int]] = ROUNDS
) -> Iterator[Candidates]:
    """Yield poses for `goal` (see `solver.goal`), from ever more guesses. Stop asking once a path to one is found."""
    envelope, random = solver.envelope, np.random.default_rng(0)
    endless = np.isinf(envelope.low) & (envelope.unit == 1)
    for count, margin, attempts in rounds:
        # Half of the guesses lie ever farther from the start, and the other half anywhere.
        shares = np.linspace(0, 2, count).clip(max=1)[:, None] * solver.movable
        poses, errors = solver.solve(goal, start + shares * (envelope.sample(random, count) - start), margin)
        poses[:, endless] -= 2 * np.pi * np.round((poses - start)[:, endless] / (2 * np.pi))
        distances = np.linalg.norm((poses - start) / envelope.unit, axis=1)
        order = np.lexsort((distances, np.floor(errors / EXACT)))
        yield Candidates(poses[order], errors[order], attempts)


def usable(checker: CollisionChecker, poses: Array) -> list[Array]:
    """Return the first few poses that can be held and touch nothing, those with room to spare first."""
    roomy, tight = list[Array](), list[Array]()
    for pose in poses[(torque_shortfall(checker.arm, poses) <= 0).all(axis=1)]:
        if (clearance := checker.clearance(pose)) > 0:
            (tight if clearance < checker.margin / 2 else roomy).append(pose)
        if len(roomy) == GOALS_TRIED:
            break
    return (roomy + tight)[:GOALS_TRIED]


def angle_between(first: Array, second: Array) -> Array:
    """Return the angle (rad) of the turn between rotations (..., 3, 3)."""
    return np.arccos(np.clip((np.sum(first * second, axis=(-2, -1)) - 1) / 2, -1, 1))
