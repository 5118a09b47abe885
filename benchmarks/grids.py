"""Dynamic programming on grids, on one core.

The pendulum is Drake's (1 kg at 0.5 m, damping 0.1) with steps of 0.01 s, the cost 2 |x - top|² + u², a discount of
0.999 and a tolerance of 1e-4. Both times cover working out the moves and sweeping until the values settle, with kernels
already compiled. Drake integrates with error control (a fixed step is no faster) and we take one Runge-Kutta step.
Its cost is a Python callback, as pydrake requires. ARMLOOP_DRAKE_PYTHON names a Python that has Drake.
Drake interpolates on triangles, and we on squares. Both tend to one truth as the grid gets finer, and our table of
801 × 801 nodes stands in for that.

The table in four dimensions is a two-link arm that hangs under gravity and reaches a pose, built in a process of its
own, whose peak memory is shown. Look-ups are of values, at random states, against SciPy's linear interpolation.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import casadi as ca
import numpy as np
from scipy.interpolate import RegularGridInterpolator

from armloop.controllers import Axis, GridTable, grid_points, solve_grid
from armloop.dynamics import Cost, Problem, System
from benchmarks.harness import Row, duration, fastest, run_peer, versus

FINE = 801


def pendulum() -> Problem:
    def rate(x: ca.SX, u: ca.SX) -> ca.SX:
        return ca.vertcat(x[1], (u - 4.905 * ca.sin(x[0]) - 0.1 * x[1]) / 0.25)

    def step(x: ca.SX, u: ca.SX, dt: ca.SX) -> ca.SX:
        a = rate(x, u)
        b = rate(x + dt / 2 * a, u)
        c = rate(x + dt / 2 * b, u)
        return x + dt / 6 * (a + 2 * b + 2 * c + rate(x + dt * c, u))

    cost = Cost(lambda x, u: 2 * ((x[0] - np.pi) ** 2 + x[1] ** 2) + u**2)
    return Problem(System(step, nx=2, nu=1, dt=0.01), running=cost)


def pendulum_grid(nodes: int, torques: int) -> tuple[list[Axis], np.ndarray]:
    return [Axis(0, 2 * np.pi, nodes, periodic=True), Axis(-10, 10, nodes)], np.linspace(-2, 2, torques)


def first_table(cache: str) -> float:
    """Return the seconds that a new process takes for its first table, with this folder as its cache."""
    os.environ["ARMLOOP_CACHE"] = cache
    start = time.perf_counter()
    solve_grid(pendulum(), *pendulum_grid(101, 9), discount=0.999, tolerance=1e-4)
    return time.perf_counter() - start


def apart(job: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(job, arguments)


def against_drake(nodes: int, torques: int) -> Iterator[Row]:
    axes, actions = pendulum_grid(nodes, torques)
    settings = {"discount": 0.999, "tolerance": 1e-4}
    work = f"pendulum table, {nodes} × {nodes}, {torques} torques"
    request = {"axes": [axis.nodes.tolist() for axis in axes], "torques": actions.tolist(), "dt": 0.01, "rounds": 3}
    drake = run_peer("ARMLOOP_DRAKE_PYTHON", "drake_value_iteration.py", request | settings)
    problem = pendulum()
    [ours] = fastest(lambda: solve_grid(problem, axes, actions, **settings), rounds=request["rounds"])
    if drake is None:
        yield Row(work, duration(ours))
        return
    yield versus(work, ours, "Drake FittedValueIteration", drake["seconds"])
    values, theirs = solve_grid(problem, axes, actions, **settings).values, np.array(drake["values"])
    yield Row("the same: difference from Drake's values, median and 95%", _differences(values, theirs))
    every = (FINE - 1) // (nodes - 1)
    truth = solve_grid(problem, pendulum_grid(FINE, torques)[0], actions, **settings).values[::every, ::every]
    yield Row("the same: difference from a fine grid's", _differences(values, truth), _differences(theirs, truth))


def _differences(values: np.ndarray, reference: np.ndarray) -> str:
    return "{:.1%}, {:.1%}".format(*np.percentile(np.abs(values - reference) / np.maximum(reference, 1e-9), [50, 95]))


def two_links() -> tuple[float, float]:
    """Return the seconds and the peak bytes that a table of 32⁴ states takes."""

    def step(x: ca.SX, u: ca.SX, dt: ca.SX) -> list[ca.SX]:  # 1 kg at the end of each 0.5 m link
        bend, swing, far = 0.25 * ca.cos(x[1]), 0.25 * ca.sin(x[1]), 4.905 * ca.sin(x[0] + x[1])
        mass = ca.blockcat([[0.75 + 2 * bend, 0.25 + bend], [0.25 + bend, 0.25]])
        bias = ca.vertcat(9.81 * ca.sin(x[0]) + far - swing * x[3] * (2 * x[2] + x[3]), far + swing * x[2] ** 2)
        speed = x[2:] + dt * ca.solve(mass, u - bias - 0.1 * x[2:])
        return [x[:2] + dt * speed, speed]

    start = time.perf_counter()
    cost = Cost(lambda x, u: 10 * ca.sumsqr(x[:2] - [0.8, 0.5]) + 0.1 * ca.sumsqr(x[2:]) + 0.001 * ca.sumsqr(u))
    axes = [Axis(-np.pi, np.pi, 32, periodic=True)] * 2 + [Axis(-8, 8, 32)] * 2
    torques = grid_points([Axis(-20, 20, 5), Axis(-8, 8, 5)])
    solve_grid(Problem(System(step, nx=4, nu=2, dt=0.02), running=cost), axes, torques, discount=0.99)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def look_ups(dimensions: int, nodes: int) -> Iterator[Row]:
    random, axes = np.random.default_rng(0), [Axis(0, 1, nodes)] * dimensions
    values, states = random.random([nodes] * dimensions), random.random((100_000, dimensions))
    ours = GridTable(axes, values, values[..., None]).value
    theirs = RegularGridInterpolator([axis.nodes for axis in axes], values)
    assert np.allclose(ours(states), theirs(states))
    few, peer = list(states[:300]), "SciPy RegularGridInterpolator"
    one = fastest(lambda: [ours(x) for x in few], lambda: [theirs(x) for x in few])
    yield versus(f"one look-up, {dimensions} axes", one[0] / len(few), peer, one[1] / len(few))
    many = fastest(lambda: ours(states), lambda: theirs(states))
    yield versus(f"100,000 look-ups at once, {dimensions} axes", many[0], peer, many[1])


def measure() -> Iterator[Row]:
    yield from against_drake(101, 9)
    with tempfile.TemporaryDirectory() as cache:
        for when in ("with nothing compiled yet", "with its kernels on disk"):
            yield Row(f"the same, first in a process, {when}", duration(apart(first_table, cache)))
    yield from against_drake(21, 3)
    yield from look_ups(2, 101)
    yield from look_ups(4, 32)
    seconds, peak = apart(two_links)
    yield Row("table of 1,048,576 states, 4 axes, 25 actions", f"{duration(seconds)}, {peak / 1e9:.2f} GB")
