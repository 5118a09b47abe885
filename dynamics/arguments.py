"""Numbers and orientations that a user passes, checked. Plain floats take a microsecond, for `Arm.ik`'s sake."""

import math
from numbers import Real
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError

ROUNDING = 1e-4  # rad or m by which a pose typed to four decimals may pass a limit
MAX_ANGLE = 4 * math.pi + 0.01  # beyond two turns, a typed angle is taken for degrees


def floats(name: str, value: Any, size: int | None) -> list[float]:
    """Return `value` as `size` finite numbers. NumPy alone would take "1" and True for numbers."""
    entries = value.tolist() if type(value) is np.ndarray else value
    plain = type(entries) is list and size in (None, len(entries)) and {float, int}.issuperset(map(type, entries))
    if plain and math.isfinite(sum(entries)):
        return entries
    array = checked(name, value, size)
    if any(isinstance(entry, str | bytes | bool) for entry in np.array(value, dtype=object).flat):
        raise InputError(f"{name} must hold numbers, not {value!r:.80}.")
    return array.tolist()


def numbers(name: str, value: Any, size: int | None) -> Array:
    """Return `floats` as an array (size,)."""
    return np.array(floats(name, value, size), dtype=float)


def require_radians(what: str, *angles: float) -> None:
    """Refuse angles that can only be degrees."""
    for angle in angles:
        if abs(angle) > MAX_ANGLE:
            raise InputError(
                f"{what} holds {angle:g}, which looks like degrees. Give radians: {math.radians(angle):.4f}."
            )


def time_step(dt: Any) -> float:
    """Return a step or a control period as a float, s."""
    if not (isinstance(dt, Real) and 0 < float(dt) <= 1):
        raise InputError(f"dt is {dt!r:.80}, and must be between 0 and 1 s.")
    return float(dt)


def out_of_range(what: str, joint: str, value: float, low: float, high: float, slides: bool) -> InputError:
    """Return the error for a joint position outside its range."""
    unit = "m" if slides else "rad. Give radians, not degrees" if abs(value) > math.pi else "rad"
    return InputError(f"{what} puts {joint!r} at {value:g}, outside its range of {low:.4g} to {high:.4g} {unit}.")


def rotation_entries(name: str, orientation: Any) -> list[float]:
    """Return the matrix, row by row, of a roll, pitch and yaw about fixed axes, or of a quaternion (w, x, y, z)."""
    values = floats(name, orientation, None)
    if len(values) == 3:
        require_radians(name, *values)
        (cr, cp, cy), (sr, sp, sy) = map(math.cos, values), map(math.sin, values)
        return [
            cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr,
            sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr,
            -sp, cp * sr, cp * cr,
        ]  # fmt: skip
    if len(values) != 4 or abs((length := math.hypot(*values)) - 1) > 0.5:
        raise InputError(f"{name} must be a roll, pitch and yaw, or a unit quaternion (w, x, y, z).")
    (w, x, y, z), s = values, 2 / length**2
    return [
        1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y),
        s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x),
        s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y),
    ]  # fmt: skip


def rotation_matrix(name: str, orientation: Any) -> Array:
    """Return `rotation_entries` as an array (3, 3)."""
    return np.reshape(rotation_entries(name, orientation), (3, 3))
