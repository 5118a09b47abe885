"""Move the tool to a point, and optionally an orientation, and hold it there."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.planning.arguments import require_near, rotation_matrix
from armloop.planning.goals import EXACT, GOALS_TRIED, ROUNDS, Candidates, angle_between, candidates, usable
from armloop.planning.ik import InverseKinematics, close_loops
from armloop.planning.timing import least_times, minimum_jerk
from armloop.planning.validation import torque_shortfall
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import ReachOptions

TURN_TOLERANCE = 0.03  # rad that count as reached: 5 mm at the end of a 0.17 m hand
HELD_SECONDS = 0.2  # the tool must stay this long at the end, so that swinging through does not count

_MOVING_SHARE = 0.55  # of the duration; the rest is for settling. Chosen by trial


class Reach(GuidedTask):
    """See `ReachOptions`. Where the target cannot be reached, the arm goes as near as it can.

    Attributes:
        target: m, (3,).
    """

    goal: Array

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(ReachOptions, options, "task")
        super().__init__(arm, dt, given.tolerance)
        self.may_touch = given.may_touch
        self.start, self.oriented = self.pose("start", given.start), given.orientation is not None
        self.rotation = None if given.orientation is None else rotation_matrix("task.orientation", given.orientation)
        self.target = easy_target(self, arm.home) if given.target is None else np.array(given.target)
        require_near(arm, "task.target", self.target)
        solver = InverseKinematics(arm, self.envelope, self.oriented)
        waypoints = approach(self, solver, self.start, solver.goal(self.target, self.rotation))
        durations = least_times(self.arm, self.envelope, waypoints)
        self.duration = given.duration or max(3.0, float(np.ceil(10 * durations.sum()) / 10 + 1.2))
        durations *= max(1.0, min(_MOVING_SHARE * self.duration, 3.0) / durations.sum())
        self.goal, self.markers = waypoints[-1], self.target[None]
        self.guide(minimum_jerk(waypoints, durations, self.times), np.clip(4 * self.times / durations.sum() - 3, 0, 1))

    def pose_near(self, pose: Array) -> Array:
        """Return the pose for this target that is nearest to `pose`; or `goal`, if that one will not do."""
        solver = InverseKinematics(self.arm, self.envelope, self.oriented)
        (near,), (error,) = solver.solve(solver.goal(self.target, self.rotation), pose[None], ROUNDS[-1][1])
        return near if error < EXACT and self.checker.clearance(near) > 0 else self.goal

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_m` is the distance at the end, and `held_m` the largest in the last moments."""
        ending = history.q[history.time >= history.time[-1] - min(HELD_SECONDS, self.duration / 10)]
        distances = np.linalg.norm(self.arm.tool_position(ending) - self.target, axis=1)
        metrics = {"error_m": float(distances[-1]), "held_m": float(distances.max()), "target": self.target.tolist()}
        metrics |= super().metrics(history)
        metrics["reached"] = not metrics["collisions"] and bool(distances.max() <= self.tolerance)
        if self.rotation is not None:
            metrics["error_rad"] = float(angle_between(self.rotation, self.arm.tool_rotation(ending[-1])))
            metrics["reached"] &= metrics["error_rad"] <= TURN_TOLERANCE
        return metrics


def easy_target(task: GuidedTask, start: Array, seed: int = 1) -> Array:
    """Return a point about a third of the arm's length from where `start` puts the tool, with an open way there."""
    arm, random = task.arm, np.random.default_rng(seed)
    shares = random.uniform(0.02, 0.4, (200, 1)) * (arm.limits.torque > 0)
    poses = close_loops(arm, start + shares * (task.envelope.sample(random, 200) - start))
    points = arm.tool_position(poses)
    distances = np.linalg.norm(points - arm.tool_position(start), axis=1)
    for index in np.argsort(np.abs(distances - arm.size / 3)):
        if task.rrt.is_free(start, poses[index], 0.9 * task.checker.clearance(start)):
            return points[index].round(4)
    return arm.tool_position(start)


def approach(task: GuidedTask, solver: InverseKinematics, start: Array, goal: Array) -> list[Array]:
    """Return the waypoints of a path from `start` to `goal`, or else to as near it as the arm can get."""
    for found in candidates(solver, start, goal):
        if waypoints := task.rrt.path(start, usable(task.checker, found.exact), found.attempts):
            return waypoints
    task.shortfall, instead = _why_not(task, task.rrt.segment(start, found.poses[0]), found.errors[0])
    log.warning("%s %s", task.shortfall, instead)
    return _as_near_as_possible(task, start, goal[:3], found)


def _as_near_as_possible(task: GuidedTask, start: Array, target: Array, found: Candidates) -> list[Array]:
    """The target is too far, inside something, cut off, or too heavy to hold."""
    checker, poses, errors = task.checker, found.poses, found.errors
    ends, clearance = [start], 0.5 * checker.clearance(start)
    for pose in poses[np.r_[:GOALS_TRIED, GOALS_TRIED : len(poses) : 64]]:  # go straight, while all is well
        line = task.rrt.segment(start, pose)
        for q, lacking in zip(line, torque_shortfall(task.arm, line), strict=True):
            if lacking.max() > 0 or checker.clearance(q) <= clearance:
                break
            ends.append(q)
    distances = np.linalg.norm(task.arm.tool_position(np.array(ends)) - target, axis=1)
    nearer = (errors >= EXACT) & (errors < min(errors[0] + EXACT, distances.min() - EXACT))
    straight = [start, ends[int(np.floor(distances / EXACT).argmin())]]
    return task.rrt.path(start, usable(checker, poses[nearer]), attempts=400) or straight


def _why_not(task: GuidedTask, line: Array, error: float) -> tuple[str, str]:
    """Return what is wrong with the best pose found, or with the straight way to it: `line` (count, n).

    The second sentence says what the arm does instead.
    """
    arm, lacking = task.arm, torque_shortfall(task.arm, line)
    far = f"The target is out of reach, by {1000 * error:.1f} mm." * bool(error >= EXACT)
    if task.checker.clearance(line[-1]) <= 0 or lacking.max() <= 0:
        return far or "The arm cannot get to the target without a collision.", "The arm goes as near as it can."
    knot = len(line) - 1 if lacking[-1].max() > 0 else lacking.max(axis=1).argmax()
    joint = lacking[knot].argmax()
    needed, limit = abs(arm.holding_torque(line[knot])[joint]), arm.limits.torque[joint]
    place = "the target" if knot == len(line) - 1 else "the way to the target"
    lack = f"{needed - limit:.4g} N m short" if needed > limit else "too little to spare"
    heavy = f"Holding {place} takes {needed:.4g} N m at joint {arm.joints[joint]!r}, which has {limit:.4g}: {lack}."
    return (
        f"{far} {heavy}".lstrip(),
        "The arm goes as far as it can hold. To pass through such a pose, track a trajectory (`track`, `swingup`).",
    )
