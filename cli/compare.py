"""`armloop compare`."""

from pathlib import Path
from typing import Annotated

import typer

from armloop.cli.options import JsonOption, print_json


def compare(
    trials: Annotated[list[Path], typer.Argument(help="Trial files, or folders of them.", show_default=False)],
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare trials: error, cost, effort, smoothness, safety and timing, and what differs between them."""
    from armloop.launch import comparing

    comparison = comparing.compare(trials, html=html)
    if as_json:
        print_json(comparison.as_json())
    else:
        from armloop.common.console import results

        comparison.show(results)
