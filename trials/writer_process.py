"""The recorder's second process: it empties the rings into the file until the run ends or its parent dies.

Standard input brings the summary, as one line. Standard output says `ready`, and later why writing failed.
"""

import contextlib
import json
import marshal
import os
import select
import signal
import sys
import time
from pathlib import Path
from typing import IO, Any

import numpy as np

from armloop.trials.ring import Ring
from armloop.trials.writer import TrialWriter

WRITE_EVERY = 0.1
"""Seconds. This much is lost if both processes are killed; nothing is if only the loop's is."""


def serve(file: IO[bytes], setup: dict[str, Any]) -> None:
    """Write the whole trial."""
    writer = TrialWriter(file, json.loads(setup["header"]), setup["signals"], setup["attachments"])
    ticks, events = (Ring(descriptor) for descriptor in setup["rings"])
    _say("ready")
    ended, pause = False, WRITE_EVERY
    while not ended:
        asked = bool(select.select([sys.stdin], [], [], pause)[0])
        ended = asked or os.getppid() != setup["parent"]  # a fork of the parent may keep the pipe open
        # Ticks first: a tick's events precede it, and without them it would not replay.
        tick_bytes, event_bytes = ticks.waiting(), events.waiting()
        # Python has no memory barrier, and an ARM core may show a ring's counter before its data.
        time.sleep(0.001)
        writer.write(np.frombuffer(ticks.take(tick_bytes), writer.layout.dtype), events.take(event_bytes).splitlines())
        pause = 0.0 if max(tick_bytes / ticks.size, event_bytes / events.size) > 0.25 else WRITE_EVERY
    line = sys.stdin.readline() if asked else ""
    if line.endswith("\n"):
        writer.finish(json.loads(line))
    elif writer.ticks:
        writer.finish(None)
    else:
        Path(setup["path"]).unlink(missing_ok=True)


def _say(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


def main() -> None:
    """Serve the recorder whose setup is in the inherited file that the first argument numbers."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)  # the arm's stop is still to be recorded
    with os.fdopen(int(sys.argv[1]), "rb") as source:
        setup = marshal.load(source)
    try:
        with os.fdopen(setup["file"], "wb") as file:
            serve(file, setup)
    except OSError as error:
        _say(str(error.strerror))
        os._exit(1)
    os._exit(0)  # the recorder is waiting, and Python's own shutdown is slow


if __name__ == "__main__":
    main()
