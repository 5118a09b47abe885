"""A `Problem` with noise on its controls and hard walls, in the form that path-integral estimators need."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.solvers.quadratic import LinearQuadratic, expand, stage_function
from armloop.dynamics.problem import Problem

Openings = list[tuple[float, float]]


@dataclass(frozen=True)
class Wall:
    """At each of `steps` (1 to the horizon), `direction @ x` must lie in one of the `openings`, (low, high).

    `direction` may be the index of a coordinate, and an opening's end may be infinite.
    """

    steps: Sequence[int]
    openings: Sequence[tuple[float, float]]
    direction: ArrayLike = 0


class PathProblem:
    """A problem whose optimal control is an average over its uncontrolled paths.

    The plant receives `u + dw / dt`, where `dw` has covariance `noise * dt`. The control must cost `u'Ru / 2`
    a second, about any resting value, with `R @ noise = temperature * I`: give `noise` or `temperature`.
    The estimates ignore the control's limits, and are then clipped to them.

    Args:
        around: (states, controls) to expand along, if the dynamics are not linear or the costs not quadratic.

    Attributes:
        dynamics, offsets, spread: Without control, step k gives `dynamics[k] @ x + offsets[k] + spread[k] @ e`,
            for a standard normal `e`.
        rest, scale: The control `rest[k] + scale[k] @ e` moves the state as that noise does.
        first, directions: Step k's state has the factors `first[k]` up to `first[k + 1]`, each of which
            depends on one number, `z = directions[i] @ x`.
        precision, pull, constants: The state cost over the temperature is the sum of
            `precision z² / 2 - pull z` over the step's factors, plus a constant. `constants[k]` is minus the sum
            of those from step k on.
        hard, openings: Whether a factor is a wall, and where z may be: (factors, most openings, 2).
    """

    def __init__(
        self,
        problem: Problem,
        walls: Iterable[Wall] = (),
        *,
        noise: ArrayLike | None = None,
        temperature: float | None = None,
        around: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        system = problem.system
        self.problem, self.steps, self.nx, self.nu = problem, problem.horizon, system.nx, system.nu
        self._stage, self._table = stage_function(problem), problem.table()
        quadratics = self._split(expand(problem, around), noise, temperature)
        self.walls = [self._checked(wall) for wall in walls]
        self._lay_out(*quadratics)
        self._bounds: dict[tuple[tuple[int, int], ...], tuple[Array, Array]] = {}

    def advance(self, states: Array, controls: Array, step: int) -> tuple[Array, Array, Array]:
        """Return the problem's own next states (n, nx), running costs (n,) and final costs (n,)."""
        following, running, final = self._stage(states.T, controls.T, self._table[step])
        return following.full().T, running.full()[0], final.full()[0]

    def forks(self, step: int) -> list[int]:
        """Return the walls after `step` that have several openings."""
        return [i for i, wall in enumerate(self.walls) if len(wall.openings) > 1 and wall.steps[-1] > step]

    def bounds(self, route: tuple[tuple[int, int], ...]) -> tuple[Array, Array]:
        """Return each factor's low and high end, given (wall, opening) pairs. Other walls keep their outer ends."""
        if route not in self._bounds:
            low, high = np.full((2, len(self.hard)), [[-np.inf], [np.inf]])
            chosen = dict(route)
            for index, (wall, factors) in enumerate(zip(self.walls, self._factors, strict=True)):
                low[factors] = np.maximum(low[factors], wall.openings[chosen.get(index, 0)][0])
                high[factors] = np.minimum(high[factors], wall.openings[chosen.get(index, -1)][1])
            self._bounds[route] = low, high
        return self._bounds[route]

    def allows(self, states: Array, step: int) -> Array:
        """Return which of `states` (n, nx) touch no wall at `step`."""
        factors = slice(self.first[step], self.first[step + 1])
        z, openings = (states @ self.directions[factors].T)[..., None], self.openings[factors]
        return ((openings[..., 0] <= z) & (z <= openings[..., 1])).any(axis=2).all(axis=1)

    def log_weight(self, states: Array, step: int) -> Array:
        """Return minus the state cost over the temperature, without its constant, for `states` (..., nx) at `step`."""
        factors = slice(self.first[step], self.first[step + 1])
        z = states @ self.directions[factors].T
        return z @ self.pull[factors] - (z * z) @ self.precision[factors] / 2

    def _split(self, model: LinearQuadratic, noise: ArrayLike | None, temperature: float | None) -> tuple[Array, Array]:
        """Set the dynamics and the noise. Return the state cost's Hessians and gradients, over the temperature."""
        nx = self.nx
        effort, cross, push = model.hessian[:-1, nx:, nx:], model.hessian[:, nx:, :nx], model.slope[:-1, nx:]
        if np.linalg.eigvalsh(effort).min() <= 0 or np.abs(cross).max() > 1e-9 * effort.max():
            raise InputError("Every control needs a quadratic cost that does not involve the state.")
        self.temperature = _temperature(effort / self.problem.system.dt, noise, temperature)
        ease = np.linalg.inv(effort)
        self.rest, self.scale = -np.matvec(ease, push), np.linalg.cholesky(self.temperature * ease)
        self.dynamics, self.spread = model.A, model.B @ self.scale
        self.offsets = model.c + np.matvec(model.B, self.rest)
        constants = model.constant + np.append(np.vecdot(self.rest, push) / 2, 0.0)
        self.constants = -constants[::-1].cumsum()[::-1] / self.temperature
        return model.hessian[:, :nx, :nx] / self.temperature, model.slope[:, :nx] / self.temperature

    def _checked(self, wall: Wall) -> Wall:
        steps, direction = sorted(set(wall.steps)), wall.direction
        if not steps or any(step not in range(1, self.steps + 1) for step in steps):
            raise InputError(f"A wall's steps must be whole numbers from 1 to {self.steps}.")
        if isinstance(direction, int | np.integer):
            direction = np.arange(self.nx) == direction
        direction = checked("A wall's direction", direction, self.nx)
        if not direction.any():
            raise InputError(f"A wall's direction must be a coordinate, 0 to {self.nx - 1}, or a vector not zero.")
        ends = np.array(wall.openings, dtype=float, ndmin=2)
        if ends.shape[1] != 2 or not (np.diff(ends[ends[:, 0].argsort()].ravel()) > 0).all():
            raise InputError(f"A wall's openings must be (low, high) pairs that lie apart, not {wall.openings}.")
        return Wall([int(step) for step in steps], sorted(map(tuple, ends.tolist())), tuple(direction))

    def _lay_out(self, hessians: Array, gradients: Array) -> None:
        """Split the state costs into scalar factors, and add one for each step and direction that has walls."""
        allowed: list[dict[object, Openings]] = [{} for _ in hessians]
        anywhere = [(-math.inf, math.inf)]
        for wall in self.walls:
            for step in wall.steps:
                pairs = itertools.product(allowed[step].get(wall.direction, anywhere), wall.openings)
                overlaps = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in pairs]
                allowed[step][wall.direction] = [(low, high) for low, high in overlaps if low < high]
                if not allowed[step][wall.direction]:
                    raise InputError(f"The walls leave no opening at step {step}.")
        curvatures, bases = np.linalg.eigh(hessians)
        slack = 1e-12 * np.abs(curvatures).max()
        if curvatures.min() < -slack:
            raise InputError("The state cost curves downward somewhere. It must be convex.")
        rows: list[tuple] = []
        first, places = [], {}
        for step, basis in enumerate(bases):
            first.append(len(rows))
            for direction, curvature, pull in zip(basis.T, curvatures[step], -gradients[step] @ basis, strict=True):
                if curvature > slack or abs(pull) > slack:
                    rows.append((direction, max(curvature, 0.0), pull, False, anywhere))
            for direction, openings in allowed[step].items():
                places[step, direction] = len(rows)
                rows.append((direction, 0.0, 0.0, True, openings))
        self.first = np.array([*first, len(rows)])
        self.directions = np.array([row[0] for row in rows], dtype=float).reshape(-1, self.nx)
        self.precision, self.pull, hard = (np.array([row[i] for row in rows], dtype=float) for i in (1, 2, 3))
        self.hard = hard > 0
        self.openings = np.zeros((len(rows), max((len(row[4]) for row in rows), default=1), 2))
        self.openings[..., 0] = 1.0  # padding: an opening from 1 to 0 admits nothing
        for ends, row in zip(self.openings, rows, strict=True):
            ends[: len(row[4])] = row[4]
        self._factors = [[places[step, wall.direction] for step in wall.steps] for wall in self.walls]


def _temperature(effort: Array, noise: ArrayLike | None, temperature: float | None) -> float:
    if noise is not None:
        eye = np.eye(effort.shape[1])
        covariance = checked("noise", noise if np.ndim(noise) == 2 else eye * np.asarray(noise), *eye.shape)
        product = effort @ covariance
        temperature = product[0, 0, 0] if temperature is None else temperature
        if not np.allclose(product, temperature * eye, rtol=0, atol=1e-6 * abs(temperature)):
            raise InputError(
                f"The control's cost R times the noise is {product[0].tolist()}. At every step it must be "
                f"{temperature:g} times the identity. Give only the temperature, and the noise follows."
            )
    if temperature is None or not 0 < temperature < math.inf:
        raise InputError("Give the noise or the temperature, above 0.")
    return float(temperature)
