"""`armloop adapt`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from armloop.cli import options
from armloop.common.kinds import find_class


def adapt(
    launch: options.LaunchArgument,
    trials: Annotated[int, typer.Option(metavar="N", help="How many throws the series is to have.")] = 5,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For the trials and what is learned; by default, in runs/.")
    ] = None,
    landing: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Takes a trial, and returns the landing (x, y).")
    ] = None,
    arm: options.ArmOption = None,
    controller: options.ControllerOption = None,
    policy: options.PolicyOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Simulate on the wall clock.")] = False,
    view: Annotated[bool, typer.Option("--view", help="Watch in MuJoCo's viewer.")] = False,
    emulate: options.EmulateOption = False,
    port: options.PortOption = None,
    calibration: options.CalibrationOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Throw, learn from the landing, and throw again. The same command resumes a series that was interrupted."""
    from armloop.launch import adapting

    result = adapting.adapt(
        launch, trials=trials, out=out, landing=find_class("landing function", landing, {}) if landing else None,
        arm=arm, controller=controller, policy=policy, set=settings or (), seed=seed, realtime=realtime, view=view,
        emulate=emulate, port=port, calibration=calibration,
    )  # fmt: skip
    if as_json:
        options.print_json(asdict(result))
    else:
        misses = ", ".join("unseen" if miss is None else f"{1000 * miss:.1f}" for miss in result.misses_m)
        print(f"adapt throw: {options.VERDICTS[result.reached]}")
        print(f"  misses   {misses} mm\n  trials   {result.trials[0].parent}")
        print(f"To use what was learned: armloop run throw --set arm.identified={result.identified}")
    raise typer.Exit(options.status_of(result.reached))
