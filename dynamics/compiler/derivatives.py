"""Derivatives of dynamics and cost along a trajectory, one knot a lane, in the Riccati sweep's layout.

With z = [x, u], a knot's dynamics is the matrix (nx, width) `[A, B, c]` and its cost is the matrix (nz, width)
`[Hessian, gradient]`. Zeros pad each row to `width`.
"""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.compiler.callbacks import raise_failure
from armloop.dynamics.compiler.kernel import Kernel, evaluate, flatten, vector_bits
from armloop.dynamics.compiler.memo import compiled, remembered
from armloop.dynamics.problem import Problem, System, once


def padded_width(nz: int) -> int:
    """Return the row length that holds nz + 1 columns in whole vectors."""
    return (nz // 8 + 1) * 8


def _padded(matrix: Any, nz: int) -> Any:
    return ca.horzcat(matrix, ca.SX(matrix.size1(), padded_width(nz) - matrix.size2()))


def _jacobian(step: Any) -> Any:
    x, u, *parameters = step.sx_in()
    z, following = ca.vertcat(x, u), ca.cse(step(x, u, *parameters))
    return ca.Function("jacobian", [x, u, ca.SX.sym("t"), *parameters], [_padded(ca.jacobian(following, z), z.numel())])


def _expansion(cost: Any) -> Any:
    """Gauss-Newton for the residuals, and the exact Hessian for the rest."""
    inputs = cost.sx_in()
    z, (residuals, scalar) = ca.vertcat(*inputs[:2]), ca.cse(cost.call(inputs))
    J, (hessian, gradient) = ca.jacobian(residuals, z), ca.hessian(scalar, z)
    hessian = ca.triu2symm(ca.triu(hessian + J.T @ J))
    return ca.Function("expansion", inputs, [_padded(ca.horzcat(hessian, gradient + J.T @ residuals), z.numel())])


def _curvature(weighted: Any) -> Any:
    inputs = weighted.sx_in()
    z = ca.vertcat(*inputs[1:3])
    return ca.Function("curvature", inputs, [_padded(ca.hessian(ca.cse(weighted(*inputs)), z)[0], z.numel())])


def jacobian_kernel(system: System) -> Any:
    """Return the kernel from [x, u, time, the system's parameters] to a knot's dynamics.

    A problem's table starts that way, so all kernels here can read the same memory.
    """
    if system.function is None:
        return system.differences(vector_bits() // 64, padded_width(system.nx + system.nu))
    return once(system, "jacobian", lambda: compiled(system.expression, _jacobian))


@remembered
def _expansions(problem: Problem) -> tuple[Kernel, Kernel]:
    return Kernel(problem.running, _expansion), Kernel(problem.final, _expansion)


def cost_kernels(problem: Problem) -> tuple[Kernel, Kernel]:
    """Return the kernels from [x, u, a row of the problem's table] to a knot's running and final cost."""
    return once(problem, "costs", lambda: _expansions(problem.outline()))


def curvature_kernel(system: System) -> Kernel:
    """Return the scalar kernel from [co-state, x, u, time, parameters] to the dynamics' weighted second derivatives."""

    def build() -> Kernel:
        inputs, costate = system.function.sx_in(), ca.SX.sym("costate", system.nx)
        weighted = ca.dot(costate, system.function(*inputs))
        arguments = [costate, *inputs[:2], ca.SX.sym("t"), flatten(inputs[2:])]
        return Kernel(ca.Function("weighted", arguments, [weighted]), _curvature, lanes=1)

    return once(system, "curvature", build)


def linearize(system: System, states: Array, controls: Array) -> tuple[Array, Array]:
    """Return A (knots, nx, nx) and B (knots, nx, nu) at `states` (knots, nx) and `controls` (knots, nu)."""
    knots, nx, nz = len(states), system.nx, system.nx + system.nu
    constants = [value[:1].repeat(knots, axis=0) for value in system.parameters.values()]
    dynamics = np.zeros((knots, nx, padded_width(nz)))
    kernel, rows = jacobian_kernel(system), np.hstack([states, controls, np.zeros((knots, 1)), *constants])
    evaluate(kernel.address, vector_bits() // 64, kernel.places, rows, dynamics.reshape(knots, -1))
    raise_failure()
    return dynamics[:, :, :nx], dynamics[:, :, nx:nz]
