"""The path integral without approximation, by solving the linear HJB equation backward on a grid."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.controllers.classic.path_integrals.estimator import Estimate, PathIntegral
from armloop.controllers.classic.path_integrals.paths import PathProblem
from armloop.controllers.solvers.dp.axis import Axis, grid_points

MAX_POINTS = 10_000_000  # 80 MB for each coordinate of each working array
MARGIN = 6  # further nodes at each end, which keep the splines' edge effects out of the grid
REACH = 7.0  # standard deviations of noise that count; the mass beyond is 3e-12


class Quadrature(PathIntegral):
    """The yardstick for the other estimators, on problems with one control and one to three states.

    Args:
        axes: A grid over the states that paths visit. Cubic splines join the log desirability at its nodes.
        nodes: Gauss-Legendre nodes for one step's noise, in each opening.
    """

    def __init__(self, paths: PathProblem, axes: Sequence[Axis], nodes: int = 32) -> None:
        super().__init__(paths)
        if paths.nu != 1 or len(axes) != paths.nx or any(axis.periodic for axis in axes):
            raise InputError(f"Quadrature needs one control, and {paths.nx} axes that are not periodic.")
        axes = [Axis(a.low - MARGIN * a.spacing, a.high + MARGIN * a.spacing, a.count + 2 * MARGIN) for a in axes]
        shape = [axis.count for axis in axes]
        require_at_most("The grid's size times nodes or steps", math.prod(shape) * max(nodes, paths.steps), MAX_POINTS)
        self._low, self._spacing = np.array([(axis.low, axis.spacing) for axis in axes]).T
        self._rule, points = np.polynomial.legendre.leggauss(nodes), grid_points(axes)
        self._splines: dict[int, tuple[Array, int]] = {}
        for step in range(paths.steps - 1, 0, -1):
            log = self._backup(points, step)[0].reshape(shape)
            if np.isfinite(log).all():
                self._splines[step] = ndimage.spline_filter(log, mode="nearest"), 3
            else:  # a cubic would ring at the edge of the doomed states
                self._splines[step] = np.maximum(log, -1e6), 1

    def controls(self, states: Array, step: int) -> Array:
        return self._control(self._backup(states, step)[1], step)

    def _integrate(self, x: Array, step: int) -> Estimate:
        log_z, noise = self._backup(x[None], step)
        return Estimate(noise[0], float(log_z[0]), bool(np.isfinite(log_z[0])))

    def _backup(self, states: Array, step: int) -> tuple[Array, Array]:
        """Return log Z (n,) and the mean noise (n, 1)."""
        paths, (nodes, weights) = self.paths, self._rule
        drifted, spread = states @ paths.dynamics[step].T + paths.offsets[step], paths.spread[step, :, 0]
        pieces = []
        for low, high in self._noise_that_passes(drifted, spread, step + 1):
            nearest = np.clip(0.0, low, high)
            reach = np.hypot(nearest, REACH)
            low, high = np.maximum(low, -reach), np.minimum(high, reach)
            half = np.maximum(high - low, 0.0)[:, None] / 2
            pieces.append((low[:, None] + half * (nodes + 1), half * weights))
        noise, weight = np.concatenate(pieces, axis=-1)
        following = drifted[:, None] + noise[..., None] * spread
        log = paths.log_weight(following, step + 1) - (noise**2 + math.log(2 * math.pi)) / 2
        if step + 1 in self._splines:
            table, order = self._splines[step + 1]
            places = np.moveaxis((following - self._low) / self._spacing, -1, 0)
            log += ndimage.map_coordinates(table, places, order=order, mode="nearest", prefilter=False)
        top = log.max(axis=1, where=weight > 0, initial=-1e300)
        weight = weight * np.exp(np.minimum(log - top[:, None], 0.0))
        total = weight.sum(axis=1)
        with np.errstate(divide="ignore"):
            return top + np.log(total), ((weight * noise).sum(axis=1) / np.where(total, total, 1))[:, None]

    def _noise_that_passes(self, drifted: Array, spread: Array, step: int) -> list[tuple[Array, Array]]:
        """Return the intervals of noise, each end (n,), that land in an opening of every wall at `step`."""
        paths, far = self.paths, np.full(len(drifted), 1e6)
        passing = [(-far, far)]
        for f in range(paths.first[step], paths.first[step + 1]):
            z, slope = drifted @ paths.directions[f], (spread @ paths.directions[f]) or 1e-100
            ends = [np.sort((pair[:, None] - z) / slope, axis=0) for pair in paths.openings[f] if pair[0] < pair[1]]
            passing = [
                (np.clip(new[0], low, high), np.clip(new[1], low, high))
                for (low, high), new in itertools.product(passing, ends)
            ]
        return passing
