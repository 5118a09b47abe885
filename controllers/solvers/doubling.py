"""The algebraic Riccati equation by structure-preserving doubling (Chu, Fan, Lin and Wang, 2004 and 2005).

Each step doubles the horizon, so about ten matrix solves do the work of a QZ decomposition.
"""

import numpy as np

from armloop.common.arrays import Array

_MOST_DOUBLINGS = 50  # a horizon of 1e15 steps
_SETTLED = 1e-8  # the motion that is left at the horizon; the error in the cost is its square


def solve_by_doubling(A: Array, B: Array, Q: Array, R: Array, N: Array, continuous: bool) -> Array:
    """Return the cost-to-go's Hessian; `N` is (nu, nx).

    Raises:
        LinAlgError: R is singular, or the optimal motion does not die away.
    """
    nx, eye = len(A), np.eye(len(A))
    weighed = np.linalg.solve(R, np.concatenate([N, B.T], axis=1))
    A, G, H = A - B @ weighed[:, :nx], B @ weighed[:, nx:], Q - N.T @ weighed[:, :nx]
    if continuous:  # a Cayley transform, with a shift of the size of the poles
        shift = 1.5 * np.sqrt(np.vdot(A, A) / nx + abs(np.vdot(G, H)) / nx) or 1.0
        inverse = np.linalg.inv(A - shift * eye)
        W = 2 * shift * np.linalg.inv(A - shift * eye + G @ inverse.T @ H)
        A, G, H = eye + W, W @ G @ inverse.T, W.T @ H @ inverse
    for _ in range(_MOST_DOUBLINGS):
        closing = np.linalg.inv(eye + G @ H)
        ahead = closing @ A
        A, G, H = A @ ahead, G + A @ closing @ G @ A.T, H + A.T @ H @ ahead
        if np.vdot(A, A) < _SETTLED**2:
            return np.asarray(H + H.T) / 2
    raise np.linalg.LinAlgError("The doubling did not settle.")
