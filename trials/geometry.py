"""Where a trial's task wanted things: the tool's goal over time, a target, a landing."""

import numpy as np

from armloop.common.arrays import Array
from armloop.trials.layout import GOAL
from armloop.trials.measures import number, resample
from armloop.trials.trial import Trial


def goal_attachment(rows: Array) -> dict[str, bytes]:
    """Return the attachment that the page plots the error from, given a task's `tool_goal`."""
    return {GOAL: rows.astype("<f8").tobytes()} if len(rows) else {}


def tool_goal(trial: Trial, times: Array) -> Array | None:
    """Return where the task wanted the tool, (ticks, 3) or, if it stays put, (3,) in m; None if unknown."""
    stored = trial.attachments.get(GOAL, b"")
    rows = np.frombuffer(stored, "<f8", len(stored) // 32 * 4).reshape(-1, 4)
    if len(rows) > 1:
        first, last = np.searchsorted(rows[:, 0], times[[0, -1]])
        near = rows[max(0, first - 1) : last + 1]
        return resample(times, near[:, 0], near[:, 1:])
    target = rows[0, 1:] if len(rows) else point_of(trial, "target")
    throws = trial.header["signals"].get("ball") == 3  # then the target is the ball's
    return target if target is not None and len(target) == 3 and not throws else None


def point_of(trial: Trial, key: str) -> Array | None:
    """Return a point, (2,) or (3,) in m, from the trial's metrics or else its task."""
    task = trial.launch.get("task")
    value = trial.metrics.get(key, task.get(key) if isinstance(task, dict) else None)
    if isinstance(value, list) and len(value) in (2, 3) and None not in map(number, value):
        return np.array(value, float)
    return None
