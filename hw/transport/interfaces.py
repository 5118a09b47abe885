"""CAN interfaces that python-can opens: SocketCAN as `can0`, and any other as `interface:channel`.

Importing python-can is slow, so import this only to open or list them.
"""

import errno
import fcntl
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import quote

import can
from can.interfaces import virtual

from armloop.common.cache import cache_folder
from armloop.common.errors import InputError, unknown
from armloop.hw.transport.can import CLASSIC_RATE, Adapter, Frame
from armloop.hw.transport.port import NETWORK, disconnected, is_socketcan

BUS_OFF = 0x40  # in the id of an error frame, as SocketCAN has it
_FD_MTU, _UP = 72, 1  # of a SocketCAN interface with CAN FD on, and its flag for being up
_GONE = errno.ENODEV, errno.ENXIO, errno.ENETDOWN, errno.EIO
_QUEUE_FULL = (
    "The CAN send queue is full, as when no drive acknowledges. Check their power, the cables and the bit rates."
)

logging.getLogger("can").addHandler(logging.NullHandler())  # what it would print comes as an error too


def _system(channel: str, name: str) -> int:
    return int((NETWORK / channel / name).read_text(), 0)


def bring_up(channel: str, bitrate: int) -> str:
    """Return the command that sets a SocketCAN interface up."""
    rates = f"{bitrate}" if bitrate <= CLASSIC_RATE else f"{CLASSIC_RATE} dbitrate {bitrate} fd on"
    return f"`sudo ip link set {channel} down; sudo ip link set {channel} up type can bitrate {rates}`"


def available() -> Iterator[tuple[str, str]]:
    """Yield the name and a description of each interface that can be found without disturbing anything."""
    for channel in sorted(path.name for path in NETWORK.glob("*") if is_socketcan(path.name)):
        kind = "CAN FD" if _system(channel, "mtu") >= _FD_MTU else "classic CAN"
        yield channel, f"SocketCAN, {kind if _system(channel, 'flags') & _UP else 'down'}"
    for found in can.detect_available_configs(["pcan", "kvaser"], timeout=2.0):
        yield f"{found['interface']}:{found['channel']}", "CAN interface"


class CanPort:
    """A `Link` for CAN families only. No other armloop may have it open."""

    stepped = False

    def __init__(self, name: str) -> None:
        self.name, self._undo = name, ExitStack()
        interface, self.channel = name.split(":", 1) if ":" in name else ("socketcan", name)
        self.interface, self._open = interface.lower(), ExitStack()
        if self.interface == "udp_multicast":
            raise InputError(f"Cannot open {name}: it would let the whole network command the arm. Choose another.")
        if self.interface not in can.VALID_INTERFACES:
            raise unknown("python-can interface", interface, can.VALID_INTERFACES - {"udp_multicast"})
        if self.interface == "socketcan" and not is_socketcan(self.channel):
            raise InputError(
                f"Cannot open {name}: there is no such SocketCAN interface, which only Linux has. "
                "Plug the adapter in; `armloop scan` lists the ports."
            )
        if self.interface != "virtual":  # which no other program can reach
            self._lock()

    def _lock(self) -> None:
        with suppress(OSError):  # without a cache folder there is no lock
            cache_folder().mkdir(parents=True, exist_ok=True)
            lock = cache_folder() / quote(f"{self.interface}:{self.channel}.lock", safe="")
            self._undo.callback(os.close, descriptor := os.open(lock, os.O_RDONLY | os.O_CREAT))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise InputError(f"Cannot open {self.name}: another armloop is using it. Close that one.") from None

    def open(self, bitrate: int) -> can.BusABC:
        """Open the interface, or open it again, at this rate. SocketCAN keeps the rates that the system gave it."""
        self._open.close()
        options: dict[str, Any] = {"bitrate": min(bitrate, CLASSIC_RATE)}
        if self.interface == "socketcan":
            if not _system(self.channel, "flags") & _UP:
                raise InputError(f"{self.channel} is down. Set it up: {bring_up(self.channel, bitrate)}.")
            options = {"fd": True}
        elif bitrate > CLASSIC_RATE:  # each maker's interface takes one form or the other
            timing = can.BitTimingFd.from_sample_point(80_000_000, CLASSIC_RATE, 75.0, bitrate, 75.0)
            options |= {"fd": True, "data_bitrate": bitrate, "timing": timing}
        if self.interface == "virtual" and self.channel not in virtual.channels:
            raise InputError(
                f"Nothing is on {self.name} in this process, and a virtual bus reaches no other. "
                "Use --emulate, or `emulate=True`, with emulator.adapter=virtual."
            )
        channel = int(self.channel) if self.channel.isdecimal() and self.interface != "virtual" else self.channel
        try:
            bus = can.Bus(channel, self.interface, **options)
        except Exception as error:  # makers' libraries raise all kinds
            if "timing" in options:  # it may have only classic CAN, and so may the drives
                return self.open(CLASSIC_RATE)
            raise InputError(
                f"Cannot open {self.name}: {str(error).rstrip('.')}. See python-can's page on `{self.interface}`."
            ) from None
        self._open.enter_context(suppress(can.CanError, OSError))  # one that was unplugged cannot be shut down
        return self._open.enter_context(bus)

    def message(self, bus: can.BusABC, deadline: float) -> can.Message | None:
        """Return the next message, waiting for it until `deadline`."""
        return bus.recv(max(deadline - self.now(), 0.0))

    def now(self) -> float:
        return time.monotonic()

    def wait(self, until: float) -> None:
        time.sleep(max(until - self.now(), 0.0))

    def _refuse(self, *_: object) -> Any:
        raise InputError(f"{self.name} is a CAN interface, and these devices need a serial port. See `armloop scan`.")

    set_baud = send = receive = _refuse

    def close(self) -> None:
        with self._undo:
            self._open.close()


class Interface(Adapter):
    """Frames through a `CanPort`. A bus-off or a full queue loses frames and sets `trouble`; neither makes it wait."""

    link: CanPort

    def __init__(self, link: CanPort, bitrate: int) -> None:
        super().__init__(link, bitrate)
        self._bus = link.open(bitrate)

    def _transmit(self, frames: Sequence[Frame]) -> None:
        fd = self.fd
        try:
            for can_id, data in frames:
                message = can.Message(0.0, can_id, is_extended_id=False, data=data, is_fd=fd, bitrate_switch=fd)
                self._bus.send(message, 0)
        except (can.CanError, OSError) as error:
            self._note(error, _QUEUE_FULL)

    def _fetch(self, deadline: float) -> bool:
        try:
            message = self.link.message(self._bus, deadline)
        except (can.CanError, OSError) as error:
            self._note(
                error, f"{self.link.name} reports: {str(error).rstrip('.')}. Check the cables and the bit rates."
            )
            self.link.wait(deadline)
            return False
        if message is None:
            return False
        if message.is_error_frame:
            if message.arbitration_id & BUS_OFF:
                self.trouble = self._bus_off()
        elif len(message.data) == 8 and not message.is_extended_id:
            self._arrived.append((message.arbitration_id, bytes(message.data)))
            self.trouble = None
        return True

    def _note(self, error: Exception, trouble: str) -> None:
        if {getattr(error, "error_code", None), getattr(error.__cause__ or error, "errno", None)} & {*_GONE}:
            raise disconnected(self.link.name) from None
        self.trouble = self.trouble or trouble  # a bus-off fills the queue, and is the better cause to name

    def _bus_off(self) -> str:
        link = self.link
        restart = bring_up(link.channel, self.bitrate) if link.interface == "socketcan" else "plug it in again"
        return (
            "The CAN interface went bus-off after too many errors. "
            f"Check the cables, the 120 Ω at each end and the bit rates, and then restart it: {restart}."
        )
