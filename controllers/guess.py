"""Between a task's `Problem` and the arm's motion: first guesses for the optimisers, and the torques of their plans."""

from functools import cache

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.controllers.solvers.plan import Plan
from armloop.controllers.tracking.gains import tracking_gains, tracking_weights
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import System
from armloop.planning.trajectory import Trajectory, feed_forward
from armloop.runtime.interface import State
from armloop.tasks.task import Task

_NUDGE = 1e-6  # rad or m, of a finite difference


def first_guess(task: Task, state: State) -> Array:
    """Return the states (steps + 1, 2n) of the task's reference, or else of holding still."""
    system, steps, n = task.problem.system, task.problem.horizon, task.arm.n
    if system.nx != 2 * n:
        raise InputError(f"The task's problem has {system.nx} states, and the arm's state [q, v] has {2 * n}.")
    still = np.r_[state.q, np.zeros(n)][None]
    return (still if task.reference is None else task.reference).take(range(steps + 1), axis=0, mode="clip")


def controls_for(arm: Arm, system: System, states: Array) -> Array:
    """Return the system's controls, within their limits, that take the arm through `states` (steps + 1, 2n)."""
    q, v, torques = states[:-1, : arm.n], states[:-1, arm.n :], feed_forward(arm, states, system.dt)
    return np.clip(arm.controls(system.inputs, q, v, torques), system.low, system.high)


def with_lqr_gains(system: System, states: Array, controls: Array, omega: float) -> Plan:
    """Return the plan with gains that keep a rollout near it."""
    if system.inputs != "torque":  # servos do that by themselves
        return Plan(states, controls, np.zeros((len(controls), system.nu, system.nx)))
    return Plan(states, controls, tracking_gains(system, states, controls, omega))


def inertial_gains(arm: Arm, states: Array, step: float, omega: float, payload: float = 0.0) -> Array | None:
    """Return computed-torque gains (steps, n, 2n) along `states`, with `payload` kg, if every joint has a motor.

    They are those of `tracking_gains` but for gravity's stiffness, Coriolis forces and damping, at a tenth of the work.
    So there are none where gravity would overpower them, as on a long chain of light links.
    """
    mass, (kp, kd) = arm.mass_matrix(states[:-1, : arm.n]).reshape(-1, arm.n, arm.n), _unit_gains(step, omega)
    if _toppling(arm, states[[0, -2], : arm.n], mass[[0, -1]]) > kp:
        return None
    if payload:
        jacobian = arm.jacobian(states[:-1, : arm.n])[:, :3]
        mass = mass + payload * jacobian.mT @ jacobian
    return np.concatenate([kp * mass, kd * mass], axis=2)


def _toppling(arm: Arm, poses: Array, mass: Array) -> float:
    """Return the most acceleration that gravity adds to a unit of error at any of `poses`, 1/s²."""
    nudged = (poses[:, None] + _NUDGE * np.eye(arm.n + 1, arm.n)).reshape(-1, arm.n)
    torques = arm.inverse_dynamics(nudged, 0 * nudged, 0 * nudged).reshape(len(poses), -1, arm.n)
    stiffness = (torques[:, :-1] - torques[:, -1:]) / _NUDGE
    return -float(np.linalg.eigvals(np.linalg.solve(mass, stiffness)).real.min())


@cache
def _unit_gains(step: float, omega: float) -> Array:
    B = np.array([[step**2], [step]])
    return np.asarray(solve_lqr(np.array([[1, step], [0, 1]]), B, *tracking_weights(B, step, omega)).gain[0])


def trajectory_of(system: System, states: Array, controls: Array, start: float = 0.0) -> Trajectory:
    """Return a plan's motion, with its controls as the feed-forward if they are torques.

    The plan's own gains are left behind: they vanish at the torque limit, and know nothing of delay.
    """
    return Trajectory(states, system.dt, controls if system.inputs == "torque" else None, start=start)
