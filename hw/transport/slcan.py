"""CAN frames through an SLCAN adapter such as a CANable. Importing python-can is slow, so import this only for use.

python-can sets the adapter up. A tick's lines are made and read here, and tested against its own: it costs twice the
time, jams on a byte that is not text, and fills a lost digit from the time stamp.
"""

import re
from binascii import a2b_hex
from collections.abc import Sequence

from can.interfaces.slcan import slcanBus

from armloop.common.errors import InputError
from armloop.hw.transport.can import CLASSIC_RATE, Adapter, Frame
from armloop.hw.transport.port import Link

_USUAL_DATA_RATE = 5_000_000
# Classic or FD, an 11-bit id, eight bytes, and perhaps a time stamp.
_INTACT_LINE = re.compile(rb"[tbd]([0-7][0-9A-Fa-f]{2})8([0-9A-Fa-f]{16})(?:[0-9A-Fa-f]{4})?\r")
_LONGEST_LINE = 25  # characters in such a line


class _Opening(slcanBus):
    """The commands with which python-can opens an adapter, in place of a port that it would open and time itself."""

    def __init__(self, bitrate: int, data_rate: int | None) -> None:
        self.commands: list[str] = []
        super().__init__("loop://", sleep_after_open=0)
        self.commands = [""]  # ends any command that an earlier program left unfinished
        self.set_bitrate(bitrate, data_rate)

    def _write(self, string: str) -> None:
        self.commands.append(string)

    def __del__(self) -> None:
        """There is no port to warn about leaving open."""


class Slcan(Adapter):
    """Opens the adapter on `link`. At 1 Mbit/s it listens for CAN FD too; one without FD ignores that command."""

    def __init__(self, link: Link, bitrate: int) -> None:
        super().__init__(link, bitrate)
        data_rate = None if bitrate < CLASSIC_RATE else _USUAL_DATA_RATE if bitrate == CLASSIC_RATE else bitrate
        try:
            commands = _Opening(min(bitrate, CLASSIC_RATE), data_rate).commands
        except ValueError:
            raise InputError(
                f"SLCAN cannot run at {bitrate} bit/s: its CAN FD rates are 2000000 and 5000000. "
                "Choose another `bus.baud`, or use SocketCAN."
            ) from None
        self._buffer = b""
        link.set_baud(1_000_000)  # USB adapters ignore the serial rate
        link.send("\r".join([*commands, ""]).encode())

    def _transmit(self, frames: Sequence[Frame]) -> None:
        kind = "b" if self.fd else "t"
        self.link.send("".join([f"{kind}{can_id:03X}8{data.hex().upper()}\r" for can_id, data in frames]).encode())

    def _fetch(self, deadline: float) -> bool:
        text = self._buffer + (data := self.link.receive(deadline))
        self._buffer = text[text.rfind(b"\r") + 1 :][-_LONGEST_LINE:]
        self._arrived += [(int(can_id, 16), a2b_hex(body)) for can_id, body in _INTACT_LINE.findall(text)]
        return bool(data)
