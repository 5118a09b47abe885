"""Emulated Dynamixel X servos."""

import math
import struct

from armloop.dynamics.servo_motors import FULL_PWM, TICK
from armloop.hw.drivers import dynamixel
from armloop.hw.drivers.dynamixel import (
    ALERT,
    CURRENT,
    CURRENT_POSITION,
    FAST_SYNC_READ,
    MULTI_TURN,
    POSITION,
    PWM,
    REGISTERS,
    SPEED_UNIT,
    STATUS,
    VELOCITY,
    DynamixelFraming,
)
from armloop.hw.emulator.device import Reply
from armloop.hw.emulator.servos import Servo, ServoChain, Status
from armloop.hw.servos import BROADCAST, Packet

REBOOT, BULK_READ, BULK_WRITE, FAST_BULK_READ = 0x08, 0x92, 0x93, 0x9A
BAD_INSTRUCTION, BAD_CRC, OUT_OF_RANGE, TOO_SHORT, BEYOND_LIMIT, NO_ACCESS = 2, 3, 4, 5, 6, 7
DAMAGED = -1  # in place of an instruction
GOALS = {"goal_pwm", "goal_current", "goal_velocity", "goal_position"}
RANGES = {"id": 252, "baud": 7, "torque_enable": 1, "led": 1, "status_level": 2, "pwm_limit": FULL_PWM}
RANGES |= dict.fromkeys(("p", "i", "d", "velocity_p", "velocity_i"), 16383)
RANGES |= {"min_position": 4095, "max_position": 4095, "watchdog": 127}
INDIRECT_ADDRESSES, INDIRECT_DATA, SLOTS = 168, 224, 28
DOCUMENTED = (
    (0, 13),
    (20, 27),
    (31, 39),
    (44, 55),
    (60, 60),
    (63, 65),
    (68, 70),
    (76, 85),
    (88, 91),
    (98, 98),
    (100, 147),
)
CURRENT_LOOPS = {"stiff_current_loop": 2.0, "soft_current_loop": 0.5}
OVERLOAD_TIME = 3.0  # s at full output without moving; the manual gives no figure

SERIES = {  # D, current limit, velocity limit, °C, least and most 0.1 V, shutdown
    "XL330": (0, 1750, 445, 70, 35, 70, 53),
    "XC330": (0, 910, 320, 70, 55, 140, 52),
    "XL430": (4000, 0, 265, 72, 60, 140, 52),
    "XC430": (0, 0, 460, 80, 60, 160, 52),
    "XM430": (0, 1193, 350, 80, 95, 160, 52),
    "XM540": (0, 2047, 128, 80, 95, 160, 52),
    "XH540": (0, 2047, 128, 80, 95, 160, 52),
}


class DynamixelServo(Servo):
    """The position loop runs on whole encoder counts, with the manual's gains at 1 kHz."""

    driver = dynamixel.Dynamixel

    def factory_settings(self) -> dict[str, int]:
        names = "current_limit", "velocity_limit", "max_temperature", "min_voltage", "max_voltage", "shutdown"
        return dict(zip(names, SERIES[self.motor.name[:5]][1:], strict=True)) | {
            "model": self.motor.number, "firmware": 48, "id": 1, "baud": 1, "return_delay": 250, "mode": POSITION,
            "secondary_id": 255, "protocol": 2, "moving_threshold": 10, "pwm_limit": FULL_PWM, "max_position": 4095,
        }  # fmt: skip

    def restart(self) -> None:
        self.registers |= {name: 0 for name, register in REGISTERS.items() if register.address >= 64}
        self.registers["status_level"] = 2
        self._booted = self.heard = self.now
        self._pointers = [INDIRECT_DATA + slot for slot in range(SLOTS)]
        self._strain = 0.0
        self._current_gain = math.prod(CURRENT_LOOPS.get(quirk, 1.0) for quirk in self.quirks)
        self._defined = {at for first, last in DOCUMENTED for at in range(first, last + 1)}
        self._defined |= set(range(INDIRECT_ADDRESSES, INDIRECT_DATA + SLOTS))
        if not self.motor.amps:
            self._defined -= {38, 39, 102, 103}
        if not dynamixel.has_fast_read(self.motor.name, self.registers["firmware"]):  # which came with `startup`
            self._defined.remove(60)
        self._fold()
        self._enter_mode()
        self.registers["goal_position"] = self._position()
        self._aim_here()

    def _enter_mode(self) -> None:
        r, p, d = self.registers, self.motor.p, SERIES[self.motor.name[:5]][0]
        r |= {"p": p, "i": 0, "d": d, "velocity_p": 100, "velocity_i": 1920, "goal_velocity": 0}
        r |= {"profile_velocity": 0, "profile_acceleration": 0}
        r |= {"goal_pwm": r["pwm_limit"], "goal_current": r["current_limit"]}
        if r["mode"] == CURRENT and self.lenient:
            r["goal_current"] = 0

    def _direction(self) -> int:
        return -1 if self.registers["drive_mode"] & 1 else 1

    def _fold(self) -> None:
        self._turns = round(self._direction() * self.angle / TICK) // 4096

    def _offset(self) -> int:
        offset = self.registers["homing_offset"]
        return 0 if self.registers["mode"] == POSITION and abs(offset) > 1024 else offset

    def _position(self) -> int:
        return round(self._direction() * self.angle / TICK) - 4096 * self._turns + self._offset()

    def reporting(self) -> tuple[int, float, dict[str, int]]:
        settings = {"homing_offset": self.registers["homing_offset"], "reversed": self.registers["drive_mode"] & 1}
        return self._direction(), dynamixel.Dynamixel.shift(settings), settings

    def _aim_here(self) -> None:
        self._target, self._pace = float(self._position()), 0.0
        self._error = self._integral = 0.0

    def flags(self) -> int:
        return ALERT if self.registers["hardware_error"] else 0

    def measure(self) -> None:
        r, motor, sign = self.registers, self.motor, self._direction()
        r["tick"] = int(1000 * (self.now - self._booted)) % 32768
        r["position"], r["velocity"] = self._position(), round(sign * self.speed / SPEED_UNIT)
        r["current"] = round(sign * self.torque / dynamixel.torque_unit(motor))
        r["pwm"], r["moving"] = round(sign * self.duty * FULL_PWM), int(abs(r["velocity"]) > r["moving_threshold"])
        r["position_trajectory"] = round(self._target) if self.enabled else r["position"]
        r["voltage"], r["temperature"] = round(10 * self.voltage), min(round(self.temperature), 255)
        r["registered"] = int(self.registered is not None)

    def _behind(self, address: int) -> int:
        slot = address - INDIRECT_DATA
        return self._pointers[slot] if 0 <= slot < SLOTS else address

    def read(self, address: int, size: int) -> bytes:
        if address + size <= INDIRECT_ADDRESSES:
            return super().read(address, size)
        memory = super().read(0, INDIRECT_ADDRESSES) + struct.pack(f"<{SLOTS}H", *self._pointers)
        return b"".join(memory[at : at + 1] or b"\0" for at in map(self._behind, range(address, address + size)))

    def reply(self, address: int, size: int) -> Status:
        if self.lenient or self._defined.issuperset(range(address, address + size)):
            return super().reply(address, size)
        return self, NO_ACCESS, b""

    def write(self, address: int, data: bytes) -> int:
        if address >= INDIRECT_ADDRESSES:
            return self._write_indirect(address, data)
        r, values = self.registers, self.written(address, data)
        touched = [REGISTERS[name] for name in values]
        if not touched or touched[0].address != address or not all(each.writable for each in touched):
            return NO_ACCESS
        if address not in self._defined or (address < 64 and self.enabled):
            return NO_ACCESS
        if touched[-1].address + touched[-1].size > address + len(data):
            return TOO_SHORT
        if error := next(filter(None, (self._refusal(name, value) for name, value in values.items())), 0):
            return error
        was_on, was_tripped = self.enabled, r["watchdog"] < 0
        r |= values
        self.eeprom_writes += address < 64
        if "mode" in values:
            self._enter_mode()
        if r["drive_mode"] & 8 and values.keys() & GOALS:
            r["torque_enable"] = 1
        if r["hardware_error"] & r["shutdown"]:
            r["torque_enable"] = 0
        if r["mode"] == POSITION and ("mode" in values or self.enabled > was_on):
            self._fold()
        if self.enabled > was_on:
            self._aim_here()
            if self.lenient and "goal_position" not in values:
                r["goal_position"] = self._position()
        if was_tripped and r["watchdog"] == 0:
            r["goal_position"] = round(self._target)
        return 0

    def _refusal(self, name: str, value: int) -> int:
        r = self.registers
        modes = (VELOCITY, POSITION, MULTI_TURN, PWM, *((CURRENT, CURRENT_POSITION) if self.motor.amps else ()))
        if (name in RANGES and not 0 <= value <= RANGES[name]) or (name == "mode" and value not in modes):
            return OUT_OF_RANGE
        if r["watchdog"] < 0 and (name in GOALS or (name == "watchdog" and value)):
            return OUT_OF_RANGE
        if name == "goal_position":
            low, high = (r["min_position"], r["max_position"]) if r["mode"] == POSITION else (-1048575, 1048575)
            return 0 if low <= value <= high else BEYOND_LIMIT
        return BEYOND_LIMIT if name in GOALS and abs(value) > r[f"{name.removeprefix('goal_')}_limit"] else 0

    def _write_indirect(self, address: int, data: bytes) -> int:
        if address + len(data) <= INDIRECT_DATA:
            if self.enabled and not self.lenient:
                return NO_ACCESS
            memory = bytearray(self.read(INDIRECT_ADDRESSES, 2 * SLOTS))
            memory[address - INDIRECT_ADDRESSES : address - INDIRECT_ADDRESSES + len(data)] = data
            self._pointers = list(struct.unpack(f"<{SLOTS}H", memory))
            return 0
        runs: list[tuple[int, bytearray]] = []
        for at, byte in zip(map(self._behind, range(address, address + len(data))), data, strict=True):
            if not runs or at != runs[-1][0] + len(runs[-1][1]):
                runs.append((at, bytearray()))
            runs[-1][1].append(byte)
        return max(self.write(at, bytes(run)) if 64 <= at < INDIRECT_ADDRESSES else NO_ACCESS for at, run in runs)

    def overload(self) -> None:
        self._fail(32)

    def _fail(self, bit: int) -> None:
        self.registers["hardware_error"] |= bit
        if bit & self.registers["shutdown"]:
            self.registers["torque_enable"] = 0

    def _protect(self, dt: float) -> None:
        r = self.registers
        if self.temperature > r["max_temperature"]:
            self._fail(4)
        if not r["min_voltage"] <= 10 * self.voltage <= r["max_voltage"]:
            self._fail(1)
        self._strain = self._strain + dt if abs(self.torque) > 0.9 * self.motor.torque else 0.0
        if self._strain > OVERLOAD_TIME:
            self.overload()
        if r["torque_enable"] and r["watchdog"] > 0 and self.now - self.heard > 0.02 * r["watchdog"]:
            r["watchdog"] = -1
            self._aim_here()
            if r["mode"] in (MULTI_TURN, CURRENT_POSITION) and not self.lenient:  # as reported of old firmware
                self._target += r["homing_offset"]

    def _follow_profile(self, goal: int, dt: float) -> None:
        r = self.registers
        gap, top = goal - self._target, r["profile_velocity"] * SPEED_UNIT / TICK
        if top and r["drive_mode"] & 4:  # the profile is a time in ms
            top = self._pace = max(self._pace, abs(gap) / (0.001 * r["profile_velocity"])) if gap else 0.0
        elif top and (rate := r["profile_acceleration"] * 214.577 * 4096 / 3600):
            top = self._pace = min(top, self._pace + rate * dt, (2 * rate * abs(gap)) ** 0.5)
        self._target += min(max(gap, -top * dt), top * dt) if top else gap

    def step(self, dt: float) -> tuple[float, float]:
        self._protect(dt)
        r, motor, sign = self.registers, self.motor, self._direction()
        mode, tripped, goal = r["mode"], r["watchdog"] < 0, self.lagging(r["goal_position"])
        if not r["torque_enable"] or (tripped and mode in (CURRENT, PWM)):
            self.duty = 0.0
            return 0.0, 0.0
        if mode in (CURRENT, PWM):
            output = r["goal_current" if mode == CURRENT else "goal_pwm"]
        elif mode == VELOCITY:
            error = (0 if tripped else r["goal_velocity"]) - sign * self.speed / SPEED_UNIT
            self._integral = min(max(self._integral + r["velocity_i"] / 65536 * error * 1000 * dt, -885), 885)
            output = r["velocity_p"] / 128 * error + self._integral
        else:
            if not tripped:
                self._follow_profile(goal, dt)
            error = round(self._target) - self._position()
            self._integral = min(max(self._integral + r["i"] / 65536 * error * 1000 * dt, -885), 885)
            change, self._error = (error - self._error) / (1000 * dt), error
            output = r["p"] * motor.duty_gain * FULL_PWM * TICK * error + r["d"] / 16 * change + self._integral
        most = abs(r["goal_pwm"]) / FULL_PWM
        if mode not in (CURRENT, CURRENT_POSITION):
            return self.drive(sign * min(max(output / FULL_PWM, -most), most))
        output *= self._current_gain if mode == CURRENT_POSITION else 1.0
        amps = sign * min(max(output, -abs(r["goal_current"])), abs(r["goal_current"])) * motor.amps
        duty = (amps * motor.resistance + motor.ke * self.speed) / self.voltage
        torque, damping = self.drive(min(max(duty, -most), most))
        return torque, damping if abs(duty) > most else 0.0


class EmulatedDynamixel(ServoChain):
    """Protocol 2.0, but for Factory Reset, Clear and Backup."""

    actuator, full_status_level, nothing_registered = DynamixelServo, 2, BAD_INSTRUCTION

    def status(self, id: int, error: int, data: bytes) -> bytes:
        return DynamixelFraming.pack(id, STATUS, error.to_bytes() + data)

    def ping(self, servo: Servo) -> bytes:
        return struct.pack("<HB", servo.registers["model"], servo.registers["firmware"])

    def requests(self, data: bytes) -> list[Packet]:
        packets = super().requests(data)
        return [(raw[4], DAMAGED, b"") for raw in self.framing.damaged] + packets

    def answer(self, request: Packet) -> list[Reply]:
        for servo in self.listeners(BROADCAST if self.actuators[0].lenient else request[0]):
            servo.heard = servo.now
        return super().answer(request)

    def other(self, servos: list[Servo], request: Packet) -> list[Reply]:
        id, instruction, parameters = request
        if id != BROADCAST:
            error = {REBOOT: 0, DAMAGED: BAD_CRC}.get(instruction, BAD_INSTRUCTION)
            replies = self.in_turn((servo, error, b"") for servo in servos)
            for servo in servos if instruction == REBOOT else ():
                servo.reboot()
            return replies
        if instruction == FAST_SYNC_READ and len(parameters) > 4:
            address, size = struct.unpack_from("<HH", parameters)
            return self._fast([(each, address, size) for each in parameters[4:]])
        if instruction in (BULK_READ, FAST_BULK_READ) and len(parameters) % 5 == 0:
            spans = list(struct.iter_unpack("<BHH", parameters))
            return self.in_turn(self.grouped(spans)) if instruction == BULK_READ else self._fast(spans)
        while instruction == BULK_WRITE and len(parameters) > 5:
            each, address, size = struct.unpack_from("<BHH", parameters)
            for servo in self.listeners(each):
                servo.write(address, parameters[5 : 5 + size])
            parameters = parameters[5 + size :]
        return []

    def _fast(self, spans: list[tuple[int, int, int]]) -> list[Reply]:
        """Each servo adds its part to one packet, which stops short at the first that cannot."""
        length = 1 + sum(size + 4 for _, _, size in spans)
        packet = DynamixelFraming.header + struct.pack("<BHB", BROADCAST, length & 0xFFFF, STATUS)
        statuses: list[Status] = self.grouped(spans)
        for servo, error, data in statuses:
            if error or not dynamixel.has_fast_read(servo.motor.name, servo.registers["firmware"]):
                break
            packet += bytes((error | servo.flags(), servo.registers["id"])) + data
            packet += dynamixel.crc(packet)
        if len(packet) == 8:
            return []
        return [(2e-6 * statuses[0][0].registers["return_delay"] + self.wire_time(len(packet)), packet)]
