"""A trial as a CSV file: one row a tick, every number exact."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from armloop.common.files import written_whole
from armloop.common.outputs import TICKS
from armloop.trials.columns import column_names
from armloop.trials.trial import Trial

# Where a spreadsheet may start a cell, whichever separator it assumes, and would then see a formula.
_FORMULA = re.compile(r"""((?:^|[,;\t\r\n])[\s"]*)(?=[-+=@])""")


def write_csv(trial: Trial, path: str | Path, update: Callable[[float], None]) -> int:
    """Write the file, whole or not at all, and return its number of ticks.

    Args:
        update: Is told how many ticks are done.
    """
    names = column_names(trial.dtype, trial.joints, trial.arm.units)
    header, count = io.StringIO(), 0
    csv.writer(header).writerow(_FORMULA.sub(r"\1'", name) for name in names)
    with written_whole(path, TICKS) as scratch, scratch.open("wb") as file:
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        for block in trial.blocks():
            # JSON has the shortest digits that read back exactly, many times faster than repr gives them.
            rows = to_json(block.view(np.float64).reshape(len(block), -1).tolist(), inf_nan_mode="constants")
            file.write(rows[2:-2].replace(b"],[", b"\n") + b"\n")
            count += len(block)
            update(count)
    return count
