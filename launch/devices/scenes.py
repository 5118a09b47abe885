"""The scene that each real arm last ran in and where it lay, so that `release` can put it back the same way."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import FiniteFloat

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import read_yaml, write_yaml
from armloop.common.outputs import SCENES
from armloop.common.progress import log
from armloop.common.schema import Section, validate
from armloop.hw.joints import Calibration, default_path
from armloop.launch.spec import Launch

_KEPT = 16  # ports and calibrations for each model of arm: more arms of one kind than a computer drives


class LastRun(Section):
    """An arm, known by its port and a digest of its calibration, and the launch keys that place it in its scene.

    Attributes:
        bed: The joints' positions when it was last found limp, unless that was its `rest` pose or no place to lie.
        bed_for: A digest of the settings that the bed depends on.
    """

    port: str
    calibration: str
    settings: dict[str, Any]
    bed: list[FiniteFloat] | None = None
    bed_for: str | None = None


class LastRuns(Section):
    """The file of one model of arm, the latest first."""

    last_runs: list[LastRun]


def remember(name: str, port: str, calibration: Calibration, launch: Launch, bed: Array | None = None) -> None:
    """Note that the arm with this robot `name` is about to move in the launch's scene."""
    arm = launch.arm.model_dump(mode="json")
    settings = {"scene": launch.as_json()["scene"], "arm.base": arm["base"]}
    if arm["home"]:  # an obstacle may be where the usual one is
        settings["arm.home"] = arm["home"]
    latest = LastRun(port=port, calibration=_digest(calibration.as_json()), settings=settings)
    if bed is not None:
        latest = latest.model_copy(update={"bed": bed.tolist(), "bed_for": _surroundings(launch)})
    try:
        others = [run for run in _read(name) if (run.port, run.calibration) != (port, latest.calibration)]
        write_yaml(_path(name), LastRuns(last_runs=[latest, *others][:_KEPT]).model_dump(mode="json"), SCENES)
    except InputError as error:
        log.warning("%s This scene is not remembered, so give `armloop release` the launch file.", error)


def recall(name: str, port: str, calibration: Calibration) -> dict[str, Any]:
    """Return the settings that put an arm back in its last scene; none if it has never run."""
    return run.settings if (run := _last_run(name, port, calibration)) else {}


def recall_bed(name: str, port: str, calibration: Calibration, launch: Launch) -> Array | None:
    """Return where an arm last lay, unless the launch has another scene or `rest` pose than it had then."""
    try:
        run = _last_run(name, port, calibration)
    except InputError:  # a damaged note must not keep an arm from running, and `remember` tells of it
        return None
    return np.array(run.bed) if run and run.bed and run.bed_for == _surroundings(launch) else None


def _last_run(name: str, port: str, calibration: Calibration) -> LastRun | None:
    """A port's name can change when it is plugged in again, and a calibration when it is repeated: either will do."""
    runs, digest = _read(name), _digest(calibration.as_json())
    same = [run for run in runs if run.calibration == digest] or [run for run in runs if run.port == port]
    return same[0] if same else None


def _surroundings(launch: Launch) -> str:
    arm = launch.arm.model_dump(mode="json")
    joints = list((arm["bus"] or {}).get("joints", ()))
    return _digest([launch.scene.model_dump(mode="json", exclude={"objects"}), arm["base"], arm["rest"], joints])


def _read(name: str) -> list[LastRun]:
    path = _path(name)
    return validate(LastRuns, read_yaml(path), str(path)).last_runs if path.exists() else []


def _path(name: str) -> Path:
    calibration = default_path(name)
    return calibration.parent.with_name("scenes") / calibration.name


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
