"""`solve_lqr` without a horizon, on random systems of which about half the modes are unstable.

SciPy gives only the cost-to-go. `solve_lqr` also gives the gain and the affine terms, and checks that they stabilise.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from armloop.controllers import solve_lqr
from benchmarks.harness import Row, fastest, versus


def measure() -> Iterator[Row]:
    random = np.random.default_rng(1)
    for nx, nu in (2, 1), (14, 7), (100, 30):
        A, B = random.normal(size=(nx, nx)) / nx**0.5, random.normal(size=(nx, nu))
        for kind, peer, system in [
            ("discrete", linalg.solve_discrete_are, (np.eye(nx) + 0.01 * A, 0.01 * B, np.eye(nx), np.eye(nu))),
            ("continuous", linalg.solve_continuous_are, (A, B, np.eye(nx), np.eye(nu))),
        ]:
            ours, theirs = partial(solve_lqr, *system, continuous=kind == "continuous"), partial(peer, *system)
            np.testing.assert_allclose(ours().cost_to_go, theirs(), atol=1e-8 * np.abs(theirs()).max())
            seconds = fastest(ours, theirs, rounds=30)
            yield versus(f"`solve_lqr`, {kind}, {nx} states", seconds[0], "SciPy", seconds[1])
