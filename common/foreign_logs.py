"""ROS bags and LeRobot's episodes, as columns by name. Their libraries are extras."""

import importlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most, unknown
from armloop.common.files import MAX_YAML_BYTES, read_text

MAX_ROWS = 10_000_000  # almost three hours at 1 kHz
_JOINT_STATE = "sensor_msgs/msg/JointState"


def _library(name: str, extra: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f"Reading {path} needs armloop's extra `{extra}`: pip install '.[{extra}]'.") from None


def read_bag(path: Path, topic: str | None) -> dict[str, Array]:
    """Return `time`, and `JOINT/position`, `/velocity` and `/effort`; NaN where a message leaves one out."""
    bags, types = (_library(f"rosbags.{part}", "ros", path) for part in ("highlevel", "typesys"))
    times, cells = list[float](), defaultdict[str, dict[int, float]](dict)
    try:
        with bags.AnyReader([path], default_typestore=types.get_typestore(types.Stores.LATEST)) as reader:
            offered = [each for each in reader.connections if each.msgtype == _JOINT_STATE]
            topic = _choose(path, "topic", topic, sorted({each.topic for each in offered}))
            chosen = [each for each in offered if each.topic == topic]
            require_at_most(f"The number of joint states in {path}", sum(each.msgcount for each in chosen), MAX_ROWS)
            for row, (_, received, data) in enumerate(reader.messages(chosen)):
                message = reader.deserialize(data, _JOINT_STATE)
                times.append(message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec or 1e-9 * received)
                for field in ("position", "velocity", "effort"):
                    for name, value in zip(message.name, getattr(message, field), strict=False):
                        cells[f"{name}/{field}"][row] = value
    except InputError:
        raise
    except Exception as error:  # each kind of storage has errors of its own
        raise InputError(f"{path} does not open as a ROS bag: {error}") from None
    columns = {"time": np.array(times)}
    for name, values in cells.items():
        columns[name] = np.full(len(times), np.nan)
        columns[name][list(values)] = list(values.values())
    order = np.argsort(columns["time"], kind="stable")  # several publishers arrive out of turn
    return {name: column[order] for name, column in columns.items()}


def read_episode(path: Path, episode: int | None) -> dict[str, Array]:
    """Return `timestamp`, and each entry of the state as `JOINT.pos` and of the action as `action.JOINT.pos`.

    Away from its data set's `meta/info.json`, the entries are `observation.state.0` and so on.
    """
    parquet = _library("pyarrow.parquet", "parquet", path)
    try:
        file = parquet.ParquetFile(path)
        require_at_most(f"The number of rows in {path}", file.metadata.num_rows, MAX_ROWS)
        table = file.read(["timestamp", "episode_index", "observation.state", "action"])
        found = {name: np.array(table[name].to_pylist(), float) for name in table.column_names}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} does not open as a LeRobot episode: {error}") from None
    if "observation.state" not in found:
        raise InputError(f"{path} has no column observation.state, so it is no LeRobot episode.")
    episodes = found.pop("episode_index", np.zeros(table.num_rows)).astype(int)
    rows, columns = episodes == _choose(path, "episode", episode, np.unique(episodes).tolist()), {}
    for feature, values in found.items():
        if values.ndim == 1:
            columns[feature] = values[rows]
            continue
        prefix, names = "action." * (feature == "action"), _entry_names(path, feature)
        for index, column in enumerate(values[rows].T):
            named = len(names) == values.shape[1]
            columns[f"{prefix}{names[index].removesuffix('.pos')}.pos" if named else f"{feature}.{index}"] = column
    return columns


def _entry_names(path: Path, feature: str) -> list[str]:
    info = path.absolute().parent.parent.parent / "meta" / "info.json"
    try:
        names = json.loads(read_text(info, MAX_YAML_BYTES))["features"][feature]["names"]
        return [str(name).removeprefix("main_") for name in (names["motors"] if isinstance(names, dict) else names)]
    except (InputError, ValueError, KeyError, TypeError):
        return []


def _choose(path: Path, key: str, wanted: Any, offered: list[Any]) -> Any:
    if not offered:
        raise InputError(f"{path} holds no joint states.")
    if wanted is None and len(offered) > 1:
        listed = ", ".join(map(str, offered[:8])) + ", ..." * (len(offered) > 8)
        raise InputError(f"{path} holds more than one {key}: {listed}. Choose one with `log.{key}`.")
    if wanted is not None and wanted not in offered:
        raise unknown(key, str(wanted), list(map(str, offered)))
    return offered[0] if wanted is None else wanted
