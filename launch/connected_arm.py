"""The arm as a script sees it: a Commander that also runs tasks, lets go, and closes."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.loading.rearranging import arranged
from armloop.launch import running
from armloop.launch.assembly import Assembly, Request, assemble
from armloop.launch.commanding import require_gripper
from armloop.launch.complying import Complying
from armloop.launch.connection import Connection
from armloop.launch.devices.ports import Prompt
from armloop.launch.fast_motions import Coasting, require_permission
from armloop.launch.rehearsal import ask_for_support, rehearsed
from armloop.launch.remote import RemoteConnection
from armloop.launch.results import metrics_of
from armloop.launch.spec import Launch, Settings, is_of_task, pairs_of
from armloop.launch.storing import PARTS, code_digests, store
from armloop.launch.streaming import Streamer
from armloop.launch.throwing import Throwing
from armloop.planning.grasping import GraspPlanner
from armloop.planning.moves import MovePlanner
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import State
from armloop.tasks.task import Task
from armloop.trials.trial import Trial

_LYING = 0.05
"""By this share of its length, an arm may come to lie on something short of `rest`. Further up, it would fall."""


class ConnectedArm(Streamer, Throwing, Complying):
    """What `armloop.connect` returns. SI units, radians, the world frame, joints in model order.

    An `orientation` is roll, pitch and yaw, or a quaternion (w, x, y, z). A `speed` is a share of the limits, up to 1;
    the default is gentle. What cannot be done raises InputError before anything moves. A safety stop raises Fault, with
    the arm holding, and so does every call that would move it until `recover`.
    """

    def __init__(
        self, connection: Connection | RemoteConnection, launch: Launch, prompt: Prompt, passive: bool
    ) -> None:
        super().__init__(connection, prompt, passive)
        self._launch, self._exits, self._runs = launch, ExitStack(), 0
        self._task: Task | None = None  # until its metrics have been asked for
        self._task_touches = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with self._ticking:
            self._closed = True
            self._exits.__exit__(*error)

    def close(self) -> None:
        """Slow down if the arm moves, leave it holding, and finish the trial."""
        self.__exit__(None, None, None)

    def close_with(self, resources: AbstractContextManager[Any]) -> None:
        """Leave `resources`, which have been entered, when this is closed."""
        self._exits.push(resources)

    @property
    def trial(self) -> Trial:
        """All that the arm did, up to now. It is complete once the connection is closed."""
        assert self._connection.path
        return Trial(self._connection.path)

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

    def _before_grasp(self) -> tuple[GraspPlanner, Array, State]:
        self.comply(None)  # as for a task: the fingers have only millimetres to spare
        return super()._before_grasp()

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

    @cached_property
    def _coasting(self) -> Coasting:
        return Coasting(self.arm, self.dt, self._connection.sensing.delay or 0.0)

    def _vet(self, trajectory: Trajectory, planner: MovePlanner) -> None:
        if self._connection.kind == "hardware":
            require_permission(self.arm, trajectory.q, trajectory.v, self._launch.safety, "this move")
        if self._connection.kind != "mujoco":
            self._coasting.require_room(planner.checker, self._coasting.along(trajectory), "this move")

    def release(self) -> None:
        """Lower the arm to its `rest` pose and turn torque off. If it would fall from there, ask for support first."""
        if not self._released:
            if self._compliance:
                self.comply(None)
            turn = self._start_move("move_joints", {"q": self.arm.robot.rest})
            self._await_arrival(turn, _LYING * self.arm.size)
            ask_for_support(self.arm, self.ask)
            with self._commanding(turn) as connection:
                connection.release()
                self._released = True
            self.wait(self.dt)
