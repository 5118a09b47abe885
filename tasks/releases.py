"""Poses and joint speeds from which a ball would fly to a target: where the search for a throw begins."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.envelope import Envelope

_ELEVATIONS = np.radians([5, 70])
_STOPPING = 0.5  # s


def releases(
    arm: Arm,
    envelope: Envelope,
    start: Array,
    target: Array,
    share: float,
    random: np.random.Generator,
    count: int,
) -> tuple[Array, Array, Array]:
    """Return poses (count, n), speeds (count, n), and where each would land without air, (count, 2).

    Speeds stay within `share` of what each joint can reach and stop from, so a ball may fall short of `target` (3,).
    """
    gravity = -arm.tree.gravity[2]
    q = start + random.uniform(0.1, 1, (count, 1)) * (envelope.sample(random, count) - start)
    points, elevation = arm.tool_position(q), random.uniform(*_ELEVATIONS, count)
    way = target - points
    distance = np.linalg.norm(way[:, :2], axis=1)
    time = np.sqrt(2 * np.maximum(distance * np.tan(elevation) - way[:, 2], 1e-3) / gravity)
    wanted = way / time[:, None] + np.outer(time, [0, 0, gravity / 2])

    room = np.maximum(np.minimum(q - envelope.low, envelope.high - q), 0)
    with np.errstate(divide="ignore"):
        driven = np.minimum(envelope.speed, arm.limits.torque / arm.tree.damping)
    usable = np.minimum(
        driven, np.minimum(np.sqrt(2 * envelope.braking * room), _STOPPING * envelope.braking)
    )
    slopes = arm.tool_velocity(q[:, None], usable[:, None] * np.eye(arm.n))  # (count, n, 3)
    shares = np.matvec(
        slopes, np.linalg.solve(slopes.mT @ slopes + 1e-6 * np.eye(3), wanted[..., None])[..., 0]
    )
    shares /= np.maximum(1, np.abs(shares).max(axis=1, keepdims=True) / share)
    velocity = np.vecmat(shares, slopes)
    time = (velocity[:, 2] + np.sqrt(np.maximum(velocity[:, 2] ** 2 - 2 * gravity * way[:, 2], 0))) / gravity
    return q, shares * usable, points[:, :2] + time[:, None] * velocity[:, :2]
