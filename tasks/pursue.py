"""Follow a target that moves, without knowing where it will go."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import Problem
from armloop.runtime.goals import GOAL
from armloop.runtime.history import History
from armloop.runtime.messages import Message
from armloop.tasks.guided import GuidedTask, LiveGuide
from armloop.tasks.track import Track


class _Sighting(LiveGuide):
    """Before each plan, is told where the target is at that moment, as a script would tell it."""

    def __init__(self, task: "Pursue", poses: Array) -> None:
        super().__init__(task)
        self._poses, self._step = poses, task.step
        del self.topics[GOAL]

    def update(self, window: Problem, time: float, states: Array) -> Problem:
        knot = min(int(time / self._step + 1e-9), len(self._poses) - 1)
        self.receive(Message(GOAL, {"q": self._poses[knot][None]}, knot * self._step))
        return super().update(window, time, states)


class Pursue(GuidedTask):
    """`track`, with the path withheld: its own problem is to stay at the start. Its metrics are those of `track`."""

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        track = self._track = Track(arm, dt, **options)
        super().__init__(arm, dt, track.tolerance)
        self.start, self.duration, self.markers = track.start, track.duration, track.markers
        self.may_touch, self.oriented, self.shortfall = track.may_touch, track.oriented, track.shortfall
        self.guide(np.tile(self.start, (self.steps + 1, 1)), np.ones(self.steps + 1))

    def live_parameters(self) -> LiveGuide:
        assert self._track.reference is not None
        return _Sighting(self, self._track.reference[:, : self.arm.n])

    def tool_goal(self) -> Array:
        return self._track.tool_goal()

    def metrics(self, history: History) -> dict[str, Any]:
        return self._track.metrics(history)
