"""Python functions that stand in for kernels inside compiled loops."""

import ctypes
from collections.abc import Callable

import numpy as np

from armloop.common.arrays import Array

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_failures: list[BaseException] = []


def raise_failure() -> None:
    """Raise what went wrong inside a callback. It cannot pass through the compiled loop that made the call."""
    if _failures:
        raise _failures.pop()


class Callback:
    """A Python function `(varied, out)` on arrays (rows, lanes), with an address and `places` as a kernel has."""

    def __init__(
        self, function: Callable[[Array, Array], None], rows: tuple[int, int], lanes: int, dtype: np.dtype
    ) -> None:
        def array(address: int, count: int) -> Array:
            memory = (ctypes.c_char * (count * lanes * dtype.itemsize)).from_address(address)
            return np.frombuffer(memoryview(memory), dtype).reshape(count, lanes)

        def call(varied: int, _shared: int, out: int) -> None:
            try:
                if not _failures:
                    function(array(varied, rows[0]), array(out, rows[1]))
            except BaseException as error:  # Ctrl-C too
                _failures.append(error)
            if _failures:
                array(out, rows[1])[:] = np.nan

        self._alive = _KERNEL(call)
        self.address, self.places = ctypes.cast(self._alive, ctypes.c_void_p).value, np.empty(0, np.uint32)
