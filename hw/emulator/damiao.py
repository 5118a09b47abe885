"""Emulated Damiao drives in MIT mode, on a CAN bus behind an adapter."""

import math
import struct
from collections.abc import Mapping, Sequence

from armloop.common.errors import unknown
from armloop.dynamics.robot import Robot
from armloop.hw.bus import Goal
from armloop.hw.drivers import damiao
from armloop.hw.drivers.damiao import DISABLED, ENABLED, REGISTERS, Scale, from_code, to_code
from armloop.hw.emulator.adapters import ADAPTERS, EmulatedAdapter, WireFrame
from armloop.hw.emulator.device import Actuator, Chain, Reply
from armloop.hw.emulator.saturation import saturated
from armloop.hw.emulator.spec import EmulatorSpec, Mounting
from armloop.hw.transport.can import CLASSIC_RATE, frame_time
from armloop.hw.wiring import bus_spec, devices_of

SCALES = {
    "DM3507": Scale(12.5, 50, 5),
    "DM4310": Scale(12.5, 30, 10),
    "DM4340": Scale(12.5, 10, 28),
    "DM6248": Scale(12.566, 20, 120),
    "DM8009": Scale(12.5, 45, 54),
}
NAMES = {number: name for name, (number, _) in REGISTERS.items()}
WRITABLE = {"max_temperature", "master_id", "id", "timeout", "mode", "pmax", "vmax", "tmax", "baud"}
SUPPLY = 15.0, 32.0  # V


class DamiaoDrive(Actuator):
    """The torque law runs on the exact angle, within the peak torque and what the supply allows at speed."""

    middle = 0.0

    @property
    def enabled(self) -> bool:
        return self.state == ENABLED

    @property
    def baud(self) -> int:
        return damiao.BAUDS.get(self.registers["baud"], 200_000)  # the one rate that the driver does not offer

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
        elif self.enabled and r["timeout"] and self.now - self._heard > damiao.TIMEOUT_UNIT * r["timeout"]:
            self.state = damiao.TIMED_OUT
        angle, speed, kp, kd, torque = self.lagging(self._goal)
        if self.state != ENABLED:
            return 0.0, 0.0
        torque += kp * (angle - self.angle + self._zero) + kd * (speed - self.speed)
        return saturated(motor, motor.torque, self.voltage, self.speed, torque, kd)


class EmulatedDamiao(Chain):
    """Unless lenient, a drive misses a frame that directly follows another for it, before it has answered."""

    actuator = DamiaoDrive
    actuators: Sequence[DamiaoDrive]
    adapter: EmulatedAdapter

    @classmethod
    def as_shipped(cls, robot: Robot, spec: EmulatorSpec) -> EmulatorSpec:
        bus, gripper, devices = bus_spec(robot.spec), robot.spec.gripper, dict(spec.devices)
        registers = {"timeout": round(bus.timeout / damiao.TIMEOUT_UNIT)}
        if not ADAPTERS[spec.adapter].fd:  # whoever has such an adapter has set the drives to suit it
            registers["baud"] = damiao.BAUD_CODES[min(bus.baud, CLASSIC_RATE)]
        for name in (device.name for device in devices_of(robot)):
            given, wired = devices.get(name, Mounting()), bus.joints[name]
            origin = gripper.open if gripper and name == gripper.joint else 0.0
            zero = given.sign * wired.ratio * (origin - wired.zero) if given.zero is None else given.zero
            stored = given.registers if spec.factory else registers | given.registers
            devices[name] = given.model_copy(update={"zero": zero, "registers": stored})
        return spec.model_copy(update={"devices": devices})

    def plug(self, spec: EmulatorSpec) -> None:
        self.adapter = ADAPTERS[spec.adapter](self.usual_baud, spec.lenient)
        self._addressed: Sequence[DamiaoDrive] = ()
        self._answered_at = self._usb_free_at = 0.0

    def requests(self, data: bytes) -> list[WireFrame | bytes]:
        self._usb_free_at = 0.0
        return self.adapter.requests(data[: self.adapter.queue])

    def _time(self, frame: WireFrame) -> float:
        return frame_time(self.adapter.data_rate if frame.switch else self.adapter.rate or CLASSIC_RATE)

    def duration(self, request: WireFrame | bytes) -> float:
        if isinstance(request, bytes):
            return 0.0
        return max(self._time(request), self.adapter.intake - self._time(request))  # a reply overlaps the next intake

    def answer(self, request: WireFrame | bytes) -> list[Reply]:
        adapter = self.adapter
        if isinstance(request, bytes):
            return [(0.0, answer)] if (answer := adapter.obey(request)) else []
        id = int.from_bytes(request.data[:2], "little") if request.id == damiao.SETTINGS_ID else request.id
        drives = [drive for drive in self.actuators if drive.registers["id"] == id and self._hears(drive, request)]
        if not adapter.lenient and self.sent_at < self._answered_at:
            drives = [drive for drive in drives if drive not in self._addressed]
        self._addressed, replies, after = drives, [], 0.0
        for drive in drives:
            master, baud = int(drive.registers["master_id"]) & 0x7FF, drive.baud  # it answers as it was addressed
            data = drive.setting(request.data) if request.id == damiao.SETTINGS_ID else drive.command(request.data)
            after += frame_time(baud)
            self._answered_at, fd = self.actuators[0].now + after - 1e-9, baud > CLASSIC_RATE
            if data and (not fd or baud == adapter.data_rate) and self._answered_at >= self._usb_free_at:
                self._usb_free_at = self._answered_at + adapter.busy * (not adapter.lenient)
                replies.append((after, adapter.pack(WireFrame(master, data, fd, fd))))
        return replies

    def _hears(self, drive: DamiaoDrive, frame: WireFrame) -> bool:
        """A drive that is set for CAN FD takes classic frames too."""
        if not drive.awake or min(drive.baud, CLASSIC_RATE) != self.adapter.rate:
            return False
        return not frame.fd or (
            drive.baud > CLASSIC_RATE and (not frame.switch or drive.baud == self.adapter.data_rate)
        )

    def damage(self, reply: bytes, index: int, bit: int) -> bytes:
        return self.adapter.damage(reply, index, bit)
