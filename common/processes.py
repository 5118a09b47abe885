"""The one way in which armloop starts a process of its own."""

import contextlib
import os
import pkgutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from armloop.common.errors import ArmloopError, Fault

_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import _main; _main(*sys.argv[1:3])"


class ChildProcess:
    """Runs the module-level `function(link)` in a fresh interpreter. Starting does not wait for the child.

    Unlike `multiprocessing`, this never runs the user's script again. The child has the parent's `sys.path` and one
    BLAS thread, and all that it prints goes to standard error. It has a session of its own, so Ctrl-C does not reach
    it. It ends when `function` returns, or finds the link closed; an ArmloopError from `function` goes to the parent.

    Args:
        descriptors: Open files that the child inherits, under the same numbers.
        name: What error messages call the child.

    Attributes:
        link: The parent's end of the link.
        process: For the child's id and exit status.
    """

    def __init__(
        self,
        function: Callable[[Connection], object],
        *,
        descriptors: Sequence[int] = (),
        name: str = "A child process",
    ) -> None:
        self._name, self._closing = name, threading.Lock()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)  # whatever default time-out the user's script has set
            theirs.setblocking(True)
            arguments = [f"{function.__module__}:{function.__qualname__}", str(theirs.fileno()), *map(str, sys.path)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=2 if sys.__stderr__ else subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *descriptors],
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            self.link = Connection(ours.detach())

    def send(self, message: Any) -> None:
        """Send what the child's `link.recv()` returns, with the code of any user's class in it.

        Raises InputError if it cannot be pickled, and Fault if the child has ended.
        """
        from armloop.common.pickling import pickled  # here, so that a child does not have to import cloudpickle

        self.send_bytes(pickled(message))

    def send_bytes(self, message: bytes) -> None:
        """Send what the child's `link.recv_bytes()` returns. Raises Fault if the child has ended."""
        try:
            self.link.send_bytes(message)
        except OSError:
            raise self._ended() from None

    def receive(self) -> Any:
        """Wait for the child's next message. Raises it if it is an ArmloopError, and Fault if the child has ended."""
        try:
            message = self.link.recv()
        except (EOFError, OSError):
            raise self._ended() from None
        if isinstance(message, ArmloopError):
            raise message
        return message

    def close(self, patience: float | None = 0.0) -> None:
        """Close the link, and kill the child unless it ends within `patience` seconds. None waits for ever."""
        with self._closing:
            if not self.link.closed:
                # Closing alone would go unnoticed while another thread is in `receive`, or a fork holds a copy.
                with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self.link.fileno())) as end:
                    end.shutdown(socket.SHUT_RDWR)
                self.link.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()

    def _ended(self) -> Fault:
        return Fault(f"{self._name} has ended; any error of its own is above.")


def _main(function: str, descriptor: str) -> None:
    os.set_inheritable(int(descriptor), False)  # or a grandchild would hide this process's end from the parent
    link = Connection(int(descriptor))
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            pkgutil.resolve_name(function)(link)
        except ArmloopError as error:
            link.send(error)
