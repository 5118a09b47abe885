"""The `emulator` mapping of a launch file. Imports no numerical library."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeFloat, PositiveFloat

from armloop.common.schema import Section

Share = Annotated[float, Field(ge=0, le=1)]
Quirk = Literal[
    "profile_stays_on",
    "other_winding",
    "latched_overload",
    "silence_spreads",
    "twos_complement_offset",
    "stiff_current_loop",
    "soft_current_loop",
]
LINK_FAULTS = "unplug", "bus_off", "queue_full"


class FaultSpec(Section):
    """A fault injected at `joint` (or, for the last three kinds, in the link) `at` seconds after torque first comes on.

    Without `at` it is there from the start. `hot` stops just short of the device's temperature limit, and
    `overheat` passes it. `block` jams the joint. In a `bus_off` nothing reaches the wire. With `queue_full` the
    first few packets wait, and the rest are dropped. Those two end after `lasts` seconds, if that is given.
    """

    kind: Literal["silent", "reboot", "hot", "overheat", "overload", "block", "unplug", "bus_off", "queue_full"]
    joint: str | None = None
    at: NonNegativeFloat | None = None
    lasts: PositiveFloat | None = None


class Mounting(Section):
    """How one device differs from the usual.

    Attributes:
        zero: The encoder's angle in rad when the joint is at 0. Default: mid-range falls mid-encoder.
        sign: -1 if the encoder counts down as the joint's angle rises.
        stops: Where the joint really ends. Default: as the robot file says, or further out if it starts there.
        motor: The model that is really there.
        voltage: The supply, V.
        backlash: Of the gearbox, rad.
        strength: The torque that the motor gives for each N m that it is asked for and reports.
        registers: Values by the names in the family's register table.
    """

    zero: float | None = None
    sign: Literal[1, -1] = 1
    stops: tuple[FiniteFloat, FiniteFloat] | None = None
    motor: str | None = None
    voltage: PositiveFloat | None = None
    backlash: NonNegativeFloat | None = None
    strength: float = Field(default=1.0, ge=0.1, le=10)
    registers: dict[str, int | float] = Field(default_factory=dict)


class EmulatorSpec(Section):
    """The emulated bus.

    Attributes:
        clock: `stepped` runs the emulator inside the driver's process, and time passes only while it waits.
        adapter: For a CAN bus. `slcan` is a CANable 2, `canable` the first CANable, `dongle` Damiao's own, and
            `virtual` python-can's virtual bus, which reaches only the same process.
        start: Joint positions at power-up, where a stand props each joint until its torque first comes on.
            Default: `rest`, or `home` if a loose object is in the way.
            Default: the arm's rest pose.
        factory: The devices have their factory id and baud rate.
        lost, corrupt: The share of packets, in either direction, that vanish or are damaged.
        late, late_by: The share of replies held back, with all behind them, and for how many seconds.
        split: The share of replies that arrive in two pieces.
        latency: Seconds that the adapter sits on every reply; an FTDI chip's default is 0.016.
        lenient: Where the makers' manuals are silent, take the kinder reading. See docs/emulator.md.
        quirks: Ways in which a servo may differ from what its driver expects. Likewise.
    """

    clock: Literal["wall", "stepped"] = "wall"
    adapter: Literal["slcan", "canable", "dongle", "virtual"] = "slcan"
    seed: int = 0
    start: dict[str, float] = Field(default_factory=dict)
    factory: bool = False
    devices: dict[str, Mounting] = Field(default_factory=dict)
    faults: list[FaultSpec] = Field(default_factory=list, max_length=100)
    lost: Share = 0.0
    corrupt: Share = 0.0
    late: Share = 0.0
    late_by: float = Field(default=0.03, ge=0, le=10)
    split: Share = 0.0
    latency: float = Field(default=0.0, ge=0, le=1)
    lenient: bool = False
    quirks: list[Quirk] = Field(default_factory=list)
