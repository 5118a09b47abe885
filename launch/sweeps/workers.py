"""Calls in processes of their own, fed from this machine's threads or from a Dask cluster's.

Either way a run has a main thread, for its watchdog, and a crash costs nothing but that run. A ready-made pool such
as loky's does not give that: one crash fails every call in it, and its workers outlive a parent that is killed.
"""

import contextlib
import os
import pickle
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection

from armloop.common.errors import ArmloopError, Fault, InputError
from armloop.common.processes import ChildProcess
from armloop.common.progress import log

ATTEMPTS = 3
"""A run whose process dies this often is taken to be the cause, and not, say, a lack of memory."""
IDLE_SECONDS = 30.0
"""A process with nothing to do ends after this long, so that a cluster gets its memory back."""
CONNECT_SECONDS = 10.0
"""How long a scheduler has to answer: a third of Dask's default, so that a wrong address shows soon."""
EXIT_SECONDS = 2.0
"""How long a process has to delete its scratch files before it is killed."""

Submit = Callable[[bytes], "Future[bytes]"]
"""Starts a pickled function that takes no arguments and returns bytes."""


class WorkerPool:
    """As many processes as there are threads calling `call`. Each is kept for the next call."""

    def __init__(self) -> None:
        self._idle: list[ChildProcess] = []
        self._all: set[ChildProcess] = set()
        self._lock, self._closed = threading.Lock(), False

    def call(self, function: bytes) -> bytes:
        """Return what the pickled `function` returns. If its process dies, try again in a new one."""
        for _ in range(ATTEMPTS):
            worker = self._take()
            try:
                worker.send_bytes(function)
                result, error = worker.receive()
            except Fault:
                self._drop(worker)
                continue
            self._idle.append(worker)
            if error:
                raise error
            return result
        raise Fault(
            f"Its process died {ATTEMPTS} times, last with status {worker.process.returncode}. "
            "Try that run alone, with `armloop run`."
        )

    def _take(self) -> ChildProcess:
        with self._lock:
            if self._closed:
                raise Fault("The sweep has ended.")
            while self._idle:
                if (worker := self._idle.pop()).process.poll() is None:
                    return worker
                self._drop(worker)
            self._all.add(worker := ChildProcess(serve))
            return worker

    def _drop(self, worker: ChildProcess) -> None:
        worker.close(EXIT_SECONDS)
        self._all.discard(worker)

    def close(self) -> None:
        """End every process, also in the middle of a call."""
        with self._lock:
            self._closed = True
        for worker in list(self._all):
            self._drop(worker)


_CLUSTER_POOL = WorkerPool()


def _call_on_cluster(function: bytes) -> bytes:
    return _CLUSTER_POOL.call(function)


@contextlib.contextmanager
def local(count: int) -> Iterator[tuple[Submit, int]]:
    """Yield a way to start calls on this machine, and how many run at once."""
    with ThreadPoolExecutor(count) as threads, contextlib.closing(WorkerPool()) as pool:
        yield lambda function: threads.submit(pool.call, function), count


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
        # More workers may join later, so enough calls are kept waiting for a small cluster.
        yield lambda function: executor.submit(_call_on_cluster, function), max(count, 16)


def serve(link: Connection) -> None:
    """A worker's process. It ends as soon as the link closes, as it does when the parent dies."""
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="armloop-")
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def repeat(step: Callable[[], None]) -> None:
        try:
            while True:
                step()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(0)

    threading.Thread(target=repeat, args=[lambda: calls.put(link.recv_bytes())], daemon=True).start()
    repeat(lambda: link.send(_attempt(calls.get(timeout=IDLE_SECONDS))))


def _attempt(function: bytes) -> tuple[bytes | None, ArmloopError | None]:
    try:
        return pickle.loads(function)(), None
    except ArmloopError as error:
        return None, (Fault if isinstance(error, Fault) else InputError)(str(error))
    except (Exception, SystemExit) as error:
        return None, InputError(f"The run raised {error!r}.")
