"""What passes round the loop, and the three parts that users can replace. SI units, joints in model order."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from armloop.common.arrays import Array


@dataclass(slots=True)
class Command:
    """What the actuators are to do: `tau = torque + kp (q - measured q) + kd (v - measured v)`.

    Each field has shape (n,), or is one number for all joints. A position servo has its own gains and
    ignores `kp` and `kd`. A command that has passed the safety layer holds arrays and a number throughout.

    Attributes:
        q: Goal position, rad or m. None means the measured position.
        v: Goal speed, rad/s or m/s.
        kp: Stiffness, N m/rad or N/m.
        kd: Damping, N m s/rad or N s/m.
        torque: Feed-forward torque, N m or N.
        grip: 0 is open and 1 is closed. None leaves the gripper as it is.
    """

    q: Any = None
    v: Any = 0.0
    kp: Any = 0.0
    kd: Any = 0.0
    torque: Any = 0.0
    grip: float | None = None


@dataclass(slots=True)
class State:
    """The arm at one instant. Arrays have shape (n,).

    Attributes:
        time: Seconds since the first tick.
        q: Positions, rad or m.
        v: Speeds, rad/s or m/s.
        torque: Actuator torques, N m or N.
        age: Seconds since each joint's last good reading; 0 when it was read in this tick.
        command: The last applied command. Before the first tick, the plant's own holding command.
    """

    time: float
    q: Array
    v: Array
    torque: Array
    age: Array
    command: Command


@dataclass(frozen=True)
class Event:
    """Something that happened once, at `time` (s since the first tick). `details` must fit in JSON."""

    time: float
    kind: str
    details: dict[str, Any] = field(default_factory=dict)


class Controller(Protocol):
    """Built as `Class(arm, task, dt, **options)`, where `dt` is the control period in seconds."""

    def reset(self, state: State) -> None:
        """Get ready to start from `state`. May be slow: solve, compile, allocate."""

    def act(self, state: State) -> Command:
        """Return this tick's command. Never blocks."""


class Plant(Protocol):
    """An arm, simulated or real. Any method may raise `Fault`.

    Attributes:
        signals: Further measurements by name, such as the ball's position. Each is a 1-D array that `read`
            updates in place, and that the trial holds for every tick. The names are fixed after `start`.
        events: What the plant has to report. The loop takes them out.
    """

    signals: dict[str, Array]
    events: list[Event]

    def start(self) -> State:
        """Take hold of the arm without moving it, and return its state."""

    def read(self, time: float) -> State:
        """Return a new State, stamped `time`."""

    def write(self, command: Command) -> None:
        """Apply a command that has passed the safety layer. A simulated plant then advances one period."""

    def hold(self) -> None:
        """Leave the arm holding its position by itself, for as long as it has power."""

    def close(self) -> None:
        """Let go of the plant's resources. The arm keeps holding."""


class Recorder(Protocol):
    """Keeps what the loop did. `record` and `note` never block; they raise `Fault` once recording has failed."""

    def record(self, tick: Array) -> None:
        """Copy one tick: a flat float64 row laid out as `armloop.runtime.tick.tick_dtype` says."""

    def note(self, event: Event) -> None:
        """Keep an event."""

    def close(self, summary: dict[str, Any]) -> None:
        """Store the run's summary and finish."""
