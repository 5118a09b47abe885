"""`armloop train`."""

import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from armloop.cli import options

_BARS, _WIDTH = "▁▂▃▄▅▆▇█", 40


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
        result = training.train(
            launch, out=out, arm=arm, controller=controller, set=settings or (), seed=seed
        )
    except training.Interrupted as interrupt:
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
            print(f"  {measure}: {scores[0]:.4g} {sparkline(scores)} {scores[-1]:.4g}")
    raise typer.Exit(1 if result.interrupted else 0)


def sparkline(scores: list[float]) -> str:
    """Return a curve as one line of bars, on a logarithmic scale if it is positive."""
    shown = [score for score in scores[:: -(-len(scores) // _WIDTH)] if math.isfinite(score)] or [0.0]
    heights = [math.log(score) for score in shown] if min(shown) > 0 else shown
    low, span = min(heights), max(heights) - min(heights) or 1.0
    return "".join(_BARS[round((height - low) / span * (len(_BARS) - 1))] for height in heights)
