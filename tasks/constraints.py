"""The constraints that every task gets: the arm's limits, and clearance from the scene and the arm itself."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Formula, Mechanism
from armloop.dynamics.limits import Envelope
from armloop.dynamics.problem import Problem
from armloop.planning.collision import CollisionChecker
from armloop.planning.penetration import Penetration

_SPEED_SHARE, _HEADROOM = 0.9, 0.02  # of the speeds that the safety layer allows; the rest is for errors in tracking
_PER_LENGTH = 10.0  # radians that a depth of one arm length counts as; chosen by trial
_SLACK = 1 / 8  # of the margin. The depth is 0 all over free space, and a constraint must be able to go below 0
_FEWEST_BOXES, _MOST_BOXES = 2, 8  # that a link sees at once. More take longer to compile and to evaluate


def _speeds(envelope: Envelope, q: Any, v: Any) -> Any:
    return ca.horzcat(*envelope.speeds(q + envelope.reaction * v)).T


def _limits(envelope: Envelope, motors: Mechanism | None, x: Any, u: Any, _share: Any, _outside: Any) -> dict[str, Any]:
    """The allowed speed falls to zero at the ends of a joint's range, so this bounds positions too."""
    q, v = ca.vertsplit(x, len(envelope.unit))
    least, most = ca.horzsplit(_speeds(envelope, q, v).T)
    terms = [(ca.fmax(v - _share * most, _share * least - v) - _outside) / envelope.unit]
    if motors:
        limit = motors.limits.torque
        least, most = motors.actuators.torque_range(limit, v)
        terms.append(ca.fmax(u - most, least - u) / np.where(limit > 0, limit, np.inf))
    return {"limits": terms}


def within_limits(problem: Problem, arm: Arm, envelope: Envelope, states: Array) -> Problem:
    """Return `problem` with the constraint "limits": on positions, speeds, and torques that fall with speed.

    A joint may go as fast as it does in `states` (knots, 2n), up to what the safety layer allows, and may rest
    outside its range if it starts there.
    """
    q, v = np.hsplit(states, 2)
    speeds = Formula(arm.n, 2, partial(_speeds, envelope))(q, v).reshape(len(q), 2, -1)
    allowed = np.where(v > 0, speeds[:, 1], -speeds[:, 0])
    used = (np.abs(v) / np.maximum(allowed, 1e-3)).max(axis=0)
    parameters = {
        "_share": np.clip(used + _HEADROOM, _SPEED_SHARE, 1.0),
        "_outside": np.maximum(np.maximum(speeds[0, 0], -speeds[0, 1]), 0.0),
    }
    motors = arm.mechanism if arm.actuators.curve and problem.system.inputs == "torque" else None
    return problem.extended(parameters=parameters, constraints=partial(_limits, envelope, motors))


def _clearance(spheres: Penetration, size: float, x: Any, u: Any, _scene: Any, _allowed: Any) -> dict[str, Any]:
    return {"clearance": _PER_LENGTH / size * (spheres.depth(x[: x.numel() // 2], _scene) - _allowed)}


class Clearance:
    """The constraint "clearance", on rough shapes.

    Args:
        poses: The task's reference (knots, n), or its start alone.

    Attributes:
        guided: The reference is clear by MuJoCo's exact shapes. Each knot may then intrude on the rough ones as much
            as the reference does. Otherwise they get a wider margin, and a plan should be checked: see `is_clear`.
    """

    def __init__(
        self, arm: Arm, envelope: Envelope, checker: CollisionChecker, may_touch: Sequence[str], poses: Array
    ) -> None:
        self._arm, self._checker, self._may_touch = arm, checker.tolerating(poses[:1], envelope.unit), may_touch
        self.guided = len(poses) > 1 and self._checker.all_clear(poses)
        self._poses = poses if self.guided else poses[:1]
        # Without a guide to tell which parts of the scene are near, each link has to see more of them.
        few = self.guided or len(arm.robot.scene.obstacles) <= _FEWEST_BOXES
        samples = envelope.sample(np.random.default_rng(0), 128)
        self._spheres = Penetration.of(arm, samples, _FEWEST_BOXES if few else _MOST_BOXES)

    def added_to(self, problem: Problem) -> Problem:
        """Return `problem` with this constraint as its last."""
        arm, poses, margin = self._arm, self._poses, self._checker.margin
        scene = self._spheres.scene(arm, poses, margin / 2, self._may_touch) if self.guided else self._scene(poses, 1)
        constraint = partial(_clearance, self._spheres, arm.size)
        problem = problem.extended(parameters={"_scene": scene, "_allowed": [0, 0]}, constraints=constraint)
        states, controls = np.hstack([poses, 0 * poses]), np.zeros((len(poses), problem.system.nu))
        depths = problem.constraint_values(states, controls)[:, -2:] * arm.size / _PER_LENGTH
        return problem.with_parameters(_allowed=depths + _SLACK * margin)

    def _scene(self, poses: Array, margins: float) -> Array:
        margin = self._checker.margin
        return self._spheres.scene(self._arm, poses, margins * margin, self._may_touch, room=0.0)

    def is_clear(self, poses: Array, margins: float = 0.25) -> bool:
        """Return whether a plan keeps this many times the usual margin, by MuJoCo's exact shapes."""
        return self._checker.all_clear(poses, margins * self._checker.margin)

    def widened(self, problem: Problem, poses: Array, margins: float) -> Problem:
        """Return a problem that is not `guided` with the scene near `poses`, and this many times the usual margin."""
        return problem.with_parameters(_scene=self._scene(poses, margins))
