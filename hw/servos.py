"""What Dynamixel and Feetech servos share: a register table, and packets on a half-duplex line."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from armloop.common.errors import Fault
from armloop.dynamics.servo_motors import TICK
from armloop.dynamics.servo_motors import ServoMotor as ServoMotor
from armloop.hw.bus import PATIENCE, TRIES, Bus, Device, Goal, Sample
from armloop.hw.transport.port import Link, arrivals

PING, READ, WRITE, REG_WRITE, ACTION, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x04, 0x05, 0x82, 0x83
BROADCAST = 0xFE
RETURN_DELAY_UNIT = 2e-6  # s

Packet = tuple[int, int, bytes]
"""Id, instruction (or, in a Feetech reply, the error byte), parameters."""


class Register(NamedTuple):
    """A little-endian number: two's complement if `signed`, sign and magnitude if it has a `sign_bit`."""

    address: int
    size: int
    signed: bool = False
    sign_bit: int = 0
    writable: bool = True

    def encode(self, value: int) -> bytes:
        if self.sign_bit and value < 0:
            value = -value | 1 << self.sign_bit
        return value.to_bytes(self.size, "little", signed=self.signed)

    def decode(self, memory: bytes | bytearray) -> int:
        """Return this register's value in a copy of the whole table."""
        value = int.from_bytes(memory[self.address : self.address + self.size], "little", signed=self.signed)
        bit = 1 << self.sign_bit
        return -(value & bit - 1) if self.sign_bit and value & bit else value


class Framing(ABC):
    """Builds packets, and finds the intact ones in a stream that may be split, damaged or full of noise.

    Attributes:
        preamble: Bytes from the start of a packet to the end of its length field.
        overhead: Bytes in a reply besides its data.
        span: An address and a length, as instructions carry them.
    """

    header: ClassVar[bytes]
    preamble: ClassVar[int]
    overhead: ClassVar[int]
    span: ClassVar[struct.Struct]

    def __init__(self) -> None:
        self._buffer = b""
        self.damaged: list[bytes] = []  # the packets in the last `feed` that failed their check

    @staticmethod
    @abstractmethod
    def pack(id: int, instruction: int, parameters: bytes = b"") -> bytes: ...

    @staticmethod
    @abstractmethod
    def size(stream: bytes, start: int) -> int:
        """Return the size that the packet at `start` claims, or 0 if none can start like that."""

    @staticmethod
    @abstractmethod
    def unpack(raw: bytes) -> Packet | None:
        """Return the content, or None if the check fails."""

    def feed(self, data: bytes) -> list[Packet]:
        """Return the packets that `data` completes."""
        stream, packets, header = self._buffer + data, [], self.header
        self.damaged = []
        unfinished, done, end = -1, 0, len(stream)
        start = stream.find(header)
        while start >= 0:
            size = self.size(stream, start) if start + self.preamble <= end else self.preamble
            if start + size > end:  # look past it, since a damaged length must not hide what follows
                unfinished = start if unfinished < 0 else unfinished
            elif size and (packet := self.unpack(stream[start : start + size])):
                packets.append(packet)
                unfinished, done = -1, start + size
                start = stream.find(header, done)
                continue
            elif size:
                self.damaged.append(stream[start : start + size])
            start = stream.find(header, start + 1)
        self._buffer = stream[unfinished if unfinished >= 0 else max(done, end - len(header) + 1) :]
        return packets


class ServoBus(Bus):
    """A bus of servos with a register table.

    Replies carry no sequence number, so their length stands in for one. After a read that went unanswered,
    the next asks for one byte more, and a late reply cannot pass for the answer to it. Outside the loop every
    read is of one whole run of the table, so that no reply can be taken for another register's.

    Attributes:
        window: The address and length of what `read` needs.
        baud_codes: The value of the baud register for each rate.
    """

    framing: ClassVar[type[Framing]]
    registers: ClassVar[Mapping[str, Register]]
    window: ClassVar[tuple[int, int]]
    baud_codes: ClassVar[Mapping[int, int]]

    def __init__(self, link: Link, baud: int) -> None:
        super().__init__(link, baud)
        self._stream = self.framing()
        self._table_size = max(r.address + r.size for r in self.registers.values())
        self._tables: dict[int, dict[str, int]] = {}  # each device's registers, as last inspected
        self._return_delays = 0.0  # s for which the servos, all together, wait before they answer
        self._extra = 0  # further bytes that the next read asks for
        self._order = b""
        self._layouts: dict[str, tuple[bytes, struct.Struct, list[int]]] = {}
        self._index: dict[int, int] = {}
        self._requests: dict[tuple[int, bytes], bytes] = {}

    @abstractmethod
    def sample(self, index: int, error: int, data: bytes, start: int) -> Sample | None:
        """Decode the window, which begins at `data[start]`. None if it cannot be true."""

    def replies(self, packets: list[Packet]) -> list[Packet]:
        """Return the id, error byte and data of each reply among `packets`."""
        return packets

    def read_instruction(self, recovering: bool) -> int:
        return SYNC_READ

    def runs(self, id: int) -> Sequence[tuple[int, int]]:
        """Return the address and length of each part of a servo's table that is read at once.

        Parts that follow each other differ in length.
        """
        return [(0, self._table_size)]

    def refusal(self, error: int) -> str:
        """Describe the error byte of a write that did not take."""
        return ""

    def connect(self, devices: Sequence[Device]) -> None:
        self._order = bytes(device.id for device in devices)
        self._layouts.clear()
        self._index = {device.id: index for index, device in enumerate(devices)}
        super().connect(devices)

    def discover(self, ids: Sequence[int]) -> list[int]:
        heard = set()
        for id in ids:
            self.link.send(self.framing.pack(id, READ, self.framing.span.pack(0, 1)))
            for data in self.arrivals(260 / self.baud + (PATIENCE if id == ids[-1] else 0.001)):  # 26 bytes in all
                heard |= {who for who, _, body in self.replies(self._stream.feed(data)) if len(body) == 1}
        return sorted(heard.intersection(ids))

    def _ask(self, id: int, instruction: int, parameters: bytes, size: int) -> tuple[int, bytes] | None:
        request = self.framing.pack(id, instruction, parameters)
        self.link.send(request)
        for data in self.arrivals(PATIENCE + 10 * (len(request) + size + self.framing.overhead) / self.baud):
            for who, error, body in self.replies(self._stream.feed(data)):
                if who == id and len(body) == size:
                    return error, body
        return None

    def table(self, id: int, *names: str) -> dict[str, int] | None:
        """Return a servo's registers by name, or at least those with these `names`, and its error byte as `error`."""
        table: dict[str, int] = {}
        for address, size in self.runs(id):
            inside = {name: r for name, r in self.registers.items() if address <= r.address < address + size}
            if names and inside.keys().isdisjoint(names):
                continue
            replies = (self._ask(id, READ, self.framing.span.pack(address, size), size) for _ in range(TRIES))
            if (reply := next(filter(None, replies), None)) is None:
                return None
            table |= {name: r.decode(bytes(address) + reply[1]) for name, r in inside.items()} | {"error": reply[0]}
        return table

    def fetch(self, device: Device, *names: str) -> dict[str, int]:
        """Return the `table` of a device that must be there."""
        if (table := self.table(device.id, *names)) is None:
            raise self.no_answer(device)
        return table

    def inspect_table(self, device: Device, *names: str) -> dict[str, int]:
        """Begin `inspect`: fill in what both makers keep under the same names, and return the registers.

        With `names`, the others may be as they were last found.
        """
        table = self._tables[device.id] = self._tables.get(device.id, {}) | self.fetch(device, *names)
        self._return_delays = RETURN_DELAY_UNIT * sum(each["return_delay"] for each in self._tables.values())
        device.enabled, device.max_temperature = bool(table["torque_enable"]), table["max_temperature"]
        device.voltage, device.max_voltage = table["voltage"] / 10, table["max_voltage"] / 10
        return table

    def put(self, id: int, name: str, value: int) -> int:
        """Write a register once. Return the reply's error byte, or 0 if none came."""
        register = self.registers[name]
        address = register.address.to_bytes(self.framing.span.size // 2, "little")
        reply = self._ask(id, WRITE, address + register.encode(value), 0)
        return reply[0] if reply else 0

    def store(self, device: Device, **values: int) -> None:
        """Write, in order, the registers that differ, confirming each by reading it back."""
        table, written = self.fetch(device, *values), False
        for name, value in values.items():
            error = tries = 0
            if written:  # which may have changed this one too
                table = self.fetch(device, name)
            while table[name] != value:
                if tries == TRIES:
                    raise Fault(
                        f"{device} did not take {name} = {value}{self.refusal(error)}; it reads {table[name]}. "
                        "Support the arm, switch its power off and on, and try again."
                    )
                error, tries = self.put(device.id, name, value), tries + 1
                table, written = self.fetch(device, name), True

    def write(self, goals: Sequence[Goal]) -> None:
        self.write_all("goal_position", [round(goal[0] / TICK) for goal in goals])

    def write_all(self, name: str, values: Sequence[int]) -> None:
        """Write one register of every device in one packet. Nothing answers. Sign bits are not applied."""
        if name not in self._layouts:
            register = self.registers[name]
            each = "B" + {1: "b", 2: "h", 4: "i"}[register.size]
            fields = [field for device in self.devices for field in (device.id, 0)]
            span = self.framing.span.pack(register.address, register.size)
            self._layouts[name] = span, struct.Struct("<" + each * len(self.devices)), fields
        span, layout, fields = self._layouts[name]
        fields[1::2] = values
        self.link.send(self.framing.pack(BROADCAST, SYNC_WRITE, span + layout.pack(*fields)))

    def read(self) -> list[Sample | None]:
        extra, order = self._extra, self._order
        size = self.window[1] + extra
        if (request := self._requests.get((extra, order))) is None:
            span = self.framing.span.pack(self.window[0] - extra, size)
            request = self.framing.pack(BROADCAST, self.read_instruction(extra > 0), span + order)
            self._requests[extra, order] = request
        self.link.send(request)
        samples: list[Sample | None] = [None] * len(order)
        heard = finished = False
        for data in arrivals(self.link, self.reply_time()):
            for id, error, body in self.replies(self._stream.feed(data)):
                if len(body) == size and (index := self._index.get(id)) is not None:
                    samples[index] = self.sample(index, error, body, extra)
                    heard, finished = True, finished or id == order[-1]
            if finished:
                break
        self.note_reply(heard)
        # Replies come in order: once the last servo has answered this request, no earlier one is under way.
        self._extra = 0 if finished else extra % 15 + 1  # so a reply would have to be 15 reads late to be mistaken
        if heard and not finished:
            self._move_last(next(id for id in order if samples[self._index[id]] is None))
        elif not heard and extra > 1:
            self._move_last(order[0])
        return samples

    def _move_last(self, id: int) -> None:
        """Each servo waits for the one before it, so one that may have fallen silent goes to the end."""
        self._order = self._order.replace(id.to_bytes(), b"") + id.to_bytes()

    def disable(self, device: Device) -> None:
        self.store(device, torque_enable=0)
        device.enabled = False

    def assign(self, id: int, new_id: int, baud: int) -> None:
        device = Device("The servo", id, next(iter(self.motors.values())), self.kinds[0])
        self.store(device, return_delay=0)
        for _ in range(TRIES if new_id != id else 0):
            self.put(id, "id", new_id)
            if self.table(new_id, "id"):
                break
        device.id, old_baud = new_id, self.baud
        for _ in range(TRIES if baud != old_baud else 0):
            self.link.set_baud(old_baud)
            self.put(new_id, "baud", self.baud_codes[baud])
            self.link.set_baud(baud)
            if self.table(new_id, "id"):
                break
        self.baud = baud
        self.fetch(device, "id")
