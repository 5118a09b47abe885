"""A timed motion of the arm: what planners return, and the tracker follows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm

PLANNING_STEP = 0.01
"""The usual step between knots, s: several times shorter than anything that an arm's feedback can follow."""


@dataclass(frozen=True)
class Trajectory:
    """States at evenly spaced knots. As in a semi-implicit step, a knot's speed is that of the step before it.

    Attributes:
        states: `[q, v]` at each knot, (steps + 1, 2n).
        step: Between knots, s.
        torques: The feed-forward of each step, N m, (steps, n); None stands for the model's, see `feed_forward`.
        gains: Of the feedback `-gains[k] @ (x - states[k])`, (steps, n, 2n); None leaves them to the tracker.
        start: The time of the first knot, s.
    """

    states: Array
    step: float
    torques: Array | None = None
    gains: Array | None = None
    start: float = 0.0

    @classmethod
    def through(cls, poses: Array, step: float) -> Self:
        """Return the motion from rest through `poses` (steps + 1, n), `step` seconds apart."""
        return cls(np.hstack([poses, np.diff(poses, axis=0, prepend=poses[:1]) / step]), step)

    @property
    def duration(self) -> float:
        """From the first knot to the last, s."""
        return (len(self.states) - 1) * self.step

    @property
    def times(self) -> Array:
        """Of the knots, s, (steps + 1,)."""
        return self.start + np.arange(len(self.states)) * self.step

    @property
    def q(self) -> Array:
        """Positions, (steps + 1, n)."""
        return self.states[:, : self.states.shape[1] // 2]

    @property
    def v(self) -> Array:
        """Speeds, (steps + 1, n)."""
        return self.states[:, self.states.shape[1] // 2 :]

    @property
    def a(self) -> Array:
        """The acceleration in the step after each knot, and zero at the last; (steps + 1, n)."""
        return np.diff(self.v, axis=0, append=self.v[-1:]) / self.step


def feed_forward(arm: Arm, states: Array, step: float) -> Array:
    """Return the torques (steps, n) that take the arm through `states` (steps + 1, 2n), `step` seconds apart."""
    q, v = states[:-1, : arm.n], states[:-1, arm.n :]
    accelerations = (states[1:, arm.n :] - v) / step
    return arm.torques(q, v, accelerations) + arm.tree.damping * accelerations * step
