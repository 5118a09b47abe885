"""`emulate`: an arm's devices on a pseudo-terminal, for any client."""

import os
import signal
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armloop.common.errors import InputError
from armloop.hw.emulator.remote import Orders
from armloop.hw.emulator.terminal import Terminal
from armloop.hw.emulator.wire import Emulator
from armloop.launch.devices.ports import wired_launch
from armloop.launch.spec import Settings


@dataclass(frozen=True)
class Emulation:
    """A running emulator.

    Attributes:
        calibration: The true one, in a file that lasts as long as the emulator.
        order: Takes the fields of an `armloop.hw.emulator.remote.Order`, and returns the true state.
    """

    port: str
    calibration: Path
    order: Callable[..., dict[str, Any]]


@contextmanager
def _prepared(arm: Any, set: Settings) -> Iterator[tuple[Emulator, Path]]:
    launch, robot = wired_launch(arm, set)
    if launch.emulator.clock != "wall":
        raise InputError("A port runs on the wall clock. `emulator.clock: stepped` is for `armloop run --emulate`.")
    emulator = Emulator(robot, launch.world, launch.emulator)
    with tempfile.TemporaryDirectory(prefix="armloop-") as folder:
        emulator.bench.calibration().save(path := Path(folder) / "calibration.yaml")
        yield emulator, path


@contextmanager
def emulate(arm: Any = None, *, set: Settings = ()) -> Iterator[Emulation]:
    """Run an emulator for the length of a `with` block: in another process, or for the virtual bus in a thread."""
    from armloop.hw.emulator.hosting import start_host

    with _prepared(arm, set) as (emulator, calibration), closing(start_host(emulator)) as host:
        host.link.close()
        yield Emulation(host.link.name, calibration, host.order)


def serve(arm: Any, set: Settings, announce: Callable[[str, Path], None], replies: int = 1) -> None:
    """Run an emulator in this process until SIGTERM or Ctrl-C.

    If standard input is a pipe, it takes orders there, and answers on the file descriptor `replies`.
    """
    with _prepared(arm, set) as (emulator, calibration), ExitStack() as undo:
        if emulator.spec.adapter == "virtual":
            raise InputError(
                "No other program can reach python-can's virtual bus. "
                "Use it with `armloop run --emulate`, or with `armloop.launch.emulate` in your own process."
            )
        terminal, orders = undo.enter_context(closing(Terminal(emulator))), Orders(emulator, 0, replies)
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            before = signal.signal(number, lambda *_: setattr(terminal, "running", False))
            undo.callback(signal.signal, number, before)

        def take_orders() -> None:
            if not orders.take():
                inputs.clear()

        inputs = {0: take_orders} if stat.S_ISFIFO(os.fstat(0).st_mode) else {}
        announce(terminal.port, calibration)
        terminal.serve(inputs)
