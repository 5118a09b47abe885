"""A movement primitive from a demonstration: a trial, or a log of joint positions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.log_spec import LogSpec, is_log
from armloop.common.schema import validate
from armloop.controllers.compliance import Compliance
from armloop.controllers.kinds import Pi2Options
from armloop.controllers.policies.file import Policy, TrainingProgress, identity
from armloop.controllers.solvers.pi2.primitives import Dmp
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import PLANNING_STEP
from armloop.tasks.task import Task
from armloop.tasks.waypoints import Waypoints
from armloop.trials.trial import Trial, load_trial

_WEIGHTS = 20
_STILL = 0.005  # of the whole movement


def _guided(trial: Trial) -> Array:
    """Return which ticks count: the last stretch in which a script left the arm to a hand, or else all."""
    ticks = np.ones(len(trial.time), bool)
    changes = [each for each in trial.inputs if each.details.get("call") == "comply"]
    for change, end in zip(changes, [*(each.time for each in changes[1:]), np.inf], strict=False):
        match change.details:
            case {"arguments": {"compliance": dict(settings)}} if validate(Compliance, settings, "comply").guides:
                ticks = (trial.time >= change.time) & (trial.time < end)
    return ticks


def read_demonstration(path: str | Path, arm: Arm, spec: LogSpec | None = None) -> tuple[Array, Array]:
    """Return times (samples,) from 0 and positions (samples, n), less any standing still at either end."""
    if Path(path).suffix.lower() == ".mcap" and not is_log(Path(path)):
        trial = load_trial(path)
        if tuple(trial.header["joints"]) != arm.joints:
            raise InputError(f"{path} is a trial of an arm with other joints. Give that arm with --arm.")
        shown = _guided(trial)
        times, poses = trial.time[shown], trial.q[shown]
    else:
        waypoints = Waypoints(str(path), arm, spec)
        if not waypoints.in_joints:
            raise InputError(
                f"{path} holds the tool's path. A demonstration needs the columns {', '.join(arm.joints)}."
            )
        span = waypoints.span(None)
        times = np.linspace(0, span, int(span / PLANNING_STEP) + 2)
        poses = waypoints.at(times, span)
    least = _STILL * np.ptp(poses, axis=0).max() if len(poses) else 0.0
    left, arriving = (np.flatnonzero(np.abs(poses - end).max(axis=1) > least) for end in (poses[:1], poses[-1:]))
    if not len(left) or times[arriving[-1]] - times[left[0]] < _WEIGHTS * PLANNING_STEP:
        raise InputError(
            f"In {path} the arm moves for less than {_WEIGHTS * PLANNING_STEP:g} s. Record a longer motion."
        )
    moving = np.flatnonzero((times > times[left[0]] - 0.15) & (times < times[arriving[-1]] + 0.15))
    return times[moving] - times[moving[0]], poses[moving]


def imitate(task: Task, seed: int, /, demonstration: str | None = None, **others: Any) -> Iterator[TrainingProgress]:
    """Fit a primitive that `reach` can take to any target."""
    if demonstration is None:
        raise InputError("pi2 trains reach from a demonstration. Add --set controller.demonstration=FILE, or use ilqr.")
    given = validate(Pi2Options, others, "controller")
    for name in given.model_dump(exclude_defaults=True, exclude={"log"}):
        raise InputError(f"controller.{name} has no effect on fitting a demonstration. Leave it out.")
    times, poses = read_demonstration(demonstration, task.arm, given.log)
    primitive = Dmp(float(times[-1]), task.step, _WEIGHTS)
    weights = primitive.imitate(times, poses)
    repeated = primitive.poses(weights, poses[0], poses[-1])
    shown = poses[np.searchsorted(times, np.arange(len(repeated)) * task.step).clip(max=len(times) - 1)]
    start, target = poses[0].round(3).tolist(), task.arm.tool_position(poses[-1]).round(3).tolist()
    policy = Policy(
        "primitive", "Reach", identity(task.arm), f"motions like the one from {start} to the target {target}",
        {"duration": float(times[-1])}, {"weights": weights, "ends": poses[[0, -1]]},
    )  # fmt: skip
    yield TrainingProgress(1.0, float(np.abs(repeated - shown).max()), "largest error of the fit, rad", policy)
