"""A slow move from one pose to another: the ramp to a task's start, and the way down to rest."""

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.controllers.lqr import LqrController
from armloop.dynamics.arm import Arm
from armloop.dynamics.poses import PoseSampler
from armloop.planning.collision import CollisionChecker
from armloop.planning.rrt import RrtConnect
from armloop.planning.timing import least_times, minimum_jerk
from armloop.runtime.interface import Command, State
from armloop.tasks.task import Task

PEAK_SPEED = 1.2  # rad/s
SHORTEST, SETTLING, BLENDING = 0.4, 0.4, 0.4  # s
SUNK = 0.03
"""By this share of its length, a resting arm may overlap what it lies on, since its shapes are rough."""


class Move(Task):
    """A route that keeps clear of the scene. Either end may lie on something.

    Args:
        among: The arm with more in its model to keep clear of, such as a bin.
    """

    def __init__(self, arm: Arm, dt: float, start: Array, end: Array, among: Arm | None = None) -> None:
        super().__init__(arm, dt)
        router = RrtConnect(arm, self.envelope, CollisionChecker(among or arm))
        gap, pose = min(((router.checker.clearance(q), q) for q in (start, end)), key=lambda each: each[0])
        if gap < -SUNK * arm.size:
            where = "where the arm is now" if pose is start else "where the arm is to go"
            raise Fault(
                f"In the model, {PoseSampler((among or arm).robot).collision(pose)} {where}, {-1e3 * gap:.0f} mm deep. "
                "Nothing has moved. Check `scene`, `base` and the calibration, or move the arm clear."
            )
        corners = [start, end] if gap <= 0 and router.is_free(start, end, gap - 1e-3) else router.path(start, [end])
        corners = corners or [start, end]  # the rehearsal will say what is in the way
        spans = np.abs(np.diff(corners, axis=0) / self.envelope.unit).max(axis=1)
        legs = np.maximum(least_times(arm, self.envelope, corners), np.maximum(1.875 * spans / PEAK_SPEED, SHORTEST))
        self.start, self.duration = start, float(legs.sum()) + SETTLING
        q = minimum_jerk(corners, legs, self.step * np.arange(self.steps + 1))
        self.reference = np.hstack([q, np.diff(q, axis=0, prepend=q[:1]) / self.step])


class Mover:
    """Follows a Move. It starts from the very command that was holding the arm, payload and all.

    Attributes:
        grip: For the gripper; None leaves it.
    """

    def __init__(self, move: Move, grip: float | None = None) -> None:
        self.grip = grip
        self._tracker = LqrController(move.arm, move, move.dt)
        self._shift: tuple[Array, Array] | None = None

    def reset(self, state: State) -> None:
        self._tracker.reset(state)
        self._shift = None

    def act(self, state: State) -> Command:
        command = self._tracker.act(state)
        if self._shift is None:
            self._shift = state.command.q - command.q, state.command.torque - command.torque
        fade = max(1 - state.time / BLENDING, 0.0)
        command.q, command.torque = command.q + fade * self._shift[0], command.torque + fade * self._shift[1]
        command.grip = self.grip
        return command
