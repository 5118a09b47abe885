"""Distilling iLQR into a feedback policy, refitted on the states that it visits (DAgger; Ross and others, 2011)."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.controllers.guess import controls_for, with_lqr_gains
from armloop.controllers.ilqr import optimise, weakened
from armloop.controllers.kinds import IlqrOptions
from armloop.controllers.policies.feedback import Feedback, PolicyRollout, context_of, guide_of
from armloop.controllers.policies.file import Policy, TrainingProgress, identity
from armloop.controllers.solvers.bases import Polynomial
from armloop.controllers.solvers.plan import Plan
from armloop.controllers.tracking.gains import feedback_design
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.tasks.reach import Reach
from armloop.tasks.swingup.task import SwingUp
from armloop.tasks.task import Task

# All chosen by trial.
_ROUNDS = 6  # of fitting: the first copies iLQR, and the others correct the states that the policy visits
_HELD_OUT = 12  # tasks that only score the policy
_RADIUS = 0.3  # of the targets: arm lengths for each radian of spread
_SCATTER = 0.01  # rad by which the states that the teacher is asked about are perturbed, so that gains are learned
_STRAYED = 0.3  # rad from its plan beyond which the teacher's linear law means nothing
_RIDGE = 1e-3  # keeps the normal equations solvable where the examples do not vary
_SWING_SHARE, _JOINING_SHARE = 0.75, 0.92  # of the torque limits, for the swing and for getting onto it


@dataclass(frozen=True)
class _Example:
    """One member of the family, and iLQR's answer, with the gains that track it."""

    task: Task
    problem: Problem
    plan: Plan


def distil(task: Reach | SwingUp, seed: int, /, **options: Any) -> Iterator[TrainingProgress]:
    """Learn one policy for the starts within `task.options.spread` of the task's, and for `reach` nearby targets."""
    given, random = validate(IlqrOptions, options, "controller"), np.random.default_rng(seed)
    arm, n, steps, spread = task.arm, task.arm.n, task.steps, task.options.spread
    omega = feedback_design(arm, task.step, task.dt, given.bandwidth)[1]
    radius, swings = _RADIUS * spread * arm.size * isinstance(task, Reach), not guide_of(task, steps).any()

    def solve(problem: Problem, other: Task, states: Array | None) -> Plan:
        assert states is not None
        x0 = np.r_[other.start, np.zeros(n)]
        return optimise(problem, x0, states, controls_for(arm, problem.system, states), given)

    if swings:  # a swing has several solutions, and all examples must take the same one
        swing = solve(weakened(task.problem, _SWING_SHARE), task, task.reference)
        joining = weakened(_joining(task, swing), _JOINING_SHARE)

    def example_of(other: Task) -> _Example:
        problem = task.problem if swings else task.problem.with_parameters(**other.problem.parameters)
        plan = solve(joining, other, swing.states) if swings else solve(problem, other, other.reference)
        cost = sum(problem.cost_terms(plan.states, plan.controls).values())
        return _Example(
            other, problem, replace(with_lqr_gains(problem.system, plan.states, plan.controls, omega), cost=cost)
        )

    fresh = map(example_of, _family(task, radius, random))
    basis = Polynomial(1 + (n < 4), context_of(task), spread * np.tile(task.envelope.unit, 2))
    held_out, roll_out, size = [next(fresh) for _ in range(_HELD_OUT)], PolicyRollout(task, steps), 2 * n + basis.size
    curvature, pull = np.tile(_RIDGE * np.eye(size), (steps, 1, 1)), np.zeros((steps, size, n))
    scale = np.r_[_SCATTER * np.r_[task.envelope.unit, omega * task.envelope.unit], np.ones(basis.size)]

    def teach(example: _Example, visited: Array) -> None:
        """Add what the teacher would do in and around these states to each step's normal equations."""
        plan, guide = example.plan, guide_of(example.task, steps)
        shaken = scale[: 2 * n] * random.standard_normal((steps, 2, 2 * n))
        x = visited[:-1, None] + np.concatenate([shaken, -shaken], axis=1)
        mass = arm.mass_matrix(plan.states[:-1, :n]).reshape(-1, n, n)
        planned = np.diff((plan.states - guide)[:, n:], axis=0) / task.step
        wanted = planned[:, None] - (x - plan.states[:-1, None]) @ np.linalg.solve(mass, plan.gains).mT
        context = np.broadcast_to(basis.features(context_of(example.task)), (*x.shape[:2], basis.size))
        design = np.concatenate([x - guide[:-1, None], context], axis=2) / scale
        curvature[:] += design.mT @ design
        pull[:] += design.mT @ wanted

    law, least, batch = None, np.inf, 2 * basis.size
    for turn in range(_ROUNDS):
        for index in range(batch):
            example = next(fresh)
            visited = roll_out(law, example.task)[0] if law else example.plan.states
            strayed = ~(np.abs(visited - example.plan.states)[:, :n].max(axis=1, keepdims=True) < _STRAYED)
            teach(example, np.where(strayed, example.plan.states, visited))
            yield TrainingProgress((turn + index / batch) / _ROUNDS)
        law = Feedback(basis, np.linalg.solve(curvature, pull) / scale[:, None])
        costs = [sum(each.problem.cost_terms(*roll_out(law, each.task)).values()) / each.plan.cost for each in held_out]
        score, policy = float(np.nan_to_num(np.mean(costs), nan=np.inf)), None
        if score < least or not turn:
            least, policy = score, _policy(task, law, radius)
        yield TrainingProgress((turn + 1) / _ROUNDS, score, "cost over the teacher's", policy)


def _joining(task: Task, swing: Plan) -> Problem:
    """Return the problem of getting onto `swing` from another start."""
    n, per_torque = task.arm.n, 1 / np.where(task.arm.limits.torque > 0, task.arm.limits.torque, 1)

    def running(x: Any, u: Any, path: Any, nominal: Any) -> list[Any]:
        return [3 * (x - path)[:n], (x - path)[n:], per_torque * (u - nominal)]

    along = {"path": swing.states, "nominal": swing.controls}
    return Problem(task.system, task.steps, LeastSquares(running), LeastSquares(lambda x, path: 10 * (x - path)), along)


def _family(task: Reach | SwingUp, radius: float, random: np.random.Generator) -> Iterator[Task]:
    """Yield tasks like this one, from other starts and to other targets."""
    arm, envelope, failures = task.arm, task.envelope, 0
    options = task.options.model_dump() | {"duration": task.duration}
    reach = task.options.spread * envelope.unit
    low, high = np.maximum(task.start - reach, envelope.low), np.minimum(task.start + reach, envelope.high)
    while failures < 200:
        changes = {"start": random.uniform(low, high).tolist()}
        if isinstance(task, Reach):
            way = arm.tool_position(task.goal + reach * random.uniform(-1, 1, arm.n)) - arm.tool_position(task.goal)
            shorter = min(1.0, radius * random.random() ** (1 / 3) / (np.linalg.norm(way) + 1e-12)) if arm.n > 2 else 1
            changes["target"] = (task.target + shorter * way).tolist()
        else:
            changes["goal"] = task.goal.tolist()
        other, failures = None, failures + 1
        log.disabled = True  # what these tasks warn of is not the user's doing
        try:
            with contextlib.suppress(InputError):
                other = type(task)(arm, task.dt, **options | changes)
        finally:
            log.disabled = False
        if other:
            failures = 0
            yield other
    raise InputError("Nearly every start within task.spread is in collision. Give a smaller one.")


def _policy(task: Reach | SwingUp, law: Feedback, radius: float) -> Policy:
    spread, target = task.options.spread, task.markers[0]
    covered = f"starts within {spread:g} rad of {task.start.round(3).tolist()} on each joint"
    covered += f", and targets within {radius:.3g} m of {target.round(3).tolist()}" * bool(radius)
    details = {"basis": law.basis.describe(), "step": task.step, "spread": spread, "radius": radius}
    arrays = {"weights": law.weights, "start": task.start, "target": target}
    return Policy("feedback", type(task).__name__, identity(task.arm), covered, details, arrays)
