"""The recorder's second process: it empties the rings into the file until the run ends or its parent dies.

The link brings attachments as (name, content), and last the summary as JSON. Each is answered with None once it is on
disk, as is the start; a failure is answered with its cause. The event ring holds lines of JSON: an object is an event,
and a list is a metadata record's name and values.
"""

import contextlib
import json
import marshal
import os
import signal
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import numpy as np

from armloop.trials.ring import Ring
from armloop.trials.writer import TrialWriter

WRITE_EVERY = 0.1
"""Seconds. This much is lost if both processes are killed; nothing is if only the loop's is."""
_BUSY = 0.25
"""A ring that was fuller than this is emptied again at once, which leaves three quarters of it for a slow disk."""


def serve(link: Connection) -> None:
    """Write the trial whose setup is in the inherited file that the first message numbers."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)  # the arm's stop is still to be recorded
    with os.fdopen(link.recv(), "rb") as source:
        setup = marshal.load(source)
    try:
        with os.fdopen(setup["file"], "wb") as file:
            _write(file, setup, link)
    except OSError as error:
        _answer(link, str(error.strerror))
        os._exit(1)
    _answer(link, None)
    os._exit(0)  # the recorder is waiting, and Python's own shutdown is slow


def _write(file: IO[bytes], setup: dict[str, Any], link: Connection) -> None:
    writer = TrialWriter(file, json.loads(setup["header"]), setup["signals"], setup["attachments"])
    ticks, events = (Ring(descriptor) for descriptor in setup["rings"])
    _answer(link, None)
    ended, pause = False, WRITE_EVERY
    while not ended:
        try:
            message = link.recv() if link.poll(pause) else None
            ended = isinstance(message, str) or os.getppid() != setup["parent"]  # a fork may keep the link open
        except (EOFError, OSError):
            message, ended = None, True
        pause = 0.0 if _drain(ticks, events, writer) > _BUSY else WRITE_EVERY
        if isinstance(message, tuple):
            writer.attach(*message)
            _answer(link, None)
    if isinstance(message, str):
        writer.finish(json.loads(message))
    elif writer.ticks:
        writer.finish(None)
    else:
        Path(setup["path"]).unlink(missing_ok=True)


def _drain(ticks: Ring, events: Ring, writer: TrialWriter) -> float:
    """Write what the rings hold. Returns how full the fuller one was, from 0 to 1."""
    # Ticks first: a tick's events precede it, and without them it would not replay.
    tick_bytes, event_bytes = ticks.waiting(), events.waiting()
    # Python has no memory barrier, and an ARM core may show a ring's counter before its data.
    time.sleep(0.001)
    lines = events.take(event_bytes).splitlines()
    for line in lines:
        if line.startswith(b"["):
            writer.mark(*json.loads(line))
    rows = np.frombuffer(ticks.take(tick_bytes), writer.layout.dtype)
    writer.write(rows, [line for line in lines if not line.startswith(b"[")])
    return max(tick_bytes / ticks.size, event_bytes / events.size)


def _answer(link: Connection, cause: str | None) -> None:
    with contextlib.suppress(OSError):  # the recorder is gone, but what it recorded is still to be written
        link.send(cause)
