"""The search for a throw that lands on the target, and that forgives a late release and a heavy arm."""

import copy
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.kinds import Pi2Options
from armloop.controllers.pi2 import FINAL_NOISE
from armloop.controllers.solvers.pi2.primitives import Primitive, accelerations_of, rest_to_rest
from armloop.controllers.solvers.pi2.solver import Learned, PrimitiveCost, improve
from armloop.controllers.tracking.tracker import integral_rates
from armloop.dynamics.compiler.stepping import advance
from armloop.dynamics.compiler.tree import carrying
from armloop.dynamics.problem import Cost, Problem, System
from armloop.runtime.actuation import bandwidth
from armloop.tasks.throw.releases import releases
from armloop.tasks.throw.task import RELEASE, STEPS, Throw

SHAPES = rest_to_rest(STEPS, 10)
"""A joint's motion is a weighted sum of these, (STEPS + 1, 10)."""

# All chosen by trial.
_GUESSES = 2048  # releases that are sampled and ranked in one batch
_SWINGS = (25, 40)  # steps over which a guess gathers speed: a flick and a long swing
_ROUNDING = 0.05  # arm lengths of miss within which its cost is a parabola: `Rehearsal.aim` removes the rest
# Weights of the cost's terms. Distances count in arm lengths.
_MISS = 3.0  # the model's own miss, which outweighs the next two so that no accuracy is traded for them
_TIMING, MASSES = 1.0, 0.5  # how far the landing moves with an early or late release, and with a heavy arm
_FLIGHT, _PALM = 6.0, 0.02  # a flight that is no use, and a ball that is pressed into the palm at the release
_LIMITS, _STEEPENING = 10.0, 600.0  # nearness to a limit, linear and then quadratic, so that it acts as a wall
_EFFORT, _TRAVEL = 2e-5, 4e-3  # acceleration, and distance from the start: they pick the calmest of equal throws


def poses_of(task: Throw, weights: Array) -> Array:
    """Return the motion that weights (n, size) give."""
    return task.start + SHAPES @ weights.T * task.envelope.unit


def robust_problem(task: Throw, timing: float, masses: float) -> Problem:
    """Return the throw with the planned acceleration as its control.

    Each rollout takes two arms through the motion: the one of the model, which follows it exactly and lets go early,
    on time and late; and one that is heavier by the share `masses`, which follows as well as its feedback can.
    The state holds the plan (q, v), the heavy arm (q, v, integral term), and what both were doing at the release.
    """
    arm, n, unit, rate = task.arm, task.arm.n, task.envelope.unit, integral_rates(task.arm, task.dt)
    kp, kd, omega = arm.actuators.kp, arm.actuators.kd, min(bandwidth(task.dt), 0.3 / task.step)

    def step(x: Any, u: Any, dt: Any, load: Any, leaving: Any) -> Any:
        q, v, heavy_q, heavy_v, integral = ca.vertsplit(x[: 5 * n], n)
        if arm.actuators.kind == "torque":
            mass = arm.mass_matrix(q)
            spring, damper, damping = mass @ (omega**2 * (q - heavy_q)), mass @ (2 * omega * (v - heavy_v)), 0.0
        else:  # a spring too stiff for this step is integrated implicitly
            spring, damper = kp * (q - heavy_q), kd * (v - heavy_v)
            damping = kd + ca.fmax(kp * dt - arm.inertias / dt, 0)
        torque = task.torque(q, v, u, dt, load) + spring + damper + integral + damping * dt * u
        tree = replace(carrying(arm.tree, load, 1 + masses), friction=np.zeros(n))
        heavy = advance(tree, x[2 * n : 4 * n], torque, dt, damping)
        noted = x[5 * n :] + ca.vertcat(leaving[0] * u, leaving[1] * u, ca.if_else(leaving[1] > 0, x[: 4 * n], 0))
        return ca.vertcat(q + dt * (v + dt * u), v + dt * u, heavy, integral + rate * dt * spring, noted)

    def running(x: Any, u: Any, dt: Any, load: Any, goal: Any, ball: Any) -> dict[str, Any]:
        q, v = x[:n], x[n : 2 * n]
        excess = task.excess(q, v, task.torque(q, v, u, dt, load), goal, ball)
        return {
            "limits": _LIMITS * (ca.sum1(excess) + _STEEPENING * ca.sumsqr(excess)),
            "effort": _EFFORT * ca.sumsqr(u / unit) + _TRAVEL * ca.sumsqr((q - task.start) / unit),
        }

    def final(x: Any, dt: Any, goal: Any, ball: Any, late: Any) -> dict[str, Any]:
        before, after, q, v, heavy_q, heavy_v = ca.vertsplit(x[5 * n :], n)
        q = q - v * dt / 2
        miss, amiss = task.flight(q, v, goal, ball)

        def drift(q: Any, v: Any) -> Any:
            return ca.sqrt(ca.sumsqr(task.flight(q, v, goal, ball)[0] - miss) + 1e-6)

        early_late = [drift(q + t * v + t**2 / 2 * a, v + t * a) for t, a in ((-late, before), (late, after))]
        # Seen from the hand, the ball should fall out of the fingers and not into the palm.
        speeding = (arm.tool_velocity(q + dt * v, v + dt * after) - arm.tool_velocity(q, v)) / dt
        falling = ca.dot(arm.tree.gravity - speeding, task.outward(q)) / task.gravity
        astray = drift(heavy_q - heavy_v * dt / 2, heavy_v)  # not a number if the heavy arm has diverged
        return {
            "miss": _MISS * (ca.sqrt(ca.sumsqr(miss) + _ROUNDING**2) - _ROUNDING),
            "flight": _FLIGHT * ca.sum1(amiss) + _PALM * ca.fmax(-falling, 0),
            "timing": _TIMING * sum(early_late) / 2,
            "masses": MASSES * ca.if_else(astray < 1, astray, 1),
        }

    values = dict(task.values)
    own = {"load": values.pop("load"), "leaving": np.eye(STEPS + 1)[:, RELEASE - 1 : RELEASE + 1]}
    system = System(step, 11 * n, n, task.step, parameters=own)
    return Problem(system, STEPS, Cost(running), Cost(final), values | {"late": timing})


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


class ThrowSearch:
    """PI² on one arm's throws. Weights are (n, size), and `curve` is the last learning curve."""

    def __init__(self, task: Throw, options: Pi2Options) -> None:
        self._options, self._unit = options, task.envelope.unit
        self.problem = robust_problem(task, options.timing, options.masses)
        basis = accelerations_of(SHAPES, task.step)
        self.primitive = Primitive(basis, np.abs(basis), np.zeros((STEPS, task.arm.n)), self._in_units)
        self._aim(task)

    def _in_units(self, x: Any, forcing: Any) -> Any:
        return self._unit * forcing

    def _aim(self, task: Throw) -> None:
        self.task, rest = task, np.r_[task.start, np.zeros(task.arm.n)]
        self.problem = self.problem.with_parameters(**task.values)
        self.x0, threads = np.r_[rest, rest, np.zeros(7 * task.arm.n)], self._options.threads
        self.cost_of = PrimitiveCost(self.problem, self.x0, self.primitive, threads=threads, dtype=np.float32)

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
        ranked = weights[np.argsort(self.cost_of(weights)[:, 0], kind="stable")[: 10 * count]]
        clear: list[Array] = []
        for guess in ranked:
            if len(clear) < count and not task.collision(poses_of(task, guess)):
                clear.append(guess)
        return [*clear, *ranked][:count]

    def improve(self, weights: Array, updates: int, noise: float, seed: int, **more: Any) -> Learned:
        """Return what PI² makes of these weights."""
        options = self._options
        learned = improve(
            self.cost_of, weights, form=options.form, exploration="constant", samples=options.samples, updates=updates,
            noise=options.noise or noise, decay=FINAL_NOISE ** (1 / max(updates, 1)), seed=seed, **more,
        )  # fmt: skip
        self.curve = learned.curve
        return learned
