"""`release`: lower the arm to rest, and turn its torque off."""

import contextlib
import math
from pathlib import Path
from typing import Any

from armloop.common.errors import Fault, InputError
from armloop.dynamics.robot import Robot
from armloop.hw.families import driver
from armloop.hw.joints import Calibration
from armloop.hw.transport.port import Link
from armloop.hw.wiring import bus_spec, connect, devices_of
from armloop.launch.devices.ports import Prompt, opened, press_enter, wired_launch
from armloop.launch.spec import Settings


def release(
    arm: Any,
    port: str | Path | Link,
    *,
    calibration: str | Path | Calibration | None = None,
    set: Settings = (),
    now: bool = False,
    prompt: Prompt = press_enter,
) -> dict[str, Any]:
    """Lower the arm to its `rest` pose and turn torque off. If it would fall from there, ask for support first.

    Args:
        now: Turn torque off at once, wherever the arm is and whatever is wrong. Someone must support it.

    Returns:
        `lowered`, `released` (the joints whose torque is confirmed off) and `problems` that devices report.
    """
    launch, robot = wired_launch(arm, set)
    lowered = False
    try:
        if not now:
            with opened(port) as link:
                lowered = any(device.enabled for device in connect(robot, link).devices)
        if lowered:
            from armloop.launch.deploy import Deployment
            from armloop.launch.rehearsal import ask_for_support

            with Deployment(launch, port, calibration) as held:
                held.plant.heat_margin = -math.inf  # a hot joint is a reason to go down, not to stay up
                with held.connect(record=False) as connection:
                    held.move(connection, "the move to rest", held.arm.robot.rest)
                if connection.loop.reason:
                    raise Fault(connection.loop.reason)
                ask_for_support(held.arm, prompt)
    except (Fault, InputError) as error:
        kind = Fault if isinstance(error, Fault) else InputError
        raise kind(f"{error} Torque was left as it is; to turn it off, support the arm and add --now.") from None
    with opened(port) as link:
        return {"lowered": lowered, **_let_go(robot, link)}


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
