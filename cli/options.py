"""Options and output that several commands share."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

LaunchArgument = Annotated[
    str, typer.Argument(metavar="LAUNCH", help="A YAML launch file, or a task's name from `armloop list`.")
]
ArmOption = Annotated[
    str | None,
    typer.Option(
        "--arm", metavar="NAME|FILE", help="A bundled arm, an MJCF, URDF, xacro or YAML file, or menagerie:NAME."
    ),
]
ControllerOption = Annotated[
    str | None, typer.Option("--controller", metavar="KIND", help="A kind from `armloop list`, or module:Class.")
]
PolicyOption = Annotated[Path | None, typer.Option("--policy", metavar="FILE", help="A file from `armloop train`.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set any key, such as task.duration=2.")
]
LogOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="How to read logs, such as log.unit=deg.")
]
SeedOption = Annotated[int | None, typer.Option("--seed", metavar="N", help="Seeds all that is random.")]
EmulateOption = Annotated[bool, typer.Option("--emulate", help="Drive emulated devices through the real driver.")]
PortOption = Annotated[str | None, typer.Option("--port", metavar="PORT", help="A real arm's serial or CAN port.")]
CalibrationOption = Annotated[
    Path | None, typer.Option("--calibration", metavar="FILE", help="A file from `armloop calibrate`.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]

VERDICTS = {True: "done", False: "goal missed", None: "completed, with no goal measured"}
"""The words for each value of `reached`."""

_reserved: list[TextIO] = []


def reserve_output() -> None:
    """Keep standard output for `print_json`: whatever else prints, a user's controller too, goes to standard error."""
    _reserved.append(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)


def output() -> TextIO:
    """Return the real standard output."""
    return _reserved[0] if _reserved else sys.stdout


def print_json(result: dict[str, Any]) -> None:
    """Print a command's result as strict JSON, in which NaN and infinity become null."""
    strict = json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)
    print(json.dumps(strict), file=output(), flush=True)


def status_of(reached: bool | None) -> int:
    """Return the exit status of a job that ran to its end. Only a miss that was measured is a failure."""
    return 1 if reached is False else 0


def table(rows: list[list[str]]) -> str:
    """Return the rows in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
