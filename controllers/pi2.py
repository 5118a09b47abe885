"""The controllers that follow a movement primitive: `pi2`, and a demonstration's policy."""

import math
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log, progress
from armloop.common.schema import validate
from armloop.controllers.base import PlanningController
from armloop.controllers.guess import first_guess
from armloop.controllers.kinds import Pi2Options
from armloop.controllers.policies.file import Policy
from armloop.controllers.solvers.pi2.primitives import Dmp, Primitive, rest_to_rest
from armloop.controllers.solvers.pi2.solver import PrimitiveCost, improve
from armloop.dynamics.arm import Arm
from armloop.planning.timing import minimum_jerk
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import State
from armloop.tasks.reach import Reach
from armloop.tasks.task import Task

# All chosen by trial.
_WEIGHTS = 12  # shapes for each joint: more give finer motions, and take longer to learn
_NOISE, _NOISE_FROM_REST = 0.002, 0.1  # rad: a reference needs only polish, and holding still needs a search
_UPDATES = 300  # unless `updates` is given
_MOST_STEPS = 1.5e7  # of all rollouts together, a few seconds' work, unless `updates` is given
_MUJOCO_SLOWER = 100  # times, than compiled rollouts
_SETTLING = 1.3  # times its duration, by when a movement primitive has come to rest

FINAL_NOISE = 0.02
"""The share of the first noise that is left at the last update, for the forms that do not set their own."""


def learning_options(options: dict[str, Any], throws: bool = True) -> Pi2Options:
    """Return the options of a controller or trainer that learns by PI², and refuse those that it has no use for."""
    given = validate(Pi2Options, options, "controller")
    if given.demonstration or "log" in given.model_fields_set:
        raise InputError("A demonstration is for `armloop train reach`. Run its policy with --policy.")
    for name in () if throws else given.model_dump(include={"timing", "masses", "guess"}, exclude_defaults=True):
        raise InputError(f"controller.{name} is for the task throw only. Leave it out.")
    return given


class Pi2Controller(PlanningController):
    """Learns smooth changes to the task's reference, and then follows the result.

    Attributes:
        learned: What `reset` found, with its learning curve.
    """

    strict = False  # a learned motion that passes a limit gives way to the reference, for which the task answers

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options = learning_options(options, throws=False)
        super().__init__(arm, task, dt, self._options.bandwidth)
        self._states: Array | None = None

    def plan(self, state: State) -> Trajectory:
        if self._states is None or not np.allclose(self._states[0], np.r_[state.q, state.v], atol=1e-6):
            self._states = self._learn(state)
        return Trajectory(self._states, self.task.problem.system.dt)

    def _learn(self, state: State) -> Array:
        task, options, problem = self.task, self._options, self.task.problem.penalized()
        x0, guide, steps = np.r_[state.q, state.v], first_guess(task, state), problem.horizon
        cost_of = PrimitiveCost(problem, x0, self._around(guide), threads=options.threads, dtype=np.float32)
        affordable = _MOST_STEPS / (options.samples * steps) / (1 if problem.system.function else _MUJOCO_SLOWER)
        updates = int(min(_UPDATES, affordable)) if options.updates is None else options.updates
        with progress("Learning", updates) as show:
            self.learned = improve(
                cost_of, form=options.form, exploration="constant", samples=options.samples, updates=updates,
                noise=options.noise or (_NOISE if task.reference is not None else _NOISE_FROM_REST),
                decay=FINAL_NOISE ** (1 / max(updates, 1)), seed=options.seed,
                on_update=lambda count, cost: show(count, f"cost {cost:.4g}"),
            )  # fmt: skip
        states = cost_of.states(self.learned.weights)
        if violation := self.violation(Trajectory(states, problem.system.dt)):
            log.warning("In the learned motion %s. The arm follows the task's own instead.", violation)
        return guide if violation else states

    def _around(self, guide: Array) -> Primitive:
        """Return a primitive that follows `guide` plus smooth shapes, and returns to them after a joint saturates."""
        arm, n, system, steps = self.arm, self.arm.n, self.task.problem.system, len(guide) - 1
        step, inputs, omega, unit = system.dt, system.inputs, bandwidth(system.dt), self.task.envelope.unit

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
        basis = forcing(Trajectory.through(shapes, step).states)
        return Primitive(basis, np.abs(shapes[1:]), forcing(guide) / unit, law)


class Imitator(PlanningController):
    """Reaches the task's goal in the manner of a demonstration."""

    def __init__(self, arm: Arm, task: Reach, dt: float, policy: Policy) -> None:
        super().__init__(arm, task, dt)
        self.advice = f"Choose a task.start and a task.target nearer to the demonstration's: it covers {policy.range}."
        duration, weights = float(policy.details["duration"]), policy.arrays["weights"]
        task.allow(math.ceil(10 * _SETTLING * duration) / 10)
        if task.duration < _SETTLING * duration - 1e-9:
            raise InputError(
                f"This motion needs time to settle. Set task.duration to {_SETTLING * duration + 0.1:.1f} or more, "
                "or leave it out."
            )
        shown = checked("ends", policy.arrays["ends"], 2, arm.n)
        primitive = Dmp(duration, task.step, weights.shape[1], task.steps * task.step / duration)
        # Moving the primitive's own goal would jerk the arm toward it at once, so the change of ends is blended in.
        changes = np.array([task.start, task.pose_near(shown[1])]) - shown
        blend = minimum_jerk(list(changes), np.array([duration]), np.arange(primitive.steps + 1) * task.step)
        self._motion = self.validated(Trajectory.through(primitive.poses(weights, *shown) + blend, task.step))

    def plan(self, state: State) -> Trajectory:
        return self._motion
