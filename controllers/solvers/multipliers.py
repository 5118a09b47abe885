"""The augmented Lagrangian that makes iLQR hold constraints (Nocedal and Wright, "Numerical Optimization", 17.4)."""

from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.solvers.plan import Plan
from armloop.dynamics.problem import Problem

FEASIBLE = 1e-4
"""A constraint that is passed by no more than this, in its own unit, is held."""

# All chosen by trial.
_FIRST_WEIGHT = 0.1  # a violation of 1 all along then costs the square of this times half the first guess's cost
_GROWTH, _PROGRESS = 2.0, 0.25  # a weight grows unless a round leaves at most this share of its constraint's error
_MOST_GROWTH = 1e5  # by then the constraint cannot be met, and more would drown the cost in rounding error
_ROUGHEST, _ROUGHNESS = 1e-3, 0.1  # of `tolerance`: its most, and its share of the error
_MOST_INHERITED = 100.0  # times the first weight: the constraint that needed more may be long past


class Multipliers:
    """Shifts and weighs the penalties of `problem.penalized()` until their minimum meets the constraints.

    Args:
        table: The penalised problem's, whose last columns this changes in place.
        states, controls: The trajectory, which the solver changes in place.

    Attributes:
        error: At the last `measure`, how far the trajectory was from meeting the constraints, or from touching
            those that push on it. The start, which no control can change, does not count.
    """

    def __init__(self, problem: Problem, table: Array, states: Array, controls: Array) -> None:
        self._problem, self._knots, self._dt = problem, (states, controls, table), problem.system.dt
        self._fixed = ~problem.controlled
        count = len(self._fixed)
        self._shifts, self._weights = table[:, -2 * count : -count], table[:, -count:]
        self._before = np.full(count, np.inf)
        self.measure()

    def begin(self, cost: float, least: float, guess: Plan) -> float:
        """Set weights of at least `least` that suit the first `cost`, and take over what the `guess` knows.

        Returns the change in `penalty`.
        """
        before = self.penalty()
        first = max(least, _FIRST_WEIGHT * np.sqrt(abs(cost) / (self._dt * self._problem.horizon)))
        self._weights[:], self._most = first, _MOST_GROWTH * first
        if guess.multipliers is not None and guess.multipliers.shape == self._shifts.shape:
            self._weights[:] = np.clip(guess.penalties / np.sqrt(_GROWTH), first, _MOST_INHERITED * first)
            self._shifts[:] = guess.multipliers / self._weights**2
            self._shifts[0, self._fixed] = 0.0
        return self.penalty() - before

    def measure(self) -> None:
        """Evaluate the constraints along the trajectory."""
        self._values = self._problem.constraint_values(*self._knots)
        errors = np.abs(np.maximum(self._values, -self._shifts))
        errors[0, self._fixed] = 0.0
        self._errors = errors.max(axis=0)
        self.error = float(self._errors.max())

    @property
    def tolerance(self) -> float:
        """Once a step promises less than this share of the cost, the multipliers can be estimated again."""
        return min(_ROUGHEST, _ROUGHNESS * self.error)

    def penalty(self) -> float:
        """Return what the penalties add to the cost of the trajectory that was measured."""
        residuals = self._weights * np.maximum(self._values + self._shifts, 0.0)
        return float(self._dt / 2 * np.vdot(residuals, residuals))

    def update(self) -> float:
        """Move the multipliers by the measured constraints. Returns the change in `penalty`."""
        before, weights = self.penalty(), self._weights[0]
        slow = (self._errors > _PROGRESS * self._before) & (self._errors > FEASIBLE / 2)
        grown = np.where(slow, np.minimum(_GROWTH * weights, self._most), weights)
        self._shifts[:] = np.maximum(self._values + self._shifts, 0.0) * (weights / grown) ** 2
        self._shifts[0, self._fixed] = 0.0
        self._weights[:], self._before = grown, self._errors
        return self.penalty() - before

    def completed(self, plan: Plan) -> Plan:
        """Return the plan of the trajectory that was measured, with its violation and without its penalties."""
        violation = float(self._values.max(initial=0.0))
        return replace(
            plan,
            cost=plan.cost - self.penalty(),
            report={"converged": plan.report["converged"] and self.error <= FEASIBLE and violation <= FEASIBLE},
            violation=violation,
            multipliers=self._weights**2 * self._shifts,
            penalties=self._weights[0].copy(),
        )
