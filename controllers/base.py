"""The base of every controller that plans a motion and then follows it."""

from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import Command, State
from armloop.tasks.task import Task


class PlanningController:
    """Plans before the run, and tracks the plan. A subclass overrides `plan`.

    Args:
        bandwidth: Of the host's feedback, rad/s; see `TrajectoryTracker`.

    Attributes:
        trajectory: What `reset` planned, with its feed-forward and gains.
    """

    def __init__(self, arm: Arm, task: Task, dt: float, bandwidth: float | None = None) -> None:
        self.arm, self.task, self.dt = arm, task, dt
        self.tracker = TrajectoryTracker(arm, dt, bandwidth, task.uncertain)

    def plan(self, state: State) -> Trajectory:
        """Return the motion from `state`. May be slow. Torques and gains that it leaves out come from the model."""
        raise NotImplementedError

    def reset(self, state: State) -> None:
        self.trajectory = self.tracker.prepare(self.plan(state))
        self.tracker.follow(self.trajectory, hold=False)
        self.tracker.reset(state)

    def act(self, state: State) -> Command:
        return self.tracker.act(state)
