"""Emulated Damiao drives in MIT mode, behind an SLCAN adapter."""

import math
import re
import struct
from collections.abc import Mapping, Sequence

from armloop.common.errors import unknown
from armloop.hw.bus import Goal
from armloop.hw.drivers import damiao
from armloop.hw.drivers.damiao import DISABLED, ENABLED, FRAME_BITS, REGISTERS, Scale, from_code, to_code
from armloop.hw.emulator.device import Actuator, Chain, Reply

SCALES = {
    "DM3507": Scale(12.5, 50, 5),
    "DM4310": Scale(12.5, 30, 10),
    "DM4340": Scale(12.5, 10, 28),
    "DM6248": Scale(12.566, 20, 120),
    "DM8009": Scale(12.5, 45, 54),
}
NAMES = {number: name for name, (number, _) in REGISTERS.items()}
WRITABLE = {"max_temperature", "master_id", "id", "timeout", "mode", "pmax", "vmax", "tmax", "baud"}
BITRATES = {b"S8": 1_000_000, b"S6": 500_000, b"S5": 250_000, b"S4": 125_000}  # by SLCAN command
SUPPLY = 15.0, 32.0  # V


class DamiaoDrive(Actuator):
    """The torque law runs on the exact angle, within the peak torque and what the supply allows at speed."""

    middle = 0.0

    @property
    def enabled(self) -> bool:
        return self.state == ENABLED

    def install(self, id: int | None, baud: int, registers: Mapping[str, float]) -> None:
        for name in registers.keys() - REGISTERS.keys():
            raise unknown("register", name, REGISTERS)
        self._kept = {
            "id": id or 1, "master_id": id + 0x10 if id else 0, "baud": damiao.BAUD_CODES[baud] if id else 4,
            "timeout": 0, "mode": 1, "max_temperature": 100, "gear": self.motor.number,
            "firmware": int.from_bytes(b"5015", "little"), **SCALES[self.motor.name]._asdict(), **registers,
        }  # fmt: skip
        self._zero = 0.0
        self.restart()

    def restart(self) -> None:
        self.registers = dict(self._kept)
        self.state, self._goal, self._heard = DISABLED, Goal(0.0), self.now
        self._zero += math.tau * round((self.angle - self._zero) / math.tau)

    def overload(self) -> None:
        self.state = damiao.OVERLOAD

    def feedback(self) -> bytes:
        r = self.registers
        bits = (
            to_code(self.angle - self._zero, -r["pmax"], r["pmax"], 65535) << 24
            | to_code(self.speed, -r["vmax"], r["vmax"], 4095) << 12
            | to_code(self.torque, -r["tmax"], r["tmax"], 4095)
        )
        heat = min(round(self.temperature), 255)
        return bytes([(self.state << 4 | int(r["id"])) & 0xFF, *bits.to_bytes(5), heat, heat])

    def command(self, data: bytes) -> bytes:
        """Act on a frame sent to the drive's own id, and return the reply."""
        r, bits, self._heard = self.registers, int.from_bytes(data), self.now
        if data == damiao.ENABLE:
            if self.state == DISABLED or (self.lenient and self.state == damiao.TIMED_OUT):
                self.state, self._goal = ENABLED, Goal(0.0) if self.lenient else self._goal
        elif data == damiao.DISABLE:
            self.state = DISABLED if self.enabled else self.state
        elif data == damiao.CLEAR:
            self.state = self.state if self.enabled else DISABLED
        elif data == damiao.SET_ZERO:
            self._zero = self.angle
        elif r["mode"] == 1:
            self._goal = Goal(
                from_code(bits >> 48, r["pmax"], 65535),
                from_code(bits >> 36 & 0xFFF, r["vmax"], 4095),
                (bits >> 24 & 0xFFF) * damiao.MAX_KP / 4095,
                (bits >> 12 & 0xFFF) * damiao.MAX_KD / 4095,
                from_code(bits & 0xFFF, r["tmax"], 4095),
            )
        return self.feedback()

    def setting(self, data: bytes) -> bytes:
        """Act on a register operation or a poll, and return the reply, if any."""
        operation, name = data[2], NAMES.get(data[3], "")
        if self.lenient:
            self._heard = self.now
        if operation == damiao.POLL:
            return self.feedback()
        if operation == damiao.SAVE and not self.enabled:
            self._kept, self.eeprom_writes = dict(self.registers), self.eeprom_writes + 1
            return data[:4] + bytes(4)
        if operation not in (damiao.READ, damiao.WRITE):
            return b""
        if not name:
            return data[:4] + bytes(4)
        layout = REGISTERS[name][1]
        if operation == damiao.WRITE and name in WRITABLE:
            value = struct.unpack(layout, data[4:])[0]
            if name not in Scale._fields or 0 < value < math.inf:
                self.registers[name] = value
        value = self.angle - self._zero if name == "position" else self.registers[name]
        return data[:4] + struct.pack(layout, value if layout == "<f" else int(value))

    def step(self, dt: float) -> tuple[float, float]:
        r, motor = self.registers, self.motor
        if self.temperature > r["max_temperature"]:
            self.state = damiao.COIL_HOT
        elif not SUPPLY[0] <= self.voltage <= SUPPLY[1]:
            self.state = 0x8 if self.voltage > SUPPLY[1] else 0x9
        elif self.enabled and r["timeout"] and self.now - self._heard > 50e-6 * r["timeout"]:
            self.state = damiao.TIMED_OUT
        angle, speed, kp, kd, torque = self.lagging(self._goal)
        if self.state != ENABLED:
            return 0.0, 0.0
        torque += kp * (angle - self.angle + self._zero) + kd * (speed - self.speed)
        # Torque fades over the last tenth of the speed that the supply allows.
        top = 1.05 * motor.speed * self.voltage / motor.volts
        droop = motor.torque / (0.1 * top)
        most = droop * (top - math.copysign(1.0, torque) * self.speed)
        if abs(torque) <= min(most, motor.torque):
            return torque, kd
        return math.copysign(1.0, torque) * max(min(most, motor.torque), -motor.torque), droop * (most < motor.torque)


class EmulatedDamiao(Chain):
    """A lenient adapter acknowledges nothing, as a CANable 2; the other kind answers each line."""

    actuator = DamiaoDrive
    actuators: Sequence[DamiaoDrive]

    def __init__(self, actuators: Sequence[DamiaoDrive], baud: int) -> None:
        super().__init__(actuators, baud)
        self._text, self._rate, self._open = b"", 0, False

    def requests(self, data: bytes) -> list[bytes]:
        *lines, rest = (self._text + data).split(b"\r")
        self._text = rest[-64:]
        return lines

    def duration(self, request: bytes) -> float:
        return FRAME_BITS / (self._rate or self.usual_baud) if request.startswith(b"t") else 0.0

    def answer(self, request: bytes) -> list[Reply]:
        if match := re.fullmatch(rb"t([0-7][0-9A-Fa-f]{2})8([0-9A-Fa-f]{16})", request):
            return self._transmit(int(match[1], 16), bytes.fromhex(match[2].decode())) if self._open else []
        if request == b"V":
            return [(0.0, b"V1013\r")]
        understood = request in (b"O", b"C") or (request[:1] == b"S" and not self._open)
        if understood and request[:1] == b"S":
            self._rate = BITRATES.get(request, 0)
        elif understood:
            self._open = request == b"O"
        return [] if self.actuators[0].lenient else [(0.0, b"\r" if understood else b"\a")]

    def _transmit(self, can_id: int, data: bytes) -> list[Reply]:
        replies: list[Reply] = []
        for drive in self.actuators:
            r = drive.registers
            in_fd = r["baud"] > 4 and self._rate == 1_000_000  # it obeys, and answers in frames that we cannot hear
            if not drive.awake or not (in_fd or r["baud"] == damiao.BAUD_CODES.get(self._rate)):
                continue
            master, reply = int(r["master_id"]) & 0x7FF, b""
            if can_id == r["id"]:
                reply = drive.command(data)
            elif can_id == damiao.SETTINGS_ID and int.from_bytes(data[:2], "little") == r["id"]:
                reply = drive.setting(data)
            if reply and not in_fd:
                line = f"t{master:03X}8{reply.hex().upper()}\r".encode()
                replies.append(((len(replies) + 1) * FRAME_BITS / self._rate, line))
        return replies

    def damage(self, reply: bytes, index: int, bit: int) -> bytes:
        """CAN and USB have checks of their own, so what reaches the host is a line with a character lost or garbled."""
        return reply[:index] + (b"" if bit % 2 else (reply[index] | 0x80).to_bytes()) + reply[index + 1 :]
