"""The controllers that follow a movement primitive: `pi2`, and a demonstration's policy."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log, progress
from armloop.common.schema import validate
from armloop.controllers.guess import first_guess
from armloop.controllers.kinds import Pi2Options
from armloop.controllers.policies.file import Policy
from armloop.controllers.solvers.pi2.primitives import Dmp, Primitive, rest_to_rest, states_of
from armloop.controllers.solvers.pi2.solver import PrimitiveCost, improve
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.planning.timing import minimum_jerk
from armloop.planning.trajectory import Trajectory
from armloop.planning.validation import limit_violation
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.tasks.reach import Reach
from armloop.tasks.task import Task

_WEIGHTS, _NOISE, _UPDATES = 12, 0.002, 300
_MOST_STEPS = 1.5e7  # of all rollouts together, unless `updates` is given; MuJoCo takes a hundredth of them


def learning_options(options: dict[str, Any]) -> Pi2Options:
    """Return the options of a controller or trainer that learns by PI², and so has no use for a demonstration."""
    given = validate(Pi2Options, options, "controller")
    if given.demonstration:
        raise InputError("A demonstration is for `armloop train reach`. Run its policy with --policy.")
    return given


class Following:
    """Follows the motion that a subclass gives to `follow`."""

    def __init__(self, task: Task, bandwidth: float | None = None) -> None:
        self._follower = TrajectoryTracker(task.arm, task.dt, bandwidth)

    def follow(
        self, states: Array, step: float, state: State, torques: Array | None = None, start: float = 0.0
    ) -> None:
        """Get ready for `states` (steps + 1, 2n), `step` seconds apart. `torques` (steps, n) default to the model's."""
        self._follower.follow(Trajectory(states, step, torques, start=start), hold=False)
        self._follower.reset(state)

    def act(self, state: State) -> Command:
        return self._follower.act(state)


class Pi2Controller(Following):
    """Learns smooth changes to the task's reference, and then follows the result.

    Attributes:
        learned: What `reset` found, with its learning curve.
    """

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._task, self._options = task, learning_options(options)
        super().__init__(task, self._options.bandwidth)
        self._states: Array | None = None

    def reset(self, state: State) -> None:
        if self._states is None or not np.allclose(self._states[0], np.r_[state.q, state.v], atol=1e-6):
            self._states = self._learn(state)
        self.follow(self._states, self._task.step, state)

    def _learn(self, state: State) -> Array:
        task, options, problem = self._task, self._options, self._task.problem
        guide, steps = first_guess(task, state).states, problem.horizon
        judge = PrimitiveCost(
            problem, np.r_[state.q, state.v], self._around(guide), threads=options.threads, dtype=np.float32
        )
        affordable = _MOST_STEPS / (options.samples * steps) / (1 if problem.system.function else 100)
        updates = int(min(_UPDATES, affordable)) if options.updates is None else options.updates
        with progress("Learning", updates) as show:
            self.learned = improve(
                judge, form=options.form, exploration="constant", samples=options.samples, updates=updates,
                noise=options.noise or (_NOISE if task.reference is not None else 50 * _NOISE),
                decay=0.02 ** (1 / max(updates, 1)), seed=options.seed,
                on_update=lambda count, cost: show(count, f"cost {cost:.4g}"),
            )  # fmt: skip
        states = judge.states(self.learned.weights)
        if trouble := limit_violation(task.arm, task.envelope, Trajectory(states, task.step), task.checker):
            log.warning("In the learned motion %s. The arm follows the task's own instead.", trouble)
        return guide if trouble else states

    def _around(self, guide: Array) -> Primitive:
        """Return a primitive that follows `guide` plus smooth shapes, and returns to them after a joint saturates."""
        arm, n, step, steps = self._task.arm, self._task.arm.n, self._task.step, len(guide) - 1
        omega, unit, inputs = bandwidth(step), self._task.envelope.unit, self._task.problem.system.inputs

        def forcing(states: Array) -> Array:
            q, v = np.hsplit(states, 2)
            return np.diff(v, axis=0) / step + omega**2 * q[:-1] + 2 * omega * v[:-1]

        def law(x: Any, wanted: Any) -> Any:
            a = unit * wanted - omega**2 * x[:n] - 2 * omega * x[n:]
            torque = arm.inverse_dynamics(x[:n], x[n:], a) + arm.tree.damping * a * step
            return arm.controls(inputs, x[:n], x[n:], torque)

        if inputs == "impedance" or steps < 2 * _WEIGHTS:
            raise InputError(f"pi2 needs a problem of at least {2 * _WEIGHTS} steps, with one control for each joint.")
        shapes = rest_to_rest(steps, _WEIGHTS)
        return Primitive(forcing(states_of(shapes, step)), np.abs(shapes[1:]), forcing(guide) / unit, law)


class Imitator(Following):
    """Reaches the task's goal in the manner of a demonstration."""

    def __init__(self, arm: Arm, task: Reach, dt: float, policy: Policy) -> None:
        super().__init__(task)
        self._step = task.step
        duration, weights = float(policy.details["duration"]), policy.arrays["weights"]
        if task.duration < 1.3 * duration:
            raise InputError(
                f"This motion needs time to settle. Set task.duration to {1.3 * duration + 0.1:.1f} or more."
            )
        shown = checked("ends", policy.arrays["ends"], 2, arm.n)
        primitive = Dmp(duration, task.step, weights.shape[1], task.steps * task.step / duration)
        # Moving the primitive's own goal would jerk the arm toward it at once, so the change of ends is blended in.
        changes = np.array([task.start, task.pose_near(shown[1])]) - shown
        blend = minimum_jerk(list(changes), np.array([duration]), np.arange(primitive.steps + 1) * task.step)
        self._states = states_of(primitive.poses(weights, *shown) + blend, task.step)
        if trouble := limit_violation(task.arm, task.envelope, Trajectory(self._states, task.step), task.checker):
            raise InputError(
                f"With this policy {trouble}. Choose a task.start and a task.target nearer to the demonstration's: "
                f"it covers {policy.range}."
            )

    def reset(self, state: State) -> None:
        self.follow(self._states, self._step, state)
