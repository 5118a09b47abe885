"""A trial in the place of the loop's clock, plant and recorder."""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.launch.replays import restoring
from armloop.runtime.clock import Ticks
from armloop.runtime.interface import Command, Event, State
from armloop.trials.differences import Difference
from armloop.trials.measures import number
from armloop.trials.trial import Trial


class Playback:
    """Serves all of a trial's ticks and readings to the loop, and hands what the loop makes of them to `take`.

    Args:
        take: Gets a block of logged ticks and the same ticks as replayed.

    Attributes:
        first: What `start` returns.
        keep_commands: The estimator and the controller are told that the logged commands were applied, not their
            own. That suits another controller, since the readings answer the logged ones.
        same_plans: The replay should make the trial's plans.
        difference: The first plan that differs, or else the first tick that the loop did not get to.
        plans: How many plans were compared.
    """

    kind, delay, resolution = "replay", None, 0.0  # the trial's launch states what its plant told
    first: State

    def __init__(self, trial: Trial, take: Callable[[Array, Array], None]) -> None:
        self._trial, self._take = trial.whole, take
        self._ticks = trial.first_tick + (number(trial.summary.get("ticks")) or 0)
        self.signals = {name: np.zeros(size) for name, size in trial.header["signals"].items()}
        world = trial.launch.get("world")
        hidden = world.get("objects") if isinstance(world, dict) else None
        poses = {name for name, values in self.signals.items() if len(values) == 7}
        self.sees = set() if trial.header.get("plant") == "hardware" else poses.difference(hidden or ())
        self.events: list[Event] = []
        self.keep_commands, self.same_plans = False, True
        self.difference: Difference | None = None
        self.plans = self._count = 0
        self._script = restoring.events(self._trial, _is_scripted)
        self._next = next(self._script, None)
        self._plan: Event | None = None

    def clock(self, repeat: Callable[[Event], None]) -> Ticks:
        """Yield the logged ticks. What came from outside the loop goes to `repeat` before the tick that it came for."""
        rate = self._trial.header["rate"]
        for block in restoring.blocks(self._trial):
            replayed, self._done = np.empty_like(block), 0
            self._rows = replayed.view(float).reshape(len(block), -1)
            self._logged = {name: block[name] for name in block.dtype.names or ()}
            try:
                for row, time in enumerate(block["time"].tolist()):
                    self._follow_script(repeat)
                    try:
                        yield round(time * rate), 0.0
                    except GeneratorExit:
                        self._ended(block)
                        raise
                    if self._done == row:  # the loop could not finish this tick
                        self._ended(block)
                        return
            finally:
                self._take(block[: self._done], replayed[: self._done])
            gc.collect(1)  # the loop has turned the collector off

    def _ended(self, block: Array) -> None:
        if self._done < len(block):
            self._differ(Difference(self._count, float(block["time"][self._done]), "end"))
        elif self._count < self._ticks:
            self._differ(Difference(self._count, float(block["time"][-1]), "end"))

    def _differ(self, difference: Difference) -> None:
        self.difference = self.difference or difference

    def _follow_script(self, repeat: Callable[[Event], None]) -> None:
        self._plan = None
        while self._next and self._next.details.get("tick", 0) <= self._count:
            if self._next.kind == "plan":
                self._plan = self._next
            else:
                repeat(self._next)
                self._plan = None  # a controller that hung had taken it, to no effect
            self._next = next(self._script, None)

    def plan_arrived(self, tick: int) -> bool:
        """Return whether a plan took over in the present tick of the trial."""
        return self._plan is not None

    def start(self) -> State:
        return self.first

    def read(self, time: float) -> State:
        logged, row = self._logged, self._done
        for name, values in self.signals.items():
            values[:] = logged[name][row]
        q, v, torque, age = (logged[name][row].copy() for name in ("q", "v", "torque", "age"))
        return State(time, q, v, torque, age, Command(*logged["applied"][row]))

    def write(self, command: Command) -> None:
        if self.keep_commands:  # the loop goes on with this very object
            command.q, command.v, command.kp, command.kd, command.torque = self._logged["applied"][self._done].copy()
            command.grip = float(self._logged["applied_grip"][self._done])

    def hold(self, *_: Any) -> None:
        """Do nothing: the readings are as they were."""

    release = add_object = set_obstacles = may_touch = close = hold

    def note(self, event: Event) -> None:
        if event.kind == "plan" and self.same_plans and self._plan:
            self.plans += 1
            logged, replayed = self._plan.details.get("hash"), event.details["hash"]
            if logged != replayed:
                self._differ_in_plan(logged, replayed)
            self._plan = None

    def record(self, tick: Array) -> None:
        if self._plan and self.same_plans:
            self._differ_in_plan(self._plan.details.get("hash"), None)
        self._rows[self._done] = tick[: self._rows.shape[1]]  # an older trial lacks the observer's signals
        self._done += 1
        self._count += 1

    def _differ_in_plan(self, logged: Any, replayed: str | None) -> None:
        time = float(self._logged["time"][self._done])
        self._differ(Difference(self._count, time, "plan", logged=logged, replayed=replayed))


def _is_scripted(event: Event) -> bool:
    """Return whether an event tells something that a replay cannot work out. Format 1 gave its `start` no tick."""
    return isinstance(event.details.get("tick", 0 if event.kind == "start" else None), int) and (
        event.kind in ("plan", "start", "pause", "input")
        or (event.kind == "stop" and bool(event.details.get("outside")))
    )
