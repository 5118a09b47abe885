"""A run on a serial bus: check the devices, rehearse, take hold, move to the start, run, and leave the arm holding."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import current_thread, main_thread
from typing import Self

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.common.files import as_yaml
from armloop.common.progress import log, progress
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.rearranging import among, with_objects_at
from armloop.dynamics.objects import UNKNOWN
from armloop.dynamics.poses import PoseSampler
from armloop.hw.emulator.hosting import start_host
from armloop.hw.emulator.plant import EmulatedPlant
from armloop.hw.emulator.wire import Emulator
from armloop.hw.joints import Calibration
from armloop.hw.plant import SerialPlant
from armloop.hw.subset import Subset
from armloop.hw.transport.port import Link
from armloop.hw.wiring import connect, load_wired, whole_arm
from armloop.launch.assembly import Assembly, Request, assemble, estimator_for
from armloop.launch.connection.arrival import LOOK_EVERY, Arrival
from armloop.launch.connection.connection import MOVED, Connection, Departure
from armloop.launch.connection.moves import move_tracker, plan_move
from armloop.launch.connection.recording import new_trial_path, open_trial
from armloop.launch.connection.results import conclude
from armloop.launch.devices.ports import Prompt, calibration_for, opened, press_enter
from armloop.launch.devices.scenes import recall_bed, remember
from armloop.launch.rehearsal import rehearse, rehearsed
from armloop.launch.scripting.commanding import Commander, require_gripper
from armloop.launch.spec import Launch
from armloop.planning.moves import MovePlanner
from armloop.planning.validation import require_strength
from armloop.runtime.safety.settings import FIRST_SPEED
from armloop.tasks.task import Task
from armloop.trials.layout import POSITIONING
from armloop.trials.trial import Trial

SETTLING = 0.4
"""Seconds that the arm gets after a move, for its integral term to take up what the model misses."""

_TO_START = "the move to the task's start"


class Deployment:
    """An arm on its bus, for any number of runs. Entering it checks the devices, and moves nothing.

    Args:
        port: None starts an emulator, as the launch's `emulator` and `world` say.
        prompt: Puts the text of a task's `make_ready` to the person. On the emulator nobody is asked.
        passive: Only read the devices, and leave their modes as they are.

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
        passive: bool = False,
    ) -> None:
        self._launch, self._port, self._given, self._prompt = launch, port, calibration, prompt
        self._passive, self._proven = passive, False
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
                host = undo.enter_context(closing(start_host(emulator)))
                self.plant: SerialPlant = EmulatedPlant(robot, host, self.calibration, dt, self._passive)
            else:
                self.calibration = calibration_for(robot, self._given)
                bus = connect(robot, undo.enter_context(opened(self._port)))
                bed = recall_bed(robot.name, bus.link.name, self.calibration, launch)
                self.plant = SerialPlant(robot, bus, self.calibration, dt, self._passive, bed)
            self._realtime, self._rate = not self.plant.bus.link.stepped, round(1 / self.plant.dt, 6)
            if self._realtime and self._port is not None and current_thread() is not main_thread():
                raise InputError(
                    "Only the main thread can stop for Ctrl-C or a hung controller. "
                    "Drive a real arm from there, or through `armloop.connect`."
                )
            self.arm = self._whole = Arm(self.plant.robot)
            if whole_arm(launch.arm) is not launch.arm:
                self._subset = Subset(self.plant, load_wired(launch.arm, launch.scene))
                self.arm = Arm(self._subset.robot)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._undo:
            self.plant.leave()

    def run(self, request: Request | Assembly, out: str | Path | None = None) -> Trial:
        """Rehearse a launch and then run it. A stop on the way to the task's start leaves a trial too."""
        parts = request if isinstance(request, Assembly) else self.assemble(request)
        if parts.task.held_object and self._subset:
            raise InputError("A task that holds something needs every joint on the bus. Leave out `arm.joints`.")
        if parts.task.needs_gripper:
            require_gripper(self.arm, on_bus=True)
        start = self._subset.pose(parts.task.start) if self._subset else parts.task.start
        require_strength(self._whole, start)
        sensing = estimator_for(parts.launch.estimator, self._subset or self.plant, self.arm.robot)
        again = (lambda: self.assemble(request)) if isinstance(request, Request) else None
        parts = rehearsed(parts, sensing, self.plant.kind, again)
        task, lost, attachments = parts.task, self.plant.lost_readings, dict[str, bytes]()
        self.plant.add_object(task.held_object)
        if self._subset:  # the other joints must get there too, and a trial has one set of joints
            out = out or new_trial_path(parts.launch, self.arm.robot)
            with self.connect(out) as connection:
                self.move(connection, _TO_START, start)
                if connection.loop.reason:
                    return self._conclude(connection, task, lost)
            attachments[POSITIONING] = Path(out).read_bytes()
            Path(out).unlink()

        with self.connect(out, parts, attachments) as connection:
            connection.load(task, parts.controller)
            if not self._subset:
                self.move(connection, _TO_START, start, task)
            try:
                Commander(connection, self._prompt).make_ready(task)
            except (Fault, KeyboardInterrupt):
                if not connection.loop.reason:  # else the trial tells of it
                    raise
            if task.may_touch:
                connection.may_touch(task.may_touch)
            connection.start_task(whole_trial=True)
            with progress("Running", live=False):
                connection.advance()
            return self._conclude(connection, task, lost)

    def assemble(self, request: Request) -> Assembly:
        """Build a request's task and controller for this arm, at this bus's rate."""
        if (request.launch.arm, request.launch.scene) != (self._launch.arm, self._launch.scene):
            raise InputError("This connection was made for another `arm` or `scene`. Open a new Deployment.")
        launch = request.launch.model_copy(update={"rate": self._rate})
        parts = assemble(replace(request, launch=launch, arm=self.arm), self.arm.robot)
        if (parts.arm.joints, parts.arm.actuators.kind) != (self.arm.joints, self.arm.actuators.kind):
            raise InputError(
                f"The task was built for {parts.arm!r}, and the bus drives {self.arm!r}. Pass its class, not an object."
            )
        return parts

    def connect(
        self,
        out: str | Path | None = None,
        parts: Assembly | None = None,
        attachments: dict[str, bytes] | None = None,
        record: bool = True,
    ) -> Connection:
        """Return a connection to the joints that `parts` drive, or without them to the whole arm."""
        launch = parts.launch if parts else self._launch.model_copy(update={"rate": self._rate})
        arm, plant = (self.arm, self._subset or self.plant) if parts else (self._whole, self.plant)
        if self._subset and not parts:  # a resolution for each joint was meant for fewer of them
            launch = launch.model_copy(update={"estimator": launch.estimator.model_copy(update={"resolution": None})})
        self._remember(self._launch)
        files = {"calibration": as_yaml(self.calibration.as_json()).encode()}
        start, recorder = parts.task.start if parts else self.plant.pose, None
        if record:
            files |= attachments or {}
            recorder = open_trial(
                launch, arm.robot, plant, start, realtime=self._realtime, out=out, parts=parts, attachments=files
            )
        sensing, dt = launch.estimator, 1 / self._rate
        return Connection(arm, plant, dt, sensing, launch.safety, self._realtime, recorder, self._proven)

    def remember_scene(self, connection: Connection) -> None:
        """Note where a connection has left obstacles and objects, for `release` to go round them."""
        launch, robot, tracker = self._launch, self.plant.robot, connection.loop.objects
        obstacles, objects = list(connection.loop.obstacles.given), {}
        poses = {name: UNKNOWN if name == tracker.held else tracker.poses[name] for name in launch.scene.objects}
        for name, pose in poses.items():
            if not np.isnan(pose[0]):
                placed = {"center": tuple(pose[:3].tolist()), "orientation": tuple(pose[3:].tolist())}
                objects[name] = launch.scene.objects[name].model_copy(update=placed)
        if poses or obstacles != robot.scene.obstacles:
            scene = launch.scene.model_copy(update={"obstacles": obstacles, "objects": objects})
            launch = launch.model_copy(update={"scene": scene})
            if PoseSampler(with_objects_at(among(robot, obstacles), poses)).collision(robot.home):  # it would not load
                home = np.clip(self.plant.pose, robot.limits.low, robot.limits.high).tolist()
                home_by_name = dict(zip(robot.joints, home, strict=True))
                launch = launch.model_copy(update={"arm": launch.arm.model_copy(update={"home": home_by_name})})
            self._remember(launch)

    def _remember(self, launch: Launch) -> None:
        if self._port is not None and not self._passive:
            remember(self.plant.robot.name, self.plant.bus.link.name, self.calibration, launch, self.plant.bed)

    def move(
        self,
        connection: Connection,
        what: str,
        goal: Array,
        task: Task | None = None,
        slow: bool = False,
        allowed: float = 0.0,
    ) -> None:
        """Plan and rehearse a move of the whole arm from where it is found, clear of a task's objects, and make it.

        The first one is `slow`, weak and watched in any case. The arm may stay short by what is `allowed`, m.
        """
        self.plant.refresh()
        arm, dt, x = self._whole, connection.dt, np.r_[self.plant.pose, np.zeros(self._whole.n)]
        planner = MovePlanner(task.surroundings, dt) if task and task.held_object else self._planner
        top_speed = FIRST_SPEED if slow else connection.top_speed
        arguments = {"q": goal.tolist(), "clear_of_task": bool(task), "top_speed": top_speed}
        trajectory = plan_move(planner, "move_joints", x, arguments)
        tracker, motion = move_tracker(arm, dt), Task(arm, dt)
        trajectory = tracker.prepare(trajectory)
        motion.start, motion.duration = self.plant.pose, trajectory.duration + SETTLING
        motion.held_object = task.held_object if task else None
        tracker.follow(trajectory)
        rehearse(what, motion, tracker, connection.sensing, connection.safety, SETTLING + 0.2 * trajectory.duration)
        if not slow:
            log.info("The rehearsal went well. Starting %s.", what)
        connection.move("move_joints", arguments, trajectory, Departure(x, None, connection.activities))
        connection.advance_until(lambda status: not status.engaged, connection.loop.index + round(motion.duration / dt))
        self._await_arrival(connection, goal, allowed)
        self._proven = connection.proven

    def _await_arrival(self, connection: Connection, goal: Array, allowed: float) -> None:
        """Wait for an arm that lags so far that a task would snatch it, and stop one that is stuck."""
        loop, arrival = connection.loop, Arrival(self._whole, goal, allowed)
        while loop.engaged and (np.abs(loop.state.q - goal) > MOVED * self._whole.unit).any():
            if arrival.look(loop.state):
                return
            if arrival.failure:
                connection.stop(arrival.failure)
            connection.advance_until(lambda status: not status.engaged, loop.index + LOOK_EVERY / connection.dt)

    @cached_property
    def _planner(self) -> MovePlanner:
        return MovePlanner(self._whole, 1 / self._rate)

    def grip(self, closure: float) -> bool:
        """Open (0) or close (1) the gripper, with the arm holding where it is; see `Commander.grip`."""
        with self.connect(record=False) as connection:
            connection.advance(lambda: connection.loop.index > 0)
            robot = Commander(connection, self._prompt)
            robot.recover()
            return bool(robot.grip(closure))

    def _conclude(self, connection: Connection, task: Task, lost: int) -> Trial:
        loop = connection.loop
        connection.pause()
        self.remember_scene(connection)
        if loop.reason and not loop.activity.history:
            loop.reason = f"On the way to the task's start: {loop.reason}"
        return conclude(connection, task, lost_readings=self.plant.lost_readings - lost)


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
