"""Turns Ctrl-C, SIGTERM and a controller that hangs into reasons for a controlled stop."""

import gc
import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Self

REAL_TIME_PATIENCE = 0.25
LOCKSTEP_PATIENCE = 5.0
"""Seconds that `act` may take before the controller counts as hung."""

_LOOK_EVERY = 0.05
_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}


def keep_collector_out(until_closed: ExitStack) -> None:
    """Turn the garbage collector off. A full collection takes some 50 ms, in which nothing would command the arm."""
    if gc.isenabled():
        gc.disable()
        until_closed.callback(gc.enable)


class Hung(BaseException):
    """Raised inside a controller that does not return. No `except Exception` of its own can swallow it."""


class Watchdog:
    """Guards a loop on the main thread, which alone gets signals. It also keeps the garbage collector out.

    Args:
        patience: Seconds for the controller; infinite for one that cannot hang, which spares the timer.

    Attributes:
        busy_since: `time.perf_counter()` when the controller was called; the loop sets it, and 0 once it returns.
    """

    def __init__(self, patience: float, request_stop: Callable[[str], None]) -> None:
        self.busy_since, self.interrupted = 0.0, False
        self._patience, self._request_stop, self._undo = patience, request_stop, ExitStack()

    def __enter__(self) -> Self:
        keep_collector_out(self._undo)
        if threading.current_thread() is threading.main_thread():
            for number in _NAMES:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
                    self._handle(number, self._interrupt)
            if self._patience < math.inf:
                self._handle(signal.SIGALRM, self._look)
                timer = signal.setitimer(signal.ITIMER_REAL, _LOOK_EVERY, _LOOK_EVERY)
                self._undo.callback(signal.setitimer, signal.ITIMER_REAL, *timer)
        return self

    def _handle(self, number: int, handler: Callable[[int, FrameType | None], None]) -> None:
        self._undo.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _interrupt(self, number: int, _frame: FrameType | None) -> None:
        self.interrupted, self._patience = True, min(self._patience, REAL_TIME_PATIENCE)
        self._request_stop(f"Interrupted by {_NAMES[signal.Signals(number)]}.")

    def _look(self, _number: int, _frame: FrameType | None) -> None:
        if self.busy_since and time.perf_counter() - self.busy_since > self._patience:
            self.busy_since = 0.0
            raise Hung(f"The controller hung: act() did not return within {self._patience:g} s.")
