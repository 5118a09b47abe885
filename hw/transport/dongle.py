"""CAN frames through Damiao's own USB dongle, the DM-USBCU1. It carries classic CAN only."""

import re
import struct
from collections.abc import Sequence

from armloop.hw.transport.can import CLASSIC_RATE, Adapter, Frame
from armloop.hw.transport.port import Link

BAUD = 921_600
RATE_INDICES = {1_000_000: 0, 500_000: 3, 250_000: 5, 125_000: 7}

_START = bytes.fromhex("55AA 1E 03 01000000 0A000000 00")  # 30 bytes; send once, and do not confirm it
_REQUEST = struct.Struct("<13sIxB2x8sx")
INTAKE = 10 * _REQUEST.size / BAUD  # s that a request takes on the serial line
# There is no checksum. Matches may overlap, so that a false start hides no frame that follows it.
_REPLY = re.compile(rb"\xaa(?=\x11[\x00-\x3f](.[\x00-\x07])\x00\x00(.{8})\x55)", re.DOTALL)
_REPLY_SIZE = 16


class Dongle(Adapter):
    """Sets the dongle on `link` to `bitrate`, or as near as classic CAN goes."""

    def __init__(self, link: Link, bitrate: int) -> None:
        super().__init__(link, bitrate := min(bitrate, CLASSIC_RATE))
        self._buffer = b""
        link.set_baud(BAUD)
        link.send(bytes([0x55, 0x05, RATE_INDICES[bitrate], 0xAA, 0x55]))

    def exchange_time(self, bitrate: int) -> float:
        return max(super().exchange_time(bitrate), INTAKE)

    def _transmit(self, frames: Sequence[Frame]) -> None:
        self.link.send(b"".join([_REQUEST.pack(_START, can_id, 8, data) for can_id, data in frames]))

    def _fetch(self, deadline: float) -> bool:
        text = self._buffer + (data := self.link.receive(deadline))
        self._buffer = text[1 - _REPLY_SIZE :]
        self._arrived += [(int.from_bytes(can_id, "little"), body) for can_id, body in _REPLY.findall(text)]
        return bool(data)
