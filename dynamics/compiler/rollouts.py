"""Batches of trajectories: policy, dynamics and cost fused into one kernel, one sample a lane."""

from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.jit import jit
from armloop.dynamics.compiler.callbacks import raise_failure
from armloop.dynamics.compiler.kernel import Kernel, call, flatten, vector_bits
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.terms import symbols, trace
from armloop.dynamics.problem import Problem

MAX_SAMPLES, MAX_BYTES = 10_000_000, 16e9  # more is taken for a mistake, before it fills the memory

_VECTOR_BITS = vector_bits()
_workers = ThreadPoolExecutor(thread_name_prefix="armloop-rollouts")


@intrinsic
def _count(_: Any, counts: Any, index: Any, amount: Any) -> Any:
    """Add to `counts[index]` atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(counts)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(start, [arguments[1]]), arguments[2], "acq_rel")

    return types.int64(counts, types.int64, types.int64), generate


@jit
def _simulate(
    kernels: tuple[int, int, int],
    lanes: int,
    counts: Array,
    wait: bool,
    table: Array,
    starts: Array,
    given: Array,
    varied: Array,
    ends: Array,
    states: Array,
    controls: Array,
    spent: Array,
) -> None:
    """Run samples until none is left, and with `wait` until other threads are done too.

    `counts` has the samples taken and those finished, by all threads. An array with no samples is not wanted.
    """
    advance, external, finish = kernels
    nx, nu, steps = starts.shape[1], controls.shape[2], len(table) - 1
    block = np.zeros((1 + nx + nu + varied.shape[1], lanes), table.dtype)  # cost so far, x, u, varied
    while True:
        base = _count(counts, 0, lanes)
        if base >= len(ends):
            break
        used = min(lanes, len(ends) - base)
        for lane in range(lanes):
            sample = base + min(lane, used - 1)
            block[0, lane] = 0
            for i in range(nx):
                block[1 + i, lane] = starts[min(sample, len(starts) - 1), i]
            for i in range(varied.shape[1]):
                block[1 + nx + nu + i, lane] = varied[sample, i]
        for k in range(steps + 1):
            if len(states):
                _scatter(block, 1, states, base, used, k)
            if k == steps:
                break
            if len(given):
                _gather(block, 1 + nx, given, base, used, k)
            call(advance, block, table[k], block)
            if external:
                call(external, block, table[k], block)
            if len(controls):
                _scatter(block, 1 + nx, controls, base, used, k)
            if len(spent):
                _scatter(block, 0, spent, base, used, k)
        if finish:
            call(finish, block, table[steps], block)
        for lane in range(used):
            for i in range(1 + nx):
                ends[base + lane, i] = block[i, lane]
        _count(counts, 1, used)
    while wait and _count(counts, 1, 0) < len(ends):  # at most one block; sleeping would take longer
        pass


@intrinsic(prefer_literal=True)
def _transpose(_: Any, block: Any, row: Any, samples: Any, base: Any, k: Any, column: Any, inward: Any) -> Any:
    """Copy between four rows of a block that fills the CPU's vectors and `samples[base:, k, column : column + 4]`.

    Scalar copies would take a quarter of a rollout's time, since a vector load has to wait for the stores before it.
    """
    if not isinstance(inward, types.BooleanLiteral):
        return None
    lanes = max(4, _VECTOR_BITS // block.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        scalar, whole = context.get_value_type(block.dtype), ir.IntType(64)

        def pointer(which: int, indices: list[Any], count: int) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, arguments[which])
            start = cgutils.get_item_pointer(context, builder, kind, array, indices)
            return builder.bitcast(start, ir.VectorType(scalar, count).as_pointer())

        def shuffled(a: Any, b: Any, picks: Iterable[int]) -> Any:
            mask = list(picks)
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(mask))(mask))

        def mixed(a: Any, b: Any, picks: tuple[int, ...]) -> Any:  # in each group of four; from 4 on, picks are b's
            return shuffled(a, b, (first + i % 4 + lanes * (i // 4) for first in range(0, lanes, 4) for i in picks))

        def turned(vectors: list[Any]) -> list[Any]:
            pairs = [
                mixed(a, b, picks) for a, b in (vectors[:2], vectors[2:]) for picks in ((0, 4, 2, 6), (1, 5, 3, 7))
            ]
            return [mixed(pairs[i], pairs[i + 2], picks) for picks in ((0, 1, 4, 5), (2, 3, 6, 7)) for i in (0, 1)]

        def joined(parts: list[Any]) -> Any:
            half = len(parts) // 2
            return shuffled(joined(parts[:half]), joined(parts[half:]), range(8 * half)) if half else parts[0]

        rows = [pointer(0, [builder.add(arguments[1], whole(i)), whole(0)], lanes) for i in range(4)]
        fours = [pointer(2, [builder.add(arguments[3], whole(i)), *arguments[4:6]], 4) for i in range(lanes)]
        if inward.literal_value:
            values = [builder.load(four, align=4) for four in fours]
            for vector, target in zip(turned([joined(values[i::4]) for i in range(4)]), rows, strict=True):
                builder.store(vector, target, align=4)
        else:
            vectors = turned([builder.load(source, align=4) for source in rows])
            for lane, target in enumerate(fours):
                vector, first = vectors[lane % 4], lane // 4 * 4
                builder.store(shuffled(vector, vector, range(first, first + 4)), target, align=4)

    index = types.int64
    return types.void(block, index, samples, index, index, index, inward), generate


@jit(allocates=False)
def _gather(block: Array, row: int, given: Array, base: int, used: int, k: int) -> None:
    count = given.shape[2]
    if min(count, used) >= 4 and 8 * used * block.itemsize == _VECTOR_BITS and used == block.shape[1]:
        for first in range(0, count, 4):
            _transpose(block, row + min(first, count - 4), given, base, k, min(first, count - 4), True)
        return
    for lane in range(used):
        for i in range(np.uint64(count)):  # unsigned, so that Numba does not test for negative indices
            block[np.uint64(row) + i, lane] = given[base + lane, k, i]


@jit(allocates=False)
def _scatter(block: Array, row: int, out: Array, base: int, used: int, k: int) -> None:
    count = out.shape[2]
    if min(count, used) >= 4 and 8 * used * block.itemsize == _VECTOR_BITS and used == block.shape[1]:
        for first in range(0, count, 4):
            _transpose(block, row + min(first, count - 4), out, base, k, min(first, count - 4), False)
        return
    for lane in range(used):
        for i in range(np.uint64(count)):
            out[base + lane, k, i] = block[np.uint64(row) + i, lane]


@dataclass(frozen=True)
class Trajectories:
    """What a batch did. Arrays that were not asked for have no samples.

    Attributes:
        costs: (samples,), running and final. NaN or infinity where a sample diverged.
        ends: (samples, nx), the last states.
        states: (samples, steps + 1, nx).
        controls: (samples, steps, nu), after the system's limits.
        spent: (samples, steps), the running cost up to and including each step.
    """

    costs: Array
    ends: Array
    states: Array
    controls: Array
    spent: Array


@remembered
def _fuse(
    problem: Problem, policy: Callable[..., Any] | None, shared: Mapping[str, int], varied: Mapping[str, int],
    dtype: np.dtype, lanes: int | None,
) -> tuple[Kernel, Kernel | None]:  # fmt: skip
    """Return the kernel for a step, and the one for the final cost if there is any."""
    system, own = problem.system, symbols(problem.parameters)
    total, x, u = ca.SX.sym("total"), ca.SX.sym("x", system.nx), ca.SX.sym("u", system.nu)
    by_step = {name: ca.SX.sym(name, size) for name, size in shared.items()}
    by_sample = {name: ca.SX.sym(name, size) for name, size in varied.items()}
    control = clip(trace(policy, [x, u], own | by_step | by_sample) if policy else u, system.low, system.high)
    following, running, final = problem.stage(x, control, own | by_sample)
    inputs = [total, x, u, flatten(list(by_sample.values())), flatten([*own.values(), *by_step.values()])]

    def kernel(use: Any, *outputs: Any) -> Kernel:
        function = ca.Function("rollout", inputs, [ca.densify(ca.vertcat(*outputs))])
        return Kernel(function, shared=1, dtype=dtype, lanes=lanes, use=use)

    return kernel("often", total + running, following, control), None if final.is_zero() else kernel(
        "seldom", total + final
    )


class Rollouts:
    """Runs a problem many times over. Its constraints play no part: see `Problem.penalized`.

    Args:
        policy: `policy(x, u)` gives the control from the state and the given control. It may also ask by name
            for the problem's parameters and for those below. The default applies the given control.
        shared: Sizes of the policy's own parameters that all samples share; they may change from step to step.
        varied: Sizes of parameters that differ between samples. One that has the name of a problem's
            parameter replaces it, so solvers start the names of theirs with an underscore.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Callable[..., Any] | None = None,
        *,
        shared: Mapping[str, int] | None = None,
        varied: Mapping[str, int] | None = None,
        dtype: DTypeLike = np.float64,
        lanes: int | None = None,
    ) -> None:
        self.dtype, self._shared, self._varied = np.dtype(dtype), dict(shared or {}), dict(varied or {})
        self._system = problem.system
        self._advance, self._finish = _fuse(problem.outline(), policy, self._shared, self._varied, self.dtype, lanes)
        self.lanes = self._advance.lanes

    def kernels(self) -> tuple[Any, Any, Any]:
        """Return what to call on a block ([cost so far, x, u, varied], lane) and a row [table, shared].

        They are the step, MuJoCo's part of it or None, and the final cost or None. Each thread needs its own.
        """
        system = self._system
        return self._advance, None if system.function else system.stepper(self.lanes, self.dtype), self._finish

    def run(
        self,
        table: Array,
        x0: ArrayLike,
        controls: Array | None = None,
        *,
        keep: Collection[str] = (),
        threads: int = 1,
        **values: Any,
    ) -> Trajectories:
        """Roll out. The result does not depend on the number of threads.

        Args:
            table: The problem's `table()`, or that of a window of it or a copy with other parameters.
            x0: (nx,), or (samples, nx).
            controls: (samples, steps, nu), if the policy uses a given control.
            keep: Which of "states", "controls" and "spent" to return.
            values: Each `shared` parameter as (steps, size) or (size,); each `varied` one as (samples, size).
        """
        nx, nu, steps, dtype = self._system.nx, self._system.nu, len(table) - 1, self.dtype
        starts = np.array(x0, dtype, ndmin=2, order="C")
        given = np.empty((0, steps, nu), dtype) if controls is None else np.ascontiguousarray(controls, dtype)
        counts = [len(values[name]) for name in self._varied] + ([] if controls is None else [len(given)])
        samples = counts[0] if counts else len(starts)
        if starts.shape not in [(1, nx), (samples, nx)]:
            raise InputError(f"x0 has shape {np.shape(x0)}, and needs ({nx},) or ({samples}, {nx}).")
        if given.shape[1:] != (steps, nu) or any(count != samples for count in counts):
            raise InputError(f"controls has shape {given.shape}, and needs ({samples}, {steps}, {nu}).")
        require_at_most("The number of samples", samples, MAX_SAMPLES)
        size = samples * steps * (nx + nu) * dtype.itemsize
        require_at_most("The trajectories' size in bytes", size * bool(keep), MAX_BYTES)

        rows = np.zeros((steps + 1, table.shape[1] + sum(self._shared.values())), dtype)
        rows[:, : table.shape[1]] = table
        _fill(rows[:steps, table.shape[1] :], self._shared, values)
        varied = np.empty((samples, sum(self._varied.values())), dtype)
        _fill(varied, self._varied, values)
        shapes = {"states": (steps + 1, nx), "controls": (steps, nu), "spent": (steps, 1)}
        kept = [np.empty((samples * (name in keep), *shape), dtype) for name, shape in shapes.items()]
        ends = np.empty((samples, 1 + nx), dtype)
        arrays = rows, starts, given, varied, ends, *kept

        def simulate(wait: bool) -> None:
            kernels = self.kernels()
            _simulate(tuple(each.address if each else 0 for each in kernels), self.lanes, progress, wait, *arrays)

        progress = np.zeros(2, np.int64)
        for _ in range(min(threads, -(-samples // self.lanes)) - 1):
            _workers.submit(simulate, False)
        simulate(True)
        raise_failure()
        return Trajectories(ends[:, 0], ends[:, 1:], kept[0], kept[1], kept[2][..., 0])


def _fill(columns: Array, sizes: Mapping[str, int], values: Mapping[str, Array]) -> None:
    start = 0
    for name, size in sizes.items():
        columns[:, start : start + size] = values[name]
        start += size


def clip(values: Any, low: Array, high: Array) -> Any:
    """On symbols: limit each entry, at no cost where its limit is infinite."""
    entries = ca.vertsplit(values)
    if len(entries) != len(low):
        raise InputError(f"The policy returns {len(entries)} values, and the system takes {len(low)}.")
    entries = [value if np.isinf(bound) else ca.fmax(value, bound) for value, bound in zip(entries, low, strict=True)]
    entries = [value if np.isinf(bound) else ca.fmin(value, bound) for value, bound in zip(entries, high, strict=True)]
    return ca.vertcat(*entries)
