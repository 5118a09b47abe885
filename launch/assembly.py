"""From a launch to the arm, task, controller and estimator that it names."""

import inspect
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.kinds import build, find_class
from armloop.common.progress import log
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import slowest_rate
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.robot import Robot
from armloop.launch.spec import DEFAULT_RATE, BuiltTask, EstimatorSpec, Launch
from armloop.runtime.interface import Controller, Plant
from armloop.tasks.kinds import MAX_DURATION, TASKS
from armloop.tasks.task import Task


@dataclass(frozen=True)
class Request:
    """A launch, with any task or controller that was given as a class or an object.

    Attributes:
        folder: Where a `module:Class` is looked for, besides the working folder.
        arm: An arm that is already loaded.
        start: Where the arm is, for a task that is to start there unless it is given a `start`.
    """

    launch: Launch
    folder: Path = Path()
    task: Any = None
    controller: Any = None
    arm: Arm | None = None
    start: Array | None = None

    def find_task(self) -> Any:
        """Return the task's class, or the task if it was given as an object."""
        return self.task or find_class("task", self.launch.task.kind, TASKS, self.folder)

    def load_robot(self) -> Robot:
        """Return the arm in its scene, and tell the user what loading had to assume."""
        spec, scene = self.launch.arm, self.launch.scene
        if self.arm and (self.arm.robot.spec, self.arm.robot.scene.model_dump()) == (spec, scene.model_dump()):
            return self.arm.robot
        start = self.launch.task.options.get("start") if self.launch.task.kind in TASKS else None
        try:
            robot = load_robot(spec, scene)
        except InputError:
            if not (start and scene.obstacles):
                raise
            robot = load_robot(spec.model_copy(update={"home": start}), scene)  # an obstacle may be where home is
        for note in robot.notes:
            log.info("%s", note)
        return robot


@dataclass(frozen=True)
class Assembly:
    """The parts of a run that do not depend on the plant. `launch` has its rate filled in, and `dt` is in s."""

    launch: Launch
    arm: Arm
    task: Task
    controller: Controller
    dt: float


def rate_for(launch: Launch, arm: Arm) -> float:
    """Return the control rate, Hz. Refuses one that is too slow for this arm."""
    rate, slowest = launch.rate or arm.robot.spec.rate or DEFAULT_RATE, slowest_rate(arm)
    if rate < slowest:
        raise InputError(f"At {rate:g} Hz this arm would fall too far between ticks. Set a rate of {slowest} or more.")
    return rate


def assemble_task(request: Request, robot: Robot | None = None) -> tuple[Launch, Task]:
    """Build the task, on `robot` if one is given. Returns it, and the launch with its rate filled in."""
    launch, robot = request.launch, robot or request.load_robot()
    built = request.task if isinstance(request.task, Task) else None
    arm = request.arm if request.arm and request.arm.robot is robot else Arm(robot)
    rate = rate_for(launch.model_copy(update={"rate": launch.rate or (built and 1 / built.dt)}), arm)
    launch = launch.model_copy(update={"rate": rate})
    if built and (built.arm.robot is not robot or abs(built.dt * rate - 1) > 1e-9):
        raise InputError(
            "A task that is already built keeps its own arm, scene and rate, and this run has others "
            "(on a bus, it always does). Pass the task's class instead."
        )
    task = request.find_task()
    if inspect.isclass(task):
        known = TASKS[launch.task.kind].options if launch.task.kind in TASKS else None
        starts_anywhere = known and "start" in known.model_fields
        here = {"start": request.start.tolist()} if request.start is not None and starts_anywhere else {}
        task = build("task", task, (arm, 1 / rate), here | launch.task.options)
    if not (isinstance(task, Task) and isinstance(task, BuiltTask)):
        raise InputError(f"{launch.task.kind} must extend armloop.tasks.Task, and call its __init__(arm, dt).")
    if not task.dt <= task.duration <= MAX_DURATION:
        raise InputError(f"task.duration is {task.duration:g} s, and must be from one tick to {MAX_DURATION:g} s.")
    if request.start is not None and launch.task.kind not in TASKS and task.reference is None:
        task.start = request.start  # with a motion of its own, a user's task keeps its start
    task.start = checked("The task's start", task.start, task.arm.n)
    task.reseed(launch.seed)
    if task.uncertain and launch.estimator.enabled is None:
        launch = launch.model_copy(update={"estimator": launch.estimator.model_copy(update={"enabled": True})})
    return launch, task


def assemble(request: Request, robot: Robot | None = None) -> Assembly:
    """Build the task and the controller, on `robot` if one is given."""
    launch, task = assemble_task(request, robot)
    kind, options, dt = launch.controller.kind, launch.controller.options, 1 / (launch.rate or 0)
    controller = request.controller or _controller_class(launch, request.folder)
    if inspect.isclass(controller):
        declared = CONTROLLERS[kind].options if kind in CONTROLLERS else None
        if "seed" in (declared.model_fields if declared else inspect.signature(controller).parameters):
            options = {"seed": launch.seed} | options
        controller = build("controller", controller, (task.arm, task, dt), options)
    if not isinstance(controller, Controller):
        raise InputError(f"{kind} is no controller: it needs the methods reset(state) and act(state).")
    return Assembly(launch, task.arm, task, controller, dt)


def _controller_class(launch: Launch, folder: Path) -> Any:
    kind, task = launch.controller.kind, launch.task.kind
    if only := kind in CONTROLLERS and kind != "agent" and task in TASKS and TASKS[task].only:  # which plans nothing
        if kind not in only:
            raise InputError(f"{kind} cannot run {task}. Choose from: {', '.join(only)}.")
        return pkgutil.resolve_name(only[kind])
    return find_class("controller", kind, CONTROLLERS, folder)


def estimator_for(wanted: EstimatorSpec, plant: Plant, robot: Robot) -> EstimatorSpec:
    """Fill in the estimator's settings from what the plant says of its sensors and its bus, and what was identified."""
    known = robot.identified.delay_on(plant.delay) if robot.identified else plant.delay or 0.0
    delay = known if wanted.delay is None else wanted.delay
    resolution = np.asarray(plant.resolution if wanted.resolution is None else wanted.resolution)
    if resolution.size not in (1, len(robot.joints)):
        raise InputError(f"estimator.resolution needs one number, or one for each of {len(robot.joints)} joints.")
    helps = bool(delay or resolution.any() or wanted.noise)
    enabled = helps if wanted.enabled is None else wanted.enabled
    return EstimatorSpec(enabled=enabled, delay=delay, resolution=resolution.tolist(), noise=wanted.noise)
