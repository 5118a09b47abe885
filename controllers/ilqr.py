"""iLQR and DDP with control limits (Tassa, Mansard and Todorov, "Control-limited DDP", 2014)."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.plan import Plan, as_plan, feedback_sizes, follow
from armloop.controllers.riccati import Riccati
from armloop.dynamics.derivatives import cost_kernels, curvature_kernel, jacobian_kernel
from armloop.dynamics.problem import Problem, once
from armloop.dynamics.rollouts import Rollouts

_CHUNK = 128  # knots whose derivatives are held at once: they stay in the CPU's cache
_STEP_LENGTHS = np.array([1.0, 0.7, 0.5, 0.3, 0.15, 0.06, 0.02, 0.004])[:, None]
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e8


def _stepped(x: Any, u: Any, nominal: Any, path: Any, gain: Any, step: Any, _length: Any) -> Any:
    return follow(x, nominal + _length * step, path, gain)


class _Passes:
    """The forward and backward passes for one problem and all its windows."""

    def __init__(self, problem: Problem) -> None:
        system = problem.system
        shared = feedback_sizes(problem) | {"step": system.nu}
        self._rollouts = Rollouts(problem, _stepped, shared=shared, varied={"_length": 1})
        self._jacobian, (self._running, self._final) = jacobian_kernel(system), cost_kernels(problem)
        self._riccati = Riccati(system.nx, system.nu, _CHUNK)

    def forward(self, table: Array, x0: Array, plan: Plan, steps: Array, lengths: Array) -> Plan:
        """Try these step lengths, a vector of them at a time, until one improves on `plan`; return the best."""
        for first in range(0, len(lengths), self._rollouts.lanes):
            batch = lengths[first : first + self._rollouts.lanes]
            tried = self._rollouts.run(
                table, x0, keep=("states", "controls"), step=steps, _length=batch, **plan.feedback()
            )
            costs = np.where(np.isfinite(tried.costs), tried.costs, np.inf)
            best = costs.argmin()
            if costs[best] < plan.cost:
                break
        return Plan(tried.states[best], tried.controls[best], plan.gains, float(costs[best]))

    def backward(
        self, problem: Problem, table: Array, plan: Plan, damping: float, ddp: bool
    ) -> tuple[Array, Array, float]:
        """Return gains, control steps, and the fall in cost that they promise (NaN if there is no minimum)."""
        system, riccati, count = problem.system, self._riccati, len(plan.controls)
        nx, nz = system.nx, system.nx + system.nu
        points = np.zeros((count + 1, nz + table.shape[1]))
        points[:, :nx], points[:-1, nx:nz], points[:, nz:] = plan.states, plan.controls, table
        # The system's parameters follow the time in the table.
        own = np.hstack(
            [points[:, :nz], table[:, 1 : 1 + sum(value.shape[1] for value in system.parameters.values())]]
        )
        riccati.value[:] = 0.0
        self._final.into(points[-1:], riccati.value.reshape(1, -1))
        gains, steps, promised = np.empty((count, system.nu, nx)), np.empty((count, system.nu)), 0.0
        for first in reversed(range(0, count, _CHUNK)):
            part = slice(first, min(count, first + _CHUNK))
            self._jacobian.into(own[part], riccati.dynamics.reshape(_CHUNK, -1))
            self._running.into(points[part], riccati.costs.reshape(_CHUNK, -1))
            room = np.array([system.low - plan.controls[part], system.high - plan.controls[part]])
            second = (curvature_kernel(system), own[part]) if ddp else None
            promised += riccati.sweep(room, gains[part], steps[part], damping, curvature=second)
        return gains, steps, promised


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
        controls: The first guess, (steps, nu); or a Plan, whose feedback then steadies the first rollout.
        tolerance: Stop when a further step promises less than this share of the cost. The plan's
            `report["converged"]` says whether it came to that.
        ddp: Keep the dynamics' second derivatives: fewer, dearer iterations near the optimum.
        on_iteration: Called with the count and the cost.
    """
    if ddp and problem.system.function is None:
        raise InputError(
            "ddp needs second derivatives, which MuJoCo does not give. Leave it off for this arm."
        )
    start, plan, table = checked("x0", x0, problem.system.nx), as_plan(problem, controls), problem.table()
    passes = once(problem, ("ilqr", threading.get_ident()), lambda: _Passes(problem))
    plan = passes.forward(table, start, plan, np.zeros(problem.system.nu), _STEP_LENGTHS[:1])
    if not np.isfinite(plan.cost):
        raise InputError(
            "The first guess diverges, or its cost is not a number. Give a steadier one, or a smaller dt."
        )
    damping, converged, count, gains = 0.0, False, 0, plan.gains
    while count < iterations and damping < _MOST_DAMPING and not converged:
        count += 1
        found, steps, promised = passes.backward(problem, table, plan, damping, ddp)
        if np.isfinite(promised):
            gains = found if damping <= _LEAST_DAMPING else gains  # heavy damping leaves next to no feedback
            converged = promised * (1 + damping) <= tolerance * abs(plan.cost)
            if converged:
                break
            better = passes.forward(
                table, start, Plan(plan.states, plan.controls, found, plan.cost), steps, _STEP_LENGTHS
            )
            if better.cost < plan.cost:
                plan, damping = better, damping / 10 if damping > _LEAST_DAMPING else 0.0
                if on_iteration:
                    on_iteration(count, plan.cost)
                continue
        damping = max(10 * damping, _LEAST_DAMPING)
    return Plan(plan.states, plan.controls, gains, plan.cost, count, {"converged": bool(converged)})
