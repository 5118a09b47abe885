"""A trial's commands, computed again: a client that makes the calls which `run` or a script made."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.rearranging import among, arranged, checked_obstacles
from armloop.dynamics.objects import checked_poses
from armloop.dynamics.scene_spec import Obstacle
from armloop.launch.assembly import assemble, assemble_task
from armloop.launch.connection.connection import Connection
from armloop.launch.connection.moves import MOVES, plan_move, refitted
from armloop.launch.connection.storing import code_digests
from armloop.launch.replays import restoring
from armloop.launch.replays.playback import Playback
from armloop.launch.scripting.complying import impedance_for
from armloop.planning.moves import MovePlanner
from armloop.runtime.inputs import Activity, Input
from armloop.runtime.interface import Event
from armloop.runtime.messages import Message
from armloop.runtime.planning import RecordedReplanning, Replanning
from armloop.tasks.task import Task


class Recomputation:
    """Plans every move again, and builds every task and controller again, from the trial's inputs.

    Args:
        take: Gets each block of logged ticks, and the same ticks as replayed.

    Attributes:
        changes: What is not as it was in the user's classes, and in the tasks of a script.
    """

    def __init__(
        self, restored: restoring.Restored, restore_run: restoring.RestoreRun, take: Callable[[Array, Array], None]
    ) -> None:
        self._restored, self._trial, self._restore_run = restored, restored.trial, restore_run
        self.playback, self.changes = Playback(restored.trial, take), list[str]()
        self._arm = restored.request.arm or Arm(restored.robot)
        launch = restored.request.launch
        self._may_touch: list[str] = []
        self._connection = Connection(self._arm, self.playback, restored.dt, launch.estimator, launch.safety)
        self._connection.loop.recorder = self.playback
        self._task: Task | None = None
        self._obstacles: list[Obstacle] | None = None  # those that a script has set
        self._held = self._task_began = False

    def run(self) -> str | None:
        """Replay as far as the trial or its task goes. Return why the loop stopped, if it did."""
        loop, restored, brake = self._connection.loop, self._restored, self._trial.header.get("plant") != "mujoco"
        self._adapt_to(restored)
        with self._connection:
            if not restored.is_script:
                self._load(restored)

            def done() -> bool:
                return loop.interrupted or (self._task_began and not restored.is_script and loop.is_finished(brake))

            loop.run(self.playback.clock(self._repeat), done)
            loop.pause()  # the trial may end in mid-move
        if loop.interrupted:
            raise KeyboardInterrupt
        if not (restored.is_script or self._held):
            raise restoring.damaged(self._trial, "it does not say how the run started")
        return loop.reason

    def _adapt_to(self, restored: restoring.Restored) -> None:
        changed = [key for key in restored.settings if not key.startswith(("world.", "emulator."))]
        self.playback.keep_commands |= bool(changed)
        self.playback.same_plans = not {"controller.kind", "controller.period"}.intersection(changed)

    def _load(self, restored: restoring.Restored) -> None:
        for what, kind in restored.unnamed.items():
            raise InputError(
                f"{self._trial.path} was run with the {what} {kind!r:.200}, and a trial may not start code. "
                f"If you trust that class, name it again with --{what}."
            )
        robot = restored.robot if self._obstacles is None else among(restored.robot, self._obstacles)
        robot = arranged(robot, restored.arrangement)
        launch, task = assemble_task(restored.request, robot)
        task.refusal = None  # it was run, if by an earlier armloop
        request = replace(restored.request, launch=launch, task=task, arm=task.arm)
        parts, playback = assemble(request, robot), self.playback
        for name, digest in code_digests(parts.task, parts.controller).items():
            what, recorded = name.removeprefix("code/"), self._trial.attachments.get(restored.folder + name, digest)
            if recorded != digest and f"{what}.kind" not in restored.settings:
                self.changes.append(f"The source of your {what} has changed")

        def replanning(controller: Any) -> Replanning:
            return (
                RecordedReplanning(controller, playback.plan_arrived) if playback.same_plans else Replanning(controller)
            )

        self._task = parts.task
        self._connection.load(parts.task, parts.controller, replanning)

    def _repeat(self, event: Event) -> None:
        connection, loop = self._connection, self._connection.loop
        if event.kind == "stop":
            loop.request_stop(str(event.details.get("reason")))
        elif event.kind == "pause":
            connection.pause()
        elif event.kind == "start":
            self.playback.first = restoring.first_state(self._trial, event)
            loop.index = round(self.playback.first.time / connection.dt)
            loop.take_hold()
            self._held = True
            if self._trial.header["format"] == 1:  # which had one task, and no inputs
                self._call({"call": "run"})
        else:
            self._call(event.details)

    def _call(self, given: dict[str, Any]) -> None:
        connection = self._connection
        match given:
            case {"call": str(call), "arguments": {"from": list(x)} as arguments, "due": int() | None as due} if (
                call in MOVES and abs(due or 0) < 1e15
            ):
                around = self._task if arguments.get("clear_of_task") else None
                planner = MovePlanner(around.surroundings, connection.dt) if around else self._planner
                trajectory = plan_move(planner, call, checked("The move's start", x, 2 * self._arm.n), {**arguments})
                connection.submit_move(call, {**arguments}, connection.tracker.prepare(trajectory), due)
            case {"call": "grip", "arguments": {"closure": int(closure) | float(closure)}}:
                connection.grip(float(np.clip(closure, 0, 1)))
            case {"call": "follow", "arguments": {"top_speed": float() | None as top_speed}}:
                connection.start_following(top_speed)
            case {"call": "send", "arguments": {"topic": topic, "values": values, "time": time, "dt": dt}}:
                connection.loop.messages.append(Message.checked(topic, values, time, dt))
            case {"call": "may_touch", "arguments": {"names": list(names)}}:
                connection.may_touch(names)
                self._planner.checker.allow(names)
                self._may_touch = names
            case {"call": "set_obstacles", "arguments": {"obstacles": listed}}:
                self._obstacles = checked_obstacles(self._arm.robot, listed)
                connection.set_obstacles(self._obstacles)
                self._planner.checker.set_obstacles(self._obstacles)
            case {"call": "observe_objects", "arguments": {"objects": poses}}:
                connection.observe_objects(checked_poses(self._arm.robot, poses))
            case {"call": "comply", "arguments": {"compliance": dict() | None as settings}}:
                connection.comply(impedance_for(self._arm, connection.dt, settings))
            case {"call": "stop"}:
                connection.loop.inputs.append(Input("stop", activity=Activity()))
            case {"call": "load", "arguments": dict(arguments)}:
                with self._restore_run(arguments) as restored:
                    self._adapt_to(restored)
                    self._load(restored)
                    self.changes += restored.changed_settings()
                if self._task and self._task.held_object:
                    arm, obstacles = self._task.with_attachment(self._arm), connection.loop.obstacles.given
                    self._planner = refitted(self._planner, arm, connection.dt, obstacles, self._may_touch)
            case {"call": "run"} if self._task:
                connection.start_task()
                self._task_began = True
            case {"call": "add_object"}:
                pass
            case _:
                raise restoring.damaged(self._trial, f"it holds an input that no script gives, {given!r:.100}")

    @cached_property
    def _planner(self) -> MovePlanner:
        return MovePlanner(self._arm, self._connection.dt)
