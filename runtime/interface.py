"""What passes round the loop, and the three parts that users can replace. SI units, joints in model order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from armloop.common.arrays import Array

if TYPE_CHECKING:  # the trial's writer imports this module, and must not load the compiler
    from armloop.dynamics.arm import Arm


class Unstated(float):
    """The zero in a field of a Command that was left out, which can be told from one that was given."""


_UNSTATED = Unstated()
_NOTHING = np.empty(0)


@dataclass(slots=True)
class Command:
    """What the actuators are to do: `tau = torque + kp (q - measured q) + kd (v - measured v)`.

    Each field has shape (n,), or is one number for all joints; those that are left out are zero. But a goal `q`
    without `kp` and `kd` takes the arm's own gains, and then without `torque`, the torque that holds the arm against
    gravity. A position servo always runs its own gains. A command that has passed the safety layer holds arrays and
    a number throughout.

    Attributes:
        q: Goal position, rad or m. None means the measured position.
        v: Goal speed, rad/s or m/s.
        kp: Stiffness, N m/rad or N/m.
        kd: Damping, N m s/rad or N s/m.
        torque: Feed-forward torque, N m or N.
        grip: 0 is open and 1 is closed. None leaves the gripper as it is.
        expected_contact: From a compliant controller: the external torque that is no collision, N m or N.
    """

    q: Any = None
    v: Any = 0.0
    kp: Any = _UNSTATED
    kd: Any = _UNSTATED
    torque: Any = _UNSTATED
    grip: float | None = None
    expected_contact: Array | None = None


@dataclass(slots=True)
class State:
    """The arm at one instant. Arrays have shape (n,).

    Attributes:
        time: Seconds since the first tick: of its task for a controller, and of the connection for a script.
        q: Positions, rad or m.
        v: Speeds, rad/s or m/s.
        torque: Actuator torques, N m or N.
        age: Seconds since each joint's last good reading; 0 when it was read in this tick.
        command: The last applied command. Before the first tick, the plant's own holding command.
        grip: From 0 (open) to 1: as measured on a bus, and in MuJoCo as commanded.
        external_torque: What acts on the joints from outside, N m or N, without the payload's share.
        external_force: The force at the tool that best explains it, N, (3,), in the world frame.
        payload: The mass at the tool as it has been weighed, kg.
        tool_jacobian: Of the tool's position, (3, n).
        in_contact: The arm presses on something that it may touch.
        corrections: While a contact is expected: what the model lacks of the load, and of dry friction; N m, (2, n).
        objects: By name, each loose object's position and quaternion (w, x, y, z), (7,); NaN if that is unknown.
        held: The name of the one that the fingers have closed on, if any.

    The loop fills in those from `external_torque` on. A plant leaves them out.
    """

    time: float
    q: Array
    v: Array
    torque: Array
    age: Array
    command: Command
    grip: float = 0.0
    external_torque: Array = field(default_factory=lambda: _NOTHING)
    external_force: Array = field(default_factory=lambda: _NOTHING)
    payload: float = 0.0
    tool_jacobian: Array = field(default_factory=lambda: _NOTHING)
    in_contact: bool = False
    corrections: Array = field(default_factory=lambda: _NOTHING)
    objects: dict[str, Array] = field(default_factory=dict)
    held: str | None = None


def resting_state(arm: "Arm", q: Array) -> State:
    """Return the state at time 0 of an arm whose devices hold it still at `q`."""
    zero, gains, limit = np.zeros(arm.n), arm.actuators, arm.limits.torque
    torque = np.clip(arm.holding_torque(q), -limit, limit)
    command = Command(q.copy(), zero.copy(), gains.kp, gains.kd, torque, 0.0)
    return State(0.0, q.copy(), zero, torque, zero.copy(), command, 0.0, zero.copy(), np.zeros(3))


@dataclass(frozen=True)
class Event:
    """Something that happened once, at `time` (s since the first tick). `details` must fit in JSON."""

    time: float
    kind: str
    details: dict[str, Any] = field(default_factory=dict)


@runtime_checkable
class Controller(Protocol):
    """Built as `Class(arm, task, dt, **options)`, where `dt` is the control period in seconds."""

    def reset(self, state: State) -> None:
        """Get ready to start from `state`. May be slow: solve, compile, allocate."""

    def act(self, state: State) -> Command:
        """Return this tick's command. Never blocks."""


class Plant(Protocol):
    """An arm, simulated or real. Any method may raise `Fault`.

    Attributes:
        kind: What the trial calls it: "mujoco", "emulator", "hardware" or "replay".
        resolution: Of its encoders, as far as it can tell: rad or m, one number or (n,).
        signals: Further measurements by name, such as the ball's position. Each is a 1-D array that `read`
            updates in place. The trial holds those that are there when the loop is built, for every tick.
        events: What the plant has to report. The loop takes them out.
    """

    kind: str
    resolution: Any
    signals: dict[str, Array]
    events: list[Event]

    @property
    def delay(self) -> float | None:
        """From a reading to the effect of the command that answers it, s; None if the plant cannot tell."""

    def start(self) -> State:
        """Take hold of the arm without moving it, and return its state."""

    def read(self, time: float) -> State:
        """Return a new State, stamped `time`, with the command that the devices have; `Command()` if torque is off."""

    def write(self, command: Command) -> None:
        """Apply a command that has passed the safety layer. A simulated plant then advances one period."""

    def hold(self) -> None:
        """Leave the arm holding its position by itself, for as long as it has power."""

    def release(self) -> None:
        """Turn torque off."""

    def add_object(self, held: Any) -> None:
        """Put a task's `held_object` in the hand, in place of any earlier one. On a real arm, a person does that."""

    def set_obstacles(self, obstacles: Sequence[Any]) -> None:
        """Replace the scene's obstacles: at rest, unless they `fit_in_place`. A real arm's are wherever they are."""

    def may_touch(self, names: Sequence[str]) -> None:
        """Count no contact with these parts of the scene as a collision. Only a simulated arm knows of any."""

    def close(self) -> None:
        """Let go of the plant's resources. The arm keeps holding."""


class Recorder(Protocol):
    """Keeps what the loop did. `record` and `note` never block; they raise `Fault` once recording has failed."""

    def record(self, tick: Array) -> None:
        """Copy one tick: a flat float64 row laid out as `armloop.runtime.tick.tick_dtype` says."""

    def note(self, event: Event) -> None:
        """Keep an event."""
