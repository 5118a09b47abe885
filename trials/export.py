"""A trial as a CSV file: one row a tick, every number exact."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from armloop.common.files import written_whole
from armloop.common.outputs import TICKS
from armloop.dynamics.scene_spec import TAKEN_NAMES
from armloop.trials.layout import COMMAND_ROWS
from armloop.trials.trial import Trial

# Where a spreadsheet may start a cell, whichever separator it assumes, and would then see a formula.
_FORMULA = re.compile(r"""((?:^|[,;\t\r\n])[\s"]*)(?=[-+=@])""")
_UNITS = {"time": "s", "age": "s", "plan_age": "s", "ball": "m", "temperature": "°C", "voltage": "V"}


def write_csv(trial: Trial, path: str | Path, units: Sequence[str], update: Callable[[float], None]) -> int:
    """Write the file, whole or not at all, and return its number of ticks.

    Args:
        units: Each joint's unit of position: "rad", "m", or "" if unknown.
        update: Is told how many ticks are done.
    """
    header, count = io.StringIO(), 0
    csv.writer(header).writerow(_FORMULA.sub(r"\1'", name) for name in column_names(trial, units))
    with written_whole(path, TICKS) as scratch, scratch.open("wb") as file:
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        for block in trial.blocks():
            # JSON has the shortest digits that read back exactly, many times faster than repr gives them.
            rows = to_json(block.view(np.float64).reshape(len(block), -1).tolist(), inf_nan_mode="constants")
            file.write(rows[2:-2].replace(b"],[", b"\n") + b"\n")
            count += len(block)
            update(count)
    return count


def column_names(trial: Trial, units: Sequence[str]) -> list[str]:
    """Name each number in a tick, such as `q_elbow [rad]` or `applied_torque_elbow [N m]`."""

    def named(name: str, unit: str) -> str:
        return f"{name} [{unit}]" if unit else name

    def by_joint(prefix: str, quantity: str) -> list[str]:
        return [
            named(f"{prefix}_{joint}", _UNITS.get(quantity) or unit_of(quantity, unit))
            for joint, unit in zip(trial.joints, units, strict=True)
        ]

    names = []
    for field in trial.dtype.names or ():
        shape = trial.dtype[field].shape
        if len(shape) == 2:
            names += [name for row in COMMAND_ROWS for name in by_joint(f"{field}_{row}", row)]
        elif shape == (7,) and field in trial.header["signals"] and field not in TAKEN_NAMES:
            names += [*(f"{field}_{axis} [m]" for axis in "xyz"), *(f"{field}_q{axis}" for axis in "wxyz")]
        elif shape == (len(trial.joints),) and field != "ball":
            names += by_joint(field, field)
        elif shape:
            parts = "xyz" if (field, shape) == ("ball", (3,)) else range(shape[0])
            names += [named(f"{field}_{part}", _UNITS.get(field, "")) for part in parts]
        else:
            names.append(named(field, _UNITS.get(field, "")))
    return names


def unit_of(quantity: str, position: str) -> str:
    """Return the unit of a joint's `v`, `torque`, `kp`... given that of its position; "" if either is unknown."""
    force = "N m" if position == "rad" else "N"
    units = {"q": position, "v": f"{position}/s", "kp": f"{force}/{position}", "kd": f"{force} s/{position}"}
    return (units | {"torque": force, "effort": force}).get(quantity, "") if position else ""
