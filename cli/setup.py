"""`armloop scan` and `armloop setup`, which bring a new bus into service."""

from pathlib import Path
from typing import Annotated, Any

import typer

from armloop.cli import options

WiredArm = Annotated[
    str, typer.Option("--arm", metavar="NAME|FILE", help="A bundled arm, or a YAML file with a `bus`.")
]
ArmPort = Annotated[str, typer.Option("--port", metavar="PORT", help="The arm's serial port or CAN interface.")]


def scan(
    port: options.PortOption = None,
    arm: Annotated[str | None, typer.Option(metavar="FILE", help="The robot file that the draft is for.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Draft the arm's YAML file.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find the family, baud rate, ids, models and errors on a port, changing nothing. Without --port, list ports."""
    from armloop.launch.devices import scanning

    result = scanning.scan(port, arm=arm, out=out)
    if as_json:
        options.print_json(result)
    else:
        print("\n".join(_devices(result) if port else _ports(result["ports"])))


def _ports(ports: list[dict[str, str]]) -> list[str]:
    if not ports:
        return ["No USB serial port or CAN interface was found. Plug the adapter in, or name a port with --port."]
    return [*(f"{each['port']}  {each['description']}" for each in ports), "Scan one with --port."]


def _devices(result: dict[str, Any]) -> list[str]:
    lines = [f"{result['family']} on {result['port']} at {result['baud']} baud"]
    for each in result["devices"]:
        apart = f", but at {each['baud']} baud" if each["baud"] != result["baud"] else ""
        lines.append(f"  id {each['id']:<3} {each['motor']}, firmware {each['firmware']}{apart}")
        if each["problem"]:
            lines.append(f"         It {each['problem']}")
    if result["rate"]:
        lines.append(f"Reading them all takes {result['round_trip_ms']} ms, which suits {result['rate']} Hz.")
    if "out" in result:
        lines.append(f"Drafted {result['out']}. Check that each joint has the right id, then run `armloop calibrate`.")
    return lines


def setup(
    arm: WiredArm,
    port: ArmPort,
    joint: Annotated[str | None, typer.Option(metavar="NAME", help="Set up only this joint's device.")] = None,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Give new devices their ids and baud rate, connected one at a time."""
    from armloop.launch.devices import commissioning

    result = commissioning.setup(arm, port, joint=joint, set=settings or ())
    if as_json:
        options.print_json(result)
    else:
        print("Done. Chain the devices together, then run `armloop calibrate`.")
