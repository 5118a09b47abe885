"""`armloop export`."""

import json
from pathlib import Path
from typing import Annotated

import typer


def export(
    trial: Annotated[Path, typer.Argument(help="A trial file.", show_default=False)],
    csv: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.", show_default=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Write a trial's ticks as CSV, one row each."""
    from armloop.launch import comparing

    ticks = comparing.export(trial, csv)
    print(json.dumps({"csv": str(csv), "ticks": ticks}) if as_json else f"Wrote {ticks:,} ticks to {csv}")
