"""A recorded run, read as NumPy arrays."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import written_whole
from armloop.runtime.interface import Event
from armloop.trials import layout, reader
from armloop.trials.columns import data_frame
from armloop.trials.stored_arm import StoredArm
from armloop.trials.writer import TrialWriter

MAX_LOADED_BYTES = 12_000_000_000
"""Ticks are held in memory up to this size in the file, unpacked: over two hours of seven joints at 1 kHz."""

_BLOCK_TICKS = 4096


class Trial:
    """One run. Ticks, events and attachments are read from the file on first use.

    Every field of `armloop.runtime.tick.tick_dtype` is an attribute with one row a tick: `time` (ticks,),
    `q`, `v`, `torque` and `effort` (ticks, n), `requested` and `applied` (ticks, 5, n), and so on.
    They cover a run's task, and times count from its first tick. What went before is the `lead_in`.

    Attributes:
        path: The file.
        header: What was known before the run: `launch`, `joints`, `rate`, `clock`, `plant`, `versions`...
        summary: What was known after it; empty if the run was cut off.
        complete: False if the run was killed, its disk filled up, or the file was cut short.
        first_tick, first_time: Where the arrays begin, in the ticks and seconds of the `whole` file.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._file = self.path.absolute()
        with reader.opened(self.path) as file:
            self._contents = reader.survey(file)
            metadata = self._contents.metadata
            if layout.HEADER not in metadata:
                if self._contents.finished:
                    raise InputError(f"{path} is an MCAP file, but not a trial. Give one that `armloop run` wrote.")
                raise InputError(f"{path} is incomplete: it ends before a trial's header does, and holds no ticks.")
            self.header: dict[str, Any] = _mapping(json.loads(metadata[layout.HEADER]), "header")
            _check_header(self.header, path)
            self.summary: dict[str, Any] = _mapping(json.loads(metadata.get(layout.SUMMARY, "{}")), "summary")
            _mapping(self.metrics, "metrics")
            self._layout = layout.Layout(self.joints, self.header["signals"])
            match json.loads(metadata.get(layout.TASK, '{"tick": 0, "time": 0}')):
                case {"tick": int(tick), "time": int(time) | float(time)} if tick >= 0 and 0 <= time < math.inf:
                    self.first_tick, self.first_time = tick, float(time)
                case _:
                    raise ValueError("it does not say where its task begins")
        self._last_tick = self._last_time = math.inf
        self.complete = self._contents.finished and layout.SUMMARY in metadata

    @property
    def launch(self) -> dict[str, Any]:
        """The launch as it was run. Files go by their names, without folders."""
        return self.header.get("launch", {})

    @property
    def outside_files(self) -> dict[str, str]:
        """By setting, a digest of each file that a user's class was given. The trial holds only their names."""
        return self.header.get("outside_files", {})

    @property
    def joints(self) -> tuple[str, ...]:
        """Joint names, in the order of the arrays' last axis."""
        return tuple(self.header["joints"])

    @property
    def metrics(self) -> dict[str, Any]:
        """How well the task was done."""
        return self.summary.get("metrics") or {}

    @property
    def outcome(self) -> str:
        """`completed`, `stopped` or `incomplete`."""
        return str(self.summary.get("outcome", "completed")) if self.complete else "incomplete"

    @property
    def inputs(self) -> list[Event]:
        """The calls that the loop was given, each with the `tick` at which it took effect and its `arguments`."""
        return [event for event in self.events if event.kind == "input"]

    @cached_property
    def whole(self) -> "Trial":
        """This trial from the connection's first tick on."""
        return self._until(math.inf, math.inf) if self.first_tick else self

    @cached_property
    def lead_in(self) -> "Trial | None":
        """What the arm did before its task, such as the move to the start and a grip; None if nothing."""
        return self._until(self.first_tick, self.first_time) if self.first_tick else None

    def _until(self, tick: float, time: float) -> "Trial":
        part = Trial(self._file)
        part.path, part.first_tick, part.first_time, part._last_tick, part._last_time = self.path, 0, 0.0, tick, time
        return part

    @property
    def dtype(self) -> np.dtype:
        """The layout of a tick."""
        return self._layout.dtype

    @property
    def most_ticks(self) -> int:
        """A close upper bound on the number of ticks, known without reading them."""
        return self._contents.message_bytes // sum(blank.itemsize for blank in self._layout.blanks.values())

    @property
    def signals(self) -> dict[str, Array]:
        """The plant's further measurements, such as `ball`, each of shape (ticks, length)."""
        return {name: self.ticks[name] for name in self.header["signals"]}

    @cached_property
    def ticks(self) -> Array:
        """All ticks, as one structured array."""
        if self._contents.message_bytes > MAX_LOADED_BYTES:
            raise InputError(
                f"{self.path} unpacks to {self._contents.message_bytes:,} bytes, and the limit for holding a trial "
                f"in memory is {MAX_LOADED_BYTES:,}. Read it in parts with `trial.blocks()`."
            )
        data = bytearray()  # grows in place, where joining the blocks would need twice the memory
        for block in self.blocks():
            data += block.view(np.uint8).data
        return np.frombuffer(data, self.dtype)

    @cached_property
    def arm(self) -> StoredArm:
        """The arm that it was made with."""
        return StoredArm.checked(self.joints, self.attachments.get("robot"))

    @cached_property
    def tool_poses(self) -> Array:
        """The tool at the measured `q`: position (m) and quaternion (w, x, y, z) in the world, (ticks, 7)."""
        return self.arm.tool_poses(self.q)

    def to_dataframe(self) -> Any:
        """Return a pandas DataFrame by time, with the columns of `armloop export` and the tool's pose."""
        return data_frame(self.ticks, self.arm)

    @cached_property
    def events(self) -> list[Event]:
        """What happened once, in the order of the file."""
        events: list[Event] = []
        for _ in self.blocks(events.append):
            pass
        return events

    @cached_property
    def attachments(self) -> dict[str, bytes]:
        """The files inside the trial, such as `robot`, by name."""
        with reader.opened(self._file) as file:
            return reader.attachments(file, self._contents.end)

    def blocks(self, note: Callable[[Event], None] | None = None) -> Iterator[Array]:
        """Yield the ticks a few thousand at a time, in constant memory. Events go to `note` on the way."""
        began, count = self.first_time, 0

        def note_own(event: Event) -> None:
            if note and (not self.first_tick or event.time >= began - 1e-9) and event.time < self._last_time - 1e-9:
                note(replace(event, time=event.time - began) if began else event)

        for block in self._stored_blocks(note and note_own):
            own = block[max(self.first_tick - count, 0) : int(np.clip(self._last_tick - count, 0, len(block)))]
            count += len(block)
            if len(own):
                own["time"] -= began
                yield own

    def _stored_blocks(self, note: Callable[[Event], None] | None) -> Iterator[Array]:
        payloads: dict[str, list[bytes]] = {topic: [] for topic in self._layout.blanks}
        per_tick = list(payloads.values())
        texts: list[bytes] = []
        if note:
            payloads[layout.EVENTS] = texts
        with reader.opened(self._file) as file:
            for _ in reader.messages(file, self._contents.end, payloads):
                if note:
                    for text in texts:
                        note(_event(text))
                    texts.clear()
                if min(map(len, per_tick)) >= _BLOCK_TICKS:
                    yield self._take_block(payloads)
            if all(per_tick):
                yield self._take_block(payloads)
            if self.complete and any(per_tick):
                raise ValueError("its channels do not have one message for each tick")

    def _take_block(self, payloads: dict[str, list[bytes]]) -> Array:
        count = min(len(payloads[topic]) for topic in self._layout.blanks)
        messages = {}
        for topic, blank in self._layout.blanks.items():
            if set(map(len, payloads[topic][:count])) != {blank.itemsize}:
                raise ValueError(f"a message on {topic} has the wrong length")
            messages[topic] = np.frombuffer(b"".join(payloads[topic][:count]), blank.dtype)
            del payloads[topic][:count]
        return self._layout.decode(messages)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in (self._layout.dtype.names or ()):
            raise AttributeError(f"A trial has no {name!r}.")
        return self.ticks[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(self.dtype.names or ())]

    def __repr__(self) -> str:
        return f"<Trial {self.path}: {self.outcome}, {self.metrics}>"


def load_trial(path: str | Path) -> Trial:
    """Open a trial, also one that was cut short. No code from the file is run."""
    return Trial(path)


def write_trial(
    path: str | Path,
    header: Mapping[str, Any],
    ticks: Array,
    events: Sequence[Event] = (),
    attachments: Mapping[str, bytes] | None = None,
    summary: Mapping[str, Any] | None = None,
    before: Trial | None = None,
) -> Trial:
    """Write a trial at once, with the lead-in of `before`, and open it. Without a `summary` it counts as incomplete."""
    layout.refuse_existing(path)
    with written_whole(path) as scratch, scratch.open("wb") as file:
        writer = TrialWriter(file, header, layout.signals_of(ticks.dtype), attachments or {})
        if before and before.lead_in:
            writer.write(before.lead_in.ticks, map(layout.encode_event, before.lead_in.events))
            writer.mark(layout.TASK, {"tick": before.first_tick, "time": before.first_time})
            ticks, events = ticks.copy(), [replace(event, time=event.time + before.first_time) for event in events]
            ticks["time"] += before.first_time
        writer.write(np.ascontiguousarray(ticks), map(layout.encode_event, events))
        writer.finish(summary)
    return Trial(path)


def rewrite_trial(trial: Trial, path: str | Path, **changes: Any) -> Trial:
    """Write a copy with other `header`, `ticks`, `events`, `attachments` or `summary`, or arrays such as `q`."""
    parts = {name: changes.pop(name, getattr(trial, name)) for name in ("header", "ticks", "events", "attachments")}
    parts["summary"] = changes.pop("summary", trial.summary if trial.complete else None)
    parts["ticks"] = parts["ticks"].copy()
    for name, values in changes.items():
        parts["ticks"][name] = values
    return write_trial(path, **parts, before=trial)


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"its {what} is not a mapping")
    return value


def _check_header(header: dict[str, Any], path: str | Path) -> None:
    version, joints, rate = header.get("format"), header.get("joints"), header.get("rate")
    if isinstance(version, int) and version > layout.FORMAT:
        raise InputError(f"{path} has trial format {version}, and this armloop reads {layout.FORMAT}. Upgrade armloop.")
    for key in ("launch", "outside_files"):
        _mapping(header.get(key, {}), key)
    sizes = _mapping(header.get("signals"), "list of signals").values()
    if not (
        version in range(1, layout.FORMAT + 1)
        and isinstance(joints, list)
        and all(isinstance(joint, str) for joint in joints)
        and all(isinstance(size, int) and size >= 0 for size in sizes)
        and 0 < len(joints) <= len(joints) + sum(sizes) <= 100_000
        and isinstance(rate, int | float)
        and 0 < rate < math.inf
    ):
        raise ValueError("its header lacks a usable format, joints, signals or rate")


def _event(message: bytes) -> Event:
    match json.loads(layout.decode_text(message)):
        case {"time": int(time) | float(time), "kind": str(kind), "details": dict(details)}:
            return Event(time, kind, details)
    raise ValueError("an event lacks its time, kind or details")
