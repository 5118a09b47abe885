"""Telling the user what is going on. All of it goes to standard error."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("armloop")
"""`log.warning` is for what a user must know, `log.info` for what the command line also shows."""


_REDRAW = 0.1  # s between updates of a bar: as often as rich draws it


@contextmanager
def progress(label: str, total: float | None = None, live: bool = True) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal, or a spinner without `total`. Yields `update(done, detail="")`, which is cheap.

    Without `live` it is drawn once, and costs nothing after that.
    """
    if not sys.stderr.isatty():
        yield lambda done, detail="": None
        return
    from rich import progress as bars

    from armloop.common.console import notices

    text = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.SpinnerColumn(), text, bars.BarColumn(), bars.TimeElapsedColumn()) if live else (text,)
    with bars.Progress(*columns, console=notices, transient=True, auto_refresh=live, redirect_stdout=False) as bar:
        row, due = bar.add_task(label, total=total), 0.0 if live else math.inf

        def update(done: float, detail: str = "") -> None:
            nonlocal due
            if time.monotonic() > due:
                due = time.monotonic() + _REDRAW
                bar.update(row, completed=done, description=f"{label} {detail}")

        yield update
