"""How fast each joint may go, so that it can still stop inside its range. Safety layer and planners share it."""

import math
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.servo_motors import TICK
from armloop.dynamics.spec import JointLimits
from armloop.dynamics.weak_joints import WeakJoint

STOP_MARGIN = 0.003
"""The safety layer keeps joints this far (rad, or a tenth of it in m) inside their range."""

_SERVO_INSET = 2 * TICK  # nearer to `low` or `high`, a servo's next count would look like a speed that must be braked
_SPEED_SHARE = 0.98  # of the speed limit, so that a tick's error in prediction does not pass the limit itself
_LEAD_IN = 0.2  # rad/s at which a joint that starts outside its range is led back: slow enough to be harmless
_MOST_BRAKING = 300.0  # rad/s²; a light wrist has the torque for more, but this stops 1 rad/s in a tick already
_COUPLING = 3.0  # how many joints may be braking against one motor at once; chosen by trial
_RESERVE = 1.25  # times the torque that all joints need to brake at once, for the poses that were not sampled
_TICKS_A_RADIAN = 8  # of the arm's own swing under gravity
_RAMP = 0.02  # s; spreads a step in torque over several ticks, and adds only that much to a move


def slowest_rate(arm: Arm) -> int:
    """Return the control rate (Hz) below which an arm would fall too far between ticks."""
    return math.ceil(_TICKS_A_RADIAN * math.sqrt(9.81 / arm.size))


def _accelerations(mass: Array, spare: Array, unit: Array) -> Array:
    """Return what each joint can count on (n,), from the size of `mass` (poses, n, n) and `spare` torque (poses, n)."""
    least = 1 / (_MOST_BRAKING * unit)
    strain = (mass / spare[:, :, None]).max(axis=(0, 1)) * min(_COUPLING, 1 + len(unit) / 2)
    # Where rotors outweigh the links, joints hardly load each other, and all can brake harder at once.
    together = np.matvec(mass, 1 / np.maximum(strain, least)) / spare
    return np.asarray(1 / np.maximum(strain * min(1.0, _RESERVE * together.max()), least))


class Envelope:
    """The motions that the safety layer leaves alone, for one arm at one control period `dt` (s).

    Attributes:
        low, high, speed: The limits less their margins, (n,).
        braking: The deceleration that each joint can count on in any pose, rad/s² or m/s², (n,).
        swings_freely: Which joints have no motor, nor a loop or tendon to one, (n,). Only their stops brake them.
        holding_limits: The torque limits by which holding a payload is judged, (n,). They are infinite for a joint that
            has no motor, or gets about by swinging since it cannot hold its own links, and in an arm with loops.
        acceleration, jerk: What planned moves keep to, (n,): as `arm.limits` states them, or else as the torque
            allows, and what builds that up in `_RAMP`.
        reaction: The time in which a speed is brought back to what is allowed, s.
        usual_torque: What brisk motion takes at `home`, N m or N.
        overdrive: A torque that no sane command asks for: twice the limit, or else twice what brisk motion takes.
        unit: The arm's.
    """

    def __init__(self, arm: Arm, dt: float) -> None:
        limits = arm.limits
        self.unit = arm.unit
        margin = np.minimum(STOP_MARGIN * self.unit, (limits.high - limits.low) / 100)
        self.low, self.high, self.speed = limits.low + margin, limits.high - margin, _SPEED_SHARE * limits.speed
        self._least_inset = _SERVO_INSET * arm.actuators.bus_servos
        self.reaction = max(2 * dt, 0.01)
        self._approach = max(self.reaction, 0.02)
        usual = np.abs(arm.holding_torque(arm.home)) + 50 * np.diag(arm.mass_matrix(arm.home).reshape(arm.n, arm.n))
        self.usual_torque = usual
        self.overdrive = 2 * np.where(np.isfinite(limits.torque), limits.torque, usual)
        self.overdrive[limits.torque == 0] = np.inf

        poses = self.sample(np.random.default_rng(0), 64)
        mass, holding = np.abs(arm.mass_matrix(poses)).reshape(-1, arm.n, arm.n), np.abs(arm.holding_torque(poses))
        spare = np.where(limits.torque > 0, np.maximum(limits.torque - holding, 0.2 * limits.torque), np.inf)
        self.swings_freely = (limits.torque == 0) & (not arm.beyond_equations)
        self.braking = np.where(self.swings_freely, _MOST_BRAKING * self.unit, _accelerations(mass, spare, self.unit))
        weak = (holding.max(axis=0) > limits.torque) & (limits.torque > 0) & ~arm.slides & (not arm.beyond_equations)
        weak &= arm.tree.stiffness == 0
        self.holding_limits = np.where((limits.torque > 0) & ~weak & (not arm.beyond_equations), limits.torque, np.inf)
        unloaded, inertias = (
            _accelerations(mass, np.where(weak, limits.torque, spare), self.unit),
            mass.diagonal(0, 1, 2),
        )
        self._weak = {
            j: WeakJoint(
                arm.mechanism.tree, j, unloaded[j], min(inertias[:, j]), max(inertias[:, j]), max(holding[:, j])
            )
            for j in np.flatnonzero(weak).tolist()
        }
        # A motor without a limit can stop anything, but a plan that took more than this would count as overdrive.
        planned = _accelerations(mass, np.where(np.isinf(limits.torque), usual, spare), self.unit)
        stated = [arm.robot.spec.limits.get(name, JointLimits()) for name in arm.joints]
        self.acceleration = np.array([each.acceleration or planned[j] for j, each in enumerate(stated)])
        self.jerk = np.array([each.jerk or self.acceleration[j] / _RAMP for j, each in enumerate(stated)])

    def sample(self, random: np.random.Generator, count: int) -> Array:
        """Return `count` poses spread evenly over the joints' ranges, or over one turn."""
        low, high = np.where(np.isinf(self.low), -np.pi, self.low), np.where(np.isinf(self.high), np.pi, self.high)
        return random.uniform(low, high, (count, len(low)))

    def inset(self, margin: float) -> tuple[Array, Array]:
        """Return `low` and `high`, each moved inward by `margin` (rad), or by a tenth of a range that is short.

        For the servos of a bus, that is at least two counts of their encoders.
        """
        inset = np.minimum(max(margin, self._least_inset) * self.unit, (self.high - self.low) / 10)
        return self.low + inset, self.high - inset

    def speeds(self, q: Any) -> tuple[Any, Any]:
        """On symbols: the least and the greatest speed allowed at `q`."""

        def toward(end: Array, sign: int) -> Any:
            fastest = ca.SX(self.speed)
            for j in np.flatnonzero(np.isfinite(end)).tolist():
                room, knee = sign * (end[j] - q[j]), self.braking[j] * self._approach
                # A braking parabola that ends in a straight line, so that the approach is smooth.
                inside = ca.sqrt(2 * self.braking[j] * ca.fmax(room, 0) + knee**2) - knee
                if j in self._weak:  # exact for a lone joint; among others, often more cautious than planned moves
                    swinging = self._weak[j].speed(q, sign, ca.fmax(room, 0), self._approach)
                    inside = swinging if len(end) == 1 else ca.fmax(inside, swinging)
                outside = ca.fmax(ca.fmin(room, 0) / self._approach, -_LEAD_IN * self.unit[j])
                fastest[j] = ca.fmin(inside + outside, self.speed[j])
            return sign * fastest

        return toward(self.low, -1), toward(self.high, 1)

    def approach_speed(self, q: Array, direction: Array, share: float, lag: float = 0.0) -> Array:
        """On arrays (..., n): the speed in `direction` that is `share` of what `speeds` allows `lag` (s) later.

        Only the ends of the ranges count, so it may pass the speed limit.
        """
        room = np.where(direction > 0, self.high - q, q - self.low)
        knee = share * self.braking * (self._approach + share * (self.reaction + lag))
        return np.sqrt(knee**2 + 2 * share**2 * self.braking * np.maximum(room, 0)) - knee

    def accelerations(self, q: Any, v: Any) -> tuple[Any, Any]:
        """On symbols: the least and the greatest acceleration allowed in the state `q`, `v`."""
        least, most = self.speeds(q + self.reaction * v)
        return (least - v) / self.reaction, (most - v) / self.reaction

    def excess(self, q: Any, v: Any, share: float = 0.9) -> Any:
        """On symbols: by how much each joint's speed passes `share` of what it is allowed, (n,); 0 inside."""
        least, most = self.speeds(q + self.reaction * v)
        return ca.fmax(v - share * most, 0) + ca.fmin(v - share * least, 0)
