"""When the arm is where on a path: minimum-jerk profiles, and the least time that the limits allow for them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope

PEAK_RATE, _PEAK_ACCELERATION = 1.875, 10 / 3**0.5
"""Of a minimum-jerk move by 1 in 1 s."""

SPEED_SHARE, _BRAKING_SHARE = 0.75, _PEAK_ACCELERATION / 8
"""How much of the envelope's speed and braking (72%) a motion uses. The rest is for feedback; chosen by trial."""

SHORTEST = 0.2
"""No motion takes less (s), so that even a tiny one spans many planning steps."""

SLOWDOWN, MOST_SLOWDOWNS = 1.15, 15
"""A motion that is too quick is lengthened in such steps. After the last, inertia takes under 2% of what it did."""


def profile(phase: Array) -> tuple[Array, Array, Array]:
    """Return the share of a minimum-jerk move that is done at `phase` (0 to 1), and its first two derivatives."""
    rest = 1 - phase
    return phase**3 * (10 - 15 * phase + 6 * phase**2), 30 * (phase * rest) ** 2, 60 * phase * rest * (rest - phase)


def minimum_jerk(waypoints: Sequence[Array], durations: Array, times: Array) -> Array:
    """Return the poses at `times` (s) of a motion that stops at each waypoint, with `durations` (s) between them."""
    phases = np.clip((times[:, None] - (np.cumsum(durations) - durations)) / durations, 0, 1)
    return waypoints[0] + profile(phases)[0] @ np.diff(waypoints, axis=0)


def least_times(arm: Arm, envelope: Envelope, waypoints: Sequence[Array]) -> Array:
    """Return how long `minimum_jerk` needs for each segment (s) to stay well within speed, braking and torque."""
    share, rate, acceleration = profile(np.linspace(0, 1, 21)[:, None])
    times = []
    for start, end in itertools.pairwise(waypoints):
        span = end - start
        for_speed = PEAK_RATE / SPEED_SHARE * np.abs(span) / envelope.speed
        for_braking = np.sqrt(_PEAK_ACCELERATION / _BRAKING_SHARE * np.abs(span) / envelope.braking)
        time = max(SHORTEST, for_speed.max(), for_braking.max())
        times.append(_slowed_for_torque(arm, start + share * span, rate * span, acceleration * span, time))
    return np.array(times)


def least_time_along(arm: Arm, envelope: Envelope, spline: Any) -> tuple[float, Array]:
    """Return the same for a SciPy `spline` of poses over 0 to 1; and each joint's top speed if it took 1 s, (n,)."""
    share, rate, acceleration = profile(np.linspace(0, 1, 4 * len(spline.x))[:, None])  # fine enough to see each knot
    q, tangent, curvature = (spline(share[:, 0], order) for order in range(3))
    v, a = tangent * rate, tangent * acceleration + curvature * rate**2
    fastest = np.abs(v).max(axis=0)
    for_speed = fastest / envelope.speed / SPEED_SHARE
    for_braking = np.sqrt(np.abs(a) / envelope.braking / _BRAKING_SHARE)
    return _slowed_for_torque(arm, q, v, a, max(SHORTEST, for_speed.max(), for_braking.max())), fastest


def braking(envelope: Envelope, q: Array, v: Array, duration: float, step: float) -> Array:
    """Return the poses (knots, n), `step` apart, that slow down evenly from `q`, `v` to rest in `duration` (s).

    A joint that would pass the end of its range stops sooner, as far as it can brake.
    """
    room = np.where(v > 0, envelope.high - q, q - envelope.low)
    speed = np.maximum(np.abs(v), 1e-12)
    durations = np.minimum(duration, np.maximum(2 * room / speed, speed / envelope.braking))
    spent = np.minimum(step * np.arange(int(np.ceil(duration / step)) + 1)[:, None], durations)
    return q + v * spent * (1 - spent / (2 * np.maximum(durations, 1e-12)))


def usable_torque(arm: Arm, q: Array) -> Array:
    """Return the torque that a plan may take at `q` (..., n): feedback keeps a fifth of what gravity leaves."""
    return np.where(arm.limits.torque > 0, 0.8 * arm.limits.torque + 0.2 * np.abs(arm.holding_torque(q)), np.inf)


def _slowed_for_torque(arm: Arm, q: Array, v: Array, a: Array, time: float) -> float:
    """Return `time`, lengthened until the motors suffice. `v` and `a` are those of the motion done in 1 s."""
    usable = usable_torque(arm, q)
    for _ in range(MOST_SLOWDOWNS):
        if (np.abs(arm.inverse_dynamics(q, v / time, a / time**2)) <= usable).all():
            break
        time *= SLOWDOWN
    return time
