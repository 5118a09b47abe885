"""A run on a serial bus: check the devices, rehearse, take hold, ramp to the start, run, and leave the arm holding."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.common.progress import log, progress
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.arm import Arm
from armloop.hw.emulator.plant import EmulatedPlant, ProcessHost, SteppedHost
from armloop.hw.emulator.wire import Emulator
from armloop.hw.joints import Calibration
from armloop.hw.plant import SerialPlant
from armloop.hw.port import Link
from armloop.hw.wiring import connect, load_wired
from armloop.launch.assembly import Assembly, Request, assemble, estimator_for, make_estimator
from armloop.launch.connecting import Prompt, calibration_for, opened, press_enter
from armloop.launch.moving import SETTLING, SHORTEST, Move, Mover
from armloop.launch.rehearsing import ball_of, rehearse
from armloop.launch.session import Interrupted, Session, reset
from armloop.launch.spec import Launch
from armloop.runtime import clock
from armloop.runtime.history import MAX_KEPT
from armloop.runtime.interface import State
from armloop.runtime.loop import Loop, Outcome
from armloop.runtime.watchdog import LOCKSTEP_PATIENCE, REAL_TIME_PATIENCE
from armloop.tasks.task import Task
from armloop.tasks.throw import Throw
from armloop.trials.trial import Trial

MOVED = 0.05
"""If a joint is this many rad from where it was when the rehearsal began, the rehearsal no longer counts."""


class Stopped(Fault):
    """A move ended in a controlled stop."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.summary["reason"])
        self.outcome = outcome


class Deployment:
    """A connection to an arm, for any number of runs. Entering it checks the devices, and moves nothing.

    A throw waits to be loaded, and for the go-ahead. A task of your own that needs a person has a method
    `make_ready(stage)`. That is called once the arm holds at the task's start, and may call `ask` and `grip`.

    Args:
        port: None starts an emulator, as the launch's `emulator` and `world` say.
        prompt: Puts `ask`'s text to the person. On the emulator nobody is asked.

    Attributes:
        plant: Its `robot` is the arm as its devices make it.
    """

    def __init__(
        self,
        launch: Launch,
        port: str | Path | Link | None = None,
        calibration: str | Path | Calibration | None = None,
        prompt: Prompt = press_enter,
    ) -> None:
        self._launch, self._port, self._given, self._prompt = launch, port, calibration, prompt
        self.emulated = port is None
        self._task: Task | None = None

    def __enter__(self) -> Self:
        launch = self._launch
        robot = load_wired(launch.arm, launch.scene)
        for note in robot.notes:
            log.info("%s", note)
        if robot.limits.unstated:
            raise InputError(
                f"An arm on a bus needs finite limits, and nothing states these: {', '.join(robot.limits.unstated)}. "
                "Give them under `limits` in the arm's file."
            )
        rate = launch.rate or robot.spec.rate
        dt = 1 / rate if rate else None
        with ExitStack() as undo:
            if self._port is None:
                emulator = Emulator(robot, launch.world, launch.emulator)
                self.calibration = calibration_for(robot, self._given or emulator.bench.calibration())
                host = undo.enter_context(
                    closing(
                        ProcessHost(emulator) if launch.emulator.clock == "wall" else SteppedHost(emulator)
                    )
                )
                self.plant: SerialPlant = EmulatedPlant(robot, host, self.calibration, dt)
            else:
                self.calibration = calibration_for(robot, self._given)
                bus = connect(robot, undo.enter_context(opened(self._port)))
                self.plant = SerialPlant(robot, bus, self.calibration, dt)
            self._realtime = not self.plant.bus.link.stepped
            self._sensing = estimator_for(launch.estimator, self.plant, robot)
            self.arm = Arm(self.plant.robot)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._undo:
            self.plant.leave()

    def assemble(self, request: Request) -> Assembly:
        """Build a request's task and controller for this arm, at this bus's rate."""
        if (request.launch.arm, request.launch.scene) != (self._launch.arm, self._launch.scene):
            raise InputError("This connection was made for another `arm` or `scene`. Open a new Deployment.")
        launch = request.launch.model_copy(update={"rate": round(1 / self.plant.dt, 6)})
        parts = assemble(replace(request, launch=launch, arm=self.arm), self.arm.robot)
        if (parts.arm.joints, parts.arm.actuators.kind) != (self.arm.joints, self.arm.actuators.kind):
            raise InputError(
                f"The task was built for {parts.arm!r}, and the bus drives {self.arm!r}. Pass its class, not an object."
            )
        return parts

    def prepare_move(self, what: str, end: Array, grip: float | None = None) -> Callable[[], None]:
        """Plan and rehearse a move from where the arm is. Return the function that makes it, or raises `Stopped`."""
        plant, arm, dt = self.plant, self.arm, self.plant.dt
        plant.refresh()
        start, zero = plant.pose, np.zeros(arm.n)
        route = Move(arm, dt, start, end, self._task.surroundings if isinstance(self._task, Throw) else None)
        mover, state = Mover(route, grip), State(0.0, start, zero, zero, zero, plant.holding_command())
        mover.reset(state)
        resting = SETTLING + 0.2 * (route.duration - SHORTEST)
        rehearse(what, route, mover, self._sensing, self._task if grip is None else None, resting)
        mover.reset(state)
        loop = Loop(arm, plant, mover, dt, state, make_estimator(self._sensing, arm, dt))

        def move() -> None:
            plant.refresh()
            if (shift := np.abs(plant.pose - start) / route.envelope.unit).max() > MOVED:
                raise Fault(
                    f"Joint {arm.joints[shift.argmax()]!r} has moved since the rehearsal. "
                    "Keep the arm still, and try again."
                )
            ticks = clock.real_time(dt) if self._realtime else clock.lockstep()
            patience = REAL_TIME_PATIENCE if self._realtime else LOCKSTEP_PATIENCE
            outcome = loop.run(ticks, plant.start(), route.duration, patience=patience, brake=True)
            if outcome.summary["reason"]:
                raise Stopped(outcome)

        return move

    def ask(self, text: str) -> None:
        """Wait for the person's go-ahead, while the arm holds still."""
        if not self.emulated:
            self._prompt(text)

    def grip(self, closure: float) -> None:
        """Open (0) or close (1) the gripper at the task's start, and wait for it."""
        assert self._task
        self.prepare_move("the grip", self._task.start, closure)()

    def _make_ready(self, task: Task) -> None:
        if isinstance(task, Throw):
            if not self.emulated:  # where the ball is in the hand already
                self.grip(0.0)
            self.ask("Hold the ball between the open jaws. They close next.")
            self.grip(1.0)
            self.ask(f"{task.landing_zone()} Stand clear: the arm throws next.")
        if make_ready := getattr(task, "make_ready", None):
            make_ready(self)

    def run(self, request: Request | Assembly, out: str | Path | None = None) -> Trial:
        """Rehearse a launch and then run it. A stop on the way to the task's start leaves a trial too."""
        parts = request if isinstance(request, Assembly) else self.assemble(request)
        task, plant, self._task = parts.task, self.plant, parts.task
        if isinstance(task, Throw) and "gripper" not in plant.signals:
            raise InputError(
                "A throw needs a gripper. Give the arm a `gripper`, and its joint a device under `bus`."
            )
        _require_strength(parts.arm, task.start)
        reset(parts, parts.resting_state())
        with progress("Rehearsing in MuJoCo"):
            sensing = estimator_for(parts.launch.estimator, plant, parts.arm.robot)
            rehearse("the task", task, parts.controller, sensing, task)
        if isinstance(request, Request) and parts.launch.controller.kind not in CONTROLLERS:
            parts = self.assemble(replace(request, task=task))  # a user's class may remember the rehearsal
        if isinstance(plant, EmulatedPlant):
            plant.furnish(ball_of(task))
        stored = yaml.safe_dump(self.calibration.model_dump(mode="json", exclude_none=True), sort_keys=False)
        kind = "emulator" if self.emulated else "hardware"
        session = BusSession(
            parts,
            plant,
            plant_kind=kind,
            realtime=self._realtime,
            out=out,
            attachments={"calibration": stored.encode()},
        )
        with session:
            ramp = self.prepare_move("the move to the task's start", task.start)
            log.info("The rehearsal went well. Moving to the start.")
            try:
                ramp()
                self._make_ready(task)
            except Stopped as stopped:
                return session.abort(stopped.outcome)
            return session.run(plant.start())


class BusSession(Session):
    """Counts the readings that were dropped. On the emulator, it judges the task by where the arm really went."""

    _plant: SerialPlant

    def run(self, first: State, on_tick: Callable[[State], None] | None = None) -> Trial:
        self._lost_before, self._trail = self._plant.lost_readings, None
        if (true_q := self._plant.signals.get("true_q")) is None:
            return super().run(first, on_tick)
        duration = self._parts.task.duration + 5
        step = max(self._parts.dt, duration / MAX_KEPT)
        trail = self._trail = np.full((round(duration / step) + 1, 1 + len(true_q)), np.nan)

        def follow(state: State) -> None:
            row = trail[min(round(state.time / step), len(trail) - 1)]
            row[0], row[1:] = state.time, true_q

        return super().run(first, follow)

    def abort(self, outcome: Outcome) -> Trial:
        """Record a run that was stopped before its task began."""
        self._loop.request_stop(f"On the way to the task's start: {outcome.summary['reason']}")
        trial = self.run(replace(outcome.state, time=0.0, command=self._plant.command))
        if outcome.interrupted:
            raise Interrupted(trial)
        return trial

    def _metrics(self, outcome: Outcome) -> dict[str, Any]:
        extra: dict[str, Any] = {"lost_readings": self._plant.lost_readings - self._lost_before}
        if self._trail is not None and len(trail := self._trail[~np.isnan(self._trail[:, 0])]):
            history = outcome.history
            q = replace(history, time=trail[:, 0]).at(history.time, trail[:, 1:])
            outcome, extra["measured_by"] = replace(outcome, history=replace(history, q=q)), "emulator"
        return super()._metrics(outcome) | extra


def _require_strength(arm: Arm, pose: Array) -> None:
    for name, needed, limit in zip(
        arm.joints, np.abs(arm.holding_torque(pose)), arm.limits.torque, strict=True
    ):
        if needed > limit:
            raise InputError(
                f"Holding the task's start takes {needed:.3g} N m at joint {name!r}, and its motor gives {limit:.3g}. "
                "Check its `motor` and `ratio` and the links' masses, or set another `home`."
            )


def deploy(
    request: Request,
    *,
    port: str | Path | Link | None = None,
    calibration: str | Path | Calibration | None = None,
    out: str | Path | None = None,
) -> Trial:
    """Run once on the arm at `port`, or without one on the emulator."""
    with Deployment(request.launch, port, calibration) as arm:
        return arm.run(request, out)
