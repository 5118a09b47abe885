"""Numba, set up once: loops free of the interpreter lock, kept in armloop's own cache."""

import functools
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, registry, serialize

from armloop.common import cache, linking, lowering


@functools.cache
def source_of(part: Any) -> str:
    """Return the text of the file that defines a function, class or module."""
    return Path(inspect.getfile(part)).read_text(encoding="utf-8")


def _ingredients(function: Any) -> list[Any]:
    """Return a function's source and constants, and those of every compiled function that it calls."""
    found: list[Any] = [function.__module__, function.__qualname__, source_of(function)]
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        callee = getattr(value, "__wrapped__", function)
        if callee is not function:
            found += _ingredients(callee)
        elif isinstance(value, int | float | tuple):
            found.append(value)
    return found


class _Cache(caching.NullCache):
    """Numba's own cache misses a change in a callee's file, crashes on a damaged entry, and loads the whole
    compiler before it reads one, which takes as long as all of armloop's other imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _key(self, signature: Any, codegen: Any) -> str:
        tools = (
            source_of(_Cache),
            source_of(linking),
            source_of(lowering),
            numba.__version__,
            sys.version,
            codegen.magic_tuple(),
        )
        return repr((_ingredients(self._function), str(signature), tools))

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = cache.load(self._key(signature, context.codegen()))
        if stored is None:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            *parts, environments = result._reduce()
            # Opening an environment imports its module, and through Numba's, SciPy. Compiled code reads only constants.
            needed = tuple(each for each in environments if each.consts)
            cache.store(self._key(signature, result.codegen), serialize.dumps((*parts, needed)))


class _Compiled(registry.CPUDispatcher):
    """What Python calls. Other compiled functions call a twin, which has no machine code of its own."""

    vectorize = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, pipeline_class=linking.Pipeline)
        self._cache = _Cache(self.py_func)

    @functools.cached_property
    def _twin(self) -> Any:
        return registry.CPUDispatcher(
            self.py_func, {}, self.targetoptions | {"no_cpython_wrapper": True}, linking.Pipeline
        )

    @property
    def _numba_type_(self) -> Any:
        return self._twin._numba_type_

    def compile(self, signature: Any) -> Any:
        name = repr((self.py_func.__qualname__, source_of(self.py_func)))
        with linking.optimising_once(self.targetctx, self.vectorize), cache.alone(name):
            return super().compile(signature)


def jit(function: Callable[..., Any] | None = None, *, allocates: bool = True, vectorize: bool = False) -> Any:
    """Compile a loop with Numba, at its first call. Division by zero gives infinity, as in NumPy.

    A function that never `allocates` or returns an array is spared counting references to its arrays.
    To `vectorize` and unroll loops takes longer to compile, and pays only if they are long. It is the choice of the
    function that Python calls, for all that it calls in turn.
    """
    if function is None:
        return functools.partial(jit, allocates=allocates, vectorize=vectorize)
    if numba.config.DISABLE_JIT:
        return function
    options = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": allocates}
    compiled = _Compiled(function, {}, options)
    compiled.vectorize = vectorize
    return compiled
