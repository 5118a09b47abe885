"""The one reader of paths and logs: it finds a signal under the names that the usual programs give it, in SI units."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.common.foreign_logs import read_bag, read_episode
from armloop.common.log_spec import BAGS, LogSpec
from armloop.common.progress import log
from armloop.common.tables import Table, read_table, split_unit

_DEGREE, _MOST_NAMED = np.pi / 180, 8
UNITS = {
    "time": {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9},
    "length": {"m": 1.0, "cm": 1e-2, "mm": 1e-3},
    "angle": {"rad": 1.0, "deg": _DEGREE, "degrees": _DEGREE, "°": _DEGREE},
    "speed": {"rad/s": 1.0, "deg/s": _DEGREE, "°/s": _DEGREE, "m/s": 1.0, "mm/s": 1e-3},
    "torque": {"nm": 1.0, "n": 1.0, "mnm": 1e-3},
    "gain": {"nm/rad": 1.0, "nms/rad": 1.0, "n/m": 1.0, "ns/m": 1.0},
    "share": {"%": 0.01},
}

CLOCKS = "time", "t", "time_s", "t_s", "seconds", "sec", "timestamp", "stamp", "__time"

# For each signal of a joint: our words for it, which go before or after the joint's name, and others' whole headers, in
# which {0} is the joint's name and {1} its index. Those are LeRobot's, ROS's, and those of Universal Robots' RTDE.
_SIGNALS = {
    "position": (("q", "position"), ("{0}", "{0}.pos", "{0}/position", "actual_q_{1}", "observation.state.{1}")),
    "goal": (("goal", "applied_q", "goal_position"), ("action.{0}.pos", "target_q_{1}", "action.{1}")),
    "goal_speed": (("goal_speed", "applied_v"), ()),
    "feedforward": (("feedforward", "applied_torque"), ()),
    "torque": (("effort", "torque"), ("{0}/effort", "target_moment_{1}")),
    "kp": (("kp", "applied_kp"), ()),
    "kd": (("kd", "applied_kd"), ()),
    "age": (("age",), ()),
}
# PlotJuggler puts the topic before ROS's names for a joint's state and for a pose.
_TOPIC = re.compile(r"/(?:.*/)?(?:([^/]+/(?:position|velocity|effort)|orientation/[wxyz])|position/([xyz]))")


class Log:
    """A CSV file, a ROS bag or a LeRobot episode. A cell that the log leaves empty is NaN.

    Attributes:
        used: The indexes of the columns that have been looked up.
    """

    def __init__(self, path: str | Path, spec: LogSpec | None = None) -> None:
        self.source, self._spec, suffix = str(path), spec or LogSpec(), Path(path).suffix.lower()
        self._is_episode, self.used = suffix == ".parquet", set[int]()
        if self._is_episode or suffix in BAGS or Path(path).is_dir():
            file, given = Path(path), self._spec
            found = read_episode(file, given.episode) if self._is_episode else read_bag(file, given.topic)
            table = Table(tuple(found), np.column_stack(list(found.values())), self.source)
        else:
            table = read_table(path)
        names = [match[1] or match[2] if (match := _TOPIC.fullmatch(name)) else name for name in table.columns]
        for ours, theirs in self._spec.columns.items():
            name, unit = split_unit(theirs)
            if (index := table.find(name)) is None:
                raise unknown(f"column of {path}", name, table.columns)
            unit = unit or table.unit(index)
            names = [f"{each} (replaced)_" if split_unit(each)[0].lower() == ours.lower() else each for each in names]
            names[index] = f"{ours} [{unit}]" if unit else ours
        self.table = Table(tuple(names), table.values, self.source, table.unusable)

    def column(self, quantity: str, *names: str) -> Array | None:
        """Return the first of these columns in SI units, (rows,), or None. `quantity` is a key of `UNITS`."""
        index = self.table.find(*names)
        if index is None:
            return None
        self.used.add(index)
        name, unit = self.table.columns[index], re.sub("[ .·*]", "", self.table.unit(index))
        if quantity == "angle" and not unit:
            unit = self._spec.unit or ""
            if self._is_episode and not unit:
                raise InputError(
                    f"{self.source} does not say whether LeRobot logged degrees or shares of each range. If it was "
                    "recorded with `use_degrees`, set `log.unit` to deg. Shares cannot be read."
                )
        if unit not in ("", "-", *UNITS[quantity]):
            known = ", ".join(UNITS[quantity])
            raise InputError(f"{self.source}: the column {name!r} is in an unknown unit. It must be in one of {known}.")
        return self.table.values[:, index] * UNITS[quantity].get(unit, 1.0)

    def columns(self, quantity: str, *choices: Sequence[str]) -> Array | None:
        """Return several columns that belong together, each by any of its names; None if the log has none of them."""
        return self._together([self.column(quantity, *names) for names in choices], [names[0] for names in choices])

    def of_joints(self, signal: str, joints: Sequence[str], quantities: Sequence[str]) -> Array | None:
        """Return a signal of every joint, (rows, n); None if the log has it for none. One joint needs no name."""
        words, headers = _SIGNALS[signal]
        found = []
        for index, (joint, quantity) in enumerate(zip(joints, quantities, strict=True)):
            names = [name for word in words for name in (f"{word}_{joint}", f"{joint}_{word}")]
            names += [header.format(joint, index) for header in headers]
            found.append(self.column(quantity, *names, *(words if len(joints) == 1 else ())))
        return self._together(found, [f"{words[0]}_{joint}" for joint in joints])

    def _together(self, found: list[Array | None], names: Sequence[str]) -> Array | None:
        there = [column for column in found if column is not None]
        for column, name in zip(found, names, strict=True):
            if there and column is None:
                raise InputError(
                    f"{self.source} has no column `{name}` beside the others of its kind. Add it, or check --arm."
                )
        return np.column_stack(there) if there else None

    def mention_unused(self) -> None:
        """Tell the user of the columns that have not been looked up."""
        names = [name for index, name in enumerate(self.table.columns) if index not in self.used]
        if unused := [*names, *self.table.unusable]:
            log.info("%s: these columns are not used: %s.", self.source, listed(unused))


def listed(names: list[str]) -> str:
    """Return the first few of these columns' names, for a message."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def filled(time: Array, values: Array, source: str) -> Array:
    """Return `values` (rows, columns) with NaNs interpolated: in some logs the signals take turns."""
    if not np.isfinite(values).any(axis=0).all():
        raise InputError(f"{source} has a column without any number.")
    known = np.isfinite(values)
    if known.all():
        return values
    return np.column_stack(
        [np.interp(time, time[ok], column[ok]) for column, ok in zip(values.T, known.T, strict=True)]
    )
