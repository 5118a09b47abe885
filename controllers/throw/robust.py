"""The cost of a throw that lands on the target, and that forgives its grasp, its release and a heavy arm."""

from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.tracking.tracker import integral_rates
from armloop.dynamics.compiler.stepping import advance
from armloop.dynamics.compiler.tree import carrying
from armloop.dynamics.opening import opening
from armloop.dynamics.problem import Cost, Problem, System
from armloop.runtime.actuation import bandwidth
from armloop.tasks.throw.equations import ThrowEquations
from armloop.tasks.throw.task import RELEASE, STEPS, Throw

GRASP_ERROR, SPEED_ERROR = 0.003, 0.2
"""A grasp may be off across the pads by so many metres, and the fingers' speed by this share."""

# All chosen by trial.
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
_RESERVE = 0.03  # of that, for torque that had better stay in reserve: little enough that the target comes first
_EFFORT, _TRAVEL = 2e-5, 4e-3  # acceleration, and distance from the start: they pick the calmest of equal throws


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


def _in_the_hand(
    equations: ThrowEquations, q: Any, flying: Any, dt: Any, free: Any, ball: Any, hand: Any, room: Any
) -> Any:
    """On symbols: the cost of a ball that would be at `flying` if the hand at `q` had not held it for the last step.

    While it is held, that tells the force which friction must supply. Once it is `free`, it is where the ball is, and
    the ball must keep clear of the palm and of each pad's plane, which has got out of its way by `room` (2,).
    """
    away = equations.arm.tool_rotation(q).T @ (flying - equations.held(q, ball))
    first, second, outward = (ca.dot(hand[at : at + 3], away) for at in (0, 3, 6))
    distance = ca.sqrt(ca.sumsqr(away) + 1e-12)
    depth = ca.fmax(ca.fmax(-first - room[0], -second - room[1]), -outward - _CLEARANCE)
    depth = ca.fmin(depth, ca.fmin(hand[12] - outward, _HAND * ball[0] - distance))
    slip = _SLIP * ca.fmax(distance / dt**2 / hand[13] - 1, 0)
    return ca.if_else(free, _FINGERS * ca.fmax(depth, 0) / equations.arm.size, slip)


@dataclass(frozen=True)
class _TwoArms:
    """The step and the costs, on symbols. `omega` (rad/s) and `integral_rates` (1/s) are of the tracker's feedback.

    Each rollout takes two arms through the motion: the one of the model, which follows it exactly and lets go early,
    on time and late; and one that is heavier by the share `masses`, which follows as well as its feedback can.
    The state holds the plan (q, v), the heavy arm (q, v, integral term), what both were doing at the release, and
    the ball's position and velocity a step ago.
    """

    equations: ThrowEquations
    has_fingers: bool
    masses: float
    omega: float
    integral_rates: Array

    def _flying(self, x: Any, dt: Any) -> Any:
        return x[-6:-3] + dt * (x[-3:] + dt * ca.DM(self.equations.arm.tree.gravity))

    def step(self, x: Any, u: Any, dt: Any, load: Any, leaving: Any, free: Any, ball: Any) -> Any:
        equations, arm = self.equations, self.equations.arm
        n, kp, kd, omega = arm.n, arm.actuators.kp, arm.actuators.kd, self.omega
        q, v, heavy_q, heavy_v, integral = ca.vertsplit(x[: 5 * n], n)
        if arm.actuators.kind == "torque":
            mass = arm.mass_matrix(q)
            spring, damper, damping = mass @ (omega**2 * (q - heavy_q)), mass @ (2 * omega * (v - heavy_v)), 0.0
        else:  # a spring too stiff for this step is integrated implicitly
            spring, damper = kp * (q - heavy_q), kd * (v - heavy_v)
            damping = kd + ca.fmax(kp * dt - arm.inertias / dt, 0)
        torque = equations.torque(q, v, u, dt, load) + spring + damper + integral + damping * dt * u
        tree = replace(carrying(arm.tree, load, 1 + self.masses), friction=np.zeros(n))
        heavy = advance(tree, x[2 * n : 4 * n], torque, dt, damping)
        noted = x[5 * n : -6] + ca.vertcat(leaving[0] * u, leaving[1] * u, ca.if_else(leaving[1] > 0, x[: 4 * n], 0))
        centre = ca.if_else(free, self._flying(x, dt), equations.held(q, ball))
        thrown = ca.vertcat(centre, (centre - x[-6:-3]) / dt)
        return ca.vertcat(
            q + dt * (v + dt * u), v + dt * u, heavy, integral + self.integral_rates * dt * spring, noted, thrown
        )

    def running(self, x: Any, u: Any, dt: Any, load: Any, goal: Any, ball: Any, free: Any, hand: Any, room: Any) -> Any:
        equations, arm = self.equations, self.equations.arm
        n, unit = arm.n, arm.unit
        q, v = x[:n], x[n : 2 * n]
        excess = equations.excess(q, v, equations.torque(q, v, u, dt, load), goal, ball, _RESERVE)
        return {
            "limits": _LIMITS * (ca.sum1(excess) + _STEEPENING * ca.sumsqr(excess)),
            "effort": _EFFORT * ca.sumsqr(u / unit) + _TRAVEL * ca.sumsqr((q - equations.start) / unit),
            "fingers": _in_the_hand(equations, q, self._flying(x, dt), dt, free, ball, hand, room)
            if self.has_fingers
            else 0,
        }

    def final(self, x: Any, dt: Any, goal: Any, ball: Any, late: Any, hand: Any) -> dict[str, Any]:
        equations, arm = self.equations, self.equations.arm
        before, after, q, v, heavy_q, heavy_v = ca.vertsplit(x[5 * arm.n : -6], arm.n)
        q = q - v * dt / 2
        miss, amiss = equations.flight(q, v, goal, ball)

        def drift(q: Any, v: Any, offset: Any = 0.0) -> Any:
            grasped = ca.vertcat(ball[:4], ball[4:7] + offset, ball[7:])
            return ca.sqrt(ca.sumsqr(equations.flight(q, v, goal, grasped)[0] - miss) + 1e-6)

        early_late = [drift(q + t * v + t**2 / 2 * a, v + t * a) for t, a in ((-late, before), (late, after))]
        astride = [drift(q, v, GRASP_ERROR * hand[at : at + 3]) for at in (6, 9)]
        slow = drift(q + hand[14] * v, v + hand[14] * after)
        # Seen from the hand, the ball should fall out of the fingers and not into the palm.
        speeding = (arm.tool_velocity(q + dt * v, v + dt * after) - arm.tool_velocity(q, v)) / dt
        falling = ca.dot(arm.tree.gravity - speeding, equations.outward(q)) / equations.gravity
        astray = drift(heavy_q - heavy_v * dt / 2, heavy_v)  # not a number if the heavy arm has diverged
        return {
            "miss": _MISS * (ca.sqrt(ca.sumsqr(miss) + _ROUNDING**2) - _ROUNDING),
            "flight": _FLIGHT * ca.sum1(amiss) + _PALM * ca.fmax(-falling, 0) * (not self.has_fingers),
            "grasp": _GRASP * ca.norm_2(ca.vertcat(*astride, 1.4 * slow)) / 2 if self.has_fingers else 0,
            "timing": _TIMING * sum(early_late) / 2,
            "masses": MASSES * ca.if_else(astray < 1, astray, 1),
        }


def robust_problem(task: Throw, timing: float, masses: float) -> Problem:
    """Return the throw with the planned acceleration as its control. `timing` is a release's error, s."""
    n, omega = task.arm.n, min(bandwidth(task.dt), 0.3 / task.step)
    model = _TwoArms(task.equations, bool(task.grasp), masses, omega, integral_rates(task.arm, task.dt))
    values = task.values | _hand_values(task)
    own = {name: values.pop(name) for name in ("load", "ball")}
    own["leaving"], own["free"] = np.eye(STEPS + 1)[:, RELEASE - 1 : RELEASE + 1], np.tri(STEPS + 1, 1, -RELEASE - 1)
    system = System(model.step, 11 * n + 6, n, task.step, parameters=own)
    return Problem(system, STEPS, Cost(model.running), Cost(model.final), values | {"late": timing})
