"""Motions of a given duration: minimum jerk, and braking. `pacing` finds the duration that the limits allow."""

from collections.abc import Sequence

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope

_RESERVE = 0.3  # for errors in the model; chosen by trial


def profile(phase: Array) -> tuple[Array, Array, Array]:
    """Return the share of a minimum-jerk move that is done at `phase` (0 to 1), and its first two derivatives."""
    rest = 1 - phase
    return phase**3 * (10 - 15 * phase + 6 * phase**2), 30 * (phase * rest) ** 2, 60 * phase * rest * (rest - phase)


def minimum_jerk(waypoints: Sequence[Array], durations: Array, times: Array) -> Array:
    """Return the poses at `times` (s) of a motion that stops at each waypoint, with `durations` (s) between them."""
    phases = np.clip((times[:, None] - (np.cumsum(durations) - durations)) / durations, 0, 1)
    return waypoints[0] + profile(phases)[0] @ np.diff(waypoints, axis=0)


def braking(envelope: Envelope, q: Array, v: Array, duration: float, step: float) -> Array:
    """Return the poses (knots, n), `step` apart, that slow down evenly from `q`, `v` to rest in `duration` (s).

    A joint that would pass the end of its range stops sooner, as far as it can brake.
    """
    room = np.where(v > 0, envelope.high - q, q - envelope.low)
    speed = np.maximum(np.abs(v), 1e-12)
    durations = np.minimum(duration, np.maximum(2 * room / speed, speed / envelope.braking))
    spent = np.minimum(step * np.arange(int(np.ceil(duration / step)) + 1)[:, None], durations)
    return q + v * spent * (1 - spent / (2 * np.maximum(durations, 1e-12)))


def usable_torque(arm: Arm, holding: Array, v: Array) -> tuple[Array, Array]:
    """Return the least and the most torque (..., n) that a plan may take at the speeds `v`.

    Feedback keeps a share of what is left at rest, where gravity takes `holding`. A joint without a motor has no bound.
    """
    limit, (least, most) = arm.limits.torque, arm.robot.torque_range(v)
    reserve = np.where((limit > 0) & (limit < np.inf), _RESERVE * (limit - np.abs(holding)), -np.inf)
    return least + reserve, most - reserve
