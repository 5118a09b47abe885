"""A throw on symbols: where the ball is and lands, and what a motion must keep to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Mechanism
from armloop.dynamics.compiler.equations import inverse_dynamics
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.stepping import advance
from armloop.dynamics.compiler.tree import carrying
from armloop.dynamics.limits import Envelope
from armloop.planning.penetration import Penetration
from armloop.tasks.throw.ball import WALL, fly
from armloop.tasks.throw.scene import depth, obstacles

_SHARE = 0.92  # of each limit; the rest is for feedback. Chosen by trial
# A heavy arm that saturates a soft drive falls behind, and then overshoots its follow-through. So torque beyond this
# share has a small weight: a throw spends it only where the target needs it.
_EASY_SHARE, _RESERVE = 0.6, 0.3
_HEADROOM = 0.25  # arm lengths over the floor that such a drive's swing keeps, for what it may still overshoot
_ASTRAY = 0.02  # rad that a joint may run ahead of its plan: near the end of its range, that leaves it far less speed


@dataclass(frozen=True)
class ThrowEquations:
    """Plain data without the target or the scene, so that it is traced once. For `goal` and `ball`, see `Throw.values`.

    Attributes:
        floor, margin: Its height, and the collision checker's margin; m.
        bin_radius: m; 0 without a bin.
        spheres: The arm's and the held ball's.
    """

    arm: Mechanism
    envelope: Envelope
    start: Array
    floor: float
    margin: float
    bin_radius: float
    spheres: Penetration

    @property
    def gravity(self) -> float:
        """m/s²."""
        return float(-self.arm.tree.gravity[2])

    def held(self, q: Any, ball: Any) -> Any:
        """On symbols or numbers: the centre of the ball in the hand, (3,)."""
        return self.arm.tool_position(q) + self.arm.tool_rotation(q) @ ball[4:7]

    @cached_property
    def ball_state(self) -> ca.Function:
        """From `q`, `v` and a point in the tool's frame to that point's position and velocity, (6,)."""
        q, v, ball = ca.SX.sym("q", self.arm.n), ca.SX.sym("v", self.arm.n), ca.SX.sym("ball", 7)
        position = self.held(q, ball)
        return ca.Function("leaving", [q, v, ball[4:]], [ca.vertcat(position, ca.jtimes(position, q, v))])

    def outward(self, q: Any) -> Any:
        """On symbols or numbers: the direction from the hand's last joint to the tool, or zero if they coincide."""
        tool = self.arm.tree.tool
        return self.arm.tool_rotation(q) @ (tool.rotation.T @ tool.origin / (np.linalg.norm(tool.origin) + 1e-9))

    def torque(self, q: Any, v: Any, a: Any, dt: Any, load: Any) -> Any:
        """On symbols: the torque of a planning step, with `load` kg in the hand."""
        tree = self.arm.tree
        return inverse_dynamics(carrying(tree, load), q, v, a) + tree.damping * a * dt

    def excess(self, q: Any, v: Any, torque: Any, goal: Any, ball: Any, reserve: float = _RESERVE) -> Any:
        """On symbols: how far a state is beyond what a throw may use, without units; 0 inside.

        `reserve` weighs the torque that it had better not use.
        """
        arm, envelope, limits, radius = self.arm, self.envelope, self.arm.limits, ball[0]
        strongest = np.minimum(limits.torque, envelope.overdrive)
        least, most = arm.actuators.torque_range(limits.torque, v) if arm.actuators.curve else (-strongest, strongest)
        strain = 1 + (ca.fmax(torque - most, least - torque) + arm.tree.friction) / strongest
        # A servo makes torque by aiming past its position, and that goal must be within its range too.
        aim = q + ((torque + arm.actuators.kd * v) / arm.actuators.kp if arm.actuators.kind == "position" else 0)
        inset = 0.03 * envelope.unit
        low, high = np.minimum(envelope.low + inset, self.start), np.maximum(envelope.high - inset, self.start)
        tool, margin = self.held(q, ball), 2 * self.margin
        reserve, headroom = (0.0, margin) if arm.actuators.kind == "position" else (reserve, _HEADROOM * arm.size)
        lowest = ca.fmin(self.floor + radius + headroom, self.held(ca.SX(self.start), ball)[2])
        depths = [depth(self.spheres, q, ball[7:]), lowest - tool[2]]
        if self.bin_radius:
            beside = self.bin_radius + WALL - ca.sqrt(ca.sumsqr(tool[:2] - goal[:2]) + 1e-9)
            depths.append(ca.fmin(beside, goal[2] - tool[2]) + radius + 0.1 * arm.size)
        return ca.vertcat(
            ca.fmax(strain - _SHARE, 0) + reserve * ca.fmax(strain - _EASY_SHARE, 0),
            0.3 * ca.fabs(envelope.excess(q + _ASTRAY * envelope.unit * ca.sign(v), v, _SHARE)) / envelope.unit,
            (aim - ca.fmin(ca.fmax(aim, np.maximum(low, -1e9)), np.minimum(high, 1e9))) ** 2 * 30 / envelope.unit**2,
            10 / arm.size * ca.fmax(ca.vertcat(*depths), 0),
        )

    def flight(self, q: Any, v: Any, goal: Any, ball: Any) -> tuple[Any, Any]:
        """On symbols: for a release in this state, the landing less the goal (3,), and what is amiss with the flight.

        Both count in arm lengths. A flight must end in time, clear the obstacles and come down steeply into a bin.
        """
        radius, resistance, longest, steepness = ca.vertsplit(ball[:4])
        position, velocity = ca.vertsplit(self.ball_state(q, v, ball[4:7]), 3)
        landing, arrival, time = fly(position, velocity, goal[2], resistance, self.gravity)
        amiss = [time - longest, steepness + arrival[2] / ca.sqrt(ca.sumsqr(arrival) + 1e-6)]
        way = landing - position
        for centre, half, rounding in obstacles(ball[7:]):
            for edge in (-1, 0, 1):
                beside = centre[:2] + edge * ca.sign(way[:2]) * (half[:2] * (half[:2] < self.arm.size / 2) + radius)
                share = ca.fmin(ca.fmax(ca.dot(beside - position[:2], way[:2]) / (ca.sumsqr(way[:2]) + 1e-9), 0), 0.95)
                point = position + share * way + ca.vertcat(0, 0, self.gravity / 2 * time**2 * share * (1 - share))
                beyond = ca.fabs(point - centre) - half
                # Inside a box, the way out is up.
                gap = ca.sqrt(ca.sumsqr(ca.fmax(beyond, 0)) + 1e-12) - rounding
                over = centre[2] + half[2] + rounding + 2.5 * radius - point[2]
                amiss.append(ca.fmin(10 * (2.5 * radius - gap), over) / self.arm.size)
        return (landing - goal) / self.arm.size, ca.fmax(ca.vertcat(*amiss), 0)

    def step(self, x: Any, u: Any, dt: Any, load: Any) -> Any:
        """On symbols: the next state under the torque `u`."""
        return advance(replace(carrying(self.arm.tree, load), friction=np.zeros(self.arm.n)), x, u, dt)

    def running(self, x: Any, u: Any, dt: Any, goal: Any, ball: Any, load: Any, leaving: Any) -> dict[str, Any]:
        """On symbols: a step's residuals. `leaving` weighs the landing of a release in it."""
        (q, v), unit = ca.vertsplit(x, self.arm.n), self.arm.unit
        miss, amiss = self.flight(q - v * dt / 2, v, goal, ball)
        acceleration = (self.step(x, u, dt, load)[self.arm.n :] - v) / dt
        return {
            "landing": leaving * ca.vertcat(miss, amiss),
            "limits": 100 * self.excess(q, v, u, goal, ball),
            "effort": ca.vertcat(0.05 * acceleration / unit, 0.5 * (q - self.start) / unit),
        }

    def final(self, x: Any) -> Any:
        """On symbols: the residuals of the last state, which should be at rest."""
        return 100 * x[self.arm.n :] / self.arm.unit


@remembered
def miss_kernel(equations: ThrowEquations, size: int) -> Kernel:
    """Return what takes `q`, `v`, `goal` and a `ball` of this size to the landing less the goal, m."""
    arm = equations.arm
    inputs = [ca.SX.sym("x", each) for each in (arm.n, arm.n, 3, size)]
    return Kernel(ca.Function("miss", inputs, [arm.size * equations.flight(*inputs)[0]]))


@remembered
def flight_kernel(gravity: float) -> Kernel:
    """Return what takes a ball's position and velocity, a height and the air's resistance to where it comes down."""
    inputs = position, velocity, height, resistance = [ca.SX.sym("x", size) for size in (3, 3, 1, 1)]
    return Kernel(ca.Function("fly", inputs, [fly(position, velocity, height, resistance, gravity)[0]]))


@remembered
def torque_kernel(equations: ThrowEquations) -> Kernel:
    """Return `ThrowEquations.torque` for arrays."""
    inputs = [ca.SX.sym("x", size) for size in (*[equations.arm.n] * 3, 1, 1)]
    return Kernel(ca.Function("torque", inputs, [equations.torque(*inputs)]))
