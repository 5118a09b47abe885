"""The search for a throw: first guesses, and PI² from them."""

import copy
from functools import partial
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.kinds import Pi2Options
from armloop.controllers.pi2 import FINAL_NOISE
from armloop.controllers.solvers.pi2.primitives import Primitive, accelerations_of, rest_to_rest
from armloop.controllers.solvers.pi2.solver import Learned, PrimitiveCost, improve
from armloop.controllers.throw.collisions import collision
from armloop.controllers.throw.robust import robust_problem
from armloop.dynamics.problem import Problem
from armloop.tasks.throw.releases import releases
from armloop.tasks.throw.task import RELEASE, STEPS, Throw

SHAPES = rest_to_rest(STEPS, 10)
"""A joint's motion is a weighted sum of these, (STEPS + 1, 10)."""

# All chosen by trial.
_GUESSES = 2048  # releases that are sampled and ranked in one batch
_ALIKE = 0.75  # arm lengths between releases from which PI² would learn the same throw
_SWINGS = (25, 40)  # steps over which a guess gathers speed: a flick and a long swing


def poses_of(task: Throw, weights: Array) -> Array:
    """Return the motion that weights (n, size) give."""
    return task.start + SHAPES @ weights.T * task.envelope.unit


def _swing(width: int, step: float) -> Array:
    """Return (size, 2): the weights that pass the release at a unit offset, and at a unit speed.

    The speed rises and falls within `width` steps either side. Before that, the arm moves to where the swing begins.
    """
    since, around = np.arange(STEPS + 1) - (RELEASE - 0.5), SHAPES[RELEASE - 1 : RELEASE + 1]
    ready = (1 - np.cos(np.pi * np.minimum(np.arange(STEPS + 1) / (RELEASE - width), 1))) / 2
    swing = step * np.cumsum(1 + np.cos(np.pi * np.clip(since / width, -1, 1))) / 2
    weights = np.linalg.lstsq(SHAPES, np.column_stack([ready, swing - ready * swing[-1] / 2]))[0]
    leaving = np.array([around.mean(axis=0), (around[1] - around[0]) / step])
    return weights + np.linalg.pinv(leaving) @ (np.eye(2) - leaving @ weights)


def _styles(task: Throw, q: Array) -> Array:
    """Return what tells one style of throw from another: where the ball leaves, and how the hand points; (count, 6)."""
    return np.hstack([task.arm.tool_position(q) / task.arm.size, task.equations.outward(q) / 2])


def _unlike(points: Array, count: int) -> list[int]:
    """Return `count` of the points, which are in order of merit: first those that are near no better one."""
    chosen, near = list[int](), np.zeros(len(points), bool)
    while len(chosen) < count and not near.all():
        chosen.append(int(near.argmin()))
        near |= np.linalg.norm(points - points[chosen[-1]], axis=1) < _ALIKE
    return [*chosen, *(index for index in range(2 * count) if index not in chosen)][:count]


def _in_units(unit: Array, x: Any, forcing: Any) -> Any:
    return unit * forcing


class ThrowSearch:
    """PI² on one arm's throws. Weights are (n, size), and `curve` is the last learning curve."""

    def __init__(self, task: Throw, options: Pi2Options) -> None:
        self._options, self._unit = options, task.envelope.unit
        self.problem = robust_problem(task, options.timing, options.masses)
        basis = accelerations_of(SHAPES, task.step)
        self.primitive = Primitive(basis, np.abs(basis), np.zeros((STEPS, task.arm.n)), partial(_in_units, self._unit))
        self._aim(task)

    def _aim(self, task: Throw) -> None:
        self.task, rest = task, np.r_[task.start, np.zeros(task.arm.n)]
        self.problem = self.problem.with_parameters(**task.values)
        ball = task.equations.held(task.start, task.values["ball"])
        self.x0 = np.r_[rest, rest, np.zeros(7 * task.arm.n), ball, 0, 0, 0]
        self.cost_of = self._cost(self.problem)

    def _cost(self, problem: Problem) -> PrimitiveCost:
        return PrimitiveCost(problem, self.x0, self.primitive, threads=self._options.threads, dtype=np.float32)

    def toward(self, place: Array) -> "ThrowSearch":
        """Return the search for another target (x, y), which compiles nothing."""
        other = copy.copy(self)
        other._aim(self.task.toward(place))
        return other

    def weights(self, poses: Array) -> Array:
        """Return the weights that come nearest to a motion."""
        return np.linalg.lstsq(SHAPES, (poses - self.task.start) / self._unit)[0].T

    def guesses(self, count: int, seed: int) -> list[Array]:
        """Return the best `count` of many gentle motions through a promising release, those that hit nothing first."""
        task, random = self.task, np.random.default_rng(seed)
        q, v, _ = releases(task.arm, task.envelope, task.start, task.values["goal"], 0.85, random, _GUESSES)
        swings = np.array([_swing(width, task.step) for width in _SWINGS])
        states = np.stack([q - task.start, v], axis=2) / self._unit[:, None]
        weights = states @ swings[np.arange(_GUESSES) % len(swings)].mT
        order = np.argsort(self.cost_of(weights)[:, 0], kind="stable")[: _GUESSES // 4]
        ranked = weights[order[_unlike(_styles(task, q[order]), 10 * count)]]
        clear: list[Array] = []
        for guess in ranked:
            if len(clear) < count and not collision(task, poses_of(task, guess)):
                clear.append(guess)
        return [*clear, *ranked][:count]

    def improve(self, weights: Array, updates: int, noise: float, seed: int, **more: Any) -> Learned:
        """Return what PI² makes of these weights."""
        options, cost_of = self._options, self.cost_of
        if near := self.task.near(poses_of(self.task, weights)):
            cost_of = self._cost(self.problem.with_parameters(**near))
        learned = improve(
            cost_of, weights, form=options.form, exploration="constant", samples=options.samples, updates=updates,
            noise=options.noise or noise, decay=FINAL_NOISE ** (1 / max(updates, 1)), seed=seed, **more,
        )  # fmt: skip
        self.curve = learned.curve
        return learned
