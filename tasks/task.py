"""The base of every task."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.dynamics.loading.home import given_pose
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.problem import Problem, System
from armloop.planning.collision import CollisionChecker
from armloop.planning.trajectory import PLANNING_STEP
from armloop.runtime.history import History
from armloop.tasks.throw.ball import HeldBall


class Stage(Protocol):
    """What a task's `make_ready` may do, while the arm holds at the task's start.

    Attributes:
        emulated: No person is there: `ask` returns at once, and a task's objects are in place already.
    """

    emulated: bool

    def ask(self, text: str) -> None:
        """Show `text` to the person beside the arm, and wait for their go-ahead."""

    def grip(self, closure: float) -> object:
        """Open (0) or close (1) the gripper, and wait for it."""


class Task:
    """What to achieve, on any plant. Built as `Class(arm, dt, **options)`, where `dt` is the control period (s).

    A task of your own needs only `make_problem`. It may also set the attributes below and extend `metrics`.

    Attributes:
        start: Joint positions at the first tick, (n,).
        duration: Seconds.
        step: The planning step, s.
        horizon: How far a replanning controller must look ahead, s.
        reference: A motion that roughly does the task, as states (steps + 1, 2n). Planners start from it, and
            `lqr` follows it. Without one, planners start from holding still.
        markers: Points (count, 3) for the viewer to show, m.
        goal: The pose in which the task ends at rest, (n,); None if there is none. `dp` needs one.
        oriented: The tool's orientation matters, and not only its position.
        swings: The motors cannot lift the arm straight to the goal, so the cost does not follow `reference`.
        may_touch: Parts of the scene, such as "floor" or "obstacle 1", which plans need not avoid nor stop for.
        uncertain: The model may be far off. The estimator then runs by default, to learn the load that it misses.
        held_object: What is in the hand at the start. Simulations add it to their world.
        shortfall: Why the arm cannot get to the goal, in a sentence, if that is known beforehand. A simulation goes as
            near as it can; on a bus, the task starts only if its rehearsal meets the goal all the same.
    """

    goal: Array | None = None
    may_touch: Sequence[str] = ()
    oriented = swings = uncertain = False
    held_object: HeldBall | None = None
    shortfall: str | None = None

    def __init__(self, arm: Arm, dt: float) -> None:
        self.arm, self.dt, self.step = arm, dt, max(dt, PLANNING_STEP)
        self.start, self.duration, self.horizon = arm.home.copy(), 3.0, 0.6
        self.reference: Array | None = None
        self.markers: Array = np.empty((0, 3))

    @property
    def steps(self) -> int:
        """The number of planning steps."""
        return max(1, int(np.ceil(self.duration / self.step - 1e-9)))

    @property
    def system(self) -> System:
        """The dynamics to plan on: torque in, for any actuator. Whoever follows the plan makes up for dry friction."""
        return self.arm.system(self.step, inputs="torque", friction=False)

    @cached_property
    def envelope(self) -> Envelope:
        """The motions that the safety layer leaves alone."""
        return Envelope(self.arm, self.dt)

    @cached_property
    def problem(self) -> Problem:
        """What `make_problem` returns, made once."""
        return self.make_problem()

    @cached_property
    def surroundings(self) -> Arm:
        """The arm, with the task's objects in its model: what a motion to the start must keep clear of."""
        if self.held_object is None:
            return self.arm
        source, arm = self.arm.robot.source.copy(), copy.copy(self.arm)
        self.held_object.add_to(source)
        arm.robot = replace(arm.robot, source=source, model=source.compile())
        return arm

    @cached_property
    def checker(self) -> CollisionChecker:
        """Tells how near a pose comes to a collision, in the task's `surroundings`."""
        checker = CollisionChecker(self.surroundings)
        checker.allow(self.may_touch)
        return checker

    def make_ready(self, stage: Stage) -> None:
        """On a bus: do what needs a person, such as loading the hand. The arm holds at `start` meanwhile."""

    def tool_goal(self) -> Array:
        """Return where the tool should be, for the report: rows of time (s), x, y and z (m); none if unknown."""
        return np.column_stack([[0.0], self.markers]) if len(self.markers) == 1 else np.empty((0, 4))

    def make_problem(self) -> Problem:
        """Return the problem over the whole duration, with the arm's state `x = [q, v]`."""
        raise InputError(f"{type(self).__name__} has no make_problem(), which this controller needs.")

    def pose(self, key: str, given: list[float] | dict[str, float] | None) -> Array:
        """Return the joint positions that the option `key` gives, or home. Refuses a pose in collision."""
        if given is None:
            return self.arm.home.copy()
        sampler = PoseSampler(self.arm.robot)
        pose = given_pose(sampler, f"task.{key}", given, self.arm.home, [])
        for joint in np.flatnonzero((pose < self.arm.limits.low) | (pose > self.arm.limits.high)):
            raise InputError(f"`task.{key}` puts {self.arm.joints[joint]!r} outside its limits. Move it inside them.")
        if collision := sampler.collision(pose):
            raise InputError(f"At `task.{key}`, {collision}. Choose another pose.")
        return pose

    def metrics(self, history: History) -> dict[str, Any]:
        """Return how the run went, as values that fit in JSON.

        `reached` decides the exit status. It is False after a collision, and otherwise None: a task that can measure
        its goal sets it. `cost` is the task's own cost of what the arm really did: one yardstick for all controllers.
        """
        collisions = sum(event.kind == "collision" for event in history.events)
        metrics: dict[str, Any] = {"reached": False if collisions else None, "collisions": collisions}
        if type(self).make_problem is not Task.make_problem:
            problem = self.problem
            table = problem.table()
            q, v, effort = (history.at(table[:, 0], values) for values in (history.q, history.v, history.effort))
            controls = self.arm.controls(problem.system.inputs, q, v, effort)
            terms = problem.cost_terms(np.hstack([q, v]), controls[:-1])
            metrics |= {"cost": sum(terms.values()), "cost_terms": terms}
        return metrics
