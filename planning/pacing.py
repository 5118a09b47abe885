"""Timing a path: as fast as speed, acceleration and torque allow, and then averaged over a moment to bound the jerk."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning.arguments import speed_share, waypoints
from armloop.planning.collision import CollisionChecker
from armloop.planning.curves import Curve
from armloop.planning.smoothing import jerk_limited
from armloop.planning.tilt import TiltLimit
from armloop.planning.timing import usable_torque
from armloop.planning.topp import Band, fastest
from armloop.planning.trajectory import Trajectory
from armloop.planning.validation import blocked_end, torque_shortfall

GENTLE_SPEED, _GENTLE_ACCELERATION, _GENTLE_JERK, _GENTLE_TIME = 1.2, 5.0, 30.0, 0.4
"""By default no joint passes these (rad/s, /s², /s³), and no move is shorter (s): a person can follow it by eye."""

SPEED_SHARE, _APPROACH_SHARE = 0.95, 0.85
"""Of the speed that the safety layer allows, in the open and near the end of a range. The rest is for feedback."""

_LAG = 0.05
"""An arm overshoots as if it kept its acceleration for up to so long (s), so a motion eases into each of its limits."""

CREEPING = 1e-3
"""rad/s below which a joint that starts at the very end of its range counts as standing still."""

_SHRINK, _LEAST_ROUNDING = 0.5, 0.02  # a corner that touches is cut so much less each time, until the arm stops there
_SLOWDOWN, _MOST_SLOWDOWNS = 1.03, 12  # a motion that passes a limit all the same is slowed by ever more such steps
_CLEARANCES = np.array([0.2, 0.05])  # of the checker's margin, kept in a cut corner: the first that the path keeps
_STRONG = 0.7  # of its torque: an arm whose weight never takes more can hold any corner, and errors fit in its reserve
_CREEPING_TORQUE = 0.02  # of the usable torque, left to move with where weight and friction take all the rest
_INSIDE = 0.996  # of the top speed at the nodes, since between them it is a little higher
_SAME = 1e-9  # rad within which two waypoints are one


@dataclass(frozen=True)
class Pace:
    """The limits (n,) that a motion is timed for. It is then played at a `share` of that rate.

    Attributes:
        shortest, longest: It is slowed to take the first, and refused if it would take over the second; s.
    """

    speed: Array
    acceleration: Array
    jerk: Array
    share: float = 1.0
    shortest: float = 0.0
    longest: float = 3600.0  # bounds the memory that a tiny share takes


class Pacer:
    """Turns paths that `checker` passes into poses that are `step` (s) apart, from rest to rest."""

    def __init__(self, arm: Arm, envelope: Envelope, checker: CollisionChecker, step: float) -> None:
        self._arm, self._envelope, self._checker, self._step = arm, envelope, checker, step
        self._powered = arm.limits.torque > 0
        # The torque that is left falls ever faster with speed, so its chord is on the safe side.
        at_rest, at_speed = (
            np.nan_to_num(arm.robot.torque_range(share * envelope.speed), posinf=0, neginf=0)
            for share in (0, SPEED_SHARE)
        )
        loads = np.abs(arm.holding_torque(envelope.sample(np.random.default_rng(0), 256)))
        self._is_weak = bool((loads > _STRONG * arm.limits.torque)[:, self._powered].any())
        self._braking_slope, self._driving_slope = (at_speed - at_rest) / (SPEED_SHARE * envelope.speed)

    def pace(self, speed: float | None, top_speed: float | None = None) -> Pace:
        """Return the pace for a share of the limits, or the gentle one. With a `top_speed` (rad/s) it is gentle too."""
        envelope = self._envelope
        limits = np.array([SPEED_SHARE * envelope.speed, envelope.acceleration, envelope.jerk])
        if top_speed or not speed:
            gentle = np.array([min(top_speed or np.inf, GENTLE_SPEED), _GENTLE_ACCELERATION, _GENTLE_JERK])
            limits = np.minimum(limits, np.outer(gentle / (speed or 1.0) ** np.arange(1, 4), envelope.unit))
        return Pace(limits[0], limits[1], limits[2], speed or 1.0, 0.0 if speed else _GENTLE_TIME)

    def trajectory(self, path: ArrayLike, speed: float | None = None) -> Trajectory:
        """Return the motion along a user's `path` (k, n), which is refused if the arm cannot follow it."""
        arm, pace = self._arm, self.pace(speed_share(speed))
        path = waypoints(arm, self._envelope, path)
        checker, clearance = self._room(path)
        if checker is not self._checker and (cause := blocked_end(self._checker, path[0], path[-1])):
            raise InputError(f"{cause} Give a path whose ends are clear, or see `may_touch`.")
        if not clearance and (segment := checker.first_blocked(path)) >= 0:
            raise InputError(f"The path touches something after waypoint {segment + 1}. Find one with `path`.")
        poses = arm.kinematics.close_loops(self._rounded(path, pace, None, (checker, clearance)))
        return Trajectory.through(np.concatenate([poses, poses[-1:]]), self._step)

    def along(self, path: ArrayLike, pace: Pace, tilt: TiltLimit | None = None) -> Array:
        """Return the poses (knots, n) along a clear `path` (k, n), with its corners cut as far as that stays clear."""
        return self._rounded(np.asarray(path), pace, tilt, None)

    def _room(self, path: Array) -> tuple[CollisionChecker, float]:
        """Return a checker and a clearance (m) that `path` passes with, for its cut corners to pass too."""
        usual, narrow = self._checker.margin * _CLEARANCES
        if self._checker.first_blocked(path, usual) < 0:
            return self._checker, usual
        checker = self._checker.tolerating(path[[0, -1]], self._envelope.unit)
        return checker, next((each for each in (usual, narrow) if checker.first_blocked(path, each) < 0), 0.0)

    def _rounded(
        self, path: Array, pace: Pace, tilt: TiltLimit | None, room: tuple[CollisionChecker, float] | None
    ) -> Array:
        unit = self._envelope.unit
        moves = np.abs((path[1:] - path[:-1]) / unit).max(axis=1, initial=0) > _SAME
        if not moves.any():
            return path[[0, -1]]
        path, shares = path[np.concatenate([[True], moves])], np.ones(moves.sum() - 1)
        if not len(shares):
            return self.over(Curve.rounded(path, unit, shares), pace)
        room = room or self._room(path)
        while (least := shares.min()) > _LEAST_ROUNDING:
            curve = Curve.rounded(path, unit, shares)
            # Most corners are clear, so the curve is swept before it is timed only once one was not.
            if least == 1 or (bad := self._first_bad(poses := curve.q, tilt, *room)) < 0:
                poses = self.over(curve, pace)
                if (bad := self._first_bad(poses, tilt, *room)) < 0:
                    return poses
            shares[np.abs((path[1:-1] - poses[bad]) / unit).max(axis=1).argmin()] *= _SHRINK
        stop = 1 + shares.argmin()
        before, after = (self._rounded(part, pace, tilt, room) for part in (path[: stop + 1], path[stop:]))
        return np.vstack([before, before[-1:].repeat(self._ramp(pace), axis=0), after[1:]])

    def lasting(self, path: ArrayLike, duration: float, tilt: TiltLimit | None = None) -> Array:
        """Return the poses along `path` that take `duration` (s), gently if there is time; or else the fastest."""
        for pace in (replace(self.pace(None), shortest=0.0), self.pace(1.0)):
            poses = self.along(path, pace, tilt)
            if (share := len(poses) / (duration / self._step + 1)) < 1:
                return self.along(path, replace(pace, share=share, longest=np.inf), tilt)
        return poses

    def _first_bad(self, poses: Array, tilt: TiltLimit | None, checker: CollisionChecker, clearance: float) -> int:
        """Return the index of one of `poses` after which the way touches, cannot be held or tilts too far; or -1."""
        bad = np.zeros(len(poses) - 2, bool)
        if self._is_weak:
            bad |= torque_shortfall(self._arm, poses[1:-1]).max(axis=1) > 0
        if tilt:
            bad |= tilt.of(poses[1:-1]) > tilt.bound
        return int(bad.argmax()) if bad.any() else checker.first_blocked(poses, clearance)

    def over(self, curve: Curve, pace: Pace, exactly: bool = False) -> Array:
        """Return the poses (knots, n) along `curve`. Unless they must lie on it `exactly`, they cut bends slightly."""
        if not curve.slopes.any():
            return curve.q[[0, -1]]
        speeds, widths = self._speeds(curve, pace), curve.widths[:, 0]
        times = np.concatenate([[0], (2 * widths / np.maximum(speeds[1:] + speeds[:-1], 1e-12)).cumsum()])
        rates = (speeds[1:] ** 2 - speeds[:-1] ** 2) / (2 * widths)
        share = min(pace.share, times[-1] / pace.shortest) if pace.shortest else pace.share
        require_at_most(f"At speed {pace.share:g}, the move's duration in s", float(times[-1]) / share, pace.longest)
        for attempt in range(_MOST_SLOWDOWNS):
            step = share * self._step
            clock = np.minimum(np.arange(math.ceil(times[-1] / step) + 1) * step, times[-1])
            k = times[1:-1].searchsorted(clock)
            since = clock - times[k]
            places = curve.places[k] + since * (speeds[k] + rates[k] * since / 2)
            poses = jerk_limited(curve, places, pace.jerk * step**3, exactly)
            if (excess := self._excess(poses, pace, self._is_weak)) <= 1 + 1e-6:
                return poses
            share /= excess * _SLOWDOWN ** (attempt**2 / 2)
        raise InputError("However slowly, the motors are too weak for this way. Choose one that loads them less.")

    def within_limits(self, poses: Array, pace: Pace) -> bool:
        """Return whether a motion from rest to rest through `poses` (knots, n) keeps to `pace`, and to the motors."""
        return self._excess(poses, pace, True) <= 1 + 1e-6

    def _ramp(self, pace: Pace) -> int:
        """Return the knots in which any acceleration can fade. The arm waits so long where it stops at a corner."""
        return math.ceil((pace.acceleration / pace.jerk).max() / (pace.share * self._step))

    def _speeds(self, curve: Curve, pace: Pace) -> Array:
        """Return the fastest speed along `curve` at each node, for a motion whose jerk is bounded afterwards."""
        travel = np.maximum(np.abs(curve.q[1:] - curve.q[:-1]).sum(axis=0), 1e-300)
        limits = np.array([self._envelope.speed, pace.speed, pace.acceleration, pace.jerk])
        allowed, speed, most, jerk = (1 / (travel / limits).max(axis=1)).tolist()
        # Over a straight way of this length, the jerk builds up no more acceleration than this.
        acceleration = min(most, (jerk**2 / 2) ** (1 / 3), math.sqrt(speed * jerk))
        lag = max(_LAG - acceleration / jerk / 2, 0.0)  # the ramp does part of the easing
        caps = self._caps(curve, pace)
        if not curve.bends.any():
            # It cruises while the acceleration turns round, or that would take twice the jerk. Easing is no cruising.
            cruise = acceleration * (acceleration / jerk + 2 * pace.share * self._step + np.array([0, 2 * lag]))
            abrupt, eased = (np.sqrt(cruise**2 + 4 * acceleration) - cruise) / 2
            caps = np.minimum(caps, curve.places[-1] * max(eased, min(abrupt, allowed - lag * acceleration)))
        tangents, bends, bound = curve.tangents, curve.bends, pace.acceleration * (acceleration / most)
        bands: list[Band] = [
            (tangents, bends, 0.0, -bound, bound),
            (lag * tangents, lag * bends, tangents, -self._envelope.speed, self._envelope.speed),
        ]
        return fastest(curve, caps, bands + self._torque_bands(curve))

    def _caps(self, curve: Curve, pace: Pace) -> Array:
        """Return the speed along `curve` that the joints' speeds and the ends of their ranges allow at each node."""
        approach = self._envelope.approach_speed(curve.q, curve.slopes, _APPROACH_SHARE, _LAG) / pace.share
        allowed = np.minimum(_INSIDE * pace.speed, np.where(self._powered, np.maximum(approach, CREEPING / 2), np.inf))
        slowness = np.maximum((np.abs(curve.slopes) / allowed).max(axis=1), 1e-6)
        # The squared speed is linear between nodes, and its cap is convex. So it keeps under the cap's tangents.
        ends = np.array([slowness[:-1], slowness[1:]])
        middle = ends.sum(axis=0) / 2
        under, squared = np.maximum((3 - 2 * ends / middle) / middle**2, ends.max(axis=0) ** -2), slowness**-2
        squared[:-1] = np.minimum(squared[:-1], under[0])
        squared[1:] = np.minimum(squared[1:], under[1])
        return np.sqrt(squared)

    def _torque_bands(self, curve: Curve) -> list[Band]:
        arm, tangents, bends = self._arm, curve.tangents, curve.bends
        states = np.zeros((3, 3, *tangents.shape))  # at rest, gathering speed, and at speed
        states[0], states[1, 2], states[2, 1:] = (curve.q[1:] + curve.q[:-1]) / 2, tangents, (tangents, bends)
        holding, gathering, moving = arm.inverse_dynamics(*states)
        inertia, bias = gathering - holding, moving - holding - arm.tree.damping * tangents
        least, most = usable_torque(arm, holding, np.zeros(arm.n))
        sign = np.where(tangents < 0, -1.0, 1.0)  # the bands are for torque in the direction of motion
        load, creeping = sign * holding + arm.tree.friction, _CREEPING_TORQUE * most
        terms, speed = (sign * inertia, sign * bias), sign * tangents
        return [
            (*terms, (arm.tree.damping - self._driving_slope) * speed, -np.inf, np.maximum(most - load, creeping)),
            (*terms, (arm.tree.damping - self._braking_slope) * speed, np.minimum(least - load, -creeping), np.inf),
        ]

    def _excess(self, poses: Array, pace: Pace, weighs: bool) -> float:
        """Return by what factor the motion is too quick, or at most 1. Torque counts only if it `weighs`."""
        arm, step = self._arm, self._step * pace.share
        q = np.concatenate([poses[:1], poses[:1], poses, poses[-1:], poses[-1:]])
        v = (q[1:] - q[:-1]) / step
        a = (v[1:] - v[:-1]) / step
        j = (a[1:] - a[:-1]) / step
        excess = max(
            (np.abs(v) / pace.speed).max(),
            (np.abs(a) / pace.acceleration).max() ** (1 / 2),
            (np.abs(j) / pace.jerk).max() ** (1 / 3),
        )
        v, a = v[1:-2] * pace.share, a[1:-1] * pace.share**2
        allowed = np.maximum(self._envelope.approach_speed(poses, v, (1 + _APPROACH_SHARE) / 2), CREEPING)
        excess = max(excess, (np.abs(v) / allowed * self._powered).max())
        if weighs:
            torque, (least, most) = arm.inverse_dynamics(poses, v, a), arm.robot.torque_range(v)
            excess = max(excess, _SLOWDOWN * ((torque < least) | (torque > most))[:, self._powered].any())
        return float(excess)
