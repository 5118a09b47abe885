"""Tracing, done once: what armloop's own functions make of plain data is kept in memory and in the disk cache."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, ParamSpec, TypeVar

import casadi as ca
import llvmlite
import numpy as np

from armloop.common.cache import cached
from armloop.dynamics.compiler.kernel import Expression, Kernel, host_cpu

_FOLDERS = "common", "dynamics", "planning", "runtime", "tasks", "controllers"  # all that may write equations
_PACKAGES = tuple(f"armloop.{folder}." for folder in _FOLDERS)
_MOST_IN_MEMORY = 256  # results: those of a dozen arms

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def _program() -> str:
    """Return what a result depends on besides its arguments: armloop's source, the tools and the CPU."""
    digest, root = hashlib.sha256(), Path(__file__).parents[2]
    for path in sorted(path for folder in _FOLDERS for path in (root / folder).rglob("*.py") if path.is_file()):
        digest.update(b"%d %s" % (path.stat().st_mtime_ns, path.read_bytes()))
    return repr((digest.hexdigest(), ca.__version__, llvmlite.__version__, np.__version__, sys.version, host_cpu()))


_PROGRAM = _program()  # now, since the files may be edited while this process runs


class _OpaqueError(Exception):
    """A value may hide something that a description would miss."""


def _describe(value: Any) -> Any:
    """Return nested tuples of text and bytes that hold all that a function could learn from `value`."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.dtype.str, value.shape, value.tobytes()
    if value is None or kind in (bool, int, float, str) or isinstance(value, np.generic | np.dtype):
        return repr(value)
    if kind is Expression:
        return value.digest
    if kind in (tuple, list, dict):
        return kind.__name__, *map(_describe, value.items() if kind is dict else value)
    if kind is functools.partial:
        return "partial", _describe((value.func, value.args, value.keywords))
    if kind is MethodType:
        return "method", _describe((value.__func__, value.__self__))
    code = value if kind is FunctionType else kind
    if not (code.__module__ or "").startswith(_PACKAGES) or "<" in code.__qualname__:
        raise _OpaqueError
    if kind is FunctionType:
        state = [each for each in map(value.__globals__.get, value.__code__.co_names) if type(each) in (int, float)]
    elif isinstance(value, tuple):
        state = list(value)
    elif hasattr(value, "__dict__"):
        state = [item for item in vars(value).items() if type(getattr(kind, item[0], None)) is not cached_property]
    else:
        raise _OpaqueError
    return code.__module__, code.__qualname__, _describe(state)


@functools.lru_cache(_MOST_IN_MEMORY)
def _slot(_description: Any) -> list[Any]:
    return []


def remembered(function: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Let a module-level function run only for arguments that it has not seen, in this process or another.

    That holds for plain data: numbers, arrays, containers, armloop's own objects and functions, and `partial`s.
    With anything else, such as a lambda, a user's function or an `Arm` with its scene, it runs every time.
    The result must pickle, and is shared: do not change it.
    """

    @functools.wraps(function)
    def recall(*arguments: Arguments.args, **options: Arguments.kwargs) -> Made:
        try:
            description = _describe((function, arguments, options))
        except (_OpaqueError, RecursionError):
            description = None
        if description is None:
            return function(*arguments, **options)

        def make() -> bytes:
            slot.append(function(*arguments, **options))
            return pickle.dumps(slot[0])

        slot = _slot(description)
        if not slot:
            stored = cached(repr((description, _PROGRAM)), make)
            slot[:] = slot or [pickle.loads(stored)]
        return slot[0]

    return recall


@remembered
def compiled(expression: Expression, derive: Callable[[Any], Any] | None = None, **options: Any) -> Kernel:
    """Return `Kernel(expression, derive, **options)`, which all callers share."""
    return Kernel(expression, derive, **options)
