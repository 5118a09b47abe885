"""Move the tool to a point, and optionally an orientation, and hold it there."""

from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.motors import require_radians
from armloop.dynamics.loading.urdf import rpy_quat
from armloop.planning.ik import InverseKinematics, close_loops
from armloop.planning.rrt import RrtConnect, minimum_jerk
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import ReachOptions

TURN_TOLERANCE = 0.03  # rad
HELD_SECONDS = 0.2

_MOVING_SHARE = 0.55  # of the duration; the rest is for settling
_SEARCHES = ((32, 0.1), (256, 0.02), (1024, 0.001))  # guesses, and the margin kept from the joints' limits (rad)
_EXACT = 2e-4  # m
_GOALS_TRIED = 6


class Reach(GuidedTask):
    """See `ReachOptions`. Where the target cannot be reached, the arm goes as near as it can.

    Attributes:
        target: m, (3,).
        goal: The pose that the arm ends in, (n,).
    """

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(ReachOptions, options, "task")
        super().__init__(arm, dt, given.tolerance)
        self.start, self.oriented = self.pose("start", given.start), given.orientation is not None
        self.rotation = None if given.orientation is None else _rotation(given.orientation)
        self.target = easy_target(self, arm.home) if given.target is None else np.array(given.target)
        solver = InverseKinematics(arm, self.envelope, self.oriented)
        corners = approach(self, solver, solver.goal(self.target, self.rotation))
        legs = self.router.least_times(corners)
        self.duration = given.duration or max(3.0, float(np.ceil(10 * legs.sum()) / 10 + 1.2))
        legs *= max(1.0, min(_MOVING_SHARE * self.duration, 3.0) / legs.sum())
        self.goal, self.markers = corners[-1], self.target[None]
        self.guide(minimum_jerk(corners, legs, self.times), np.clip(4 * self.times / legs.sum() - 3, 0, 1))

    def pose_near(self, pose: Array) -> Array:
        """Return the pose for this target that is nearest to `pose`; or `goal`, if that one will not do."""
        solver = InverseKinematics(self.arm, self.envelope, self.oriented)
        (near,), (error,) = solver.solve(solver.goal(self.target, self.rotation), pose[None], _SEARCHES[-1][1])
        return near if error < _EXACT and self.router.clearance(near) > 0 else self.goal

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_m` is the distance at the end, and `held_m` the largest in the last moments."""
        ending = history.q[history.time >= history.time[-1] - min(HELD_SECONDS, self.duration / 10)]
        distances = np.linalg.norm(self.arm.tool_position(ending) - self.target, axis=1)
        metrics = {"error_m": float(distances[-1]), "held_m": float(distances.max()), "target": self.target.tolist()}
        metrics |= super().metrics(history)
        metrics["reached"] &= bool(distances.max() <= self.tolerance)
        if self.rotation is not None:
            cosine = (np.sum(self.rotation * self.arm.tool_rotation(ending[-1])) - 1) / 2
            metrics["error_rad"] = float(np.arccos(np.clip(cosine, -1, 1)))
            metrics["reached"] &= metrics["error_rad"] <= TURN_TOLERANCE
        return metrics


def easy_target(task: GuidedTask, start: Array, seed: int = 1) -> Array:
    """Return a point about a third of the arm's length from where `start` puts the tool, with an open way there."""
    arm, router, random = task.arm, task.router, np.random.default_rng(seed)
    shares = random.uniform(0.02, 0.4, (200, 1)) * (arm.limits.torque > 0)
    poses = close_loops(arm, start + shares * (task.envelope.sample(random, 200) - start))
    points = arm.tool_position(poses)
    distances = np.linalg.norm(points - arm.tool_position(start), axis=1)
    for index in np.argsort(np.abs(distances - arm.size / 3)):
        if router.is_open(start, poses[index], 0.9 * router.clearance(start)):
            return points[index].round(4)
    return arm.tool_position(start)


def _rotation(orientation: list[float]) -> Array:
    if len(orientation) == 3:
        require_radians("task.orientation", *orientation)
    quaternion, rotation = (
        np.array(rpy_quat(tuple(orientation)) if len(orientation) == 3 else orientation),
        np.empty(9),
    )
    if abs(np.linalg.norm(quaternion) - 1) > 0.5:
        raise InputError("task.orientation has four numbers, so it must be a unit quaternion (w, x, y, z).")
    mujoco.mju_quat2Mat(rotation, quaternion / np.linalg.norm(quaternion))
    return rotation.reshape(3, 3)


def approach(task: GuidedTask, solver: InverseKinematics, goal: Array) -> list[Array]:
    """Return the corners of a route from the task's start to `goal`, or else to as near it as the arm can get."""
    router, envelope, start, random = task.router, task.envelope, task.start, np.random.default_rng(0)
    endless = np.isinf(envelope.low) & (envelope.unit == 1)
    for count, margin in _SEARCHES:
        shares = np.linspace(0, 2, count).clip(max=1)[:, None] * solver.movable
        poses, errors = solver.solve(goal, start + shares * (envelope.sample(random, count) - start), margin)
        poses[:, endless] -= 2 * np.pi * np.round((poses - start)[:, endless] / (2 * np.pi))
        effort = np.linalg.norm((poses - start) / envelope.unit, axis=1)
        order = np.lexsort((effort, np.floor(errors / _EXACT)))
        poses, errors = poses[order], errors[order]
        exact = _usable(router, poses[errors < _EXACT])
        if corners := router.route(start, exact, attempts=400 if count < _SEARCHES[-1][0] else 1500):
            return corners

    log.warning("%s", _why_not(task, poses[0], errors[0]))
    return _as_near_as_possible(task, goal[:3], poses, errors)


def _as_near_as_possible(task: GuidedTask, target: Array, poses: Array, errors: Array) -> list[Array]:
    """The target is too far, inside something, cut off, or too heavy to hold. `poses` are the nearest, best first."""
    router, start = task.router, task.start
    ends, gap = [start], 0.5 * router.clearance(start)
    for pose in poses[np.r_[:_GOALS_TRIED, _GOALS_TRIED : len(poses) : 64]]:  # go straight, while all is well
        line = router.line(start, pose)
        for q, lacking in zip(line, router.shortfall(line), strict=True):
            if lacking.max() > 0 or router.clearance(q) <= gap:
                break
            ends.append(q)
    distances = np.linalg.norm(task.arm.tool_position(np.array(ends)) - target, axis=1)
    nearer = (errors >= _EXACT) & (errors < min(errors[0] + _EXACT, distances.min() - _EXACT))
    straight = [start, ends[int(np.floor(distances / _EXACT).argmin())]]
    return router.route(start, _usable(router, poses[nearer]), attempts=400) or straight


def _usable(router: RrtConnect, poses: Array) -> list[Array]:
    """Return the first few poses that can be held and touch nothing, those with room to spare first."""
    found: list[tuple[bool, Array]] = []
    for pose in poses[(router.shortfall(poses) <= 0).all(axis=1)]:
        if (gap := router.clearance(pose)) > 0:
            found.append((gap < router.margin / 2, pose))
        if sum(not tight for tight, _ in found) == _GOALS_TRIED:
            break
    return [pose for _, pose in sorted(found, key=lambda entry: entry[0])][:_GOALS_TRIED]


def _why_not(task: GuidedTask, pose: Array, error: float) -> str:
    arm, router = task.arm, task.router
    line = router.line(task.start, pose)
    lacking = router.shortfall(line)
    far = f"The target is out of reach, by {1000 * error:.1f} mm. " * bool(error >= _EXACT)
    if router.clearance(pose) <= 0 or lacking.max() <= 0:
        return f"{far or 'The arm cannot get to the target without a collision. '}The arm goes as near as it can."
    knot = len(line) - 1 if lacking[-1].max() > 0 else lacking.max(axis=1).argmax()
    joint = lacking[knot].argmax()
    needed, limit = abs(arm.holding_torque(line[knot])[joint]), arm.limits.torque[joint]
    place = "the target" if knot == len(line) - 1 else "the way to the target"
    lack = f"{needed - limit:.4g} N m short" if needed > limit else "too little to spare"
    return (
        f"{far}Holding {place} takes {needed:.4g} N m at joint {arm.joints[joint]!r}, which has {limit:.4g}: {lack}. "
        "The arm goes as far as it can hold. To pass through such a pose, track a trajectory (`track`, `swingup`)."
    )
