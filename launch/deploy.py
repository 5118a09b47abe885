"""A run on a serial bus: check the devices, rehearse, take hold, ramp to the start, run, and leave the arm holding."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import current_thread, main_thread
from typing import Self

import numpy as np
import yaml

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.common.progress import log, progress
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.arm import Arm
from armloop.hw.bus import LOST_TORQUE
from armloop.hw.emulator.host import ProcessHost, SteppedHost
from armloop.hw.emulator.plant import EmulatedPlant
from armloop.hw.emulator.wire import Emulator
from armloop.hw.joints import Calibration
from armloop.hw.plant import SerialPlant
from armloop.hw.subset import Subset
from armloop.hw.transport.port import Link
from armloop.hw.wiring import connect, load_wired, whole_arm
from armloop.launch.assembly import Assembly, Request, assemble, estimator_for, make_estimator
from armloop.launch.devices.ports import Prompt, calibration_for, opened, press_enter
from armloop.launch.judging import Judge
from armloop.launch.moving import SETTLING, SHORTEST, Move, Mover
from armloop.launch.rehearsal import rehearse
from armloop.launch.session import Interrupted, Session, reset
from armloop.launch.spec import Launch
from armloop.runtime import clock
from armloop.runtime.interface import State
from armloop.runtime.loop import Loop, Outcome
from armloop.runtime.safety.watchdog import LOCKSTEP_PATIENCE, REAL_TIME_PATIENCE
from armloop.sim.ball import BallInPlay
from armloop.tasks.task import Task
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
        arm: What tasks drive, as its devices make it: the joints in the launch's `arm.joints`.
        plant: Has every joint that is on the bus.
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
        self._subset: Subset | None = None

    def __enter__(self) -> Self:
        launch = self._launch
        robot = load_wired(whole_arm(launch.arm), launch.scene)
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
                    closing(ProcessHost(emulator) if launch.emulator.clock == "wall" else SteppedHost(emulator))
                )
                self.plant: SerialPlant = EmulatedPlant(robot, host, self.calibration, dt)
            else:
                self.calibration = calibration_for(robot, self._given)
                bus = connect(robot, undo.enter_context(opened(self._port)))
                self.plant = SerialPlant(robot, bus, self.calibration, dt)
            self._realtime = not self.plant.bus.link.stepped
            if self._realtime and not self.emulated and current_thread() is not main_thread():
                raise InputError(
                    "Only the main thread can stop for Ctrl-C or a hung controller. "
                    "Drive a real arm from there, or from a process of its own."
                )
            self._sensing = estimator_for(launch.estimator.model_copy(update={"resolution": None}), self.plant, robot)
            self.arm = self._whole = Arm(self.plant.robot)
            if whole_arm(launch.arm) is not launch.arm:
                self._subset = Subset(self.plant, load_wired(launch.arm, launch.scene))
                self.arm = Arm(self._subset.robot)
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
        """Plan and rehearse a move of the whole arm. Return a function that makes it, or else raises `Stopped`."""
        plant, arm, dt = self.plant, self._whole, self.plant.dt
        plant.refresh()
        start, zero = plant.pose, np.zeros(arm.n)
        route = Move(arm, dt, start, end, self._task.surroundings if self._task and self._task.held_object else None)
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
        if self.emulated:
            return
        self._prompt(text)
        self.plant.refresh()
        for device in self.plant.bus.devices:
            if not device.enabled:  # its joint has sunk, and would leap back
                raise Fault(f"{device} {LOST_TORQUE}")

    def grip(self, closure: float) -> None:
        """Open (0) or close (1) the gripper at the task's start, and wait for it."""
        assert self._task
        self.prepare_move("the grip", self._start(self._task), closure)()

    def run(self, request: Request | Assembly, out: str | Path | None = None) -> Trial:
        """Rehearse a launch and then run it. A stop on the way to the task's start leaves a trial too."""
        parts = request if isinstance(request, Assembly) else self.assemble(request)
        task, plant, self._task = parts.task, self.plant, parts.task
        if task.held_object and "gripper" not in plant.signals:
            raise InputError("A throw needs a gripper. Give the arm a `gripper`, and its joint a device under `bus`.")
        if task.held_object and self._subset:
            raise InputError("A throw on a bus needs every joint that has a device. Leave out `arm.joints`.")
        _require_strength(self._whole, self._start(task))
        reset(parts, parts.resting_state())
        with progress("Rehearsing in MuJoCo"):
            sensing = estimator_for(parts.launch.estimator, self._subset or plant, parts.arm.robot)
            rehearse("the task", task, parts.controller, sensing, task)
        if isinstance(request, Request) and parts.launch.controller.kind not in CONTROLLERS:
            parts = self.assemble(request)  # a user's class may remember the rehearsal
            self._task = parts.task
        if isinstance(plant, EmulatedPlant):
            plant.add_objects(BallInPlay(task.held_object) if task.held_object else None)
        return self._perform(parts, out)

    def _perform(self, parts: Assembly, out: str | Path | None) -> Trial:
        task, driven = parts.task, self._subset or self.plant
        stored = yaml.safe_dump(self.calibration.as_json(), sort_keys=False)
        with Session(
            parts,
            driven,
            plant_kind="emulator" if self.emulated else "hardware",
            realtime=self._realtime,
            out=out,
            attachments={"calibration": stored.encode()},
        ) as session:
            ramp = self.prepare_move("the move to the task's start", self._start(task))
            log.info("The rehearsal went well. Moving to the start.")
            interrupted = False
            try:
                ramp()
                task.make_ready(self)
            except Stopped as stopped:
                session.request_stop(f"On the way to the task's start: {stopped}")
                first = replace(stopped.outcome.state, time=0.0, command=self.plant.command)
                first, interrupted = (
                    self._subset.narrowed(first) if self._subset else first,
                    stopped.outcome.interrupted,
                )
            else:
                first = driven.start()
            judge = Judge(task, self.plant, driven.signals.get("true_q"))
            trial = session.run(first, judge.follow, judge.metrics)
        if interrupted:
            raise Interrupted(trial)
        return trial

    def _start(self, task: Task) -> Array:
        return self._subset.pose(task.start) if self._subset else task.start


def _require_strength(arm: Arm, pose: Array) -> None:
    for name, needed, limit in zip(arm.joints, np.abs(arm.holding_torque(pose)), arm.limits.torque, strict=True):
        if needed > limit:
            raise InputError(
                f"Holding the task's start takes {needed:.3g} N m at joint {name!r}, and its motor gives {limit:.3g}. "
                "Check its `motor` and `ratio`, any limit stored in it and the links' masses, or set another `home`."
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
