"""Telling a person how to move an arm, in words worked out from its model."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import Robot

FRAME = "Forward, left and up are the robot file's +x, +y and +z."
_TOWARD = ("backward", "forward"), ("right", "left"), ("down", "up")
_TURNING = tuple(
    (f"clockwise seen from {side}", f"anticlockwise seen from {side}") for side in ("in front", "its left", "above")
)


@dataclass(frozen=True)
class Step:
    """One thing for a person to do. `pose` is where it leaves the joints, for a stand-in on the emulator."""

    text: str
    pose: dict[str, float] = field(default_factory=dict)


Guide = Callable[[Step, Callable[[], object]], None]
"""Has a step carried out and returns when it is done, calling its second argument many times a second meanwhile."""


def _word(vector: Array, words: tuple[tuple[str, str], ...]) -> str:
    axis = int(np.abs(vector).argmax())
    return words[axis][int(vector[axis] > 0)]


class PoseDescription:
    """Describes an arm at a `pose`; by default its reference pose: every joint at 0, or as near as its range allows."""

    def __init__(self, robot: Robot, pose: Array | None = None) -> None:
        sampler = PoseSampler(robot)
        self.pose = np.clip(0.0, robot.limits.low, robot.limits.high) if pose is None else pose
        sampler.place(self.pose)
        ids = robot.model.dof_jntid[robot.dofs]
        self._names, self._turns = [*robot.joints, "the tool"], sampler.turns
        self._points = np.vstack([sampler.data.xanchor[ids], sampler.data.site_xpos[sampler.tool]])
        self._axes = sampler.data.xaxis[ids].copy()
        self._length = float(np.linalg.norm(np.diff(self._points, axis=0), axis=1).sum())

    def shape(self) -> str:
        """Return which way the arm runs, such as "up to elbow, then forward to the tool"."""
        legs = [
            (_word(leg, _TOWARD), name)
            for leg, name in zip(np.diff(self._points, axis=0), self._names[1:], strict=True)
            if np.linalg.norm(leg) > 0.1 * self._length
        ]
        runs = [(way, list(group)[-1][1]) for way, group in itertools.groupby(legs, key=lambda leg: leg[0])]
        return ", then ".join(f"{way} to {name}" for way, name in runs) or "as the file draws it"

    def rising(self, joint: int) -> str:
        """Return how a joint moves as its position rises."""
        axis = self._axes[joint]
        if not self._turns[joint]:
            return _word(axis, _TOWARD)
        turning = _word(axis, _TURNING)
        swing = np.cross(axis, self._points[-1] - self._points[joint])
        return turning + (
            f" (the tool starts off {_word(swing, _TOWARD)})" if np.linalg.norm(swing) > 0.1 * self._length else ""
        )
