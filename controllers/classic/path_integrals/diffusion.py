"""The diffusion `dx = drift(x) dt + noise(x) dw` (Itô): its paths, its density, and its linear HJB equation.

Functions here take NumPy states (n, d) and return arrays that broadcast to (n, d), or (n,) for a cost.
`noise` is each coordinate's standard deviation per √s. `simulate_sde` also takes a matrix, (n, d, m).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import splu

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.solvers.dp.axis import Axis, grid_points

Field = Callable[[Array], ArrayLike]
MAX_SAMPLES = 500_000_000  # 4 GB of states
MAX_NODES = 250_000  # bounds the sparse LU factors, which grow faster than the grid


def simulate_sde(
    drift: Field, noise: Field, start: ArrayLike, dt: float, steps: int, *, paths: int = 1, seed: int = 0
) -> Array:
    """Return (paths, steps + 1, d) by the Euler-Maruyama scheme, from one `start` (d,) or from (paths, d)."""
    start = checked("start", start, None, None)
    if not (dt > 0 and steps >= 0 and paths >= 1 and len(start) in (1, paths)):
        raise InputError("Give a dt above 0, at least one path, and one start or one for each path.")
    require_at_most("The number of values to simulate", paths * (steps + 1) * start.shape[1], MAX_SAMPLES)
    random, states = np.random.default_rng(seed), np.empty((steps + 1, paths, start.shape[1]))
    states[0] = start
    for step, x in enumerate(states[:-1]):
        spread = np.asarray(noise(x))
        if spread.ndim == 3:
            increment = (spread @ random.standard_normal((paths, spread.shape[2], 1)))[..., 0]
        else:
            increment = spread * random.standard_normal(x.shape)
        states[step + 1] = x + dt * np.asarray(drift(x)) + math.sqrt(dt) * increment
    return states.swapaxes(0, 1)


def propagate_density(
    drift: Field, noise: Field, axes: Sequence[Axis], density: ArrayLike, duration: float, *, steps: int = 500
) -> Array:
    """Solve the Fokker-Planck equation: return what `density`, given at the grid's nodes, is `duration` s later.

    Each node stands for the cell around it. No mass leaves the grid, and none is negative.
    """
    start = checked("density", density, *(axis.count for axis in axes))[_distinct(axes)]
    if (start < 0).any() or not start.any():
        raise InputError("The density must be 0 or more everywhere, and above 0 somewhere.")
    end = _evolve(_generator(drift, noise, axes).T, start.ravel(), duration, steps)
    return _on_grid(end * start.sum() / end.sum(), axes)


def solve_linear_hjb(
    drift: Field,
    noise: Field,
    axes: Sequence[Axis],
    duration: float,
    *,
    temperature: float,
    running: Field = lambda x: 0.0,
    final: Field = lambda x: 0.0,
    steps: int = 500,
) -> tuple[Array, Array]:
    """Return the least expected cost J at each node, `duration` s before the end, and the control (*grid, d).

    The control u adds to the drift, and costs `running(x) + temperature * |u / noise|² / 2` a second. That tie
    between cost and noise makes the HJB equation linear in `exp(-J / temperature)`. An infinite cost is a wall.
    """
    if not temperature > 0:
        raise InputError(f"temperature is {temperature}, and must be above 0.")
    generator, x = _generator(drift, noise, axes), _nodes(axes)
    rate, last = (np.broadcast_to(cost(x), len(x)) / temperature for cost in (running, final))
    if not (np.isfinite(rate.min()) and np.isfinite(last.min())):
        raise InputError("Each cost must be finite somewhere, and nowhere NaN or minus infinity.")
    # The least costs are set aside, so that the exponentials stay within range.
    decay = sparse.diags_array(np.minimum(rate - rate.min(), 1e100))
    desirability = _evolve(generator - decay, np.exp(last.min() - last), duration, steps)
    shape = _shape(axes)
    with np.errstate(divide="ignore", invalid="ignore"):
        log = np.where(np.isinf(rate), -np.inf, np.log(desirability)).reshape(shape)
        gradient = [_derivative(log, axes, index) for index in range(len(axes))]
    control = np.square(noise(x)) * np.stack(gradient, axis=-1).reshape(x.shape)
    cost = temperature * (last.min() + duration * rate.min() - log.ravel())
    return _on_grid(cost, axes), _on_grid(control, axes)


def _derivative(log: Array, axes: Sequence[Axis], index: int) -> Array:
    """The mean of the differences on either side that exist: none does across a wall or the grid's edge."""
    ahead = (np.roll(log, -1, index) - log) / axes[index].spacing
    if not axes[index].periodic:
        np.moveaxis(ahead, index, 0)[-1] = np.nan
    sides = np.stack([ahead, np.roll(ahead, 1, index)])
    return sides.sum(axis=0, where=np.isfinite(sides)) / np.maximum(np.isfinite(sides).sum(axis=0), 1)


def _shape(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.count - axis.periodic for axis in axes)


def _distinct(axes: Sequence[Axis]) -> tuple[slice, ...]:
    return tuple(map(slice, _shape(axes)))


def _nodes(axes: Sequence[Axis]) -> Array:
    require_at_most("The number of nodes", math.prod(axis.count for axis in axes), MAX_NODES)
    return grid_points(axes).reshape(*(axis.count for axis in axes), -1)[_distinct(axes)].reshape(-1, len(axes))


def _on_grid(values: Array, axes: Sequence[Axis]) -> Array:
    repeats = [(0, int(axis.periodic)) for axis in axes] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values.reshape(_shape(axes) + values.shape[1:]), repeats, mode="wrap")


def _generator(drift: Field, noise: Field, axes: Sequence[Axis]) -> sparse.csr_array:
    """The rates of a random walk between neighbouring nodes that has the diffusion's mean and variance."""
    x = _nodes(axes)
    speed, spread = (checked("drift or noise", np.broadcast_to(f(x), x.shape), *x.shape) for f in (drift, noise))
    numbers = np.arange(len(x)).reshape(_shape(axes))
    rates = sparse.csr_array((len(x), len(x)))
    for index, axis in enumerate(axes):
        push = speed[:, index] / axis.spacing
        # Where the drift outruns the noise, a rate would be negative: there the walk goes downstream only.
        jumps = np.maximum((spread[:, index] / axis.spacing) ** 2, np.abs(push))
        for side in (1, -1):
            neighbours = np.roll(numbers, -side, index).ravel()
            inside = axis.periodic | (side * (neighbours - numbers.ravel()) > 0)
            entries = inside * (jumps + side * push) / 2, (numbers.ravel(), neighbours)
            rates += sparse.csr_array(entries, rates.shape)
    return rates - sparse.diags_array(rates.sum(axis=1))


def _evolve(matrix: sparse.csr_array, start: Array, duration: float, steps: int) -> Array:
    """`expm(duration * matrix) @ start`. Implicit steps stay positive, and so does extrapolating their logarithm."""
    if not (0 <= duration < math.inf and steps >= 1):
        raise InputError("Give a finite duration of 0 or more, and at least one step.")
    results = []
    for count in (steps, 2 * steps):
        implicit = (sparse.eye_array(len(start)) - duration / count * matrix).tocsc()
        solve, values = splu(implicit, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve, start
        for _ in range(count):
            values = solve(values)
        results.append(values)
    coarse, fine = results
    return fine * np.divide(fine, coarse, out=np.ones_like(fine), where=coarse > 0)
