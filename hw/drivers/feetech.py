"""Feetech STS servos, as in the SO-100 and SO-101. Registers follow LeRobot."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import cast

from armloop.common.errors import Fault
from armloop.common.progress import log
from armloop.dynamics.servo_motors import FEETECH, STS3215, STS3215_12V, TICK, TOP_SPEED, ServoMotor
from armloop.hw.bus import LOST_TORQUE, Device, Goal, Identity, Sample, wrong_mode
from armloop.hw.servos import Framing, Packet, Register, ServoBus
from armloop.hw.transport.port import Link

FINE_SPEED, ZERO_IS_FULL_SPEED, MULTI_TURN = 0x04, 0x08, 0x10  # bits of `phase`
VOLTAGE, OVERHEATED, OVERLOAD, RESTARTED = 0x01, 0x04, 0x20, 0x100
CONDITIONS = {
    VOLTAGE: "a supply voltage out of range",
    0x02: "a faulty angle sensor",
    OVERHEATED: "overheating",
    0x08: "too much current",
    OVERLOAD: "overload",
}
WRAP_MARGIN = 48  # ticks (4°) that goals keep from the wrap: a servo that overshoots it sets off round the other way
MAX_ACCELERATION = 254  # × 100 ticks/s²
PAST_LIMITS = range(
    8, 170
)  # ticks past its stored limits from which a joint is led out: less is a nudge; more, no sweep's error

REGISTERS = {
    "firmware_major": Register(0, 1, writable=False),
    "firmware_minor": Register(1, 1, writable=False),
    "model": Register(3, 2, writable=False),
    "id": Register(5, 1),
    "baud": Register(6, 1),
    "return_delay": Register(7, 1),
    "status_level": Register(8, 1),
    "min_position": Register(9, 2),
    "max_position": Register(11, 2),
    "max_temperature": Register(13, 1),
    "max_voltage": Register(14, 1),
    "min_voltage": Register(15, 1),
    "max_torque": Register(16, 2),
    "phase": Register(18, 1),
    "protection": Register(19, 1),
    "led_mask": Register(20, 1),
    "p": Register(21, 1),
    "d": Register(22, 1),
    "i": Register(23, 1),
    "starting_force": Register(24, 2),
    "dead_zone_cw": Register(26, 1),
    "dead_zone_ccw": Register(27, 1),
    "protection_current": Register(28, 2),
    "homing_offset": Register(31, 2, sign_bit=11),
    "mode": Register(33, 1),
    "overload_torque": Register(34, 1),
    "overload_time": Register(35, 1),
    "overload_threshold": Register(36, 1),
    "torque_enable": Register(40, 1),
    "acceleration": Register(41, 1),
    "goal_position": Register(42, 2, sign_bit=15),
    "goal_time": Register(44, 2, sign_bit=10),
    "goal_speed": Register(46, 2, sign_bit=15),
    "torque_limit": Register(48, 2),
    "lock": Register(55, 1),
    "position": Register(56, 2, sign_bit=15, writable=False),
    "speed": Register(58, 2, sign_bit=15, writable=False),
    "load": Register(60, 2, sign_bit=10, writable=False),
    "voltage": Register(62, 1, writable=False),
    "temperature": Register(63, 1, writable=False),
    "status": Register(65, 1, writable=False),
    "moving": Register(66, 1, writable=False),
    "current": Register(69, 2, sign_bit=15, writable=False),
    "max_acceleration": Register(85, 1),
}
_WINDOW = struct.Struct("<BxH2xH8xHHHBB")  # torque_enable, goal_position, goal_speed, position to temperature


def winding(motor: ServoMotor, volts: float) -> ServoMotor:
    """Return the type of STS3215 that is made for this supply. No register tells the two apart."""
    if motor.number != STS3215.number:
        return motor
    return STS3215_12V if volts > 9 else STS3215


def _limits(table: Mapping[str, int]) -> tuple[int, int]:
    return table["min_position"], min(table["max_position"] or 4095, 4095)


class FeetechFraming(Framing):
    """`FF FF`, id, length, instruction or error, parameters, checksum."""

    header, preamble, overhead, span = b"\xff\xff", 4, 6, struct.Struct("BB")

    @staticmethod
    def pack(id: int, instruction: int, parameters: bytes = b"") -> bytes:
        body = bytes((id, len(parameters) + 2, instruction)) + parameters
        return b"\xff\xff" + body + (~sum(body) & 0xFF).to_bytes()

    @staticmethod
    def size(stream: bytes, start: int) -> int:
        return stream[start + 3] + 4 if stream[start + 2] != 0xFF and stream[start + 3] >= 2 else 0

    @staticmethod
    def unpack(raw: bytes) -> Packet | None:
        return (raw[2], raw[4], raw[5:-1]) if sum(raw[2:]) & 0xFF == 0xFF else None


class Feetech(ServoBus):
    """Position mode only: these servos have no watchdog, and in any other mode they would keep turning."""

    family = "feetech"
    baud_codes = {1_000_000: 0, 500_000: 1, 250_000: 2, 128_000: 3, 115_200: 4}  # noqa: RUF012
    bauds = tuple(baud_codes)
    kinds = ("position",)
    ids = range(254)
    motors = {motor.name: motor for motor in FEETECH}  # noqa: RUF012
    framing, registers, window = FeetechFraming, REGISTERS, (40, _WINDOW.size)

    def __init__(self, link: Link, baud: int) -> None:
        super().__init__(link, baud)
        self._driven: set[int] = set()
        self._stored: dict[int, tuple[int, int]] = {}  # the position limits that have been widened, as they were

    def runs(self, id: int) -> Sequence[tuple[int, int]]:
        return (0, 71), (85, 1)

    @staticmethod
    def shift(settings: Mapping[str, int]) -> float:
        return -settings["homing_offset"] * TICK

    def identify(self, id: int) -> Identity | None:
        if (table := self.table(id, "model")) is None:
            return None
        return Identity(id, self.model_name(table["model"]), "{firmware_major}.{firmware_minor}".format(**table))

    def inspect(self, device: Device) -> None:
        table = self.inspect_table(device)
        volts = table["voltage"] / 10
        motor = device.motor = winding(cast(ServoMotor, device.motor), volts)
        device.settings = {"homing_offset": table["homing_offset"]}
        device.wraps, device.angle = not table["phase"] & MULTI_TURN, table["position"] * TICK
        (low, high), position = _limits(table), table["position"]
        device.swept = None if (low, high) == (0, 4095) else (low * TICK, high * TICK)
        if not device.enabled and max(low - position, position - high) in PAST_LIMITS:  # see `enable`
            low, high = min(low, position - PAST_LIMITS[0]), max(high, position + PAST_LIMITS[0])
        device.travel = max(low, WRAP_MARGIN) * TICK, min(high, 4095 - WRAP_MARGIN) * TICK
        device.kp = motor.output(table["p"] * motor.duty_gain, volts, 0)
        goal = min(max(table["goal_position"], low), high) if table["goal_position"] else math.nan  # 0 from power-up
        device.effort = device.kp * (goal - position) * TICK
        device.strength = motor.output(table["torque_limit"] / 1000, volts, 0)
        # 80% of the duty that counts as an overload, and at most 30% of full duty.
        device.gentle = motor.output(min(0.3, 0.008 * table["overload_threshold"]), volts, 0)
        device.problem = None
        if not table["min_voltage"] <= table["voltage"] <= table["max_voltage"]:
            device.problem = (
                f"has a supply of {device.voltage} V, and needs {table['min_voltage'] / 10} to "
                f"{device.max_voltage} V. Use the power supply that matches the servos."
            )
        elif table["error"] | table["status"]:
            device.problem = self.explain(device, table["error"] | table["status"])

    def prepare(self, device: Device, low: float, high: float) -> None:
        table = self._tables[device.id]
        if device.enabled and table["mode"]:
            raise wrong_mode(device, f"mode {table['mode']}", "position mode")
        if device.enabled and not 0 <= table["position"] <= 4095:
            raise wrong_mode(device, f"a multi-turn position of {table['position']}", "single-turn positions")
        # With the lock on, these last until the power goes and do not wear the EEPROM.
        self.store(device, lock=1, mode=0, phase=table["phase"] & ~MULTI_TURN, return_delay=0, i=0)
        self.inspect(device)
        if not 0 <= self._tables[device.id]["position"] <= 4095:
            raise Fault(f"{device} still reports multi-turn positions. Switch its power off and on.")
        if not device.kp:
            raise Fault(f"{device} has a position gain of 0 and cannot hold. Set register 21 to 32.")
        if (table["firmware_major"], table["firmware_minor"]) < (3, 10):
            log.warning(f"{device} has firmware {device.firmware}; corrupt replies have been reported before 3.10.")

    def centre(self, device: Device, low: float, high: float) -> float:
        turn = math.tau * ((low + high) / 2 // math.tau)
        lost = max(device.travel[0] - low + turn, 0) + max(high - turn - device.travel[1], 0)
        if lost <= 0.1:
            return 0.0
        if (device.settings["homing_offset"] or device.swept) and lost < 0.3 * (high - low):
            log.warning(
                f"{device} keeps the offset and limits that are stored in it, since LeRobot may rely on them. "
                f"They cut {math.degrees(lost):.0f}° off its range."
            )
            return 0.0
        # Firmwares may differ on how a negative offset is written, so what each one does is measured.
        at_first = self._offset_to(device, 0, min_position=0, max_position=4095)
        wanted = max(round(((low + high) / 2 + at_first) / TICK) % 4096 - 2048, -2047)  # mid-range then reads 2048
        shift = self._offset_to(device, wanted)
        if wanted < 0 and shift != -wanted * TICK:
            shift += self._offset_to(device, -2048 - wanted)
        self.inspect(device)
        return at_first + shift

    def _offset_to(self, device: Device, offset: int, **others: int) -> float:
        """Store a homing offset, and return what that adds to the readings."""
        before = self.fetch(device, "position")
        self.store(device, lock=0, homing_offset=offset, **others)
        self.store(device, lock=1)
        moved, old = self.fetch(device, "position")["position"] - before["position"], before["homing_offset"]
        twos_complement = [-2048 - each if each < 0 else each for each in (old, offset)]
        shifts = old - offset, twos_complement[0] - twos_complement[1]  # the joint may have moved a little too
        return min(shifts, key=lambda shift: abs(math.remainder(shift - moved, 4096))) * TICK

    def enable(self, device: Device, goal: Goal) -> None:
        ticks, table = round(goal.angle / TICK), self._tables[device.id]
        # The servo would snatch a joint that lies past its limits, so they are wider until it has been led inside.
        low, high = self._stored.pop(device.id, _limits(table))
        if not low <= ticks <= high:
            self._stored[device.id] = low, high
            low, high = min(low, round(device.travel[0] / TICK)), max(high, round(device.travel[1] / TICK))
        limits = {"min_position": low, "max_position": high} if (low, high) != _limits(table) else {}
        self.store(device, lock=1, **limits)
        # The goal goes first, because writing any of the others may turn torque on.
        self.store(device, goal_position=ticks, goal_time=0, goal_speed=TOP_SPEED)
        # A maximum of 0 turns the motion profile off, once `acceleration` is written. Should a firmware keep its
        # profile all the same, that value makes it the quickest.
        if table["max_acceleration"]:
            self.store(device, acceleration=0, max_acceleration=0)
        self.store(device, acceleration=MAX_ACCELERATION, torque_enable=1, goal_position=ticks)
        table |= limits | {"max_acceleration": 0}
        device.enabled = True
        self._driven.add(device.id)

    def disable(self, device: Device) -> None:
        self._driven.discard(device.id)
        super().disable(device)
        if limits := self._stored.pop(device.id, None):
            self.store(device, min_position=limits[0], max_position=limits[1])

    def assign(self, id: int, new_id: int, baud: int) -> None:
        self.store(Device("The servo", id, STS3215, "position"), lock=0)
        super().assign(id, new_id, baud)
        self.store(Device("The servo", new_id, STS3215, "position"), lock=1)

    def sample(self, index: int, error: int, data: bytes, start: int) -> Sample | None:
        enabled, goal, goal_speed, position, speed, load, voltage, temperature = _WINDOW.unpack_from(data, start)
        device = self.devices[index]
        if device.wraps and position > 4095:
            return None
        if not (enabled and goal_speed == TOP_SPEED) and device.id in self._driven:
            error = error or RESTARTED
        position = 0x8000 - position if position & 0x8000 else position
        unit = TICK if self._tables[device.id]["phase"] & FINE_SPEED else 50 * TICK
        speed = (0x8000 - speed if speed & 0x8000 else speed) * unit
        # The load is the duty. Sources disagree on its sign, so that is taken from the position error.
        duty = (load & 0x3FF) * (0.001 if goal > position else -0.001)
        torque = cast(ServoMotor, device.motor).output(duty, voltage / 10, speed) if enabled else 0.0
        return position * TICK, speed, torque, temperature, voltage / 10, error

    def explain(self, device: Device, code: int) -> str:
        if code == RESTARTED:
            return LOST_TORQUE
        causes = " and ".join(cause for bit, cause in CONDITIONS.items() if code & bit) or f"error {code:#04x}"
        if code == OVERLOAD:
            return (
                "reports overload. Take the load off it, or support the arm and run `armloop release --now`. "
                "If it stays, switch its power off and on."
            )
        return f"reports {causes}. Support the arm, remove the cause, and switch its power off and on."

    def cycle_time(self) -> float:
        return 10 * (16 + len(self.devices) * (_WINDOW.size + 10)) / self.baud + self._return_delays
