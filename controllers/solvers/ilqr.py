"""iLQR and DDP with control limits (Tassa, Mansard and Todorov, "Control-limited DDP", 2014) and constraints."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked, whole
from armloop.common.errors import InputError
from armloop.common.jit import jit
from armloop.controllers.solvers.multipliers import FEASIBLE, Multipliers
from armloop.controllers.solvers.plan import Plan, as_plan, feedback_sizes, follow
from armloop.controllers.solvers.riccati import COST, DYNAMICS, POLICY, ROOM, VALUE, riccati_step, work_space
from armloop.dynamics.compiler.callbacks import raise_failure
from armloop.dynamics.compiler.derivatives import cost_kernels, curvature_kernel, is_large, jacobian_kernel
from armloop.dynamics.compiler.kernel import call
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import Problem, once

# The line search tries these together, one a lane, so eight fill the widest vector.
_STEP_LENGTHS = np.array([1.0, 0.7, 0.5, 0.3, 0.15, 0.06, 0.02, 0.004])
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e8  # Levenberg-Marquardt: less counts as none, and more means no progress
_ROUND_DAMPING = 1.0  # the most that a round inherits from one that got stuck
# For steps uphill, all chosen by trial: how many a round may take; the share of its promise below which a step creeps;
# and the shares of the cost that it may add, and that it may promise. One that promises more could jump an obstacle.
_LEAPS, _CREEP, _UPHILL, _LOCAL = 4, 0.3, 1.0, 0.1
# A feasible guess that ends this far outside, with more rounds than MPC allows, is solved again with a greater penalty.
_FAR_OUTSIDE, _FEW_ROUNDS, _RESTART, _MOST_PENALTY = 100 * FEASIBLE, 10, 6.0, 1e3
_SETTLED, _PATIENCE = 1e-3, 20  # a round may end once a step promises this share of the cost, or after so many
_AT_KINK = 1e-6  # where no step helps, as on the edge of dry friction, a promise of this share of the cost is none
_MOST_COUNT = 10**9

# Both passes work on one array with a row for each knot: [the problem's table, u, x, gain, step].
# A compiled function is (address, places), and evaluates a vector of knots at a time.
Compiled = tuple[int, Array]
_ABSENT: Compiled = 0, np.empty(0, np.uint32)


def _stepped(x: Any, u: Any, nominal: Any, path: Any, gain: Any, step: Any, _length: Any) -> Any:
    return follow(x, nominal + _length * step, path, gain)


@jit(allocates=False)
def _unpack(results: Array, lane: int, places: Array, matrix: Array, first: int) -> None:
    for i in range(np.uint64(first), np.uint64(len(places))):
        matrix[places[i]] = results[i, np.uint64(lane)]


@jit
def _backward(
    kernels: tuple[Compiled, Compiled, Compiled, Compiled], lanes: int, bounds: Array, knots: Array, nx: int,
    damping: float, work: Array, dt: float,
) -> float:  # fmt: skip
    """Set each knot's gain and step. Returns the fall in cost that they promise, or NaN if there is no minimum.

    For `dt`, see `riccati_step`.
    """
    (jacobian, in_dynamics), (running, in_cost), (final, in_value), (curvature, in_hessian) = kernels
    nu, last, flat = bounds.shape[1], len(knots) - 1, work.reshape(len(work), -1)
    nz, promised, free = nx + nu, 0.0, np.empty(nu, np.bool_)
    first = knots.shape[1] - nz - nu * nx - nu  # the column of u
    block, point = np.zeros((nz + first, lanes)), np.empty((nx + nz + first, 1))  # ([co-state,] x, u, table)
    dynamics, costs = np.empty((len(in_dynamics), lanes)), np.empty((max(len(in_cost), len(in_value)), lanes))
    second, dynamics_matrix, cost_matrix = np.empty(len(in_hessian)), flat[DYNAMICS], flat[COST]
    for i in range(flat.shape[1]):
        flat[VALUE, i] = 0.0
    end, none, unread = last + 1, np.int64(0), np.int64(0)  # a plain 0 would have Numba compile `_unpack` twice
    for place in in_dynamics:
        unread += dt != 0 and place < nx // 2 * work.shape[2]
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
            _unpack(costs, none, in_value, flat[VALUE], none)
        else:
            call(jacobian, block, block, dynamics)
            call(running, block, block, costs)
        for k in range(min(end, last) - 1, start - 1, -1):
            _unpack(dynamics, k - start, in_dynamics, dynamics_matrix, unread)
            for place in in_hessian:
                cost_matrix[place] = 0.0
            _unpack(costs, k - start, in_cost, cost_matrix, none)
            if curvature:
                for i in range(len(point)):
                    point[i, 0] = work[VALUE, i, nz] if i < nx else block[i - nx, k - start]
                call(curvature, point, point, second)
                for i in range(len(second)):
                    cost_matrix[in_hessian[i]] += second[i]
            for i in range(nu):
                work[ROOM, 0, i] = bounds[0, i] - knots[k, first + i]
                work[ROOM, 1, i] = bounds[1, i] - knots[k, first + i]
            promised += riccati_step(work, nx, nu, damping, free, dt)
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
    kernels: tuple[int, int, int], lanes: int, lengths: Array, x0: Array, knots: Array, nu: int, cost: float,
    enough: float, bearable: float,
) -> float:  # fmt: skip
    """Try the step lengths, one a lane, until one costs less than `cost`. The best becomes the trajectory.

    If that costs more than `enough`, the first length is taken instead, provided that it costs less than `bearable`.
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
        if base == 0 and cost > enough and -np.inf < block[0, 0] < bearable:
            best, cost = 0, block[0, 0]
        if best >= 0:
            for k in range(last + 1):
                for i in range(nx):
                    knots[k, first + nu + i] = trail[k - 1, (1 + i) * lanes + best] if k else x0[i]
                for i in range(nu if k < last else 0):
                    knots[k, first + i] = trail[k, (1 + nx + i) * lanes + best]
            break
    return cost


class _Search:
    """A trajectory with its gains and `cost`, and the two passes that improve them."""

    def __init__(self, problem: Problem, x0: Array, guess: Plan, ddp: bool) -> None:
        system, steps, nx, nu = problem.system, problem.horizon, problem.system.nx, problem.system.nu
        shared = feedback_sizes(problem) | {"step": nu}
        rollouts = once(problem, "ilqr", lambda: Rollouts(problem, _stepped, shared=shared, varied={"_length": 1}))
        derivatives = jacobian_kernel(system), *cost_kernels(problem), curvature_kernel(system) if ddp else None
        self._alive = forward, _ = rollouts.kernels(), derivatives
        self._forward = tuple(each.address if each else 0 for each in forward)
        self._backward = tuple((each.address, each.places) if each else _ABSENT for each in derivatives)
        self._lanes, self._x0, self._bounds = rollouts.lanes, x0, np.array([system.low, system.high])
        self._work, table = work_space(nx, nu), problem.table()
        self._dt = float(table[0, 1]) if system.balance and not np.ptp(table[:, 1]) else 0.0
        self.knots, first = np.zeros((steps + 1, table.shape[1] + sum(shared.values()))), table.shape[1]
        self.table, self.controls = self.knots[:, :first], self.knots[:-1, first : first + nu]
        self.states, self.gains = self.knots[:, first + nu : first + nu + nx], self.knots[:-1, first + nu + nx : -nu]
        self.table[:], self.controls[:], self.states[:] = table, guess.controls, guess.states
        self.gains[:], self.cost = guess.gains.reshape(steps, -1), np.inf

    def forward(self, lengths: Array = _STEP_LENGTHS, promised: float = 0.0) -> bool:
        """Take the best of these shares of the step, if it lowers the cost. Returns whether a step was taken.

        A penalty is unseen until it acts, so a line search creeps up to one constraint after another. With the
        `promised` fall in cost, a step that would creep is taken whole, uphill: the next one sees them all at once.
        """
        before, nu = self.cost, self.controls.shape[1]
        leap = (before - _CREEP * promised, before + _UPHILL * abs(before)) if promised else (np.inf, np.inf)
        self.cost = _forward(self._forward, self._lanes, lengths, self._x0, self.knots, nu, before, *leap)
        raise_failure()
        return self.cost != before

    def backward(self, damping: float) -> float:
        """Find gains and a step. Returns the fall in cost that they promise, or NaN."""
        arrays = self._bounds, self.knots
        promised = _backward(self._backward, self._lanes, *arrays, len(self._x0), damping, self._work, self._dt)
        raise_failure()
        return promised


def solve_ilqr(
    problem: Problem,
    x0: ArrayLike,
    controls: Plan | ArrayLike | None = None,
    *,
    iterations: int = 200,
    tolerance: float = 1e-9,
    ddp: bool = False,
    rounds: int = 40,
    penalty: float = 1.0,
    on_iteration: Callable[[int, float], None] | None = None,
) -> Plan:
    """Return a locally optimal plan from `x0`, within the system's control limits and the problem's constraints.

    Args:
        controls: The first guess, (steps, nu); or a Plan, whose feedback then stabilises the first rollout.
        iterations: The most in one round. Without constraints there is only one.
        tolerance: Stop when a further step promises less than this share of the cost. The plan's
            `report["converged"]` says whether it came to that, with the constraints held to 1e-4.
            If they cannot be, `plan.violation` says by how much.
        ddp: Keep the dynamics' second derivatives: fewer, dearer iterations near the optimum.
        rounds: The most rounds. One that comes near its minimum ends with a new estimate of the multipliers.
        penalty: The least weight with which the constraints start. A costly first guess gives them more.
        on_iteration: Called with the count and the cost.
    """
    start, guess = checked("x0", x0, problem.system.nx), as_plan(problem, controls)
    iterations, rounds = whole("iterations", iterations, 0, _MOST_COUNT), whole("rounds", rounds, 1, _MOST_COUNT)
    if not (0 <= checked("tolerance", tolerance) < 1 and checked("penalty", penalty) > 0):
        raise InputError(f"tolerance must be from 0 to below 1 and penalty above 0, not {tolerance} and {penalty}.")
    if ddp and problem.system.function is None:
        raise InputError("ddp needs second derivatives, which MuJoCo does not give. Leave it off for this arm.")
    if ddp and is_large(problem.system):
        raise InputError("ddp needs second derivatives, and this system's are too large to compile. Leave it off.")
    solve = partial(_solve, start, iterations, tolerance, ddp, rounds, on_iteration)
    plan, began_inside = solve(problem, guess, penalty)
    if plan.report["converged"] or iterations < _PATIENCE:  # so few are a step of MPC, and not meant to converge
        return plan
    if unsaturated := problem.system.unsaturated:
        unlimited = unsaturated(problem)
        for firmer in _RESTART, _RESTART**2:  # with light penalties it overshoots, and sticks at dry friction's kinks
            smooth = solve(unlimited, guess, firmer * penalty)[0]
            other = _solve(start, 0, tolerance, False, 1, None, problem, smooth, penalty)[0]
            report = {"converged": smooth.report["converged"] and other.violation <= FEASIBLE}
            other = replace(other, gains=smooth.gains, iterations=plan.iterations + smooth.iterations, report=report)
            plan = min(other, plan, key=lambda each: (max(each.violation, FEASIBLE), each.cost))
            if not FEASIBLE < plan.violation <= _FAR_OUTSIDE:
                break
        return plan
    # Light penalties may have let it stray to where no gradient leads back.
    while began_inside and plan.violation > _FAR_OUTSIDE and rounds > _FEW_ROUNDS and penalty < _MOST_PENALTY:
        penalty *= _RESTART
        plan = solve(problem, guess, penalty)[0]
    return plan


def _solve(
    start: Array, iterations: int, tolerance: float, ddp: bool, rounds: int,
    on_iteration: Callable[[int, float], None] | None, problem: Problem, guess: Plan, penalty: float,
) -> tuple[Plan, bool]:  # fmt: skip
    """Return the plan of `solve_ilqr`, and whether the guess kept the constraints without any multipliers."""
    search, held, began_inside = _Search(problem.penalized(), start, guess, ddp), None, False
    if not search.forward(_STEP_LENGTHS[:1]):
        raise InputError("The first guess diverges, or its cost is not a number. Give a steadier one, or a smaller dt.")
    if len(problem.controlled):
        held = Multipliers(problem, search.table, search.states, search.controls)
        began_inside = held.error <= FEASIBLE and guess.multipliers is None
        search.cost += held.begin(search.cost - held.penalty(), penalty, guess)

    damping, converged, count, left, leaps, updated = 0.0, False, 0, iterations, 0, np.nan
    due, feasible = _PATIENCE, None
    while left:
        count, left, promised = count + 1, left - 1, search.backward(damping)
        gain, before = promised * (1 + damping), search.cost
        converged, may_leap = gain <= tolerance * abs(before), leaps and left and gain < _LOCAL * abs(before)
        if not converged and promised > 0 and search.forward(promised=promised if may_leap else 0.0):
            damping, leaps = damping / 10 if damping > _LEAST_DAMPING else 0.0, leaps - (search.cost > before)
            if on_iteration:
                on_iteration(count, search.cost)
        elif not converged:
            damping = max(10 * damping, _LEAST_DAMPING)
            converged = damping >= _MOST_DAMPING and gain <= _AT_KINK * abs(before)
        ended = converged or not left or damping >= _MOST_DAMPING
        if held and (ended or max(gain, search.cost - before) <= held.tolerance * abs(before)):
            held.measure()
            stuck = damping >= _MOST_DAMPING and search.cost == updated  # as at a kink; more weight would not help
            if held.error > FEASIBLE / 2 and rounds > 1 and not stuck:
                feasible = (search.knots.copy(), search.cost) if held.error <= FEASIBLE else feasible
                # Multipliers that are estimated far from the minimum wind up, as when MPC allows few iterations.
                if gain <= _SETTLED * abs(before) or count >= due:
                    updated = search.cost = search.cost + held.update()
                    due = count + _PATIENCE
                damping, rounds, left, leaps = min(damping, _ROUND_DAMPING), rounds - 1, iterations, _LEAPS
                continue
        if ended:
            break
    if held and feasible and held.error > FEASIBLE:  # a round that was to gain a margin has lost the constraints
        search.knots[:], search.cost = feasible
        held.measure()
    # Heavy damping leaves next to no feedback, so the gains come from the least damping that gives any.
    for least in _LEAST_DAMPING * 10.0 ** np.arange(15) if damping > _LEAST_DAMPING else ():
        if np.isfinite(search.backward(least)):
            break
    gains, report = search.gains.reshape(guess.gains.shape).copy(), {"converged": bool(converged)}
    plan = Plan(search.states.copy(), search.controls.copy(), gains, search.cost, count, report)
    return held.completed(plan) if held else plan, began_inside
