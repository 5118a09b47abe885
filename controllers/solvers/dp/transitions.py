"""One step of a `Problem` under a finite set of actions, with its goal, obstacles and noise."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.solvers.dp.axis import Axis
from armloop.controllers.solvers.dp.convergence import check_discount
from armloop.controllers.solvers.quadratic import stage_function
from armloop.dynamics.compiler.kernel import Kernel, flatten
from armloop.dynamics.compiler.terms import symbols, trace
from armloop.dynamics.problem import Problem

Region = Callable[..., Any]
MAX_OUTCOMES = 1_000  # of the noise, each of which costs a look-up for every node and action


class NotFinite(InputError):
    """The dynamics or the cost gave NaN or infinity."""


class Transitions:
    """What `solve_grid`, fitted value iteration and the learners know about a problem.

    Args:
        actions: (count, nu), or (count,) for one control. They are clipped to the system's limits.
        discount: The factor on costs for each step. The default is 1 if the problem ends, and otherwise 0.999.
        goal: `goal(x)`, on symbols, is true where a path ends with the problem's final cost.
        obstacle: `obstacle(x)` is true where a path ends with the cost `failure`. Both are tested after each step,
            and may ask for the problem's parameters by name. Join conditions with `casadi.logic_and` and `logic_or`.
        failure: The cost of failing. Choose it a few times above any successful path's cost: interpolation
            leaks a little of it into the states nearby.
        noise: Each state's standard deviation per √s, (nx,), or a matrix (nx, sources); added after the step.
        quadrature: Gauss-Hermite points for each source of noise.
        axes: States are wrapped onto the periodic ones before any cost, goal or obstacle sees them.

    Attributes:
        chances: The probability of each outcome of the noise.
        ceiling: No value exceeds it: `failure`, or infinity.
        varies: Whether the steps differ with time.
    """

    def __init__(
        self,
        problem: Problem,
        actions: ArrayLike,
        *,
        discount: float | None = None,
        goal: Region | None = None,
        obstacle: Region | None = None,
        failure: float | None = None,
        noise: ArrayLike | None = None,
        quadrature: int = 3,
        axes: Sequence[Axis] = (),
    ) -> None:
        self.problem, system = problem, problem.system
        self.actions = np.clip(_rows(actions, system.nu), system.low, system.high)
        self.discount = (1.0 if goal or problem.steps else 0.999) if discount is None else float(discount)
        check_discount(self.discount)
        if (obstacle and failure is None) or not math.isfinite(failure or 0):
            raise InputError("Give `failure`, the finite cost of hitting an obstacle: a few times that of a success.")
        self.failure, self.has_goal = failure, goal is not None
        self.ceiling = math.inf if failure is None else float(failure)
        kicks, self.chances = _outcomes(noise, system.nx, quadrature)
        stage, named = stage_function(problem), symbols(problem.parameters)
        x, u, row = ca.SX.sym("x", system.nx), ca.SX.sym("u", system.nu), flatten(list(named.values()))
        factor, penalty = ca.SX.sym("discount"), ca.SX.sym("failure")

        def ending(x: Any, row: Any) -> tuple[Any, Any, Any]:
            """Whether the path goes on from x, the cost if it ends here for any reason, and the cost if it must."""
            offsets = np.cumsum([0, *map(ca.SX.numel, named.values())]).tolist()
            values = dict(zip(named, ca.vertsplit(row, offsets), strict=True))
            won, lost = (ca.mmax(trace(test, [x], values)) > 0 if test else ca.SX(0) for test in (goal, obstacle))
            cost = ca.if_else(lost, penalty, stage(x, ca.SX(system.nu, 1), row)[2])
            ends = ca.logic_or(won, lost)
            return 1 - ends, cost, ca.if_else(ends, cost, 0)

        next_row = ca.SX.sym("next_row", row.numel())
        following, cost, _ = stage(_wrapped(x, axes), u, row)
        goes_on, last_cost, _ = ending(_wrapped(x, axes), row)
        outputs = []
        for kick, chance in zip(kicks * math.sqrt(system.dt), self.chances, strict=True):
            outcome = _wrapped(following + kick, axes)
            continues, _, end_cost = ending(outcome, next_row)
            outputs += [outcome, goes_on * continues]
            cost += factor * chance * end_cost
        step = ca.vertcat(ca.if_else(goes_on, cost, last_cost), last_cost, *outputs)
        self._kernel = Kernel(ca.Function("step", [x, u, row, next_row, factor, penalty], [ca.densify(step)]))
        changing = [name for name, value in problem.parameters.items() if name == "t" or np.ptp(value, axis=0).any()]
        self.varies = any(ca.depends_on(step, named[name]) for name in changing)
        table = problem.table()
        following_rows = np.vstack([table[1:], table[-1:]])
        self._constants = np.hstack([table, following_rows, np.tile([self.discount, failure or 0], (len(table), 1))])

    def require_stationary(self) -> None:
        """Refuse a problem that changes with time."""
        if self.varies:
            raise InputError(
                "This problem changes with time. Give it `steps` and use solve_grid, or make time a state."
            )

    def evaluate(self, states: Array, controls: Array, step: int = 0) -> Array:
        """Take one step from `states` (..., nx) under `controls` (..., nu), which broadcast.

        Along the last axis of the result: the expected cost, that of any ending included; the cost of ending
        before the step; and for each outcome, the next state and then 1 if the path goes on, or else 0.
        """
        batch = np.broadcast_shapes(states.shape[:-1], controls.shape[:-1])
        nx, nu = states.shape[-1], controls.shape[-1]
        rows = np.empty((*batch, nx + nu + self._constants.shape[1]))
        rows[..., :nx], rows[..., nx : nx + nu] = states, controls
        rows[..., nx + nu :] = self._constants[step]
        out = np.empty((math.prod(batch), self._kernel.width))
        self._kernel.into(rows.reshape(-1, rows.shape[-1]), out)
        return out.reshape(*batch, self._kernel.width)

    def __call__(self, states: Array, controls: Array, step: int = 0) -> tuple[Array, Array, Array]:
        """Return the costs (...), next states (..., outcomes, nx) and whether the paths go on (..., outcomes)."""
        out = self.evaluate(states, controls, step)
        if not np.isfinite(out).all():
            raise NotFinite("The dynamics or the cost gave NaN or infinity. For forbidden states, give `obstacle`.")
        outcomes = out[..., 2:].reshape(*out.shape[:-1], len(self.chances), states.shape[-1] + 1)
        return out[..., 0], outcomes[..., :-1], outcomes[..., -1] > 0

    def sample(
        self, states: Array, controls: Array, random: np.random.Generator, step: int = 0
    ) -> tuple[Array, Array, Array]:
        """As a call on n states, with one outcome drawn for each: (n,), (n, nx) and (n,)."""
        costs, following, goes_on = self(states, controls, step)
        if len(self.chances) == 1:
            return costs, following[:, 0], goes_on[:, 0]
        drawn = np.arange(len(states)), random.choice(len(self.chances), len(states), p=self.chances)
        return costs, following[drawn], goes_on[drawn]


def _rows(actions: ArrayLike, nu: int) -> Array:
    rows = checked("actions", actions, None, None)
    if not rows.size:
        raise InputError("Give at least one action.")
    return checked("actions", rows.T if nu == 1 and len(rows) == 1 else rows, None, nu)


def _wrapped(x: Any, axes: Sequence[Axis]) -> Any:
    entries = ca.vertsplit(x)
    for index, axis in enumerate(axes):
        if axis.periodic:
            period = axis.high - axis.low
            entries[index] -= period * ca.floor((entries[index] - axis.low) / period)
    return ca.vertcat(*entries)


def _outcomes(noise: ArrayLike | None, nx: int, quadrature: int) -> tuple[Array, Array]:
    """Return kicks per √s (outcomes, nx) with the noise's moments, and their chances."""
    noise = np.zeros(nx) if noise is None else noise
    matrix = checked("noise", noise, nx, None) if np.ndim(noise) == 2 else np.diag(checked("noise", noise, nx))
    matrix = matrix[:, matrix.any(axis=0)]
    sources = matrix.shape[1]
    if not sources:
        return np.zeros((1, nx)), np.ones(1)
    if not 2 <= quadrature <= 100:
        raise InputError(f"quadrature is {quadrature}, and must be from 2 to 100.")
    require_at_most("The number of outcomes of the noise", quadrature**sources, MAX_OUTCOMES)
    nodes, weights = np.polynomial.hermite_e.hermegauss(quadrature)
    points = np.stack(np.meshgrid(*[nodes] * sources, indexing="ij"), axis=-1).reshape(-1, sources)
    return points @ matrix.T, functools.reduce(np.kron, [weights / weights.sum()] * sources)
