"""The loop's side of recording: ticks and events go into shared memory, and another process writes the file."""

import marshal
import os
import resource
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.common.processes import ChildProcess
from armloop.runtime.interface import Event
from armloop.trials.layout import encode_event, refuse_existing, signals_of, to_json
from armloop.trials.ring import Ring, scratch_file
from armloop.trials.writer_process import serve

TICK_RING_BYTES = 8 << 20  # nine seconds of a seven-joint arm at 1 kHz
EVENT_RING_BYTES = 2 << 20  # also the most that one event may take
CHECK_EVERY = 0.02
"""Seconds of the run between looks at whether the writing process still lives. Each look is a system call."""


class McapRecorder:
    """Records a run into a new trial file. End with `close`, or with `abandon`.

    Args:
        path: Must not exist yet.
        header: JSON with at least `joints` (names) and `rate` (Hz).
        dtype: A tick's layout, from `armloop.runtime.tick.tick_dtype`.
        attachments: Files that travel inside the trial, by name.
        wait: When the disk falls behind, wait for it (lockstep) instead of raising Fault (real time).
    """

    def __init__(
        self,
        path: str | Path,
        header: Mapping[str, Any],
        dtype: np.dtype,
        attachments: Mapping[str, bytes],
        *,
        wait: bool = False,
    ) -> None:
        self.path = Path(path).absolute()
        self._wait = wait
        self._tick_bytes = dtype.itemsize
        self._check_ticks = max(1, round(CHECK_EVERY * header["rate"]))
        self._count = 0
        self._is_ready = self._closed = False
        self._failure: str | None = None
        setup = {"header": to_json(header), "signals": signals_of(dtype), "attachments": dict(attachments)}
        try:
            with ExitStack() as undo:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("xb") as file:
                    undo.callback(self.path.unlink)
                    self._start(setup | {"file": file.fileno(), "path": str(self.path), "parent": os.getpid()})
                undo.pop_all()
        except OSError as error:
            refuse_existing(path)
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None

    def _start(self, setup: dict[str, Any]) -> None:
        with ExitStack() as files:
            cap = resource.getrlimit(resource.RLIMIT_FSIZE)[0]  # `ulimit -f` binds shared memory too
            sizes = [size if cap < 0 else min(size, cap) for size in (TICK_RING_BYTES, EVENT_RING_BYTES)]
            rings = [files.enter_context(scratch_file(size=size)).fileno() for size in sizes]
            self._ticks, self._events = map(Ring, rings)
            if not self._wait:
                self._ticks.touch()
                self._events.touch()
            # In a file, since sending large attachments over the link would wait for the writer to start.
            source = files.enter_context(scratch_file(marshal.dumps(setup | {"rings": rings}))).fileno()
            self._writer = ChildProcess(serve, descriptors=[source, setup["file"], *rings])
            self._writer.link.send(source)

    def ready(self) -> None:
        """Wait until the header and attachments are on disk. Call it before the arm moves. May raise Fault."""
        if not self._is_ready and not self._failure:
            self._await_writer()
            self._is_ready = True
        self._check()

    def record(self, tick: Array) -> None:
        """Copy one tick: a flat float64 row."""
        data = tick.tobytes()
        if len(data) != self._tick_bytes:
            raise ValueError(f"A tick has {self._tick_bytes} bytes, not {len(data)}.")
        if self._failure or not self._ticks.put(data):
            self._put_slowly(self._ticks, data)
        self._count += 1
        if not self._count % self._check_ticks:
            self._check()

    def note(self, event: Event) -> None:
        """Keep an event."""
        self._put_line(encode_event(event))

    def mark(self, name: str, values: Mapping[str, Any]) -> None:
        """Add a small metadata record, without waiting. It is in the file before any tick recorded after it."""
        self._put_line(to_json([name, values]).encode())

    def attach(self, name: str, content: bytes) -> None:
        """Add a file that travels inside the trial, and wait until it is on disk. May raise Fault."""
        self._request((name, content))

    def close(self, summary: dict[str, Any]) -> None:
        """Store the summary and finish the file. Raises Fault for a failure that no earlier call raised."""
        if self._closed:
            return
        self._closed = True
        try:
            if not self._failure:  # else ticks are missing, so the trial gets no summary and counts as incomplete
                self._request(to_json(summary))
        finally:
            self._writer.close(patience=None)
        self._failure = f"The trial {self.path} is closed."

    def abandon(self) -> None:
        """End without a summary: an incomplete trial is left, or no file before the first tick.

        Does nothing after `close`, so it suits a `finally` clause.
        """
        if self._closed:
            return
        self._closed = True
        self._failure = f"The trial {self.path} is closed."
        if not self._count:
            self._writer.process.kill()
            self.path.unlink(missing_ok=True)
        self._writer.close(patience=None)

    def _request(self, message: object) -> None:
        self.ready()
        with suppress(OSError):  # the writer has ended, and its answer says why
            self._writer.link.send(message)
        self._await_writer()

    def _await_writer(self) -> None:
        """The writer answers None for each thing that it has done, and last the reason if it failed."""
        try:
            cause = self._writer.receive()
        except Fault:
            cause = "the process that writes it ended"
        if cause:
            self._fail(cause)

    def _put_line(self, line: bytes) -> None:
        if self._failure or not self._events.put(line + b"\n"):
            self._put_slowly(self._events, line + b"\n")

    def _put_slowly(self, ring: Ring, data: bytes) -> None:
        self._check()
        if len(data) > ring.size:
            self._fail(f"an event of {len(data):,} bytes is past the limit of {ring.size:,}")
        while not ring.put(data):
            if not self._wait:
                self._fail("the disk is not keeping up")
            time.sleep(0.001)
            self._check()

    def _check(self) -> None:
        if self._failure:
            raise Fault(self._failure)
        while self._writer.process.poll() is not None:
            self._await_writer()

    def _fail(self, cause: str) -> None:
        self._failure = f"Recording to {self.path} failed: {cause}. Check the disk, or record elsewhere with --out."
        raise Fault(self._failure)
