"""`adapt`: throw, learn from where the ball landed, and throw again."""

import hashlib
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import Fault, InputError
from armloop.common.files import read_yaml, require_writable, write_yaml
from armloop.common.outputs import FIT, SERIES
from armloop.common.progress import log, progress
from armloop.common.schema import Point, Section, validate
from armloop.launch import running
from armloop.launch.spec import Settings

if TYPE_CHECKING:
    from armloop.launch.assembly import Request
    from armloop.tasks.throw.task import Throw
    from armloop.trials.trial import Trial

FORMAT = 1
MAX_THROWS = 100
"""Catches a typing mistake. Each throw is followed by a fit to all of them, so a long series gets slow."""
_MAX_OVERSHOOT = 0.5
"""As a share of the throw's length. A landing further out, plus twice the arm's size, is taken for one in cm or mm."""

Measure = Callable[["Trial"], Sequence[float] | None]
"""Returns where a trial's ball came down, (x, y) on the floor or its centre (x, y, z), m; None if it was not seen."""


class Series(Section):
    """series.yaml: a digest of what is thrown, and each finished throw's landing by its trial's name."""

    format: int
    launch: str
    landings: dict[str, Point | None]


@dataclass(frozen=True)
class Adaptation:
    """A series of throws.

    Attributes:
        misses_m: For each throw, from the target to the landing; None where nobody saw that.
        identified: What was learned, for `arm.identified`.
        reached: The last throw was within the task's tolerance, or in its bin; None if nothing saw it land.
    """

    misses_m: list[float | None]
    trials: list[Path]
    identified: Path
    reached: bool | None


def adapt(
    launch: running.LaunchLike = "throw",
    *,
    trials: int = 5,
    out: str | Path | None = None,
    landing: Measure | None = None,
    arm: Any = None,
    controller: Any = None,
    policy: str | Path | None = None,
    seed: int | None = None,
    set: Settings = (),
    **plant: Any,
) -> Adaptation:
    """Throw until the series has `trials` throws. The same call again resumes one that was interrupted.

    Args:
        out: The series' folder; the default is in `runs/`. A YAML file gets the fit, with the folder beside it.
        landing: The default is what the simulator or emulator saw, and on a real arm a prompt.
        plant: `emulate`, `port`, `calibration`, `realtime` or `view`. For those and the others, see `run`.
    """
    if not 1 <= trials <= MAX_THROWS:
        raise InputError(f"--trials is {trials}, and must be from 1 to {MAX_THROWS}.")
    request = running.request(launch, arm=arm, controller=controller, policy=policy, seed=seed, set=set)
    asked = request.launch
    if asked.task.kind != "throw":
        raise InputError(f"adapt improves a throw, not {asked.task.kind}. For other tasks, see `armloop identify`.")
    if "policy" in asked.controller.options:
        raise InputError("adapt learns each throw anew, and cannot change a policy file. Leave out --policy.")
    from armloop.calibration.identification.throws import ThrowLearner

    digest = _digest(request, plant)
    folder, learned = _paths(out, digest, trials)
    landings, learner, corrections = _landings(folder, digest), None, {}
    require_writable(learned, FIT)
    done = list(_completed(folder, landings))
    if done:
        log.info("Resuming %s after throw %d.", folder, len(done))
    else:
        _save(folder, digest, landings)
    while True:
        if done:
            learner = learner or ThrowLearner(done[0])
            task = learner.task
            for number, trial in enumerate(done, 1):
                if trial.path.name not in landings:
                    landings[trial.path.name] = _landing(trial, task, landing)
                    _save(folder, digest, landings)
                    log.info("Throw %d: %s", number, _describe(_miss(task, landings[trial.path.name])))
            seen = [landings[trial.path.name] for trial in done]
            with progress("Learning from the throws"):
                found = learner.learn(done, seen)
            found.identified.save(learned)
            corrections = {
                "arm.identified": learned,
                "task.aim": found.aim.round(5),
                "task.release_delay": found.identified.release_delay,
                "task.drag_scale": found.identified.drag_scale,
            }
            if not task.options.place:  # the default depends on the model
                corrections["task.target"] = done[0].metrics["target"]
        if len(done) >= trials:
            break
        paths = (folder / f"throw-{number:03d}.mcap" for number in itertools.count(1))
        trial = running.run(asked, set=corrections, out=next(path for path in paths if not path.exists()), **plant)
        if trial.outcome != "completed":
            raise Fault(f"{trial.summary['reason']} See {trial.path}; the same command resumes the series.")
        done.append(trial)
    misses = [_miss(task, landing) for landing in seen]
    return Adaptation(misses, [folder / trial.path.name for trial in done], learned, _hit(task, done[-1], misses[-1]))


def _hit(task: "Throw", trial: "Trial", miss: float | None) -> bool | None:
    """Return whether a throw met its goal, given the `miss` that was reported for it (m)."""
    if miss is None or "in_bin" in trial.metrics:
        return None if trial.header["plant"] == "hardware" else bool(trial.metrics["reached"])
    return bool(miss <= (task.bin.radius - task.ball.radius if task.bin else task.tolerance))


def _digest(request: "Request", plant: dict[str, Any]) -> str:
    """Return a short name for what is thrown and on what, so that two series are never mixed."""
    port, calibration, emulate = plant.get("port"), plant.get("calibration"), bool(plant.get("emulate"))
    running.check_plant(emulate=emulate, port=port, calibration=calibration)
    pieces = [request.launch.as_json(), (emulate, bool(port))]
    if port or calibration:
        from armloop.launch.devices.identity import arm_identity

        pieces.append(arm_identity(request.load_robot(), port, calibration))
    return hashlib.sha256(json.dumps(pieces, sort_keys=True).encode()).hexdigest()[:8]


def _paths(out: str | Path | None, digest: str, trials: int) -> tuple[Path, Path]:
    """Return the series' folder, and the file for what is learned."""
    if out is None:
        folders = (Path("runs", f"adapt-{digest}-{number}") for number in itertools.count(1))
        out = next(folder for folder in folders if len(_landings(folder, digest)) < trials)
    if (out := Path(out)).suffix.lower() not in (".yaml", ".yml"):
        return out, out / "identified.yaml"
    if out.exists() and not (out.with_suffix("") / "series.yaml").exists():
        raise InputError(f"{out} exists, and is not from this series. Give --out a new name.")
    return out.with_suffix(""), out


def _landings(folder: Path, digest: str) -> dict[str, Array | None]:
    path = folder / "series.yaml"
    if not path.exists():
        if folder.is_file() or any(folder.glob("throw-*.mcap")) or (folder / "identified.yaml").exists():
            raise InputError(f"{folder} is in use, and holds no series of throws. Give --out a new name.")
        return {}
    series = validate(Series, read_yaml(path), str(path))
    if (series.format, series.launch) != (FORMAT, digest):
        raise InputError(
            f"{folder} holds a series with other settings, or with another port or calibration. "
            "Repeat those, or give --out a new name."
        )
    return {name: None if point is None else np.array(point) for name, point in series.landings.items()}


def _completed(folder: Path, landings: dict[str, Array | None]) -> Iterator["Trial"]:
    from armloop.trials.trial import Trial

    for path in sorted(folder.glob("throw-*.mcap")):
        try:
            if (trial := Trial(path)).outcome == "completed":
                yield trial
        except InputError:
            if path.name in landings:  # any other is what a killed run left
                raise


def _save(folder: Path, digest: str, landings: dict[str, Array | None]) -> None:
    points = {name: None if point is None else point.tolist() for name, point in landings.items()}
    write_yaml(folder / "series.yaml", {"format": FORMAT, "launch": digest, "landings": points}, SERIES)


def _landing(trial: "Trial", task: "Throw", measure: Measure | None) -> Array | None:
    """Return the ball's centre where it came down, m, (3,)."""
    if measure:
        return _point(measure(trial), task)
    if trial.header["plant"] == "hardware":
        return _ask(task)
    return next((np.array(event.details["position"]) for event in trial.events if event.kind == "landing"), None)


def _point(given: Sequence[float] | None, task: "Throw") -> Array | None:
    if given is None:
        return None
    point = checked("The landing", given, 3 if np.size(given) == 3 else 2)
    length = float(np.linalg.norm(task.target[:2] - task.base))
    if np.linalg.norm(point[:2] - task.base) > (1 + _MAX_OVERSHOOT) * length + 2 * task.arm.size:
        raise InputError(f"The ball cannot have flown to ({point[0]:g}, {point[1]:g}). Give the landing in metres.")
    return np.r_[point, task.floor + task.ball.radius][:3]


def _ask(task: "Throw") -> Array | None:
    x, y, _ = task.target
    print(
        f"Where did the ball first touch the floor? Type x and y in metres; the target is {x:.3f} {y:.3f}. "
        + "Type `in` if it went into the bin. " * bool(task.bin)
        + "Type `skip` if you did not see it.",
        file=sys.stderr,
    )
    while True:
        try:
            text = input().strip().lower()
        except (EOFError, OSError):
            raise InputError("Nobody typed the landing. Run the same command in a terminal to resume.") from None
        if text == "skip" or (text == "in" and task.bin):
            return task.target if text == "in" else None
        # A comma between digits is a decimal mark if something else separates the numbers.
        words = re.split(r",?\s+|\s*;\s*", text.strip("()[] "))
        words = words[0].split(",") if len(words) == 1 and "." in text else [word.replace(",", ".") for word in words]
        try:
            return _point([float(word) for word in words], task)
        except ValueError as error:
            cause = (
                error if isinstance(error, InputError) and len(words) == 2 else "Type two numbers, such as 1.23 -0.05."
            )
            print(cause, file=sys.stderr)


def _miss(task: "Throw", landing: Array | None) -> float | None:
    return None if landing is None else float(np.linalg.norm(landing[:2] - task.target[:2]))


def _describe(miss: float | None) -> str:
    return "its landing was not seen" if miss is None else f"{1000 * miss:.1f} mm from the target"
