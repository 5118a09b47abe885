"""The constraints that every task gets: the arm's limits, and clearance from the scene and the arm itself."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Formula, Mechanism
from armloop.dynamics.limits import Envelope
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.collision import CollisionChecker
from armloop.planning.penetration import Penetration, boxes_round, surroundings
from armloop.runtime.obstacles import LiveObstacles

_SPEED_SHARE, _HEADROOM = 0.9, 0.02  # of the speeds that the safety layer allows; the rest is for errors in tracking
_PER_LENGTH = 10.0  # radians that a depth of one arm length counts as; chosen by trial
_SLACK = 1 / 8  # of the margin. The depth is 0 all over free space, and a constraint must be able to go below 0
_LIVE_MARGINS = 1.5  # between exact shapes and an obstacle that is new or moves: the guard's, the give, and some room
_YIELDING = 0.3  # s in which the arm leaves that margin
_STIFFNESS = 1000.0  # of that margin, as a weight in arm lengths: with less, passing through is cheaper than round
_GIVE = 0.3  # of the usual margin: more than that spring gives under the pull of a task
_ANY_DEPTH = 1e3  # m
_BACKING_OFF = 0.15  # s in which a plan that starts near something must gain a wider margin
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


def _spring(spheres: Penetration, size: float, x: Any, u: Any, _scene: Any, _spring: Any) -> dict[str, Any]:
    return {"clearance": _spring[0] / size * ca.fmax(spheres.depth(x[: x.numel() // 2], _scene)[0] - _spring[1], 0)}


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
        self._poses, self._margins = (poses, 0.5) if self.guided else (poses[:1], 1.0)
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
        return problem.with_parameters(_allowed=self._depths(problem, poses, scene) + _SLACK * margin)

    def _scene(self, poses: Array, margins: float) -> Array:
        margin = self._checker.margin
        return self._spheres.scene(self._arm, poses, margins * margin, self._may_touch, room=0.0)

    def is_clear(self, poses: Array, margins: float = 0.25) -> bool:
        """Return whether a plan keeps this many times the usual margin, by MuJoCo's exact shapes."""
        return self._checker.all_clear(poses, margins * self._checker.margin)

    def widened(self, problem: Problem, poses: Array, margins: float) -> Problem:
        """Return a problem that is not `guided` with the scene near `poses`, and this many times the usual margin."""
        self._margins, margin = margins, self._checker.margin
        # What is too near at the start shrinks to fit. Unless it grew back, the arm would never get more room there.
        shrunk = self._scene(poses, margins)
        grown = self._spheres.scene(self._arm, poses, margins * margin, self._may_touch, room=(1 - margins) * margin)
        shares = np.minimum(np.arange(len(poses)) * problem.system.dt / _BACKING_OFF, 1.0)
        return problem.with_parameters(_scene=shrunk + shares[:, None] * (grown - shrunk))

    def with_spring(self, problem: Problem) -> Problem:
        """Return `problem` with a cost that `renewed` may put in the place of the constraint on the scene."""
        cost = LeastSquares(partial(_spring, self._spheres, self._arm.size))
        return problem.extended(cost, parameters={"_spring": [0, 0]})

    def renewed(self, window: Problem, poses: Array, guide: Array | None, obstacles: LiveObstacles | None) -> Problem:
        """Return a `window` for a plan near `poses` (steps + 1, n), among the obstacles as they will be at each knot.

        Those that are new, or move, get a wide margin, since no exact check follows. The others, the floor and the arm
        itself may be as near as they are to the `guide`, of the same shape; None stands for the task's own.
        With such obstacles the margin is a stiff spring. They may leave no way to keep it, and a constraint's
        multiplier would then grow until the plan broke the limits too.
        """
        arm, margin, times = self._arm, self._checker.margin, window.times
        obstacles = obstacles or LiveObstacles(tuple(arm.robot.scene.obstacles))
        (floor, fixtures), boxes = self._fixed, boxes_round(obstacles.given)
        known = np.array([each in arm.robot.scene.obstacles and not each.velocity for each in obstacles.given], bool)
        counted = np.array([f"obstacle {i + 1}" not in self._may_touch for i in range(len(known))], bool)
        still, new = np.vstack([fixtures, boxes[known & counted]]), boxes[~known]
        still[:, -1] += self._margins * margin
        new[:, -1] += _LIVE_MARGINS * margin
        shifts = np.pad(obstacles.shifts(times)[:, ~known], [(0, 0), (len(still), 0), (0, 0)])
        floor += self._margins * margin
        if guide is None:
            guide = self._poses.take(window.first + np.arange(len(times)), axis=0, mode="clip")
        elif not self._checker.all_clear(guide[[0, -1]]):
            guide = self._poses[:1]
        allowed = self._depths(window, guide, self._spheres.among(arm, guide, floor, still)) + _SLACK * margin
        wider = np.outer(self._overhangs, np.arange(len(still) + len(new)) >= len(still))
        scene = self._spheres.among(arm, poses, floor, np.vstack([still, new]), shifts, wider)
        # An arm that finds itself too near gets time to move away.
        # What the spring gives does not count, or the arm would creep in.
        give = np.array([_GIVE * margin * bool(len(new)), 0.0])
        excess = np.maximum(self._depths(window, poses[:1], scene[:1]) - allowed[:1] - give, 0.0)
        allowed = allowed + excess * np.exp((times[0] - times) / _YIELDING)[:, None]
        if len(new):
            window = window.with_upcoming(_spring=np.column_stack([np.full(len(times), _STIFFNESS), allowed[:, 0]]))
            allowed[:, 0] = _ANY_DEPTH
        return window.with_upcoming(_scene=scene, _allowed=allowed)

    @cached_property
    def _overhangs(self) -> Array:
        return self._spheres.overhangs(self._arm)

    @cached_property
    def _fixed(self) -> tuple[float, Array]:
        """The floor's height, and the boxes of all but the obstacles."""
        numbered = [f"obstacle {i + 1}" for i in range(len(self._arm.robot.scene.obstacles))]
        return surroundings(self._arm, [*self._may_touch, *numbered])

    def _depths(self, problem: Problem, poses: Array, scene: Array) -> Array:
        """Return how deep each of `poses` is in its row of `scene`, and in itself; m, (count, 2)."""
        problem = problem.window(0, len(poses)).with_upcoming(_scene=scene, _allowed=[0, 0])
        states, controls = np.hstack([poses, 0 * poses]), np.zeros((len(poses), problem.system.nu))
        return np.asarray(problem.constraint_values(states, controls)[:, -2:] * self._arm.size / _PER_LENGTH)
