"""The loop: read, estimate, act, make safe, write, record. The same on every plant and either clock."""

import contextlib
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from armloop.common.errors import ArmloopError, Fault
from armloop.dynamics.arm import Arm
from armloop.dynamics.scene_spec import Obstacle
from armloop.runtime.actuation import CommandDefaults
from armloop.runtime.clock import Ticks
from armloop.runtime.estimator import Estimator
from armloop.runtime.inputs import Activity, Input
from armloop.runtime.interface import Command, Event, Plant, Recorder, State, resting_state
from armloop.runtime.messages import MESSAGE, Message
from armloop.runtime.objects import ObjectTracker
from armloop.runtime.obstacles import LiveObstacles
from armloop.runtime.safety.contact import ContactMonitor
from armloop.runtime.safety.guard import Guard
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.spec import SafetySpec
from armloop.runtime.safety.stop import AT_REST, Stop
from armloop.runtime.safety.strength import StrengthMonitor
from armloop.runtime.safety.watchdog import LOCKSTEP_PATIENCE, Hung, Watchdog
from armloop.runtime.tally import Tally
from armloop.runtime.tick import Intervention, signal_sizes, tick_dtype

_FAULTS_IN_A_ROW = 3  # one or two may be a glitch; after three the plant is past slowing down, and is told to hold
_STOP = int(Intervention.STOP)


class Loop:
    """Runs one activity after another on a plant. Building it compiles all that a tick needs, and moves nothing.

    Until `take_hold`, and after `pause` or a safety stop, its ticks only read and record.

    Args:
        dt: The control period, s.
        estimator: Without one, controllers get the readings as they are.

    Attributes:
        dtype: The layout of a tick, for the recorder.
        inputs: Those that have yet to take effect, in order.
        messages: For the controller, in the next tick. Those that it has no use for then are dropped.
        index: Of the next tick, whose time is `index * dt`. `ticks` counts only those that were recorded.
        state: As last measured.
        engaged: Ticks command the plant.
        activity, began: What drives the arm, and the index from which its time counts.
        reason: Why the arm was stopped, until the next `take_hold`; `interrupted` if a signal asked for that.
    """

    def __init__(
        self, arm: Arm, plant: Plant, dt: float, estimator: Estimator | None = None, spec: SafetySpec | None = None
    ) -> None:
        self._arm, self._plant, self._dt, self._estimator = arm, plant, dt, estimator
        self.state = resting_state(arm, arm.home)
        self.safety, self._defaults = Safety(arm, dt, self.state), CommandDefaults(arm.robot, dt)
        self.guard = Guard(arm, self.safety, dt)
        self.contact = ContactMonitor(arm, self.safety.envelope, dt, spec or SafetySpec(), self.state)
        self._strength = StrengthMonitor(arm, self.safety, self.contact.observer)
        self.objects, self.obstacles = ObjectTracker(arm, plant), LiveObstacles(tuple(arm.robot.scene.obstacles))
        if estimator:
            estimator.reset(self.state)
        self.dtype = tick_dtype(arm.n, signal_sizes(arm.n, plant.signals))
        record = np.zeros((), self.dtype)
        self._row = record.reshape(1).view(float)
        self._fields = {name: record[name] for name in self.dtype.names or ()}
        self._signals = [(self._fields[name], values) for name, values in plant.signals.items()]
        self._observed = self._row[-len(self.contact.observer.outputs) :]
        self._gripper = plant.signals.get("gripper")
        self.recorder: Recorder | None = None
        self.inputs: deque[Input] = deque()
        self.messages: list[Message] = []
        self.tally, self.activity = Tally(), Activity()
        self.index = self.ticks = self.began = self._end = self._faults = 0
        self.reason: str | None = None
        self.engaged = self.interrupted = self._at_rest = self._controller_failed = False
        self._stop: Stop | None = None
        self._alarm: str | None = None
        self._grip = self._recording = 0.0  # the latter is the time that the last tick took to record, s

    def take_hold(self) -> None:
        """Turn torque on where the arm is, and command it from the next tick. This ends a safety stop."""
        first = self.state = self._plant.start()
        first.time, self._commanded = self.index * self._dt, self.index - 1
        self._command, self._grip = first.command, first.command.grip or 0.0
        if self._estimator:
            self._estimator.reset(first)
        self.safety.forget()
        self.guard.expect(None, first.q)
        self.contact.reset(first)
        self._strength.reset(first.q)
        self.safety.x[:] = np.r_[first.q, first.v]
        self.inputs.clear()
        self.messages.clear()
        self.activity, self._end, self._stop, self.reason, self._faults = Activity(), 0, None, None, 0
        self.engaged, self.interrupted, self._controller_failed = True, False, False
        readings = {"time": first.time, "q": first.q, "v": first.v, "age": first.age}
        self.note("start", **readings, command=asdict(first.command))

    def pause(self) -> None:
        """Leave the devices holding by themselves."""
        if self.engaged:
            self.engaged = False
            try:
                self._plant.hold()
            except Fault as fault:
                self.request_stop(str(fault))
            self._drain()
            self.note("pause", reason=self.reason)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the scene's obstacles, between ticks. Those with a velocity set off."""
        self.obstacles = LiveObstacles(tuple(obstacles), self.index * self._dt)
        self._tell_of_obstacles()
        self.guard.set_obstacles(obstacles)
        self.contact.set_obstacles(obstacles)
        self._review_waiting_plans()

    def set_shapes(self, arm: Arm) -> None:
        """Between ticks: have the guard go by this model of the arm, which has something fixed to it or no longer."""
        self.guard.set_shapes(arm, self.obstacles.given)
        self._review_waiting_plans()

    def may_touch(self, names: Sequence[str]) -> None:
        """Between ticks: let the arm touch these parts of the scene, and no others."""
        self.contact.allow(names)
        self.guard.allow(names)
        self._review_waiting_plans()

    def _review_waiting_plans(self) -> None:
        """The guard must not trust a plan that it found clear in the scene as that was before."""
        for place, given in enumerate(list(self.inputs)):
            if (activity := given.activity) and activity.expectation:
                expectation = self.guard.prepare(*activity.expectation.recipe)
                self.inputs[place] = replace(given, activity=replace(activity, expectation=expectation))

    def _tell_of_obstacles(self) -> None:
        if self.activity.replanning and self.obstacles.since is not None and not self.time_is_up:
            self.activity.replanning.receive(self.obstacles.counted_from(self.began * self._dt))

    def request_stop(self, reason: str) -> None:
        """Slow down from the next command on, and then pause. The first reason stands."""
        self.reason = self.reason or reason

    def require_calm(self) -> None:
        """At the end of an activity: make a safety stop of it, if the arm still oscillates or presses on something."""
        if self.engaged and not self._stop and (reason := self.safety.oscillation() or self.contact.pressing()):
            self.request_stop(reason)

    def note(self, kind: str, /, **details: object) -> None:
        """Record something that happens before the next tick."""
        self._note(Event(self.index * self._dt, kind, {"tick": self.ticks, **details}))

    @property
    def time_is_up(self) -> bool:
        """The activity has had its duration."""
        return self.index >= self._end and (not self.activity.settled or self.activity.settled())

    def is_finished(self, brake: bool = True) -> bool:
        """Return whether the activity's time is up, or its stop is over. With `brake`, the arm must rest freely too."""
        if not self.engaged or self.reason or self.inputs:
            return not self.engaged
        if self._stop:
            return self._at_rest
        return self.time_is_up and (
            self.activity.holds
            or not brake
            or bool(np.abs(self.safety.x[self._arm.n :]).max() <= AT_REST and not self.contact.touching)
        )

    def run(
        self,
        clock: Ticks,
        done: Callable[[], bool],
        patience: float = LOCKSTEP_PATIENCE,
        on_tick: Callable[[], None] | None = None,
    ) -> None:
        """Run ticks until `done()` before one of them, or until the clock ends. A safety stop is always seen through.

        Args:
            patience: Seconds after which a controller that has not returned counts as hung.
        """
        self._watchdog = Watchdog(patience, self.request_stop)
        with self._watchdog, contextlib.closing(clock):
            try:
                for index, late in clock:
                    self.tally.missed += index - self.index
                    self._advance_to(index)
                    self.interrupted |= self._watchdog.interrupted
                    if done() and not (self.reason and self.engaged):
                        break
                    self._step(late)
                    if on_tick:
                        on_tick()
            except BaseException:
                self.pause()
                raise
            finally:
                self.interrupted |= self._watchdog.interrupted

    def _advance_to(self, index: int) -> None:
        """Make this the next tick. The activity's end is checked even if its last tick was missed."""
        ends, self.index = self.index < self._end <= index, index
        if ends and not self.activity.holds:
            self.require_calm()

    def _step(self, late: float) -> None:
        try:
            self._tick(late)
            self._faults = 0
        except Fault as fault:
            self.request_stop(str(fault))
            self._faults += 1
        self._advance_to(self.index + 1)
        if self.reason and (self._faults >= _FAULTS_IN_A_ROW or (self._stop and self._at_rest)):
            self.pause()
        if self.activity.replanning and self.engaged and not self._stop:
            self.activity.replanning.idle()

    def _tick(self, late: float) -> None:
        fields, time = self._fields, self.index * self._dt
        over = self.is_finished() if self._stop or not self.engaged else False
        measured = self.state = self._plant.read(time)
        began = perf_counter()
        fields["age"][:] = measured.age
        if self.recorder or self.activity.history:
            fields["time"][()], fields["late_us"][()] = time, late * 1e6
            fields["q"][:], fields["v"][:], fields["torque"][:] = measured.q, measured.v, measured.torque
            for field, values in self._signals:
                field[:] = values
        measured.grip = self._grip if self._gripper is None else float(self._gripper[0])
        if self.engaged:
            measured.command = self._command
        self.contact.update(measured, self.engaged)
        self.contact.annotate(measured)
        self.guard.set_grip(measured.grip)
        if (objects := self.objects).poses:
            objects.update(measured, self._grip)
            self.guard.set_objects(objects.arranged, objects.held)
            self.contact.set_objects(objects.arranged, objects.held, objects.mass)
        self._observed[:] = self.contact.observer.outputs
        if self.engaged:
            self._decide(measured)
        else:
            self._look_on(measured.command)
        worked = perf_counter() - began

        if self.engaged:
            try:
                self._plant.write(self._command)
            except Fault as fault:  # the tick still belongs in the trial
                self.request_stop(str(fault))
        began = perf_counter()
        work_us = fields["work_us"][()] = (worked + self._recording) * 1e6  # a tick cannot hold its own recording
        self._drain()
        if self.recorder:
            self._keep(self.recorder.record, self._row)
        self._recording = perf_counter() - began
        self.ticks += 1
        self.tally.add_tick(work_us)
        if self.activity.history and not over:
            self.activity.history.add(self._row)

    def _decide(self, measured: State) -> None:
        """Estimate the state, and put the command for it, made safe, in the tick's record."""
        fields, safety, n = self._fields, self.safety, self._arm.n
        if self._estimator:
            state = self._estimator.update(measured)
            safety.load[:] = self._estimator.load
        else:  # a copy, whose time is the activity's
            state = State(measured.time, measured.q, measured.v, measured.torque, measured.age, self._command)
        state.grip, state.objects, state.held = measured.grip, measured.objects, measured.held
        self.contact.annotate(state)
        safety.payload[0] = state.payload
        safety.x[:n], safety.x[n:] = state.q, state.v
        self._alarm = self.contact.alarm or self._strength.alarm(state.time, state.q, state.v)
        if self._alarm:
            self.request_stop(self._alarm)
        now, elapsed = state.time, (self.index - self._commanded) * self._dt
        while self.inputs and not self.reason and (self.inputs[0].due or 0) <= self.index:
            self._take(self.inputs.popleft(), state)
        state.time -= self.began * self._dt
        if self.obstacles.moving:
            self.guard.move_obstacles(self.obstacles, state.time, self.began * self._dt)

        verdict, in_time = None, self.index < self._end or self.activity.holds
        if in_time and not (self._stop or self.reason) and self._ask(state):
            verdict = self.guard.filter(
                state.time, fields["requested"], fields["age"], elapsed, fields["applied"], fields["effort"]
            )
        self.messages.clear()
        if isinstance(verdict, int):
            flags, self._grip = verdict, min(max(float(fields["requested_grip"]), 0.0), 1.0)
        else:
            if verdict:
                self.request_stop(verdict)
            flags = self._slow_down(now, elapsed, keep_request=bool(verdict))
        fields["applied_grip"][()], fields["interventions"][()] = self._grip, flags
        self.tally.interventions += bool(flags & ~_STOP)
        self.tally.flags |= flags
        self._command, self._commanded = Command(*fields["applied"].copy()), self.index
        self._command.grip = self._grip

    def _look_on(self, held: Command) -> None:
        """Record the command that the devices were left with, or zeros if their torque is off."""
        fields = self._fields
        fields["applied"][:] = 0.0 if held.q is None else (held.q, held.v, held.kp, held.kd, held.torque)
        fields["requested"][:], fields["effort"][:] = fields["applied"], fields["applied"][-1]
        fields["requested_grip"][()] = fields["applied_grip"][()] = self._grip
        fields["interventions"][()] = 0

    def _take(self, given: Input, state: State) -> None:
        index = self.index if given.due is None else given.due
        if given.grip is not None:
            self._grip = given.grip
        if activity := given.activity:
            if activity.on_start:
                activity.on_start(state)
            if activity.replanning:
                self.tally.expect_plans()
            if activity.controller:
                self._stop = None
                self.guard.expect(activity.expectation, state.q)
            else:  # the stop belongs to the story of what it ends
                activity, index = replace(activity, history=self.activity.history), self.began
            self.activity, self.began, self._end = activity, index, index + round(activity.duration / self._dt)
            self._fields["plan_age"][()] = 0.0
            self._tell_of_obstacles()
        self.note("input", call=given.call, arguments=given.arguments, due=given.due)

    def _ask(self, state: State) -> bool:
        """Put the controller's command in the tick's record; if it has none to give, request a stop."""
        try:
            try:
                self._watchdog.busy_since = perf_counter()
                for message in self.messages:
                    self._deliver(message)
                if replanning := self.activity.replanning:
                    event = replanning.exchange(self.ticks, state)
                    self._fields["plan_age"][()] = replanning.age
                    if event:
                        self.tally.add_plan(event)
                        self._note(replace(event, time=event.time + self.began * self._dt))
                    if replanning.trajectory:
                        self.guard.trust(replanning.trajectory, state.time)
                self._act(state)
            finally:
                self._watchdog.busy_since = 0.0
        except (Hung, ArmloopError) as error:
            self.request_stop(str(error))
        except BaseException as error:  # even sys.exit() must not leave the arm moving
            place = traceback.extract_tb(error.__traceback__)[-1]
            self.request_stop(f"The controller raised {error!r} at {Path(place.filename).name}, line {place.lineno}.")
        else:
            return True
        return False

    def _deliver(self, message: Message) -> None:
        listener: Any = self.activity.controller
        if message.is_for(listener):
            self.note("input", call="send", arguments=message.as_json())
            message = message.arriving((self.index - self.began) * self._dt, self.began * self._dt)
            listener.receive(message)
            if self.activity.replanning:
                self.activity.replanning.receive(message)

    def _act(self, state: State) -> None:
        assert self.activity.controller
        try:
            self._request(self.activity.controller.act(state))
        except BaseException as error:
            self._controller_failed = not isinstance(error, Hung)
            raise

    def _request(self, command: Command) -> None:
        n = self._arm.n
        try:
            self._defaults.fill(command, self.safety.x[:n], self._fields["requested"])
            self.contact.expect(command.expected_contact)
            grip = float(self._grip if command.grip is None else command.grip)
        except (AttributeError, TypeError, ValueError):
            raise Fault(f"act() must return a Command with {n} numbers a field, not {command!r:.200}.") from None
        if grip != grip:
            raise Fault("The command for the gripper is not a finite number.")
        self._fields["requested_grip"][()] = grip

    def _slow_down(self, time: float, elapsed: float, keep_request: bool) -> int:
        """Fill in the stop's command. A request that caused the stop stays in the record."""
        fields, safety, n = self._fields, self.safety, self._arm.n
        if not np.isfinite(safety.x).all():
            raise Fault("The arm's state is not a finite number.")
        state = State(time, safety.x[:n], safety.x[n:], fields["torque"], fields["age"], self._command)
        if not self._stop:
            self._stop, self._at_rest = Stop(self._arm, safety, self._dt, state, self.contact), False
            # A replay must be told of a stop from outside, since the readings do not lead to it.
            outside = bool(self.reason) and not (keep_request or self._controller_failed or self._alarm)
            self._note(Event(time, "stop", {"tick": self.ticks, "reason": self.reason, "outside": outside}))
        cause = fields["requested"].copy()
        self._request(self._stop.act(state))
        flags = safety.filter(fields["requested"], fields["age"], elapsed, True, fields["applied"], fields["effort"])
        if keep_request:
            fields["requested"][:] = cause
        self._at_rest |= self._stop.is_over(state)
        return int(flags) | _STOP

    def _drain(self) -> None:
        while self._plant.events:
            event = self._plant.events.pop(0)
            if event.kind != MESSAGE:
                self._note(event)
            elif self.engaged:
                self.messages.append(Message(**event.details))

    def _note(self, event: Event) -> None:
        if self.activity.history and event.kind != "plan":
            self.activity.history.note(event)
        if self.recorder:
            self._keep(self.recorder.note, event)

    def _keep(self, record: Callable[[Any], None], what: object) -> None:
        try:
            record(what)
        except Fault as fault:
            self.recorder = None
            self.request_stop(str(fault))
