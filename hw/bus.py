"""What every device family provides. Angles, speeds and torques are at the motor's output shaft, in SI units."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from armloop.common.errors import Fault, InputError, unknown
from armloop.dynamics.motor import Motor
from armloop.dynamics.spec import ActuatorKind
from armloop.hw.transport.port import Link, arrivals

PATIENCE = 0.1  # s to wait for a reply outside the loop: six times the 16 ms that an FTDI adapter may add
TRIES = 5  # for each request outside the loop: if one in ten is lost, all five are once in 100,000
_JITTER = 0.004  # s by which a reply in the loop may be later than the quickest measured: four USB frames
_MAX_BACKOFF = 0.04  # s more after silence; short enough for several reads before the plant reports a silent bus
LOST_TORQUE = "restarted and lost its torque, as after a dip in its supply. Check the supply and the cables."


@dataclass
class Device:
    """One actuator, as `Bus.inspect` last found it.

    Attributes:
        kind: How it is to be driven.
        angle: Where it is.
        effort: The torque with which it holds that angle, if it is `enabled`.
        kp: The stiffness of a servo's own position loop; 0 where each goal brings gains.
        strength: The most torque that its supply and its stored limits allow.
        gentle: A torque that it can exert against a stop for as long as it likes.
        travel: The goals that it accepts.
        wraps: Its reading jumps by a turn where the encoder's count starts again.
        settings: Registers that shift its readings, which a calibration therefore depends on.
        swept: The ends of its travel, if a calibration has stored them in it.
        grips: It drives the gripper.
        problem: Why it must not be driven, and the remedy.
        timeout: Seconds of silence after which the arm's maker has it go limp; 0 for never.
    """

    name: str
    id: int
    motor: Motor
    kind: ActuatorKind
    firmware: str = ""
    enabled: bool = False
    angle: float = 0.0
    effort: float = 0.0
    kp: float = 0.0
    strength: float = math.inf
    gentle: float = 0.0
    resolution: float = math.tau / 4096
    travel: tuple[float, float] = (-math.inf, math.inf)
    wraps: bool = False
    voltage: float | None = None
    max_voltage: float | None = None
    max_temperature: float = math.inf
    settings: dict[str, int] = field(default_factory=dict)
    swept: tuple[float, float] | None = None
    grips: bool = False
    problem: str | None = None
    timeout: float = 0.0

    def __str__(self) -> str:
        return f"{self.name} (id {self.id})"


class Identity(NamedTuple):
    """What answered to an id."""

    id: int
    motor: str
    firmware: str


class Goal(NamedTuple):
    """`torque + kp (angle - measured angle) + kd (speed - measured speed)`. A servo takes only the angle."""

    angle: float
    speed: float = 0.0
    kp: float = 0.0
    kd: float = 0.0
    torque: float = 0.0


Sample = tuple[float, float, float, float, float, int]
"""Angle, speed, torque, °C, volts (0 if not reported), and an error code (0 if all is well)."""


class Bus(ABC):
    """A family's driver. `read` and `write` serve the loop; the other methods may wait and retry.

    `connect`, `inspect`, `round_trip` and `read` change nothing in the devices and need no other call first, so
    an arm can be watched whether it is limp or holding.

    Attributes:
        bauds: The rates that the devices can be set to, likeliest first.
        kinds: The ways in which they can be driven; the first is the default.
        ids: Valid ids.
        max_gains: The largest kp and kd that a `Goal` may carry; None if the devices keep their own.
        devices: What `read` and `write` address, in order.
        period: Seconds between ticks, once a loop runs.
        latency: Seconds that the adapter adds to a round trip, once measured.
    """

    family: ClassVar[str]
    bauds: ClassVar[tuple[int, ...]]
    kinds: ClassVar[tuple[ActuatorKind, ...]]
    ids: ClassVar[range]
    motors: ClassVar[Mapping[str, Motor]]
    max_gains: ClassVar[tuple[float, float] | None] = None

    def __init__(self, link: Link, baud: int) -> None:
        self.link, self.baud = link, baud
        self.devices: list[Device] = []
        self.period = self.latency = 0.0
        self._backoff = 0.0
        self.tune(baud)

    def tune(self, baud: int) -> None:
        """Set the link to this rate. Raises an InputError if it cannot carry it."""
        self.link.set_baud(baud)

    @classmethod
    def motor(cls, name: str) -> Motor:
        """Return a model by name, in any letter case."""
        if name.upper() not in cls.motors:
            raise unknown(f"{cls.family} motor", name.upper(), cls.motors)
        return cls.motors[name.upper()]

    @classmethod
    def model_name(cls, number: int) -> str:
        """Return the name of the model that reports `number`."""
        return next((m.name for m in cls.motors.values() if m.number == number), f"unknown model {number}")

    def connect(self, devices: Sequence[Device]) -> None:
        """Inspect each of these devices that is there, and then refuse any that is absent or of another model."""
        self.devices = list(devices)
        missing, wrong = [], []
        for device in devices:
            if (found := self.identify(device.id)) is None:
                missing.append(str(device))
                continue
            if found.motor != device.motor.name:
                wrong.append(f"{device} is a {found.motor}, and the arm's file says {device.motor.name}.")
            device.firmware = found.firmware
            self.inspect(device)
        if wrong:
            raise InputError(f"{wrong[0]} Correct the file; `armloop scan` shows what is on the bus.")
        if missing:
            raise self.no_answer(", ".join(missing))

    def no_answer(self, who: object) -> Fault:
        """Return the error for devices that stay silent."""
        where = f"on {self.link.name} at {self.baud} baud"
        return Fault(f"No answer from {who} {where}. {self.advice()} `armloop scan` shows what answers.")

    def advice(self) -> str:
        """Return what to do about devices that have fallen silent, with the cause if the link tells it."""
        return "Check the power and the cables."

    def arrivals(self, seconds: float) -> Iterator[bytes]:
        """Yield bytes as they arrive, for this long."""
        return arrivals(self.link, seconds)

    def round_trip(self, good_enough: float = 0.0) -> float:
        """Return the seconds that `read` takes: the quickest of several, however busy the host is."""
        quickest = math.inf
        for tries in range(60):  # at least 9 reads, and 16 before giving up
            began, self._backoff = self.link.now(), PATIENCE
            if None not in self.read():
                quickest = min(quickest, self.link.now() - began)
            if (tries >= 8 and quickest <= good_enough) or (tries >= 15 and math.isinf(quickest)):
                break
        if math.isinf(quickest):
            raise Fault(f"The devices on {self.link.name} answer one by one but not together. Check the cables.")
        self.latency, self._backoff = max(quickest - self.cycle_time(), 0.0), 0.0
        return quickest

    def reply_time(self) -> float:
        """Return how long `read` waits. It grows while nothing at all comes back, as on a busy host."""
        return self.cycle_time() + self.latency + _JITTER + self._backoff

    def note_reply(self, heard: bool) -> None:
        """Tell `reply_time` whether anything came back in time."""
        self._backoff = 0.9 * self._backoff if heard else min(2 * self._backoff + _JITTER, _MAX_BACKOFF)

    @abstractmethod
    def discover(self, ids: Sequence[int]) -> list[int]:
        """Return those of `ids` that answer. Changes nothing in the devices."""

    @abstractmethod
    def identify(self, id: int) -> Identity | None:
        """Return what has this id, or None if nothing answers."""

    @abstractmethod
    def inspect(self, device: Device) -> None:
        """Bring `device` up to date. Changes nothing in it."""

    @abstractmethod
    def prepare(self, device: Device, low: float, high: float) -> None:
        """Set the mode for `device.kind` and for angles in this range, leaving torque on or off as it is."""

    @abstractmethod
    def enable(self, device: Device, goal: Goal) -> None:
        """Make sure that the device holds `goal`, with torque on and no watchdog running."""

    @abstractmethod
    def disable(self, device: Device) -> None:
        """Turn torque off, and confirm it."""

    @abstractmethod
    def assign(self, id: int, new_id: int, baud: int) -> None:
        """Give a device another id and baud rate, for good."""

    @abstractmethod
    def read(self) -> list[Sample | None]:
        """Return a fresh sample for each device, or None where there is none."""

    @abstractmethod
    def write(self, goals: Sequence[Goal]) -> None:
        """Send each device its goal, which must be within its travel. May turn torque on."""

    @abstractmethod
    def explain(self, device: Device, code: int) -> str:
        """Return the cause and the remedy for a sample's error code."""

    @abstractmethod
    def cycle_time(self) -> float:
        """Return the seconds for which one read and one write occupy the wire."""

    def delay(self) -> float:
        """Return the seconds from a sample being taken to the goal that answers it taking effect."""
        return self.cycle_time() + self.latency

    def watch(self, on: bool) -> None:  # noqa: B027
        """Arm or disarm the devices' watchdogs, if they have ones that hold. Does not wait."""

    @staticmethod
    def shift(settings: Mapping[str, int]) -> float:
        """Return what these `Device.settings` add to its readings."""
        return 0.0

    def centre(self, device: Device, low: float, high: float) -> float:
        """Make the device able to cover this range of readings; return what that adds to its readings."""
        return 0.0


def wrong_mode(device: Device, found: str, needed: str) -> Fault:
    """Return the error for a setting that cannot change without letting go of the arm."""
    return Fault(
        f"{device} is holding with {found}, and needs {needed}, which can be set only with torque off. "
        "Support the arm and run `armloop release --now`, then try again."
    )


def describe(devices: Sequence[Device]) -> str:
    """Return a line on each device's health."""
    width = max(len(str(device)) for device in devices)
    return "\n".join(
        f"  {device!s:{width}}  {device.motor.name}, firmware {device.firmware}, "
        + (f"{device.voltage:.1f} V (limit {device.max_voltage:.1f}), " if device.voltage else "")
        + ("holding" if device.enabled else "torque off")
        for device in devices
    )
