"""The matrices of a `Problem` whose dynamics are linear and whose costs are quadratic."""

from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.dynamics.compiler.kernel import flatten
from armloop.dynamics.compiler.terms import symbols
from armloop.dynamics.problem import Problem


@dataclass(frozen=True)
class LinearQuadratic:
    """Step k gives `A[k] @ x + B[k] @ u + c[k]`, and costs `z' hessian[k] z / 2 + slope[k]' z + constant[k]`.

    z is [x, u]. The costs have one more entry than there are steps: the final cost.
    """

    A: Array
    B: Array
    c: Array
    hessian: Array
    slope: Array
    constant: Array


def stage_function(problem: Problem) -> ca.Function:
    """Return (x, u, a row of the problem's table) -> (next x, running cost, final cost)."""
    system = problem.system
    problem.require_unconstrained()
    if system.function is None:
        raise InputError("This solver needs the system's equations, and only MuJoCo can simulate this one.")
    x, u, named = ca.SX.sym("x", system.nx), ca.SX.sym("u", system.nu), symbols(problem.parameters)
    return ca.Function("stage", [x, u, flatten(list(named.values()))], problem.stage(x, u, named))


def expand(problem: Problem, around: tuple[ArrayLike, ArrayLike] | None = None) -> LinearQuadratic:
    """Return the problem's matrices; for any other kind of problem, those along `around` = (states, controls)."""
    steps, nx, nu, stage = problem.horizon, problem.system.nx, problem.system.nu, stage_function(problem)
    x, u, row = stage.sx_in()
    following, running, final = stage(x, u, row)
    z, is_last = ca.vertcat(x, u), ca.SX.sym("is_last")
    point = np.zeros((steps + 1, nx + nu))
    if around is not None:
        point[:, :nx] = checked("states", around[0], steps + 1, nx)
        point[:-1, nx:] = checked("controls", around[1], steps, nu)
    elif not (ca.is_linear(following, z) and ca.is_quadratic(running, z) and ca.is_quadratic(final, z)):
        raise InputError(
            "The dynamics are not linear, or a cost is not quadratic. Give around=(states, controls) "
            "to expand along, such as an iLQR plan."
        )
    cost = ca.if_else(is_last, final, running)
    terms = ca.Function("terms", [z, row, is_last], [following, ca.jacobian(following, z), cost, *ca.hessian(cost, z)])
    following, jacobian, cost, hessian, slope = (
        checked("The problem", term.full().reshape(term.size1(), steps + 1, -1).swapaxes(0, 1), None, None, None)
        for term in terms.map(steps + 1)(point.T, problem.table().T, np.eye(1, steps + 1, steps))
    )
    bend = np.matvec(hessian, point)
    return LinearQuadratic(
        jacobian[:-1, :, :nx].copy(),
        jacobian[:-1, :, nx:].copy(),
        (following[..., 0] - np.matvec(jacobian, point))[:-1],
        hessian,
        slope[..., 0] - bend,
        cost.ravel() + np.vecdot(point, bend / 2 - slope[..., 0]),
    )
