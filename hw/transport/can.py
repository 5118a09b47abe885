"""What every kind of CAN adapter does for a driver: it carries frames of eight bytes with 11-bit ids."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence

from armloop.hw.transport.port import Link

CLASSIC_RATE = 1_000_000  # bit/s: the most that classic CAN carries, and the rate at which CAN FD arbitrates
BURST = 10  # frames that fit every send queue: SocketCAN's holds ten, and the first CANable's 320 bytes
REPLY_TIME = 0.002  # s within which a reply comes through USB, if at all: two of its frames

Frame = tuple[int, bytes]
"""A CAN frame: its id and its data."""


def frame_time(bitrate: int) -> float:
    """Return the seconds for which a frame occupies the bus, with CAN's own stuffing."""
    return 130 / bitrate if bitrate <= CLASSIC_RATE else 32 / CLASSIC_RATE + 105 / bitrate


class Adapter(ABC):
    """Made for a bus of `bitrate` bit/s. Raises an InputError if it cannot be set to that.

    Attributes:
        fd: Send CAN FD frames. Both kinds are received either way, where the adapter can.
        window: How many frames go out together, before their replies are waited for.
        trouble: Why frames are not getting through, and the remedy, if the adapter has told.
    """

    def __init__(self, link: Link, bitrate: int) -> None:
        self.link, self.bitrate, self.fd, self.window = link, bitrate, False, 1
        self.trouble: str | None = None
        self._arrived: deque[Frame] = deque()

    @abstractmethod
    def _transmit(self, frames: Sequence[Frame]) -> None:
        """Hand frames to the adapter."""

    @abstractmethod
    def _fetch(self, deadline: float) -> bool:
        """Wait for anything to come, add its intact frames to `_arrived`, and return whether it did come."""

    def exchange_time(self, bitrate: int) -> float:
        """Return the seconds that a frame and its reply take, when there are many."""
        return 2 * frame_time(bitrate)

    def send(self, frames: Sequence[Frame]) -> None:
        """Send frames that each get one reply. Those that the adapter has no room for are lost."""
        while len(frames) > self.window:
            self._transmit(frames[: self.window])
            frames, expected = frames[self.window :], len(self._arrived) + self.window
            deadline = self.link.now() + self.window * self.exchange_time(self.bitrate) + REPLY_TIME
            while len(self._arrived) < expected and self._fetch(deadline) and self.link.now() < deadline:
                pass
        if frames:
            self._transmit(frames)

    def receive(self, seconds: float) -> Iterator[Frame]:
        """Yield the frames that have come, and those that come in this time."""
        arrived, deadline = self._arrived, self.link.now() + max(seconds, 0.0)
        while True:
            while arrived:
                yield arrived.popleft()
            if self.link.now() > deadline + 0.1 or not self._fetch(deadline):  # that late, something is babbling
                return
