"""Refusing lengths that are plainly not metres, with the unit that they are probably in."""

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.obstacles import solid_of
from armloop.dynamics.scene_spec import Obstacle

ROOM, ROOM_IN_ARMS = 12.0, 10.0
"""An arm's surroundings end this many metres from it, or this many of its lengths if that is more. That leaves room
for a 10 m throw, while a point in centimetres lies beyond it even for an arm on a desk."""

_UNITS = {"centimetres": 0.01, "millimetres": 0.001}


def likely_unit(length: float, usual: float) -> tuple[str, float]:
    """Return the unit, and its size in m, in which a `length` comes nearest to what is `usual` (m)."""
    return min(_UNITS.items(), key=lambda unit: abs(np.log(max(length, 1e-9) * unit[1] / usual)))


def not_metres(what: str, values: ArrayLike, length: float, usual: float) -> InputError:
    """Return the error for `values`, of which `length` is the measure that cannot be in metres."""
    unit, scale = likely_unit(length, usual)
    given, meant = (", ".join(f"{value:zg}" for value in factor * np.ravel(values)) for factor in (1.0, scale))
    return InputError(f"{what}: {given} is not in metres, by the look of it. If that is {unit}, give {meant}.")


def room_for(size: float) -> float:
    """Return how far the surroundings of an arm `size` metres long extend, m."""
    return max(ROOM, ROOM_IN_ARMS * size)


def require_obstacles(obstacles: list[Obstacle], base: Array, size: float, noun: str = "obstacle") -> None:
    """Refuse obstacles far from an arm `size` metres long at `base` (3,), and those that hold all of it."""
    for index, obstacle in enumerate(obstacles, 1):
        name = f"{noun} {index}"
        solid = solid_of(obstacle, name)
        offset, radius = np.abs((solid.origin - base) @ solid.rotation), obstacle.radius or 0.0
        if np.linalg.norm(offset) > room_for(size):
            raise not_metres(f"The center of {name}", obstacle.center, float(np.linalg.norm(solid.origin)), size / 2)
        if obstacle.size and (solid.size - offset).min() > size:
            raise not_metres(f"The size of {name}", obstacle.size, max(obstacle.size), size / 2)
        if obstacle.height and min(radius - np.hypot(*offset[:2]), solid.size[1] - offset[2]) > size:
            raise not_metres(f"The radius and height of {name}", (radius, obstacle.height), obstacle.height, size / 4)
        if not obstacle.height and radius - np.linalg.norm(offset) > size:
            raise not_metres(f"The radius of {name}", radius, radius, size / 8)
        if solid.vertices is not None and (span := np.ptp(solid.vertices, axis=0).max()) > room_for(size):
            unit, scale = likely_unit(span, size / 4)
            raise InputError(
                f"The mesh of {name} is {span:.3g} m long. If it is in {unit}, give it `scale: {scale:g}`."
            )
