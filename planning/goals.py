"""From a goal for the tool to the poses that a path may end in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.planning.tilt import UP, TiltLimit
from armloop.planning.validation import torque_shortfall

EXACT = 2e-4
"""A pose that leaves the tool this near its goal (m) meets it: a tenth of what an executed move may miss by."""

GOALS_TRIED = 6
"""How many poses one search for a path aims at. Each costs a check of the straight way there; chosen by trial."""

ROUNDS = ((32, 0.1, 400), (256, 0.02, 400), (2048, 0.001, 1500))
"""Guesses, the margin kept from the joints' limits (rad), and the attempts that a search for a path deserves.
Most goals are met in the first round, which is cheap and leaves the joints room. Chosen by trial."""

_TILTED_GUESSES = 8  # each takes a general optimiser some 10 ms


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


class ToolGoal:
    """A `position` (3,) for the tool, with or without a `rotation` (3, 3). Under a `tilt` limit it ends upright."""

    def __init__(self, arm: Arm, position: Array, rotation: Array | None = None, tilt: TiltLimit | None = None) -> None:
        self._arm, self.position, self.rotation, self.tilt = arm, position, rotation, tilt
        self._solver = arm.kinematics.solver("position" if rotation is None else "pose")
        if tilt and rotation is not None:
            tilt.admit(rotation)

    def solve(self, guesses: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return the poses (count, n) within `bounds` that `guesses` lead to, and how far each is from the goal (m)."""
        goal, tilt = self._solver.goal(self.position, self.rotation), self.tilt
        if tilt is None or self.rotation is not None:
            return self._solver.solve(goal, guesses, bounds)
        # As upright as it gets, and then exactly in place. What then tilts too far stays upright instead.
        leveller = self._arm.kinematics.solver("tilt", UP)
        level, misses = leveller.solve(leveller.goal(self.position, tilt.rotation), guesses, bounds)
        poses, errors = self._solver.solve(goal, level, bounds)
        within = tilt.of(poses) < tilt.planned
        return np.where(within[:, None], poses, level), np.where(within, errors, np.maximum(misses, EXACT))

    def candidates(
        self, envelope: Envelope, start: Array, rounds: Sequence[tuple[int, float, int]] = ROUNDS
    ) -> Iterator[Candidates]:
        """Yield poses from ever more guesses. Stop asking once a path to one is found."""
        random, endless = np.random.default_rng(0), np.isinf(envelope.low) & (envelope.unit == 1)
        for count, margin, attempts in rounds:
            # Half of the guesses lie ever farther from the start, and the other half anywhere.
            shares = np.linspace(0, 2, count).clip(max=1)[:, None] * self._solver.movable
            poses, errors = self.solve(
                start + shares * (envelope.sample(random, count) - start), envelope.inset(margin)
            )
            poses[:, endless] -= 2 * np.pi * np.round((poses - start)[:, endless] / (2 * np.pi))
            distances = np.linalg.norm((poses - start) / envelope.unit, axis=1)
            order = np.lexsort((distances, np.floor(errors / EXACT)))
            yield Candidates(poses[order], errors[order], attempts)
        if self.tilt and self.rotation is None and errors.min() >= EXACT:
            yield self._tilted(self.tilt, np.vstack([start, poses[order[:: count // _TILTED_GUESSES]]]), envelope)

    def _tilted(self, tilt: TiltLimit, guesses: Array, envelope: Envelope) -> Candidates:
        """Return the poses that get nearest by tilting, where upright ones fall short. Paths may then tilt so far."""
        _, margin, attempts = ROUNDS[-1]
        poses = np.array([tilt.nearest(self.position, guess, envelope.inset(margin)) for guess in guesses])
        poses = np.vstack([poses[tilt.of(poses) < tilt.most], guesses[0]])
        errors = np.linalg.norm(self._arm.tool_position(poses) - self.position, axis=1)
        order = np.lexsort((np.linalg.norm((poses - guesses[0]) / envelope.unit, axis=1), np.floor(errors / EXACT)))
        tilt.admit(self._arm.tool_rotation(poses[order[0]]))
        return Candidates(poses[order], errors[order], attempts)

    def only_at_a_limit(self, found: Candidates) -> str | None:
        """Return in words where the goal is met, if it is inside the joints' ranges but not inside their margins."""
        limits = self._arm.limits
        poses, errors = self.solve(found.poses[:64], (limits.low, limits.high))
        pose = poses[errors.argmin()]
        joint = self._arm.joints[np.minimum(pose - limits.low, limits.high - pose).argmin()]
        text = f"needs joint {joint!r} at the very end of its range, which the safety layer keeps clear of"
        return text if errors.min() < EXACT else None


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
