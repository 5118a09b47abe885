"""`identify`: from trials or logs to a file of parameters for `arm.identified`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armloop.common.errors import InputError
from armloop.common.files import FileKind, require_writable, written_whole
from armloop.common.log_spec import LogSpec, is_log
from armloop.common.outputs import FIT
from armloop.launch.log_settings import log_spec
from armloop.launch.spec import LoadedArm, Settings

if TYPE_CHECKING:
    from armloop.calibration.identification.fitting import Identification
    from armloop.calibration.identification.recordings import Recording
    from armloop.dynamics.robot import Robot
    from armloop.trials.trial import Trial


def identify(
    sources: "str | Path | Trial | Iterable[str | Path | Trial]",
    *,
    out: str | Path | None = None,
    arm: Any = None,
    mjcf: str | Path | None = None,
    window: float | None = None,
    only: Sequence[str] = (),
    set: Settings = (),
) -> "Identification":
    """Fit an arm's dynamics and delay. Nothing is written if the result has a `refusal`.

    Args:
        sources: Trials, folders of them, or other programs' logs.
        out: The YAML file to write.
        arm: As for `run`. Logs need it; trials bring their own.
        mjcf: Also write the identified model for other programs.
        window: Seconds for which the model runs by itself while it is fitted; the default is 1.
        only: The quantities to fit, such as "payload" and "delay"; the default is all.
        set: How to read the logs, such as `{"log.unit": "deg"}`.
    """
    spec = log_spec(set, "identify")
    for path, endings in ((out, (".yaml", ".yml")), (mjcf, (".xml", ".mjcf"))):
        if path and Path(path).suffix.lower() not in endings:
            raise InputError(f"{path} must end in {endings[0]}.")
    if window is not None and not 0.5 <= window <= 60:
        raise InputError(f"The window is {window:g} s, and must be from 0.5 to 60 s.")
    from armloop.calibration.identification.fitting import fit
    from armloop.calibration.identification.prediction import Predictor
    from armloop.dynamics.arm import Arm
    from armloop.dynamics.loading.bundle import MAX_UNPACKED_BYTES
    from armloop.dynamics.loading.fits import exported, with_identified
    from armloop.dynamics.parameters import ModelParameters
    from armloop.dynamics.robot import TOOL_SITE

    model = FileKind("an earlier export", lambda head: TOOL_SITE.encode() in head, MAX_UNPACKED_BYTES)
    for path, kind in ((out, FIT), (mjcf, model)):
        if path:
            require_writable(path, kind)
    given = [sources] if isinstance(sources, str) or not isinstance(sources, Iterable) else sources
    robot, recordings = _read(given, arm, spec)
    found = fit(Predictor(ModelParameters(Arm(robot.nominal or robot))), recordings, window, only)
    if robot.identified:  # only `adapt` can measure these, so what the trials knew of them stands
        kept = robot.identified.model_dump(include={"release_delay", "drag_scale"})
        found = replace(found, identified=found.identified.model_copy(update=kept))
    if out and not found.refusal:
        found.identified.save(out)
    if mjcf and not found.refusal:
        with written_whole(mjcf, model) as scratch:
            scratch.write_text(exported(with_identified(robot, found.identified)), encoding="utf-8")
    return found


def _read(sources: Iterable[Any], arm: Any = None, spec: LogSpec | None = None) -> "tuple[Robot, list[Recording]]":
    """Return the arm that these trials and logs are of, and their recordings."""
    from armloop.calibration.identification.recordings import from_log, from_trial
    from armloop.dynamics.loading.bundle import unpack
    from armloop.dynamics.loading.loader import load_robot
    from armloop.dynamics.spec import arm_spec
    from armloop.trials.trial import Trial

    given = [each for source in sources for each in _inside(source)]
    if not given:
        raise InputError("There is no trial to fit. Record one with `armloop run excite`.")
    tables = [each for each in given if isinstance(each, Path) and is_log(each)]
    robot = None if arm is None else arm.robot if isinstance(arm, LoadedArm) else load_robot(arm_spec(arm))
    recordings = []
    for trial in (each if isinstance(each, Trial) else Trial(each) for each in given if each not in tables):
        if "robot" not in trial.attachments:
            raise InputError(f"{trial.path} does not hold its arm. Give a trial that `armloop run` wrote.")
        own = unpack(trial.attachments["robot"])
        robot = robot or own
        servos = {each.actuators.kind == "position" for each in (own, robot)}
        if own.fingerprint != robot.fingerprint or own.joints != trial.joints or len(servos) > 1:
            raise InputError(
                f"{trial.path} is of another arm ({own.name}, {own.actuators.kind} actuators) than the one to "
                f"fit ({robot.name}, {robot.actuators.kind} actuators), or has another base or tool. Leave it out."
            )
        recording = from_trial(trial, own)
        if trial.launch.get("task", {}).get("kind") == "throw":
            from armloop.calibration.identification.throws import task_of, with_ball

            recording = with_ball(recording, trial, task_of(trial, own).ball.mass, own.release_delay)
        recordings.append(recording)
    if robot is None:
        raise InputError(f"{tables[0]} does not say which arm it is of. Name it with --arm.")
    return robot, recordings + [from_log(path, robot.nominal or robot, spec) for path in tables]


def _inside(source: Any) -> list[Any]:
    if not isinstance(source, str | Path):
        return [source]
    return sorted(Path(source).glob("*.mcap")) if Path(source).is_dir() and not is_log(Path(source)) else [Path(source)]
