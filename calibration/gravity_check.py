"""What the torques of a slow tour say of a calibration: would gravity fit them better with one mistake undone?"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import Robot
from armloop.hw.joints import Calibration
from armloop.hw.wiring import ratios_of

_WINDOW = 0.2  # s of readings that count as one sample
_SLIDING = 0.1  # rad/s from which a joint's friction has a known sign; at rest it may hide any torque up to its size
_OFFSETS = 20, -20, 45, -45, 90, -90, 180  # degrees; a horn's splines are about 15° apart
# Standard deviations. Of a link's mass and a motor's strength, as shares. Of a camera at the tool, as a share of the
# links' mass. Of friction, and of a sample's own error, as shares of the torque limit and of the torque.
_MASS, _STRENGTH, _MOUNTED, _FRICTION, _FLOOR, _ERROR = 0.2, 0.1, 0.02, 0.1, 0.004, 0.05
_EVIDENCE = 25.0  # of chi-squared by which a mistake must fit better: five standard deviations
_BETTER = 0.5  # and by this share of the misfit that is left, since a real arm's errors are not independent noise


@dataclass(frozen=True)
class Mistake:
    """In words, and as the map from the joints' believed positions to the true ones, `mix @ q + offset`."""

    text: str
    mix: Array
    offset: Array


def likely_mistakes(
    robot: Robot, calibration: Calibration, time: Array, q: Array, v: Array, torque: Array
) -> list[str]:
    """Return the mistakes that explain the readings (ticks, n) far better than the calibration does, the best first.

    Several may fit alike. Gravity says nothing of a joint with a vertical axis, or of a balanced roll.
    """
    windows = np.flatnonzero(np.diff(time // _WINDOW, prepend=-1))
    counts = np.diff(windows, append=len(time))[:, None]
    slowest, fastest = np.minimum.reduceat(v, windows), np.maximum.reduceat(v, windows)
    a = (v[windows + counts[:, 0] - 1] - v[windows]) / _WINDOW
    q, v, torque = (np.add.reduceat(each, windows) / counts for each in (q, v, torque))
    sampler = PoseSampler(robot)
    sliding = (slowest * fastest > 0) & (np.abs(v) > _SLIDING * np.where(sampler.turns, 1.0, 0.1))
    moving = sliding.any(axis=1)
    q, v, a, torque, sliding = q[moving], v[moving], a[moving], torque[moving], sliding[moving]
    if not torque.any():
        return []
    for k in range(len(q)):  # leave gravity and friction
        sampler.load(q[k])
        torque[k] -= sampler.inertia() @ a[k]

    def misfit(mix: Array, offset: Array) -> float:
        loads, shares = _weights(sampler, q @ mix.T + offset)
        return _misfit(robot, v, torque, sliding, loads @ mix, shares @ mix)

    n = len(robot.joints)
    as_calibrated = misfit(np.eye(n), np.zeros(n))
    scores = sorted((misfit(each.mix, each.offset), each.text) for each in _mistakes(robot, calibration, sampler.turns))
    best = scores[0][0]
    evidence = max(_EVIDENCE, _BETTER * best)
    bound = min(as_calibrated - evidence, best + evidence)
    return [text for score, text in scores if score < bound]


def _mistakes(robot: Robot, calibration: Calibration, turns: Array) -> Iterator[Mistake]:
    names, same = robot.joints, np.eye(len(robot.joints))
    for j, name in enumerate(names):
        yield Mistake(f"the direction of {name!r} is reversed", same - 2 * np.diag(same[j]), 0 * same[j])
        for degrees in _OFFSETS if turns[j] else ():
            yield Mistake(f"the zero of {name!r} is about {abs(degrees)}° off", same, math.radians(degrees) * same[j])
    zero = np.array([calibration.joints[name].zero for name in names])
    gear = np.array([calibration.joints[name].sign for name in names]) * ratios_of(robot)[: len(names)]
    for a, b in itertools.combinations(range(len(names)), 2):
        swap = same.copy()
        swap[[a, b]] = same[[b, a]]
        text = f"the ids of {names[a]!r} and {names[b]!r} are swapped"
        yield Mistake(text, swap * gear / gear[:, None], (swap @ zero - zero) / gear)


def _weights(sampler: PoseSampler, poses: Array) -> tuple[Array, Array]:
    """Return the torques that hold `poses`, (samples, n), and their change for each mass, (samples, masses, n)."""
    model, data, jacobian = sampler.model, sampler.data, np.zeros((3, sampler.model.nv))
    bodies = np.flatnonzero(sampler.moving)
    masses = np.r_[_MASS * model.body_mass[bodies], _MOUNTED * model.body_mass[bodies].sum()]
    loads, per_kg = np.empty_like(poses), np.empty((len(poses), len(masses), model.nv))
    for k, pose in enumerate(poses):
        loads[k] = sampler.load(pose)
        for row, body in enumerate(bodies):
            mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
            per_kg[k, row] = -model.opt.gravity @ jacobian
        mujoco.mj_jacSite(model, data, jacobian, None, sampler.tool)
        per_kg[k, -1] = -model.opt.gravity @ jacobian
    return loads, masses[:, None] * per_kg @ sampler.fold


def _misfit(robot: Robot, v: Array, torque: Array, sliding: Array, loads: Array, shares: Array) -> float:
    """Return chi-squared of the torques of sliding joints, with the likeliest masses, strengths and friction."""
    limit, own = robot.limits.torque, np.eye(len(robot.joints))
    direction = np.sign(v)
    terms = (
        _STRENGTH * loads,
        _FRICTION * limit * direction,
        _FRICTION * limit * v,
        _STRENGTH * direction * np.abs(loads),
    )
    regressors = np.concatenate([shares, *(term[:, None] * own for term in terms)], axis=1).transpose(0, 2, 1)[sliding]
    noise = (_FLOOR * limit + _ERROR * np.abs(torque))[sliding]
    matrix = np.vstack([regressors / noise[:, None], np.eye(regressors.shape[1])])
    excess = np.r_[(torque - loads)[sliding] / noise, np.zeros(regressors.shape[1])]
    return float(np.sum((excess - matrix @ np.linalg.lstsq(matrix, excess)[0]) ** 2))
