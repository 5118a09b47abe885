"""Telling the user what is going on. All of it goes to standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("armloop")
"""`log.warning` is for what a user must know, `log.info` for what the command line also shows."""


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal, or a spinner without `total`. Yields `update(done, detail="")`."""
    if not sys.stderr.isatty():
        yield lambda done, detail="": None
        return
    from rich import progress as bars

    from armloop.common.console import notices

    text = bars.TextColumn("{task.description}", markup=False)
    columns = bars.SpinnerColumn(), text, bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=notices, transient=True, redirect_stdout=False) as bar:
        row = bar.add_task(label, total=total)
        yield lambda done, detail="": bar.update(row, completed=done, description=f"{label} {detail}")
