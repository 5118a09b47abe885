"""Reading MCAP records from a file that may be cut short, or written again by another program."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import lz4.frame
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from armloop.common.errors import InputError, require_at_most
from armloop.trials.layout import HEADER, MAGIC, SUMMARY, TASK

MAX_FILE_BYTES = 100_000_000_000  # a day of a seven-joint arm at 1 kHz, uncompressed
MAX_RECORD_BYTES = 1_000_000_000

_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<BQH")
_MESSAGE_BYTES = 31  # before a message's payload
_OPCODES = frozenset(Opcode) | frozenset(range(0x80, 0x100))


@dataclass
class Contents:
    """What a walk over a file finds without unpacking a chunk.

    Attributes:
        metadata: The JSON of armloop's metadata records, by name.
        finished: Whether the file has its ending.
        end: Where its last whole record of data ends.
        message_bytes: The size of its messages once unpacked.
    """

    metadata: dict[str, str] = field(default_factory=dict)
    finished: bool = False
    end: int = 0
    message_bytes: int = 0


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a trial. Whatever shows inside the block that it is unreadable becomes one InputError."""
    try:
        with path.open("rb") as file:
            yield file
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RuntimeError, OverflowError, struct.error, McapError, zstandard.ZstdError) as error:
        raise InputError(f"{path} is damaged: {error}. Use another copy of it.") from None


def survey(file: IO[bytes]) -> Contents:
    """Walk over the file's records."""
    size = os.fstat(file.fileno()).st_size
    if not MAGIC.startswith(file.read(len(MAGIC))):
        raise InputError(f"{file.name} is not a trial. Give an .mcap file that `armloop run` wrote.")
    require_at_most(f"The size of {file.name} in bytes", size, MAX_FILE_BYTES)
    contents = Contents()
    for opcode, length in _walk(file, size):
        contents.end = file.tell() + length
        if opcode == Opcode.METADATA:
            metadata = records.Metadata.read(_stream(file.read(length)))
            if metadata.name in (HEADER, TASK, SUMMARY):
                contents.metadata[metadata.name] = metadata.metadata.get("json", "")
        elif opcode == Opcode.CHUNK:
            (unpacked,) = struct.unpack("<16xQ", file.read(24))
            require_at_most(f"The size of a chunk of {file.name} in bytes", unpacked, MAX_RECORD_BYTES)
            contents.message_bytes += unpacked
        elif opcode == Opcode.MESSAGE:
            contents.message_bytes += length
        elif opcode == Opcode.DATA_END:
            file.seek(size - len(MAGIC))
            contents.finished = file.read() == MAGIC
            break
    require_at_most(f"The unpacked size of {file.name} in bytes", contents.message_bytes, MAX_FILE_BYTES)
    file.seek(max(0, size - len(MAGIC)))
    if not contents.finished and size > 2 * len(MAGIC) and file.read() == MAGIC:
        raise ValueError(f"its records break off at byte {contents.end:,}")
    return contents


def attachments(file: IO[bytes], end: int) -> dict[str, bytes]:
    """Return the attachments before byte `end`."""
    found = {}
    for opcode, length in _walk(file, end):
        if opcode == Opcode.ATTACHMENT:
            record = file.read(length)
            attachment = records.Attachment.read(_stream(record))
            if int.from_bytes(record[-4:], "little") not in (0, zlib.crc32(record[:-4])):
                raise ValueError(f"the attachment {attachment.name!r} fails its checksum")
            found[attachment.name] = attachment.data
    return found


def messages(file: IO[bytes], end: int, payloads: dict[str, list[bytes]]) -> Iterator[None]:
    """Append each message before byte `end` to its topic's list, if it has one; pause after every chunk."""
    by_channel: dict[int, list[bytes]] = {}
    unpack, message, channel_record = _MESSAGE.unpack_from, int(Opcode.MESSAGE), int(Opcode.CHANNEL)
    for opcode, length in _walk(file, end):
        if opcode == Opcode.CHUNK:
            data = _unpack(records.Chunk.read(_stream(file.read(length))))
        elif opcode in (message, channel_record):
            data = _RECORD.pack(opcode, length) + file.read(length)
        else:
            continue
        start, size = 0, len(data)
        while start < size:
            opcode, length, number = unpack(data, start)
            stop = start + 9 + length
            if opcode == message:
                if number in by_channel:
                    by_channel[number].append(data[start + _MESSAGE_BYTES : stop])
            elif opcode == channel_record:
                channel = records.Channel.read(_stream(data[start + 9 : stop]))
                if channel.topic in payloads:
                    by_channel[number] = payloads[channel.topic]
            start = stop
        yield


def _walk(file: IO[bytes], end: int) -> Iterator[tuple[int, int]]:
    """Yield each whole record's opcode and length, with the file at its content."""
    start = len(MAGIC)
    while start + _RECORD.size <= end:
        file.seek(start)
        opcode, length = _RECORD.unpack(file.read(_RECORD.size))
        start += _RECORD.size + length
        if start > end or opcode not in _OPCODES:  # a power cut can leave zeros
            return
        if length > MAX_RECORD_BYTES:
            require_at_most(f"The size of a record of {file.name} in bytes", length, MAX_RECORD_BYTES)
        yield opcode, length


def _unpack(chunk: records.Chunk) -> bytes:
    """Decompress no more than the chunk declares, whatever its frame says."""
    if chunk.compression == "zstd":
        data = zstandard.ZstdDecompressor().stream_reader(chunk.data).read(chunk.uncompressed_size)
    elif chunk.compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(chunk.data, chunk.uncompressed_size)
    elif not chunk.compression:
        data = chunk.data
    else:
        raise ValueError(f"a chunk has the unknown compression {chunk.compression!r:.40}")
    if len(data) != chunk.uncompressed_size or chunk.uncompressed_crc not in (0, zlib.crc32(data)):
        raise ValueError(f"the chunk at {chunk.message_start_time / 1e9:g} s fails its checksum")
    return data


def _stream(data: bytes) -> ReadDataStream:
    return ReadDataStream(io.BytesIO(data))
