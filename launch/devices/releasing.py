"""`release`: lower the arm to rest, and turn its torque off."""

import contextlib
import math
from pathlib import Path
from typing import Any

from armloop.common.errors import Fault, InputError
from armloop.common.files import read_yaml
from armloop.common.progress import log
from armloop.dynamics.robot import Robot
from armloop.hw.families import driver
from armloop.hw.joints import Calibration
from armloop.hw.transport.port import Link
from armloop.hw.wiring import bus_spec, connect, devices_of
from armloop.launch.devices.ports import Prompt, calibration_for, opened, press_enter, wired_launch
from armloop.launch.devices.scenes import recall
from armloop.launch.spec import LaunchLike, Settings, pairs_of, resolve


def release(
    arm: Any = None,
    port: str | Path | Link | None = None,
    *,
    launch: LaunchLike | None = None,
    calibration: str | Path | Calibration | None = None,
    set: Settings = (),
    now: bool = False,
    prompt: Prompt = press_enter,
) -> dict[str, Any]:
    """Lower the arm to its `rest` pose and turn torque off. If it would fall from there, ask for support first.

    Args:
        launch: Gives the arm and its scene. If it has no `scene`, or there is no launch, the arm is lowered through
            the scene that it last ran in.
        now: Turn torque off at once, wherever the arm is and whatever is wrong. Someone must support it.

    Returns:
        `lowered`, `released` (the joints whose torque is confirmed off) and `problems` that devices report.
    """
    if launch is None and _is_launch_file(arm):
        launch, arm = arm, None
    if port is None or (arm is None and launch is None):
        raise InputError("Name the arm with a launch file or --arm, and its serial port with --port.")
    source = "reach" if launch is None else launch
    # An arm must be able to let go whatever is wrong with its scene.
    asked, robot = wired_launch(arm, dict(pairs_of(set)) | ({"scene": {}} if now else {}), source)
    lowered = False
    try:
        if not now:
            with opened(port) as link:
                lowered, name = any(device.enabled for device in connect(robot, link).devices), link.name
        if lowered:
            from armloop.launch.connection.arrival import LYING
            from armloop.launch.deploy import Deployment
            from armloop.launch.rehearsal import ask_for_support

            calibration = calibration_for(robot, calibration)
            if not resolve(source).scene.model_fields_set and (last := recall(robot.name, name, calibration)):
                asked, _ = wired_launch(arm, last | dict(pairs_of(set)), source)
                log.info("The scene is the one that this arm last ran in. Obstacles: %d.", len(asked.scene.obstacles))
            with Deployment(asked, port, calibration) as held:
                held.plant.heat_margin = -math.inf  # a hot joint is a reason to go down, not to stay up
                with held.connect(record=False) as connection:
                    held.move(connection, "the move to rest", held.arm.robot.rest, allowed=LYING * held.arm.size)
                if connection.loop.reason:
                    raise Fault(connection.loop.reason)
                ask_for_support(held.arm, prompt)
    except (Fault, InputError) as error:
        kind = Fault if isinstance(error, Fault) else InputError
        raise kind(f"{error} Torque was left as it is; to turn it off, support the arm and add --now.") from None
    with opened(port) as link:
        return {"lowered": lowered, **_let_go(robot, link)}


def _is_launch_file(arm: Any) -> bool:
    """A launch file is accepted wherever an arm is, and here its scene counts too."""
    is_yaml = isinstance(arm, str | Path) and Path(arm).suffix.lower() in (".yaml", ".yml")
    return is_yaml and "scene" in (str(key).lower() for key in read_yaml(arm))


def _let_go(robot: Robot, link: Link) -> dict[str, list[str]]:
    """Turn torque off, even if some devices are absent or of another model."""
    from armloop.hw.plant import disable_all

    spec, devices = bus_spec(robot.spec), devices_of(robot)
    bus = driver(spec.family)(link, spec.baud)
    with contextlib.suppress(Fault, InputError):
        bus.connect(devices)
    disable_all(bus, devices)
    problems = [f"{device} {device.problem}" for device in devices if device.problem]
    return {"released": [device.name for device in devices], "problems": problems}
