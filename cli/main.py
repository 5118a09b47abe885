"""The entry point: it names the commands, and turns errors into one message and an exit status."""

import atexit
import codecs
import gc
import io
import logging
import os
import sys
import traceback
from typing import Annotated

import typer

import armloop
from armloop.cli import options
from armloop.cli.adapt import adapt
from armloop.cli.calibrate import calibrate
from armloop.cli.check import check
from armloop.cli.compare import compare, export
from armloop.cli.emulate import emulate
from armloop.cli.identify import identify
from armloop.cli.listing import list_kinds
from armloop.cli.release import release
from armloop.cli.replay import replay
from armloop.cli.run import run
from armloop.cli.setup import scan, setup
from armloop.cli.sweep import sweep
from armloop.cli.train import train
from armloop.common.errors import ArmloopError
from armloop.common.progress import log

_SPELLINGS = {"µ": "u", "°": " deg", "±": "+-", "²": "^2", "³": "^3", "×": "x", "·": " "}

app = typer.Typer(
    help="Control robot arms in MuJoCo and on serial and CAN buses. Try: armloop run reach",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command()(train)
app.command()(sweep)
app.command()(identify)
app.command()(adapt)
app.command()(replay)
app.command()(compare)
app.command()(export)
app.command()(emulate)
app.command()(scan)
app.command()(setup)
app.command()(calibrate)
app.command()(check)
app.command()(release)
app.command("list")(list_kinds)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"armloop {armloop.__version__}", file=options.output(), flush=True)
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class _Notices(logging.Handler):
    """Prints to whatever standard error is at the time, so that lines appear above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _spelled(error: UnicodeError) -> tuple[str, int]:
    """Stand in for a character that the locale lacks."""
    assert isinstance(error, UnicodeEncodeError)
    return _SPELLINGS.get(error.object[error.start], "?"), error.start + 1


def main() -> None:
    """Run the command that `sys.argv` names."""
    # Its idle threads spin, and the matrices here are small.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million objects that never die. Searching them for cycles would take a fifth of a short run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    codecs.register_error("spell", _spelled)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell")
    log.addHandler(_Notices())
    log.setLevel(logging.INFO)
    as_json = "--json" in sys.argv
    if as_json:
        options.reserve_output()
    try:
        sys.exit(app(prog_name="armloop", standalone_mode=False))
    except typer.Abort:
        message, status = "Interrupted.", 130
    except Exception as error:
        message, status = _explain(error), error.exit_status if isinstance(error, ArmloopError) else 2
    print(message, file=sys.stderr)
    if as_json:
        options.print_json({"error": message.removeprefix("Error: ")})
    sys.exit(status)


def _explain(error: Exception) -> str:
    if isinstance(error, ArmloopError):
        return f"Error: {error}"
    if hasattr(error, "format_message"):  # the parser's
        return f"Error: {error.format_message().rstrip('.')}. See --help." if sys.argv[1:] else error.format_message()
    if os.environ.get("ARMLOOP_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, OSError) and error.filename:
        return f"Error: Cannot use {error.filename}: {error.strerror}."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"Error: {error!r} at {place.filename}, line {place.lineno}. Set ARMLOOP_TRACEBACK=1 to see more."
