"""Calls in processes of their own, fed from this machine's threads or from a Dask cluster's.

Either way a run has a main thread, for its watchdog, and a crash costs nothing but that run.
"""

import contextlib
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection

from armloop.common.errors import ArmloopError, Fault, InputError
from armloop.common.progress import log

ATTEMPTS = 3
IDLE_SECONDS = 30.0
"""A process with nothing to do ends after this long, so that a cluster gets its memory back."""
CONNECT_SECONDS = 10.0

Submit = Callable[[bytes], "Future[bytes]"]
"""Starts a pickled function that takes no arguments and returns bytes."""


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # Not multiprocessing, which would run the user's script again.
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                errors="replace",
            )
        self.link = Connection(ours.detach())
        threading.Thread(target=self._pass_on_output, daemon=True).start()

    def _pass_on_output(self) -> None:
        assert self.child.stdout
        with self.child.stdout as lines:
            for line in lines:
                sys.stderr.write(line)

    def end(self) -> None:
        assert self.child.stdin
        self.child.stdin.close()
        try:
            self.child.wait(timeout=2)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()


class WorkerPool:
    """As many processes as there are threads calling `call`. Each is kept for the next call."""

    def __init__(self) -> None:
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()
        self._lock, self._closed = threading.Lock(), False

    def call(self, function: bytes) -> bytes:
        """Return what the pickled `function` returns. If its process dies, try again in a new one."""
        for _ in range(ATTEMPTS):
            process = self._take()
            try:
                process.link.send((sys.path, function))
                answer = process.link.recv()
            except (EOFError, OSError):
                self._drop(process)
                continue
            self._idle.append(process)
            if isinstance(answer, ArmloopError):
                raise answer
            return answer
        raise Fault(
            f"Its process died {ATTEMPTS} times, last with status {process.child.returncode}. "
            "Try that run alone, with `armloop run`."
        )

    def _take(self) -> _Process:
        with self._lock:
            if self._closed:
                raise Fault("The sweep has ended.")
            while self._idle:
                if (process := self._idle.pop()).child.poll() is None:
                    return process
                self._drop(process)
            self._all.add(process := _Process())
            return process

    def _drop(self, process: _Process) -> None:
        process.end()
        process.link.close()
        self._all.discard(process)

    def close(self) -> None:
        """End every process, also in the middle of a call."""
        with self._lock:
            self._closed = True
        for process in list(self._all):
            process.end()


_CLUSTER_CREW = WorkerPool()


def _call_on_cluster(function: bytes) -> bytes:
    return _CLUSTER_CREW.call(function)


@contextlib.contextmanager
def local(count: int) -> Iterator[tuple[Submit, int]]:
    """Yield a way to start calls on this machine, and how many run at once."""
    with ThreadPoolExecutor(count) as threads, contextlib.closing(WorkerPool()) as crew:
        yield lambda function: threads.submit(crew.call, function), count


@contextlib.contextmanager
def cluster(address: str) -> Iterator[tuple[Submit, int]]:
    """Yield a way to start calls through the Dask scheduler at `address`, and how many run at once."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install armloop with its extra: armloop[cluster].") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}. Start one with `dask scheduler`.") from None
    with client:
        if not (count := sum(client.nthreads().values())):
            log.warning("The scheduler has no workers yet. Start them with `dask worker %s`.", address)
        executor = client.get_executor(pure=False)
        yield lambda function: executor.submit(_call_on_cluster, function), max(count, 16)


def serve(descriptor: int) -> None:
    """A worker's process. It ends when its standard input closes, as it does when its parent dies."""
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="armloop-")

    def leave() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    def watch_parent() -> None:
        os.read(0, 1)
        leave()

    threading.Thread(target=watch_parent, daemon=True).start()
    link = Connection(descriptor)
    try:
        while link.poll(IDLE_SECONDS):
            sys.path[:], function = link.recv()
            link.send(_attempt(function))
    finally:
        leave()


def _attempt(function: bytes) -> bytes | ArmloopError:
    try:
        return pickle.loads(function)()
    except ArmloopError as error:
        return (Fault if isinstance(error, Fault) else InputError)(str(error))
    except (Exception, SystemExit) as error:
        return InputError(f"The run raised {error!r}.")
