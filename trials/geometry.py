"""What a trial's joint positions mean in space, from the robot file that travels inside it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.trials.layout import GOAL
from armloop.trials.measures import number, resample
from armloop.trials.trial import Trial


@functools.lru_cache(maxsize=8)
def _robot(content: bytes) -> Any:
    from armloop.dynamics.loading.bundle import unpack

    return unpack(content)


@functools.lru_cache(maxsize=8)
def _tool_position(content: bytes) -> Callable[[Array], Array]:
    from armloop.dynamics import Arm

    return Arm(_robot(content)).tool_position


def goal_attachment(rows: Array) -> dict[str, bytes]:
    """Return the attachment that the page plots the error from, given a task's `tool_goal`."""
    return {GOAL: rows.astype("<f8").tobytes()} if len(rows) else {}


@dataclass(frozen=True)
class Geometry:
    """A trial's arm. `robot` is its stored form, or None if the trial has none that loads."""

    trial: Trial
    robot: bytes | None

    @classmethod
    def of(cls, trial: Trial) -> "Geometry":
        """Find the trial's arm. Ticks are worth having even without one."""
        content = trial.attachments.get("robot")
        try:
            return cls(trial, content if content and _robot(content).joints == trial.joints else None)
        except InputError:
            return cls(trial, None)

    @property
    def units(self) -> list[str]:
        """Each joint's unit of position: "rad", "m", or "" if unknown."""
        if not self.robot:
            return [""] * len(self.trial.joints)
        from mujoco import mjtJoint

        model = _robot(self.robot).model
        return ["m" if model.joint(name).type[0] == mjtJoint.mjJNT_SLIDE else "rad" for name in self.trial.joints]

    def tool(self, q: Array) -> Array:
        """Return the tool's positions, (ticks, 3) in m; NaN without an arm."""
        return _tool_position(self.robot)(np.ascontiguousarray(q)) if self.robot else np.full((len(q), 3), np.nan)

    def goal(self, times: Array) -> Array | None:
        """Return where the task wanted the tool, (ticks, 3) or, if it stays put, (3,) in m; None if unknown."""
        stored = self.trial.attachments.get(GOAL, b"")
        rows = np.frombuffer(stored, "<f8", len(stored) // 32 * 4).reshape(-1, 4)
        if len(rows) > 1:
            first, last = np.searchsorted(rows[:, 0], times[[0, -1]])
            near = rows[max(0, first - 1) : last + 1]
            return resample(times, near[:, 0], near[:, 1:])
        target = rows[0, 1:] if len(rows) else self.point("target")
        throws = self.trial.header["signals"].get("ball") == 3  # then the target is the ball's
        return target if target is not None and len(target) == 3 and not throws else None

    def point(self, key: str) -> Array | None:
        """Return a point, (2,) or (3,) in m, from the trial's metrics or else its task."""
        task = self.trial.launch.get("task")
        value = self.trial.metrics.get(key, task.get(key) if isinstance(task, dict) else None)
        if isinstance(value, list) and len(value) in (2, 3) and None not in map(number, value):
            return np.array(value, float)
        return None
