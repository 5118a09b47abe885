"""Dynamixel X series, Protocol 2.0. Figures are from the ROBOTIS e-Manual."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import cast

from armloop.common.errors import Fault, InputError
from armloop.common.progress import log
from armloop.dynamics.servo_motors import DYNAMIXEL, FULL_PWM, TICK, ServoMotor
from armloop.hw.bus import LOST_TORQUE, PATIENCE, Device, Goal, Identity, Sample, wrong_mode
from armloop.hw.servos import BROADCAST, SYNC_READ, Framing, Packet, Register, ServoBus
from armloop.hw.transport.port import Link

STATUS, FAST_SYNC_READ = 0x55, 0x8A
CURRENT, VELOCITY, POSITION, MULTI_TURN, CURRENT_POSITION, PWM = 0, 1, 3, 4, 5, 16  # operating modes
ALERT, RESTARTED = 0x80, 0x100  # a bit of the error byte, and a code of ours beyond it
WATCHDOG = 25  # × 20 ms: just longer than the stall after which the plant stops the run itself
SPEED_UNIT = 0.229 * math.tau / 60  # rad/s in one count
PROBE = 12  # ticks (1°) by which a goal is moved for a moment, to see what current that draws
HARDWARE_ERRORS = {1: "supply voltage", 4: "overheating", 8: "encoder", 16: "electrical fault", 32: "overload"}

REGISTERS = {
    "model": Register(0, 2, writable=False),
    "firmware": Register(6, 1, writable=False),
    "id": Register(7, 1),
    "baud": Register(8, 1),
    "return_delay": Register(9, 1),
    "drive_mode": Register(10, 1),
    "mode": Register(11, 1),
    "secondary_id": Register(12, 1),
    "protocol": Register(13, 1),
    "homing_offset": Register(20, 4, signed=True),
    "moving_threshold": Register(24, 4),
    "max_temperature": Register(31, 1),
    "max_voltage": Register(32, 2),
    "min_voltage": Register(34, 2),
    "pwm_limit": Register(36, 2),
    "current_limit": Register(38, 2),
    "velocity_limit": Register(44, 4),
    "max_position": Register(48, 4),
    "min_position": Register(52, 4),
    "startup": Register(60, 1),
    "shutdown": Register(63, 1),
    "torque_enable": Register(64, 1),
    "led": Register(65, 1),
    "status_level": Register(68, 1),
    "registered": Register(69, 1, writable=False),
    "hardware_error": Register(70, 1, writable=False),
    "velocity_i": Register(76, 2),
    "velocity_p": Register(78, 2),
    "d": Register(80, 2),
    "i": Register(82, 2),
    "p": Register(84, 2),
    "feedforward_acceleration": Register(88, 2),
    "feedforward_velocity": Register(90, 2),
    "watchdog": Register(98, 1, signed=True),
    "goal_pwm": Register(100, 2, signed=True),
    "goal_current": Register(102, 2, signed=True),
    "goal_velocity": Register(104, 4, signed=True),
    "profile_acceleration": Register(108, 4),
    "profile_velocity": Register(112, 4),
    "goal_position": Register(116, 4, signed=True),
    "tick": Register(120, 2, writable=False),
    "moving": Register(122, 1, writable=False),
    "moving_status": Register(123, 1, writable=False),
    "pwm": Register(124, 2, signed=True, writable=False),
    "current": Register(126, 2, signed=True, writable=False),
    "velocity": Register(128, 4, signed=True, writable=False),
    "position": Register(132, 4, signed=True, writable=False),
    "velocity_trajectory": Register(136, 4, signed=True, writable=False),
    "position_trajectory": Register(140, 4, signed=True, writable=False),
    "voltage": Register(144, 2, writable=False),
    "temperature": Register(146, 1, writable=False),
}
_RAM = [name for name, register in REGISTERS.items() if register.address >= 64]
_WINDOW = struct.Struct("<H4xhii8xHB")  # tick, current, velocity, position, voltage, temperature


_FOLDS = [(step, 15 * step, (1 << 15 * step) - 1) for step in (64, 32, 16, 8, 4, 2, 1)]


def crc(data: bytes) -> bytes:
    """Return the check as it is sent, without a loop over the bytes.

    The polynomial is (x + 1)(x¹⁵ + x + 1). Modulo the second factor, x^(15 k) = x^k + 1 for k a power of two, so
    the message, as one integer, folds onto itself. The first factor only asks that the parity be kept.
    """
    message = rest = int.from_bytes(data) << 16
    for step, width, mask in _FOLDS:
        while high := rest >> width:
            rest = rest & mask ^ high ^ high << step
    return (rest ^ 0x8003 * ((message ^ rest).bit_count() & 1)).to_bytes(2, "little")


def has_fast_read(motor: str, firmware: int) -> bool:
    """Return whether this firmware knows Fast Sync Read."""
    return firmware >= (46 if "330" in motor else 45)


def torque_unit(motor: ServoMotor) -> float:
    """Return the N m in one count of Present Current, which without a current sensor is a share of the stall torque."""
    return motor.amps * motor.kt or motor.torque / 1000


def _crosses_wrap(low: float, high: float) -> bool:
    return (low / TICK + 12) // 4096 != (high / TICK - 12) // 4096  # 12 ticks (1°) past it are given up instead


def _ignored(offset: int) -> int:
    """Return the part of a homing offset that position mode ignores, and the other modes apply."""
    return offset if abs(offset) > 1024 else 0


def _runs(current_sensor: bool, startup: bool) -> list[tuple[int, int]]:
    """Return the parts of the table that have no undefined address. A servo need not answer a read across one."""
    limits, goals = ((31, 9), [(100, 47)]) if current_sensor else ((31, 7), [(100, 2), (104, 43)])
    return [(0, 14), (20, 4), limits, (44, 12), *[(60, 1)] * startup, (63, 3), (69, 2), (76, 10), (98, 1), *goals]


class DynamixelFraming(Framing):
    """`FF FF FD 00`, id, length, instruction, parameters, CRC."""

    header, preamble, overhead, span = b"\xff\xff\xfd\x00", 7, 11, struct.Struct("<HH")

    @staticmethod
    def pack(id: int, instruction: int, parameters: bytes = b"") -> bytes:
        body = (instruction.to_bytes() + parameters).replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
        raw = DynamixelFraming.header + struct.pack("<BH", id, len(body) + 2) + body
        return raw + crc(raw)

    @staticmethod
    def size(stream: bytes, start: int) -> int:
        length = stream[start + 5] | stream[start + 6] << 8
        return length + 7 if 3 <= length <= 2048 else 0

    @staticmethod
    def unpack(raw: bytes) -> Packet | None:
        if crc(raw[:-2]) != raw[-2:]:
            return None
        if raw[4] == BROADCAST and raw[7] == STATUS:  # the reply to a fast read is never stuffed
            return BROADCAST, STATUS, raw[8:-2]
        return raw[4], raw[7], raw[7:-2].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd")[1:]


class Dynamixel(ServoBus):
    """Position mode, or for torque the current-limited position mode.

    In that mode the servo is a spring of known stiffness, and the plant asks for a torque by stretching it.
    The current limit stays at its maximum, so the servo can hold the arm whenever the host falls silent.

    Homing offsets and position limits are never changed, since LeRobot's calibration is in them. Angles count as in
    position mode, whatever the mode is.
    """

    family = "dynamixel"
    baud_codes = {1_000_000: 3, 57_600: 1, 4_000_000: 6, 3_000_000: 5, 2_000_000: 4, 115_200: 2, 9_600: 0}  # noqa: RUF012
    bauds = tuple(baud_codes)
    kinds = ("position", "torque")
    ids = range(253)
    motors = {motor.name: motor for motor in DYNAMIXEL}  # noqa: RUF012
    framing, registers, window = DynamixelFraming, REGISTERS, (120, _WINDOW.size)

    def __init__(self, link: Link, baud: int) -> None:
        super().__init__(link, baud)
        self._fast = False
        self._clocks: dict[int, tuple[int, float]] = {}  # each servo's last tick, and our time then
        self._torque_units: dict[int, float] = {}
        self._runs: dict[int, list[tuple[int, int]]] = {}
        self._surplus: dict[int, int] = {}  # ticks by which each servo counts more than it would in position mode
        self._current_gains: dict[int, float] = {}  # what P is worth in current mode, measured, over the manual's

    def runs(self, id: int) -> Sequence[tuple[int, int]]:
        return self._runs.get(id) or _runs(False, False)

    @staticmethod
    def shift(settings: Mapping[str, int]) -> float:
        return (settings["homing_offset"] - _ignored(settings["homing_offset"])) * TICK

    def connect(self, devices: Sequence[Device]) -> None:
        super().connect(devices)
        self._fast = all(has_fast_read(device.motor.name, int(device.firmware)) for device in devices)

    def identify(self, id: int) -> Identity | None:
        if (table := self.table(id, "model", "firmware")) is None:
            return None
        name = self.model_name(table["model"])
        if motor := self.motors.get(name):  # `startup` came with the fast read
            self._runs[id] = _runs(bool(motor.amps), has_fast_read(name, table["firmware"]))
        return Identity(id, name, str(table["firmware"]))

    def inspect(self, device: Device) -> None:
        locked = device.enabled and device.id in self._tables  # the EEPROM cannot change while torque is on
        table = self.inspect_table(device, *_RAM if locked else ())
        self._clocks.pop(device.id, None)
        motor, mode, volts = cast(ServoMotor, device.motor), table["mode"], table["voltage"] / 10
        self._torque_units[device.id] = torque_unit(motor)
        device.settings = {"homing_offset": table["homing_offset"], "reversed": table["drive_mode"] & 1}
        device.wraps = mode == POSITION
        ignored = _ignored(table["homing_offset"])
        surplus = self._surplus[device.id] = 0 if device.wraps else ignored
        device.angle = self._angle(device, table["position"])
        stored = table["min_position"], table["max_position"]
        low, high = stored if device.wraps else (-1048575 - surplus, 1048575 - surplus)
        device.travel = low * TICK, high * TICK
        device.swept = None if stored == (0, 4095) else ((stored[0] - ignored) * TICK, (stored[1] - ignored) * TICK)
        device.strength = motor.output(table["pwm_limit"] / FULL_PWM, volts, 0)
        if mode == CURRENT_POSITION:
            device.strength = min(device.strength, table.get("current_limit", 0) * torque_unit(motor))
            device.kp = table["p"] * motor.duty_gain * FULL_PWM * motor.amps * motor.kt
            device.kp *= self._current_gains.get(device.id, 1.0)
        else:
            device.kp = motor.output(table["p"] * motor.duty_gain, volts, 0)
        target = table["position_trajectory" if table["watchdog"] < 0 else "goal_position"]
        device.effort = device.kp * (target - table["position"]) * TICK
        device.gentle = 0.2 * motor.torque  # a rule of thumb for continuous torque
        device.problem = self._problem(table)

    def _problem(self, table: dict[str, int]) -> str | None:
        if not table["min_voltage"] <= table["voltage"] <= table["max_voltage"]:
            volts = (table[name] / 10 for name in ("voltage", "min_voltage", "max_voltage"))
            return "has a supply of {} V, and needs {} to {} V. Use the right power supply.".format(*volts)
        if causes := [cause for bit, cause in HARDWARE_ERRORS.items() if table["hardware_error"] & bit]:
            return (
                f"reports {' and '.join(causes)} at {table['temperature']} °C"
                f"{'' if table['torque_enable'] else ', and has turned its torque off'}. "
                "Support the arm, remove the cause, and switch its power off and on."
            )
        return None

    def _angle(self, device: Device, ticks: int) -> float:
        """In position mode the count folds into one turn when torque comes on, so it is folded throughout."""
        if device.wraps:
            offset = device.settings["homing_offset"]
            offset -= _ignored(offset)
            ticks = (ticks - offset) % 4096 + offset
        return (ticks - self._surplus[device.id]) * TICK

    def prepare(self, device: Device, low: float, high: float) -> None:
        table = self._tables[device.id]
        mode, shift = table["mode"], self.shift(device.settings)
        if device.kind == "torque":
            if not cast(ServoMotor, device.motor).amps:
                raise InputError(
                    f"{device} is an {device.motor.name}, which has no current sensor. Use `actuators: position`."
                )
            mode = CURRENT_POSITION
        elif mode == CURRENT_POSITION and device.grips and device.enabled:
            pass  # as LeRobot drives a gripper; a change of mode would drop what it holds
        elif mode == MULTI_TURN or (mode != POSITION and table["homing_offset"]):
            mode = MULTI_TURN  # its limits were measured with an offset that position mode may ignore
        else:
            mode = MULTI_TURN if _crosses_wrap(low, high) or _crosses_wrap(low - shift, high - shift) else POSITION
        needed = {"mode": mode}
        if mode != POSITION:  # a restart loses the turns, so the next goal must not find torque on or turn it on
            needed |= {name: table[name] & ~bit for name, bit in (("drive_mode", 8), ("startup", 1)) if name in table}
        if not device.enabled:
            self.store(device, **needed, return_delay=0)
        elif wrong := next((name for name, value in needed.items() if table[name] != value), None):
            raise wrong_mode(device, f"{wrong} {table[wrong]}", f"{wrong} {needed[wrong]}")
        self.inspect(device)
        if not device.kp:
            raise Fault(f"{device} has a position gain of 0 and cannot hold. Switch its power off and on.")

    def enable(self, device: Device, goal: Goal) -> None:
        table, ticks = self._tables[device.id], round(goal.angle / TICK) + self._surplus[device.id]
        # The goal goes first, because drive mode bit 3 makes any goal register turn torque on.
        settings = {"watchdog": 0, "goal_position": ticks, "goal_pwm": table["pwm_limit"], "i": 0, "d": 0}
        # The model has no D, which would kick at each new goal. Back-EMF damps the joint, except in current mode.
        in_current_mode = table["mode"] == CURRENT_POSITION
        if in_current_mode:  # there D is kept to 4 ms of P, so that the spring stays a spring
            settings |= {"goal_current": table["current_limit"], "d": table["p"] // 2}
        self.store(device, **settings, profile_acceleration=0, profile_velocity=0, torque_enable=1)
        device.enabled = True
        if in_current_mode and device.id not in self._current_gains:
            self.store(device, d=0)
            gain = self._current_gains[device.id] = self._measure_gain(device, ticks)
            device.kp, device.effort = gain * device.kp, gain * device.effort
            self.store(device, goal_position=ticks, d=settings["d"])
        self.store(device, goal_position=ticks)

    def _measure_gain(self, device: Device, ticks: int) -> float:
        """Return the current that a position error draws, over what the manual's scale for P in position mode gives.

        The manual has no scale for current mode. The goal goes either way for too short a time to move the joint far.
        """
        errors, currents = [], []
        for goal in ticks + PROBE, ticks - PROBE:
            deadline, seen = self.link.now() + PATIENCE, 0
            self.store(device, goal_position=goal)
            while seen < 2 and self.link.now() < deadline:  # by the second sight of the goal, the current has risen
                table = self.fetch(device, "position")
                seen += table["position_trajectory"] == goal
            errors.append(table["position_trajectory"] - table["position"])
            currents.append(table["current"] * self._torque_units[device.id])
        stretch = errors[0] - errors[1]
        gain = (currents[0] - currents[1]) / (stretch * TICK * device.kp) if stretch > PROBE / 2 else math.nan
        if not 0.1 < gain < 10:
            log.warning(f"The stiffness of {device} could not be measured. Run `armloop check` before you rely on it.")
        return gain if 0.1 < gain < 0.85 or 1.15 < gain < 10 else 1.0  # less than that is the measurement's own error

    def disable(self, device: Device) -> None:
        super().disable(device)
        self.store(device, watchdog=0)  # one that has tripped would refuse the next program's goals

    def write(self, goals: Sequence[Goal]) -> None:
        pairs = zip(goals, self.devices, strict=True)
        self.write_all("goal_position", [round(goal[0] / TICK) + self._surplus[each.id] for goal, each in pairs])

    def watch(self, on: bool) -> None:
        # A trip in a multi-turn mode is reported to set a servo with a homing offset turning. Those hold their goal.
        safe = [device.wraps or not device.settings["homing_offset"] for device in self.devices]
        for _ in range(2):  # nothing acknowledges it
            self.write_all("watchdog", [WATCHDOG * (on and each) for each in safe])

    def read_instruction(self, recovering: bool) -> int:
        # One silent servo spoils the whole of a fast reply.
        return FAST_SYNC_READ if self._fast and not recovering else SYNC_READ

    def replies(self, packets: list[Packet]) -> list[Packet]:
        replies, stride = [], _WINDOW.size + 4
        for id, instruction, body in packets:
            if instruction != STATUS or not body:
                continue
            if id != BROADCAST:
                replies.append((id, body[0], body[1:]))
            elif (len(body) + 2) % stride == 0:
                starts = range(0, len(body), stride)
                replies += [(body[at + 1], body[at], body[at + 2 : at + stride - 2]) for at in starts]
        return replies

    def sample(self, index: int, error: int, data: bytes, start: int) -> Sample | None:
        if error & ~ALERT:
            return None
        tick, current, velocity, position, voltage, temperature = _WINDOW.unpack_from(data, start)
        device, now = self.devices[index], self.link.now()
        last_tick, then = self._clocks.get(device.id, (tick, now))
        if (tick - last_tick) % 32768 > 1100 * (now - then) + 500:  # ms, with 10% and 0.5 s to spare: it has restarted
            error |= RESTARTED
        else:
            self._clocks[device.id] = tick, now
        torque = current * self._torque_units[device.id]
        return self._angle(device, position), velocity * SPEED_UNIT, torque, temperature, voltage / 10, error

    def explain(self, device: Device, code: int) -> str:
        if code & RESTARTED:
            return LOST_TORQUE
        return (
            self._problem(self._tables[device.id] | self.fetch(device, "hardware_error", "torque_enable", "voltage"))
            or "raised its alert flag. Switch its power off and on."
        )

    def refusal(self, error: int) -> str:
        causes = {4: "out of range", 6: "beyond a limit", 7: "access denied"}
        return f" (error {error & 0x7F}: {causes.get(error & 0x7F, 'refused')})" if error & 0x7F else ""

    def cycle_time(self) -> float:
        count = len(self.devices)
        replies = 8 + count * (_WINDOW.size + 4) if self._fast else count * (_WINDOW.size + 11)
        return 10 * (28 + 6 * count + replies) / self.baud + self._return_delays / (count if self._fast else 1)
