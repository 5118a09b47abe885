"""The constraints that every task gets: the joints' limits, and clearance from the scene and the arm itself."""

from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Formula
from armloop.dynamics.limits import Envelope
from armloop.dynamics.problem import Problem
from armloop.planning.collision import CollisionChecker
from armloop.planning.penetration import penetration

_SPEED_SHARE, _HEADROOM = 0.9, 0.02  # of the speeds that the safety layer allows; the rest is for errors in tracking
_PER_LENGTH = 10.0  # radians that a depth of one arm length counts as; chosen by trial


def _speeds(envelope: Envelope, q: Any, v: Any) -> Any:
    return ca.horzcat(*envelope.speeds(q + envelope.reaction * v)).T


def _limits(envelope: Envelope, x: Any, u: Any, _share: Any, _outside: Any) -> dict[str, Any]:
    """The allowed speed falls to zero at the ends of a joint's range, so this bounds positions too."""
    q, v = ca.vertsplit(x, len(envelope.unit))
    least, most = ca.horzsplit(_speeds(envelope, q, v).T)
    return {"limits": (ca.fmax(v - _share * most, _share * least - v) - _outside) / envelope.unit}


def _clearance(depth: Formula, size: float, x: Any, u: Any, _allowed: Any) -> dict[str, Any]:
    return {"clearance": _PER_LENGTH / size * (depth(x[: x.numel() // 2]) - _allowed)}


def within_limits(problem: Problem, envelope: Envelope, states: Array) -> Problem:
    """Return `problem` with the constraint "limits".

    A joint may go as fast as it does in `states` (knots, 2n), up to what the safety layer allows, and may rest
    outside its range if it starts there.
    """
    q, v = np.hsplit(states, 2)
    speeds = Formula(q.shape[1], 2, partial(_speeds, envelope))(q, v).reshape(len(q), 2, -1)
    allowed = np.where(v > 0, speeds[:, 1], -speeds[:, 0])
    used = (np.abs(v) / np.maximum(allowed, 1e-3)).max(axis=0)
    parameters = {
        "_share": np.clip(used + _HEADROOM, _SPEED_SHARE, 1.0),
        "_outside": np.maximum(np.maximum(speeds[0, 0], -speeds[0, 1]), 0.0),
    }
    return problem.extended(parameters=parameters, constraints=partial(_limits, envelope))


def clear_of_scene(problem: Problem, checker: CollisionChecker, envelope: Envelope, poses: Array) -> Problem:
    """Return `problem` with the constraint "clearance".

    Its shapes are rough. So if `poses` (knots, n) are clear by MuJoCo's exact ones, each knot may intrude as much as
    they do; otherwise as much as the first.
    """
    arm = checker.arm
    depth = penetration(arm, envelope.sample(np.random.default_rng(0), 128), checker.margin / 2)
    depths = depth(poses)
    if not checker.all_clear(poses[depths.any(axis=1)], 0.0):
        depths = depths[:1]
    # The depth is 0 all over free space. Only a bound above that lets the constraint go below 0.
    parameters = {"_allowed": depths + checker.margin / 8}
    return problem.extended(parameters=parameters, constraints=partial(_clearance, depth, arm.size))
