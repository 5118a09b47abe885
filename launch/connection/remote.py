"""A connection in a process of its own, where nothing that a script does can hold up a tick."""

import mmap
import os
import pickle
import queue
import struct
import threading
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection as Pipe
from typing import Any, Self

from armloop.common.errors import ArmloopError, Fault
from armloop.common.pickling import pickled
from armloop.common.processes import ChildProcess
from armloop.launch.connection.connection import Connection, Status, cause_of
from armloop.runtime.clock import real_time_priority
from armloop.trials.ring import scratch_file

_QUICK = (
    "departure", "move", "grip", "send", "may_touch", "set_obstacles", "observe_objects", "comply", "stop", "recover",
)  # fmt: skip
"""The calls that fit between two ticks."""

_POSTED = ("follow",)
"""The calls that get no answer, so that the script does not wait for a tick. Any number fit between two."""

_SLOW = ("load", "note_task", "add_object", "start_task", "end_task", "pause", "release", "close")
"""The calls for which the arm is first brought to rest, and its devices are left holding by themselves."""

_BOARD_BYTES = 1 << 16  # a status of 32 joints takes 4 kB
_LONGEST_REASON = 4000  # characters
_FRAME = struct.Struct("<II")  # a status's length and checksum
_NAME = "The loop's process"
_SCRIPT_ENDED = "The script ended without closing its connection."


class RemoteConnection:
    """Has the methods of `Connection` that a script needs. The loop ticks for as long as this is open.

    If the script dies, the loop slows the arm down, leaves it holding and finishes the trial.

    Args:
        opening: Called in the new process, and yields the connection there.
    """

    def __init__(self, opening: Callable[[], AbstractContextManager[Connection]]) -> None:
        with scratch_file(size=_BOARD_BYTES) as file:
            self._board = mmap.mmap(file.fileno(), 0)
            self._child, self._unanswered = ChildProcess(_serve, descriptors=[file.fileno()], name=_NAME), 0
            try:
                self.arm, self.dt, self.kind, self.sensing, self.path = self._ask((opening, file.fileno()))
            except BaseException:
                self._child.close(patience=None)
                raise

    @property
    def status(self) -> Status:
        """As of the last tick. It is read from shared memory, so that looking costs the loop nothing."""
        while True:
            alive = not self._child.link.closed and self._is_alive()
            length, checksum = _FRAME.unpack_from(self._board)
            content = self._board[_FRAME.size : _FRAME.size + length]
            if zlib.crc32(content) == checksum:  # else the loop was writing
                status: Status = pickle.loads(content)
                if alive or self._child.link.closed:
                    return status
                return replace(status, engaged=False, reason=status.reason or f"{_NAME} has ended.")
            if not alive:
                raise Fault(f"{_NAME} has ended.")

    def _is_alive(self) -> bool:
        return self._child.process.poll() is None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _POSTED:
            return lambda *arguments: self._child.send((name, pickle.dumps(arguments)))
        if name not in (*_QUICK, *_SLOW):
            raise AttributeError(name)
        return lambda *arguments, **options: self._ask(
            (name, pickled((arguments, options), "In real time the loop has its own process, but the controller"))
        )

    def _ask(self, request: object) -> Any:
        while self._unanswered:  # Ctrl-C ended the wait for that answer
            with suppress(ArmloopError):
                self._answer()
        self._child.send(request)
        self._unanswered += 1
        return self._answer()

    def _answer(self) -> Any:
        self._child.link.poll(None)
        self._unanswered -= 1
        return self._child.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if self._is_alive():
                self.close(cause_of(error))
        finally:
            self._child.close(patience=None if self._unanswered else 0.0)  # a second Ctrl-C must not cut a stop short


def _serve(link: Pipe) -> None:
    """The loop's process."""
    opening, descriptor = link.recv()
    with ExitStack() as resources:
        _Server(resources.enter_context(opening()), link, mmap.mmap(descriptor, 0), resources.close).serve()


class _Server:
    """Ticks, and answers the script's calls between ticks."""

    def __init__(self, connection: Connection, link: Pipe, board: mmap.mmap, let_go: Callable[[], None]) -> None:
        self._connection, self._link, self._board, self._let_go = connection, link, board, let_go
        self._requests: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._slow: tuple[str, bytes] | None = None
        self._parent = os.getppid()

    def serve(self) -> None:
        connection = self._connection
        self._publish()
        self._link.send((connection.arm, connection.dt, connection.kind, connection.sensing, connection.path))
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            connection.advance(lambda: self._slow is not None or connection.loop.interrupted, self._between_ticks)
            (name, arguments), self._slow = self._slow or ("", b""), None
            if not name or connection.loop.interrupted:
                connection.close(_SCRIPT_ENDED)
                self._publish()
                return
            self._call(name, arguments)
            if name == "close":
                return

    def _listen(self) -> None:
        """A script may stall halfway through a message, so no tick reads the link."""
        with real_time_priority(), suppress(EOFError, ConnectionError):  # it holds the interpreter now and then
            while True:
                self._requests.put(self._link.recv())
        self._requests.put(("", b""))

    def _between_ticks(self) -> None:
        if os.getppid() != self._parent:  # a fork of the script may keep the link open
            self._slow = ("", b"")
        for _ in range(0 if self._slow else self._requests.qsize()):
            name, arguments = self._requests.get()
            if name in _POSTED:
                getattr(self._connection, name)(*pickle.loads(arguments))
                continue
            if name in _QUICK and self._connection.loop.engaged:
                self._call(name, arguments)
            else:
                self._slow = name, arguments
            break
        self._publish()

    def _call(self, name: str, arguments: bytes) -> None:
        connection = self._connection
        try:
            if name in _SLOW:
                connection.come_to_rest()
                connection.pause()
            positional, named = pickle.loads(arguments)
            answer = getattr(connection, name)(*positional, **named)
            if name == "close":
                self._let_go()
        except ArmloopError as error:
            answer = error
        self._publish()
        with suppress(ConnectionError):
            self._link.send(answer)

    def _publish(self) -> None:
        status = self._connection.status
        content = pickle.dumps(replace(status, reason=status.reason and status.reason[:_LONGEST_REASON]))
        self._board[: _FRAME.size + len(content)] = _FRAME.pack(len(content), zlib.crc32(content)) + content
