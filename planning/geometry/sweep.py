"""Whether the arm stays clear all along a straight line in joint space.

Eight poses on the line are placed at once, one in each lane. Between two of them, every point of the arm stays within a
known `sag` of its chord. Pairs of shapes are ruled out by ever closer tests of those chords: one ball round all eight
poses, the shape's bounding sphere, the spheres that cover it, and at last the exact shapes.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from math import ceil, inf, sqrt
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.compiler.kernel import Kernel
from armloop.planning.geometry.gjk import SHAPE, Shape, distance
from armloop.planning.geometry.pointers import doubles, floats, integer, octets, pointer_to, record_dtype, run_kernel
from armloop.planning.geometry.simd import (
    dot,
    first_lane,
    following,
    greatest,
    if_less,
    lane_numbers,
    lanes,
    larger,
    load,
    point,
    root,
    store,
)

CLEAR, RECEDING, _UNSURE, BLOCKED = range(4)
"""Verdicts. `RECEDING` means that some parts are nearer than they should be, but get no nearer."""

STRICT, LENIENT, MEASURING, _HASTY = range(4)
"""Modes. Only a lenient sweep finds `RECEDING`. A measuring one stays at a pose, and lists what is near in `found`."""

LIFT_OFF = 0.5
"""Parts that lie on each other at an end must have parted within this many rad, so that the arm is not dragged.
Within twice that, they must have the usual clearance. Chosen by trial."""

_ROUNDING = 1e-5  # m; ten times the error of placing the shapes in float32
_LYING = 1e-4  # m; parts that are nearer lie on each other, since rounding could hide a share of their distance
_ROUGHNESS = 1e-3  # m by which parts that lie on each other may sink further as they part
_LONGEST_STEP = 0.2  # rad between poses
_FINEST = 1 / 30  # of the usual step: what is still in doubt then, counts as touching


class Pair:
    """The layout of what is known of two shapes. It is never instantiated."""

    joint: np.int64  # while this joint is between `low` and `high`, they are clear
    low: np.float32
    high: np.float32
    keep: np.float64  # the most clearance that is asked of them, m


class Header:
    """The layout of `Tables` for compiled code: its counts, and the address of each array. It is never instantiated."""

    place: np.int64
    sag: np.float64
    n: np.int64
    moving: np.int64
    count: np.int64  # of shapes
    motion: np.int64
    shapes: np.int64
    vertices: np.int64
    spheres: np.int64
    columns: np.int64
    partners: np.int64
    pairs: np.int64
    ends: np.int64
    frames: np.int64
    lanes: np.int64
    work: np.int64


PAIR, _HEADER = record_dtype(Pair), record_dtype(Header)
_header, _shape, _pair = pointer_to(_HEADER), pointer_to(SHAPE), pointer_to(PAIR)

EXCUSES, FOUND = 32, 33
"""Where `Tables.work` counts the rows of `ends` that are in use, and the rows found."""

MOST_EXCUSES = 256
"""The rows of `Tables.ends`. Further pairs are not excused."""


@dataclass(frozen=True)
class Tables:
    """An arm and its scene, as a sweep reads them. The shapes that move come first. Lengths are in m.

    Attributes:
        place: The kernel from eight poses to the `frames` of the shapes that move.
        sag: How far a point may stray from its chord, unless a near miss calls for shorter steps.
        motion: (n + 1, n). For steps `d` of the joints, `|d| @ motion[:n] @ |d| / 8` bounds that sag.
            The last row holds each joint's unit.
        shapes, vertices, spheres: See `shapes.tabulate` and `spheres.covering`.
        columns: The shapes in groups of eight, a lane each: the frame, the half edges of a box, and how much to add all
            round it; (groups, 16, 8). For those that move, the last is infinite.
        partners: For each shape that moves and each group, a bit for the shapes that it must keep clear of.
        pairs: (moving, shapes).
        ends: Rows of two bodies, the least distance allowed between them at a pose, and that pose.
        frames: Each shape's three axes and its origin in the world, at eight poses; (shapes, 4, 3, 8).
        lanes: Room for one shape's frame in another's (4, 3, 8), and then for the poses (n, 8).
        work: See `gjk.distance`. Then two counts, and the rows found: two shapes, their distance, and its limit.
    """

    place: Kernel
    sag: float
    motion: Array
    shapes: Any
    vertices: Array
    spheres: Array
    columns: Array
    partners: Array
    pairs: Any
    ends: Array
    frames: Array
    lanes: Array
    work: Array

    @cached_property
    def _header(self) -> Any:
        arrays = [getattr(self, field.name) for field in fields(self)[2:]]
        assert all(array.flags.c_contiguous for array in arrays)
        counts = self.motion.shape[1], *self.pairs.shape
        return np.array((self.place.address, self.sag, *counts, *(array.ctypes.data for array in arrays)), _HEADER)

    @cached_property
    def address(self) -> int:
        """What compiled code takes in place of these tables. It is valid for as long as they live."""
        return int(self._header.ctypes.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, tuple(getattr(self, field.name) for field in fields(self))  # addresses do not travel


@jit(allocates=False)
def _along(frame: Any, x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    """Return a vector's parts along the axes of a frame."""
    return (
        load(frame, 0) * x + load(frame, 8) * y + load(frame, 16) * z,
        load(frame, 24) * x + load(frame, 32) * y + load(frame, 40) * z,
        load(frame, 48) * x + load(frame, 56) * y + load(frame, 64) * z,
    )


@jit(allocates=False)
def _gaps(shape: Shape, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    """Return the squared distance to a shape's box and disc: from each lane's point, and from its chord to the next."""
    a, b, c = larger(abs(x) - shape.x, 0), larger(abs(y) - shape.y, 0), larger(abs(z) - shape.z, 0)
    across = a * a + b * b
    if shape.disc:
        across = larger(root(across) - shape.disc, 0)
        across = across * across
    squared, a, b, c = across + c * c, following(x) - x, following(y) - y, following(z) - z
    later = following(squared)
    return squared, if_less(squared, later, squared, later) - (a * a + b * b + c * c) * 0.25


@jit(allocates=False)
def _least(tables: Header, a: int, b: int, lane: int, clearance: float, rise: float) -> float:
    """Return the least distance allowed between two shapes, from the pose in `lane` to the next."""
    least, n = min(clearance, _pair(tables.pairs, a * tables.count + b).keep), tables.n
    for row in range(int(doubles(tables.work, 0)[EXCUSES])):
        end, unit = doubles(tables.ends, row * (3 + n)), doubles(tables.motion, n * n)
        if (end[0] == _shape(tables.shapes, a).body) & (end[1] == _shape(tables.shapes, b).body):
            spans = lanes(0)
            for j in range(n):
                spans = larger(spans, abs(load(floats(tables.lanes, 96), 8 * j) - end[3 + j]) * (1 / unit[j]))
            away = min(spans[lane], spans[lane + 1]) / LIFT_OFF
            sunk, clear = min(end[2], 0.0) * max(1 - away, 0.0), max(end[2], 0.0) + max(away - 1, 0.0) * rise
            least = min(least, sunk + clear)
    return least


@jit(allocates=False)
def _exactly(tables: Header, a: int, b: int, suspects: int, sag: float, clearance: float, mode: int) -> int:
    """Return the verdict on the exact shapes `a` and `b`, in the steps whose bits are set in `suspects`."""
    first, second, work, verdict = _shape(tables.shapes, a), _shape(tables.shapes, b), doubles(tables.work, 0), CLEAR
    vertices, frame = floats(tables.vertices, 0), floats(tables.lanes, 0)
    middle = point(frame, 72 + first_lane(suspects), 8)
    half = load(work, 16) * second.x + load(work, 20) * second.y + load(work, 24) * second.z
    way = middle - larger(if_less(middle, half, middle, half), half * -1) + middle * 1e-9 + load(work, 24) * 1e-12
    way = way * (1 / sqrt(dot(way, way)))
    while suspects:
        lane = first_lane(suspects)
        suspects &= suspects - 1
        if mode == MEASURING:
            row = doubles(tables.work, FOUND + 1 + 4 * int(work[FOUND]))
            row[2] = distance(first, second, vertices, frame, lane, lane, way, -inf, clearance, work)[0]
            row[0], row[1], row[3] = a, b, _least(tables, a, b, lane, inf, 0.0)
            work[FOUND] += row[2] < clearance
            break
        least, later = _least(tables, a, b, lane, clearance, clearance), lane + 1
        needed = max(least, min(least, 0.0) + sag)
        gap, way = distance(first, second, vertices, frame, lane, later, way, needed, needed, work)
        if gap > needed:
            continue
        if mode == LENIENT:
            now, way = distance(first, second, vertices, frame, lane, lane, way, -inf, inf, work)
            now -= _ROUNDING / 5
            if distance(first, second, vertices, frame, lane, later, way, now, now, work)[0] > now:
                verdict = RECEDING
                continue
        # The hull of two poses holds more than the motion does. That matters only where little room is asked for.
        if (
            least < 2 * sag
            and distance(first, second, vertices, frame, later, later, way, least, least, work)[0] > least
        ):
            return _UNSURE
        return BLOCKED
    return verdict


@jit(allocates=False)
def _suspects(tables: Header, a: int, b: int, steps: int, room: float, mode: int) -> int:
    """Return the bits of `steps` in which the spheres of `a` come within `room` of `b`, and leave its frame in `lanes`.

    Return -1 if the spheres show that the shapes themselves overlap, and nothing could excuse that.
    """
    first, second = _shape(tables.shapes, a), _shape(tables.shapes, b)
    own, other, frame = floats(tables.frames, 96 * a), floats(tables.frames, 96 * b), floats(tables.lanes, 0)
    x, y, z = load(own, 72) - load(other, 72), load(own, 80) - load(other, 80), load(own, 88) - load(other, 88)
    (x, y, z), outside = _along(other, x, y, z), np.float32(room) + second.ball
    steps &= _gaps(second, x, y, z)[1] < (first.bound + outside) * (first.bound + outside)
    if not steps:
        return 0
    for axis in range(0, 72, 24):
        u, v, w = _along(other, load(own, axis), load(own, axis + 8), load(own, axis + 16))
        store(frame, axis, u), store(frame, axis + 8, v), store(frame, axis + 16, w)
    store(frame, 72, x), store(frame, 80, y), store(frame, 88, z)
    if (mode == MEASURING) & (second.bound < first.bound):
        return steps  # the spheres cover only a surface, so at a single pose they would miss what lies wholly inside it
    suspects = overlaps = 0
    for index in range(first.first_sphere, first.end_sphere):
        sphere = floats(tables.spheres, 5 * index)
        i, j, k, outer, inner = sphere[0], sphere[1], sphere[2], sphere[3] + outside, sphere[4] + second.ball
        at_poses, between = _gaps(
            second,
            x + load(frame, 0) * i + load(frame, 24) * j + load(frame, 48) * k,
            y + load(frame, 8) * i + load(frame, 32) * j + load(frame, 56) * k,
            z + load(frame, 16) * i + load(frame, 40) * j + load(frame, 64) * k,
        )
        suspects |= between < outer * outer
        overlaps |= at_poses < inner * inner
    return -1 if (overlaps > 0) & (mode == _HASTY) & second.is_tight else suspects & steps


@jit(allocates=False)
def sweep(address: int, start: Any, end: Any, clearance: float, mode: int) -> int:
    """Return the verdict on the line between the poses at two pointers, along which to keep `clearance` (m).

    That is kept to within the sag. If the line is `CLEAR`, nothing touches anywhere on it but as `ends` allows.
    `address` is that of the `Tables`.
    """
    tables = _header(address, 0)
    n, groups, motion, poses = tables.n, (tables.count + 7) >> 3, doubles(tables.motion, 0), floats(tables.lanes, 96)
    bend, span, hasty = 0.0, 0.0, mode == STRICT
    for i in range(n):
        span += abs(end[i] - start[i]) / motion[n * n + i]
        for j in range(n):
            bend += motion[n * i + j] * abs((end[i] - start[i]) * (end[j] - start[j]))
    if not span < 1e6:  # no number, or no end to it
        return BLOCKED
    for row in range(int(doubles(tables.work, 0)[EXCUSES])):
        hasty &= doubles(tables.ends, row * (3 + n))[2] >= 0
    mode += hasty * _HASTY
    usual = 1 / ceil(max(sqrt(bend / (8 * tables.sag)), max(span / n / _LONGEST_STEP, 1.0)))
    done, step, worst = 0.0, usual, CLEAR
    while done < 1 - 1e-9:
        shares = lane_numbers() * step + done
        for j in range(n):
            store(poses, 8 * j, if_less(shares, 1, shares, 1) * (end[j] - start[j]) + start[j])
        run_kernel(tables.place, poses, poses, floats(tables.frames, 0))
        steps, sag = (1 << min(7, ceil((1 - done) / step - 1e-9))) - 1, bend * step * step / 8 + _ROUNDING
        verdict, room, a = CLEAR, max(clearance, sag), tables.moving
        while (a > 0) & (verdict < _UNSURE):
            a -= 1  # the hand is the likeliest to touch
            origin = floats(tables.frames, 96 * a + 72)
            x, y, z = load(origin, 0), load(origin, 8), load(origin, 16)
            cx, cy, cz = (x[0] + x[7]) / 2, (y[0] + y[7]) / 2, (z[0] + z[7]) / 2
            x, y, z = x - cx, y - cy, z - cz
            radius = sqrt(greatest(x * x + y * y + z * z)) + _shape(tables.shapes, a).bound + room + sag
            for group in range(groups):
                box = floats(tables.columns, 128 * group)
                x, y, z = _along(box, cx - load(box, 72), cy - load(box, 80), cz - load(box, 88))
                x, y = larger(abs(x) - load(box, 96), 0), larger(abs(y) - load(box, 104), 0)
                z, reach = larger(abs(z) - load(box, 112), 0), load(box, 120) + radius
                near = (x * x + y * y + z * z < reach * reach) & octets(tables.partners, a * groups)[group]
                while (near > 0) & (verdict < _UNSURE):
                    b = 8 * group + first_lane(near)
                    near &= near - 1
                    pair = _pair(tables.pairs, a * tables.count + b)
                    if (load(poses, 8 * pair.joint) < pair.low) | (pair.high < load(poses, 8 * pair.joint)):
                        suspects = _suspects(tables, a, b, steps, room, mode)
                        if suspects < 0:
                            return BLOCKED
                        if suspects:
                            verdict = max(verdict, _exactly(tables, a, b, suspects, sag, clearance, mode))
        if verdict < _UNSURE:
            done, step, worst = done + 7 * step, min(usual, 2 * step), max(worst, verdict)
        elif (verdict == _UNSURE) & (step > _FINEST * usual):
            step /= 3
        else:
            return BLOCKED
    return worst


@jit(allocates=False)
def excuse(address: int, pose: Any, within: float, share: float) -> float:
    """Add the pairs that are nearer than `within` (m) at a pose to `ends`. Return the least distance there, up to that.

    They then need keep only `share` of their distance.
    """
    tables, least = _header(address, 0), within
    work, n = doubles(tables.work, 0), tables.n
    work[FOUND] = 0
    sweep(address, pose, pose, within, integer(MEASURING))
    for index in range(int(work[FOUND])):
        found, row = doubles(tables.work, FOUND + 1 + 4 * index), int(work[EXCUSES])
        first, second = _shape(tables.shapes, int(found[0])).body, _shape(tables.shapes, int(found[1])).body
        least, allowed = min(least, found[2]), share * found[2] if found[2] > _LYING else found[2] - _ROUGHNESS
        for earlier in range(row):  # the many poses of a motion share a few rows
            end = doubles(tables.ends, earlier * (3 + n))
            same = (end[0] == first) & (end[1] == second) & (min(allowed, end[2]) > 0)
            for j in range(n):
                same &= abs(end[3 + j] - pose[j]) < LIFT_OFF / 2 * doubles(tables.motion, n * n)[j]
            if same:
                end[2], row = min(end[2], allowed), MOST_EXCUSES
        if row < MOST_EXCUSES:
            end = doubles(tables.ends, row * (3 + n))
            end[0], end[1], end[2], work[EXCUSES] = first, second, allowed, row + 1
            for j in range(n):
                end[3 + j] = pose[j]
    return least


@jit(allocates=False)
def _run(address: int, poses: Array, skip: int, clearance: float, mode: int, share: float) -> tuple[int, int]:
    """Sweep from each pose, or leniently from every other, to the one `skip` later.

    Return the first that is blocked or -1, and the worst verdict.

    With a `share` of 0 or more, `excuse` the poses instead. A second entry point would compile everything again.
    """
    first, n, worst = integer(poses.ctypes.data), poses.shape[1], CLEAR
    for index in range(0, len(poses) - skip, 1 + (mode == LENIENT)):
        if share >= 0:
            excuse(address, doubles(first, index * n), clearance, share)
            continue
        worst = max(
            worst, sweep(address, doubles(first, index * n), doubles(first, (index + skip) * n), clearance, mode)
        )
        if worst == BLOCKED:
            return index, worst
    return -1, worst


def _rows(tables: Tables, poses: Any) -> Array:
    """Return the one type of array that `_run` is compiled for."""
    return np.array(poses, dtype=float, order="C").reshape(-1, tables.motion.shape[1])


def first_blocked(tables: Tables, poses: Any, clearance: float, mode: int = STRICT, joined: bool = True) -> int:
    """Return the first of `poses` (count, n) that is blocked, or if `joined`, whose line to the next is; or -1."""
    return int(_run(tables.address, _rows(tables, poses), int(joined), float(clearance), mode, -1.0)[0])


def leniently(tables: Tables, ends: Array, clearance: float) -> int:
    """Return the worst lenient verdict on lines between pairs of `ends`, a contiguous float64 array (2 * count, n)."""
    return _run(tables.address, ends, 1, clearance, LENIENT, -1.0)[1]


def excuse_all(tables: Tables, poses: Any, within: float, share: float) -> None:
    """`excuse` each of `poses` (count, n)."""
    _run(tables.address, _rows(tables, poses), 0, float(within), STRICT, float(share))


def measure(tables: Tables, q: Array, within: float) -> list[list[float]]:
    """Return the shapes that are nearer than `within` (m) at `q`: two indices, their distance, and its limit.

    The limit is what `pairs` and `ends` say, and otherwise infinite.
    """
    tables.work[FOUND] = 0
    first_blocked(tables, q, within, MEASURING, joined=False)
    return tables.work[FOUND + 1 : FOUND + 1 + 4 * int(tables.work[FOUND])].reshape(-1, 4).tolist()
