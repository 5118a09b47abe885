"""Where an arm would come to a stop: the lines in joint space that the guard checks for collisions."""

from collections.abc import Sequence
from math import sqrt

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.runtime.safety.joint import Joint
from armloop.runtime.safety.settings import SHORTEST_STOP

_BRAKING = 0.6  # of the way that the stopping time would cover at full speed: a half when braking evenly, and a margin
_BENDS, _BENDING = 4, 0.05  # pieces of a way on which a joint meets its limit, after more than so many rad
_SAME = 0.004  # rad within which two ways to a stop are one

MOST_ROWS = 4 * _BENDS + 1
"""Of the `lines` of `stopping_lines`: two ways of two ends a piece, and a row of scratch."""


@jit(allocates=False)
def stopping_lines(
    joints: Sequence[Joint], planned: Array, ahead: float, pushed: float, loaded: float, lines: Array
) -> int:
    """Put in `lines` (MOST_ROWS, n) the ends of each piece of the ways to a stop. Return how many rows they take.

    Braking begins in `ahead` seconds. On one way the arm keeps its speed until then, and on the other, the predicted
    acceleration acts for `pushed` seconds. Only the speed beyond `planned` (n,) counts.
    """
    rows, n = 0, len(joints)
    for seconds in (pushed, 0.0):
        braking, pieces, differs = _BRAKING * SHORTEST_STOP, 1, rows == 0
        for j in range(n):
            joint = joints[j]
            most = max(joint.max_speed, abs(joint.v))
            speed = lines[-1, j] = min(max(joint.v + seconds * joint.acceleration, -most), most) - planned[j]
            braking = max(braking, _BRAKING * loaded * abs(speed) / joint.braking)
            if joint.is_servo and joint.own_kp:  # it may brake by its spring alone, which gives by speed over frequency
                braking = max(braking, sqrt(loaded * joint.inertia / joint.own_kp))
        for j in range(n):
            joint = joints[j]
            travel = lines[-1, j] = (joint.v - planned[j]) * ahead / 2 + lines[-1, j] * (ahead / 2 + braking)
            differs |= abs(joint.q + travel - lines[rows - 1, j]) > _SAME * joint.unit
            if abs(travel) > _BENDING * joint.unit and not joint.low < joint.q + travel < joint.high:
                pieces = _BENDS  # this joint stops at its limit, and the others go on
        for row in range(2 * pieces * differs):
            for j in range(n):
                joint = joints[j]
                q = joint.q + lines[-1, j] * ((row + 1) >> 1) / pieces
                lines[rows, j] = min(max(q, min(joint.low, joint.q)), max(joint.high, joint.q))
            rows += 1
    return rows
