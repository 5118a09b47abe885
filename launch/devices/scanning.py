"""`scan`: find what is on a port, and draft the arm's file."""

import os
from pathlib import Path
from typing import Any

from armloop.common.errors import Fault, InputError
from armloop.common.files import require_writable, write_yaml
from armloop.common.progress import log, progress
from armloop.hw.discovery import Found, search
from armloop.hw.transport.port import Link
from armloop.launch.devices.ports import opened


def scan(
    port: str | Path | Link | None = None, *, arm: str | Path | None = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Find the family, baud rate, ids, models and device errors on a port. Without one, only list the ports.

    Args:
        arm: A robot file, whose joints the draft pairs with the ids in rising order.
        out: Where to draft the arm's YAML file, which must be new.
    """
    from armloop.hw.preflight import USUAL_RATE, carried_rate

    if port is None:
        from serial.tools.list_ports import comports

        from armloop.hw.transport.interfaces import available

        if out is not None:
            raise InputError("--out needs a port to scan. `armloop scan` lists them.")
        ports = [*((each.device, each.description) for each in comports() if each.vid), *available()]
        return {"ports": [{"port": name, "description": description} for name, description in ports]}
    if out is not None:
        require_writable(out)
    with opened(port) as link, progress(f"Scanning {link.name}"):
        if not (groups := search(link)):
            raise Fault(
                f"Nothing answers on {link.name}. Check the devices' own power supply and the cables. New servos "
                "all have id 1 and garble each other: connect them one at a time with `armloop setup`. "
                "Drives that are set for CAN FD need an adapter that has it, turned on."
            )
        main = max(groups, key=lambda found: len(found.identities))
        read = tick = None
        problems: dict[tuple[int, int], str | None] = {}
        for found in groups:
            if bus := found.connect(link):
                problems |= {(found.baud, device.id): device.problem for device in bus.devices}
                if found is main and len(bus.devices) == len(found.identities):
                    tick = max(read := bus.round_trip(), bus.cycle_time())
    devices = [
        each._asdict() | {"baud": found.baud, "problem": problems.get((found.baud, each.id))}
        for found in groups
        for each in found.identities
    ]
    result: dict[str, Any] = {
        "port": link.name,
        "family": main.family.family,
        "baud": main.baud,
        "devices": devices,
        "round_trip_ms": read and round(1000 * read, 2),
        "rate": tick and min(carried_rate(tick), USUAL_RATE),
    }
    if out is not None:
        write_yaml(out, _draft(main, result["rate"], arm, Path(out).parent))
        result["out"] = str(out)
    return result


def _draft(found: Found, rate: int | None, arm: str | Path | None, folder: Path) -> dict[str, Any]:
    from armloop.dynamics.loading.loader import load_robot
    from armloop.dynamics.spec import arm_spec

    names: list[str] = []
    draft: dict[str, Any] = {"model": "your_robot.urdf", "actuators": found.family.kinds[0], "rate": rate}
    if arm is None:
        log.warning("Put your robot file and its joints' names in the draft, or scan again with --arm FILE.")
    else:
        robot = load_robot(spec := arm_spec(arm))
        gripper = robot.spec.gripper
        names = [*robot.joints, *([gripper.joint] if gripper else [])]
        draft |= {"gripper": gripper.model_dump()} if gripper and not spec.gripper else {}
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
    joints = {name: {"id": each.id, "motor": each.motor} for name, each in zip(names, found.identities, strict=False)}
    return draft | {"bus": {"family": found.family.family, "baud": found.baud, "joints": joints}}
