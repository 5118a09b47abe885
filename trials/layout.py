"""What a trial file holds: its channels, and where each field of a tick lies in their CDR messages.

Every message of a channel has the same length, so NumPy encodes and decodes many ticks at once.
"""

import json
import os
import re
import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.runtime.interface import Event
from armloop.runtime.tick import KP, Q, V, tick_dtype

FORMAT = 2
"""Format 1 had no inputs and no lead-in. It is read as it is."""
MAGIC = b"\x89MCAP0\r\n"
HEADER, TASK, SUMMARY = "armloop.header", "armloop.task", "armloop.summary"
"""Names of the metadata records; each has one key, `json`. `TASK` has the `tick` and `time` at which a lead-in ends."""

STATES, COMMANDS, DETAILS, EVENTS = "/joint_states", "/joint_commands", "/armloop/tick", "/armloop/events"

LOGGED = "another program"
"""The `plant` of a trial that stands for another program's log."""

GOAL = "goal"
"""An attachment that says where the task wants the tool: rows of time, x, y and z, as float64."""

POSITIONING = "positioning.mcap"
"""An attachment of a run that drives only some joints: the trial in which the whole arm moved to the start."""

COMMAND_ROWS = ("q", "v", "kp", "kd", "torque")

_IN_JOINT_STATES = ("q", "v", "torque", "effort")
_CDR = b"\x00\x01\x00\x00"  # little-endian; alignment counts from the end of these four bytes
_JOINT_STATE = f"""\
std_msgs/Header header
string[] name
float64[] position
float64[] velocity
float64[] effort
{"=" * 80}
MSG: std_msgs/Header
builtin_interfaces/Time stamp
string frame_id
{"=" * 80}
MSG: builtin_interfaces/Time
int32 sec
uint32 nanosec
"""

to_json = json.JSONEncoder(default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)).encode


class Layout:
    """The messages of one trial.

    Attributes:
        dtype: A tick, as the loop fills it.
        blanks: For each channel with one message a tick, a message with only its constant bytes filled in.
        schemas: Each channel's ROS 2 type name and definition.
    """

    def __init__(self, joints: Sequence[str], signals: Mapping[str, int]) -> None:
        self.dtype = tick_dtype(len(joints), signals)
        columns = np.arange(self.dtype.itemsize // 8, dtype=float).view(self.dtype)[0]
        applied = columns["applied"]
        details = {name: columns[name] for name in self.dtype.names or () if name not in _IN_JOINT_STATES}
        details["applied"] = applied[KP:]
        joint_state = _blank_joint_state(joints)
        flat = np.concatenate([np.ravel(part) for part in details.values()])
        self.blanks = {
            STATES: joint_state,
            COMMANDS: joint_state,
            DETAILS: np.frombuffer(_CDR + bytes(flat.nbytes), [("cdr", "V4"), ("values", "<f8", flat.shape)]),
        }
        sources = {
            STATES: {"position": columns["q"], "velocity": columns["v"], "effort": columns["torque"]},
            COMMANDS: {"position": applied[Q], "velocity": applied[V], "effort": columns["effort"]},
            DETAILS: {"values": flat},
        }
        self._runs = [
            (topic, field, inside, outside)
            for topic, fields in sources.items()
            for field, source in fields.items()
            for inside, outside in _runs(source)
        ]
        self.schemas = {
            STATES: ("sensor_msgs/msg/JointState", _JOINT_STATE),
            COMMANDS: ("sensor_msgs/msg/JointState", _JOINT_STATE),
            DETAILS: ("armloop_msgs/msg/Tick", _definition(details)),
            EVENTS: ("std_msgs/msg/String", "string data\n"),
        }

    def encode(self, ticks: Array, messages: Mapping[str, Array]) -> None:
        """Fill copies of `blanks`, one a tick."""
        table = ticks.view(float).reshape(len(ticks), self.dtype.itemsize // 8)
        for topic, field, inside, outside in self._runs:
            messages[topic][field][:, inside] = table[:, outside]
        for topic in (STATES, COMMANDS):
            messages[topic]["sec"], messages[topic]["nanosec"] = np.divmod(nanoseconds(ticks["time"]), 10**9)

    def decode(self, messages: Mapping[str, Array]) -> Array:
        """Return the ticks that equally many messages of each channel hold."""
        table = np.empty((len(messages[STATES]), self.dtype.itemsize // 8))
        for topic, field, inside, outside in self._runs:
            table[:, outside] = messages[topic][field][:, inside]
        ticks = table.view(self.dtype)[:, 0]
        for topic in (STATES, COMMANDS):
            stamps = messages[topic]["sec"].astype(np.int64) * 10**9 + messages[topic]["nanosec"]
            if (stamps != nanoseconds(ticks["time"])).any():
                raise ValueError(f"{topic} does not have one message for each tick")
            if (messages[topic]["names"] != self.blanks[topic]["names"]).any():
                raise ValueError(f"{topic} names other joints than the header does")
        return ticks


def signals_of(dtype: np.dtype) -> dict[str, int]:
    """Return the length of each of the plant's signals in a tick."""
    own = tick_dtype(1, {}).names or ()
    return {name: dtype[name].shape[0] for name in dtype.names or () if name not in own}


def nanoseconds(time: Any) -> Array:
    """Return MCAP's time stamps, which cannot be negative, for times in seconds."""
    return np.rint(np.fmax(time, 0.0) * 1e9).astype(np.int64)


def refuse_existing(path: str | Path) -> None:
    """Raise InputError if there is a file at `path`."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and a trial is never overwritten. Choose another name.") from None


def encode_event(event: Event) -> bytes:
    """Return an event as JSON on one line."""
    return to_json({"time": event.time, "kind": event.kind, "details": event.details}).encode()


def encode_text(text: bytes) -> bytes:
    """Return a `std_msgs/msg/String`."""
    return _CDR + struct.pack("<I", len(text) + 1) + text + b"\0"


def decode_text(message: bytes) -> bytes:
    """Return what a `std_msgs/msg/String` holds."""
    return message[8 : 7 + struct.unpack_from("<I", message, 4)[0]]


def _blank_joint_state(joints: Sequence[str]) -> Array:
    body = bytearray(8)  # the stamp

    def count(number: int) -> None:
        body.extend(bytes(-len(body) % 4) + struct.pack("<I", number))

    def text(value: str) -> None:
        count(len(value.encode()) + 1)
        body.extend(value.encode() + b"\0")

    text("")  # frame_id
    count(len(joints))
    for joint in joints:
        text(joint)
    fields: dict[str, tuple[Any, int]] = {"sec": ("<i4", 4), "nanosec": ("<u4", 8)}
    fields["names"] = (f"V{len(body) - 8}", 12)
    for name in ("position", "velocity", "effort"):
        count(len(joints))
        body.extend(bytes(-len(body) % 8))
        fields[name] = (("<f8", (len(joints),)), len(_CDR) + len(body))
        body.extend(bytes(8 * len(joints)))
    return np.frombuffer(_CDR + body, np.dtype(fields))  # type: ignore[call-overload]


def _runs(columns: Array) -> list[tuple[slice, slice]]:
    """Split a list of a tick's columns into runs of neighbours: (place in the list, place in the tick)."""
    edges = [0, *(np.flatnonzero(np.diff(columns) != 1) + 1), len(columns)]
    return [(slice(a, b), slice(int(columns[a]), int(columns[a]) + b - a)) for a, b in pairwise(edges)]


def _definition(details: Mapping[str, Array]) -> str:
    lines = []
    for name, part in details.items():
        name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        if part.ndim == 2:
            lines += [f"float64[{part.shape[1]}] {name}_{row}" for row in COMMAND_ROWS[-len(part) :]]
        else:
            lines.append(f"float64{f'[{part.size}]' if part.ndim else ''} {name}")
    return "\n".join(lines) + "\n"
