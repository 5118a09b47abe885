"""Derivatives of dynamics and cost along a trajectory, one knot a lane, in the Riccati sweep's layout.

With z = [x, u], a knot's dynamics is the matrix (nx, width) `[A, B, c]` and its cost is the matrix (nz, width)
`[Hessian, gradient]`. Zeros pad each row to `width`.
"""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.compiler.callbacks import Callback, raise_failure
from armloop.dynamics.compiler.kernel import Kernel, evaluate, flatten, vector_bits
from armloop.dynamics.compiler.ldl import solve
from armloop.dynamics.compiler.memo import compiled, remembered
from armloop.dynamics.problem import Problem, System, once

_MOST_TRACED = 300_000  # a step's operations times its inputs: 15 joints, or 11 with friction
_NUDGE = 1e-5  # balances the error of central differences against rounding


def padded_width(nz: int) -> int:
    """Return the row length that holds nz + 1 columns in whole vectors."""
    return (nz // 8 + 1) * 8


def _padded(matrix: Any, nz: int) -> Any:
    return ca.horzcat(matrix, ca.SX(matrix.size1(), padded_width(nz) - matrix.size2()))


def _jacobian(step: Any) -> Any:
    x, u, *parameters = step.sx_in()
    z, following = ca.vertcat(x, u), ca.cse(step(x, u, *parameters))
    return ca.Function("jacobian", [x, u, ca.SX.sym("t"), *parameters], [_padded(ca.jacobian(following, z), z.numel())])


def _implicit_jacobian(balance: Any) -> Any:
    """Differentiate a `System.balance` at the accelerations that it gives, which spares differentiating the solve."""
    x, u, dt, *parameters, a = inputs = balance.sx_in()
    z, n, (excess, damping, mass) = ca.vertcat(x, u), a.numel(), ca.cse(balance.call(inputs))
    inertia, slopes = mass + ca.diag(damping), ca.jacobian(excess, z, {"allow_forward": False})
    slopes = ca.substitute(slopes, a, solve(inertia, ca.substitute(excess, a, ca.SX.zeros(n))))
    speeds = ca.triu2symm(ca.triu(dt * solve(inertia, ca.densify(ca.SX.eye(n))))) @ slopes
    speeds[:, n : 2 * n] += ca.SX.eye(n)
    positions = dt * speeds
    positions[:, :n] += ca.SX.eye(n)
    jacobian = _padded(ca.vertcat(positions, speeds), z.numel())
    return ca.Function("jacobian", [x, u, ca.SX.sym("t"), dt, *parameters], [jacobian])


def _without_mass(balance: Any) -> Any:
    inputs = balance.sx_in()
    return ca.Function("balance", inputs, [ca.densify(ca.vertcat(*balance.call(inputs)[:2]))])


def _differences(kernel: Kernel, points: Array, columns: range, nudge: float) -> Array:
    """Return central differences of a kernel at `points` (knots, inputs), as (knots, outputs, columns)."""
    offsets = nudge * np.eye(points.shape[1])[columns]
    rows = (points[:, None] + np.vstack([offsets, -offsets])).reshape(-1, points.shape[1])
    out = np.zeros((len(rows), kernel.width))
    kernel.into(rows, out)
    ahead, behind = out.reshape(len(points), 2, len(columns), -1).swapaxes(0, 1)
    return (ahead - behind).mT / (2 * nudge)


def _numeric_jacobian(system: System, lanes: int) -> Callback:
    """For a large system, whose traced Jacobian would grow with the cube of its size: differences, good to 1e-9."""
    nx, nz, n = system.nx, system.nx + system.nu, system.nx // 2
    kernel = compiled(system.balance, _without_mass) if system.balance else compiled(system.expression, use="often")

    def implicit(points: Array) -> Array:
        """As `_implicit_jacobian`. The excess is linear in the accelerations, so they may be nudged by 1."""
        dt, points, out = points[:, nz, None, None], np.pad(points, [(0, 0), (0, n)]), np.zeros((lanes, nx))
        kernel.into(points, out)
        inertia = out[:, n:, None] * np.eye(n) - _differences(kernel, points, range(-n, 0), 1.0)[:, :n]
        response = np.linalg.inv(inertia)
        points[:, -n:] = np.matvec(response, out[:, :n])
        speeds = dt * response @ _differences(kernel, points, range(nz), _NUDGE)[:, :n] + np.eye(n, nz, n)
        return np.hstack([dt * speeds + np.eye(n, nz), speeds])

    def differentiate(block: Array, out: Array) -> None:
        points = np.delete(block, nz, axis=0).T.copy()  # all but the time
        jacobians = implicit(points) if system.balance else _differences(kernel, points, range(nz), _NUDGE)
        out[:] = jacobians.reshape(lanes, -1).T

    callback = Callback(differentiate, (sum(system.expression.sizes) + 1, nx * nz), lanes, np.dtype(float))
    callback.places = (padded_width(nz) * np.arange(nx)[:, None] + np.arange(nz)).ravel().astype(np.uint32)
    return callback


def is_large(system: System) -> bool:
    """Return whether a system's derivatives are too large to trace."""
    return system.expression.operations * (system.nx + system.nu) > _MOST_TRACED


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
    if is_large(system):
        return _numeric_jacobian(system, vector_bits() // 64)
    source = (system.balance, _implicit_jacobian) if system.balance else (system.expression, _jacobian)
    return once(system, "jacobian", lambda: compiled(*source, use="most"))


@remembered
def _expansions(problem: Problem) -> tuple[Kernel, Kernel]:
    return Kernel(problem.running, _expansion, use="often"), Kernel(problem.final, _expansion, use="seldom")


def cost_kernels(problem: Problem) -> tuple[Kernel, Kernel]:
    """Return the kernels from [x, u, a row of the problem's table] to a knot's running and final cost."""
    return once(problem, "costs", lambda: _expansions(problem.outline()))


def curvature_kernel(system: System) -> Kernel:
    """Return the scalar kernel from [co-state, x, u, time, parameters] to the dynamics' weighted second derivatives."""

    def build() -> Kernel:
        inputs, costate = system.function.sx_in(), ca.SX.sym("costate", system.nx)
        weighted = ca.dot(costate, system.function(*inputs))
        arguments = [costate, *inputs[:2], ca.SX.sym("t"), flatten(inputs[2:])]
        return Kernel(ca.Function("weighted", arguments, [weighted]), _curvature, lanes=1, use="most")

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
