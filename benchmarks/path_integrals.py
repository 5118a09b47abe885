"""Expectation propagation against our own Monte Carlo, for the same error in the first control.

The truth is `Quadrature`'s control. EP runs from cold, with `tolerance=1e-2`, which is well within its own error.
That error is its distance from the truth, then or when fully settled, whichever is larger. Monte Carlo is compiled,
advances blocks of paths in vector registers, and drops a path at the first wall it touches. It is unbiased, so its
mean square error is c / samples: c is measured over 200 repeats, and the time for a sample over the same calls. The
time shown is extrapolated, to the number of samples which brings its error down to EP's.

Guided Monte Carlo samples around the exact controller's noise-free run, which it is handed for free.
"""

from collections.abc import Iterator

import numpy as np

from armloop.controllers import Axis, ExpectationPropagation, MonteCarlo, PathProblem, Quadrature, Wall
from armloop.dynamics import Cost, Problem, System
from benchmarks.harness import Row, fastest, versus


def chicane() -> tuple[PathProblem, list[Axis]]:
    system = System(lambda x, u, dt: x + dt * u, 1, 1, 0.02)
    problem = Problem(system, 50, Cost(lambda x, u: u**2 / 2), Cost(lambda x: 2 * x**2))
    walls = [Wall(range(1, 51), [(-2, 2)]), Wall(range(13, 19), [(0.5, 2)]), Wall(range(33, 39), [(-2, -0.5)])]
    return PathProblem(problem, walls, noise=1), [Axis(-2, 2, 201)]


def throw() -> tuple[PathProblem, list[Axis]]:
    system = System(lambda x, u, dt: [x[0] + dt * (x[1] + dt * u), x[1] + dt * u], 2, 1, 0.04)
    miss = Cost(lambda x: 10 * (x[0] + 0.5 * x[1] - 2.22625) ** 2)
    problem = Problem(system, 25, Cost(lambda x, u: u**2 / 8), miss)
    paths = PathProblem(problem, [Wall(range(1, 26), [(-0.5, 0.5)])], noise=4)
    return paths, [Axis(-0.5, 0.5, 41), Axis(-6, 8, 57)]


def compare(name: str, paths: PathProblem, axes: list[Axis]) -> Iterator[Row]:
    start, exact = np.zeros(paths.nx), Quadrature(paths, axes)
    ep, settled = ExpectationPropagation(paths, tolerance=1e-2), ExpectationPropagation(paths)
    truth, guide = exact.estimate(start).control[0], exact.simulate(start, noisy=False).controls[0]
    error = max(abs(each.estimate(start).control[0] - truth) for each in (ep, settled))
    for peer, samples, around in [("Monte Carlo", 200_000, None), ("guided Monte Carlo", 20_000, guide)]:
        sampler = MonteCarlo(paths, samples, guide=around)
        square = np.mean([(sampler.estimate(start).control[0] - truth) ** 2 for _ in range(200)])
        ours, theirs = fastest(
            lambda: [ep.estimate(start) for _ in range(100)], lambda s=sampler: s.estimate(start), rounds=40
        )
        more = square / error**2
        work = f"EP on the {name}, first control within {error:.2g}"
        yield versus(work, ours / 100, f"{peer}, {more * samples:.1e} samples", more * theirs, 100)


def measure() -> Iterator[Row]:
    yield from compare("chicane", *chicane())
    yield from compare("throw", *throw())
