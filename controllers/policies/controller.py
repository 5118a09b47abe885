"""The `basis` controller, which runs any policy file."""

from typing import Any

from armloop.common.errors import InputError, unknown
from armloop.common.kinds import find_class
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.kinds import POLICIES, BasisOptions
from armloop.controllers.policies.file import Policy, identity, load_policy
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import Command, State
from armloop.tasks.task import Task


class BasisController:
    """Refuses a policy for another arm or task, and hands the rest to the class for the policy's kind.

    That class is a PlanningController built as `Class(arm, task, dt, policy)`, which refuses what is outside its range.
    """

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        path = validate(BasisOptions, options, "controller").policy
        if path is None:
            raise InputError("basis runs a policy. Make one with `armloop train`, and give it with --policy.")
        policy = load_policy(path)
        try:
            _require_match(path, policy, arm, task)
            self._inner: PlanningController = find_class("policy", policy.kind, POLICIES)(arm, task, dt, policy)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Train the policy again.") from None

    @property
    def trajectory(self) -> Trajectory:
        """After `reset`: what the policy has planned, for the guard."""
        return self._inner.trajectory

    def reset(self, state: State) -> None:
        self._inner.reset(state)

    def act(self, state: State) -> Command:
        return self._inner.act(state)


def _require_match(path: str, policy: Policy, arm: Arm, task: Task) -> None:
    if policy.kind not in POLICIES:  # a file must never name a class to import
        raise unknown("kind of policy", policy.kind, POLICIES)
    ours, theirs = identity(arm), policy.arm
    for part in ("geometry", "actuators"):
        if theirs[part] != ours[part]:
            raise InputError(
                f"{path} was made for another arm: {theirs['name']}, which differs from this {arm.name} in its "
                f"{part}. Give that arm with --arm, or train a policy for this one."
            )
    if policy.task != type(task).__name__:
        raise InputError(
            f"{path} is a policy for {str(policy.task).lower()}, not for {type(task).__name__.lower()}. "
            "Run that task, or train a policy for this one."
        )
