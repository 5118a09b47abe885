"""How a task went: its metrics, and the trial that `run` returns."""

from dataclasses import replace
from typing import Any

from armloop.common.errors import Fault
from armloop.launch.connection.connection import Connection
from armloop.runtime.history import History
from armloop.tasks.task import Task
from armloop.trials.trial import Trial

_MEASURED_BY = {"mujoco": "simulation", "emulator": "emulator", "hardware": "encoders"}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run. The arm has stopped and `trial` is complete; a script must not run on."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(f"The arm has stopped. Its trial is {trial.path}.")
        self.trial = trial


def metrics_of(task: Task, history: History | None, plant_kind: str, completed: bool) -> dict[str, Any]:
    """Return the task's own metrics, with `measured_by` and `reached`, which is None if nothing could measure it."""
    metrics = task.metrics(replace(history, simulated=plant_kind != "hardware")) if history else {}
    if plant_kind == "hardware" and "collisions" in metrics:
        metrics["collisions"] = None  # nothing there senses them
    reached = metrics.get("reached") if history and completed and not metrics.get("collisions") else False
    return metrics | {"reached": None if reached is None else bool(reached), "measured_by": _MEASURED_BY[plant_kind]}


def conclude(connection: Connection, task: Task, **more_metrics: Any) -> Trial:
    """Close a connection whose one task is over, and return its trial."""
    history, loop, metrics = connection.end_task(), connection.loop, {}
    try:
        metrics = metrics_of(task, history, connection.kind, not loop.reason) | more_metrics
    finally:  # a fault in a user's metrics must not cost the trial
        connection.close(metrics=metrics)
    assert connection.path
    trial = Trial(connection.path)
    if not trial.complete:
        raise Fault(f"{loop.reason} The arm has stopped; {trial.path} holds what was saved.")
    if loop.interrupted:
        raise Interrupted(trial)
    return trial
