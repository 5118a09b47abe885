"""The base of every controller that plans a motion and then follows it."""

import math
from dataclasses import replace
from typing import Any

from armloop.common.arrays import checked
from armloop.common.errors import Fault, InputError
from armloop.common.schema import validate
from armloop.controllers.kinds import RecedingOptions
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory
from armloop.planning.validation import limit_violation
from armloop.runtime.actuation import bandwidth as default_bandwidth
from armloop.runtime.interface import Command, State
from armloop.runtime.planning import Update
from armloop.tasks.task import Task

_ASTRAY = 0.05  # of the arm's length: the hand is too far from its reference to let go of what it holds


class PlanningController:
    """Plans before the run, checks the plan, and tracks it. A subclass overrides `plan`.

    Args:
        bandwidth: Of the host's feedback, rad/s; see `TrajectoryTracker`.

    Attributes:
        strict: Refuse a plan that passes a limit or touches something. Otherwise the safety layer deals with it.
        advice: What the user can do about such a plan.
        trajectory: What `reset` planned, with its feed-forward and gains.
    """

    strict = True
    advice = "Change the plan, or set the controller's `strict` to False."

    def __init__(self, arm: Arm, task: Task, dt: float, bandwidth: float | None = None) -> None:
        if task.refusal:
            raise InputError(task.refusal)
        if bandwidth is not None and not 0 < bandwidth < math.pi / dt:
            raise InputError(
                f"controller.bandwidth is {bandwidth:g} rad/s, and {1 / dt:g} Hz cannot follow more than "
                f"{math.pi / dt:.0f}. The default is {default_bandwidth(dt):g}."
            )
        self.arm, self.task, self.dt = arm, task, dt
        self.tracker = TrajectoryTracker(arm, dt, bandwidth, task.uncertain)

    def plan(self, state: State) -> Trajectory:
        """Return the motion from `state`. May be slow. Torques and gains that it leaves out come from the model."""
        raise InputError(f"{type(self).__name__} needs a method plan(state) that returns a Trajectory.")

    def violation(self, trajectory: Trajectory) -> str | None:
        """Return why `trajectory` should not be run, in words, if there is a reason."""
        return limit_violation(self.arm, self.task.envelope, trajectory, self.task.checker)

    def validated(self, trajectory: Trajectory) -> Trajectory:
        """Return `trajectory`, or raise an InputError if it is malformed, or `strict` and has a `violation`."""
        trajectory = _well_formed(trajectory, self.arm.n)
        if self.strict and (violation := self.violation(trajectory)):
            raise InputError(f"In the planned motion {violation}. {self.advice}")
        return trajectory

    def reset(self, state: State) -> None:
        trajectory = self.validated(self.plan(state))
        if broken := self.task.broken_constraint(trajectory):
            raise InputError(
                f"In the planned motion {broken}. Only ilqr and mpc hold constraints; if they cannot, loosen it."
            )
        self.follow(trajectory, state)

    def follow(self, trajectory: Trajectory, state: State) -> None:
        """Get ready to track `trajectory` from `state`, unchecked."""
        self.trajectory = self.tracker.prepare(trajectory)
        self.tracker.follow(self.trajectory)
        self.tracker.reset(state)
        if self.task.closures is not None:
            self.arm.tool_position(state.q)  # compiles

    def act(self, state: State) -> Command:
        command, closures = self.tracker.act(state), self.task.closures
        if closures is not None:
            knot = int(state.time / self.task.step)
            command.grip = closures[min(knot, len(closures) - 1)]
            if state.held and command.grip < (state.command.grip or 0.0):
                self._require_in_place(state, knot)
        return command

    def _require_in_place(self, state: State, knot: int) -> None:
        """The gripper goes by the clock, so an arm that has been held back would drop its object anywhere."""
        if (reference := self.task.reference) is not None:
            tool, pose = self.arm.tool_position, reference[min(knot, len(reference) - 1), : self.arm.n]
            if (distance := math.dist(tool(state.q), tool(pose))) > _ASTRAY * self.arm.size:
                raise Fault(
                    f"The hand is {1000 * distance:.0f} mm from where it was to let go of {state.held!r}, so it keeps "
                    "hold. Clear its way, or put the object elsewhere."
                )


class ReplanningTracker(PlanningController):
    """Follows the newest plan of its `planner`, which `plan` sets. Its options are of the class `accepted`."""

    strict = False  # an optimum may ride on a limit
    accepted: type[RecedingOptions]

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options: Any = validate(self.accepted, options, "controller")
        super().__init__(arm, task, dt, self._options.bandwidth)
        if (self._options.period or 0) > task.duration:
            raise InputError(
                f"controller.period is longer than the task's {task.duration:g} s, so nothing would be replanned. "
                "Shorten it."
            )

    def adopt(self, update: Update) -> None:
        """See `ReplanningController`."""
        assert update.trajectory
        self.tracker.follow(update.trajectory)


def _well_formed(trajectory: Trajectory, n: int) -> Trajectory:
    """Return a plan with arrays of the right shapes, which compiled code takes on trust."""
    if not isinstance(trajectory, Trajectory):
        raise InputError(f"plan() returned a {type(trajectory).__name__}. Return Trajectory.through(poses, step).")
    states = checked("The plan's states", trajectory.states, None, 2 * n)
    if len(states) < 2 or not trajectory.step > 0:
        raise InputError("A plan needs at least two knots, and a step above 0 s.")
    steps, torques, gains = len(states) - 1, trajectory.torques, trajectory.gains
    torques = None if torques is None else checked("The plan's torques", torques, steps, n)
    gains = None if gains is None else checked("The plan's gains", gains, steps, n, 2 * n)
    return replace(trajectory, states=states, torques=torques, gains=gains)
