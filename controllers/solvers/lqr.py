"""Linear-quadratic regulators: finite or infinite horizon, discrete or continuous, with affine and cross terms."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked, whole
from armloop.common.errors import InputError
from armloop.common.jit import jit
from armloop.controllers.solvers.doubling import solve_by_doubling
from armloop.controllers.solvers.riccati import COST, DYNAMICS, POLICY, ROOM, VALUE, riccati_step, work_space
from armloop.dynamics.problem import MAX_STEPS

_ROUNDING = 1e-9  # of the largest entry: an eigenvalue this far below zero is a rounding error
# A doubled solution may miss the Riccati equation by what rounding explains: this share, or so much a pair of states.
_RESIDUAL, _RESIDUAL_EACH = 7e-15, 2e-16


@dataclass(frozen=True)
class Regulator:
    """The control `u = offset - gain @ x`, and the cost-to-go `x' cost_to_go x / 2 + slope' x + constant`.

    With a finite horizon each has a leading axis: `steps` long for the control, `steps + 1` for the cost.
    """

    gain: Array
    offset: Array
    cost_to_go: Array
    slope: Array
    constant: Array

    def cost(self, x0: ArrayLike) -> float:
        """Return the optimal cost from `x0`; with an infinite horizon, less the part that every start pays."""
        first = 0 if self.gain.ndim == 3 else ...
        x = checked("x0", x0, self.gain.shape[-1])
        return float(x @ self.cost_to_go[first] @ x / 2 + self.slope[first] @ x + self.constant[first])


def solve_lqr(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    *,
    steps: int | None = None,
    final: ArrayLike | None = None,
    continuous: bool = False,
    dt: float | None = None,
    N: ArrayLike | None = None,
    c: ArrayLike | None = None,
    q: ArrayLike | None = None,
    r: ArrayLike | None = None,
    s: float = 0.0,
    reference: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    indefinite: bool = False,
) -> Regulator:
    """Minimise the sum of `e'Qe/2 + u'Ru/2 + u'Ne + q'e + r'u + s`, `e = x - reference`, with `x+ = Ax + Bu + c`.

    Args:
        steps: The horizon; None for no end. With one, any term may have a leading axis of that length
            (`reference`: one more), and `final` weighs the last `e` as `Q` does.
        continuous: `Ax + Bu + c` is dx/dt and the cost is an integral.
        dt: With `continuous`, hold each control for this long (s). A finite horizon needs it.
        names: Of the states, for the error about a system that cannot be stabilised.
        indefinite: Negative weights are meant. The cost must still have a least value.
    """
    nx = np.shape(A)[-1] if np.ndim(A) else 1
    B = np.reshape(B, (nx, 1)) if np.size(B) == nx and np.ndim(B) < 2 else B
    nu = np.shape(B)[-1] if np.ndim(B) else 1
    nz = nx + nu
    steps = None if steps is None else whole("steps", steps, 1, MAX_STEPS)
    if dt is not None and not (continuous and 0 < dt < np.inf):
        raise InputError("dt is for a continuous system, and must be a positive number of seconds.")
    if final is not None and not steps:
        raise InputError("`final` weighs the last state, and without `steps` there is none. Give both, or neither.")

    def term(name: str, value: ArrayLike | None, *shape: int, knots: int | None = steps) -> Array:
        if value is None:
            return np.zeros((1, *shape))
        if knots and np.ndim(value) > len(shape):
            return checked(name, value, knots, *shape)
        return checked(name, value, *shape)[None]

    def joined(*parts: Array, axis: int = 2) -> Array:
        knots = max(map(len, parts))
        return np.concatenate([part if len(part) == knots else part.repeat(knots, 0) for part in parts], axis)

    def weight(name: str, value: ArrayLike | None, size: int, knots: int | None = steps) -> Array:
        matrix = term(name, value, size, size, knots=knots)
        if not indefinite and matrix.diagonal(axis1=1, axis2=2).min() < -_ROUNDING * np.abs(matrix).max():
            raise InputError(f"{name} has a negative weight, which rewards an error. If you mean it, set `indefinite`.")
        return matrix

    # Both are matrices on [x, u, 1].
    dynamics = joined(term("A", A, nx, nx), term("B", B, nx, nu), term("c", c, nx)[..., None])
    cross, linear = term("N", N, nu, nx), joined(term("q", q, nx), term("r", r, nu), axis=1)
    square = joined(joined(weight("Q", Q, nx), cross.mT), joined(cross, weight("R", R, nu)), axis=1)
    cost = joined(
        joined(square, linear[..., None]), joined(linear[:, None], np.full((1, 1, 1), 2 * checked("s", s))), axis=1
    )
    cost, last = (cost + cost.mT) / 2, np.zeros((nz + 1, nz + 1))
    last[:nx, :nx] = weight("final", final, nx, None)[0]
    if reference is not None:
        aims = term("reference", reference, nx, knots=steps and steps + 1)
        shift = np.tile(np.eye(nz + 1), (len(aims), 1, 1))
        shift[:, :nx, nz] = -aims
        cost, last = shift[:steps].mT @ cost @ shift[:steps], shift[-1].T @ last @ shift[-1]
    if dt is not None:
        dynamics, cost = _sampled(dynamics, cost, dt)
    elif continuous and steps:
        raise InputError("A continuous system with a finite horizon needs dt, the time for which a control is held.")
    if steps:
        return _finite(dynamics, cost, (last + last.T) / 2, steps)
    return _stationary(dynamics[0], cost[0], continuous and dt is None, names or [f"state {i}" for i in range(nx)])


def _sampled(dynamics: Array, cost: Array, dt: float) -> tuple[Array, Array]:
    """Integrate dynamics and cost exactly over a held control (Van Loan, 1978)."""
    from scipy.linalg import expm

    nx, size = dynamics.shape[1:]
    # exp(-A dt) must not overflow.
    halvings = max(0, int(np.ceil(np.log2(np.abs(dynamics).sum(1).max() * dt + 1e-300))))
    block = np.zeros((max(len(dynamics), len(cost)), 2 * size, 2 * size))
    block[:, :size, :nx], block[:, :size, size:], block[:, size : size + nx, size:] = -dynamics.mT, cost, dynamics
    exponential = expm(block * dt / 2**halvings)
    step = exponential[:, size:, size:]
    cost = step.mT @ exponential[:, :size, size:]
    for _ in range(halvings):
        step, cost = step @ step, cost + step.mT @ cost @ step
    return step[:, :nx], (cost + cost.mT) / 2


@jit
def _sweep(work: Array, dynamics: Array, cost: Array, gain: Array, offset: Array, values: Array) -> bool:
    """Fill in each knot's control and cost-to-go [Hessian, gradient]. A model with one knot holds for all."""
    nu, nx = gain.shape[1:]
    nz, free = nx + nu, np.empty(nu, np.bool_)
    for k in range(len(gain) - 1, -1, -1):
        for part, model, rows in ((DYNAMICS, dynamics, nx), (COST, cost, nz)):
            for i in range(rows if k < len(model) or k == len(gain) - 1 else 0):
                for j in range(np.uint64(nz + 1)):
                    work[part, i, j] = model[min(k, len(model) - 1), i, j]
        if not np.isfinite(riccati_step(work, nx, nu, 0.0, free, 0.0)):
            return False
        for i in range(nu):
            offset[k, i] = work[POLICY, i, nz]
            for j in range(np.uint64(nx)):
                gain[k, i, j] = -work[POLICY, i, j]
        for i in range(nx):
            values[k, i, nx] = work[VALUE, i, nz]
            for j in range(np.uint64(nx)):
                values[k, i, j] = work[VALUE, i, j]
    return True


def _finite(dynamics: Array, cost: Array, last: Array, steps: int) -> Regulator:
    nx, nz = dynamics.shape[1], dynamics.shape[2] - 1
    gain, offset = np.empty((steps, nz - nx, nx)), np.empty((steps, nz - nx))
    values, work = np.empty((steps + 1, nx, nx + 1)), work_space(nx, nz - nx)
    work[ROOM, :2] = [[-np.inf], [np.inf]]
    work[VALUE, :nx, : nz + 1], values[-1] = last[:nx], last[:nx, [*range(nx), nz]]
    if not _sweep(work, np.ascontiguousarray(dynamics), np.ascontiguousarray(cost), gain, offset, values):
        raise InputError("The cost has no least value: some control is free. Make R positive definite.")
    S, slope, B, c = values[..., :nx], values[..., nx], dynamics[..., nx:nz], dynamics[..., nz]
    pushed = np.matvec(S[1:], c)
    along = cost[:, nx:nz, nz] + np.vecmat(pushed + slope[1:], B)
    added = (cost[:, nz, nz] + np.vecdot(pushed + 2 * slope[1:], c) + np.vecdot(along, offset)) / 2
    return Regulator(gain, offset, S, slope, np.cumsum(np.r_[added, last[nz, nz] / 2][::-1])[::-1])


def _by_qz(A: Array, B: Array, Q: Array, R: Array, N: Array, continuous: bool) -> Array:
    """Slower than doubling, but it takes a free control, an unstable mode that costs nothing, and bad scaling."""
    from scipy import linalg

    return np.asarray((linalg.solve_continuous_are if continuous else linalg.solve_discrete_are)(A, B, Q, R, s=N.T))


def _stationary(dynamics: Array, cost: Array, continuous: bool, names: Sequence[str]) -> Regulator:
    nx, nz = len(dynamics), len(cost) - 1
    A, B, c = dynamics[:, :nx], dynamics[:, nx:nz], dynamics[:, nz]
    Q, R, N, q, r = cost[:nx, :nx], cost[nx:nz, nx:nz], cost[nx:nz, :nx], cost[:nx, nz], cost[nx:nz, nz]
    for solve, allowed in ((solve_by_doubling, max(_RESIDUAL, _RESIDUAL_EACH * nx**2)), (_by_qz, np.inf)):
        with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
            S = solve(A, B, Q, R, N, continuous)
            H, G = (R, N + B.T @ S) if continuous else (R + B.T @ S @ B, N + B.T @ S @ A)
            gain = np.linalg.solve(H, G)
            closed, saved = A - B @ gain, G.T @ gain
            residual = Q - saved + (A.T @ S + S @ A if continuous else A.T @ S @ A - S)
            # Each entry is judged by the size of its own states' terms, so that their units do not matter.
            carried = 2 * np.vecdot(np.abs(A.T), np.abs(S)) if continuous else np.abs(S.diagonal())
            size = np.sqrt(np.abs(Q.diagonal()) + np.abs(saved.diagonal()) + carried) + 1e-150
            # Either can return a solution that does not stabilise, without complaint.
            stable = _growth(np.linalg.eigvals(closed), continuous).max() < -1e-13
            if stable and np.abs(residual / np.outer(size, size)).max() <= allowed:
                break
    else:
        raise _refusal(A, B, continuous, names)
    if np.linalg.eigvalsh(H)[0] < -_ROUNDING * np.abs(H).max():
        raise InputError("The cost has no least value. Make R positive definite, and Q positive semi-definite.")
    if continuous:
        slope = np.linalg.solve(-closed.T, q - gain.T @ r + S @ c)
    else:
        slope = np.linalg.solve(np.eye(nx) - closed.T, q - gain.T @ r + closed.T @ S @ c)
    offset = -np.linalg.solve(H, r + B.T @ (slope if continuous else S @ c + slope))
    return Regulator(gain, offset, S, slope, np.zeros(()))


def _growth(poles: Array, continuous: bool) -> Array:
    return poles.real if continuous else np.abs(poles) - 1


def _refusal(A: Array, B: Array, continuous: bool, names: Sequence[str]) -> InputError:
    """Find the mode that no control reaches, by the Popov-Belevitch-Hautus test."""
    poles = np.linalg.eigvals(A)
    lengths = np.linalg.norm(B, axis=0)
    directions = B / np.where(lengths > 0, lengths, 1)
    for pole in sorted(poles[_growth(poles, continuous) > -1e-7], key=lambda pole: -_growth(pole, continuous)):
        left, sizes, _ = np.linalg.svd(np.hstack([A - pole * np.eye(len(A)), directions]))
        if sizes[-1] < 1e-7 * max(1.0, sizes[0]):
            culprit = names[np.abs(left[:, -1]).argmax()]
            return InputError(
                f"The system cannot be stabilised: no control affects its mode with eigenvalue "
                f"{np.real_if_close(pole):.6g}, which does not die away and is mostly {culprit}. "
                "Add an actuator that reaches it, or use a finite horizon."
            )
    return InputError(
        "No optimal gain stabilises this system: a mode that neither grows nor dies away costs nothing, or a "
        "control is free. Weigh every such mode in Q, and make R positive definite."
    )
