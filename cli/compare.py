"""`armloop compare` and `armloop export`, which read finished trials."""

from pathlib import Path
from typing import Annotated

import typer

from armloop.cli.options import JsonOption, LogOption, print_json


def compare(
    trials: Annotated[list[Path], typer.Argument(help="Trials, folders of them, or others' logs.", show_default=False)],
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    arm: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="The logs' arm; default: the trials'.")] = None,
    settings: LogOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare trials: error, cost, effort, smoothness, safety and timing, and what differs between them."""
    from armloop.launch import comparing

    comparison = comparing.compare(trials, html=html, arm=arm, set=settings or ())
    if as_json:
        print_json(comparison.as_json())
    else:
        from armloop.common.console import results

        comparison.show(results)


def export(
    trial: Annotated[Path, typer.Argument(help="A trial file.", show_default=False)],
    csv: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.", show_default=False)],
    as_json: JsonOption = False,
) -> None:
    """Write a trial's ticks as CSV, one row each."""
    from armloop.launch import comparing

    ticks = comparing.export(trial, csv)
    if as_json:
        print_json({"csv": str(csv), "ticks": ticks})
    else:
        print(f"Wrote {ticks:,} ticks to {csv}")
