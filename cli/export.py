"""`armloop export`."""

from pathlib import Path
from typing import Annotated

import typer

from armloop.cli.options import JsonOption, print_json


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
