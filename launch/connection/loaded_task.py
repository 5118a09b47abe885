"""A task and its controller, made ready for the loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from armloop.common.errors import ArmloopError, InputError
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory
from armloop.runtime.history import HistoryBuffer
from armloop.runtime.inputs import Activity
from armloop.runtime.interface import Controller, State, resting_state
from armloop.runtime.planning import Replanning, replans
from armloop.runtime.safety.guard import Guard
from armloop.tasks.task import Task


@runtime_checkable
class ShowsPlan(Protocol):
    """A controller that has a `trajectory` to follow once it has been reset."""

    trajectory: Any


def plan_of(controller: Controller | None) -> Trajectory | None:
    """Return the motion that a controller is to follow, if it tells."""
    plan = controller.trajectory if isinstance(controller, ShowsPlan) else None
    return plan if isinstance(plan, Trajectory) else None


class LoadedTask:
    """Building it does all that is slow: it resets the controller to the start, and starts any planner's process.

    Args:
        replanning: Is given a controller that replans, and the state at the start.
        history: Is to take the task's ticks.
    """

    def __init__(
        self,
        arm: Arm,
        task: Task,
        controller: Controller,
        replanning: Callable[[Any, State], Replanning],
        history: HistoryBuffer,
    ) -> None:
        state, self.history = resting_state(arm, task.start), history
        try:
            controller.reset(state)
        except ArmloopError:
            raise
        except Exception as error:
            raise InputError(f"The controller's reset() raised {error!r}. Nothing has moved.") from error
        self._guide = None if task.reference is None else Trajectory(np.asarray(task.reference), task.step)
        timed = self._guide or plan_of(controller)
        self._heaviest = task.heaviest_payload(timed) if timed else np.inf
        replanner = replanning(controller, state) if replans(controller) else None
        self._activity = Activity(controller, task.duration, replanning=replanner, history=history)

    def activity(self, guard: Guard, on_start: Callable[[State], None]) -> Activity:
        """Return it for the loop, whose `guard` lets the arm come as near to things as the task's reference does."""
        activity, guide = self._activity, self._guide
        # One that replans has only the next moments in its plan, and keeps near the guide.
        plan = guide if guide and activity.replanning else plan_of(activity.controller)
        return replace(activity, on_start=on_start, expectation=guard.prepare(plan, guide.q if guide else None))

    def overload(self, payload: float) -> str | None:
        """Return why it must not begin with this payload, kg."""
        if not payload > self._heaviest:
            return None
        return (
            f"The arm carries about {payload:.2g} kg, and at this pace has the torque for {self._heaviest:.2g}. "
            "Lower task.speed, allow a longer task.duration or choose a shorter throw. "
            "Or take the load off, or add it to the robot file."
        )

    def end_replanning(self) -> None:
        """End any planner's process."""
        if self._activity.replanning:
            self._activity.replanning.close()
            self._activity = replace(self._activity, replanning=None)
