"""Live parameters: how the messages that reach a replanning controller change its task's problem."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.problem import Problem
from armloop.runtime.messages import Message

_GOAL_FIELDS = {"position": "target", "orientation": "orientation", "q": "goal"}  # and the parameter that each sets


class LiveParameters:
    """Sets a problem's parameters from messages. It is copied to the planner's process. Extend it to do more.

    The topic `parameters` has a field for each of the `sizes`. Several rows are a forecast, which is interpolated.
    The topic `goal`, which `robot.follow` sends, sets `target`, `orientation` and `goal`, if there are such.

    Args:
        sizes: Of the parameters that may be set.
        n: The number of joints.

    Attributes:
        topics: See `armloop.runtime.messages.Listener`.
        on_reference: The task's `reference` still tells where the arm is heading.
    """

    def __init__(self, sizes: dict[str, int], n: int) -> None:
        self.topics, self.on_reference = {"parameters": sizes} if sizes else {}, True
        self._goal_fields = {"q": n, "position": 3, "orientation": 4, "grip": 1}
        self._of_goal = {key: name for key, name in _GOAL_FIELDS.items() if sizes.get(name) == self._goal_fields[key]}
        if self._of_goal:
            self.topics["goal"] = self._goal_fields
        self._given: dict[str, tuple[Array, Array]] = {}

    def receive(self, message: Message) -> None:
        """Take a message on one of the `topics`."""
        for field, rows in message.values.items():
            if name := self._of_goal.get(field) if message.topic == "goal" else field:
                times = (message.time or 0.0) + message.dt * np.arange(len(rows))
                self._given[name], self.on_reference = (times, rows), False

    def update(self, window: Problem, time: float, states: Array) -> Problem:
        """Return the `window` that is about to be solved, as it should be by all that is known at `time` (s).

        `states` (steps + 1, nx) is the last plan over the same knots, from where the arm will then be.
        """
        if not self._given:
            return window
        due = knot_times(window)
        return window.with_upcoming(**{name: interpolated(due, *given) for name, given in self._given.items()})


def knot_times(window: Problem) -> Array:
    """Return the time of each knot, s."""
    return (window.first + np.arange(window.horizon + 1)) * window.system.dt


def interpolated(due: Array, times: Array, rows: Array) -> Array:
    """Return `rows`, which hold at `times`, at the times `due`. The first and the last hold beyond the ends."""
    return np.column_stack([np.interp(due, times, column) for column in rows.T])
