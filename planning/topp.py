"""The fastest way along a curve from rest to rest, by reachability analysis (Pham and Pham, 2018).

With the speed y along the curve and its rate u, every limit is a band `low <= a u + b y² + c y <= high`.
"""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.planning.curves import Curve

Band = tuple[Array, Array, Array | float, Array | float, Array | float]
"""The terms a, b, c, low and high, which broadcast to (intervals, n). `low` is negative, and `high` positive."""

_FLAT = 1e-9  # a band with less `a` than this bounds the speed alone
_WIDE = 1e12  # stands for no bound, without the NaN that infinity less infinity gives


def fastest(curve: Curve, caps: Array, bands: list[Band]) -> Array:
    """Return the speed along `curve` at each node: at most `caps` (nodes,), and within `bands` in each interval."""
    widths, n = curve.widths, curve.q.shape[1]
    terms = np.empty((5, len(widths), 2, len(bands), n))
    for index, band in enumerate(bands):
        for row, term in enumerate(band):
            terms[row, :, 0, index] = term
    terms[:, :, 1] = terms[:, :, 0]
    a, b, c, low, high = terms.reshape(5, len(widths), 2, -1)
    # Each holds at both ends of its interval. Along that, `a` grows by `b`, and y² by 2 u, for each unit of width.
    a += b * (widths * [-0.5, 2.5])[:, :, None]
    a[np.abs(a) < _FLAT] = _FLAT
    low, high = np.maximum(low, -_WIDE) / a, np.minimum(high, _WIDE) / a
    rows = np.array([np.minimum(low, high), np.maximum(low, high), c / a, b / a]).reshape(4, len(widths), -1)
    speeds = caps.copy()
    speeds[[0, -1]] = 0.0
    _passes(rows, 2 * widths[:, 0], speeds)
    return speeds


@jit(allocates=False)
def _passes(rows: Array, spans: Array, speeds: Array) -> None:
    """Lower `speeds`, going back, to those that can still stop; then, going forward, to those that can be reached.

    In interval k, `rows[0] <= u + rows[2] y + rows[3] y² <= rows[1]`, and y² grows by `spans[k]` times u.
    """
    count = len(spans)
    for turn in range(2 * count):
        backward = turn < count
        k = count - 1 - turn if backward else turn - count
        y, most = speeds[k], 0.0
        for _ in range(16):  # the two bounds on u that bind at y cross at a lower speed, until none do
            low0, low1, low2 = 0.0, 0.0, 1 / spans[k]  # it may come to rest, and not go back
            high0, high1, high2 = speeds[k + 1] * speeds[k + 1] / spans[k], 0.0, low2
            least, most = -y * y * low2, high0 - y * y * high2
            for i in range(rows.shape[2]):
                used = y * (rows[2, k, i] + y * rows[3, k, i])
                if rows[0, k, i] - used > least:
                    least, low0, low1, low2 = rows[0, k, i] - used, rows[0, k, i], rows[2, k, i], rows[3, k, i]
                if rows[1, k, i] - used < most:
                    most, high0, high1, high2 = rows[1, k, i] - used, rows[1, k, i], rows[2, k, i], rows[3, k, i]
            if least <= most or not backward:
                break
            gap, slope, bend = high0 - low0, high1 - low1, high2 - low2
            y = (1 - 1e-6) * 2 * gap / (slope + np.sqrt(slope * slope + 4 * bend * gap))
        if backward:
            speeds[k] = y
        else:
            reached = y * y + spans[k] * most
            speeds[k + 1] = np.sqrt(reached) if reached > 0 else 0.0
