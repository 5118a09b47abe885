"""The signed distance between two convex shapes, by the method of Gilbert, Johnson and Keerthi (1988).

Every answer is the gap along some direction, so it is never more than the true distance, however early the search ends.
All is in the frame of the second shape. The first is at two poses at once: its hull over both holds its motion between.
"""

from math import inf, sqrt
from typing import Any

import numpy as np

from armloop.common.jit import jit
from armloop.planning.geometry.pointers import integer, record_dtype
from armloop.planning.geometry.simd import dot, first_lane, greatest, if_less, lanes, larger, load, point, store

_PRECISION = 1e-7  # m
_ITERATIONS = 40  # polyhedra take under ten, and curved shapes up to thirty
_PARTED = 1e-3  # m by which shapes that overlap are moved clear, to find the next direction to part them in


class Shape:
    """The layout of a shape's record, in m and in its own frame. It is never instantiated."""

    # Exactly: the hull of blocks of vertices, plus an ellipsoid with these squared half axes, plus a ball.
    first_block: np.int64
    end_block: np.int64
    xx: np.float64
    yy: np.float64
    zz: np.float64
    ball: np.float32
    # From outside: a box with these half edges, plus a disc round z, plus that ball.
    x: np.float32
    y: np.float32
    z: np.float32
    disc: np.float32
    is_tight: np.bool_  # that is the shape itself
    bound: np.float32  # the radius round its origin that holds it
    first_sphere: np.int64
    end_sphere: np.int64
    body: np.int64  # MuJoCo's, or for an obstacle, a number after those


SHAPE = record_dtype(Shape)


@jit(allocates=False)
def _support(shape: Shape, vertices: Any, x: float, y: float, z: float, axes: Any) -> Any:
    """Return the shape's farthest point in a direction, its ball aside, as a sum of the three `axes`."""
    best, where = lanes(-inf), lanes(0)
    for block in range(shape.first_block, shape.end_block):
        at = 24 * block
        along = load(vertices, at) * x + load(vertices, at + 8) * y + load(vertices, at + 16) * z
        best, where = larger(along, best), if_less(best, along, block, where)
    lane = first_lane(~(best < greatest(best)))
    vertex = point(vertices, 24 * int(where[lane]) + lane, 8)
    scale = shape.xx and 1 / sqrt(shape.xx * x * x + shape.yy * y * y + shape.zz * z * z + 1e-60)
    x, y, z = shape.xx * x * scale, shape.yy * y * scale, shape.zz * z * scale
    return axes[0] * (vertex[0] + x) + axes[1] * (vertex[1] + y) + axes[2] * (vertex[2] + z)


@jit(allocates=False)
def _nearest(simplex: Any, count: int, new: Any) -> tuple[Any, int]:
    """Add a point to `count` others. Return the point of their hull nearest to zero, and how many it needs."""
    e, f, g = load(simplex, 0) - new, load(simplex, 4) - new, load(simplex, 8) - new
    ee, ff, gg, ef, eg, fg = dot(e, e), dot(f, f), dot(g, g), dot(e, f), dot(e, g), dot(f, g)
    en, fn, gn = -dot(e, new), -dot(f, new), -dot(g, new)
    nearest, least, kept = new, dot(new, new), 0
    for face in range(1, 1 << count):  # Cramer's rule, with the rows of the identity for the points left out
        i, j, k = float(face & 1), float(face >> 1 & 1), float(face >> 2)
        a, b, c = ee * i + (1 - i), ff * j + (1 - j), gg * k + (1 - k)
        ab, ac, bc = ef * i * j, eg * i * k, fg * j * k
        aa, ba, ca, cb = b * c - bc * bc, ac * bc - ab * c, ab * bc - ac * b, ab * ac - a * bc
        scale = 1 / (a * aa + ab * ba + ac * ca)
        r = (aa * en + ba * fn + ca * gn) * i * scale
        s = (ba * en + (a * c - ac * ac) * fn + cb * gn) * j * scale
        t = (ca * en + cb * fn + (a * b - ab * ab) * gn) * k * scale
        candidate = new + e * r + f * s + g * t
        if (r >= 0) & (s >= 0) & (t >= 0) & (r + s + t <= 1) and dot(candidate, candidate) < least:
            nearest, least, kept = candidate, dot(candidate, candidate), face
    size = 0
    for index in range(count):
        store(simplex, 4 * size, load(simplex, 4 * index))
        size += kept >> index & 1
    store(simplex, 4 * size, new)
    return nearest, size + 1


@jit(allocates=False)
def distance(
    first: Shape, second: Shape, vertices: Any, frame: Any, one: int, two: int,
    direction: Any, least: float, enough: float, work: Any,
) -> tuple[float, Any]:  # fmt: skip
    """Return the distance (m; minus the depth, if they overlap), and the direction in which `first` lies clear.

    Args:
        frame: The axes and origin of `first`, (4, 3, lanes), of which `one` and `two` are two lanes.
        direction: A unit vector to try first.
        least, enough: The search ends once the distance is known to be outside these.
        work: Room for the simplex (4, 4), and then the identity (4, 4).
    """
    early = point(frame, one, 8), point(frame, one + 24, 8), point(frame, one + 48, 8), point(frame, one + 72, 8)
    late = point(frame, two, 8), point(frame, two + 24, 8), point(frame, two + 48, 8), point(frame, two + 72, 8)
    fixed = load(work, 16), load(work, 20), load(work, 24), load(work, 16) * 0
    balls, d, shift = float(first.ball + second.ball), direction, fixed[3]
    best, before, length, count, probes, left = -inf, -inf, inf, integer(0), -1, _ITERATIONS
    while True:
        new = _support(first, vertices, -dot(early[0], d), -dot(early[1], d), -dot(early[2], d), early) + early[3]
        if one != two:
            moved = _support(first, vertices, -dot(late[0], d), -dot(late[1], d), -dot(late[2], d), late) + late[3]
            new = moved if dot(moved - new, d) < 0 else new
        new = new - _support(second, vertices, d[0], d[1], d[2], fixed)
        if dot(new, d) - balls > best:
            best, direction = dot(new, d) - balls, d
        if best > enough:
            break
        if probes <= 0:
            nearest, count = _nearest(work, count, new + shift)
            last, length, left = length, sqrt(dot(nearest, nearest)), left - 1
            if probes and length - balls < least:
                break
            overlaps = count == 4 or length < _PRECISION
            if not overlaps and left and last - dot(new + shift, d) > _PRECISION and length < last:
                d = nearest * (1 / length)
                continue
            if not (overlaps if probes else best > before + _PRECISION):
                break
            probes = 13 * (probes < 0)
        # They overlap. Try the axes of both; then part them the best way yet, and find the nearest points from there.
        if probes > 1:
            axis = (probes - 2) // 2
            d = (load(work, 16 + 4 * axis) if axis < 3 else point(frame, one + 24 * (axis - 3), 8)) * (
                probes % 2 * 2 - 1
            )
            probes -= 1
        else:
            d, shift = direction, direction * (_PARTED - best - balls)
            before, length, count, probes, left = best + 1e-6, inf, integer(0), 0, _ITERATIONS
    return best, direction
