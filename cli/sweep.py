"""`armloop sweep`."""

import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from armloop.cli import options
from armloop.common.errors import Fault

_MOST_CAUSES = 10


def sweep(
    launch: options.LaunchArgument,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Values to try, such as controller=lqr,mpc.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Run each combination with this many seeds.")] = 1,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where the trials go; by default, in runs/.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Runs at once; by default, one a core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    arm: options.ArmOption = None,
    controller: options.ControllerOption = None,
    policy: options.PolicyOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Simulate on the wall clock.")] = False,
    emulate: options.EmulateOption = False,
    port: options.PortOption = None,
    calibration: options.CalibrationOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run every combination of some settings, and compare the trials. The same command again resumes it."""
    from armloop.launch.sweeps import sweeping

    try:
        result = sweeping.sweep(
            launch, vary=vary or (), seeds=seeds, out=out, workers=workers, scheduler=scheduler, arm=arm,
            controller=controller, policy=policy, set=settings or (), seed=seed, realtime=realtime,
            emulate=emulate, port=port, calibration=calibration,
        )  # fmt: skip
    except KeyboardInterrupt:
        raise Fault("The sweep was interrupted. Run the same command again to do the rest.") from None
    if as_json:
        options.print_json(
            {
                "folder": str(result.folder),
                "trials": [str(trial.path) for trial in result.trials],
                "resumed": result.resumed,
                "failures": {name: str(error) for name, error in result.failures.items()},
            }
        )
    elif result.trials:
        from armloop.common.console import results
        from armloop.launch.comparing import compare

        compare(result.trials).show(results)
        print(f"\nFor plots: armloop compare {shlex.quote(str(result.folder))} --html sweep.html")
    causes = defaultdict(list)
    for name, error in result.failures.items():
        causes[str(error)].append(name)
    for cause, (first, *others) in list(causes.items())[:_MOST_CAUSES]:
        print(f"Error: {first}{f' and {len(others)} more' if others else ''}: {cause}", file=sys.stderr)
    if len(causes) > _MOST_CAUSES:
        print(f"{len(result.failures)} runs failed in all; --json lists them.", file=sys.stderr)
    stopped = any(trial.outcome != "completed" for trial in result.trials)
    raise typer.Exit(max([3 * stopped, *(error.exit_status for error in result.failures.values())]))
