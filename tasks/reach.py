"""Move the tool to a point, and optionally an orientation, and hold it there."""

import math
from functools import partial
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arguments import rotation_matrix
from armloop.dynamics.arm import Arm
from armloop.planning.arguments import require_near
from armloop.planning.goals import EXACT, GOALS_TRIED, ROUNDS, Candidates, ToolGoal, angle_between, usable
from armloop.planning.pacing import Pacer
from armloop.planning.tilt import TiltLimit, tilt_excess
from armloop.planning.validation import require_feasible, require_strength, torque_shortfall
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import ReachOptions

TURN_TOLERANCE = 0.03  # rad that count as reached: 5 mm at the end of a 0.17 m hand
HELD_SECONDS, _HELD_SHARE = 0.2, 0.1  # the tool must stay for the shorter at the end: swinging through does not count

_MOVING_SHARE, _LONGEST_DAWDLE = 0.55, 3.0  # of the duration, and s, that a short way is drawn out to; chosen by trial
_SETTLING, _LEAST_SETTLING = 1.2, 0.05  # s for the error in tracking to die away: by default, and when time is short
_LEAST_WAY = 0.01  # m to a default target: no default tolerance is wider
_RAN_OUT = "The target itself is fine, but the straight way is blocked, and the search for another ran out of time."
_INSTEAD = "The arm goes as near as it can."


class Reach(GuidedTask):
    """See `ReachOptions`. Where the target cannot be reached, the arm goes as near as it can.

    Attributes:
        target: m, (3,).
    """

    goal: Array

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(ReachOptions, options, "task")
        super().__init__(arm, dt, given.tolerance)
        self.may_touch, self.start = given.may_touch, self.pose("start", given.start)
        self._tilt = TiltLimit(arm, self.envelope, self.start, given.max_tilt) if given.max_tilt else None
        self._joints: Array | None = None
        if given.goal is None:
            orientation = given.orientation
            self.rotation = None if orientation is None else rotation_matrix("task.orientation", orientation)
            self.target = easy_target(self, arm.home) if given.target is None else np.array(given.target)
            require_near(arm, "task.target", self.target)
            waypoints = approach(self, self.start, ToolGoal(arm, self.target, self.rotation, self._tilt))
        else:
            self._joints = joints = arm.kinematics.close_loops(self.pose("goal", given.goal)[None])[0]
            self.target, self.rotation = arm.tool_position(joints), arm.tool_rotation(joints)
            self.options = given.model_copy(update={"goal": None})  # training varies the target in its place
            waypoints = self._to_joints(joints)
        self.goal, self.markers, self.oriented = waypoints[-1], self.target[None], self.rotation is not None
        poses, knots = self._timed(waypoints), np.arange(self.steps + 1)
        self.guide(poses.take(knots, axis=0, mode="clip"), np.clip(4 * knots / (len(poses) - 1) - 3, 0, 1))
        if self._tilt:
            self.add_constraint(
                partial(tilt_excess, arm.mechanism), tilt_axis=self._tilt.axis, max_tilt=self._tilt.bound
            )

    def _to_joints(self, asked: Array) -> list[Array]:
        """Return the waypoints of a path to a pose, or to the nearest that the safety layer allows."""
        goal = np.clip(asked, *self.envelope.inset(ROUNDS[-1][1]))
        require_feasible(self.checker, goal[None], "At `task.goal`")
        if self._tilt:
            self._tilt.admit(self.arm.tool_rotation(goal))
        if waypoints := self.rrt.path(self.start, [goal], constraint=self._tilt):
            return waypoints
        raise InputError(f"{_why_not(self, self.rrt.segment(self.start, goal), None, True)[0]} Change task.goal.")

    def _timed(self, waypoints: list[Array]) -> Array:
        """Set `duration`, and return the poses (knots, n) up to the arrival."""
        given, pacer = self.options, Pacer(self.arm, self.envelope, self.checker, self.step)
        poses = pacer.along(waypoints, pacer.pace(given.speed), self._tilt)
        usual = (len(poses) - 1) * self.step
        self.duration = given.duration or max(math.ceil(10 * (usual + _SETTLING)) / 10, 0.0 if given.speed else 3.0)
        if not given.speed:
            wanted = max(usual, min(_MOVING_SHARE * self.duration, _LONGEST_DAWDLE))
            moving = min(wanted, max(self.duration - _SETTLING, _MOVING_SHARE * self.duration))
            poses = poses if moving == usual else pacer.lasting(waypoints, moving, self._tilt)
        self.keeps_pace = bool(given.speed) or (len(poses) - 1) * self.step < usual
        arrival = (len(poses) - 1) * self.step + _LEAST_SETTLING
        least = math.ceil(100 * min(arrival + HELD_SECONDS, arrival / (1 - _HELD_SHARE))) / 100
        if self.duration < least and np.ptp(poses, axis=0).any():
            pace = f"at task.speed {given.speed:g}" if given.speed else "at its limits"
            self.refusal = f"task.duration is {self.duration:g} s, and the arm needs {least:g} s {pace}. Allow more."
        return poses

    def allow(self, seconds: float) -> None:
        """Last at least so long, unless `duration` was given: for a controller whose motion has a pace of its own."""
        if not self.options.duration and seconds > self.duration:
            assert self.reference is not None
            self.duration = seconds
            knots = np.arange(self.steps + 1).clip(max=len(self.reference) - 1)
            self.reference, self._weight = self.reference[knots], self._weight[knots]

    def pose_near(self, pose: Array) -> Array:
        """Return the pose for this target that is nearest to `pose`; or `goal`, if that one will not do."""
        goal = ToolGoal(self.arm, self.target, self.rotation)
        (near,), (error,) = goal.solve(pose[None], self.envelope.inset(ROUNDS[-1][1]))
        return near if self._joints is None and error < EXACT and self.checker.clearance(near) > 0 else self.goal

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_m` is the distance at the end, and `held_m` the largest in the last moments."""
        distances = np.linalg.norm(self.arm.tool_position(history.q) - self.target, axis=1)
        ending = history.last(min(HELD_SECONDS, _HELD_SHARE * self.duration))
        held = distances[ending].max()
        metrics = {"error_m": float(distances[-1]), "held_m": float(held), "target": self.target.tolist()}
        metrics |= {"arrival_s": history.arrival(distances, self.tolerance)} | super().metrics(history)
        metrics["reached"] = not metrics["collisions"] and bool(held <= self.tolerance)
        if self.rotation is not None:
            q = history.q[ending]
            turns = angle_between(self.rotation, self.arm.tool_rotation(q))
            if self._joints is not None:
                turns = np.maximum(turns, np.abs((q - self._joints) / self.envelope.unit).max(axis=1))
            metrics["error_rad"] = float(turns[-1])
            metrics["reached"] &= bool(turns.max() <= TURN_TOLERANCE)
        if self._tilt:
            metrics["tilt_rad"] = float(self._tilt.of(history.q).max())
            metrics["reached"] &= metrics["tilt_rad"] <= self._tilt.most
            if "violations" in metrics:  # the solver's constraint is tighter, and no angle
                metrics["violations"]["max_tilt"] = max(metrics["tilt_rad"] - self._tilt.most, 0.0)
        return metrics


def easy_target(task: GuidedTask, start: Array, seed: int = 1) -> Array:
    """Return a point about a third of the arm's length from where `start` puts the tool, with an open way there."""
    arm, random = task.arm, np.random.default_rng(seed)
    shares = random.uniform(0.02, 0.4, (200, 1)) * (arm.limits.torque > 0)
    poses = arm.kinematics.close_loops(start + shares * (task.envelope.sample(random, 200) - start))
    points = arm.tool_position(poses)
    distances = np.linalg.norm(points - arm.tool_position(start), axis=1)
    for index in np.argsort(np.abs(distances - arm.size / 3)):
        if distances[index] > _LEAST_WAY and task.rrt.is_free(start, poses[index], 0.9 * task.checker.clearance(start)):
            return points[index].round(4)
    require_strength(arm, start)
    raise InputError(  # a target where the tool is already would be reached by doing nothing
        f"No open way was found on which the tool moves more than {1000 * _LEAST_WAY:g} mm. "
        "Check `arm.tool` and `scene`, or give a target."
    )


def approach(task: GuidedTask, start: Array, goal: ToolGoal) -> list[Array]:
    """Return the waypoints of a path from `start` to `goal`, or else to as near it as the arm can get."""
    for found in goal.candidates(task.envelope, start):
        ends = usable(task.checker, found.exact)
        if waypoints := task.rrt.path(start, ends, found.attempts, goal.tilt):
            return waypoints
    far = None
    if found.errors[0] >= EXACT:
        cause = f"is out of reach{' within max_tilt' * bool(goal.tilt)}, by {1000 * found.errors[0]:.1f} mm"
        far = f"The target {goal.only_at_a_limit(found) or cause}."
    task.shortfall, instead = _why_not(task, task.rrt.segment(start, (ends or found.poses)[0]), far, bool(ends))
    log.warning("%s %s", task.shortfall, instead)
    return _as_near_as_possible(task, start, goal, found)


def _as_near_as_possible(task: GuidedTask, start: Array, goal: ToolGoal, found: Candidates) -> list[Array]:
    """The target is too far, inside something, cut off, or too heavy to hold."""
    checker, poses, errors, tilt = task.checker, found.poses, found.errors, goal.tilt
    ends, clearance = [start], 0.5 * checker.clearance(start)
    for pose in poses[np.r_[:GOALS_TRIED, GOALS_TRIED : len(poses) : 128]]:  # go straight, while all is well
        line = task.rrt.segment(start, pose)
        bad = torque_shortfall(task.arm, line).max(axis=1) > 0
        if tilt:
            bad |= tilt.of(line) > tilt.planned
        for q, is_bad in zip(line, bad, strict=True):
            if is_bad or checker.clearance(q) <= clearance:
                break
            ends.append(q)
    distances = np.linalg.norm(task.arm.tool_position(np.array(ends)) - goal.position, axis=1)
    nearer = (errors >= EXACT) & (errors < min(errors[0] + EXACT, distances.min() - EXACT))
    if tilt:
        nearer &= tilt.of(poses) < tilt.planned
    straight = [start, ends[int(np.floor(distances / EXACT).argmin())]]
    return task.rrt.path(start, usable(checker, poses[nearer]), 400, tilt) or straight


def _why_not(task: GuidedTask, line: Array, far: str | None, is_fine: bool) -> tuple[str, str]:
    """Return what is wrong with the best pose found, or with the straight way to it: `line` (count, n).

    That pose may be `far` from the target, or else it `is_fine` or not. The second sentence says what the arm does.
    """
    arm, lacking = task.arm, torque_shortfall(task.arm, line)
    if task.checker.clearance(line[-1]) <= 0 or lacking.max() <= 0:
        return far or (
            _RAN_OUT if is_fine else "No pose was found that is at the target without a collision."
        ), _INSTEAD
    knot = len(line) - 1 if lacking[-1].max() > 0 else lacking.max(axis=1).argmax()
    joint = lacking[knot].argmax()
    needed, limit = abs(arm.holding_torque(line[knot])[joint]), arm.limits.torque[joint]
    unit = "N" if arm.slides[joint] else "N m"
    place = "the target" if knot == len(line) - 1 else "the way to the target"
    lack = f"{needed - limit:.4g} {unit} short" if needed > limit else "too little to spare"
    heavy = f"Holding {place} takes {needed:.4g} {unit} at joint {arm.joints[joint]!r}, which has {limit:.4g}: {lack}."
    return (
        f"{far or ''} {heavy}".lstrip(),
        "The arm goes as far as it can hold. To pass through such a pose, track a trajectory (`track`, `swingup`).",
    )
