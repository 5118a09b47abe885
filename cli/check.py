"""`armloop check`."""

import shlex
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from armloop.cli import options


def check(
    launch: Annotated[str | None, typer.Argument(metavar="[LAUNCH]", help="Gives the arm and its scene.")] = None,
    arm: options.ArmOption = None,
    port: options.PortOption = None,
    emulate: options.EmulateOption = False,
    calibration: options.CalibrationOption = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The findings to write.")] = Path("check.yaml"),
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Measure an arm with small, slow moves, and say where it differs from its model and what to do."""
    from armloop.launch.devices import checking

    result = checking.check(
        arm, port, launch=launch, emulate=emulate, calibration=calibration, set=settings or (), out=out
    )
    if as_json:
        options.print_json(result)
    else:
        print(describe(result, holding=not emulate))
    raise typer.Exit(3 if result["stopped"] else 1 if result["differences"] else 0)


def describe(result: dict[str, Any], holding: bool) -> str:
    """Return the figures beside those that were assumed, and the differences in words."""
    from armloop.launch.devices.advice import FIGURES, figure

    overall, by_joint, heads = [], dict[str, list[str]](), {"joint": ""}
    for each in result["measurements"]:
        quantity, (name, unit, _) = each["quantity"], FIGURES[each["quantity"]]
        text = f"{figure(quantity, each['measured'])} ({figure(quantity, each['assumed'])}){' !' * each['differs']}"
        if each["joint"]:
            by_joint.setdefault(each["joint"], [each["joint"]]).append(text)
            heads[name] = unit
        else:
            overall.append([f"{name}, {unit}", text])
    findings = [f"{each['found']} {each['remedy']}" for each in result["differences"]]
    if result["stopped"]:
        findings.insert(
            0, f"The motion was stopped{'' if by_joint else ' too soon to measure it'}. {result['stopped']}"
        )
    saved = f"Saved {result['out']}, for a bug report or `--set arm.identified={shlex.quote(result['out'])}`."
    parts = [
        "{} on {port}, {rate:g} Hz: measured (assumed)\n".format(result["arm"], **result["bus"])
        + options.table(overall),
        by_joint and options.table([list(heads), list(heads.values()), *by_joint.values()]),
        *(textwrap.fill(text, 116, initial_indent="! ", subsequent_indent="  ") for text in findings),
        not findings and "Nothing differs from the model.",
        saved + " The arm is holding; `armloop release` lowers it." * holding,
    ]
    return "\n\n".join(part for part in parts if isinstance(part, str))
