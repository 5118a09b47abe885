"""What makes repeated backups settle, and when they have: the discount and the tolerance."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError


def check_discount(discount: float) -> None:
    """Refuse a discount per step outside (0, 1]."""
    if not 0 < discount <= 1:
        raise InputError(f"discount is {discount}. It is a factor per step: above 0, and at most 1.")


def allowed_change(tolerance: float | None, values: Array) -> float:
    """Return the change at which `values` count as settled.

    The default is 1e-4, or less for small values. No tolerance counts that is finer than their rounding.
    """
    if tolerance is not None and not tolerance > 0:
        raise InputError(f"tolerance is {tolerance}, and must be above 0.")
    largest = float(np.abs(values).max())
    return max(tolerance or min(1e-4, 1e-6 * largest), 1e-12 * largest)
