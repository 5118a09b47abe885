"""What emulated Dynamixel and Feetech servos share: the register table and the common instructions."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from armloop.common.errors import InputError, unknown
from armloop.dynamics.servo_motors import ServoMotor
from armloop.hw.emulator.device import Actuator, Chain, Reply
from armloop.hw.emulator.saturation import saturated
from armloop.hw.servos import ACTION, BROADCAST, PING, READ, REG_WRITE, SYNC_READ, SYNC_WRITE, WRITE, Packet, ServoBus

Status = tuple["Servo", int, bytes]
"""Who answers, with which error byte and data."""


class Servo(Actuator):
    """A servo whose registers are kept by name, and turned into bytes when they are read."""

    driver: ClassVar[type[ServoBus]]
    motor: ServoMotor
    registered: tuple[int, bytes] | None = None
    duty = 0.0
    heard = 0.0  # when it last had a packet

    @property
    def enabled(self) -> bool:
        return bool(self.registers["torque_enable"])

    @abstractmethod
    def factory_settings(self) -> dict[str, int]:
        """Return the EEPROM registers that are not 0 in a new servo."""

    @abstractmethod
    def measure(self) -> None:
        """Bring the read-only registers up to date."""

    @abstractmethod
    def write(self, address: int, data: bytes) -> int:
        """Act on a write, and return the error number."""

    @abstractmethod
    def flags(self) -> int:
        """Return the bits that every reply's error byte carries."""

    def install(self, id: int | None, baud: int, registers: Mapping[str, float]) -> None:
        table = self.driver.registers
        given = {name: int(value) for name, value in registers.items()}
        for name, value in given.items():
            if name not in table:
                raise unknown("register", name, table)
            try:
                table[name].encode(value)
            except OverflowError:
                raise InputError(f"The register {name} cannot hold {value}.") from None
        self.registers = dict.fromkeys(table, 0) | self.factory_settings()
        if id is not None:
            self.registers |= {"id": id, "baud": self.driver.baud_codes[baud], "return_delay": 0}
        self.registers |= given
        self.kept = dict(self.registers)
        self.restart()
        self.registers |= given

    def read(self, address: int, size: int) -> bytes:
        """Return bytes of the table; where there is no register, zeros."""
        self.measure()
        memory, end = bytearray(max(256, address + size)), address + size
        for name, register in self.driver.registers.items():
            if address - register.size < register.address < end:
                memory[register.address : register.address + register.size] = register.encode(self.registers[name])
        return bytes(memory[address:end])

    def reply(self, address: int, size: int) -> Status:
        """Answer a read."""
        return self, 0, self.read(address, min(size, 250))

    def written(self, address: int, data: bytes) -> dict[str, int]:
        """Return the registers that a write touches, with the values that it would give them."""
        end, values = address + len(data), {}
        for name, register in self.driver.registers.items():
            if address - register.size < register.address < end:
                memory = bytearray(register.address) + register.encode(self.registers[name])
                memory[address:end] = data
                values[name] = register.decode(memory)
        return values

    def drive(self, duty: float) -> tuple[float, float]:
        """Return the torque and damping at this duty."""
        self.duty = duty
        motor, volts, speed = self.motor, self.voltage, self.speed
        peak = motor.torque * volts / motor.volts
        return saturated(motor, peak, volts, speed, motor.output(duty, volts, speed), motor.damping)


class ServoChain(Chain):
    """Servos on a half-duplex line. Each hears only at its own baud rate."""

    actuator: ClassVar[type[Servo]]
    actuators: Sequence[Servo]
    full_status_level: ClassVar[int]  # the `status_level` from which writes are answered too
    nothing_registered: ClassVar[int] = 0  # the error for an ACTION without a REG_WRITE

    def __init__(self, actuators: Sequence[Servo], baud: int) -> None:
        super().__init__(actuators, baud)
        self.framing = self.actuator.driver.framing()

    def status(self, id: int, error: int, data: bytes) -> bytes:
        """Return a reply packet."""
        return self.framing.pack(id, error, data)

    def ping(self, servo: Servo) -> bytes:
        """Return the data in the reply to a ping."""
        return b""

    def other(self, servos: list[Servo], request: Packet) -> list[Reply]:
        """Act on an instruction that only this family has."""
        return []

    def requests(self, data: bytes) -> list[Packet]:
        return self.framing.feed(data)

    def duration(self, request: Packet) -> float:
        return self.wire_time(self.framing.preamble + 3 + len(request[2]))

    def wire_time(self, size: int) -> float:
        return 10 * size / (self.baud or self.usual_baud)

    def listeners(self, id: int) -> list[Servo]:
        """Return the servos that take a packet for `id` as theirs."""
        code = self.actuator.driver.baud_codes.get(self.baud or 0)
        return [
            servo
            for servo in self.actuators
            if id in (servo.registers["id"], BROADCAST)
            and servo.awake
            and (self.baud is None or servo.registers["baud"] == code)
        ]

    def in_turn(self, statuses: Iterable[Status], id: int | None = None) -> list[Reply]:
        """Return replies one after another. Servos that share an id garble each other."""
        replies: list[Reply] = []
        time, last = 0.0, None
        for servo, error, data in statuses:
            who = servo.registers["id"] if id is None else id
            packet = self.status(who, error | servo.flags(), data)
            if who == last:
                replies[-1] = time, packet[:-1] + bytes([packet[-1] ^ 0x5A])
                continue
            time, last = time + 2e-6 * servo.registers["return_delay"] + self.wire_time(len(packet)), who
            replies.append((time, packet))
        return replies

    def grouped(self, spans: Iterable[tuple[int, int, int]]) -> list[Status]:
        """Read an address and a length from each id. A silent servo may silence those after it."""
        statuses: list[Status] = []
        for id, address, size in spans:
            servos = self.listeners(id) if id != BROADCAST else []
            if not servos and not self.skips_the_silent():
                break
            statuses += [servo.reply(address, size) for servo in servos]
        return statuses

    def skips_the_silent(self) -> bool:
        return False

    def answer(self, request: Packet) -> list[Reply]:
        id, instruction, parameters = request
        span, servos = self.framing.span, self.listeners(id)
        width = span.size // 2
        if instruction == PING:
            servos.sort(key=lambda servo: servo.registers["id"])
            return self.in_turn((servo, 0, self.ping(servo)) for servo in servos)
        if instruction in (SYNC_READ, SYNC_WRITE) and id == BROADCAST and len(parameters) >= span.size:
            (address, size), rest = span.unpack_from(parameters), parameters[span.size :]
            if instruction == SYNC_READ:
                return self.in_turn(self.grouped((each, address, size) for each in rest))
            for at in range(0, len(rest) - size, size + 1):
                for servo in self.listeners(rest[at]):
                    servo.write(address, rest[at + 1 : at + 1 + size])
            return []
        if instruction == READ and len(parameters) == span.size:
            address, size = span.unpack(parameters)
            level = self.full_status_level - 1
            statuses = [servo.reply(address, size) for servo in servos]
        elif instruction == ACTION or (instruction in (WRITE, REG_WRITE) and len(parameters) > width):
            write = int.from_bytes(parameters[:width], "little"), parameters[width:]
            level = self.full_status_level
            statuses = [(servo, self._write(servo, instruction, write), b"") for servo in servos]
        else:
            return self.other(servos, request)
        return self.in_turn([s for s in statuses if id != BROADCAST and s[0].registers["status_level"] >= level], id)

    def _write(self, servo: Servo, instruction: int, write: tuple[int, bytes]) -> int:
        if instruction == WRITE:
            return servo.write(*write)
        waiting, servo.registered = servo.registered, write if instruction == REG_WRITE else None
        if instruction == ACTION:
            return servo.write(*waiting) if waiting else self.nothing_registered
        return 0
