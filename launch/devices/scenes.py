"""The scene that each real arm last ran in, kept so that `release` can lower it round the same obstacles."""

import hashlib
import json
from pathlib import Path
from typing import Any

from armloop.common.errors import InputError
from armloop.common.files import read_yaml, write_yaml
from armloop.common.outputs import SCENES
from armloop.common.progress import log
from armloop.common.schema import Section, validate
from armloop.hw.joints import Calibration, default_path
from armloop.launch.spec import Launch

_KEPT = 16  # ports and calibrations for each model of arm: more arms of one kind than a computer drives


class LastRun(Section):
    """An arm, known by its port and a digest of its calibration, and the launch keys that place it in its scene."""

    port: str
    calibration: str
    settings: dict[str, Any]


class LastRuns(Section):
    """The file of one model of arm, the latest first."""

    last_runs: list[LastRun]


def remember(name: str, port: str, calibration: Calibration, launch: Launch) -> None:
    """Note that the arm with this robot `name` is about to move in the launch's scene."""
    arm = launch.arm.model_dump(mode="json")
    settings = {"scene": launch.as_json()["scene"], "arm.base": arm["base"]}
    if arm["home"]:  # an obstacle may be where the usual one is
        settings["arm.home"] = arm["home"]
    latest = LastRun(port=port, calibration=_digest(calibration), settings=settings)
    try:
        others = [run for run in _read(name) if (run.port, run.calibration) != (port, latest.calibration)]
        write_yaml(_path(name), LastRuns(last_runs=[latest, *others][:_KEPT]).model_dump(mode="json"), SCENES)
    except InputError as error:
        log.warning("%s This scene is not remembered, so give `armloop release` the launch file.", error)


def recall(name: str, port: str, calibration: Calibration) -> dict[str, Any]:
    """Return the settings that put an arm back in its last scene; none if it has never run.

    A port's name can change when it is plugged in again, and a calibration when it is repeated, so either will do.
    """
    runs, digest = _read(name), _digest(calibration)
    same = [run for run in runs if run.calibration == digest] or [run for run in runs if run.port == port]
    return same[0].settings if same else {}


def _read(name: str) -> list[LastRun]:
    path = _path(name)
    return validate(LastRuns, read_yaml(path), str(path)).last_runs if path.exists() else []


def _path(name: str) -> Path:
    calibration = default_path(name)
    return calibration.parent.with_name("scenes") / calibration.name


def _digest(calibration: Calibration) -> str:
    return hashlib.sha256(json.dumps(calibration.as_json(), sort_keys=True).encode()).hexdigest()[:16]
