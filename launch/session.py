"""One recorded run of an assembly on a plant."""

import datetime
import functools
import hashlib
import os
import platform
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from armloop.common.errors import ArmloopError, Fault, InputError
from armloop.common.progress import progress
from armloop.dynamics.compiler.kernel import host_cpu
from armloop.dynamics.loading.bundle import pack
from armloop.launch.assembly import Assembly, estimator_for, make_estimator
from armloop.launch.storing import code_digests, store
from armloop.runtime import clock
from armloop.runtime.history import History
from armloop.runtime.interface import Event, Plant, State
from armloop.runtime.loop import Loop, Outcome
from armloop.runtime.planning import ProcessReplanning, Replanning
from armloop.runtime.safety.watchdog import LOCKSTEP_PATIENCE, REAL_TIME_PATIENCE
from armloop.runtime.tick import tick_dtype
from armloop.trials.geometry import goal_attachment
from armloop.trials.recorder import McapRecorder
from armloop.trials.trial import Trial, load_trial

TRIAL_FOLDER = Path("runs")
_DECIDING_FOLDERS = ("common", "dynamics", "planning", "runtime", "tasks", "controllers", "sim")
_MEASURED_BY = {"mujoco": "simulation", "emulator": "emulator", "hardware": "encoders"}
_PACKAGES = ("casadi", "llvmlite", "mujoco", "numba", "numpy", "scipy")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run. The arm has stopped and `trial` is complete; a script must not run on."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(f"The arm has stopped. Its trial is {trial.path}.")
        self.trial = trial


def environment() -> dict[str, Any]:
    """Return what a bit-for-bit replay depends on, besides the trial."""
    versions = {"armloop": f"{version('armloop')}+{_source_digest()}", "python": platform.python_version()}
    versions |= {name: import_module(name).__version__ for name in _PACKAGES}
    name, features = host_cpu()
    vectors = [flag[1:] for flag in features.split(",") if re.match(r"\+(avx|fma|neon|sve)", flag)]
    return {"versions": versions, "cpu": f"{name} ({' '.join(vectors)})"}


@functools.cache
def _source_digest() -> str:
    """Tell apart two checkouts that carry one version number."""
    folders = [Path(__file__).parents[1] / name for name in _DECIDING_FOLDERS]
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


class Session:
    """Entering it does all that is slow: it solves, compiles, and starts the recorder and any planner's process.

    So a real arm is armed after that, and before `run`.

    Args:
        plant: Its `signals` must have their names by now. The session neither starts nor closes it.
        plant_kind: "mujoco", "emulator" or "hardware".
        out: The trial's path; the default is a new file in `runs/`.
        attachments: Further files for the trial, such as the calibration.

    Attributes:
        outcome: How `run` ended.
    """

    def __init__(
        self,
        parts: Assembly,
        plant: Plant,
        *,
        plant_kind: str = "mujoco",
        realtime: bool = False,
        out: str | Path | None = None,
        attachments: Mapping[str, bytes] | None = None,
    ) -> None:
        self._parts, self._plant, self._plant_kind, self._realtime = parts, plant, plant_kind, realtime
        self._estimator = estimator_for(parts.launch.estimator, plant, parts.arm.robot)
        self._launch = parts.launch.model_copy(update={"estimator": self._estimator, "scene": parts.arm.robot.scene})
        self._out, self._attachments = out or _new_path(parts), dict(attachments or {})

    def __enter__(self) -> Self:
        parts, state = self._parts, self._parts.resting_state()
        robot = pack(parts.arm.robot)
        launch, named_files = store(self._launch)
        header = {
            **launch,
            "joints": list(parts.arm.joints),
            "rate": parts.launch.rate,
            "clock": "realtime" if self._realtime else "lockstep",
            "plant": self._plant_kind,
            "bus_delay": getattr(self._plant, "delay", 0.0),
            "start": state.q.tolist(),
            "robot_sha256": hashlib.sha256(robot).hexdigest(),
            "started": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            **environment(),
        }
        dtype = tick_dtype(parts.arm.n, {name: len(values) for name, values in self._plant.signals.items()})
        files = {
            "robot": robot,
            **goal_attachment(parts.task.tool_goal()),
            **named_files,
            **code_digests(parts.task, parts.controller),
            **self._attachments,
        }
        with ExitStack() as undo:
            self._recorder = McapRecorder(self._out, header, dtype, files, wait=not self._realtime)
            undo.callback(self._recorder.abandon)
            reset(parts, state)
            self._planning: Replanning | None = None
            if hasattr(parts.controller, "adopt"):
                self._planning = (
                    ProcessReplanning(parts.controller, state) if self._realtime else Replanning(parts.controller)
                )
                undo.callback(self._planning.close)
            estimator = make_estimator(self._estimator, parts.arm, parts.dt)
            self._loop = Loop(parts.arm, self._plant, parts.controller, parts.dt, state, estimator, self._planning)
            self._recorder.ready()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def request_stop(self, reason: str) -> None:
        """Have `run` slow down and hold from its next tick, which may be its first."""
        self._loop.request_stop(reason)

    def run(
        self,
        first: State,
        on_tick: Callable[[State], None] | None = None,
        judge: Callable[[History], dict[str, Any]] | None = None,
    ) -> Trial:
        """Run the task from the plant's present state `first`, leave the arm holding, and return the trial.

        Args:
            judge: Returns the metrics, in place of the task's own `metrics`.
        """
        parts, realtime = self._parts, self._realtime
        fields = {name: np.asarray(value).tolist() for name, value in asdict(first.command).items()}
        readings = {name: np.asarray(getattr(first, name)).tolist() for name in ("time", "q", "v", "age")}
        self._recorder.note(Event(0.0, "start", readings | {"command": fields}))
        # A bar is drawn by a thread, which would take the interpreter from a real-time loop.
        with progress("Running", parts.task.duration, live=not realtime) as show:

            def each_tick(state: State) -> None:
                show(state.time)
                if on_tick:
                    on_tick(state)

            self.outcome = self._loop.run(
                clock.real_time(parts.dt) if realtime else clock.lockstep(),
                first,
                parts.task.duration,
                self._recorder,
                patience=REAL_TIME_PATIENCE if realtime else LOCKSTEP_PATIENCE,
                brake=self._plant_kind != "mujoco",
                on_tick=each_tick,
            )
        metrics: dict[str, Any] = {}
        try:
            metrics = self._metrics(self.outcome, judge or parts.task.metrics)
        finally:  # a fault in a user's metrics must not cost the trial
            self._recorder.close(self.outcome.summary | {"metrics": metrics})
        trial = load_trial(self._recorder.path)
        if not trial.complete:
            raise Fault(f"{self.outcome.summary['reason']} The arm has stopped; {trial.path} holds what was saved.")
        if self.outcome.interrupted:
            raise Interrupted(trial)
        return trial

    def _metrics(self, outcome: Outcome, judge: Callable[[History], dict[str, Any]]) -> dict[str, Any]:
        metrics = judge(outcome.history) if outcome.summary["ticks"] else {}
        reached = bool(metrics.get("reached", True)) and outcome.summary["outcome"] == "completed"
        if self._plant_kind == "hardware" and "collisions" in metrics:
            metrics["collisions"] = None  # nothing there senses them
        return metrics | {"reached": reached, "measured_by": _MEASURED_BY[self._plant_kind]}


def reset(parts: Assembly, state: State) -> None:
    """Reset the controller. An error in a user's own code becomes one message."""
    try:
        parts.controller.reset(state)
    except ArmloopError:
        raise
    except Exception as error:
        raise InputError(f"The controller's reset() raised {error!r}. Nothing has moved.") from error


def _new_path(parts: Assembly) -> Path:
    words = parts.launch.task.kind, parts.launch.controller.kind, parts.arm.name
    label = "-".join(re.sub(r"\W+", "_", word.rpartition(":")[2])[:30] for word in words)
    return TRIAL_FOLDER / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{label}-{os.urandom(2).hex()}.mcap"
