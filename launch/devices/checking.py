"""`check`: measure an arm with small, slow moves, and say where it differs from its model."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armloop.common.errors import InputError
from armloop.common.files import require_writable
from armloop.common.outputs import FIT
from armloop.common.progress import progress
from armloop.launch import running
from armloop.launch.devices.advice import differences
from armloop.launch.spec import LaunchLike, Settings, is_of_task, pairs_of, resolve

if TYPE_CHECKING:
    from armloop.calibration.identification.checking import Measurement
    from armloop.hw.plant import SerialPlant
    from armloop.hw.transport.port import Link
    from armloop.trials.trial import Trial

MOTION = {"kind": "excite", "duration": 12.0, "range": 0.3, "speed": 1.2}
"""About `home`. It is no faster than the move there; slower, and a motion profile would pass for a delay."""
_SAFETY = {"contact_torque": 0.15, "model_error": 0.5}
_SLOW_ADAPTER = 0.004  # s on top of the time on the wire: twice what USB itself may add
_MANY_LOST = 0.02  # the share of readings
_ENOUGH = 3.0  # s of good readings that a fit needs
_BEFORE_A_STOP = 1.0  # s that are left out, since the arm may have hit something


def check(
    arm: Any = None,
    port: "str | Path | Link | None" = None,
    *,
    launch: LaunchLike | None = None,
    emulate: bool = False,
    calibration: str | Path | None = None,
    set: Settings = (),
    out: str | Path = "check.yaml",
) -> dict[str, Any]:
    """Move the arm to `home` and a little about it, measure it, and leave it holding there.

    Unless they are set, `safety.contact_torque` is 0.15 and `safety.model_error` 0.5, so that a wrong model does not
    pass for a collision. After a stop, what came before is still measured if that is 4 s or more.

    Args:
        launch: Gives the arm and its scene.
        set: Keys of a launch. `task.start`, `task.range`, `task.speed` and `task.duration` change the motion.
        out: The YAML file for `arm.identified`, which also holds all that is returned.

    Returns:
        `measurements` (see `Measurement`), the `differences` among them in words, why the motion was `stopped` if it
        was, the `trial`, and what a bug report needs of the devices and the host.
    """
    running.check_plant(emulate=emulate, port=port, calibration=calibration)
    if not (port or emulate) or (arm is None and launch is None):
        raise InputError("Name the arm with --arm, and its port with --port. To try it without one, add --emulate.")
    if Path(out).suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{out} must end in .yaml.")
    require_writable(out, FIT)
    asked = running.request(launch or "excite", arm=arm, set={k: v for k, v in pairs_of(set) if not is_of_task(k)})
    motion = resolve({"task": MOTION, "controller": "lqr"}, set={k: v for k, v in pairs_of(set) if is_of_task(k)})
    from armloop.hw.wiring import whole_arm
    from armloop.launch.deploy import Deployment

    safety = asked.launch.safety
    safety = safety.model_copy(update=_SAFETY | safety.model_dump(exclude_unset=True))
    changes = {
        "task": motion.task,
        "controller": motion.controller,
        "safety": safety,
        "arm": whole_arm(asked.launch.arm),
    }
    wanted = chosen = asked.launch.model_copy(update=changes)
    with ExitStack() as stack:
        try:
            held = stack.enter_context(Deployment(chosen, port, calibration))
        except InputError:  # if it was the rate that the bus refused, that is a finding; all else is refused again
            chosen = wanted.model_copy(update={"rate": None, "arm": wanted.arm.model_copy(update={"rate": None})})
            held = stack.enter_context(Deployment(chosen, port, calibration))
        trial = held.run(replace(asked, launch=chosen))
        return _report(held.plant, trial, chosen is not wanted, held.calibration.as_json(), out)


def _report(
    plant: "SerialPlant", trial: "Trial", slowed: bool, calibration: dict[str, Any], out: str | Path
) -> dict[str, Any]:
    from armloop.calibration.identification.checking import ActuatorCheck
    from armloop.calibration.identification.recordings import from_trial

    bus, robot, stopped = plant.bus, plant.robot, trial.summary["reason"]
    actuators, found = ActuatorCheck(robot, plant.delay), list(_of_link(plant, trial, slowed))
    sound = trial.time < trial.time.max(initial=0.0) - _BEFORE_A_STOP * bool(stopped)
    if trial.first_tick and (sound & ~trial.age.any(axis=1)).sum() * plant.dt >= _ENOUGH:
        recording = from_trial(trial, robot)
        with progress("Measuring"):
            found += actuators.measure(replace(recording, usable=recording.usable & sound), trial.v, trial.torque)
    rate = f"until then, use `--set rate={1 / plant.dt:g}`" if slowed else "the estimator makes up for the delay"
    kept = "id", "firmware", "kp", "voltage", "settings"
    report = {
        "stopped": stopped,
        "differences": list(differences(found, rate)),
        "measurements": [each._asdict() for each in found],
        "bus": {"family": bus.family, "port": bus.link.name, "baud": bus.baud, "rate": round(1 / plant.dt, 6)},
        "devices": {
            each.name: {"motor": each.motor.name} | {name: getattr(each, name) for name in kept} for each in bus.devices
        },
        "missed_deadlines": trial.summary["missed_deadlines"],
        "trial": str(trial.path),
        "calibration": calibration,
        "launch": trial.launch,
        "versions": trial.header["versions"] | {"system": platform.platform()},
    }
    actuators.identified.model_copy(update={"report": report}).save(out)
    return {"arm": robot.name, "out": str(out), **report}


def _of_link(plant: "SerialPlant", trial: "Trial", slowed: bool) -> "Iterator[Measurement]":
    from armloop.calibration.identification.checking import Measurement

    wire, latency = plant.bus.cycle_time(), plant.bus.latency
    yield Measurement("round_trip", None, wire + latency, wire, slowed or latency > _SLOW_ADAPTER)
    lost = trial.metrics.get("lost_readings", 0) / max(len(trial.whole.time) * len(plant.bus.devices), 1)
    yield Measurement("lost_readings", None, lost, 0.0, lost > _MANY_LOST)
