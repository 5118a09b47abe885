"""The metrics of a run on a bus."""

from dataclasses import replace
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.hw.plant import SerialPlant
from armloop.runtime.history import MAX_KEPT, History
from armloop.runtime.interface import State
from armloop.tasks.task import Task


class Judge:
    """Adds to a task's metrics what the bus did to the run. Build it just before the first tick.

    Args:
        true_q: The emulator's signal, by which the task is then judged instead of by the encoders.
    """

    def __init__(self, task: Task, plant: SerialPlant, true_q: Array | None) -> None:
        self._task, self._plant, self._true_q, self._lost = task, plant, true_q, plant.lost_readings
        duration = task.duration + 5  # with time for a stop
        self._step = max(task.dt, duration / MAX_KEPT)
        rows = 0 if true_q is None else round(duration / self._step) + 1
        self._trail = np.full((rows, 1 + task.arm.n), np.nan)

    def follow(self, state: State) -> None:
        """Take note of a tick."""
        if self._true_q is not None:
            row = self._trail[min(round(state.time / self._step), len(self._trail) - 1)]
            row[0], row[1:] = state.time, self._true_q

    def metrics(self, history: History) -> dict[str, Any]:
        """Return the task's metrics, and `lost_readings`."""
        if len(trail := self._trail[~np.isnan(self._trail[:, 0])]):
            history = replace(history, q=replace(history, time=trail[:, 0]).at(history.time, trail[:, 1:]))
        return self._task.metrics(history) | {"lost_readings": self._plant.lost_readings - self._lost}
