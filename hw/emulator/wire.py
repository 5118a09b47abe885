"""The wire between a host and the bench: its timing and its faults. And a link to it on a stepped clock."""

import math
import random
from collections import deque
from typing import Any

from armloop.dynamics.robot import Robot
from armloop.hw.emulator.bench import Bench
from armloop.hw.emulator.device import Chain
from armloop.hw.emulator.spec import EmulatorSpec
from armloop.hw.families import emulated
from armloop.hw.transport.port import disconnected
from armloop.hw.wiring import bus_spec
from armloop.sim.spec import WorldSpec

SPLIT_GAP = 0.001  # s between the two pieces of a split reply: one USB frame
QUEUE = 10  # requests that wait while the wire is stuck, as in SocketCAN


class Emulator:
    """An emulated arm. It has no clock of its own: times are seconds since power-up, as the caller counts them.

    Args:
        robot: As `load_wired` returns it.

    Attributes:
        outbox: Replies under way, in order, each with the time at which it reaches the host.
        recipe: The arguments that make another like it.
        spec: May be replaced, to change the share of bad packets.
    """

    def __init__(self, robot: Robot, world: WorldSpec | None = None, spec: EmulatorSpec | None = None) -> None:
        bus, self.spec = bus_spec(robot.spec), spec or EmulatorSpec()
        self.recipe, family = (robot, world, spec), bus.family.lower()
        chain: type[Chain] = emulated(family)
        self.bench = Bench(robot, world or WorldSpec(), chain.as_shipped(robot, self.spec), chain.actuator)
        self.chain = chain([mount.actuator for mount in self.bench.mounts], bus.baud)
        self.chain.plug(self.spec)
        self.outbox: deque[tuple[float, bytes]] = deque()
        self._random = random.Random(self.spec.seed)
        self._free_at = 0.0
        self._queued: list[Any] = []

    def suffers(self, fault: str) -> bool:
        """Return whether a fault of the link is in force."""
        return self.bench.time < self.bench.link_faults.get(fault, 0.0)

    def _happens(self, share: float) -> bool:
        return share > 0 and self._random.random() < share

    def take(self, data: bytes, now: float) -> None:
        """Take bytes from the host."""
        spec, self.chain.sent_at = self.spec, now
        requests, self._queued = self._queued + self.chain.requests(data), []
        if self.suffers("bus_off"):
            return
        if self.suffers("queue_full"):
            requests, self._queued = [], requests[:QUEUE]
        for request in requests:
            ended = self._free_at = max(self._free_at, now) + self.chain.duration(request)
            self.bench.advance(ended)
            if self.chain.duration(request) and self._happens(spec.lost + spec.corrupt):  # devices drop what is damaged
                continue
            for after, reply in self.chain.answer(request):
                self._free_at = ended + after
                if not self._happens(spec.lost):
                    self._post(self._free_at + spec.latency + spec.late_by * self._happens(spec.late), reply)

    def _post(self, due: float, reply: bytes) -> None:
        if self._happens(self.spec.corrupt):
            reply = self.chain.damage(reply, self._random.randrange(len(reply)), self._random.randrange(8))
        due = max(due, self.outbox[-1][0]) if self.outbox else due
        if len(reply) > 1 and self._happens(self.spec.split):
            cut = self._random.randrange(1, len(reply))
            self.outbox.append((due, reply[:cut]))
            due, reply = due + SPLIT_GAP, reply[cut:]
        self.outbox.append((due, reply))

    def give(self, now: float) -> bytes:
        """Return the bytes that have reached the host by `now`."""
        parts = []
        while self.outbox and self.outbox[0][0] <= now:
            parts.append(self.outbox.popleft()[1])
        return b"".join(parts)


class SteppedLink:
    """A `Link` straight into an emulator. Time passes only while the driver waits, so every run is the same."""

    name, stepped = "the emulator", True

    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self._now = emulator, emulator.bench.time

    def now(self) -> float:
        return self._now

    def wait(self, until: float) -> None:
        if until > self.now():
            self._now = until
            self.emulator.bench.advance(until)

    def set_baud(self, baud: int) -> None:
        self.emulator.chain.baud = baud

    def send(self, data: bytes) -> None:
        self._require_cable()
        self.emulator.take(data, self.now())

    def receive(self, deadline: float) -> bytes:
        self._require_cable()
        outbox = self.emulator.outbox
        self.wait(min(deadline, outbox[0][0] if outbox else math.inf))
        return self.emulator.give(self.now())

    def _require_cable(self) -> None:
        if self.emulator.bench.unplugged:
            raise disconnected(self.name)

    def close(self) -> None:
        pass
