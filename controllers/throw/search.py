"""The search for a throw that lands on the target, and that forgives its grasp, its release and a heavy arm."""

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
from armloop.controllers.throw.collisions import collision
from armloop.controllers.tracking.tracker import integral_rates
from armloop.dynamics.compiler.stepping import advance
from armloop.dynamics.compiler.tree import carrying
from armloop.dynamics.opening import opening
from armloop.dynamics.problem import Cost, Problem, System
from armloop.runtime.actuation import bandwidth
from armloop.tasks.throw.releases import releases
from armloop.tasks.throw.task import RELEASE, STEPS, Throw

SHAPES = rest_to_rest(STEPS, 10)
"""A joint's motion is a weighted sum of these, (STEPS + 1, 10)."""

GRASP_ERROR, SPEED_ERROR = 0.003, 0.2
"""A grasp may be off across the pads by so many metres, and the fingers' speed by this share."""

# All chosen by trial.
_GUESSES = 2048  # releases that are sampled and ranked in one batch
_ALIKE = 0.75  # arm lengths between releases from which PI² would learn the same throw
_SWINGS = (25, 40)  # steps over which a guess gathers speed: a flick and a long swing
_ROUNDING = 0.05  # arm lengths of miss within which its cost is a parabola: `Rehearsal.aim` removes the rest
# Weights of the cost's terms. Distances count in arm lengths.
_MISS = 6.0  # the model's own miss, which outweighs the next two so that no accuracy is traded for them
_TIMING, MASSES = 1.0, 0.5  # how far the landing moves with an early or late release, and with a heavy arm
_GRASP = 6.0  # how far it moves with a grasp that is off, which a turning hand makes a difference in speed
_FLIGHT, _PALM = 6.0, 0.02  # a flight that is no use, and a ball that falls toward the palm of an ideal release
_FINGERS, _SLIP = 300.0, 1.0  # how deep the freed ball gets into the hand; and a swing that friction cannot hold it in
_CLEARANCE, _PARTING = 0.003, 2.0  # m that the ball keeps from a pad, once it has had the time at so many m/s²
_HAND = 3.0  # radii within which a ball has not left the hand, whichever way it goes
_LIMITS, _STEEPENING = 10.0, 600.0  # nearness to a limit, linear and then quadratic, so that it acts as a wall
_EFFORT, _TRAVEL = 2e-5, 4e-3  # acceleration, and distance from the start: they pick the calmest of equal throws


def poses_of(task: Throw, weights: Array) -> Array:
    """Return the motion that weights (n, size) give."""
    return task.start + SHAPES @ weights.T * task.envelope.unit


def _hand_values(task: Throw) -> dict[str, Array]:
    """Return the parameters of `_in_the_hand`."""
    if not (grasp := task.grasp):
        return {"hand": np.zeros(15), "room": np.zeros(2)}
    assert task.arm.robot.fingers
    since = np.maximum(np.arange(STEPS + 1) - (RELEASE - 0.5), 0.0)[:, None] * task.step
    delay, times, grips = opening(task.arm.robot.fingers, grasp.grip)
    opened = np.interp((1 - 1.5 * SPEED_ERROR) * since, times, grips) / max(grasp.grip, 1e-3)
    room = grasp.rooms * np.minimum(opened, 0.8) - np.minimum(_PARTING * since**2 / 2, _CLEARANCE)
    hand = np.r_[grasp.normals.ravel(), grasp.across.ravel(), grasp.reach, grasp.hold / task.ball.mass]
    hand = np.r_[hand, SPEED_ERROR * delay]
    return {"hand": hand, "room": room}


def _in_the_hand(task: Throw, q: Any, flying: Any, dt: Any, free: Any, ball: Any, hand: Any, room: Any) -> Any:
    """On symbols: the cost of a ball that would be at `flying` if the hand at `q` had not held it for the last step.

    While it is held, that tells the force which friction must supply. Once it is `free`, it is where the ball is, and
    the ball must keep clear of the palm and of each pad's plane, which has got out of its way by `room` (2,).
    """
    away = task.arm.tool_rotation(q).T @ (flying - task.held(q, ball))
    first, second, outward = (ca.dot(hand[at : at + 3], away) for at in (0, 3, 6))
    distance = ca.sqrt(ca.sumsqr(away) + 1e-12)
    depth = ca.fmax(ca.fmax(-first - room[0], -second - room[1]), -outward - _CLEARANCE)
    depth = ca.fmin(depth, ca.fmin(hand[12] - outward, _HAND * ball[0] - distance))
    slip = _SLIP * ca.fmax(distance / dt**2 / hand[13] - 1, 0)
    return ca.if_else(free, _FINGERS * ca.fmax(depth, 0) / task.arm.size, slip)


def robust_problem(task: Throw, timing: float, masses: float) -> Problem:
    """Return the throw with the planned acceleration as its control.

    Each rollout takes two arms through the motion: the one of the model, which follows it exactly and lets go early,
    on time and late; and one that is heavier by the share `masses`, which follows as well as its feedback can.
    The state holds the plan (q, v), the heavy arm (q, v, integral term), what both were doing at the release, and
    the ball's position and velocity a step ago.
    """
    arm, n, unit, rate = task.arm, task.arm.n, task.envelope.unit, integral_rates(task.arm, task.dt)
    kp, kd, omega = arm.actuators.kp, arm.actuators.kd, min(bandwidth(task.dt), 0.3 / task.step)

    def flying(x: Any, dt: Any) -> Any:
        return x[-6:-3] + dt * (x[-3:] + dt * ca.DM(arm.tree.gravity))

    def step(x: Any, u: Any, dt: Any, load: Any, leaving: Any, free: Any, ball: Any) -> Any:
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
        noted = x[5 * n : -6] + ca.vertcat(leaving[0] * u, leaving[1] * u, ca.if_else(leaving[1] > 0, x[: 4 * n], 0))
        centre = ca.if_else(free, flying(x, dt), task.held(q, ball))
        thrown = ca.vertcat(centre, (centre - x[-6:-3]) / dt)
        return ca.vertcat(q + dt * (v + dt * u), v + dt * u, heavy, integral + rate * dt * spring, noted, thrown)

    def running(x: Any, u: Any, dt: Any, load: Any, goal: Any, ball: Any, free: Any, hand: Any, room: Any) -> Any:
        q, v = x[:n], x[n : 2 * n]
        excess = task.excess(q, v, task.torque(q, v, u, dt, load), goal, ball)
        return {
            "limits": _LIMITS * (ca.sum1(excess) + _STEEPENING * ca.sumsqr(excess)),
            "effort": _EFFORT * ca.sumsqr(u / unit) + _TRAVEL * ca.sumsqr((q - task.start) / unit),
            "fingers": _in_the_hand(task, q, flying(x, dt), dt, free, ball, hand, room) if task.grasp else 0,
        }

    def final(x: Any, dt: Any, goal: Any, ball: Any, late: Any, hand: Any) -> dict[str, Any]:
        before, after, q, v, heavy_q, heavy_v = ca.vertsplit(x[5 * n : -6], n)
        q = q - v * dt / 2
        miss, amiss = task.flight(q, v, goal, ball)

        def drift(q: Any, v: Any, offset: Any = 0.0) -> Any:
            grasped = ca.vertcat(ball[:4], ball[4:7] + offset, ball[7:])
            return ca.sqrt(ca.sumsqr(task.flight(q, v, goal, grasped)[0] - miss) + 1e-6)

        early_late = [drift(q + t * v + t**2 / 2 * a, v + t * a) for t, a in ((-late, before), (late, after))]
        astride = [drift(q, v, GRASP_ERROR * hand[at : at + 3]) for at in (6, 9)]
        slow = drift(q + hand[14] * v, v + hand[14] * after)
        # Seen from the hand, the ball should fall out of the fingers and not into the palm.
        speeding = (arm.tool_velocity(q + dt * v, v + dt * after) - arm.tool_velocity(q, v)) / dt
        falling = ca.dot(arm.tree.gravity - speeding, task.outward(q)) / task.gravity
        astray = drift(heavy_q - heavy_v * dt / 2, heavy_v)  # not a number if the heavy arm has diverged
        return {
            "miss": _MISS * (ca.sqrt(ca.sumsqr(miss) + _ROUNDING**2) - _ROUNDING),
            "flight": _FLIGHT * ca.sum1(amiss) + _PALM * ca.fmax(-falling, 0) * (not task.grasp),
            "grasp": _GRASP * ca.norm_2(ca.vertcat(*astride, 1.4 * slow)) / 2 if task.grasp else 0,
            "timing": _TIMING * sum(early_late) / 2,
            "masses": MASSES * ca.if_else(astray < 1, astray, 1),
        }

    values = task.values | _hand_values(task)
    own = {name: values.pop(name) for name in ("load", "ball")}
    own["leaving"], own["free"] = np.eye(STEPS + 1)[:, RELEASE - 1 : RELEASE + 1], np.tri(STEPS + 1, 1, -RELEASE - 1)
    system = System(step, 11 * n + 6, n, task.step, parameters=own)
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


def _styles(task: Throw, q: Array) -> Array:
    """Return what tells one style of throw from another: where the ball leaves, and how the hand points; (count, 6)."""
    return np.hstack([task.arm.tool_position(q) / task.arm.size, task.outward(q) / 2])


def _unlike(points: Array, count: int) -> list[int]:
    """Return `count` of the points, which are in order of merit: first those that are near no better one."""
    chosen, near = list[int](), np.zeros(len(points), bool)
    while len(chosen) < count and not near.all():
        chosen.append(int(near.argmin()))
        near |= np.linalg.norm(points - points[chosen[-1]], axis=1) < _ALIKE
    return [*chosen, *(index for index in range(2 * count) if index not in chosen)][:count]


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
        ball = task.held(task.start, task.values["ball"])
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
