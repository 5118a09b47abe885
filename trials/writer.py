"""Writing a trial file, a chunk at a time.

The `mcap` library writes the records. Its Writer is not used: it takes one message a call, which is too slow
for lockstep, and it keeps its whole index in memory.
"""

import json
import struct
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from armloop.common.arrays import Array
from armloop.trials import layout
from armloop.trials.layout import EVENTS, Layout, nanoseconds, to_json

CHUNK_SECONDS = 0.25
"""A chunk holds at most this much of a run, which is all that a cut through it can cost."""

_EVENT_LEAD = 0.1  # s; an event stamped a little ahead of its tick must survive any cut that the tick does

_MESSAGE = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel", "<u2"),
        ("sequence", "<u4"),
        ("log_time", "<u8"),
        ("publish_time", "<u8"),
    ]
)


class TrialWriter:
    """Writes a trial to an open file. What `write` has returned from survives the end of this process."""

    def __init__(
        self, file: IO[bytes], header: Mapping[str, Any], signals: Mapping[str, int], attachments: Mapping[str, bytes]
    ) -> None:
        self.layout = Layout(header["joints"], signals)
        self.ticks = 0
        self._file = file
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._channels = {topic: number for number, topic in enumerate(self.layout.schemas, 1)}
        self._counts = dict.fromkeys(self._channels.values(), 0)
        self._statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=0,
            message_count=0,
            message_end_time=0,
            message_start_time=2**64 - 1,
            metadata_count=0,
            schema_count=len(self._channels),
        )
        self._chunk_indexes = tempfile.SpooledTemporaryFile(1 << 18)  # noqa: SIM115 (finish closes it)
        self._groups: dict[Opcode, bytes] = {Opcode.METADATA_INDEX: b"", Opcode.ATTACHMENT_INDEX: b""}
        self._lay_out_chunk(int(np.clip(header["rate"] * CHUNK_SECONDS, 1, 1000)))

        file.write(layout.MAGIC + _bytes(records.Header("ros2", "armloop")))
        self.mark(layout.HEADER, {"format": layout.FORMAT, **header, "signals": dict(signals)})
        schemas, channels = b"", b""
        for topic, number in self._channels.items():
            name, definition = self.layout.schemas[topic]
            schemas += _bytes(records.Schema(number, definition.encode(), "ros2msg", name))
            channels += _bytes(records.Channel(number, topic, "cdr", {}, number))
        self._groups = {Opcode.SCHEMA: schemas, Opcode.CHANNEL: channels, **self._groups}
        file.write(schemas + channels)
        for name, content in attachments.items():
            self.attach(name, content)
        file.flush()

    def attach(self, name: str, content: bytes) -> None:
        """Append a file that travels inside the trial."""
        kind = "application/octet-stream"
        place = self._put(_bytes(records.Attachment(0, 0, name, kind, content)))
        self._groups[Opcode.ATTACHMENT_INDEX] += _bytes(records.AttachmentIndex(*place, 0, 0, len(content), name, kind))
        self._statistics.attachment_count += 1
        self._file.flush()

    def mark(self, name: str, values: Mapping[str, Any]) -> None:
        """Append a metadata record, whose one key `json` holds `values`. The next `write` flushes it."""
        place = self._put(_bytes(records.Metadata(name, {"json": to_json(values)})))
        self._groups[Opcode.METADATA_INDEX] += _bytes(records.MetadataIndex(*place, name))
        self._statistics.metadata_count += 1

    def write(self, ticks: Array, events: Iterable[bytes] = ()) -> None:
        """Append ticks, and events as JSON objects with a `time`."""
        waiting = deque((json.loads(event)["time"], event) for event in events)
        size = len(self._rows)
        for start in range(0, max(len(ticks), bool(waiting)), size):
            part = ticks[start : start + size]
            until = ticks["time"][start + size] if start + size < len(ticks) else None
            due = []
            while waiting and (until is None or waiting[0][0] < until + _EVENT_LEAD):
                due.append(waiting.popleft())
            self._chunk(part, due)
        self._file.flush()

    def finish(self, summary: Mapping[str, Any] | None) -> None:
        """Write the index that other programs seek with. Without a summary the trial counts as incomplete."""
        if summary is not None:
            self.mark(layout.SUMMARY, summary)
        self._put(_bytes(records.DataEnd(0)))
        statistics = self._statistics
        statistics.message_count = sum(self._counts.values())
        statistics.message_start_time = min(statistics.message_start_time, statistics.message_end_time)
        groups: dict[Opcode, Iterable[bytes]] = {opcode: [data] for opcode, data in self._groups.items()}
        groups[Opcode.STATISTICS] = [_bytes(statistics)]
        groups[Opcode.CHUNK_INDEX] = iter(lambda: self._chunk_indexes.read(1 << 16), b"")
        summary_start, offsets, crc = self._file.tell(), b"", 0
        with self._chunk_indexes:
            self._chunk_indexes.seek(0)
            for opcode, pieces in groups.items():
                start = self._file.tell()
                for piece in pieces:
                    self._put(piece)
                    crc = zlib.crc32(piece, crc)
                if self._file.tell() > start:
                    offsets += _bytes(records.SummaryOffset(opcode, start, self._file.tell() - start))
        ending = offsets + _bytes(records.Footer(summary_start, self._file.tell(), 0))[:-4]
        self._put(ending + struct.pack("<I", zlib.crc32(ending, crc)) + layout.MAGIC)
        self._file.flush()

    def _lay_out_chunk(self, ticks: int) -> None:
        """Prepare `_rows`, the bytes of each tick's message records, and views on them by channel."""
        blanks = self.layout.blanks
        self._rows = np.zeros((ticks, sum(_MESSAGE.itemsize + b.itemsize for b in blanks.values())), np.uint8)
        self._heads, self._bodies, self._offsets = {}, {}, {}
        start = 0
        for topic, blank in blanks.items():
            body = start + _MESSAGE.itemsize
            end = body + blank.itemsize
            self._rows[:, body:end] = blank.view(np.uint8)
            self._bodies[topic] = self._rows[:, body:end].view(blank.dtype)[:, 0]
            self._heads[topic] = self._rows[:, start:body].view(_MESSAGE)[:, 0]
            self._heads[topic][:] = (Opcode.MESSAGE, end - start - 9, self._channels[topic], 0, 0, 0)
            self._offsets[topic] = start + self._rows.shape[1] * np.arange(ticks)
            start = end

    def _chunk(self, ticks: Array, events: list[tuple[float, bytes]]) -> None:
        count = len(ticks)
        times = nanoseconds(ticks["time"])
        self.layout.encode(ticks, {topic: body[:count] for topic, body in self._bodies.items()})
        entries = {}  # by channel: each message's time, and its place in the chunk
        for topic, head in self._heads.items() if count else ():
            head["sequence"][:count] = np.arange(self.ticks, self.ticks + count)
            head["log_time"][:count] = head["publish_time"][:count] = times
            entries[self._channels[topic]] = np.column_stack([times, self._offsets[topic][:count]])
        self.ticks += count
        data = bytearray(self._rows[:count].data)
        if events:
            places = []
            for time, (_, event) in zip(nanoseconds([time for time, _ in events]).tolist(), events, strict=True):
                places.append((time, len(data)))
                data += _bytes(records.Message(self._channels[EVENTS], time, layout.encode_text(event), time, 0))
            entries[self._channels[EVENTS]] = np.array(places)

        stamps = np.concatenate(list(entries.values()))[:, 0]
        first, last = int(stamps.min()), int(stamps.max())
        packed = self._compress(data)
        start, length = self._put(_bytes(records.Chunk("zstd", packed, last, first, zlib.crc32(data), len(data))))
        indexes = {}
        for channel, entry in entries.items():
            start_of_index = struct.pack("<BQHI", Opcode.MESSAGE_INDEX, 6 + entry.nbytes, channel, entry.nbytes)
            indexes[channel], _ = self._put(start_of_index + entry.tobytes())
            self._counts[channel] += len(entry)
        index = records.ChunkIndex(
            chunk_length=length,
            chunk_start_offset=start,
            compression="zstd",
            compressed_size=len(packed),
            message_end_time=last,
            message_index_length=self._file.tell() - start - length,
            message_index_offsets=indexes,
            message_start_time=first,
            uncompressed_size=len(data),
        )
        self._chunk_indexes.write(_bytes(index))
        statistics = self._statistics
        statistics.chunk_count += 1
        statistics.message_start_time = min(statistics.message_start_time, first)
        statistics.message_end_time = max(statistics.message_end_time, last)

    def _put(self, data: bytes) -> tuple[int, int]:
        """Append bytes; return their place and length."""
        return self._file.tell(), self._file.write(data)


def _bytes(record: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    record.write(builder)
    return bytes(builder.end())
