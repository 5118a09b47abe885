"""Emulated USB adapters for CAN: what each makes of the host's bytes, and of the frames on the bus."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from armloop.hw.transport import dongle
from armloop.hw.transport.can import CLASSIC_RATE

_LINE = re.compile(rb"([tdb])([0-7][0-9A-Fa-f]{2})8([0-9A-Fa-f]{16})")
_BITRATES = {b"S8": 1_000_000, b"S6": 500_000, b"S5": 250_000, b"S4": 125_000}
_DATA_RATES = {b"Y2": 2_000_000, b"Y5": 5_000_000}
_DONGLE_REQUEST = re.compile(rb"\x55\x05.\xaa\x55|\x55\xaa\x1e[\x01\x03].{26}", re.DOTALL)


class WireFrame(NamedTuple):
    """Eight bytes on the bus. `switch` is CAN FD's change to the data rate."""

    id: int
    data: bytes
    fd: bool = False
    switch: bool = False

    def line(self) -> bytes:
        """Return it as SLCAN has it."""
        return f"{'b' if self.switch else 'd' if self.fd else 't'}{self.id:03X}8{self.data.hex().upper()}\r".encode()

    @classmethod
    def parse(cls, line: bytes) -> "WireFrame | None":
        """Return the frame in an SLCAN line without its ending, if it is one."""
        if not (match := _LINE.fullmatch(line)):
            return None
        return cls(int(match[2], 16), bytes.fromhex(match[3].decode()), match[1] != b"t", match[1] == b"b")


class EmulatedAdapter(ABC):
    """
    Attributes:
        fd: It can carry CAN FD.
        queue: How many bytes it takes from the host at once. The rest are lost.
        busy: Seconds after passing a frame to the host in which it drops others, unless the host writes.
        intake: The least time between two frames from the host, s.
        rate, data_rate: Its bit rates. A `rate` of 0 is off the bus.
    """

    fd: ClassVar[bool] = False
    queue: ClassVar[int] = 1 << 16
    busy: ClassVar[float] = 0.0
    intake: ClassVar[float] = 0.0

    def __init__(self, baud: int, lenient: bool) -> None:
        self.lenient, self.rate, self.data_rate, self._buffer = lenient, 0, 0, b""

    @abstractmethod
    def requests(self, data: bytes) -> list[WireFrame | bytes]:
        """Return the frames, and the commands for the adapter itself, that `data` completes."""

    @abstractmethod
    def obey(self, command: bytes) -> bytes:
        """Act on a command, and return the answer, if any."""

    def pack(self, frame: WireFrame) -> bytes:
        """Return what tells the host of a frame."""
        return frame.line()

    def damage(self, reply: bytes, index: int, bit: int) -> bytes:
        """CAN and USB have checks of their own, so what reaches the host has a character lost or garbled."""
        return reply[:index] + (b"" if bit % 2 else (reply[index] | 0x80).to_bytes()) + reply[index + 1 :]


class Canable2(EmulatedAdapter):
    """SLCAN with FD. If lenient it acknowledges nothing, as a real one; otherwise each command, as other makes do."""

    fd: ClassVar[bool] = True
    queue: ClassVar[int] = 448

    def __init__(self, baud: int, lenient: bool) -> None:
        super().__init__(baud, lenient)
        self._chosen, self.data_rate = 0, _DATA_RATES[b"Y2"] * self.fd

    def requests(self, data: bytes) -> list[WireFrame | bytes]:
        *lines, rest = (self._buffer + data).split(b"\r")
        self._buffer = rest[-64:]
        frames = map(WireFrame.parse, lines)
        return [frame if frame and frame.fd <= self.fd else line for line, frame in zip(lines, frames, strict=True)]

    def obey(self, command: bytes) -> bytes:
        if command == b"V":
            return b"V1013\r"
        answer = b"\r"
        if command in (b"O", b"C"):
            self.rate = self._chosen * (command == b"O")
        elif command[:1] == b"S" and not self.rate:
            self._chosen = _BITRATES.get(command, 0)
        elif command in _DATA_RATES and self.fd and not self.rate:
            self.data_rate = _DATA_RATES[command]
        else:
            answer = b"\a"
        return b"" if self.lenient else answer


class FirstCanable(Canable2):
    """Classic CAN only. How long its USB stays busy depends on the host: here a USB frame, or if lenient no time."""

    fd, queue, busy = False, 320, 0.001


class VirtualInterface(Canable2):
    """An interface that the system has set to the bus's rates. `VirtualBus` gives it frames as lines."""

    queue = 1 << 16

    def __init__(self, baud: int, lenient: bool) -> None:
        super().__init__(baud, lenient)
        self.rate, self.data_rate = min(baud, CLASSIC_RATE), baud


class EmulatedDongle(EmulatedAdapter):
    """Damiao's DM-USBCU1. It starts at 1 Mbit/s."""

    intake = dongle.INTAKE

    def __init__(self, baud: int, lenient: bool) -> None:
        super().__init__(baud, lenient)
        self.rate = CLASSIC_RATE

    def requests(self, data: bytes) -> list[WireFrame | bytes]:
        text = self._buffer + data
        matches = list(_DONGLE_REQUEST.finditer(text))
        self._buffer = text[matches[-1].end() if matches else 0 :][-29:]
        packets = [match[0] for match in matches]
        return [WireFrame(int.from_bytes(p[13:15], "little") & 0x7FF, p[21:29]) if p[5:] else p for p in packets]

    def obey(self, command: bytes) -> bytes:
        self.rate = next((rate for rate, index in dongle.RATE_INDICES.items() if index == command[2]), 0)
        return b"\xaa\x13" + bytes(13) + b"\x55"

    def pack(self, frame: WireFrame) -> bytes:
        return b"\xaa\x11\x08" + frame.id.to_bytes(4, "little") + frame.data + b"\x55"

    def damage(self, reply: bytes, index: int, bit: int) -> bytes:
        return super().damage(reply, index, 1)


ADAPTERS: dict[str, type[EmulatedAdapter]] = {
    "slcan": Canable2,
    "canable": FirstCanable,
    "dongle": EmulatedDongle,
    "virtual": VirtualInterface,
}
"""By their names in `emulator.adapter`."""
