"""The controllers that plan once, before the run: `lqr` and `ilqr`."""

import dataclasses
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import progress
from armloop.common.schema import validate
from armloop.controllers.kinds import IlqrOptions, LqrOptions
from armloop.controllers.solvers.ilqr import solve_ilqr
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.solvers.plan import Plan
from armloop.controllers.tracking.tracker import (
    TrajectoryTracker,
    feed_forward,
    first_guess,
    tracking_gains,
    tracking_weights,
)
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.derivatives import linearize
from armloop.dynamics.problem import Problem, System
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.tasks.task import Task

_MOST_KNOTS = 20_000  # beyond this, `lqr` keeps a gain for each planning step, not for each tick


def feedback_design(arm: Arm, step: float, dt: float, omega: float | None) -> tuple[System, float]:
    """Return the system that the host's feedback acts on, any loop inside the devices included, and its bandwidth."""
    if arm.actuators.kind == "torque":
        return arm.system(step, inputs="torque", friction=False), omega or bandwidth(dt)
    return arm.system(step, inputs="impedance", friction=False), omega or bandwidth(dt) / 2


def with_lqr_gains(problem: Problem, plan: Plan, omega: float) -> Plan:
    """Return `plan` with gains that keep a rollout near it."""
    system = problem.system
    if system.inputs != "torque":  # servos do that by themselves
        return dataclasses.replace(plan, gains=np.zeros((len(plan.controls), system.nu, system.nx)))
    return dataclasses.replace(plan, gains=tracking_gains(system, plan.states, plan.controls, omega))


def torques_of(arm: Arm, system: System, plan: Plan) -> Array:
    """Return the torques (steps, n) of a plan, whatever its controls are."""
    return plan.controls if system.inputs == "torque" else feed_forward(arm, plan.states, system.dt)


def host_gains(arm: Arm, states: Array, torques: Array, step: float, dt: float, omega: float | None) -> Array:
    """Return the gains with which the host tracks a motion."""
    system, omega = feedback_design(arm, step, dt, omega)
    controls = arm.controls(system.inputs, states[:-1, : arm.n], states[:-1, arm.n :], torques)
    return tracking_gains(system, states, controls, omega)


class LqrController:
    """Tracks the task's reference by finite-horizon LQR, which ends in the infinite-horizon regulator at the goal."""

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._arm, self._task, self._dt = arm, task, dt
        self._options = validate(LqrOptions, options, "controller")
        self._follower = TrajectoryTracker(arm, dt, task.uncertain)

    def reset(self, state: State) -> None:
        arm, task, n = self._arm, self._task, self._arm.n
        if task.reference is None:
            raise InputError("lqr follows a task's `reference`, and this task has none. Give it one, or use ilqr.")
        states, torques = task.reference, feed_forward(arm, task.reference, task.step)
        period = self._dt if task.duration <= _MOST_KNOTS * self._dt else task.step
        system, omega = feedback_design(arm, period, self._dt, self._options.bandwidth)
        knots = np.minimum(np.arange(0, len(torques) + 0.5, period / task.step).astype(int), len(torques) - 1)
        controls = arm.controls(system.inputs, states[knots, :n], states[knots, n:], torques[knots])
        (A,), (B,) = linearize(system, states[-1:], controls[-1:])
        names = [f"joint {name!r}" for name in arm.joints * 2]
        final = solve_lqr(A, B[:, -n:], *tracking_weights(B[:, -n:], period, omega), names=names).cost_to_go
        gains = tracking_gains(system, states[knots], controls[:-1], omega, final)
        self._follower.follow(
            0.0,
            task.step,
            states,
            torques,
            gains[np.searchsorted(knots[:-1], range(len(torques))).clip(max=len(gains) - 1)],
        )
        self._follower.reset(state)

    def act(self, state: State) -> Command:
        return self._follower.act(state)


class IlqrController:
    """Optimises the whole task once, then tracks that plan.

    Attributes:
        plan: What `reset` found.
    """

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._arm, self._task, self._dt = arm, task, dt
        self._options = validate(IlqrOptions, options, "controller")
        self._follower = TrajectoryTracker(arm, dt, task.uncertain)

    def reset(self, state: State) -> None:
        arm, problem, options, step = self._arm, self._task.problem, self._options, self._task.problem.system.dt
        guess = with_lqr_gains(problem, first_guess(self._task, state), bandwidth(step))
        with progress("Planning", options.iterations) as show:
            self.plan = solve_ilqr(
                problem, np.r_[state.q, state.v], guess, iterations=options.iterations, tolerance=1e-5, ddp=options.ddp,
                on_iteration=lambda count, cost: show(count, f"cost {cost:.4g}"),
            )  # fmt: skip
        # The plan's own gains vanish at the torque limit and know nothing of delay, so tracking gets its own.
        motion = self.plan.states, torques_of(arm, problem.system, self.plan)
        gains = host_gains(arm, *motion, step, self._dt, options.bandwidth) if self._follower.needs_gains else None
        self._follower.follow(0.0, step, *motion, gains)
        self._follower.reset(state)

    def act(self, state: State) -> Command:
        return self._follower.act(state)
