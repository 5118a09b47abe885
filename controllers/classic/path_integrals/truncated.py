"""The moments of a Gaussian cut to an interval, accurate far into its tails and in narrow slits."""

import math

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


@jit
def truncated_moments(mean: float, variance: float, low: float, high: float) -> tuple[float, float, float]:
    """Return the log of the mass of N(mean, variance) between `low` < `high`, and that part's mean and variance."""
    deviation = math.sqrt(variance)
    near, far = max((low - mean) / deviation, -1e150), min((high - mean) / deviation, 1e150)
    if near + far < 0:
        near, far, deviation = -far, -near, -deviation
    if near < -9:  # the walls cut off less than rounding does
        return 0.0, mean, variance
    if near <= 5 and far - near >= 0.1:
        mass = math.erfc(near / math.sqrt(2)) / 2
        at_near, at_far = math.exp(-near * near / 2) / _ROOT_TWO_PI, 0.0
        if far < 12:
            mass -= math.erfc(far / math.sqrt(2)) / 2
            at_far = math.exp(-far * far / 2) / _ROOT_TWO_PI
        shift = (at_near - at_far) / mass
        shrink = 1 + (near * at_near - far * at_far) / mass - shift * shift
        return math.log(mass), mean + deviation * shift, variance * shrink
    # The closed forms cancel here. Integrate from the near edge, as far as the density matters.
    width = min(far - near, 80 / (near + math.sqrt(near * near + 80)))
    mass = first = second = 0.0
    for i in range(len(_NODES)):
        t = width * (_NODES[i] + 1) / 2
        weight = width * _WEIGHTS[i] / 2 * math.exp(-near * t - t * t / 2)
        mass, first, second = mass + weight, first + weight * t, second + weight * t * t
    shift = first / mass
    log_mass = math.log(mass / _ROOT_TWO_PI) - near * near / 2
    return log_mass, mean + deviation * (near + shift), variance * (second / mass - shift * shift)


@jit
def truncate_each(means: Array, variances: Array, low: Array, high: Array) -> Array:
    """Return `truncated_moments` of n Gaussians as (3, n)."""
    moments = np.empty((3, len(means)))
    for i in range(len(means)):
        moments[0, i], moments[1, i], moments[2, i] = truncated_moments(means[i], variances[i], low[i], high[i])
    return moments
