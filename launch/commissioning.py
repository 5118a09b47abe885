"""The jobs that get a new arm ready: `scan`, `setup` and `calibrate`."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from armloop.common.errors import Fault, InputError, unknown
from armloop.common.files import write_yaml, written_whole
from armloop.common.progress import log, progress
from armloop.hw.discovery import Found, search
from armloop.hw.joints import default_path
from armloop.hw.port import Link
from armloop.launch.connecting import Prompt, opened, press_enter, wired_launch
from armloop.launch.spec import Settings

if TYPE_CHECKING:
    from armloop.calibration.guidance import Guide, Step


def scan(
    port: str | Path | Link | None = None, *, arm: str | Path | None = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Find the family, baud rate, ids and models on a port. Without one, only list the USB serial ports.

    Args:
        arm: A robot file, whose joints the draft pairs with the ids in rising order.
        out: Where to draft the arm's YAML file, which must be new.
    """
    from armloop.hw.preflight import USUAL_RATE, carried_rate

    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists already. Give --out a new name.")
    if port is None:
        from serial.tools.list_ports import comports

        if out is not None:
            raise InputError("--out needs a port to scan. `armloop scan` lists them.")
        return {
            "ports": [
                {"port": each.device, "description": each.description} for each in comports() if each.vid
            ]
        }
    with opened(port) as link, progress(f"Scanning {link.name}"):
        if not (groups := search(link)):
            raise Fault(
                f"Nothing answers on {link.name}. Check the devices' own power supply and the cables. New servos "
                "all have id 1 and garble each other: connect them one at a time with `armloop setup`."
            )
        main = max(groups, key=lambda found: len(found.identities))
        read, tick = main.tick_time(link) or (None, None)
    result: dict[str, Any] = {
        "port": link.name,
        "family": main.family.family,
        "baud": main.baud,
        "devices": [each._asdict() | {"baud": found.baud} for found in groups for each in found.identities],
        "round_trip_ms": read and round(1000 * read, 2),
        "rate": tick and min(carried_rate(tick), USUAL_RATE),
    }
    if out is not None:
        write_yaml(out, _draft(main, result["rate"], arm, Path(out).parent))
        result["out"] = str(out)
    return result


def _draft(found: Found, rate: int | None, arm: str | Path | None, folder: Path) -> dict[str, Any]:
    from armloop.dynamics.loading import load_robot
    from armloop.dynamics.spec import arm_spec

    names: list[str] = []
    draft: dict[str, Any] = {"model": "your_robot.urdf", "actuators": found.family.kinds[0], "rate": rate}
    if arm is None:
        log.warning("Put your robot file and its joints' names in the draft, or scan again with --arm FILE.")
    else:
        robot = load_robot(spec := arm_spec(arm))
        names = [*robot.joints, *([spec.gripper.joint] if spec.gripper else [])]
        draft["model"] = os.path.relpath(arm, folder) if Path(arm).is_file() else str(arm)
        draft["rate"] = rate and min(rate, spec.rate or rate)
        draft["actuators"] = spec.actuators if spec.actuators in found.family.kinds else draft["actuators"]
        for name, each in zip(robot.joints, found.identities, strict=False):
            for what in "speed", "torque":  # where the robot file is silent, half of what the motor can do
                if f"{name} {what}" in robot.limits.unstated and each.motor in found.family.motors:
                    limit = round(getattr(found.family.motors[each.motor], what) / 2, 2)
                    draft.setdefault("limits", {}).setdefault(name, {})[what] = limit
        if len(names) != len(found.identities):
            log.warning(
                f"The arm has {len(names)} joints and the bus {len(found.identities)} devices. Correct the draft."
            )
    names += [f"joint{number + 1}" for number in range(len(names), len(found.identities))]
    joints = {
        name: {"id": each.id, "motor": each.motor}
        for name, each in zip(names, found.identities, strict=False)
    }
    return draft | {"bus": {"family": found.family.family, "baud": found.baud, "joints": joints}}


def setup(
    arm: Any,
    port: str | Path | Link,
    *,
    joint: str | None = None,
    set: Settings = (),
    prompt: Prompt = press_enter,
) -> dict[str, Any]:
    """Give devices the ids and the baud rate in the arm's file. They are connected one at a time, tool end first.

    Args:
        joint: Set up only this one, as after replacing it.
    """
    from armloop.hw.wiring import bus_spec, devices_of

    _, robot = wired_launch(arm, set)
    spec, devices = bus_spec(robot.spec), {device.name: device for device in devices_of(robot)}
    if joint not in (None, *devices):
        raise unknown("joint", joint, devices)
    done: dict[str, int] = {}
    with opened(port) as link:
        for device in [devices[joint]] if joint else reversed(devices.values()):
            prompt(f"Connect the {device.motor.name} for {device.name} to the adapter, alone, and power it.")
            heard = [(found, each) for found in search(link, [spec.family]) for each in found.identities]
            rest = f"Then run this again{' with --joint for each that is left' if done else ''}."
            if len(heard) != 1:
                cause = (
                    f"{len(heard)} devices answer"
                    if heard
                    else "Nothing answers, or several with one id garble each other"
                )
                raise Fault(f"{cause}. Connect only the one for {device.name}, with its power on. {rest}")
            found, identity = heard[0]
            if identity.motor != device.motor.name:
                raise InputError(
                    f"That is a {identity.motor}, and {device.name} needs a {device.motor.name}. {rest}"
                )
            if identity.id != 1 and found.baud == spec.baud and identity.id in done.values():
                raise InputError(
                    f"That is the device that has just been given id {identity.id}. "
                    f"Connect the one for {device.name}. {rest}"
                )
            bus = found.family(link, found.baud)
            bus.connect([unset := replace(device, id=identity.id)])
            if unset.enabled:
                raise Fault(
                    f"{unset} has its torque on. Support its joint, and switch its power off and on. {rest}"
                )
            bus.assign(identity.id, device.id, spec.baud)
            done[device.name] = device.id
            log.info("%s now has id %d, at %d baud.", device.name, device.id, spec.baud)
    return {"baud": spec.baud, "ids": done}


def calibrate(
    arm: Any,
    port: str | Path | Link | None = None,
    *,
    out: str | Path | None = None,
    from_lerobot: str | Path | None = None,
    emulate: bool = False,
    set: Settings = (),
    guide: "Guide | None" = None,
) -> dict[str, Any]:
    """Measure each joint's zero, direction and range, or import them, and save the calibration.

    Args:
        out: Default: the place where `run` looks for this arm's. A file that is there is kept as `.old`.
        from_lerobot: A LeRobot calibration to import instead. With a `port`, it is checked against the servos.
        emulate: Try the procedure on the emulator, where a stand-in moves the arm. Saves only with `out`.
        guide: Has each step carried out; by default, a person at the terminal does.
    """
    from armloop.calibration import joints, lerobot
    from armloop.hw import joints as mapping
    from armloop.hw.wiring import connect

    if emulate and (port or from_lerobot):
        raise InputError("--emulate has an arm of its own. Leave out --port and --from-lerobot.")
    if not (port or emulate or from_lerobot):
        raise InputError("Name the arm's serial port with --port, or a file with --from-lerobot.")
    launch, robot = wired_launch(arm, set)
    if emulate:
        from armloop.hw.emulator.wire import Emulator, SteppedLink

        port = SteppedLink(Emulator(robot, launch.world, launch.emulator))
        guide = guide or stand_in(port)
    calibration = lerobot.from_lerobot(from_lerobot, robot) if from_lerobot else None
    with ExitStack() as stack:
        bus = connect(robot, stack.enter_context(opened(port))) if port else None
        if calibration is None:
            assert bus
            calibration = joints.calibrate_joints(robot, bus, guide or _person)
        elif bus:
            mapping.check(calibration, bus.family, bus.devices)
    path = Path(out) if out else None if emulate else default_path(robot.name)
    if path:
        if path.is_file():
            with written_whole(path.with_name(f"{path.name}.old")) as scratch:
                scratch.write_bytes(path.read_bytes())
        calibration.save(path)
    return {"calibration": path and str(path), **calibration.model_dump(mode="json", exclude_none=True)}


def _person(step: "Step", sample: Callable[[], object]) -> None:
    done = Event()

    def follow() -> None:
        while not done.wait(0.01):
            sample()

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            press_enter(step.text)
        finally:
            done.set()
    following.result()


def stand_in(link: Any) -> "Guide":
    """Return a guide that moves the arm behind a SteppedLink just as each step says."""

    def guide(step: "Step", sample: Callable[[], object]) -> None:
        log.info("%s", step.text)
        bench, before = link.emulator.bench, None
        bench.move_by_hand(bench.positions | step.pose)
        while bench.positions != before:
            before = bench.positions
            link.wait(link.now() + 0.05)
            sample()

    return guide
