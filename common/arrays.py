"""Array types, and the check on arrays that callers hand in."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from armloop.common.errors import InputError, require_at_most

Array = NDArray[Any]


def checked(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """Return a finite float64 copy of `value` with this shape; None allows any length on that axis."""
    try:
        array = np.array(value, dtype=float, ndmin=len(shape), order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim != len(shape) or any(s not in (None, a) for s, a in zip(shape, array.shape, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {array.shape}, and needs ({wanted}).")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return array


def for_each(name: str, value: ArrayLike, count: int) -> Array:
    """Return one number or `count` of them as a float64 array (count,). Infinity is allowed."""
    try:
        return np.full(count, np.ravel(value), dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be one number or {count} of them, not {value!r:.80}.") from None


def resampled(due: Array | float, times: Array, rows: Array) -> Array:
    """Return `rows` (count, columns), which are at the rising `times`, interpolated linearly at the times `due`."""
    return np.column_stack([np.interp(due, times, column) for column in rows.T])


def whole(name: str, value: float, least: int, most: int) -> int:
    """Return a count as an int. A float that is whole but for rounding, such as `2 / 0.1`, will do."""
    if not isinstance(value, Real):
        raise InputError(f"{name} is {value!r:.80}, and must be a whole number of at least {least}.")
    require_at_most(name, value, most)
    if value < least or abs(value - round(value)) > 1e-6:
        raise InputError(f"{name} is {value:g}, and must be a whole number of at least {least}.")
    return round(value)
