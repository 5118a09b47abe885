"""A script's `run`: any task, from where the arm is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.loading.rearranging import arranged
from armloop.launch import running
from armloop.launch.assembly import Assembly, Request, assemble
from armloop.launch.connection.moves import refitted
from armloop.launch.connection.results import metrics_of
from armloop.launch.connection.storing import PARTS, code_digests, store
from armloop.launch.rehearsal import rehearsed
from armloop.launch.scripting.commanding import require_gripper
from armloop.launch.scripting.handling import Handling
from armloop.launch.spec import Launch, Settings, is_of_task, pairs_of
from armloop.planning.moves import MovePlanner
from armloop.tasks.task import Task


class TaskRunner(Handling):
    """A Commander that runs tasks."""

    _launch: Launch
    _task: Task | None = None  # until its metrics have been asked for
    _last_controller: Any = None
    _task_touches, _runs = False, 0

    def run(
        self,
        task: Any,
        *,
        controller: Any = None,
        policy: str | Path | None = None,
        seed: int | None = None,
        set: Settings = (),
        wait: bool = True,
    ) -> dict[str, Any]:
        """Run a task from where the arm is, or from its `task.start`, and return its metrics.

        The arguments are those of `armloop.run`, but `set` takes only the keys of `task` and `controller`.
        Without `wait` it returns no metrics, once the task has begun: `send` and `follow` then reach it. See `finish`.
        """
        for key, _ in pairs_of(set):
            if not is_of_task(key):
                raise InputError(f"{key} belongs to the connection. Give it to `connect`.")
        self.comply(None)
        if self._connection.status.top_speed:
            self._prove()
        turn = self._turn
        with self._commanding(turn) as connection:
            turn, departure = self._take_turn(), connection.departure(0.0)
        here = departure.x[: self.arm.n] if departure else self.state.q
        document = self._launch.as_json() | {"task": None, "controller": None, "rate": round(1 / self.dt, 6)}
        request = running.request(
            document, arm=self.arm, task=task, controller=controller, policy=policy, seed=seed, set=set
        )
        request = replace(request, start=here)
        self._require_hand_for(request)
        objects = self._arrangement_for(request.launch.task.options)
        robot = arranged(self.arm.robot, objects)
        parts = assemble(request, robot)
        if connection.kind != "mujoco":
            if parts.task.needs_gripper:
                require_gripper(self.arm, on_bus=True)
            parts = rehearsed(parts, connection.sensing, connection.kind, lambda: assemble(request, robot))
        try:
            self._begin(parts, here, turn, objects)
        except BaseException:
            self._tidy_up(turn)
            raise
        return self._finish(turn) if wait else {}

    def _require_hand_for(self, request: Request) -> None:
        """Refuse a task that needs the hand to hold another thing than it does."""
        task, kind = request.find_task(), request.launch.task.kind
        is_task = issubclass(task if isinstance(task, type) else type(task), Task)  # `assemble` refuses any other
        hand, held = task.hand if is_task else "any", self.state.held
        needed = request.launch.task.options.get("object") if hand == "object" else None
        if needed and not held:
            raise InputError(f"The hand does not hold {needed!r}. Take it up first, with `pick`.")
        if held != needed and hand != "any":
            raise InputError(f"The hand holds {held!r}, and `{kind}` needs it empty. Call `place` or `throw` first.")

    def finish(self) -> dict[str, Any]:
        """Wait for the end of a task that was run without `wait`, and return its metrics. `stop` ends it early."""
        if self._task is None:
            raise InputError("No task is running. Start one with run(..., wait=False).")
        return self._finish(self._turn)

    def _finish(self, turn: int) -> dict[str, Any]:
        task, self._task = self._task, None
        assert task
        try:
            self._wait_until(lambda status: status.finished, turn)
            with self._commanding(turn) as connection:
                history = connection.end_task()
            return metrics_of(task, history, connection.kind, True)
        finally:
            self._tidy_up(turn)

    def _tidy_up(self, turn: int) -> None:
        self._end_task_contacts()
        status = self._connection.status
        if self._turn == turn and not (self._closed or status.reason or status.engaged):
            self._hold(turn)

    def _end_task_contacts(self) -> None:
        with self._ticking:
            if self._task_touches and not self._closed:
                self._connection.may_touch(self._may_touch)
            self._task_touches = False

    def _take_turn(self, after: int | None = None) -> int:
        turn = super()._take_turn(after)
        self._end_task_contacts()
        return turn

    def _begin(self, parts: Assembly, here: Array, turn: int, objects: dict[str, Any]) -> None:
        task, self._last_controller, self._runs = parts.task, parts.controller, self._runs + 1
        stored, files = store(parts.launch)
        stored["launch"] = {key: stored["launch"][key] for key in (*PARTS, "seed")}
        files, folder = files | code_digests(task, parts.controller), f"run {self._runs}/"
        with self._commanding(turn) as connection:
            connection.load(task, parts.controller)
            arguments = stored | objects | {"start": here.tolist(), "folder": folder}
            connection.note_task(arguments, {folder + name: content for name, content in files.items()})
        if task.held_object:
            with self._planning:
                arm = task.with_attachment(connection.arm)
                self._planner = refitted(self._planner, arm, self.dt, self._obstacles, self._may_touch)
        if not np.allclose(task.start, here, rtol=0, atol=1e-6):
            arguments = {"q": task.start, "clear_of_task": True}
            self._start_move("move_joints", arguments, turn, MovePlanner(task.surroundings, self.dt))
            self._await_arrival(turn)
        if task.held_object:
            with self._commanding(turn):
                connection.add_object(task.held_object)
        if connection.kind != "mujoco":
            self.make_ready(task)
        with self._commanding(turn):
            if task.may_touch:
                connection.may_touch(task.may_touch)
            self._task, self._task_touches = task, bool(task.may_touch)
            connection.start_task()
