"""An emulator on a pseudo-terminal and the wall clock."""

import contextlib
import fcntl
import os
import select
import struct
import sys
import termios
import time
import tty
from collections.abc import Callable, Mapping

from serial import serialposix

from armloop.hw.emulator.wire import Emulator
from armloop.runtime.clock import real_time_priority

IDLE = 0.002  # s between turns while nothing is due, so that a request finds at most two steps to catch up
BURST = 0.002  # s within which replies reach the host together, as over USB
MAX_LAG = 0.1  # s; held up for longer, the emulator's clock skips the rest, so no watchdog trips on its account
PIECE = 256  # bytes taken at once. More could be this process's own delay, which must overflow no adapter's queue

_BAUDS = {getattr(termios, name): int(name[1:]) for name in dir(termios) if name[0] == "B" and name[1:].isdigit()}


class Terminal:
    """Opens the pseudo-terminal at once; `serve` answers on it.

    Attributes:
        port: The path for a driver or a vendor's SDK to open.
    """

    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self.running = emulator, True
        self._master, self._slave = os.openpty()  # the slave stays open, so that clients may come and go
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.port, self._open = os.ttyname(self._slave), True
        self._usual = termios.tcgetattr(self._slave)[5]

    @real_time_priority()  # devices do not wait their turn for a core
    def serve(
        self, others: Mapping[int, Callable[[], None]] | None = None, each: Callable[[], None] | None = None
    ) -> None:
        """Answer until `running` is cleared. Calls `others[fd]` when `fd` can be read, and `each` after each turn."""
        emulator, bench, others = self.emulator, self.emulator.bench, others if others is not None else {}
        origin = time.monotonic() - bench.time
        while self.running:
            watched = [*others, *[self._master] * self._open]
            ready = select.select(watched, (), (), max(self._next_turn(time.monotonic() - origin), 0.0))[0]
            origin = max(origin, time.monotonic() - bench.time - MAX_LAG)
            now = time.monotonic() - origin
            if self._open:
                self._exchange(self._master in ready, now)
            if not emulator.outbox or emulator.outbox[0][0] > now + BURST:
                bench.advance(now)
            for descriptor in ready:
                if descriptor in others:
                    others[descriptor]()
            if each:
                each()
            if bench.unplugged:
                emulator.outbox.clear()
                self.close()

    def _next_turn(self, now: float) -> float:
        """Return the seconds until there is something to send, or the bench needs a step."""
        outbox = self.emulator.outbox
        if not outbox or outbox[0][0] > now + BURST:
            return IDLE
        return max(due for due, _ in outbox if due <= outbox[0][0] + BURST * (not self.emulator.spec.split)) - now

    def _exchange(self, readable: bool, now: float) -> None:
        emulator = self.emulator
        with contextlib.suppress(BlockingIOError):  # as on a real port, what nobody reads is lost
            if readable:
                emulator.chain.baud = self._baud()
                emulator.take(os.read(self._master, PIECE), now)
            if reply := emulator.give(now):
                os.write(self._master, reply)

    def _baud(self) -> int | None:
        """Return the rate that the client has set, if it has and the system tells."""
        speed = termios.tcgetattr(self._slave)[5]
        if speed not in _BAUDS and sys.platform == "linux":  # Linux keeps unusual rates apart
            return struct.unpack("11I", fcntl.ioctl(self._slave, serialposix.TCGETS2, bytes(44)))[10]
        return None if speed == self._usual else _BAUDS.get(speed)

    def close(self) -> None:
        """Pull the cable."""
        if self._open:
            self._open = False
            os.close(self._master)
            os.close(self._slave)
