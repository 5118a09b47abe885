"""Making a path as an arm or a planner recorded it fit to follow. A clean one stays as it is."""

import numpy as np

from armloop.common.arrays import Array

DENSE = 30
"""From this many rows on, a path was recorded or generated. Fewer were typed, and each row is meant."""

_SEAM = 1.0  # rad by which a step may fall short of a whole turn, and still be a wrap
_SPIKE = 5.0  # times the usual step, or the noise, from which a step there and back is no motion
_WIDEST = 0.5  # s over which noise is averaged at most
_ALLOWANCE = 1.1  # times the noise by which the smooth path may differ from the rows


def unwrapped(angles: Array, low: float, high: float, longest: Array | float) -> Array:
    """Return one joint's `angles` without wraps, on the turn that lies best between `low` and `high`.

    Args:
        longest: The largest step that can be real motion, from each row to the next; rad.
    """
    steps = np.diff(angles)
    turns = np.round(steps / (2 * np.pi))
    wraps = (np.abs(steps - 2 * np.pi * turns) < _SEAM) & (np.abs(steps) > longest) & (np.abs(turns) == 1)
    angles = angles - 2 * np.pi * np.r_[0, np.cumsum(turns * wraps)]
    shifts = 2 * np.pi * np.array([0, -1, 1] if wraps.any() or len(angles) >= DENSE else [0])
    outside = np.maximum(np.maximum(low - angles.min() - shifts, angles.max() + shifts - high), 0)
    return angles + shifts[outside.argmin()] if outside.min() < _SEAM / 10 else angles


def spikes(values: Array, noise: Array) -> Array:
    """Return which rows of a recorded path jump far from both neighbours, as a bad reading does."""
    steps = np.diff(values, axis=0)
    if len(values) < DENSE:
        return np.zeros(len(values), bool)
    far = np.abs(steps) > _SPIKE * np.maximum(noise, np.quantile(np.abs(steps), 0.9, axis=0))
    return np.r_[False, (far[1:] & far[:-1] & (steps[1:] * steps[:-1] < 0)).any(axis=1), False]


def denoised(times: Array, values: Array, most: Array) -> Array:
    """Return `values` (rows, columns), smoothed by as much as their own noise explains, if that is under `most`."""
    if len(times) < DENSE:
        return values
    from scipy.signal import savgol_filter

    # A third difference leaves next to nothing of a motion that is sampled densely, and 20 times the noise's variance.
    even, smooth = np.linspace(times[0], times[-1], len(times)), values.copy()
    widest = min(len(times) // 2, max(5, int(_WIDEST / (even[1] - even[0]))), 201)
    for column, bound in zip(smooth.T, most, strict=True):
        raw = np.interp(even, times, column)
        noise = np.sqrt(np.mean(np.diff(raw, 3) ** 2) / 20)
        for width in np.unique(np.geomspace(5, widest, 8).astype(int) | 1) if 1e-7 < noise < bound else ():
            fitted = savgol_filter(raw, width, 3)
            if np.sqrt(np.mean((fitted - raw) ** 2)) > _ALLOWANCE * noise:
                break
            column[:] = np.interp(times, even, fitted)
    return smooth
