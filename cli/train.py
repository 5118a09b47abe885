"""`armloop train`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from armloop.cli import options


def train(
    launch: options.LaunchArgument,
    out: Annotated[Path, typer.Option(metavar="POLICY", help="The policy file to write (.npz).")],
    arm: options.ArmOption = None,
    controller: options.ControllerOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Precompile a family of tasks into a policy, for `armloop run --policy`. Ctrl-C keeps the best so far."""
    from armloop.launch import training

    try:
        result = training.train(launch, out=out, arm=arm, controller=controller, set=settings or (), seed=seed)
    except training.TrainingInterrupted as interrupt:
        result = interrupt.training
    except KeyboardInterrupt:
        print("Interrupted before there was a policy. Nothing was written.", file=sys.stderr)
        raise
    if as_json:
        options.print_json(asdict(result))
    else:
        ending = "interrupted, so this is the best policy after" if result.interrupted else "trained in"
        print(f"{result.policy}: {ending} {result.seconds:.1f} s\n  covers {result.range}")
        for measure, scores in result.curve.items():
            print(f"  {training.curve_line(measure, scores)}")
    raise typer.Exit(1 if result.interrupted else 0)
