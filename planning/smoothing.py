"""Bounding the jerk of a motion with a moving average."""

import math

import numpy as np

from armloop.common.arrays import Array
from armloop.planning.curves import Curve


def jerk_limited(curve: Curve, places: Array, most: Array, exactly: bool) -> Array:
    """Return the poses at `places`, averaged over the fewest knots that keep third differences within `most` (n,).

    An average keeps within the speed and acceleration of what it averages. `exactly` averages the places instead.
    """
    poses = curve.at(places)
    poses[-1] = curve.q[-1]
    ramp = (np.abs(differences(poses, 2)) / most).max()
    window = max(ramp, 1.0)
    while True:  # twice the ramp always suffices: it is the time from one extreme to the other
        smooth = curve.at(_averaged(places[:, None], window)[:, 0]) if exactly else _averaged(poses, window)
        smooth[-1] = curve.q[-1]
        excess = (np.abs(differences(smooth, 3)) / most).max()
        if excess <= 1 + 1e-6 or window >= 2 * ramp:
            return smooth
        window = min(1.05 * excess * window, 2 * ramp)


def differences(poses: Array, order: int) -> Array:
    """Return the differences of a motion that is at rest before and after `poses`."""
    values = np.concatenate([poses[:1], poses[:1], poses, poses[-1:], poses[-1:]])
    for _ in range(order):
        values = values[1:] - values[:-1]
    return values


def _averaged(values: Array, window: float) -> Array:
    """Return the moving average of `values` (knots, n) over `window` knots, until it has come to rest."""
    whole = math.ceil(window)
    sums = np.zeros((len(values) + 2 * whole - 1, values.shape[1]))
    sums[whole : whole + len(values)], sums[whole + len(values) :] = values - values[0], values[-1] - values[0]
    sums = sums.cumsum(axis=0)
    oldest = sums[:-whole] + (whole - window) * (sums[1 : len(sums) - whole + 1] - sums[:-whole])
    return values[0] + (sums[whole:] - oldest) / window
