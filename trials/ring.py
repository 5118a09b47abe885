"""A queue of bytes in memory that two processes share: one puts, the other takes, and neither locks."""

import mmap
import os
import tempfile
from typing import IO

_PUT, _TAKEN = 0, 16  # counters of bytes, a cache line apart
_START = 256


def scratch_file(content: bytes = b"", size: int | None = None) -> IO[bytes]:
    """Return a nameless file that a child process can inherit; on Linux it never touches a disk."""
    memory = getattr(os, "memfd_create", None)
    file = os.fdopen(memory("armloop"), "w+b") if memory else tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.truncate(size)
    file.seek(0)
    return file


class Ring:
    """The queue inside a file of zeros, given by its descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        self._counters = memoryview(self._memory)[:_START].cast("Q")
        self.size = len(self._memory) - _START

    def touch(self) -> None:
        """Map every page now, so that `put` meets no page fault. Only for a ring that is still empty."""
        for place in range(_START, len(self._memory), mmap.PAGESIZE):
            self._memory[place] = 0

    def put(self, data: bytes) -> bool:
        """Append all of `data`, or return False if there is no room."""
        counters, size = self._counters, self.size
        count = counters[_PUT]
        if count + len(data) - counters[_TAKEN] > size:
            return False
        start = count % size
        end = start + len(data)
        if end <= size:
            self._memory[_START + start : _START + end] = data
        else:
            self._memory[_START + start :] = data[: size - start]
            self._memory[_START : _START + end - size] = data[size - start :]
        counters[_PUT] = count + len(data)
        return True

    def waiting(self) -> int:
        """Return how many bytes there are to take."""
        return self._counters[_PUT] - self._counters[_TAKEN]

    def take(self, count: int) -> bytes:
        """Remove and return the oldest `count` bytes."""
        start = self._counters[_TAKEN] % self.size
        data = self._memory[_START + start : _START + start + count]
        data += self._memory[_START : _START + count - len(data)]
        self._counters[_TAKEN] += count
        return data
