"""Small dense quadratic programmes with bounds, for Numba loops. Nothing here allocates."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit


@jit(allocates=False)
def _negative_inverse(hessian: Array, free: Array, out: Array) -> bool:
    """Set `out` to minus the inverse of the free block and zero elsewhere, if that block is positive definite."""
    n = np.uint64(len(free))  # unsigned indices spare Numba's test for negative ones
    for i in range(n):
        for j in range(n):
            out[i, j] = hessian[i, j] if free[i] and free[j] else 0.0
    for k in range(n):  # the sweep operator
        if not free[k]:
            continue
        if not out[k, k] > 0.0:
            return False
        pivot = 1.0 / out[k, k]
        for i in range(n):
            if i != k:
                factor = out[i, k] * pivot
                for j in range(n):
                    out[i, j] -= factor * out[k, j]
                out[i, k] = factor
        for j in range(n):
            out[k, j] *= pivot
        out[k, k] = -pivot
    return True


@jit(allocates=False)
def box_qp(
    hessian: Array, gradient: Array, low: Array, high: Array, x: Array, free: Array, inverse: Array, work: Array
) -> bool:
    """Minimise `x' hessian x / 2 + gradient' x` within `low` and `high`, by the primal active-set method.

    Fills `x`, `free` (which entries are not at a bound) and `inverse` (minus the inverse of the free block).
    Matrices may be larger than (n, n); `work` is (2, n). Returns False if the free block is not positive definite.
    """
    n = np.uint64(len(x))
    for i in range(n):
        x[i] = min(max(0.0, low[i]), high[i])
        free[i] = not ((x[i] <= low[i] and gradient[i] >= 0) or (x[i] >= high[i] and gradient[i] <= 0))
    stationary = False
    for _ in range(10 * len(x) + 10):
        for i in range(n):
            slope = gradient[i]
            for j in range(n):
                slope += hessian[i, j] * x[j]
            work[0, i] = slope
        if stationary:  # let go of the bound that pulls hardest
            hardest, pull = -1, 0.0
            for i in range(len(x)):
                inward = -work[0, i] if x[i] <= low[i] else work[0, i]
                if not free[i] and low[i] < high[i] and inward > pull:
                    hardest, pull = i, inward
            if hardest < 0:
                break
            free[hardest] = True
        if not _negative_inverse(hessian, free, inverse):
            return False
        length, blocking, bounded = 1.0, -1, False
        for i in range(len(x)):
            step = 0.0
            for j in range(n):
                step += inverse[i, j] * work[0, j]
            work[1, i], bounded = step, bounded or not free[i]
            room = (high[i] if step > 0 else low[i]) - x[i]
            if abs(step) * length > abs(room):
                length, blocking = room / step, i
        for i in range(n):
            x[i] += length * work[1, i]
        stationary = blocking < 0
        if not stationary:
            x[blocking], free[blocking] = high[blocking] if work[1, blocking] > 0 else low[blocking], False
        elif not bounded:
            break
    return True
