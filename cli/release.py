"""`armloop release`."""

from typing import Annotated

import typer

from armloop.cli import options
from armloop.cli.setup import ArmPort


def release(
    port: ArmPort,
    launch: Annotated[
        str | None,
        typer.Argument(metavar="[LAUNCH]", help="Gives the arm and its scene; by default, the scene it last ran in."),
    ] = None,
    arm: options.ArmOption = None,
    calibration: options.CalibrationOption = None,
    now: Annotated[bool, typer.Option("--now", help="Do not lower it first. Support the arm: it will drop.")] = False,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Lower the arm to its rest pose, and turn its torque off."""
    from armloop.launch.devices import releasing

    result = releasing.release(arm, port, launch=launch, calibration=calibration, now=now, set=settings or ())
    if as_json:
        options.print_json(result)
    else:
        print("\n".join([*result["problems"], f"{'The arm is at rest. ' * result['lowered']}Torque is off."]))
