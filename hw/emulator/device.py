"""What an emulated family provides: its actuators, and the protocol by which they share a wire."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from armloop.common.errors import InputError
from armloop.dynamics.robot import Robot
from armloop.hw.bus import Motor
from armloop.hw.emulator.spec import EmulatorSpec

ROOM = 28.0  # °C: the temperature of an idle device
BOOT_TIME = 0.15  # s for which a restarting device is silent: a guess, since no maker states it

Reply = tuple[float, bytes]
"""Seconds after the end of the request at which these bytes have all arrived."""


class Actuator(ABC):
    """One emulated device. The bench sets `now`, `angle` (rad at the encoder) and `speed` before each call.

    Attributes:
        middle: The angle at the middle of the encoder's range.
        lenient: Take the kinder reading where the manual is silent.
        quirks: Those of the emulator's settings. The bench sets them before `install`.
        registers: Its settings by name; `id` must be among them.
        lag: Steps from a goal's arrival to its effect.
    """

    middle: ClassVar[float] = math.pi
    quirks: Sequence[str] = ()

    def __init__(self, motor: Motor, voltage: float | None, lenient: bool, angle: float) -> None:
        self.motor, self.voltage, self.lenient = motor, voltage or motor.volts, lenient
        self.now, self.angle, self.speed, self.torque = 0.0, angle, 0.0, 0.0
        self.temperature, self.silent_until = ROOM, 0.0
        self.registers: dict[str, Any] = {}
        self.eeprom_writes = self.lag = 0
        self._goals: deque[Any] = deque()

    @property
    def awake(self) -> bool:
        return self.now >= self.silent_until

    @property
    @abstractmethod
    def enabled(self) -> bool: ...

    @abstractmethod
    def install(self, id: int | None, baud: int, registers: Mapping[str, float]) -> None:
        """Set the device up with this id and baud rate (an id of None leaves the factory's), then `registers`."""

    def reporting(self) -> tuple[int, float, dict[str, int]]:
        """Return the sign and shift that its registers apply to its readings, and those registers."""
        return 1, 0.0, {}

    @abstractmethod
    def restart(self) -> None:
        """Lose whatever a power cut loses."""

    @abstractmethod
    def overload(self) -> None:
        """Trip the overload protection."""

    @abstractmethod
    def step(self, dt: float) -> tuple[float, float]:
        """Run the control law and the protections for `dt` seconds.

        Returns the torque at the present speed, and how much it falls for each rad/s more.
        """

    def lagging(self, goal: Any) -> Any:
        """Call in every step with the newest goal; return the one that is in force."""
        if not self.enabled:
            self._goals.clear()
            return goal
        self._goals.append(goal)
        return self._goals.popleft() if len(self._goals) > self.lag else self._goals[0]

    def reboot(self) -> None:
        """Restart, in silence."""
        self.restart()
        self.silent_until = max(self.silent_until, self.now + BOOT_TIME)


class Chain(ABC):
    """The devices on one wire.

    Attributes:
        baud: The rate at which the host talks, or None if that cannot be seen.
        sent_at: When the host sent the request that is being answered.
    """

    actuator: ClassVar[type[Actuator]]

    def __init__(self, actuators: Sequence[Any], baud: int) -> None:
        self.actuators, self.usual_baud = actuators, baud
        self.baud: int | None = None
        self.sent_at = 0.0

    @classmethod
    def as_shipped(cls, robot: Robot, spec: EmulatorSpec) -> EmulatorSpec:
        """Return `spec`, with the devices as the arm's maker sets them up where it is silent."""
        return spec

    def plug(self, spec: EmulatorSpec) -> None:
        """Put the adapter between the host and the devices."""
        if spec.adapter != EmulatorSpec().adapter:
            raise InputError("`emulator.adapter` is for a CAN bus, and this arm's is serial. Leave it out.")

    @abstractmethod
    def requests(self, data: bytes) -> list[Any]:
        """Return the requests that `data` completes."""

    @abstractmethod
    def duration(self, request: Any) -> float:
        """Return the seconds that a request takes on the wire."""

    @abstractmethod
    def answer(self, request: Any) -> list[Reply]:
        """Act on a request."""

    def damage(self, reply: bytes, index: int, bit: int) -> bytes:
        """Return a reply with one bit flipped."""
        return reply[:index] + (reply[index] ^ 1 << bit).to_bytes() + reply[index + 1 :]
