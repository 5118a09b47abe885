"""A trial's ticks as a table with named columns, for a CSV file or a data frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.scene_spec import TAKEN_NAMES
from armloop.runtime.tick import tick_dtype
from armloop.trials.layout import COMMAND_ROWS
from armloop.trials.stored_arm import StoredArm

_UNITS = {"time": "s", "age": "s", "plan_age": "s", "ball": "m", "temperature": "°C", "voltage": "V"}


def data_frame(ticks: Array, arm: StoredArm) -> Any:
    """Return a pandas DataFrame with the time as its index, and the tool's pose in its last columns."""
    try:
        import pandas as pd
    except ImportError:
        raise InputError("A data frame needs pandas. Install it: pip install pandas") from None
    names = column_names(ticks.dtype, arm.joints, arm.units)
    rows = np.hstack([ticks.view(np.float64).reshape(-1, len(names)), arm.tool_poses(ticks["q"])])
    return pd.DataFrame(rows, columns=[*names, *_pose_names("tool")]).set_index(names[0])


def _pose_names(name: str) -> list[str]:
    return [*(f"{name}_{axis} [m]" for axis in "xyz"), *(f"{name}_q{axis}" for axis in "wxyz")]


def column_names(dtype: np.dtype, joints: Sequence[str], units: Sequence[str]) -> list[str]:
    """Name each number in a tick, such as `q_elbow [rad]` or `applied_torque_elbow [N m]`."""

    def named(name: str, unit: str) -> str:
        return f"{name} [{unit}]" if unit else name

    def by_joint(prefix: str, quantity: str) -> list[str]:
        return [
            named(f"{prefix}_{joint}", _UNITS.get(quantity) or unit_of(quantity, unit))
            for joint, unit in zip(joints, units, strict=True)
        ]

    names, own = [], tick_dtype(1, {}).names or ()
    for field in dtype.names or ():
        shape = dtype[field].shape
        if len(shape) == 2:
            names += [name for row in COMMAND_ROWS for name in by_joint(f"{field}_{row}", row)]
        elif shape == (7,) and field not in own and field not in TAKEN_NAMES:
            names += _pose_names(field)
        elif shape == (len(joints),) and field != "ball":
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
