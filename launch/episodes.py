"""A task whose time passes in steps, on any plant: what a Gymnasium environment drives."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from armloop.common.errors import Fault
from armloop.launch.assembly import Assembly
from armloop.launch.connection.results import conclude, metrics_of
from armloop.launch.scripting.connected_arm import ConnectedArm
from armloop.launch.simulation import started
from armloop.runtime.clock import lockstep
from armloop.runtime.interface import State
from armloop.runtime.messages import Message
from armloop.tasks.kinds import TASKS


class Episode(Protocol):
    """A task that has begun, with the controller `agent`."""

    def look(self) -> tuple[float, State]:
        """Return the arm as it was last measured, after the task's time then (s)."""

    def step(self, action: Message, until: float) -> str | None:
        """Hand over an action, and let the task's time pass `until` then (s). Return why the arm was stopped, if so."""

    def end(self) -> dict[str, Any]:
        """Stop the arm, and return the `metrics` and the path of the `trial`."""


class SimulatedEpisode:
    """In MuJoCo and in lockstep, as `run` does it: the arm is put at the task's start, and each has its own trial."""

    def __init__(self, parts: Assembly, out: Path | None, record: bool) -> None:
        self._task, self._exits = parts.task, ExitStack()
        self._connection = self._exits.enter_context(started(parts, out=out, record=record))
        self._loop = self._connection.loop

    def look(self) -> tuple[float, State]:
        return self._loop.state.time, self._loop.state

    def step(self, action: Message, until: float) -> str | None:
        loop, end = self._loop, round(until / self._task.dt)
        loop.messages.append(action)
        loop.run(lockstep(loop.index), lambda: loop.index >= end or not loop.engaged, patience=math.inf)
        if loop.interrupted:
            self.end()
            raise KeyboardInterrupt
        return loop.reason

    def end(self) -> dict[str, Any]:
        connection = self._connection
        with self._exits:
            if connection.path and self._loop.ticks:
                return {"metrics": conclude(connection, self._task).metrics, "trial": str(connection.path)}
            metrics = metrics_of(self._task, connection.end_task(), connection.kind, not self._loop.reason)
            return {"metrics": metrics, "trial": None}


class ConnectedEpisode:
    """On a connected arm, which first moves to the task's start. Its trial goes on from one episode to the next.

    Args:
        task, settings: As `parts` were built from.
    """

    def __init__(self, robot: ConnectedArm, parts: Assembly, task: Any, settings: dict[str, Any]) -> None:
        self._robot, launch, start = robot, parts.launch, parts.task.start
        robot.move_joints(start)
        given = {"task.start": start.tolist()} if launch.task.kind in TASKS else {}
        robot.run(task, controller="agent", seed=launch.seed, set=settings | given, wait=False)
        self._began, self._duration = robot.state.time, parts.task.duration
        self._stopped: str | None = None

    def look(self) -> tuple[float, State]:
        state = self._robot.state
        return state.time - self._began, state

    def step(self, action: Message, until: float) -> str | None:
        def act() -> None:
            self._robot.send(action.topic, time=None, dt=action.dt, **action.values)
            self._robot.wait(max(until - self.look()[0], 0.0))

        self._attempt(act)
        return self._stopped

    def end(self) -> dict[str, Any]:
        if not self._stopped and self.look()[0] < self._duration - self._robot.dt / 2:
            self._attempt(self._robot.stop)
        metrics = None if self._stopped else self._attempt(self._robot.finish)
        return {"metrics": metrics or {"reached": False}, "trial": str(self._robot.trial.path)}

    def _attempt(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Fault as fault:
            self._stopped = str(fault)
            return None
