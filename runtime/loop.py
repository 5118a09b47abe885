"""The loop: read, estimate, act, make safe, write, record. The same on every plant and either clock."""

import contextlib
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from armloop.common.errors import ArmloopError, Fault
from armloop.dynamics.arm import Arm
from armloop.runtime.clock import Ticks
from armloop.runtime.estimator import Estimator
from armloop.runtime.history import History, HistoryBuffer
from armloop.runtime.interface import Command, Controller, Event, Plant, Recorder, State
from armloop.runtime.planning import Replanning
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.stop import AT_REST, Stop
from armloop.runtime.safety.watchdog import LOCKSTEP_PATIENCE, Hung, Watchdog
from armloop.runtime.tick import Intervention, tick_dtype

_FAULTS_IN_A_ROW = 3  # after which the plant is past slowing down, and is told to hold
_STOPPING_SECONDS = 3.0
_STOP = int(Intervention.STOP)
_COUNTED = ("late", "diverged", "undefined")


@dataclass(frozen=True)
class Outcome:
    """How a run ended.

    Attributes:
        summary: `outcome`, `reason`, `ticks`, `missed_deadlines`, `tick_us`, `interventions` and `planner`.
        state: The last measured state.
        interrupted: The user or the system asked for the stop.
    """

    summary: dict[str, Any]
    history: History
    state: State
    interrupted: bool


class Loop:
    """One run of a controller on a plant. Building it compiles all that a tick needs, so do that before arming.

    Args:
        state: The state that the controller was reset to.
        dt: The control period, s.
        estimator: Without one, the controller gets the readings as they are.

    Attributes:
        dtype: The layout of a tick, for the recorder.
    """

    def __init__(
        self,
        arm: Arm,
        plant: Plant,
        controller: Controller,
        dt: float,
        state: State,
        estimator: Estimator | None = None,
        planning: Replanning | None = None,
    ) -> None:
        self._arm, self._plant, self._controller, self._dt = arm, plant, controller, dt
        self._estimator, self._planning, self._safety = estimator, planning, Safety(arm, dt, state)
        if estimator:
            estimator.reset(state)
        self.dtype = tick_dtype(arm.n, {name: len(values) for name, values in plant.signals.items()})
        record = np.zeros((), self.dtype)
        self._row, self._fields = (
            record.reshape(1).view(float),
            {name: record[name] for name in self.dtype.names or ()},
        )
        self._recorder: Recorder | None = None
        self._recording = 0.0  # s that the last tick took to record; a tick cannot hold its own
        self._events: list[Event] = []
        self._counts: Counter[str] = Counter()
        self._reason: str | None = None
        self._stop: Stop | None = None
        self._controller_failed = False

    def request_stop(self, reason: str) -> None:
        """Slow down and hold from the next command on. The first reason stands."""
        self._reason = self._reason or reason

    def run(
        self,
        clock: Ticks,
        first: State,
        duration: float,
        recorder: Recorder | None = None,
        *,
        patience: float = LOCKSTEP_PATIENCE,
        brake: bool = False,
        on_tick: Callable[[State], None] | None = None,
    ) -> Outcome:
        """Run for `duration` seconds, or to a stop, and leave the plant holding. It closes nothing.

        Args:
            first: The plant's present state.
            patience: Seconds after which a controller that has not returned counts as hung.
            brake: If the arm still moves when the time is up, slow it down first, as a real arm needs.
            on_tick: Called after each tick with the measured state.
        """
        self._measured, self._command = first, first.command
        if self._estimator:
            self._estimator.reset(first)
        dt, end, last, commanded, faults = self._dt, round(duration / self._dt), -1, -1, 0
        keeper, self._recorder = HistoryBuffer(self.dtype, end + round(_STOPPING_SECONDS / dt)), recorder
        slowest, self._watchdog = 0.0, Watchdog(patience, self.request_stop)
        with self._watchdog, contextlib.closing(clock):
            try:
                for index, late in clock:
                    self._counts["missed"] += max(0, min(index, end) - last - 1)
                    if index >= end and not (self._stop or self._reason or (brake and self._is_moving())):
                        break
                    try:
                        finished = self._tick(index * dt, (index - commanded) * dt, late, index >= end)
                        commanded, faults = index, 0
                    except Fault as fault:
                        self.request_stop(str(fault))
                        faults += 1
                        finished = faults >= _FAULTS_IN_A_ROW
                    else:
                        keeper.add(self._row)
                        slowest = max(slowest, float(self._fields["work_us"]))
                    if finished:
                        break
                    last = index
                    if self._planning and not self._stop:
                        self._planning.idle()
                    if on_tick:
                        on_tick(self._measured)
            finally:
                try:
                    self._plant.hold()
                except Fault as fault:
                    self.request_stop(str(fault))
                self._drain()
        return self._outcome(keeper.history(self._events), slowest)

    def _is_moving(self) -> bool:
        return bool(np.abs(self._safety.x[self._arm.n :]).max() > AT_REST)

    def _tick(self, time: float, elapsed: float, late: float, overtime: bool) -> bool:
        """Run one tick, and return whether a stop has ended."""
        fields, safety, n = self._fields, self._safety, self._arm.n
        state = measured = self._measured = self._plant.read(time)
        began = perf_counter()
        measured.command = self._command
        fields["time"][()], fields["late_us"][()] = time, late * 1e6
        fields["q"][:], fields["v"][:], fields["torque"][:] = measured.q, measured.v, measured.torque
        fields["age"][:] = measured.age
        for name, values in self._plant.signals.items():
            fields[name][:] = values
        if self._estimator:
            state = self._estimator.update(measured)
            safety.load[:] = self._estimator.load
        safety.x[:n], safety.x[n:] = state.q, state.v

        applied, verdict = fields["applied"], None
        if not (self._stop or self._reason or overtime) and self._ask(state):
            verdict = safety.filter(fields["requested"], fields["age"], elapsed, False, applied, fields["effort"])
        if isinstance(verdict, int):
            flags, grip = verdict, min(max(float(fields["requested_grip"]), 0.0), 1.0)
        else:
            if verdict:
                self.request_stop(verdict)
            flags, grip = self._slow_down(state.time, elapsed, keep_request=bool(verdict)), self._command.grip or 0.0
        fields["applied_grip"][()] = grip
        fields["interventions"][()] = flags
        self._counts["interventions"] += bool(flags & ~_STOP)
        self._command = Command(*applied.copy())
        self._command.grip = grip
        worked = perf_counter() - began

        try:
            self._plant.write(self._command)
        except Fault as fault:  # the tick still belongs in the trial
            self.request_stop(str(fault))
        began = perf_counter()
        fields["work_us"][()] = (worked + self._recording) * 1e6
        self._counts["ticks"] += 1
        self._drain()
        self._keep(lambda recorder: recorder.record(self._row))
        self._recording = perf_counter() - began
        return self._stop is not None and self._stop.is_over(state)

    def _ask(self, state: State) -> bool:
        """Put the controller's command in the tick's record; if it has none to give, request a stop."""
        try:
            try:
                self._watchdog.busy_since = perf_counter()
                if self._planning:
                    event = self._planning.exchange(self._counts["ticks"], state)
                    self._fields["plan_age"][()] = self._planning.age
                    if event:
                        self._note(event)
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

    def _act(self, state: State) -> None:
        try:
            self._request(self._controller.act(state))
        except BaseException as error:
            self._controller_failed = not isinstance(error, Hung)
            raise

    def _request(self, command: Command) -> None:
        requested, n = self._fields["requested"], self._arm.n
        try:
            requested[0] = self._safety.x[:n] if command.q is None else command.q
            requested[1], requested[2], requested[3], requested[4] = command.v, command.kp, command.kd, command.torque
            grip = float((self._command.grip or 0.0) if command.grip is None else command.grip)
        except (AttributeError, TypeError, ValueError):
            raise Fault(f"act() must return a Command with {n} numbers a field, not {command!r:.200}.") from None
        if grip != grip:
            raise Fault("The command for the gripper is not a finite number.")
        self._fields["requested_grip"][()] = grip

    def _slow_down(self, time: float, elapsed: float, keep_request: bool) -> int:
        """Fill in the stop's command. A request that caused the stop stays in the record."""
        fields, safety, n = self._fields, self._safety, self._arm.n
        if not np.isfinite(safety.x).all():
            raise Fault("The arm's state is not a finite number.")
        state = State(time, safety.x[:n], safety.x[n:], fields["torque"], fields["age"], self._command)
        if not self._stop:
            self._stop = Stop(self._arm, safety, self._dt, state)
            # A replay must be told of a stop from outside, since the readings do not lead to it.
            outside = bool(self._reason) and not (keep_request or self._controller_failed)
            details = {"tick": self._counts["ticks"], "reason": self._reason, "outside": outside}
            self._note(Event(time, "stop", details))
        cause = fields["requested"].copy()
        self._request(self._stop.act(state))
        flags = safety.filter(fields["requested"], fields["age"], elapsed, True, fields["applied"], fields["effort"])
        if keep_request:
            fields["requested"][:] = cause
        return int(flags) | _STOP

    def _drain(self) -> None:
        while self._plant.events:
            self._note(self._plant.events.pop(0))

    def _note(self, event: Event) -> None:
        if event.kind == "plan":
            self._counts.update({name: int(event.details.get(name, 0)) for name in _COUNTED}, plans=1)
        else:
            self._events.append(event)
        self._keep(lambda recorder: recorder.note(event))

    def _keep(self, action: Callable[[Recorder], None]) -> None:
        if self._recorder:
            try:
                action(self._recorder)
            except Fault as fault:
                self._recorder = None
                self.request_stop(str(fault))

    def _outcome(self, history: History, slowest: float) -> Outcome:
        counts = self._counts
        median, tail = np.percentile(history.work_us, [50, 99]).tolist() if counts["ticks"] else (0.0, 0.0)
        summary = {
            "outcome": "stopped" if self._reason else "completed",
            "reason": self._reason,
            "ticks": counts["ticks"],
            "missed_deadlines": counts["missed"],
            "tick_us": {"p50": round(median, 1), "p99": round(tail, 1), "max": round(slowest, 1)},
            "interventions": counts["interventions"],
            "planner": {name: counts[name] for name in ("plans", *_COUNTED)} if self._planning else None,
        }
        return Outcome(summary, history, self._measured, self._watchdog.interrupted)
