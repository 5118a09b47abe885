"""Numba, set up once: cached in the user's cache folder, and free of the interpreter lock."""

from collections.abc import Callable
from typing import Any

import numba

from armloop.common.cache import cache_folder

numba.config.CACHE_DIR = numba.config.CACHE_DIR or str(cache_folder() / "numba")


def jit(function: Callable[..., Any]) -> Any:
    """Compile a loop with Numba. Division by zero gives infinity, as in NumPy."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
