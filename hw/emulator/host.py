"""Where an emulator runs: in this process on a stepped clock, or in its own on the wall clock."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import ArmloopError
from armloop.common.processes import ChildProcess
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

    def __init__(self, emulator: Emulator, link: Link | None = None) -> None:
        self._emulator, self.link = emulator, link or SteppedLink(emulator)

    def truth(self) -> Array:
        return self._emulator.bench.truth()

    def call(self, function: Callable[[Emulator], Any]) -> Any:
        return function(self._emulator)


class ProcessHost(Host):
    """In a process of its own, on a pseudo-terminal and the wall clock. It ends when this one does."""

    def __init__(self, emulator: Emulator) -> None:
        with tempfile.TemporaryFile() as shared:
            self._truth = np.memmap(shared, float, "w+", shape=len(emulator.bench.truth()))
            self._child = ChildProcess(serve, descriptors=[shared.fileno()], name="The emulator")
            self._child.send((shared.fileno(), emulator.recipe))
        self.link = Port(self._child.receive())

    def truth(self) -> Array:
        return np.array(self._truth)

    def call(self, function: Callable[[Emulator], Any]) -> Any:
        self._child.send(function)
        return self._child.receive()

    def close(self) -> None:
        super().close()
        self._child.close()


def serve(parent: Connection) -> None:
    """The emulator's process. Ctrl-C does not reach it, so the arm is still there to be stopped."""
    shared, recipe = parent.recv()
    truth = np.asarray(np.memmap(os.fdopen(shared, "r+b"), float, "r+"))
    emulator = Emulator(*recipe)
    terminal = Terminal(emulator)

    def publish() -> None:
        truth[:] = emulator.bench.truth()

    def answer() -> None:
        try:
            result = parent.recv()(emulator)
        except ArmloopError as error:
            result = error
        publish()
        parent.send(result)

    publish()
    parent.send(terminal.port)
    terminal.serve({parent.fileno(): answer}, publish)
