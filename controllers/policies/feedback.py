"""A state-feedback policy: one linear law for each planning step, whose offset depends on the start and the goal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.base import PlanningController
from armloop.controllers.policies.file import RETRAIN, Policy
from armloop.controllers.solvers.bases import Basis, basis_from
from armloop.controllers.solvers.plan import feedback_sizes
from armloop.controllers.solvers.plan import follow as feedback_law
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import Problem
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import State
from armloop.tasks.task import Task

_WORST_MISS = 0.05  # arm lengths: several times a trained policy's error, so only one that has failed is refused


def guide_of(task: Task, steps: int) -> Array:
    """Return the states (steps + 1, 2n) that the task's cost draws the arm along; zero if there are none."""
    guide = np.zeros((1, 2 * task.arm.n)) if task.swings or task.reference is None else task.reference
    return guide.take(range(steps + 1), axis=0, mode="clip")


def context_of(task: Task) -> Array:
    """Return what tells one member of a family of tasks from another, (2n,)."""
    return np.r_[task.start, task.goal]


@dataclass(frozen=True)
class Feedback:
    """At step k the acceleration is the guide's, plus `[x - guide, basis(context)] @ weights[k]`.

    Attributes:
        weights: (steps, 2n + basis.size, n).
    """

    basis: Basis
    weights: Array

    @property
    def gains(self) -> Array:
        """(steps, n, 2n), in 1/s² and 1/s, with the sign of a Plan's."""
        return -self.weights[:, : 2 * self.weights.shape[2]].mT


class PolicyRollout:
    """Runs feedback policies on an arm's model."""

    def __init__(self, task: Task, steps: int) -> None:
        arm, n = task.arm, task.arm.n

        def torque(x: Any, u: Any, dt: Any, nominal: Any, path: Any, gain: Any) -> Any:
            a = feedback_law(x, nominal, path, gain)
            return arm.inverse_dynamics(x[:n], x[n:], a) + arm.tree.damping * a * dt

        self._problem = Problem(task.system, steps)
        self._rollouts = Rollouts(self._problem, torque, shared=feedback_sizes(self._problem))

    def __call__(self, policy: Feedback, task: Task) -> tuple[Array, Array]:
        """Return the states (steps + 1, 2n) and torques (steps, n) from rest at the task's start."""
        n, guide = task.arm.n, guide_of(task, len(policy.weights))
        offsets = policy.basis.features(context_of(task)) @ policy.weights[:, 2 * n :]
        result = self._rollouts.run(
            self._problem.table(), np.r_[task.start, np.zeros(n)], keep=("states", "controls"), path=guide[:-1],
            nominal=np.diff(guide[:, n:], axis=0) / task.step + offsets, gain=policy.gains.reshape(len(offsets), -1),
        )  # fmt: skip
        return result.states[0], result.controls[0]


class FeedbackController(PlanningController):
    """Runs the policy on the model first, and refuses what would pass a limit.

    The law is linear in the state, so a tick needs only that rehearsal's torque and the gain on the error from it.
    """

    advice = RETRAIN

    def __init__(self, arm: Arm, task: Task, dt: float, policy: Policy) -> None:
        super().__init__(arm, task, dt)
        details, basis = policy.details, basis_from(policy.details["basis"])
        law = Feedback(basis, checked("weights", policy.arrays["weights"], None, 2 * arm.n + basis.size, arm.n))
        offsets = np.abs(task.start - policy.arrays["start"]) / task.envelope.unit
        distance = np.linalg.norm(task.markers[0] - policy.arrays["target"])
        too_far = distance > details["radius"] + 1e-3 * arm.size
        if too_far or offsets.max() > details["spread"] + 1e-9:
            what = "target" if too_far else "start"
            raise InputError(
                f"The {what} is outside this policy's range, which is {policy.range}. Train with another {what} "
                "or a larger task.spread, or leave out --policy."
            )
        if abs(task.step - details["step"]) > 1e-9:
            raise InputError(f"This policy was made for a rate of {1 / details['step']:g} Hz. Train it for this rate.")
        states, _ = PolicyRollout(task, len(law.weights))(law, task)
        mass = arm.mass_matrix(states[:-1, : arm.n]).reshape(-1, arm.n, arm.n)
        self._goal = arm.tool_position(task.goal)
        self._rollout = self.validated(Trajectory(states, task.step, gains=mass @ law.gains))

    def plan(self, state: State) -> Trajectory:
        return self._rollout

    def violation(self, trajectory: Trajectory) -> str | None:
        ending = trajectory.q[: self.task.steps + 1][-1]
        miss = np.linalg.norm(self.arm.tool_position(ending) - self._goal)
        astray = f"the tool would end {miss:.2f} m from its goal" if miss > _WORST_MISS * self.arm.size else None
        return super().violation(trajectory) or astray
