"""A disk cache for compiled code. Losing or damaging it costs time and nothing else."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from armloop.common.errors import InputError
from armloop.common.files import FileKind, written_whole

_PATIENCE = 30.0  # s: longer than any loop takes to compile, so the other process must have been suspended
_ENTRY = FileKind("an entry of the cache", lambda head: True, 1)  # the folder is ours, and a damaged entry must go


def cache_folder() -> Path:
    """Return `ARMLOOP_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("ARMLOOP_CACHE") or platformdirs.user_cache_dir("armloop"))


def _path(key: str) -> Path:
    return cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:40]


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(_path(key).name.encode() + content).digest()


def load(key: str) -> bytes | None:
    """Return what was stored under `key`, if it is there and intact."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _seal(key, stored[32:]) else None


def store(key: str, content: bytes) -> None:
    """Keep `content` under `key`, if the cache can be written."""
    with contextlib.suppress(InputError), written_whole(_path(key), _ENTRY) as scratch:
        scratch.write_bytes(_seal(key, content) + content)


@contextlib.contextmanager
def alone(name: str) -> Iterator[None]:
    """Wait while another process is at work under this name, since it is about to store what this one needs."""
    path, deadline = _path(name).with_suffix(".lock"), time.monotonic() + _PATIENCE
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock = stack.enter_context(path.open("a"))
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return what is stored under `key`, making and storing it first if need be."""
    content = load(key)
    if content is None:
        content = make()
        store(key, content)
    return content
