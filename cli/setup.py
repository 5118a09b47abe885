"""`armloop setup`."""

from typing import Annotated

import typer

from armloop.cli import options

WiredArm = Annotated[
    str, typer.Option("--arm", metavar="NAME|FILE", help="A bundled arm, or a YAML file with a `bus`.")
]
ArmPort = Annotated[str, typer.Option("--port", metavar="PORT", help="The arm's serial port.")]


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
