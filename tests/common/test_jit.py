"""Our changes to how Numba compiles must leave what Python would compute."""

import gc
import operator

import numpy as np
from numba import types
from numba.extending import overload

from armloop.common.jit import jit


@jit(allocates=False)
def _shuffle(whole, strided, flags, i):
    kept = whole
    for j in range(1, 3):
        if flags[-j]:
            kept = whole[1:]
        strided[i, -j] = kept[-j, i] + strided[np.uint64(j), 0]
        flags[j] = strided[i, -j] > 8
    whole[i, i] = 2.5 * kept[0][i]


def test_indices_count_from_the_end_and_follow_strides_as_in_numpy():
    results = []
    for function in (_shuffle, _shuffle.py_func):
        whole, flags = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([True, False, False, True, False])
        other = np.arange(48).reshape(6, 8)
        function(whole, other[::2, ::-3], flags, -2)
        results.append(np.r_[whole.ravel(), other.ravel(), flags])
    np.testing.assert_array_equal(*results)
    assert gc.isenabled()


def test_an_overload_that_comes_after_a_loop_was_compiled_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMLOOP_CACHE", str(tmp_path))
    assert jit(lambda a: a << 1)(3) == 6
    overload(operator.lshift)(lambda a, b: (lambda a, b: a + 1.0) if isinstance(a, types.Float) else None)
    assert jit(lambda a: a << 1)(3.0) == 4.0
