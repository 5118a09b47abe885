"""The parts of a run, built again from its trial alone.

A trial may be a stranger's. No path in its launch is opened, and no class that it names is imported.
"""

import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.bundle import unpack
from armloop.dynamics.loading.rearranging import arranged
from armloop.dynamics.robot import Robot
from armloop.launch import running
from armloop.launch.assembly import Request, assemble_task
from armloop.launch.connection.recording import environment
from armloop.launch.connection.storing import PARTS, is_path, store, write_files
from armloop.launch.spec import Launch, Settings, resolve
from armloop.runtime.interface import Command, Event, State
from armloop.tasks.kinds import MAX_DURATION
from armloop.tasks.task import Task
from armloop.trials.trial import Trial

_SPARSEST = 100  # periods a tick on average, beyond the longest task. Simulating a forged gap would take for ever


@dataclass(frozen=True)
class Restored:
    """A trial, with what the user changed for its replay.

    Attributes:
        robot, stored: The arm to replay with, and the trial's own.
        settings: The keys in which `request.launch` differs from the launch that was run.
        unnamed: The user classes, by "task" or "controller", that the trial names and the user has not.
        folder: What the names of the task's attachments begin with.
        arrangement: Where the objects were when a script ran the task; see `rearranging.arranged`.
    """

    trial: Trial
    robot: Robot
    stored: Robot
    request: Request
    settings: list[str]
    unnamed: dict[str, str]
    folder: str = ""
    arrangement: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_script(self) -> bool:
        """The trial is of a connection, whose tasks are among its inputs."""
        return "task" not in self.trial.launch

    @property
    def dt(self) -> float:
        """The control period, s."""
        return 1 / self.trial.header["rate"]

    def task(self) -> Task:
        """Build the task. For a script, or a class that has not been named, a bare one gives the start."""
        if "task" not in self.unnamed and (self.folder or not self.is_script):
            return assemble_task(self.request, arranged(self.robot, self.arrangement))[1]
        task = Task(Arm(self.robot), self.dt)
        task.start = _numbers(self.trial, self.trial.header.get("start"))
        return task

    def changes(self) -> list[str]:
        """Return what is not as it was when the trial was recorded."""
        then, now = self.trial.header, environment()
        versions = then["versions"] if isinstance(then.get("versions"), dict) else {}
        pairs = [(name, versions.get(name), version) for name, version in now["versions"].items()]
        pairs.append(("The CPU", then.get("cpu"), now["cpu"]))
        found = [f"{name} was {old} and is {new}" for name, old, new in pairs if old != new]
        if then.get("robot_sha256") not in (None, hashlib.sha256(self.trial.attachments["robot"]).hexdigest()):
            found.append("The arm's model in the trial is not the one that it was recorded with")
        return found + self.changed_settings()

    def changed_settings(self) -> list[str]:
        """Return what the user has changed, in words."""
        return [
            "--arm replaces the arm's model" if key == "arm" else f"{key} is set to another value"
            for key in self.settings
        ]


RestoreRun = Callable[[dict[str, Any]], AbstractContextManager[Restored]]
"""Restores one of a script's tasks, given the arguments of its `load` input."""


@contextmanager
def restore(
    trial: Trial,
    run: Mapping[str, Any] | None = None,
    *,
    arm: Any = None,
    task: Any = None,
    controller: Any = None,
    policy: Any = None,
    set: Settings = (),
) -> Iterator[Restored]:
    """Yield the trial's launch and arm, with `run`'s overrides applied. Its files exist inside the block.

    Args:
        run: For one of a script's tasks, the arguments of its `load` input.
    """
    if "robot" not in trial.attachments:
        raise InputError(f"{trial.path} holds no model of its arm. Replay a trial that `armloop run` wrote.")
    if trial.header.get("plant") == "replay":
        raise InputError(f"{trial.path} is the result of a replay. Compare or export it, or replay its trial.")
    robot = stored = unpack(trial.attachments["robot"])
    if robot.joints != trial.joints:
        raise damaged(trial, "its model has other joints than its ticks")
    match run:
        case None:
            own, outside, prefix, start = dict[str, Any](), trial.outside_files, "", None
        case {"launch": dict(own), "outside_files": dict(outside), "folder": str(prefix), "start": start}:
            own, start = {key: own.get(key) for key in (*PARTS, "seed")}, _numbers(trial, start)
        case _:
            raise damaged(trial, "it does not say which task a script ran")
    with tempfile.TemporaryDirectory(prefix="armloop-") as folder:
        recorded = _recorded_launch(trial, trial.launch | own, prefix, robot, Path(folder))
        if run:
            task, controller = _meant(task, recorded.task.kind), _meant(controller, recorded.controller.kind)
        given = {"task": task, "controller": controller}
        base = recorded.model_copy(
            update={
                what: getattr(recorded, what).model_copy(update={"kind": running.kind_of(part)})
                for what, part in given.items()
                if _same_class(running.kind_of(part), getattr(recorded, what).kind)
            }
        )  # the same class from another place keeps its options
        loaded = Arm(robot) if arm is None else arm
        request = running.request(base, arm=loaded, task=task, controller=controller, policy=policy, set=set)
        settings = _differing(base.as_json(), request.launch.as_json())
        if "rate" in settings:
            raise InputError("A replay keeps the trial's ticks, so its rate cannot be set. Use `armloop run`.")
        if arm is not None:
            robot = _other_robot(trial, robot, request)
            settings = ["arm", *(key for key in settings if not key.startswith("arm."))]
        elif any(key.startswith(("arm.", "scene.")) for key in settings):
            raise InputError("The trial holds its arm and scene as built. To change them, give --arm as well.")
        unnamed = {
            what: kind
            for what, part in given.items()
            if part is None and ":" in (kind := getattr(request.launch, what).kind) and f"{what}.kind" not in settings
        }
        same = _same_outside_files(trial, outside, request.launch, settings, unnamed)
        request = replace(request, start=start, arm=request.arm if arm is None else Arm(robot))
        changed = [key for key in settings if key not in same]
        yield Restored(trial, robot, stored, request, changed, unnamed, prefix, run or {})


def _meant(given: Any, recorded: str) -> Any:
    """Return which of the classes that the user has named stands for a script's, or a kind that replaces them all."""
    named = given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    fitting = (
        each for each in named if ":" not in (kind := running.kind_of(each) or ":") or _same_class(kind, recorded)
    )
    return next(fitting, None)


def _same_outside_files(
    trial: Trial, outside: dict[str, str], launch: Launch, settings: list[str], unnamed: dict[str, str]
) -> set[str]:
    """Return the keys of the files of a user's class that have been given again with the same content."""
    for key in outside:
        what, _, name = key.partition(".")
        if name != "kind" and what not in unnamed and {key, f"{what}.kind"}.isdisjoint(settings):
            raise InputError(
                f"{trial.path} does not hold the file that your class was given as {key!r:.200}. "
                "Give it again with --set."
            )
    given = store(launch)[0]["outside_files"] if outside else {}
    return {key for key, digest in outside.items() if given.get(key) == digest}


def _same_class(given: str | None, recorded: str) -> bool:
    return bool(given and ":" in given and recorded.endswith(given[given.rindex(":") :]))


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    keys = []
    for name, section in new.items():
        if not isinstance(section, dict):
            keys += [name] * (section != old[name])
        elif section.get("kind") != old[name].get("kind"):
            keys.append(f"{name}.kind")
        else:
            keys += [f"{name}.{key}" for key in old[name] | section if section.get(key) != old[name].get(key)]
    return keys


def _recorded_launch(trial: Trial, launch: dict[str, Any], prefix: str, robot: Robot, folder: Path) -> Launch:
    """Return the trial's launch, in which each file is a copy in `folder` of the one that the trial holds."""
    document = launch | {"arm": robot.spec.model_dump(exclude_unset=True), "rate": trial.header["rate"]}
    try:
        document = resolve(document).as_json()
    except InputError as error:
        raise InputError(f"{trial.path} has a launch that this armloop cannot run: {error}") from None
    for what, kinds in PARTS.items():
        options = document[what] if document[what]["kind"] in kinds else {}
        for name, value in options.items():
            if is_path(value):
                suffix = Path(value).suffix
                copy = folder / f"{what}.{name}{suffix if re.fullmatch(r'[.][A-Za-z0-9]{1,9}', suffix) else ''}"
                if not write_files(f"{prefix}files/{what}.{name}", trial.attachments, copy):
                    raise damaged(trial, f"it lacks the file that {what}.{name} names")
                options[name] = str(copy)
    return resolve(document)


def _other_robot(trial: Trial, stored: Robot, request: Request) -> Robot:
    from armloop.hw.wiring import load_wired

    on_bus = trial.header.get("plant") != "mujoco"
    robot = load_wired(request.launch.arm, request.launch.scene) if on_bus else request.load_robot()
    if robot.joints != stored.joints:
        raise InputError(f"The trial's joints are {stored.joints}, but --arm has {robot.joints}. Give the same arm.")
    if not on_bus:
        return robot
    limits = replace(robot.limits, low=stored.limits.low, high=stored.limits.high)  # as calibrated
    actuators = robot.actuators
    if actuators.kind == "position":  # a servo's gains were read from it
        kp = stored.actuators.kp * gain_ratio(robot, stored)
        actuators = replace(actuators, kp=kp, kd=stored.actuators.kd)
    return replace(robot, limits=limits, actuators=actuators)


def gain_ratio(robot: Robot, stored: Robot) -> Array:
    """Return how much more torque `robot` expects of its devices than `stored` does, for the same signal; (n,)."""
    new, old = (1.0 if each.actuators.gain is None else each.actuators.gain for each in (robot, stored))
    return np.ones(len(robot.joints)) * new / old


def blocks(trial: Trial) -> Iterator[Array]:
    """Yield the trial's ticks in blocks, refusing times that no run can have."""
    last, latest = -1.0, MAX_DURATION
    for block in trial.blocks():
        latest += _SPARSEST * len(block) / trial.header["rate"]
        indexes = np.rint(block["time"] * trial.header["rate"])
        if not ((np.diff(indexes, prepend=last) > 0).all() and block["time"][-1] <= latest):
            raise damaged(trial, "its ticks are not in the order of time")
        last = indexes[-1]
        yield block


def events(trial: Trial, wanted: Callable[[Event], bool]) -> Iterator[Event]:
    """Yield the `wanted` events in constant memory."""
    waiting: list[Event] = []
    for _ in trial.blocks(lambda event: waiting.append(event) if wanted(event) else None):
        yield from waiting
        waiting.clear()
    yield from waiting


def first_state(trial: Trial, event: Event) -> State:
    """Return the plant's state as torque came on, which a `start` event holds."""
    match event:
        case Event(details={"time": int(time) | float(time), "command": dict(command)} as start) if abs(time) < 1e12:
            q, v, age = (_numbers(trial, start.get(name)) for name in ("q", "v", "age"))
            fields: list[Any] = [_numbers(trial, command.get(name)) for name in ("q", "v", "kp", "kd", "torque")]
            held = Command(*fields)
            held.grip = command["grip"] if isinstance(command.get("grip"), int | float) else None
            return State(time, q, v, np.zeros_like(q), age, held)
    raise damaged(trial, "it does not say how the run started")


def _numbers(trial: Trial, values: Any) -> Array:
    try:
        return np.full(len(trial.joints), np.array(values, dtype=float))
    except (TypeError, ValueError, OverflowError):
        raise damaged(trial, "its start does not have one number for each joint") from None


def damaged(trial: Trial, cause: str) -> InputError:
    return InputError(f"{trial.path} cannot be replayed: {cause}. Use another copy of it.")
