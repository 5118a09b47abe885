"""A bus family in one file: position servos on a home-made controller board that talks in lines of text.

One line in `FAMILIES` (hw/families.py) registers it:

    "text": ("text_bus:TextBus", "text_bus:EmulatedTextBus"),

A line is `tag verb numbers... checksum`. A reply repeats its request's tag, which proves it fresh.

    ask ID...           ->  for each that is there: its id, whether it is on, angle, speed and torque
    go ID ANGLE...          sets goals; no reply
    power ID 0|1        ->  an empty reply
    rename ID NEW_ID    ->  an empty reply
"""

import zlib

from armloop.common.errors import Fault
from armloop.hw.bus import PATIENCE, TRIES, Bus, Identity, Motor
from armloop.hw.emulator.device import ROOM, Actuator, Chain

SERVO = Motor("TEXT-1", number=1, torque=4.0, speed=6.0, volts=12.0, armature=0.02, viscous=0.5)
STIFFNESS = 20.0  # N m/rad


def pack(*words):
    body = " ".join(f"{word:.5f}" if isinstance(word, float) else str(word) for word in words).encode()
    return b"%s %d\n" % (body, zlib.crc32(body))


class Lines:
    """Finds the intact lines in a stream."""

    rest = b""

    def feed(self, data):
        *lines, self.rest = (self.rest + data).split(b"\n")
        parts = [line.rpartition(b" ") for line in lines]
        return [body.decode().split() for body, _, check in parts if check == b"%d" % zlib.crc32(body)]


class TextBus(Bus):
    family, bauds, kinds, ids, motors = "text", (2_000_000,), ("position",), range(1, 16), {SERVO.name: SERVO}

    def __init__(self, link, baud):
        super().__init__(link, baud)
        self._lines, self._tag = Lines(), 0

    def _request(self, *words, seconds=PATIENCE, tries=TRIES):
        for _ in range(tries):
            self._tag += 1
            self.link.send(pack(self._tag, *words))
            for data in self.arrivals(seconds):
                for tag, *numbers in self._lines.feed(data):
                    if int(tag) == self._tag:
                        return [float(number) for number in numbers]
        return None

    def _ask(self, ids, **waiting):
        numbers = self._request("ask", *ids, **waiting) or []
        return {int(numbers[i]): numbers[i + 1 : i + 5] for i in range(0, len(numbers), 5)}

    def _power(self, device, on):
        self._request("power", device.id, int(on))
        self.inspect(device)
        if device.enabled != on:
            raise Fault(f"{device} did not switch. Check its supply.")

    def discover(self, ids):
        return sorted(self._ask(ids, tries=1))

    def identify(self, id):
        return Identity(id, SERVO.name, "1") if self._ask([id]) else None

    def inspect(self, device):
        if not (found := self._ask([device.id])):
            raise self.no_answer(device)
        on, device.angle, _, device.effort = found[device.id]
        device.enabled, device.kp, device.strength, device.gentle = bool(on), STIFFNESS, SERVO.torque, 0.5

    def prepare(self, device, low, high):
        """These servos have only one mode."""

    def enable(self, device, goal):
        self._power(device, True)
        self.link.send(pack(0, "go", device.id, float(goal.angle)))

    def disable(self, device):
        self._power(device, False)

    def assign(self, id, new_id, baud):
        self._request("rename", id, new_id)

    def read(self):
        found = self._ask([device.id for device in self.devices], seconds=self.reply_time(), tries=1)
        self.note_reply(bool(found))
        rows = [found.get(device.id) for device in self.devices]
        return [
            row and (*row[1:], ROOM, 0.0, int(device.enabled and not row[0]))
            for device, row in zip(self.devices, rows, strict=True)
        ]

    def write(self, goals):
        pairs = zip(self.devices, goals, strict=True)
        self.link.send(pack(0, "go", *(word for device, goal in pairs for word in (device.id, float(goal.angle)))))

    def explain(self, device, code):
        return "has switched itself off. Check its supply."

    def cycle_time(self):
        return 10 * (60 + 45 * len(self.devices)) / self.baud


class TextServo(Actuator):
    """Switched on, it holds where it is until it gets a goal."""

    on, goal = False, 0.0

    @property
    def enabled(self):
        return self.on

    def install(self, id, baud, registers):
        self.registers["id"] = id or 1

    def restart(self):
        self.on = False

    overload = restart

    def step(self, dt):
        self.goal = self.goal if self.on else self.angle
        return min(max(STIFFNESS * (self.goal - self.angle), -SERVO.torque), SERVO.torque), 0.0


class EmulatedTextBus(Chain):
    actuator = TextServo

    def __init__(self, actuators, baud):
        super().__init__(actuators, baud)
        self._lines = Lines()

    def requests(self, data):
        return self._lines.feed(data)

    def duration(self, request):
        return 10 * len(pack(*request)) / self.usual_baud

    def answer(self, request):
        tag, verb, *numbers = request
        servos, words = {str(servo.registers["id"]): servo for servo in self.actuators if servo.awake}, []
        if verb == "ask":
            for servo in filter(None, map(servos.get, numbers)):
                words += [
                    servo.registers["id"],
                    int(servo.on),
                    float(servo.angle),
                    float(servo.speed),
                    float(servo.torque),
                ]
        elif verb == "go":
            for id, angle in zip(numbers[::2], numbers[1::2], strict=True):
                if id in servos:
                    servos[id].goal = float(angle)
        elif verb == "power" and numbers[0] in servos:
            servos[numbers[0]].on = numbers[1] == "1"
        elif verb == "rename" and numbers[0] in servos:
            servos[numbers[0]].registers["id"] = int(numbers[1])
        reply = pack(tag, *words)
        return [] if verb == "go" else [(10 * len(reply) / self.usual_baud, reply)]
