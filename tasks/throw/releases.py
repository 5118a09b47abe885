"""Poses and joint speeds from which a ball would fly to a target: where the search for a throw begins."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope

_ELEVATIONS = 0.0, 1.2  # rad above level; a steeper throw gains height and hardly any distance
_STOPPING = 0.7  # s in which a joint must be able to brake from its speed: about what a throw has after the release
_NUDGES = np.geomspace(0.5, 0.1, 16)  # rad: the shrinking steps of a random search; chosen by trial


def releases(
    arm: Arm, envelope: Envelope, start: Array, target: Array, share: float, random: np.random.Generator, count: int
) -> tuple[Array, Array, Array]:
    """Return poses (count, n), speeds (count, n), and where each would land without air, (count, 2).

    Speeds stay within `share` of what each joint can reach and stop from, so a ball may fall short of `target` (3,).
    """
    gravity = -arm.tree.gravity[2]
    with np.errstate(divide="ignore"):
        unloaded = arm.robot.peak_torque / arm.tree.damping
    top = np.minimum.reduce([envelope.speed, unloaded, _STOPPING * envelope.braking])

    def speeds(q: Array, elevation: Array) -> tuple[Array, Array]:
        """Return the gentlest speeds that throw at this elevation, and the largest share that they take."""
        way = target - arm.tool_position(q)
        rise = np.linalg.norm(way[:, :2], axis=1) * np.tan(elevation) - way[:, 2]
        time = np.sqrt(2 * np.maximum(rise, 1e-3) / gravity)
        wanted = way / time[:, None] + np.outer(time, [0, 0, gravity / 2])
        room = np.maximum(np.minimum(q - envelope.low, envelope.high - q), 0)
        usable = np.minimum(top, np.sqrt(2 * envelope.braking * room))
        jacobians = arm.tool_velocity(q[:, None], usable[:, None] * np.eye(arm.n))  # (count, n, 3)
        pull = np.linalg.solve(jacobians.mT @ jacobians + 1e-6 * np.eye(3), wanted[..., None])[..., 0]
        shares = np.matvec(jacobians, pull)
        taken = np.abs(shares).max(axis=1)
        # What no joint can supply is 1e-6 of `pull`, and counts against the pose.
        return shares * usable / np.maximum(1, taken / share)[:, None], taken + 1e-5 * np.linalg.norm(pull, axis=1)

    q = start + random.uniform(0.1, 1, (count, 1)) * (envelope.sample(random, count) - start)
    elevation = random.uniform(*_ELEVATIONS, size=count)
    v, taken = speeds(q, elevation)
    for nudge in _NUDGES:  # releases that ask too much climb toward those that suit the arm
        hard = np.flatnonzero(taken > share)
        if not len(hard):
            break
        pose = np.clip(q[hard] + nudge * envelope.unit * random.normal(size=q[hard].shape), envelope.low, envelope.high)
        angle = np.clip(elevation[hard] + nudge / 2 * random.normal(size=len(hard)), *_ELEVATIONS)
        tried = pose, angle, *speeds(pose, angle)
        easier = tried[3] < taken[hard]
        for kept, new in zip((q, elevation, v, taken), tried, strict=True):
            kept[hard[easier]] = new[easier]
    points, velocity = arm.tool_position(q), arm.tool_velocity(q, v)
    squared = velocity[:, 2] ** 2 + 2 * gravity * (points[:, 2] - target[2])
    time = (velocity[:, 2] + np.sqrt(np.maximum(squared, 0))) / gravity
    return q, v, points[:, :2] + time[:, None] * velocity[:, :2]
