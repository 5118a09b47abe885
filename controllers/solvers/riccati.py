"""The Riccati step that LQR, iLQR and DDP share, on the layout of `armloop.dynamics.compiler.derivatives`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from armloop.common.arrays import Array
from armloop.common.boxqp import box_qp
from armloop.common.jit import jit
from armloop.dynamics.compiler.derivatives import padded_width
from armloop.dynamics.compiler.kernel import vector_bits

VALUE, DYNAMICS, COST, POLICY, ROOM, _ZERO, _CARRIED, _LOCAL, _INVERSE, _MATRICES = range(10)
"""The matrices of a `work_space`. The value, the cost-to-go, is laid out as a knot's cost."""

_TILE_ROWS, _TILE_COLUMNS = 8 if vector_bits() == 512 else 4, 8  # eight registers of sums
_VECTOR = ir.VectorType(ir.DoubleType(), _TILE_COLUMNS)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _TILE_COLUMNS)(None))


def _fused(builder: Any, base: Any, left: Any, right: Any) -> Any:
    return builder.fadd(base, builder.fmul(left, right, flags=["contract"]), flags=["contract"])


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
        whole, width = ir.IntType(64), builder.extract_value(out.shape, 1)

        def at(matrix: Any, row: Any, column: Any, kind: Any = _VECTOR) -> Any:
            index = builder.add(builder.mul(row, width), column)
            return builder.bitcast(builder.gep(matrix.data, [index]), kind.as_pointer())

        sums = [cgutils.alloca_once(builder, _VECTOR) for _ in range(_TILE_ROWS)]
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
                    builder.store(_fused(builder, builder.load(total), _spread(builder, factor), values), total)
            for row, total in tile:
                builder.store(builder.load(total), at(out, row, column), align=8)

    return types.void(out, base, left, right, types.int64, types.int64), generate


@intrinsic
def _add_row(_: Any, out: Any, base: Any, factor: Any, row: Any) -> Any:
    """`out[:] = base + factor * row`, for rows of one padded width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, base, row = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1, 3))
        whole, spread = ir.IntType(64), _spread(builder, arguments[2])
        with cgutils.for_range_slice(builder, whole(0), out.nitems, whole(_TILE_COLUMNS)) as (column, _):
            out, base, row = (
                builder.bitcast(builder.gep(each.data, [column]), _VECTOR.as_pointer()) for each in (out, base, row)
            )
            builder.store(
                _fused(builder, builder.load(base, align=8), spread, builder.load(row, align=8)), out, align=8
            )

    return types.void(out, base, types.float64, row), generate


def work_space(nx: int, nu: int) -> Array:
    """Return the matrices that `riccati_step` works on. Each starts a cache line, or loads would take twice as long."""
    width = padded_width(nx + nu)
    memory = np.zeros(_MATRICES * width * width + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + len(memory) - 8].reshape(-1, width, width)


@jit(allocates=False)
def _eliminate(coupling: Array, policy: Array, zero: Array, nx: int, nu: int) -> bool:
    """Set the policy to the unbounded minimiser, by Gauss-Jordan; False if the Hessian is not positive definite."""
    rows = coupling
    for k in range(nu):
        pivot = rows[k, nx + k]
        if not pivot > 0:
            return False
        scale = -1 / pivot
        for i in range(k + np.uint64(1), nu):  # these first, since the next pivot waits for them
            _add_row(policy[i], rows[i], scale * rows[i, nx + k], rows[k])
        for i in range(k):
            _add_row(policy[i], rows[i], scale * rows[i, nx + k], rows[k])
        _add_row(policy[k], zero, scale, rows[k])
        rows = policy
    return True


@jit(allocates=False)
def riccati_step(work: Array, nx: int, nu: int, damping: float, free: Array, dt: float) -> float:
    """Move `work[VALUE]` back over the knot whose model is `work[DYNAMICS]` and `work[COST]`.

    The best control within the bounds `work[ROOM, :2]` is left in `work[POLICY]`, as a matrix on [x, _, 1].

    Args:
        damping: Added to the control's Hessian, as a share of its diagonal.
        free: (nu,) booleans, as scratch space.
        dt: If not 0, the state is `[q, v]` and the next `q` is `q + dt * (the next v)`. That halves the work, and
            the dynamics' rows for `q` are not read.

    Returns:
        About how much the cost will fall; NaN if the control's Hessian is not positive definite.
    """
    x, u = np.uint64(nx), np.uint64(nu)  # unsigned indices spare Numba's test for negative ones
    z = x + u
    value, carried, local, policy, room = work[VALUE], work[_CARRIED], work[_LOCAL], work[POLICY], work[ROOM]
    # The next state is `P z + G S z`: P keeps the first `n` entries, S is the dynamics' other rows, G is `[dt I; I]`.
    n = x // np.uint64(2) if dt else np.uint64(0)
    speeds, folded, zero = work[DYNAMICS, n:], work[_INVERSE], work[_ZERO, 0]
    for i in range(x - n):
        _add_row(folded[i], value[n + i], dt, value[i])
    for i in range(x):
        for j in range(n, z):
            value[i, j] = 0.0
    _multiply_add(carried, value, folded, speeds, nx, x - n)
    for i in range(n):
        _add_row(carried[n + i], carried[n + i], dt, carried[i])
    _multiply_add(local, work[COST], speeds, carried[n:], nx + nu, x - n)
    for i in range(n):
        _add_row(local[i], local[i], 1.0, carried[i])
    coupling = local[nx:]
    for i in range(u):
        coupling[i, x + i] += damping * (abs(coupling[i, x + i]) or 1.0)
    inside = _eliminate(coupling, policy, zero, x, u)
    for i in range(u):
        inside &= room[0, i] <= policy[i, z] <= room[1, i]
    if not inside:
        hessian, inverse, gradient, step = carried, work[_INVERSE], room[2, :nu], room[3, :nu]
        for i in range(u):
            gradient[i] = coupling[i, z]
            for j in range(u):
                hessian[i, j] = coupling[i, x + j]
        if not box_qp(hessian, gradient, room[0], room[1], step, free, inverse, room[4:]):
            return np.nan
        _multiply_add(policy, work[_ZERO], inverse, coupling, nu, nu)
        for i in range(u):
            policy[i, z] = step[i]
    _multiply_add(value, local, coupling, policy, nx, nu)
    for i in range(x):  # rounding error that is not symmetric would grow
        for j in range(i):
            value[i, j] = value[j, i]
    fall = 0.0
    for i in range(u):
        fall -= 0.5 * policy[i, z] * coupling[i, z]
    return fall
