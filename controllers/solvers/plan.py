"""What trajectory optimisers return, and take as a warm start."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.dynamics.problem import Problem


@dataclass(frozen=True)
class Plan:
    """A trajectory with the feedback `u = controls[k] - gains[k] @ (x - states[k])`.

    Attributes:
        states, controls, gains: (steps + 1, nx), (steps, nu) and (steps, nu, nx).
        report: What else the solver has to say, such as `converged`; it fits in JSON.
        violation: The most by which the plan passes any of the problem's constraints, or 0.
        multipliers, penalties: From iLQR, for a warm start: the constraints' Lagrange multipliers for each second,
            (steps + 1, count), and the weights of their penalties, (count,).
    """

    states: Array
    controls: Array
    gains: Array
    cost: float = np.nan
    iterations: int = 0
    report: dict[str, Any] = field(default_factory=dict)
    violation: float = 0.0
    multipliers: Array | None = None
    penalties: Array | float = 0.0

    def feedback(self) -> dict[str, Any]:
        """Return the shared parameters of `follow`, for `Rollouts.run`."""
        return {"nominal": self.controls, "path": self.states[:-1], "gain": self.gains.reshape(len(self.gains), -1)}


def feedback_sizes(problem: Problem) -> dict[str, int]:
    """Return the sizes of the shared parameters of `follow`, for `Rollouts`."""
    nx, nu = problem.system.nx, problem.system.nu
    return {"nominal": nu, "path": nx, "gain": nu * nx}


def follow(x: Any, nominal: Any, path: Any, gain: Any) -> Any:
    """On symbols: a plan's feedback law."""
    return nominal - gain.reshape((x.numel(), nominal.numel())).T @ (x - path)


def as_plan(problem: Problem, guess: Plan | ArrayLike | None) -> Plan:
    """Return a first guess, which may be controls alone or None for zeros, as a Plan."""
    steps, nx, nu = problem.horizon, problem.system.nx, problem.system.nu
    if isinstance(guess, Plan):
        checked("The plan's controls", guess.controls, steps, nu)
        return guess
    controls = np.zeros((steps, nu)) if guess is None else guess
    if nu == 1 and np.ndim(controls) == 1:
        controls = np.reshape(controls, (-1, 1))
    return Plan(np.zeros((steps + 1, nx)), checked("controls", controls, steps, nu), np.zeros((steps, nu, nx)))
