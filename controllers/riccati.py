"""The Riccati sweep that LQR, iLQR and DDP share, on the layout of `armloop.dynamics.derivatives`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from armloop.common.arrays import Array
from armloop.common.boxqp import box_qp
from armloop.common.jit import jit
from armloop.dynamics.derivatives import padded_width
from armloop.dynamics.kernel import Kernel, call

_TILE_ROWS, _TILE_COLUMNS = 4, 8


@intrinsic
def _multiply_add(_: Any, out: Any, base: Any, left: Any, right: Any, rows: Any, depth: Any) -> Any:
    """`out[:rows] = base[:rows] + left[:depth, :rows].T @ right[:depth]`, for matrices of one padded width.

    At these sizes BLAS spends its time on the call and Numba on loop tails, so tiles are kept in registers here.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, base, left, right = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:4], arguments, strict=False)
        )
        whole, vector = ir.IntType(64), ir.VectorType(ir.DoubleType(), _TILE_COLUMNS)
        width, lane = builder.extract_value(out.shape, 1), ir.IntType(32)(0)

        def at(matrix: Any, row: Any, column: Any, kind: Any = vector) -> Any:
            index = builder.add(builder.mul(row, width), column)
            return builder.bitcast(builder.gep(matrix.data, [index]), kind.as_pointer())

        sums = [cgutils.alloca_once(builder, vector) for _ in range(_TILE_ROWS)]
        with (
            cgutils.for_range_slice(builder, whole(0), arguments[4], whole(_TILE_ROWS)) as (top, _),
            cgutils.for_range_slice(builder, whole(0), width, whole(_TILE_COLUMNS)) as (column, _),
        ):
            tile = [(builder.add(top, whole(i)), total) for i, total in enumerate(sums)]
            for row, total in tile:
                builder.store(builder.load(at(base, row, column), align=8), total)
            with cgutils.for_range(builder, arguments[5]) as loop:
                values = builder.load(at(right, loop.index, column), align=8)
                for row, total in tile:
                    factor = builder.load(at(left, loop.index, row, ir.DoubleType()))
                    spread = builder.insert_element(vector(ir.Undefined), factor, lane)
                    spread = builder.shuffle_vector(
                        spread, spread, ir.VectorType(lane.type, _TILE_COLUMNS)(None)
                    )
                    product = builder.fmul(spread, values, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for row, total in tile:
                builder.store(builder.load(total), at(out, row, column), align=8)

    return types.void(out, base, left, right, types.int64, types.int64), generate


@jit
def _sweep(
    dynamics: Array,
    costs: Array,
    scratch: Array,
    room: Array,
    damping: float,
    gains: Array,
    steps: Array,
    values: Array,
    curvature: int,
    places: Array,
    points: Array,
) -> float:
    nu, nx = np.uint64(gains.shape[1]), np.uint64(gains.shape[2])
    nz = nx + nu
    value, zero, carried, local, policy, inverse, hessian = (
        scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5], scratch[6],
    )  # fmt: skip
    gradient, free, work = np.empty(nu), np.empty(nu, np.bool_), np.empty((2, np.int64(nu)))
    point, second = np.empty(np.int64(nx) + points.shape[1]), np.empty(len(places))
    flat, coupling, gain = scratch[3].reshape(-1), scratch[3, nx:], 0.0
    for k in range(len(gains) - 1, -1, -1):
        _multiply_add(carried, zero, value, dynamics[k], nx, nx)
        for i in range(nx):
            carried[i, nz] += value[i, nz]
        _multiply_add(local, costs[k], dynamics[k], carried, nz, nx)
        if curvature:
            for i in range(len(point)):
                point[i] = value[i, nz] if i < nx else points[k, i - np.int64(nx)]
            call(curvature, point, point, second)
            for i in range(len(places)):
                flat[places[i]] += second[i]
        for i in range(nu):
            for j in range(nu):
                hessian[i, j] = coupling[i, nx + j]
            hessian[i, i] += damping * (abs(hessian[i, i]) or 1.0)
            gradient[i] = coupling[i, nz]
        if not box_qp(hessian, gradient, room[0, k], room[1, k], steps[k], free, inverse, work):
            return np.nan
        _multiply_add(policy, zero, inverse, coupling, nu, nu)
        for i in range(nu):
            policy[i, nz] = steps[k, i]
            gain -= 0.5 * steps[k, i] * gradient[i]
            for j in range(nx):
                gains[k, i, j] = -policy[i, j]
        _multiply_add(value, local, coupling, policy, nx, nu)
        for i in range(nx):  # rounding error that is not symmetric would grow
            for j in range(i):
                value[i, j] = value[j, i]
        if len(values):
            for i in range(nx):
                for j in range(nx):
                    values[k, i, j] = value[i, j]
                values[k, i, nx] = value[i, nz]
    return gain


def _aligned_zeros(*shape: int) -> Array:
    """Vectors that straddle cache lines take twice as long to load."""
    memory = np.zeros(int(np.prod(shape)) + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + len(memory) - 8].reshape(shape)


_NO_VALUES = np.empty((0, 0, 0))
_FIRST_ORDER = 0, np.empty(0, np.uint32), np.empty((0, 0))


class Riccati:
    """Work space for sweeping backward over up to `knots` knots at a time.

    Attributes:
        dynamics, costs: Each knot's model, for the caller to fill.
        value: The cost-to-go after the last knot, laid out as a knot's cost. A sweep moves it to the first knot.
    """

    def __init__(self, nx: int, nu: int, knots: int) -> None:
        width = padded_width(nx + nu)
        self.dynamics, self.costs = _aligned_zeros(knots, nx, width), _aligned_zeros(knots, width, width)
        self._scratch = _aligned_zeros(7, width, width)
        self.value, self._sizes = self._scratch[0], (nx, nu, knots)

    def __reduce__(self) -> tuple[Any, ...]:
        return Riccati, self._sizes

    def sweep(
        self,
        room: Array,
        gains: Array,
        steps: Array,
        damping: float = 0.0,
        values: Array = _NO_VALUES,
        curvature: tuple[Kernel, Array] | None = None,
    ) -> float:
        """Find the best control `steps[k] - gains[k] @ x` at the first `len(gains)` knots.

        Args:
            room: (2, knots, nu), the least and greatest step.
            damping: Added to the control's Hessian, as a share of its diagonal.
            values: (knots, nx, nx + 1), to receive each knot's cost-to-go as [Hessian, gradient].
            curvature: For DDP, the curvature kernel and each knot's [x, u, parameters].

        Returns:
            About how much the cost will fall; NaN if the control's Hessian is not positive definite.
        """
        second = (curvature[0].address, curvature[0].places, curvature[1]) if curvature else _FIRST_ORDER
        return _sweep(self.dynamics, self.costs, self._scratch, room, damping, gains, steps, values, *second)
