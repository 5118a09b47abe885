"""iLQR and DDP with control limits (Tassa, Mansard and Todorov, "Control-limited DDP", 2014)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.jit import jit
from armloop.controllers.solvers.plan import Plan, as_plan, feedback_sizes, follow
from armloop.controllers.solvers.riccati import COST, DYNAMICS, POLICY, ROOM, VALUE, riccati_step, work_space
from armloop.dynamics.compiler.callbacks import raise_failure
from armloop.dynamics.compiler.derivatives import cost_kernels, curvature_kernel, jacobian_kernel
from armloop.dynamics.compiler.kernel import call
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import Problem, once

# The line search tries these together, one a lane, so eight fill the widest vector.
_STEP_LENGTHS = np.array([1.0, 0.7, 0.5, 0.3, 0.15, 0.06, 0.02, 0.004])
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e8  # Levenberg-Marquardt: less counts as none, and more means no progress

# Both passes work on one array with a row for each knot: [the problem's table, u, x, gain, step].
# A compiled function is (address, places), and evaluates a vector of knots at a time.
Compiled = tuple[int, Array]


def _stepped(x: Any, u: Any, nominal: Any, path: Any, gain: Any, step: Any, _length: Any) -> Any:
    return follow(x, nominal + _length * step, path, gain)


@jit(allocates=False)
def _unpack(results: Array, lane: int, places: Array, matrix: Array) -> None:
    for i in range(len(places)):
        matrix[places[i]] = results[i, np.uint64(lane)]


@jit
def _backward(
    kernels: tuple[Compiled, Compiled, Compiled, Compiled], lanes: int, bounds: Array, knots: Array, nx: int,
    damping: float, work: Array,
) -> float:  # fmt: skip
    """Set each knot's gain and step. Returns the fall in cost that they promise, or NaN if there is no minimum."""
    (jacobian, in_dynamics), (running, in_cost), (final, in_value), (curvature, in_hessian) = kernels
    nu, last, flat = bounds.shape[1], len(knots) - 1, work.reshape(len(work), -1)
    nz, promised, free = nx + nu, 0.0, np.empty(nu, np.bool_)
    first = knots.shape[1] - nz - nu * nx - nu  # the column of u
    block, point = np.zeros((nz + first, lanes)), np.empty((nx + nz + first, 1))  # ([co-state,] x, u, table)
    dynamics, costs = np.empty((len(in_dynamics), lanes)), np.empty((max(len(in_cost), len(in_value)), lanes))
    second, dynamics_matrix, cost_matrix = np.empty(len(in_hessian)), flat[DYNAMICS], flat[COST]
    for i in range(flat.shape[1]):
        flat[VALUE, i] = 0.0
    end = last + 1
    while end:
        start = last if end > last else max(0, end - lanes)
        for lane in range(end - start):
            for i in range(np.uint64(nx)):
                block[i, lane] = knots[start + lane, np.uint64(first + nu) + i]
            for i in range(np.uint64(nu)):
                block[np.uint64(nx) + i, lane] = knots[start + lane, np.uint64(first) + i]
            for i in range(np.uint64(first)):
                block[np.uint64(nz) + i, lane] = knots[start + lane, i]
        if start == last:
            call(final, block, block, costs)
            _unpack(costs, 0, in_value, flat[VALUE])
        else:
            call(jacobian, block, block, dynamics)
            call(running, block, block, costs)
        for k in range(min(end, last) - 1, start - 1, -1):
            _unpack(dynamics, k - start, in_dynamics, dynamics_matrix)
            for place in in_hessian:
                cost_matrix[place] = 0.0
            _unpack(costs, k - start, in_cost, cost_matrix)
            if curvature:
                for i in range(len(point)):
                    point[i, 0] = work[VALUE, i, nz] if i < nx else block[i - nx, k - start]
                call(curvature, point, point, second)
                for i in range(len(second)):
                    cost_matrix[in_hessian[i]] += second[i]
            for i in range(nu):
                work[ROOM, 0, i] = bounds[0, i] - knots[k, first + i]
                work[ROOM, 1, i] = bounds[1, i] - knots[k, first + i]
            promised += riccati_step(work, nx, nu, damping, free)
            if not np.isfinite(promised):
                return np.nan
            for i in range(nu):
                knots[k, first + nz + nu * nx + i] = work[POLICY, i, nz]
                for j in range(np.uint64(nx)):
                    knots[k, np.uint64(first + nz + i * nx) + j] = -work[POLICY, i, j]
        end = start
    return promised


@jit
def _forward(
    kernels: tuple[int, int, int], lanes: int, lengths: Array, x0: Array, knots: Array, nu: int, cost: float
) -> float:
    """Try the step lengths, one a lane, until one costs less than `cost`. The best becomes the trajectory.

    The block of lanes is laid out as `Rollouts` has it. Returns the new cost, or `cost` if none was better.
    """
    (advance, external, finish), nx, last = kernels, len(x0), len(knots) - 1
    first = knots.shape[1] - nx - nu - nu * nx - nu
    block, trail = np.zeros((2 + nx + nu, lanes)), np.empty((last + 1, (1 + nx + nu) * lanes))
    flat = block.reshape(-1)
    for base in range(0, len(lengths), lanes):
        for lane in range(lanes):
            block[0, lane], block[-1, lane] = 0.0, lengths[min(base + lane, len(lengths) - 1)]
            for i in range(nx):
                block[1 + i, lane] = x0[i]
        for k in range(last):
            call(advance, block, knots[k], block)
            if external:
                call(external, block, block, block)
            for i in range(np.uint64(trail.shape[1])):
                trail[k, i] = flat[i]
        if finish:
            call(finish, block, knots[last], block)
        best = -1
        for lane in range(lanes):
            if -np.inf < block[0, lane] < cost:
                best, cost = lane, block[0, lane]
        if best >= 0:
            for k in range(last + 1):
                for i in range(nx):
                    knots[k, first + nu + i] = trail[k - 1, (1 + i) * lanes + best] if k else x0[i]
                for i in range(nu if k < last else 0):
                    knots[k, first + i] = trail[k, (1 + nx + i) * lanes + best]
            break
    return cost


def solve_ilqr(
    problem: Problem,
    x0: ArrayLike,
    controls: Plan | ArrayLike | None = None,
    *,
    iterations: int = 200,
    tolerance: float = 1e-9,
    ddp: bool = False,
    on_iteration: Callable[[int, float], None] | None = None,
) -> Plan:
    """Return a locally optimal plan from `x0`, within the system's control limits.

    Args:
        controls: The first guess, (steps, nu); or a Plan, whose feedback then stabilises the first rollout.
        tolerance: Stop when a further step promises less than this share of the cost. The plan's
            `report["converged"]` says whether it came to that.
        ddp: Keep the dynamics' second derivatives: fewer, dearer iterations near the optimum.
        on_iteration: Called with the count and the cost.
    """
    system, steps = problem.system, problem.horizon
    nx, nu, start, guess = system.nx, system.nu, checked("x0", x0, system.nx), as_plan(problem, controls)
    if ddp and system.function is None:
        raise InputError("ddp needs second derivatives, which MuJoCo does not give. Leave it off for this arm.")
    shared = feedback_sizes(problem) | {"step": nu}
    rollouts = once(problem, "ilqr", lambda: Rollouts(problem, _stepped, shared=shared, varied={"_length": 1}))
    forward, lanes = rollouts.kernels(), rollouts.lanes
    derivatives = jacobian_kernel(system), *cost_kernels(problem), curvature_kernel(system) if ddp else None
    backward = tuple((each.address, each.places) if each else (0, np.empty(0, np.uint32)) for each in derivatives)

    table, bounds, work = problem.table(), np.array([system.low, system.high]), work_space(nx, nu)
    knots, first = np.zeros((steps + 1, table.shape[1] + sum(shared.values()))), table.shape[1]
    us, xs = knots[:-1, first : first + nu], knots[:, first + nu : first + nu + nx]
    gains = knots[:-1, first + nu + nx : -nu]
    knots[:, :first], us[:], xs[:], gains[:] = table, guess.controls, guess.states, guess.gains.reshape(steps, -1)
    addresses = tuple(each.address if each else 0 for each in forward)
    cost = _forward(addresses, lanes, _STEP_LENGTHS[:1], start, knots, nu, np.inf)
    raise_failure()
    if not np.isfinite(cost):
        raise InputError("The first guess diverges, or its cost is not a number. Give a steadier one, or a smaller dt.")

    damping, converged, count = 0.0, False, 0
    while count < iterations and damping < _MOST_DAMPING:
        count, before = count + 1, cost
        promised = _backward(backward, lanes, bounds, knots, nx, damping, work)
        if converged := promised * (1 + damping) <= tolerance * abs(cost):
            break
        if promised > 0:
            cost = _forward(addresses, lanes, _STEP_LENGTHS, start, knots, nu, cost)
        raise_failure()
        if cost < before:
            damping = damping / 10 if damping > _LEAST_DAMPING else 0.0
            if on_iteration:
                on_iteration(count, cost)
        else:
            damping = max(10 * damping, _LEAST_DAMPING)
    # Heavy damping leaves next to no feedback, so the gains come from the least damping that gives any.
    for least in _LEAST_DAMPING * 10.0 ** np.arange(15) if damping > _LEAST_DAMPING else ():
        if np.isfinite(_backward(backward, lanes, bounds, knots, nx, least, work)):
            break
    raise_failure()
    return Plan(xs.copy(), us.copy(), gains.reshape(steps, nu, nx).copy(), cost, count, {"converged": converged})
