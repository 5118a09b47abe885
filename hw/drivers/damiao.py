"""Damiao drives in MIT mode, on a CAN bus. Figures are from Damiao's manuals and OpenArm's driver."""

import itertools
import statistics
import struct
from collections.abc import Sequence
from typing import NamedTuple

from armloop.common.errors import Fault
from armloop.common.progress import log
from armloop.dynamics.motor import DAMIAO
from armloop.hw.bus import LOST_TORQUE, PATIENCE, TRIES, Bus, Device, Goal, Identity, Sample, wrong_mode
from armloop.hw.transport.can import BURST, CLASSIC_RATE, REPLY_TIME, Frame
from armloop.hw.transport.links import adapters
from armloop.hw.transport.port import Link

ENABLE, DISABLE, SET_ZERO, CLEAR = (b"\xff" * 7 + code.to_bytes() for code in (0xFC, 0xFD, 0xFE, 0xFB))
SETTINGS_ID, READ, WRITE, SAVE, POLL = 0x7FF, 0x33, 0x55, 0xAA, 0xCC
DISABLED, ENABLED, COIL_HOT, TIMED_OUT, OVERLOAD = 0x0, 0x1, 0xC, 0xD, 0xE
FAULTS = {
    0x8: "over-voltage",
    0x9: "under-voltage",
    0xA: "over-current",
    0xB: "overheating of its driver",
    COIL_HOT: "overheating of its coil",
    TIMED_OUT: "a communication timeout",
    OVERLOAD: "overload",
}
MAX_KP, MAX_KD = 500.0, 5.0  # N m/rad and N m s/rad at the largest codes of an MIT frame

REGISTERS = {  # number, and format for `struct`
    "max_temperature": (2, "<f"),
    "master_id": (7, "<I"),
    "id": (8, "<I"),
    "timeout": (9, "<I"),
    "mode": (10, "<I"),
    "firmware": (14, "<I"),
    "gear": (20, "<f"),
    "pmax": (21, "<f"),
    "vmax": (22, "<f"),
    "tmax": (23, "<f"),
    "baud": (35, "<I"),
    "position": (80, "<f"),
}
BAUDS = {  # by their codes, likeliest first. Above 1 Mbit/s they are data rates of CAN FD
    4: 1_000_000, 9: 5_000_000, 5: 2_000_000, 6: 2_500_000, 7: 3_200_000, 8: 4_000_000,
    3: 500_000, 2: 250_000, 0: 125_000,
}  # fmt: skip
BAUD_CODES = {baud: code for code, baud in BAUDS.items()}
TIMEOUT_UNIT = 50e-6  # s


def setting(id: int, operation: int, register: int = 0, value: bytes = bytes(4)) -> Frame:
    """Return the frame for a register operation or a poll."""
    return SETTINGS_ID, struct.pack("<HBB", id, operation, register) + value


def to_code(value: float, low: float, high: float, top: int) -> int:
    """Scale a value onto 0..top. Unclamped, it would wrap round to the opposite sign."""
    return int((min(max(value, low), high) - low) / (high - low) * top)


def from_code(code: int, limit: float, top: int) -> float:
    """Scale 0..top onto -limit..limit."""
    return (2 * code / top - 1) * limit


class Scale(NamedTuple):
    """The position, speed and torque that a drive's largest codes stand for."""

    pmax: float
    vmax: float
    tmax: float

    def command(self, goal: Goal) -> bytes:
        pmax, vmax, tmax = self
        return (
            min(to_code(goal.angle, -pmax, pmax, 65535), 65534) << 48  # all ones could spell a special frame
            | to_code(goal.speed, -vmax, vmax, 4095) << 36
            | to_code(goal.kp, 0, MAX_KP, 4095) << 24
            | to_code(goal.kd, 0, MAX_KD, 4095) << 12
            | to_code(goal.torque, -tmax, tmax, 4095)
        ).to_bytes(8)

    def feedback(self, data: bytes) -> tuple[float, float, float]:
        """Return the angle, speed and torque."""
        bits = int.from_bytes(data[1:6])
        return (
            from_code(bits >> 24, self.pmax, 65535),
            from_code(bits >> 12 & 0xFFF, self.vmax, 4095),
            from_code(bits & 0xFFF, self.tmax, 4095),
        )


def _is_echo(data: bytes) -> bool:
    """Feedback could look like this only from a disabled drive two turns from its zero."""
    return data[0] < 16 and data[1] == 0 and data[2] in (READ, WRITE, SAVE)


class Damiao(Bus):
    """Each command is answered with feedback, so `read` collects the replies to the last `write`.

    Where one is missing or old, `read` polls. A register read goes ahead of the poll as a marker: feedback
    that follows its echo cannot be a late reply to anything earlier. No drive is sent a frame before it has had time
    to answer the last, since it may miss one that follows at once.

    The drives' own timeout is kept off while they hold, because it lets go of the arm. The plant sends only goals
    that are safe to be left with.
    """

    family = "damiao"
    bauds = tuple(BAUD_CODES)
    kinds = ("impedance", "torque", "position")
    ids = range(1, 16)  # feedback has four bits for it
    motors = {motor.name: motor for motor in DAMIAO}  # noqa: RUF012
    max_gains = MAX_KP, MAX_KD

    def __init__(self, link: Link, baud: int) -> None:
        self._scales: dict[int, Scale] = {}
        self._index: dict[tuple[int, int], int] = {}
        self._written: float | None = None  # when the commands went out whose replies are still unread
        self._unsure: set[int] = set()  # devices whose replies may still be under way
        self._marked: set[int] = set()  # those of them that have been sent the marker, and not echoed it yet
        self._marker, self._lockstep = 0, 0.0
        super().__init__(link, baud)

    def tune(self, baud: int) -> None:
        self.baud, self._kinds = baud, itertools.cycle(kinds := adapters(self.link))
        self._can, self._guesses = next(self._kinds)(self.link, baud), len(kinds)

    def _answers(self, ids: Sequence[int], hurry: bool = False) -> list[tuple[int, int]]:
        """Return each answer's id and bit rate. In a `hurry`, do not wait for second drives with the same ids."""
        register, found = REGISTERS["baud"][0], []
        self._can.send([setting(id, READ, register) for id in ids])
        for _, data in self._can.receive(PATIENCE):
            if data[0] in ids and data[1:4] == bytes((0, READ, register)):
                found.append((data[0], BAUDS.get(data[4], 0)))
                if hurry and len(dict(found)) == len(ids):
                    break
        return found

    def _find(self, ids: Sequence[int], tries: int = 1, hurry: bool = False) -> list[tuple[int, int]]:
        """Take the adapter for each kind in turn until a drive answers. All drives hear the classic frames."""
        for _ in range(tries * self._guesses):
            if found := self._answers(ids, hurry):
                return found
            if self._guesses > 1:
                self._can = next(self._kinds)(self.link, self.baud)
        return []

    def connect(self, devices: Sequence[Device]) -> None:
        """The bus's rate is the one that most of the drives are set to, whatever the arm's file says."""
        if found := self._find([device.id for device in devices], TRIES, hurry=True):
            self.baud = statistics.mode(baud for _, baud in found) or self.baud
        super().connect(devices)
        self._can.fd = self.baud > CLASSIC_RATE and not any(device.problem for device in devices)
        self._pace()

    def _pace(self) -> None:
        """Send a tick's frames together, unless the adapter then drops replies, as the first CANable can."""
        ids = [device.id for device in self.devices]

        def ask(window: int) -> tuple[int, float]:
            self._can.window, began = window, self.link.now()
            return len(self._answers(ids, hurry=True)), self.link.now() - began

        if all(ask(BURST)[0] == len(ids) for _ in range(3)):
            return
        singly, seconds = zip(*(ask(1) for _ in range(8)), strict=True)
        if sum(ask(BURST)[0] for _ in range(8)) < 0.85 * sum(singly):  # else it is the line that loses them
            self._can.window, self._lockstep = 1, min(seconds)
            log.info("The adapter drops replies that come close together, so the drives are asked one at a time.")

    def _distrust_replies(self) -> None:
        """Give up on the replies to the last `write`, and take none as fresh until a marker has come back."""
        self._written, self._unsure, self._marked = None, set(range(len(self.devices))), set()

    def _ask(self, id: int, operation: int, register: int, value: bytes = bytes(4)) -> bytes | None:
        self._distrust_replies()
        for _ in range(TRIES):
            self._can.send([setting(id, operation, register, value)])
            for _, data in self._can.receive(PATIENCE):
                if data[:4] == bytes((id, 0, operation, register)):
                    return data[4:]
        return None

    def get(self, device: Device, name: str) -> float:
        """Return a register's value."""
        register, layout = REGISTERS[name]
        if (value := self._ask(device.id, READ, register)) is None:
            raise self.no_answer(device)
        return struct.unpack(layout, value)[0]

    def store(self, device: Device, name: str, value: int) -> None:
        """Write a register if it differs, and confirm it. The value lasts until the power goes."""
        register, layout = REGISTERS[name]
        if self.get(device, name) != value:
            self._ask(device.id, WRITE, register, struct.pack(layout, value))
            if self.get(device, name) != value:
                raise Fault(f"{device} did not take {name} = {value}. Switch its power off and on.")

    def advice(self) -> str:
        return self._can.trouble or super().advice()

    def no_answer(self, who: object) -> Fault:
        fd = " A drive that is set above 1 Mbit/s answers in CAN FD, which needs an adapter that has it, turned on."
        return Fault(f"{super().no_answer(who)}{'' if self._can.trouble or self._can.fd else fd}")

    def discover(self, ids: Sequence[int]) -> list[int]:
        heard = [id for id, baud in self._find(ids) if baud == self.baud]
        return [id for id in ids if heard.count(id) == 1]  # drives that share an id cannot be told apart

    def identify(self, id: int) -> Identity | None:
        gear, firmware = self._ask(id, READ, REGISTERS["gear"][0]), None
        if gear is None or (firmware := self._ask(id, READ, REGISTERS["firmware"][0])) is None:
            return None
        version = firmware.decode() if firmware.isdigit() else str(int.from_bytes(firmware, "little"))
        return Identity(id, self.model_name(round(struct.unpack("<f", gear)[0])), version)

    def _status(self, device: Device, *commands: bytes) -> int:
        """Send `commands`, then bring the device's angle, effort and state up to date, and return the state."""
        index = self.devices.index(device)
        for _ in range(TRIES):
            for command in commands:
                self._can.send([(device.id, command)])
                self._collect({index}, self.reply_time())  # only to give it time: this reply may be an older one
            self._distrust_replies()
            if data := self._poll([index], PATIENCE).get(index):
                device.angle, _, device.effort = self._scales[device.id].feedback(data)
                device.enabled = data[0] >> 4 == ENABLED
                return data[0] >> 4
        raise self.no_answer(device)

    def inspect(self, device: Device) -> None:
        scale = self._scales[device.id] = Scale(*(self.get(device, name) for name in Scale._fields))
        self._index[int(self.get(device, "master_id")), device.id] = self.devices.index(device)
        device.resolution, device.travel = 2 * scale.pmax / 65535, (-scale.pmax, scale.pmax)
        device.max_temperature = self.get(device, "max_temperature")
        device.gentle = 0.15 * device.motor.torque  # a cautious guess at its continuous torque
        state = self._status(device)
        device.problem = None if state in (DISABLED, ENABLED, TIMED_OUT) else self.explain(device, state)
        if (baud := BAUDS.get(int(self.get(device, "baud")))) != self.baud:
            device.problem = (
                f"is set to {baud} bit/s and the others to {self.baud}, and classic CAN and CAN FD jam each other. "
                f"Run `armloop setup --joint {device.name} --set arm.bus.baud={self.baud}`."
            )
        if not min(scale) > 0:
            device.problem = f"has the ranges {scale}, which cannot be right. Set them with Damiao's own tool."

    def prepare(self, device: Device, low: float, high: float) -> None:
        if device.enabled and (mode := self.get(device, "mode")) != 1:
            raise wrong_mode(device, f"control mode {mode}", "MIT mode")
        self.store(device, "mode", 1)

    def enable(self, device: Device, goal: Goal) -> None:
        self.store(device, "timeout", 0)
        hold = self._scales[device.id].command(goal)
        for _ in range(TRIES):
            state = self._status(device, hold, hold)
            clear = [CLEAR] if state == TIMED_OUT else []
            # The goal goes before as well as after, in case the drive resumes its previous one.
            if state == ENABLED or self._status(device, *clear, hold, ENABLE, hold, hold) == ENABLED:
                return
        raise Fault(f"{device} will not turn its torque on. Switch its power off and on.")

    def disable(self, device: Device) -> None:
        if device.id not in self._scales:  # it did not answer when the others did
            self.inspect(device)
        if all(self._status(device, DISABLE) == ENABLED for _ in range(TRIES)):
            raise Fault(f"{device} will not turn its torque off. Support the arm and switch its power off.")
        if device.timeout:  # the maker's own software counts on it
            self.store(device, "timeout", round(device.timeout / TIMEOUT_UNIT))

    def assign(self, id: int, new_id: int, baud: int) -> None:
        device, self._can.fd = Device("The drive", id, DAMIAO[0], "impedance"), False
        self.store(device, "master_id", new_id + 0x10)
        for name, value in ("id", new_id), ("baud", BAUD_CODES[baud]):
            if self.get(device, name) != value:
                for _ in range(2):  # the echo may come under either the old value or the new
                    self._can.send([setting(device.id, WRITE, REGISTERS[name][0], struct.pack("<I", value))])
                    self.link.wait(self.link.now() + 0.02)
            device.id = new_id
        self.tune(baud)
        if (new_id, baud) not in self._find([new_id], TRIES, hurry=True):
            raise Fault(
                f"The drive does not answer at {baud} bit/s, which this link may not carry. Nothing was saved: switch "
                "its power off and on. For classic CAN, add `--set arm.bus.baud=1000000`."
            )
        self._ask(new_id, SAVE, 1)  # a real echo may be too short to be heard, so silence is no failure

    def _collect(self, wanted: set[int], seconds: float, markers: bool = False) -> dict[int, bytes]:
        """Return feedback from the `wanted` devices, or else their echoes of the marker.

        A device that has been sent the marker counts only from its echo on.
        """
        found: dict[int, bytes] = {}
        for can_id, data in self._can.receive(seconds) if wanted else ():
            if (index := self._index.get((can_id, data[0] & 0xF))) not in wanted:
                continue
            if (echo := _is_echo(data)) and data[3] == self._marker:
                self._marked.discard(index)
            if echo == markers and index not in self._marked:
                found[index] = data
                if len(found) == len(wanted):
                    break
        self._unsure = (self._unsure | wanted).difference(found)
        return found

    def _poll(self, indices: Sequence[int], seconds: float) -> dict[int, bytes]:
        if unsure := [index for index in indices if index in self._unsure]:
            self._marker = 11 + (self._marker - 10) % 9  # registers 11 to 19 hold motor constants
            self._marked = set(unsure)
            self._can.send([setting(self.devices[index].id, READ, self._marker) for index in unsure])
            self._collect(set(unsure), seconds, markers=True)
        sure = [index for index in indices if index not in self._unsure]
        self._can.send([setting(self.devices[index].id, POLL) for index in sure])
        return self._collect(set(sure), seconds)

    def read(self) -> list[Sample | None]:
        everyone, written, self._written = range(len(self.devices)), self._written, None
        replies: dict[int, bytes] = {}
        if written is not None:
            began, sure = self.link.now(), set(everyone) - self._unsure
            # If some replies come on time, the rest are lost, and waiting would only delay the next command.
            on_time = written + self.cycle_time() + self.latency + min(REPLY_TIME, self.period / 4)
            replies = self._collect(sure | self._marked, on_time - began)
            replies = replies or self._collect(sure, written + self.reply_time() - self.link.now())
            if began - written > 1.5 * self.period:  # the host was held up, and these are old news
                replies = {}
        polled: dict[int, bytes] = {}
        if missing := [index for index in everyone if index not in replies]:
            # While the others answer, a tick keeps to its period. An echo that is late for it serves the next.
            brief = self.cycle_time() * len(missing) / len(everyone) + self.latency + self.period / 16
            polled = self._poll(missing, brief if replies else self.reply_time() + self.cycle_time())
        self.note_reply(bool(replies or polled))
        samples: list[Sample | None] = [None] * len(everyone)
        for index, data in (replies | polled).items():
            device = self.devices[index]
            angle, speed, torque = self._scales[device.id].feedback(data)
            if index in polled and written is not None:  # dated like the others, as `delay` promises
                angle -= speed * self.period
            state = data[0] >> 4
            limp = state in (DISABLED, TIMED_OUT)  # which is an error only in a drive that should be holding
            error = 0 if state == ENABLED or (limp and not device.enabled) else state or -1
            samples[index] = angle, speed, torque, data[7], 0.0, error
        return samples

    def write(self, goals: Sequence[Goal]) -> None:
        if self._written is not None:
            self._distrust_replies()
        pairs = zip(self.devices, goals, strict=True)
        self._can.send([(each.id, self._scales[each.id].command(goal)) for each, goal in pairs])
        self._written = self.link.now()

    def explain(self, device: Device, code: int) -> str:
        if code < 0:
            return LOST_TORQUE
        return (
            f"reports {FAULTS.get(code, f'fault {code:X}')}, and has turned its torque off. "
            "Support the arm, remove the cause, and switch its power off and on."
        )

    def cycle_time(self) -> float:
        return self._lockstep or len(self.devices) * self._can.exchange_time(self.baud)

    def delay(self) -> float:
        return self.period
