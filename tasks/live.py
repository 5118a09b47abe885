"""Live parameters: how the messages that reach a replanning controller change its task's problem."""

from collections.abc import Mapping

import numpy as np

from armloop.common.arrays import Array, resampled
from armloop.dynamics.problem import Problem
from armloop.runtime.goals import GOAL, goal_topics
from armloop.runtime.messages import Message
from armloop.runtime.obstacles import LiveObstacles
from armloop.tasks.constraints import Clearance

_GOAL_FIELDS = {"position": "target", "orientation": "orientation", "q": "goal"}  # and the parameter that each sets


class LiveParameters:
    """Sets a problem's parameters from messages. It is copied to the planner's process. Extend it to do more.

    The topic `parameters` has a field for each of the `sizes`. Several rows are a forecast, which is interpolated.
    The topic `goal`, which `robot.follow` sends, sets `target`, `orientation` and `goal`, if there are such.

    Args:
        sizes: Of the parameters that may be set.
        n: The number of joints.
        clearance: The task's, to be kept up with the obstacles.

    Attributes:
        topics: See `armloop.runtime.messages.Listener`.
        on_reference: The task's `reference` still tells where the arm is heading.
        obstacles: If they are no longer as they were when the task was built.
    """

    def __init__(self, sizes: dict[str, int], n: int, clearance: Clearance | None) -> None:
        self.topics: dict[str, Mapping[str, int]] = {"parameters": sizes} if sizes else {}
        self.on_reference = True
        self._n, self._clearance, fields = n, clearance, goal_topics(n)[GOAL]
        self._of_goal = {key: name for key, name in _GOAL_FIELDS.items() if sizes.get(name) == fields[key]}
        if self._of_goal:
            self.topics[GOAL] = fields
        self.obstacles: LiveObstacles | None = None
        self._guide: Array | None = None  # poses that the plan is drawn to, in place of the reference
        self._given: dict[str, tuple[Array, Array]] = {}

    def receive(self, message: Message) -> None:
        """Take a message on one of the `topics`."""
        for field, rows in message.values.items():
            if name := self._of_goal.get(field) if message.topic == GOAL else field:
                times = (message.time or 0.0) + message.dt * np.arange(len(rows))
                self._given[name], self.on_reference = (times, rows), False

    def update(self, window: Problem, time: float, states: Array) -> Problem:
        """Return the `window` that is about to be solved, as it should be by all that is known at `time` (s).

        `states` (steps + 1, nx) is the last plan over the same knots, from where the arm will then be.
        """
        if self._clearance and (self.obstacles or self._guide is not None):
            window = self._clearance.renewed(window, states[:, : self._n], self._guide, self.obstacles)
        if not self._given:
            return window
        return window.with_upcoming(**{name: resampled(window.times, *rows) for name, rows in self._given.items()})

    def excusing(self, window: Problem, torques: Array | float) -> Problem:
        """Return the `window` with no cost for these torques, (steps, n) or (n,), if it is known how to do that."""
        return window
