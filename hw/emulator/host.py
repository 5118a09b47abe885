"""Where an emulator runs: in this process on a stepped clock, or in its own on the wall clock."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import ArmloopError, Fault
from armloop.hw.emulator.remote import obey
from armloop.hw.emulator.terminal import Terminal
from armloop.hw.emulator.wire import Emulator, SteppedLink
from armloop.hw.transport.port import Link, Port


class Host(ABC):
    """Keeps an emulator running."""

    link: Link

    @abstractmethod
    def truth(self) -> Array:
        """Return `Bench.truth` as it last was. Never waits."""

    @abstractmethod
    def call(self, function: Callable[[Emulator], Any]) -> Any:
        """Return `function(emulator)`."""

    def order(self, **order: Any) -> dict[str, Any]:
        """Give an `Order`, and return the report."""
        return self.call(lambda emulator: obey(emulator, order))

    def close(self) -> None:
        self.link.close()


class SteppedHost(Host):
    """In this process, on the stepped clock."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self.link = emulator, SteppedLink(emulator)

    def truth(self) -> Array:
        return self._emulator.bench.truth()

    def call(self, function: Callable[[Emulator], Any]) -> Any:
        return function(self._emulator)


class ProcessHost(Host):
    """In a process of its own, on a pseudo-terminal and the wall clock. It ends when this one does."""

    def __init__(self, emulator: Emulator) -> None:
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as shared:
            self._truth = np.memmap(shared, float, "w+", shape=len(emulator.bench.truth()))
            descriptors = theirs.fileno(), shared.fileno()
            # A session of its own keeps Ctrl-C from it, so that the arm is still there to be stopped.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve{descriptors}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._pipe = Connection(ours.detach())
        self.link = Port(self._exchange(emulator.recipe))

    def _exchange(self, message: object) -> Any:
        try:
            self._pipe.send_bytes(cloudpickle.dumps(message))
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise Fault("The emulator has stopped; its error is above.") from None
        if isinstance(answer, ArmloopError):
            raise answer
        return answer

    def truth(self) -> Array:
        return np.array(self._truth)

    def call(self, function: Callable[[Emulator], Any]) -> Any:
        return self._exchange(function)

    def close(self) -> None:
        super().close()
        self._pipe.close()
        self._process.kill()
        self._process.wait()


def serve(descriptor: int, shared: int) -> None:
    """The emulator's process."""
    pipe, truth = Connection(descriptor), np.asarray(np.memmap(os.fdopen(shared, "r+b"), float, "r+"))

    def publish() -> None:
        truth[:] = emulator.bench.truth()

    def answer() -> None:
        try:
            result = pipe.recv()(emulator)
        except ArmloopError as error:
            result = error
        publish()
        pipe.send(result)

    with contextlib.suppress(EOFError, ConnectionError):
        emulator = Emulator(*pipe.recv())
        terminal = Terminal(emulator)
        publish()
        pipe.send(terminal.port)
        terminal.serve({descriptor: answer}, publish)
