"""CAN frames through an SLCAN adapter. Importing python-can is slow, so import this only to open a bus."""

import re
from collections.abc import Iterable, Iterator

from can import Message
from can.interfaces.slcan import slcanBus

from armloop.hw.transport.port import Frame, Link, arrivals

# python-can trusts its input: it jams on a byte that is not text, and fills a lost digit from the time stamp.
# So it is given only whole lines: an 11-bit id, eight bytes, and perhaps a time stamp.
_INTACT_LINE = re.compile(rb"(t[0-7][0-9A-Fa-f]{2}8[0-9A-Fa-f]{16}(?:[0-9A-Fa-f]{4})?)\r")
_LONGEST_LINE = 25  # characters in such a line


class _Codec(slcanBus):
    """python-can's SLCAN protocol with lists of lines in place of a port, which it would open and time itself."""

    def __init__(self, bitrate: int) -> None:
        self.outgoing = [""]  # ends any command that an earlier program left unfinished
        self.incoming: list[bytes] = []
        super().__init__("loop://", bitrate=bitrate, sleep_after_open=0)

    def _write(self, string: str) -> None:
        self.outgoing.append(string)

    def _read(self, timeout: float | None) -> str:
        return self.incoming.pop(0).decode()

    def __del__(self) -> None:
        """There is no port to warn about leaving open."""


class Slcan:
    """Opens the adapter on `link` at `bitrate` bit/s. It carries frames of eight bytes."""

    def __init__(self, link: Link, bitrate: int) -> None:
        self._link, self._codec, self._buffer = link, _Codec(bitrate), b""
        self.send([])

    def send(self, frames: Iterable[Frame]) -> None:
        """Send frames in one write, which USB then carries in one transfer."""
        for can_id, data in frames:
            self._codec.send(Message(arbitration_id=can_id, data=data, is_extended_id=False))
        lines, self._codec.outgoing = self._codec.outgoing, []
        self._link.send("\r".join([*lines, ""]).encode())

    def receive(self, seconds: float) -> Iterator[Frame]:
        """Yield the intact frames that arrive in this time, whatever acknowledgements or noise surround them."""
        for data in arrivals(self._link, seconds):
            text = self._buffer + data
            self._buffer = text[text.rfind(b"\r") + 1 :][-_LONGEST_LINE:]
            self._codec.incoming = _INTACT_LINE.findall(text)
            while self._codec.incoming:
                if message := self._codec.recv(0):
                    yield message.arbitration_id, bytes(message.data)
