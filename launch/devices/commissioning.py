"""`setup`: give new devices their ids and baud rate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from armloop.common.errors import Fault, InputError, unknown
from armloop.common.progress import log
from armloop.hw.discovery import search
from armloop.hw.transport.port import Link
from armloop.launch.devices.ports import Prompt, opened, press_enter, wired_launch
from armloop.launch.spec import Settings


def setup(
    arm: Any, port: str | Path | Link, *, joint: str | None = None, set: Settings = (), prompt: Prompt = press_enter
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
                raise InputError(f"That is a {identity.motor}, and {device.name} needs a {device.motor.name}. {rest}")
            if identity.id != 1 and found.baud == spec.baud and identity.id in done.values():
                raise InputError(
                    f"That is the device that has just been given id {identity.id}. "
                    f"Connect the one for {device.name}. {rest}"
                )
            bus = found.family(link, found.baud)
            bus.connect([unset := replace(device, id=identity.id)])
            if unset.enabled:
                raise Fault(f"{unset} has its torque on. Support its joint, and switch its power off and on. {rest}")
            bus.assign(identity.id, device.id, spec.baud)
            done[device.name] = device.id
            log.info("%s now has id %d, at %d baud.", device.name, device.id, spec.baud)
    return {"baud": spec.baud, "ids": done}
