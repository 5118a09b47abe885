"""What the path-integral estimators share: their result, the search over routes, and the closed loop."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.classic.path_integrals.paths import PathProblem

MAX_ROUTES = 10_000  # each takes a whole integration, and their number is exponential in the walls
NEGLIGIBLE = 20.0  # nats below the best route: a weight of 2e-9


@dataclass(slots=True)
class Estimate:
    """The path integral from one state.

    Attributes:
        control: What to apply now, (nu,).
        log_z: The logarithm of the mean weight of uncontrolled paths: minus the cost-to-go over the temperature.
            Minus infinity when no path was found; the control then rests.
        converged: False when no path was found, or the iteration did not settle.
        effective_samples: For Monte Carlo, how many equally weighted paths the estimate is worth.
    """

    control: Array
    log_z: float
    converged: bool = True
    effective_samples: float | None = None


@dataclass(frozen=True)
class Episodes:
    """Closed-loop runs. Read a mean cost together with the success rate: the survivors of a rash policy are cheap.

    Attributes:
        states, controls: (episodes, steps + 1, nx) and (episodes, steps, nu); NaN after the first wall touched.
        success: Whether each episode touched no wall. Even the exact control touches some, in discrete time.
        running_cost, final_cost: (episodes,); NaN for a failure.
    """

    states: Array
    controls: Array
    success: Array
    running_cost: Array
    final_cost: Array

    @property
    def mean_cost(self) -> float:
        """The mean total cost of the successes."""
        return float((self.running_cost + self.final_cost)[self.success].mean()) if self.success.any() else math.nan


class PathIntegral(ABC):
    """A way to evaluate the path integral, and so a closed-loop policy."""

    def __init__(self, paths: PathProblem) -> None:
        self.paths = paths

    @abstractmethod
    def _integrate(self, x: Array, step: int) -> Estimate:
        """Return the integral over the steps after `step`, with the mean standardised noise as its control."""

    def estimate(self, x: ArrayLike, step: int = 0) -> Estimate:
        """Evaluate the path integral from the state `x` (nx,) at `step`."""
        paths, x = self.paths, checked("x", x, self.paths.nx)
        if step not in range(paths.steps):
            raise InputError(f"step is {step}, and must be from 0 to {paths.steps - 1}.")
        estimate = self._integrate(x, step)
        estimate.control = self._control(estimate.control, step)
        estimate.log_z += paths.constants[step]
        if paths.first[step] < paths.first[step + 1]:
            estimate.log_z += float(paths.log_weight(x, step))
        return estimate

    def controls(self, states: Array, step: int) -> Array:
        """Return the control (n, nu) for each of `states` (n, nx) at `step`."""
        return self._control(np.array([self._integrate(x, step).control for x in states]), step)

    def simulate(self, start: ArrayLike, episodes: int = 1, *, seed: int = 0, noisy: bool = True) -> Episodes:
        """Run the problem's own dynamics in closed loop, estimating the control anew at every step."""
        paths, random = self.paths, np.random.default_rng(seed)
        states = np.full((episodes, paths.steps + 1, paths.nx), np.nan)
        controls = np.full((episodes, paths.steps, paths.nu), np.nan)
        states[:, 0], running, final = checked("start", start, paths.nx), *np.zeros((2, episodes))
        alive = np.ones(episodes, dtype=bool)
        for step in range(paths.steps):
            kicks = noisy * random.standard_normal((episodes, paths.nu)) @ paths.scale[step].T
            x = states[alive, step]
            controls[alive, step] = u = self.controls(x, step)
            running[alive] += paths.advance(x, u, step)[1]
            states[alive, step + 1] = paths.advance(x, u + kicks[alive], step)[0]
            alive &= paths.allows(states[:, step + 1], step + 1)
            if not alive.any():
                break
        else:
            final[alive] = paths.advance(states[alive, -1], paths.rest[-1], paths.steps)[2]
        running[~alive] = final[~alive] = np.nan
        return Episodes(states, controls, alive, running, final)

    def _control(self, noise: Array, step: int) -> Array:
        paths, system = self.paths, self.paths.problem.system
        return np.minimum(np.maximum(noise.dot(paths.scale[step].T) + paths.rest[step], system.low), system.high)

    def _routes(self, step: int, through: Callable[[Array, Array], Estimate]) -> list[Estimate]:
        """Return `through(low, high)` for each way to choose one opening in every wall, leaving out the negligible.

        Walls not yet decided count as one wide opening, which overstates a route: the likeliest are split first.
        """
        forks = self.paths.forks(step)
        if not forks:
            return [through(*self.paths.bounds(()))]
        pending: list[tuple[float, tuple]] = [(-math.inf, ())]
        found: list[Estimate] = []
        best, tried = -math.inf, 0
        while pending and -pending[0][0] >= best - NEGLIGIBLE:
            route = heapq.heappop(pending)[1]
            wall = forks[len(route)]
            for opening in range(len(self.paths.walls[wall].openings)):
                if (tried := tried + 1) > MAX_ROUTES:
                    raise InputError(f"Over {MAX_ROUTES:,} routes lead through these walls. Use MonteCarlo.")
                longer = (*route, (wall, opening))
                estimate = through(*self.paths.bounds(longer))
                if len(longer) == len(forks):
                    found.append(estimate)
                    best = max(best, estimate.log_z)
                elif estimate.log_z > -math.inf:
                    heapq.heappush(pending, (-estimate.log_z, longer))
        return [estimate for estimate in found if estimate.log_z > -math.inf] or [self._no_path()]

    def _no_path(self) -> Estimate:
        return Estimate(np.zeros(self.paths.nu), -math.inf, converged=False)
