"""Expectation propagation's time, and the error of its first control.

The truth is `Quadrature`'s control. EP runs from cold, with `tolerance=1e-2`, which is well within its own error.
That error is its distance from the truth, then or when fully settled, whichever is larger. There is no peer.
"""

from collections.abc import Iterator

import numpy as np

from armloop.controllers import Axis, ExpectationPropagation, PathProblem, Quadrature, Wall
from armloop.dynamics import Cost, Problem, System
from benchmarks.harness import Row, duration, fastest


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
    truth = exact.estimate(start).control[0]
    error = max(abs(each.estimate(start).control[0] - truth) for each in (ep, settled))
    (seconds,) = fastest(lambda: [ep.estimate(start) for _ in range(100)], rounds=40)
    yield Row(f"EP on the {name}, first control within {error:.2g}", duration(seconds / 100))


def measure() -> Iterator[Row]:
    yield from compare("chicane", *chicane())
    yield from compare("throw", *throw())
