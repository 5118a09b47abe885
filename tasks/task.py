"""The base of every task."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, resampled
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.dynamics.loading.home import given_pose
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.problem import Cost, LeastSquares, Problem, System
from armloop.planning.collision import CollisionChecker
from armloop.planning.trajectory import PLANNING_STEP, Trajectory, feed_forward
from armloop.planning.validation import heaviest_payload
from armloop.runtime.history import History
from armloop.tasks.constraints import Clearance, within_limits
from armloop.tasks.live import LiveParameters

if TYPE_CHECKING:
    from armloop.tasks.catch.cup import Lob
    from armloop.tasks.throw.ball import HeldBall

_BROKEN = 1e-3  # by which a plan may pass a constraint: ten times what iLQR leaves, for replanning and resampling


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


class Shapes(Protocol):
    """Things that a task brings into the scene, such as a ball and a bin."""

    def add_to(self, source: mujoco.MjSpec) -> None:
        """Append them to a model of the arm."""


def with_added(arm: Arm, things: Shapes) -> Arm:
    """Return the arm with the shapes of these things in its model."""
    source, other = arm.robot.source.copy(), copy.copy(arm)
    things.add_to(source)
    other.robot = replace(arm.robot, source=source, model=source.compile())
    return other


class Task:
    """What to achieve, on any plant. Built as `Class(arm, dt, **options)`, where `dt` is the control period (s).

    A task of your own needs only `make_problem`. It may also set the attributes below and extend `metrics`.

    Attributes:
        start: Joint positions at the first tick, (n,).
        duration: Seconds.
        step: The planning step, s.
        horizon: How far a replanning controller must look ahead, s.
        rounds: The most rounds of `iterations` that `mpc` spends on one plan, while its constraints are not held.
        reference: A motion that roughly does the task, as states (steps + 1, 2n). Planners start from it, and
            `lqr` follows it. Without one, planners start from holding still.
        closures: Of the gripper at each knot, from 0 (open) to 1, (steps + 1,); None leaves it as it is.
        markers: Points (count, 3) for the viewer to show, m.
        goal: The pose in which the task ends at rest, (n,); None if there is none. `dp` needs one.
        oriented: The tool's orientation matters, and not only its position.
        swings: The motors cannot lift the arm straight to the goal, so the cost does not follow `reference`.
        keeps_pace: The timing of `reference` was asked for, so its accelerations are not smoothed away.
        may_touch: Parts of the scene, such as "floor" or "obstacle 1", which plans need not avoid nor stop for.
        constrained: `problem` gets constraints for the joints' limits and the scene. Turn it off if it has its own.
        uncertain: The model may be far off. The estimator then runs by default, to learn the load that it misses.
        held_object: What is in the hand at the start. Simulations add it to their world.
        attachment: The part of that which is fixed to the hand. It stays there until another task's `held_object`.
        needs_gripper: The gripper holds that, so a bus must have one.
        hand: What a script may have in the hand as the task begins: anything, nothing, or only the option `object`.
        refusal: Why no plan can do what was asked, such as too short a duration. Controllers that plan raise it.
        shortfall: Why the arm cannot get to the goal, in a sentence, if that is known beforehand. A simulation goes as
            near as it can; on a bus, the task starts only if its rehearsal meets the goal all the same.
    """

    goal: Array | None = None
    closures: Array | None = None
    may_touch: Sequence[str] = ()
    oriented = swings = uncertain = keeps_pace = needs_gripper = False
    constrained, rounds = True, 16
    _additions: tuple[dict[str, Any], ...] = ()
    held_object: "HeldBall | Lob | None" = None
    attachment: Shapes | None = None
    hand: Literal["any", "empty", "object"] = "any"
    shortfall: str | None = None
    refusal: str | None = None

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

    def add_cost(self, cost: Cost | LeastSquares | Callable[..., Any], **parameters: ArrayLike) -> Self:
        """Add a running cost, with any parameters of its own; see `Problem`. A plain function gives residuals."""
        running = LeastSquares(cost) if callable(cost) else cost
        return self._add(running=running, parameters=parameters)

    def add_constraint(self, constraint: Callable[..., Any], **parameters: ArrayLike) -> Self:
        """Add `constraint(x, u)`, whose values must each be at most 0, with any parameters of its own."""
        return self._add(constraints=constraint, parameters=parameters)

    def _add(self, **addition: Any) -> Self:
        self._additions = (*self._additions, addition)
        self._forget_problem()
        return self

    def _forget_problem(self) -> None:
        for name in ("_own_problem", "problem"):
            vars(self).pop(name, None)

    @property
    def has_problem(self) -> bool:
        """The task states a cost or a constraint."""
        return type(self).make_problem is not Task.make_problem or bool(self._additions)

    @cached_property
    def _own_problem(self) -> Problem:
        problem = self.make_problem()
        if not isinstance(problem, Problem):
            raise InputError(f"{type(self).__name__}.make_problem() must return a Problem, not {problem!r:.80}.")
        for addition in self._additions:
            problem = problem.extended(**addition)
        return problem

    @cached_property
    def problem(self) -> Problem:
        """What `make_problem` returns, with what was added, within the joints' limits and clear of the scene."""
        if self.clearance is None:
            return self._own_problem
        return self.clearance.added_to(within_limits(self._own_problem, self.arm, self.envelope, self._known_states))

    @cached_property
    def clearance(self) -> Clearance | None:
        """What keeps `problem` clear of the scene, if it is `constrained`."""
        if not self.constrained or self._own_problem.system.nx != 2 * self.arm.n:
            return None
        poses = self._known_states[:, : self.arm.n]
        return Clearance(self.surroundings, self.envelope, self.checker, self.may_touch, poses)

    def along_reference(self) -> Problem:
        """Return `problem` for a solver that only improves on `reference`, and cannot find a motion of its own."""
        return self.problem

    def live_parameters(self) -> LiveParameters:
        """Return a new object that turns messages into parameters of `problem`, for one run of `mpc` or `mppi`."""
        return LiveParameters(self.live_sizes, self.arm.n, self.clearance)

    @property
    def live_sizes(self) -> dict[str, int]:
        """The sizes of the task's own parameters that have one value throughout."""
        given = {name: self._own_problem.parameters[name] for name in self._own_problem.own_parameters}
        return {name: rows.shape[1] for name, rows in given.items() if len(rows) == 1 and not name.startswith("_")}

    @property
    def _known_states(self) -> Array:
        if self.reference is None:
            return np.r_[self.start, np.zeros(self.arm.n)][None]
        return self.reference.take(range((self._own_problem.steps or 0) + 1), axis=0, mode="clip")

    def broken_constraint(self, trajectory: Trajectory) -> str | None:
        """Return which of the task's own constraints a motion passes most, in words; None if it keeps them."""
        if not (self.has_problem and len(self._own_problem.controlled)):
            return None
        problem, n = self._own_problem, self.arm.n
        times = np.arange(round(trajectory.duration / problem.system.dt) + 1) * problem.system.dt
        states = resampled(times, trajectory.times, trajectory.states)
        torques = feed_forward(self.arm, states, problem.system.dt)
        controls = self.arm.controls(problem.system.inputs, states[:-1, :n], states[:-1, n:], torques)
        violations = problem.window(0, len(controls)).violations(states, controls)
        name = max(violations, key=lambda name: violations[name].max())
        worst, when = violations[name].max(), times[violations[name].argmax()]
        return f"the task's {name!r} would be passed by {worst:.3g} at {when:.2f} s" if worst > _BROKEN else None

    @cached_property
    def surroundings(self) -> Arm:
        """The arm, with the task's objects in its model: what a motion to the start must keep clear of."""
        return with_added(self.arm, self.held_object) if self.held_object else self.arm

    def with_attachment(self, arm: Arm) -> Arm:
        """Return a connection's arm as it is once this task's `held_object` has replaced any earlier one."""
        return with_added(arm, self.attachment) if self.attachment else arm

    @cached_property
    def checker(self) -> CollisionChecker:
        """Tells how near a pose comes to a collision, in the task's `surroundings`."""
        checker = CollisionChecker(self.surroundings)
        checker.allow(self.may_touch)
        return checker

    def reseed(self, seed: int) -> None:
        """Take the launch's seed, for whatever a simulation of this task leaves to chance."""

    def heaviest_payload(self, motion: Trajectory) -> float:
        """Return the most that the tool may carry into this motion, kg. If it `keeps_pace`, it is near the limits."""
        return heaviest_payload(self.arm, motion) if self.keeps_pace else np.inf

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
        If the task has constraints of its own, `violations` says by how much the arm passed each.
        """
        collisions = sum(event.kind == "collision" for event in history.events)
        metrics: dict[str, Any] = {"reached": False if collisions else None, "collisions": collisions}
        if self.has_problem:
            problem = self.problem.penalized()
            table = problem.table()
            q, v, effort = (history.at(table[:, 0], values) for values in (history.q, history.v, history.effort))
            controls = self.arm.controls(problem.system.inputs, q, v, effort)
            motion = np.hstack([q, v]), controls[:-1]
            terms, violations = problem.cost_terms(*motion), self._own_problem.violations(*motion)
            metrics |= {"cost": sum(terms.values()), "cost_terms": terms}
            if violations:
                metrics["violations"] = {name: float(values.max()) for name, values in violations.items()}
        return metrics
