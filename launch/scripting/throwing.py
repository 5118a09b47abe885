"""A script's `throw`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arguments import numbers
from armloop.dynamics.objects import composed, inverted
from armloop.launch.scripting.task_runs import TaskRunner
from armloop.planning.geometry.loose import tool_pose


class Throwing(TaskRunner):
    """A Commander that throws what it holds, as the task `throw`."""

    _last_throw: tuple[dict[str, Any], Array] | None = None  # what was asked for, and the motion that did it

    def throw(
        self,
        target: ArrayLike,
        diameter: float = 0.15,
        *,
        start: ArrayLike | None = None,
        speed: float | None = None,
        wind_up: float | None = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        """Throw what the hand holds to (x, y) on the floor, or down through a bin's mouth at (x, y, z).

        Returns the task's metrics, such as `miss_m` and `scatter_m`. The first throw at a target is learned, which
        takes seconds. The next ones there are only aimed again, from wherever they start.

        Args:
            diameter: Of that mouth, m.
            start, speed: Joint positions to move to first, and how fast.
            wind_up: Seconds until the release; the default is 1, or more for a slow arm.
        """
        point = numbers("The throw's target", target, None).tolist()
        if len(point) not in (2, 3):
            raise InputError("The throw's target needs x and y, and for the mouth of a bin also z.")
        place = {"task.target": point} if len(point) == 2 else {"task.bin": {"center": point, "diameter": diameter}}
        asked = place | {"task.wind_up": wind_up}
        self._await_arrival(self._turn)
        name = self._require_held()
        if start is not None:
            self.move_joints(start, speed)
            self._require_held()
        state = self.state
        grasp = composed(inverted(tool_pose(self.arm, state.q)), state.objects[name])
        settings: dict[str, Any] = asked | {"task.object": name, "task.grasp": grasp.tolist()}
        if self._last_throw and self._last_throw[0] == asked:  # as settings, which the trial keeps for a replay
            settings |= {"controller.guess": np.round(self._last_throw[1], 9).tolist(), "controller.updates": 0}
        metrics = self.run("throw", seed=seed, set=settings)
        self._picked, self._last_throw = None, (asked, self._last_controller.motion)
        return metrics
