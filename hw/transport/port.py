"""The serial port, and the clock that goes with it."""

import contextlib
import errno
import os
import select
import sys
import termios
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import serial

from armloop.common.errors import Fault, InputError

NETWORK = Path("/sys/class/net")  # where Linux describes its interfaces


class Link(Protocol):
    """A byte stream to the devices. Times are seconds on the link's own clock.

    Attributes:
        stepped: That clock moves only while the link waits.
    """

    name: str
    stepped: bool

    def now(self) -> float: ...

    def wait(self, until: float) -> None: ...

    def set_baud(self, baud: int) -> None: ...

    def send(self, data: bytes) -> None: ...

    def receive(self, deadline: float) -> bytes:
        """Return what has arrived, waiting for the first byte until `deadline`; empty if none came."""

    def close(self) -> None: ...


def arrivals(link: Link, seconds: float) -> Iterator[bytes]:
    """Yield bytes as they arrive, for this long."""
    deadline = link.now() + seconds
    while data := link.receive(deadline):
        yield data
        if link.now() > deadline + 0.1:  # long enough to drain any backlog: something is babbling
            return


def is_socketcan(name: str) -> bool:
    """Return whether the system has a CAN interface of this name."""
    try:
        return (NETWORK / name / "type").read_text().strip() == "280"  # ARPHRD_CAN
    except (OSError, ValueError):
        return False


def disconnected(name: str) -> Fault:
    """Return the error for a port that has gone away."""
    return Fault(f"The link to {name} was disconnected. Joints that have power keep holding. Check the USB cable.")


class Port:
    """A serial port, opened exclusively and in low-latency mode where the system has one."""

    stepped = False
    now = staticmethod(time.monotonic)

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._serial = serial.Serial(name, timeout=0, write_timeout=0.2, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            causes: dict[object, str] = {
                errno.ENOENT: "there is no such port. Plug the adapter in; `armloop scan` lists the ports",
                errno.EACCES: "permission is denied. On Linux, join the dialout group and log in again",
                errno.EAGAIN: "another program is using it. Close that program",
                errno.EBUSY: "another program is using it. Close that program",
            }
            cause = causes.get(error.errno if isinstance(error, OSError) else None, "it is not a serial port")
            raise InputError(f"Cannot open {name}: {cause}.") from None
        with contextlib.suppress(ValueError, NotImplementedError):
            self._serial.set_low_latency_mode(True)
        # pyserial's own read and write cost several times as much as the system calls.
        self._fd = self._serial.fileno()

    def wait(self, until: float) -> None:
        time.sleep(max(until - time.monotonic(), 0.0))

    def set_baud(self, baud: int) -> None:
        if sys.platform == "darwin" and os.path.realpath(self.name).startswith("/dev/ttys"):
            return  # a pseudo-terminal, which macOS refuses to give a high rate
        try:
            self._serial.baudrate = baud
        except (OSError, ValueError, termios.error):
            raise InputError(f"{self.name} cannot run at {baud} baud. Choose another `bus.baud`.") from None

    def send(self, data: bytes) -> None:
        try:
            try:
                sent = os.write(self._fd, data)
            except BlockingIOError:
                sent = 0
            if sent < len(data):
                self._serial.write(data[sent:])
        except OSError:
            raise disconnected(self.name) from None

    def receive(self, deadline: float) -> bytes:
        try:
            if not select.select((self._fd,), (), (), max(deadline - time.monotonic(), 0.0))[0]:
                return b""
            if data := os.read(self._fd, 4096):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass
        raise disconnected(self.name)

    def close(self) -> None:
        self._serial.close()
