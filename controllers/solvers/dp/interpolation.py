"""Multilinear interpolation on a grid: the compiled parts, and `GridTable`, which a control loop reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.jit import jit
from armloop.controllers.solvers.dp.axis import Axis

MAX_AXES = 8  # a look-up blends 2 ** axes nodes
# Controls are blended slightly off centre. Midway between two equally good and opposite ones, as for a pendulum that
# hangs at rest, an even blend would do nothing for ever.
LEAN, EVEN, NEAREST = 0.05, 0.0, -1.0


@intrinsic
def interpolate(_: Any, values: Any, cell: Any, strides: Any, fractions: Any, first: Any) -> Any:
    """In a Numba loop: blend the corners of `cell`, by the fractions from flat index `first` on.

    Both arrays are C-contiguous and read as flat. The blends are unrolled here, for the length of `strides`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, parts = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3))

        def load(data: Any, index: Any) -> Any:
            return builder.fpext(builder.load(builder.gep(data, [index])), ir.DoubleType())

        def blend(index: Any, axis: int) -> Any:
            if axis == len(strides):
                return load(table, index)
            low = blend(index, axis + 1)
            high = blend(builder.add(index, builder.extract_value(arguments[2], axis)), axis + 1)
            fraction = load(parts, builder.add(arguments[4], ir.IntType(64)(axis)))
            return builder.fadd(
                low, builder.fmul(fraction, builder.fsub(high, low), flags=["contract"]), flags=["contract"]
            )

        return blend(arguments[1], 0)

    return types.float64(values, types.int64, strides, fractions, types.int64), generate


@jit
def locate(x: float, low: float, density: float, cells: float, periodic: float) -> tuple[int, float, bool]:
    """Return the cell that holds x, the fraction of the way through it, and whether x lies beyond the axis."""
    place = (x - low) * density
    if 0 <= place < cells:
        return int(place), place - int(place), False
    if periodic:
        place -= cells * np.floor(place / cells)
    inside = min(max(place, 0.0), cells)
    if math.isnan(place):
        return 0, place, True
    cell = int(min(inside, cells - 1))
    return cell, inside - cell, abs(inside - place) > 1e-9


@jit(vectorize=True)
def _look_up(table: Array, geometry: Array, strides: tuple[int, ...], points: Array, out: Array, lean: float) -> None:
    """Fill `out` (n, columns) from `table` (nodes, columns), whose strides these are. See `LEAN`."""
    fractions = np.empty(len(strides))
    for p in range(len(points)):
        cell = 0
        for d in range(len(strides)):
            index, fraction, _ = locate(points[p, d], geometry[d, 0], geometry[d, 1], geometry[d, 2], geometry[d, 3])
            cell += index * strides[d]
            fractions[d] = np.rint(fraction) if lean == NEAREST else fraction + lean * fraction * (1 - fraction)
        for column in range(out.shape[1]):
            out[p, column] = interpolate(table, cell + column, strides, fractions, 0)


def layout(axes: Sequence[Axis], columns: int = 1) -> tuple[Array, tuple[int, ...]]:
    """Return each axis's arguments to `locate`, (d, 4), and the strides of a table with `columns` numbers a node."""
    require_at_most("The number of axes", len(axes), MAX_AXES)
    geometry = np.array([(axis.low, 1 / axis.spacing, axis.count - 1, axis.periodic) for axis in axes], dtype=float)
    return geometry, tuple(columns * math.prod(int(axis.count) for axis in axes[d + 1 :]) for d in range(len(axes)))


class GridTable:
    """The least cost and the best control at each node of a grid. Beyond an axis's end, the edge carries on.

    Look-ups take one state (nx,) or many (..., nx).

    Attributes:
        values: (*grid), and `controls`: (*grid, nu). With a horizon, each has the step in front.
    """

    def __init__(self, axes: Sequence[Axis], values: ArrayLike, controls: ArrayLike) -> None:
        self.axes, shape = tuple(axes), tuple(axis.count for axis in axes)
        self.values = np.ascontiguousarray(values, float)
        self.controls = np.ascontiguousarray(controls, float)
        timed = self.values.ndim - len(shape)
        if timed not in (0, 1) or self.values.shape[timed:] != shape or self.controls.shape[timed:-1] != shape:
            raise InputError(
                f"The values {self.values.shape} and controls {self.controls.shape} do not fit a grid of {shape}."
            )
        self._geometry, self._strides = layout(axes)
        self._wide_strides, self._timed = layout(axes, self.controls.shape[-1])[1], timed
        self._values = self.values.reshape(-1, math.prod(shape), 1)
        self._controls = self.controls.reshape(-1, math.prod(shape), self.controls.shape[-1])

    def value(self, x: ArrayLike, step: int = 0) -> Any:
        """Return the least expected cost from `x`."""
        return self._read(self._values, self._strides, x, step, EVEN)[..., 0][()]

    def action(self, x: ArrayLike, step: int = 0, *, blend: bool = True) -> Array:
        """Return the control, (nu,). Without `blend` it is the nearest node's: for headings, gears and the like."""
        return self._read(self._controls, self._wide_strides, x, step, LEAN if blend else NEAREST)

    def _read(self, tables: Array, strides: tuple[int, ...], x: ArrayLike, step: int, lean: float) -> Array:
        try:
            points = np.ascontiguousarray(x, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"x must be an array of numbers: {error}") from None
        if points.shape[-1] != len(strides):
            raise InputError(f"x has shape {points.shape}, and its last axis needs length {len(strides)}.")
        if self._timed and not 0 <= step < len(tables):
            raise InputError(f"step is {step}, and must be from 0 to {len(tables) - 1}.")
        table = tables[step * self._timed]
        out = np.empty((points.size // len(strides), table.shape[1]))
        _look_up(table, self._geometry, strides, points.reshape(-1, len(strides)), out, lean)
        return out[0] if points.ndim == 1 else out.reshape(*points.shape[:-1], table.shape[1])
