"""The one connection to an arm: a plant, with the loop that drives it and the trial that records it.

`run`, a script, `release`, a rehearsal and a replay are its clients. They plan, and hand it inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import ArmloopError, Fault
from armloop.controllers.following.avoidance import Avoidance
from armloop.controllers.following.follower import Follower
from armloop.controllers.tracking.impedance import CartesianImpedance
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.dynamics.objects import as_recorded
from armloop.dynamics.scene_spec import Obstacle
from armloop.launch.assembly import estimator_for
from armloop.launch.connection.loaded_task import LoadedTask
from armloop.launch.connection.moves import move_tracker
from armloop.launch.spec import EstimatorSpec
from armloop.planning.trajectory import Trajectory
from armloop.runtime import clock
from armloop.runtime.estimator import Estimator
from armloop.runtime.goals import GOAL
from armloop.runtime.history import History, HistoryBuffer
from armloop.runtime.inputs import Activity, Input
from armloop.runtime.interface import Controller, Plant, State, resting_state
from armloop.runtime.loop import Loop
from armloop.runtime.messages import Message, topics_of
from armloop.runtime.planning import ProcessReplanning, Replanning
from armloop.runtime.safety.settings import AT_REST, FIRST_SPEED, PROVING_WAY, PROVING_WAY_UNFINISHED
from armloop.runtime.safety.spec import SafetySpec
from armloop.runtime.safety.watchdog import LOCKSTEP_PATIENCE, REAL_TIME_PATIENCE, keep_collector_out
from armloop.runtime.tally import Tally
from armloop.tasks.task import Task
from armloop.trials.layout import TASK
from armloop.trials.recorder import McapRecorder

MOVED = 0.05
"""If torque comes on this many rad from where a move was planned to begin, the plan no longer counts."""

_STOPPING_SECONDS = 3.0  # room in a task's history for the stop at its end, which rarely takes half of that


@dataclass(frozen=True, slots=True)
class Status:
    """What a client may look at between two ticks. `finished` is `Loop.is_finished()`; see `Loop` for the others."""

    state: State
    index: int
    finished: bool
    engaged: bool
    reason: str | None
    interrupted: bool
    top_speed: float | None = None  # rad/s that no joint may pass in a move that is planned now
    task_follows: bool = False  # a task's controller takes the goals of `follow`


@dataclass(frozen=True)
class Departure:
    """Where a new move must begin to join smoothly: in the state `x = [q, v]`, at the tick `due` (None: at any).

    It counts only until another activity takes over from the one that it was found for, number `after`.
    """

    x: Array
    due: int | None
    after: int


class Connection:
    """Building it compiles the loop, and moves nothing. Time passes only in `advance`.

    Args:
        sensing: The estimator's settings. What they leave out comes from the plant.
        recorder: The connection closes it, but not the plant.
        proven: The arm is known to follow its model. Until then, moves are to be slow, and are watched closely.
    """

    def __init__(
        self,
        arm: Arm,
        plant: Plant,
        dt: float,
        sensing: EstimatorSpec,
        safety: SafetySpec,
        realtime: bool = False,
        recorder: McapRecorder | None = None,
        proven: bool = True,
    ) -> None:
        self.arm, self.plant, self.dt, self.realtime, self._recorder = arm, plant, dt, realtime, recorder
        self.kind, self.path = plant.kind, recorder.path if recorder else None
        self.safety, self._proven = safety, proven
        self._found_at: Array | None = None
        self._until_pause = ExitStack()
        self.activities, self._took_hold = 0, False
        self._task: LoadedTask | None = None
        self._trajectory: Trajectory | None = None
        self._follower: Follower | None = None
        self._impedance: CartesianImpedance | None = None
        try:
            told = self.sensing = estimator_for(sensing, plant, arm.robot)
            estimator = (
                Estimator(arm, dt, told.delay or 0.0, told.resolution or 0.0, told.noise) if told.enabled else None
            )
            self.loop = Loop(arm, plant, dt, estimator, safety)
        except BaseException:
            if recorder:
                recorder.abandon()
            raise
        self.loop.recorder = recorder

    @property
    def status(self) -> Status:
        loop = self.loop
        listener = self._next_controller
        follows = listener is not self._follower and GOAL in topics_of(listener)
        flags = loop.is_finished(), loop.engaged, loop.reason, loop.interrupted
        return Status(loop.state, loop.index, *flags, self.top_speed, follows)

    @property
    def proven(self) -> bool:
        """The arm is known to follow its model: a first move has gone well."""
        loop = self.loop
        if self._proven or self._found_at is None or loop.reason:
            return self._proven
        way = np.abs((loop.state.q - self._found_at) / self.arm.unit).max()
        return bool(way > (PROVING_WAY if loop.time_is_up else PROVING_WAY_UNFINISHED))

    @property
    def top_speed(self) -> float | None:
        """The speed (rad/s) of a first move, or None once one has gone well."""
        return None if self.proven else FIRST_SPEED

    @cached_property
    def tracker(self) -> TrajectoryTracker:
        """Follows all the moves, so that each starts with the integral term of the one before."""
        tracker, home = move_tracker(self.arm, self.dt), self.arm.home
        tracker.follow(tracker.prepare(Trajectory.through(np.array([home, home]), self.dt)))
        tracker.reset(resting_state(self.arm, home))
        return tracker

    def advance(self, done: Callable[[], bool] | None = None, on_tick: Callable[[], None] | None = None) -> None:
        """Run ticks until `done()`, by default until the activity is finished, or a safety stop is over."""
        loop = self.loop
        if self.realtime:  # between two calls too, since the arm may be moving then
            keep_collector_out(self._until_pause)
        ticks = clock.real_time(self.dt, loop.index) if self.realtime else clock.lockstep(loop.index)
        loop.run(ticks, done or loop.is_finished, REAL_TIME_PATIENCE if self.realtime else LOCKSTEP_PATIENCE, on_tick)

    def advance_until(self, done: Callable[[Status], bool], index: float) -> None:
        """Run ticks until the status is `done`, or up to the tick with this `index`."""
        self.advance(lambda: self.loop.index >= index or done(self.status))

    def come_to_rest(self) -> None:
        """Make a controlled stop, unless the arm is at rest and presses on nothing."""
        self.loop.require_calm()
        if not self.loop.is_finished() or (self.loop.engaged and self.loop.contact.touching):
            self.stop()
            self.advance()

    def take_hold(self) -> None:
        """Turn torque on where the arm is, unless the loop commands it already."""
        if not self.loop.engaged:
            if self._recorder:
                self._recorder.ready()
            try:
                self.loop.take_hold()
            except Fault as fault:
                self.loop.request_stop(str(fault))
                raise
            self._took_hold = True

    def pause(self) -> None:
        """Leave the devices holding by themselves, as they must before the host does anything slow."""
        with self._until_pause:
            self.loop.pause()

    def recover(self) -> None:
        """Forget a safety stop that is over. The next move takes hold again."""
        if self._recorder and not self.loop.recorder:
            raise Fault(f"{self.loop.reason} Nothing moves unrecorded: connect again.")
        if not self.loop.engaged:
            self.loop.reason, self.loop.interrupted = None, False

    def release(self) -> None:
        """Turn torque off."""
        self.pause()
        self.plant.release()
        self.loop.note("torque_off")

    def departure(self, lead: float) -> Departure | None:
        """Return where a move that is planned within `lead` seconds begins; None while the arm moves otherwise."""
        loop, moving = self.loop, self._trajectory
        if moving is None or not (loop.engaged and loop.activity.holds):
            at_rest = loop.is_finished() if loop.engaged else np.abs(loop.state.v).max() <= AT_REST
            return Departure(np.r_[loop.state.q, 0 * loop.state.v], None, self.activities) if at_rest else None
        due = loop.index + round(lead / self.dt) * self.realtime
        knot = min((due - loop.began) * self.dt / moving.step, len(moving.states) - 1.0)
        before, after = moving.states.take([int(knot), int(knot) + 1], axis=0, mode="clip")
        return Departure(before + knot % 1 * (after - before), None if loop.time_is_up else due, self.activities)

    def move(self, call: str, arguments: dict[str, Any], trajectory: Trajectory, departure: Departure) -> bool:
        """Have the tracker follow a trajectory that it has prepared. Return False if the departure no longer counts."""
        loop = self.loop
        if loop.reason or departure.after != self.activities or (departure.due or loop.index) < loop.index:
            return False
        self._proven = self.proven  # for this move may lead back to where the arm was found
        if not loop.engaged:
            self.tracker.follow(trajectory)  # the first time, this compiles
            self.take_hold()
            self._found_at = None  # it may have been moved by hand, or have stopped short
            found = loop.state.command.q  # where torque came on; under a payload, a soft joint has sunk from there
            shift = np.abs(found - departure.x[: self.arm.n]) / self.arm.unit
            if shift.max() > MOVED:
                self.pause()
                loop.request_stop(
                    f"Joint {self.arm.joints[shift.argmax()]!r} has moved since the motion was planned. "
                    "Keep the arm still, and try again."
                )
                raise Fault(loop.reason)
        self._drop_waiting(lambda each: each.activity is not None)
        self.submit_move(call, arguments | {"from": departure.x.tolist()}, trajectory, departure.due)
        return True

    def submit_move(self, call: str, arguments: dict[str, Any], trajectory: Trajectory, due: int | None) -> None:
        """`move`, without its checks."""
        tracker = self.tracker

        def on_start(state: State) -> None:
            tracker.follow(trajectory)
            tracker.impedance = self._impedance
            if self.loop.activity.controller is not tracker:
                tracker.take_over(replace(state, time=0.0), leaning=self.loop.contact.lying)
            self._trajectory, self.activities = trajectory, self.activities + 1
            self.loop.contact.wary = arguments.get("top_speed") is not None
            if self._found_at is None:
                self._found_at = state.q.copy()

        expectation = self.loop.guard.prepare(trajectory, may_end_lying=True)
        activity = Activity(tracker, trajectory.duration, True, on_start, expectation=expectation)
        self.loop.inputs.append(Input(call, arguments, activity, due=due))

    def may_touch(self, names: Sequence[str]) -> None:
        """From the next tick on, contacts with these parts of the scene, and no others, are no fault."""
        self.loop.may_touch(names)
        self.plant.may_touch(names)
        self.loop.note("input", call="may_touch", arguments={"names": list(names)})

    def observe_objects(self, poses: Mapping[str, Array]) -> None:
        """From the next tick on, loose objects are thought to be at these poses."""
        self.loop.objects.observe(poses, self.loop.state.q)
        self.loop.note("input", call="observe_objects", arguments={"objects": as_recorded(poses)})

    def comply(self, impedance: CartesianImpedance | None) -> None:
        """Have the next move begin where the arm really is, and from then on use this in place of stiff feedback."""
        self._impedance, self._trajectory = impedance, None
        settings = impedance and impedance.compliance.model_dump(mode="json")
        self.loop.note("input", call="comply", arguments={"compliance": settings})

    def grip(self, closure: float) -> None:
        """Give the gripper a goal, from 0 (open) to 1."""
        self._drop_waiting(lambda each: each.grip is not None)
        self.loop.inputs.appendleft(Input("grip", {"closure": closure}, grip=closure))

    @property
    def _next_controller(self) -> Controller | None:
        """The one that is to drive the arm, once the inputs that wait have taken effect."""
        loop = self.loop
        activity = next((each.activity for each in reversed(loop.inputs) if each.activity), None)
        if activity is None and (loop.activity.holds or not loop.time_is_up):
            activity = loop.activity
        return activity.controller if activity and loop.engaged and not loop.reason else None

    def send(self, message: Message) -> bool:
        """Queue a message for the next tick. Return False if the controller that is to run then has no use for it."""
        if listens := message.is_for(self._next_controller):
            self.loop.messages.append(message)
        return listens

    def follow(self, goal: Message) -> None:
        """Queue goals for the next tick. Unless a task's controller takes them, the follower does."""
        loop, listener = self.loop, self._next_controller
        if loop.engaged and not loop.reason:
            if listener is self._follower or GOAL not in topics_of(listener):
                self._proven, self.activities = self.proven, self.activities + 1
                self.start_following(self.top_speed)
            loop.messages[:] = [each for each in loop.messages if not goal.replaces(each)] + [goal]

    def start_following(self, top_speed: float | None) -> None:
        """Have the follower take over, or go on, with no joint faster than `top_speed` (rad/s)."""
        loop, tracker, arguments = self.loop, self.tracker, {"top_speed": top_speed}
        if self._follower and self._next_controller is self._follower:
            if top_speed != self._follower.pursuit.top_speed:
                self._follower.pursuit.top_speed, loop.contact.wary = top_speed, top_speed is not None
                loop.note("input", call="follow", arguments=arguments)
            return
        avoidance = Avoidance(loop.guard.surroundings, self.arm.unit)
        follower = self._follower = Follower(self.arm, self.dt, tracker, loop.safety, avoidance, self.safety.tool_speed)
        follower.pursuit.top_speed = top_speed

        def on_start(state: State) -> None:
            follower.reset(state)
            if loop.activity.controller is not tracker:
                follower.take_over(state, loop.contact.lying)
            self._trajectory, loop.contact.wary = None, top_speed is not None
            if self._found_at is None:
                self._found_at = state.q.copy()

        activity = Activity(follower, 0.0, True, on_start, settled=lambda: not loop.messages and follower.is_settled())
        self._drop_waiting(lambda each: each.activity is not None)
        loop.inputs.append(Input("follow", arguments, activity))

    def stop(self, reason: str | None = None) -> bool:
        """Slow down and hold; with a `reason`, as a safety stop. Return False if the tracker holds the arm at rest."""
        loop, self.activities = self.loop, self.activities + 1
        self._drop_waiting(lambda each: each.activity is not None)
        holding = loop.activity.holds and loop.time_is_up and not loop.activity.settled  # which may set off again
        if reason:
            loop.request_stop(reason)
        elif loop.engaged and holding and not loop.contact.touching:
            return bool(loop.reason)
        elif not loop.reason:
            self.take_hold()
            loop.inputs.append(Input("stop", activity=Activity()))
        return True

    def _drop_waiting(self, outdated: Callable[[Input], bool]) -> None:
        for waiting in list(filter(outdated, self.loop.inputs)):
            self.loop.inputs.remove(waiting)

    def load(self, task: Task, controller: Controller, replanning: Callable[[Any], Replanning] | None = None) -> None:
        """Do all that is slow for a task; see `LoadedTask`. `replanning` runs a controller's planner otherwise."""

        def replanner(planning: Any, state: State) -> Replanning:
            if replanning:
                return replanning(planning)
            return ProcessReplanning(planning, state) if self.realtime else Replanning(planning)

        if self.realtime:
            self.pause()
        if self._task:
            self._task.end_replanning()
        if task.held_object:
            self.loop.set_shapes(task.with_attachment(self.arm))
        objects = [name for name in self.loop.objects.poses if len(self.plant.signals.get(name, ())) == 7]
        history = HistoryBuffer(self.loop.dtype, round((task.duration + _STOPPING_SECONDS) / self.dt), objects)
        self._task = LoadedTask(self.arm, task, controller, replanner, history)

    def note_task(self, arguments: dict[str, Any], files: Mapping[str, bytes]) -> None:
        """Record what a script has loaded, since the trial's header cannot name it."""
        assert self._recorder
        for name, content in files.items():
            self._recorder.attach(name, content)
        self.loop.note("input", call="load", arguments=arguments)

    def add_object(self, held: Any) -> None:
        """Put a task's `held_object` in a simulated hand."""
        self.pause()
        self.plant.add_object(held)
        self.loop.note("input", call="add_object", arguments={})

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the obstacles, for the loop and in a simulated world. Pause first, unless they `fit_in_place`."""
        self.loop.set_obstacles(obstacles)
        self.plant.set_obstacles(obstacles)
        given = [each.model_dump(mode="json", exclude_none=True) for each in obstacles]
        self.loop.note("input", call="set_obstacles", arguments={"obstacles": given})

    def start_task(self, whole_trial: bool = False) -> None:
        """Start the task that was loaded. If it is what the `whole_trial` is about, all before it is the lead-in."""
        task = self._task
        assert task

        def on_start(state: State) -> None:
            loop, self.activities = self.loop, self.activities + 1
            loop.contact.wary = False
            if reason := task.overload(state.payload):
                loop.request_stop(reason)
            if whole_trial and loop.ticks:
                loop.tally = Tally()
                if self._recorder:
                    self._recorder.mark(TASK, {"tick": loop.ticks, "time": loop.index * self.dt})

        self._proven = self.proven
        if not self.loop.reason:
            if self.loop.obstacles.since is None and self.loop.obstacles.velocities.any():
                self.set_obstacles(self.loop.obstacles.given)
            activity = task.activity(self.loop.guard, on_start)
            self.take_hold()
            self.loop.inputs.append(Input("run", activity=activity))

    def end_task(self) -> History | None:
        """Pause, and return what the task did; None if it never began."""
        self.pause()
        if not self._task:
            return None
        self._task.end_replanning()
        return self._task.history.history()

    def close(self, reason: str | None = None, metrics: dict[str, Any] | None = None) -> None:
        """Slow down if the arm moves, leave it holding, and finish the trial. One without a tick is deleted."""
        loop = self.loop
        try:
            self.come_to_rest()
        finally:
            self.end_task()
            recorder, self._recorder, loop.recorder = self._recorder, None, None
            if recorder and (loop.ticks or self._took_hold):
                reason = loop.reason or reason
                summary = {"outcome": "stopped" if reason else "completed", "reason": reason, **loop.tally.summary()}
                recorder.close(summary | {"metrics": metrics or {}})
            elif recorder:
                recorder.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close(cause_of(error))


def cause_of(error: BaseException | None) -> str | None:
    """Return what a trial gives as the reason, if `error` ended its connection."""
    if error is None:
        return None
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted by Ctrl-C."
    return str(error) if isinstance(error, ArmloopError) else f"The script raised {type(error).__name__}."
