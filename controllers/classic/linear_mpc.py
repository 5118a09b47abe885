"""Linear model-predictive control with hard limits on the states and the controls."""

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.solvers.quadratic import expand
from armloop.dynamics.problem import Problem

MAX_CONTROLS = 2_000  # the QP is dense, so its cost grows with the cube of this
_SLACK = 1e-9  # relative violation that still counts as feasible: ten times the solver's tolerance


class Infeasible(InputError):
    """No controls keep every limit from this state."""


class LinearMPC:
    """Plans over a problem's horizon from any state. The control's limits are the system's.

    The unknowns are departures from the LQR control. That keeps an unstable system well conditioned over a long
    horizon, and when no limit binds there is nothing to solve. Otherwise DAQP, an exact active-set method, does it.

    Args:
        low, high: Limits on the state after each step: (nx,), or (steps, nx).
        around: (states, controls) to expand along, if the dynamics are not linear or the costs not quadratic.
    """

    def __init__(
        self,
        problem: Problem,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        *,
        around: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        system, steps = problem.system, problem.horizon
        self._nx, self._nu = nx, nu = system.nx, system.nu
        require_at_most("The number of steps times controls", steps * nu, MAX_CONTROLS)
        limits = np.empty((2, steps, nu + nx))
        limits[0, :, :nu], limits[1, :, :nu] = system.low, system.high
        try:
            limits[0, :, nu:], limits[1, :, nu:] = low, high
        except ValueError:
            raise InputError(f"The state's limits need shape ({nx},) or ({steps}, {nx}).") from None
        if not (limits[0] <= limits[1]).all():
            raise InputError("The state's limits cross, or hold NaN.")
        self._model = model = expand(problem, around)
        H, g = model.hessian, model.slope
        # LQR has no linear final cost, so the last step's cost takes it on.
        q, r = g[:-1, :nx].copy(), g[:-1, nx:].copy()
        q[-1], r[-1] = q[-1] + g[-1, :nx] @ model.A[-1], r[-1] + g[-1, :nx] @ model.B[-1]
        Q, R, N = H[:-1, :nx, :nx], H[:-1, nx:, nx:], H[:-1, nx:, :nx]
        lqr = solve_lqr(
            model.A, model.B, Q, R, steps=steps, final=H[-1, :nx, :nx], N=N, c=model.c, q=q, r=r, indefinite=True
        )
        # Scaled so that the departures cost |v|² / 2.
        scales = np.linalg.cholesky(np.linalg.inv(R + model.B.mT @ lqr.cost_to_go[1:] @ model.B))
        state, rows = np.eye(nx, nx + 1 + steps * nu), []  # each a linear function of [x, 1, v]
        for k in range(steps):
            control = -lqr.gain[k] @ state
            control[:, nx], control[:, nx + 1 + k * nu :][:, :nu] = control[:, nx] + lqr.offset[k], scales[k]
            state = model.A[k] @ state + model.B[k] @ control
            state[:, nx] += model.c[k]
            rows += [control, state]
        response = np.concatenate(rows)
        self._from_state, self._constant = response[:, :nx].copy(), response[:, nx].copy()
        self._from_departures = response[:, nx + 1 :].copy()
        self._low, self._high = limits.reshape(2, -1)
        self._rows = np.flatnonzero(np.isfinite(limits).any(axis=0).ravel() & self._from_departures.any(axis=1))
        self._lengths = np.linalg.norm(self._from_departures[self._rows], axis=1)
        constraints = self._from_departures[self._rows] / self._lengths[:, None]
        self._terms = {"h": ca.DM.eye(steps * nu), "a": ca.DM(constraints)}
        patterns = {name: matrix.sparsity() for name, matrix in self._terms.items()}
        self._solver = ca.conic("mpc", "daqp", patterns, {"error_on_fail": False, "daqp": {"primal_tol": 1e-10}})

    def control(self, x: ArrayLike) -> Array:
        """Return the first control of the best plan from `x`, (nu,). Raises `Infeasible` if there is no plan."""
        return self._plan(checked("x", x, self._nx))[: self._nu]

    def solve(self, x: ArrayLike) -> tuple[Array, Array, float]:
        """Return the best plan from `x`: states (steps + 1, nx), controls (steps, nu) and its cost."""
        x, model = checked("x", x, self._nx), self._model
        controls, following = np.hsplit(self._plan(x).reshape(-1, self._nu + self._nx), [self._nu])
        states = np.vstack([x, following])
        z = np.hstack([states, np.pad(controls, [(0, 1), (0, 0)])])
        cost = np.vecdot(z, np.matvec(model.hessian, z) / 2 + model.slope) + model.constant
        return states, controls, float(cost.sum())

    def _plan(self, x: Array) -> Array:
        """Each step's control and the state after it, end to end."""
        plan = self._from_state.dot(x) + self._constant
        if (plan >= self._low).all() and (plan <= self._high).all():
            return plan
        low, high = ((limit - plan)[self._rows] / self._lengths for limit in (self._low, self._high))
        plan += self._from_departures.dot(self._solver(lba=low, uba=high, **self._terms)["x"].full().ravel())
        within = np.minimum(np.maximum(plan, self._low), self._high)
        if not (self._solver.stats()["success"] and (np.abs(within - plan) <= _SLACK * (1 + np.abs(plan).max())).all()):
            raise Infeasible(f"From the state {x.tolist()}, no controls keep every limit. Start nearer, or widen one.")
        return within
