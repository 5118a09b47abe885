"""Replanning beside the loop. A controller that replans has a `planner`, and a method `adopt(update)`."""

import hashlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Protocol, runtime_checkable

import cloudpickle
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import ArmloopError, Fault
from armloop.runtime.interface import Event, State

PLAN_PATIENCE = 2.0
"""Seconds without a new plan after which a real-time run stops."""


@dataclass
class Update:
    """A new plan: whatever arrays the controller's `adopt` needs, and a `report` that fits in JSON."""

    arrays: tuple[Array, ...]
    report: dict[str, Any] = field(default_factory=dict)


class Replanner(Protocol):
    """Makes plans. It is copied to a process of its own, and must give the same plans for the same calls.

    Attributes:
        period: The least time between plans, s. In lockstep each plan arrives exactly this long after its state.
    """

    period: float

    def replan(self, time: float, x: Array) -> Update:
        """Return a plan for the state `x = [q, v]` at `time`. Raise `Fault` if there is none."""


@runtime_checkable
class ReplanningController(Protocol):
    """A controller that plans beside the loop. Its `reset` sets `planner`."""

    planner: Replanner

    def adopt(self, update: Update) -> None:
        """Follow this plan from the present tick on. Never blocks."""


def _attempt(planner: Replanner, time: float, x: Array) -> Update | str:
    """Return the plan with its hash, or why there is none."""
    try:
        update = planner.replan(time, x)
    except Exception as error:
        return str(error) if isinstance(error, ArmloopError) else f"The planner raised {error!r}."
    update.report["hash"] = hashlib.sha256(b"".join(array.tobytes() for array in update.arrays)).hexdigest()[:16]
    return update


class Replanning:
    """Asks for plans and hands them over, in this process: the lockstep way.

    Attributes:
        age: Seconds since the state that the plan in use was made for.
    """

    def __init__(self, controller: Any) -> None:
        self._controller, self._planner = controller, controller.planner
        self._asked, self._made = -np.inf, 0.0
        self._x: Array | None = None
        self._ready: Update | str | None = None
        self.age = 0.0

    def exchange(self, tick: int, state: State) -> Event | None:
        """Hand over a plan if one has arrived, and ask for the next if it is time. Returns a `plan` event."""
        event, waited = None, state.time - self._asked
        if self._x is not None and self._has_arrived(tick, waited):
            update, x, self._x = self._receive(), self._x, None
            if isinstance(update, str):
                raise Fault(update)
            self._controller.adopt(update)
            self._made, late = self._asked, waited > 2 * self._planner.period
            details = {"tick": tick, "asked": self._asked, "state": x.tolist(), "late": late}
            event = Event(state.time, "plan", details | update.report)
        if self._x is None and waited >= self._planner.period - 1e-9:
            self._asked, self._x = state.time, np.concatenate((state.q, state.v))
            self._send(self._x)
        self.age = state.time - self._made
        return event

    def idle(self) -> None:
        """Plan now, between two ticks."""
        if self._x is not None and self._ready is None:
            self._ready = _attempt(self._planner, self._asked, self._x.copy())

    def close(self) -> None:
        """Stop planning."""

    def _send(self, x: Array) -> None:
        self._ready = None

    def _has_arrived(self, tick: int, waited: float) -> bool:
        return waited >= self._planner.period - 1e-9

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
        ours, theirs = socket.socketpair()
        with theirs:
            # Not multiprocessing, which would run the user's script again. The session keeps Ctrl-C from it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self._link = Connection(ours.detach())
        try:
            self._link.send(sys.path)
            self._link.send((cloudpickle.dumps(self._planner), np.concatenate((state.q, state.v))))
            self._link.recv()
        except (EOFError, OSError):
            self.close()
            raise Fault("The planner's process could not start; its error is above.") from None

    def idle(self) -> None:
        pass

    def close(self) -> None:
        self._link.close()
        self._process.kill()
        self._process.wait()

    def _send(self, x: Array) -> None:
        try:
            self._link.send_bytes(np.float64(self._asked).tobytes() + x.tobytes())
        except OSError:
            raise Fault("The planner's process has ended.") from None

    def _has_arrived(self, tick: int, waited: float) -> bool:
        if select.select([self._link], [], [], 0)[0]:
            return True
        if waited > max(PLAN_PATIENCE, 10 * self._planner.period):
            raise Fault(f"The planner has made no plan for {waited:.1f} s. Give it less work, or a free core.")
        return False

    def _receive(self) -> Update | str:
        try:
            return pickle.loads(self._link.recv_bytes())
        except (EOFError, OSError):
            return "The planner's process has ended."


def serve(descriptor: int) -> None:
    """The planner's process. It ends when the loop's end of the link closes."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    link = Connection(descriptor)
    try:
        sys.path[:] = link.recv()
        pickled, x = link.recv()
        _attempt(pickle.loads(pickled), 0.0, x)  # on a spare copy, to load all compiled code
        planner = pickle.loads(pickled)
        link.send("ready")
        while True:
            request = np.frombuffer(link.recv_bytes()).copy()
            link.send(_attempt(planner, float(request[0]), request[1:]))
    except (EOFError, ConnectionError):
        pass
