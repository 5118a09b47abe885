"""Replanning beside the loop. A controller that replans has a `planner`, and a method `adopt(update)`."""

import hashlib
import pickle
import select
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Protocol, runtime_checkable

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import ArmloopError, Fault, InputError
from armloop.common.pickling import pickled
from armloop.common.processes import ChildProcess
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import Event, State

PLAN_PATIENCE = 2.0
"""Seconds without a new plan after which a real-time run stops, or ten of the planner's periods if that is longer.

It is long, so that a busy computer ends no run: the tracker's feedback goes on meanwhile.
"""
_ROUNDING = 1e-9  # s; keeps a period that is a whole number of ticks from taking one more


@dataclass
class Update:
    """A new plan: whatever arrays the controller's `adopt` needs, and a `report` that fits in JSON.

    With a `trajectory` that is clear, the guard judges the arm by its departure from that.
    """

    arrays: tuple[Array, ...]
    report: dict[str, Any] = field(default_factory=dict)
    trajectory: Trajectory | None = None


@runtime_checkable
class Replanner(Protocol):
    """Makes plans. It is copied to a process of its own, and must give the same plans for the same calls.

    Attributes:
        period: The least time between plans, s. In lockstep each plan arrives exactly this long after its state.
    """

    period: float

    def replan(self, time: float, x: Array) -> Update:
        """Return a plan for the state `x = [q, v]` at `time`. Raise `Fault` if there is none."""


@runtime_checkable
class InformedReplanner(Replanner, Protocol):
    """A Replanner that needs more than positions and speeds."""

    def inform(self, state: State, messages: list[Any]) -> None:
        """Before each `replan`: take in its whole state, and the Messages and LiveObstacles since the last."""


@runtime_checkable
class _HasPlanner(Protocol):
    planner: Any


@runtime_checkable
class ReplanningController(Protocol):
    """A controller that plans beside the loop. Its `reset` also sets `planner`, a Replanner."""

    def adopt(self, update: Update) -> None:
        """Follow this plan from the present tick on. Never blocks."""


def replans(controller: object) -> bool:
    """Return whether a controller that has been reset is a ReplanningController. Raises InputError for half of one."""
    # A `planner` of another kind, such as a path planner, is the controller's own business.
    plans = isinstance(controller, _HasPlanner) and isinstance(controller.planner, Replanner)
    if plans != isinstance(controller, ReplanningController):
        raise InputError(
            f"To replan, {type(controller).__name__} needs both a method adopt(update) and, once it is reset, "
            "a `planner` that has a `period` and a method replan(time, x). Add what is missing."
        )
    return plans


def _attempt(planner: Replanner, request: bytes) -> Update | str:
    """Return the plan for a pickled state and its messages, with its hash; or why there is none."""
    state, messages = pickle.loads(request)
    try:
        if isinstance(planner, InformedReplanner):
            planner.inform(state, messages)
        update = planner.replan(state.time, np.concatenate((state.q, state.v)))
    except Exception as error:
        return str(error) if isinstance(error, ArmloopError) else f"The planner raised {error!r}."
    update.report["hash"] = hashlib.sha256(b"".join(array.tobytes() for array in update.arrays)).hexdigest()[:16]
    return update


class Replanning:
    """Asks for plans and hands them over, in this process: the lockstep way.

    Attributes:
        age: Seconds since the state that the plan in use was made for.
        trajectory: That plan's, if it has one.
    """

    def __init__(self, controller: Any) -> None:
        self._controller, self._planner = controller, controller.planner
        self._asked, self._made = -np.inf, 0.0
        self._x: Array | None = None
        self._ready: Update | str | None = None
        self.trajectory: Trajectory | None = None
        self._request, self._messages, self.age = b"", list[Any](), 0.0

    def receive(self, message: Any) -> None:
        """Keep a Message or LiveObstacles for the next request, so that a replay has it in the same plan."""
        self._messages.append(message)

    def exchange(self, tick: int, state: State) -> Event | None:
        """Hand over a plan if one has arrived, and ask for the next if it is time. Returns a `plan` event."""
        event, waited = None, state.time - self._asked
        if self._x is not None and self._has_arrived(tick, waited):
            update, x, self._x = self._receive(), self._x, None
            if isinstance(update, str):
                raise Fault(update)
            self._controller.adopt(update)
            self.trajectory = update.trajectory
            self._made, late = self._asked, waited > 2 * self._planner.period
            details = {"tick": tick, "asked": self._asked, "state": x.tolist(), "late": late}
            event = Event(state.time, "plan", details | update.report)
        if self._x is None and waited >= self._planner.period - _ROUNDING:
            self._asked, self._x = state.time, np.concatenate((state.q, state.v))
            self._send(pickle.dumps((state, self._messages)))
            self._messages.clear()
        self.age = state.time - self._made
        return event

    def idle(self) -> None:
        """Plan now, between two ticks."""
        if self._x is not None and self._ready is None:
            self._ready = _attempt(self._planner, self._request)

    def close(self) -> None:
        """Stop planning."""

    def _send(self, request: bytes) -> None:
        self._request, self._ready = request, None

    def _has_arrived(self, tick: int, waited: float) -> bool:
        return waited >= self._planner.period - _ROUNDING

    def _receive(self) -> Update | str:
        assert self._ready is not None
        return self._ready


class RecordedReplanning(Replanning):
    """Makes every plan again, and hands each over at a tick for which `arrived(tick)` is true, as in a trial."""

    def __init__(self, controller: Any, arrived: Callable[[int], bool]) -> None:
        super().__init__(controller)
        self._arrived = arrived

    def _has_arrived(self, tick: int, waited: float) -> bool:
        return self._arrived(tick)


class ProcessReplanning(Replanning):
    """Plans in another process, so that no tick waits: the real-time way."""

    def __init__(self, controller: Any, state: State) -> None:
        super().__init__(controller)
        planner = pickled(self._planner, "In real time the controller's planner has its own process, but it")
        self._child = ChildProcess(serve, name="The planner's process")
        try:
            self._child.send((planner, pickle.dumps((state, []))))
            self._child.receive()
        except BaseException:
            self.close()
            raise

    def idle(self) -> None:
        pass

    def close(self) -> None:
        self._child.close()

    def _send(self, request: bytes) -> None:
        self._child.send_bytes(request)

    def _has_arrived(self, tick: int, waited: float) -> bool:
        if select.select([self._child.link], [], [], 0)[0]:
            return True
        if waited > max(PLAN_PATIENCE, 10 * self._planner.period):
            raise Fault(f"The planner has made no plan for {waited:.1f} s. Give it less work, or a free core.")
        return False

    def _receive(self) -> Update | str:
        return self._child.receive()


def serve(link: Connection) -> None:
    """The planner's process. It ends when the loop's end of the link closes."""
    original, request = link.recv()
    _attempt(pickle.loads(original), request)  # on a spare copy, to load all compiled code
    planner = pickle.loads(original)
    link.send("ready")
    while True:
        link.send(_attempt(planner, link.recv_bytes()))
