"""`Planner`: paths round obstacles and their timing, for a program of your own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arguments import numbers, time_step
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.dynamics.loading.rearranging import checked_obstacles
from armloop.dynamics.scene_spec import Obstacle
from armloop.dynamics.spec import DEFAULT_RATE
from armloop.planning.arguments import START_LEEWAY, joint_positions, require_arm, require_in_range
from armloop.planning.collision import CollisionChecker
from armloop.planning.geometry.search import GAVE_UP, OUTSIDE
from armloop.planning.pacing import Pacer
from armloop.planning.rrt import RrtConnect
from armloop.planning.trajectory import PLANNING_STEP, Trajectory
from armloop.planning.validation import blocked_end, torque_shortfall

CLEARANCE = 0.005
"""What a path keeps by default, as a share of the arm's length."""

_ATTEMPTS = 1500  # of `RrtConnect`: about a quarter of a second


class Planner:
    """Plans for one arm in its scene. The same arguments give the same bits. Use it from one thread.

    Args:
        dt: The control period, s; by default the arm's.
        clearance: What a path keeps from the scene and between the arm's links, m. It keeps less near an end that has
            less, and where there is no other way.

    Attributes:
        failure: Why the last `path` was None, in a sentence.
    """

    def __init__(self, arm: Arm, dt: float | None = None, clearance: float | None = None) -> None:
        require_arm(arm)
        dt = 1 / (arm.robot.spec.rate or DEFAULT_RATE) if dt is None else time_step(dt)
        if clearance is not None and not 0 <= numbers("clearance", [clearance], 1)[0] <= arm.size / 4:
            raise InputError(f"clearance is {clearance}, and must be between 0 and {arm.size / 4:.2g} m.")
        self.arm, self.step, self.envelope = arm, max(dt, PLANNING_STEP), Envelope(arm, dt)
        self.checker = CollisionChecker(arm)
        self.failure: str | None = None
        self._rrt = RrtConnect(arm, self.envelope, self.checker)
        self._rrt.clearance = CLEARANCE * arm.size if clearance is None else float(clearance)
        self._pacer, self._shape = Pacer(arm, self.envelope, self.checker, self.step), (2, arm.n)
        self._rrt.prepare()

    def set_obstacles(self, obstacles: Sequence[Mapping[str, Any] | Obstacle]) -> None:
        """Replace the scene's obstacles with these, given as in `scene.obstacles`. The floor stays."""
        self.checker.set_obstacles(checked_obstacles(self.arm.robot, obstacles))
        self._rrt.prepare()

    def may_touch(self, *names: str) -> None:
        """Let paths pass through these parts of the scene, such as "floor" or "obstacle 1", and no others."""
        self.checker.allow(names)

    def path(self, start: ArrayLike, goal: ArrayLike) -> Array | None:
        """Return waypoints (k, n) from `start` to `goal` (n,); or None, and then `failure` says why.

        The motors can hold the arm all along the straight lines between them, and nothing touches there. But a start
        may lie on the floor or on the arm itself, and so may `robot.rest` as the goal.
        """
        try:
            ends = np.array((start, goal), dtype=float)
        except (TypeError, ValueError):
            ends = np.empty(0)
        count = self._rrt.search(ends, _ATTEMPTS) if ends.shape == self._shape else OUTSIDE
        self.failure = None
        if count < 0:
            here = numbers("start", start, self.arm.n)
            ends = np.array([here, joint_positions(self.arm, goal, here)])
            require_in_range(self.arm, "start", here, START_LEEWAY * self.arm.unit)
            self.failure = blocked_end(self.checker, *ends)
            count = GAVE_UP if self.failure else self._rrt.search(ends, _ATTEMPTS, may_touch=True)
        if count > 0:
            return self._rrt.waypoints(count)
        if not self.failure and (torque_shortfall(self.arm, ends[1]) > 0).any():
            self.failure = "At the goal, the arm is too heavy to hold."
        self.failure = self.failure or "The search ran out of time. A path may still exist: try a pose in between."
        return None

    def trajectory(self, path: ArrayLike, speed: float | None = None) -> Trajectory:
        """Return the motion along `path` (k, n), from rest to rest, through rounded corners that touch nothing.

        `speed` is a share of the limits, in (0, 1]; the default is gentle.
        """
        return self._pacer.trajectory(path, speed)
