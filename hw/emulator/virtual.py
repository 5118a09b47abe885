"""An emulator on python-can's virtual bus, which reaches only this process."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import can

from armloop.common.arrays import Array
from armloop.hw.emulator.adapters import WireFrame
from armloop.hw.emulator.host import Host
from armloop.hw.emulator.terminal import IDLE, MAX_LAG
from armloop.hw.emulator.wire import Emulator, SteppedLink
from armloop.hw.transport.interfaces import BUS_OFF, CanPort
from armloop.hw.transport.port import disconnected

ROOM = 64  # frames that wait for the emulator's next turn, before a client's `send` fails
_numbers = itertools.count()


class VirtualBus:
    """Joins a new channel. A bus-off comes as SocketCAN's error frame, and a full queue as an error from `send`.

    Attributes:
        port: `virtual:` and the channel.
    """

    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self.port = emulator, f"virtual:armloop{next(_numbers)}"
        self._lines = self._text = b""
        self._bus = can.Bus(self.port.partition(":")[2], "virtual", ignore_config=True, rx_queue_size=ROOM)

    def collect(self, timeout: float = 0.0) -> None:
        """Gather what the clients have sent, waiting this long for the first of it."""
        if self.emulator.suffers("queue_full") or self.emulator.bench.unplugged:
            time.sleep(timeout)
            return
        while sent := self._bus.recv(0.0 if self._lines else timeout):
            self._lines += WireFrame(sent.arbitration_id, bytes(sent.data), sent.is_fd, sent.bitrate_switch).line()

    def take(self, now: float) -> None:
        """Give the emulator what the clients have sent."""
        self.collect()
        if lines := self._lines:
            self._lines = b""
            self.emulator.take(lines, now)
            if self.emulator.suffers("bus_off"):
                self._send(can.Message(arbitration_id=BUS_OFF, is_error_frame=True, data=bytes(8)))

    def give(self, now: float) -> None:
        """Send the replies that are due. A damaged one is lost, as CAN's checksum would have it."""
        *lines, self._text = (self._text + self.emulator.give(now)).split(b"\r")
        for id, data, fd, switch in filter(None, map(WireFrame.parse, lines)):
            self._send(can.Message(0.0, id, is_extended_id=False, data=data, is_fd=fd, bitrate_switch=switch))

    def due(self) -> float:
        """Return when the next reply is."""
        return self.emulator.outbox[0][0] if self.emulator.outbox else math.inf

    def _send(self, message: can.Message) -> None:
        with contextlib.suppress(can.CanOperationError):  # what a client has no room for is lost
            self._bus.send(message, 0)

    def close(self) -> None:
        self._bus.shutdown()


class SteppedCanPort(CanPort):
    """The port of a `VirtualBus` of its own. Time passes only while the driver waits."""

    stepped = True

    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self._clock, self._devices = emulator, SteppedLink(emulator), VirtualBus(emulator)
        super().__init__(self._devices.port)
        self._undo.callback(self._devices.close)

    def now(self) -> float:
        return self._clock.now()

    def wait(self, until: float) -> None:
        self._devices.take(self.now())
        self._clock.wait(until)

    def message(self, bus: can.BusABC, deadline: float) -> can.Message | None:
        if self.emulator.bench.unplugged:
            raise disconnected(self.name)
        self._devices.take(self.now())
        while (message := bus.recv(0.0)) is None:
            due = self._devices.due()
            self._clock.wait(min(due, deadline))
            if due > self.now():
                break
            self._devices.give(self.now())
        return message


class ThreadHost(Host):
    """In a thread of this process, on the wall clock."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._devices, self._truth = emulator, VirtualBus(emulator), emulator.bench.truth()
        self.link, self._lock, self._running = CanPort(self._devices.port), threading.Lock(), True
        self._origin = time.monotonic() - emulator.bench.time
        self._thread = threading.Thread(target=self._serve, name="The emulator", daemon=True)
        self._thread.start()

    def _now(self) -> float:
        self._origin = max(self._origin, time.monotonic() - self._emulator.bench.time - MAX_LAG)
        return time.monotonic() - self._origin

    def _serve(self) -> None:
        devices, bench = self._devices, self._emulator.bench
        while self._running:
            devices.collect(min(max(devices.due() - self._now(), 0.0), IDLE))
            with self._lock:
                devices.take(self._now())
                devices.give(now := self._now())
                bench.advance(now)
                self._truth = bench.truth()

    def truth(self) -> Array:
        return self._truth

    def call(self, function: Callable[[Emulator], Any]) -> Any:
        with self._lock:
            return function(self._emulator)

    def close(self) -> None:
        self._running = False
        self._thread.join()
        super().close()
        self._devices.close()
