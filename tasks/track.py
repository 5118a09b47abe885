"""Follow a path in time: a figure eight, or waypoints from a CSV file."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.planning.arguments import require_small
from armloop.planning.goals import EXACT, ToolGoal, angle_between
from armloop.planning.pacing import Pacer
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import TrackOptions
from armloop.tasks.reach import TURN_TOLERANCE, approach
from armloop.tasks.waypoints import Waypoints

_EIGHT_SIZE = 0.15  # of the arm's length: the first size tried, which then shrinks until it fits
_EASING, _SETTLING = 1.0, 0.5  # s to gather and lose speed without a jolt, and for the error to die away at the end
_PAUSE = 0.2  # s at the first waypoint, for the error of the way there to die away
_KEEP_UP = 0.5  # of the way to a pose that falls short, that the next guess goes
_MARGIN = 0.02  # rad kept from the joints' limits, so that an error in tracking does not set off the safety layer


class Track(GuidedTask):
    """See `TrackOptions`.

    Attributes:
        path: Where the tool should be at each knot, m, (steps + 1, 3).
        rotations: How it should be turned there, (steps + 1, 3, 3); None if the waypoints do not say.
        begins: When the path starts, after any move to its first waypoint, s.
    """

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = validate(TrackOptions, options, "task")
        super().__init__(arm, dt, given.tolerance)
        require_small(arm, "task.size", given.size, _EIGHT_SIZE * arm.size)
        self.may_touch = given.may_touch
        self.start, self.begins = self.pose("start", given.start), 0.0
        self._solver = arm.kinematics.solver()
        self.rotations: Array | None = None
        poses = (
            self._through(Waypoints(given.waypoints, arm, given.log), given.duration)
            if given.waypoints
            else self._eight(given)
        )
        followed = self.times >= self.begins
        worst = np.linalg.norm(arm.tool_position(poses) - self.path, axis=1)[followed].max()
        turn = (
            0.0 if self.rotations is None else angle_between(self.rotations, arm.tool_rotation(poses))[followed].max()
        )
        if worst > self.tolerance or turn > TURN_TOLERANCE:
            turned = f" and {np.degrees(turn):.1f}°" * self.oriented
            self.shortfall = f"Part of the path is out of reach, by {1000 * worst:.1f} mm{turned}."
            log.warning("%s The arm goes as near as it can.", self.shortfall)
        self.markers = self.path[:: len(self.path) // 100 + 1]
        self.guide(poses, np.clip(4 * self.times / self.begins - 3, 0, 1) if self.begins else np.ones(len(poses)))

    def _eight(self, given: TrackOptions) -> Array:
        """Draw it round the tool, in the plane in which the tool moves most easily, as large as it fits."""
        self.duration = given.duration or given.period + _EASING + _SETTLING
        easing, settling = min(_EASING, self.duration / 3), min(_SETTLING, self.duration / 6)
        ramp = np.clip(np.minimum(self.times, self.duration - settling - self.times) / easing, 0, 1)
        phase = np.cumsum(ramp**2 * (3 - 2 * ramp)) * self.step * 2 * np.pi / given.period
        directions, singular_values, _ = np.linalg.svd(self._solver.jacobian(self.start))
        spanned = directions[:, np.flatnonzero(singular_values > 1e-6 * singular_values[0])]
        plane = np.eye(3)[1:] if spanned.shape[1] == 3 else directions.T[:2]
        shape = np.column_stack([np.sin(phase), np.sin(2 * phase) / 2]) @ plane
        for size in [given.size] if given.size else _EIGHT_SIZE * self.arm.size * 0.7 ** np.arange(12):
            self.path = self.arm.tool_position(self.start) + size * shape
            poses = self._follow(self.path, self.start)
            reached = self.arm.tool_position(poses)
            trouble = self._trouble(poses)
            if not trouble and (given.size or self._is_easy(poses, reached, spanned.shape[1])):
                break
        if trouble:
            raise InputError(f"The figure eight {trouble}. Give a smaller task.size, or another task.start.")
        if not given.size:  # an arm with few joints draws the nearest curve that it can
            self.path = reached
        return poses

    def _is_easy(self, poses: Array, reached: Array, freedom: int) -> bool:
        speeds = np.gradient(poses, self.step, axis=0)
        torques = self.arm.inverse_dynamics(poses, speeds, np.gradient(speeds, self.step, axis=0))
        limits, envelope = self.arm.limits, self.envelope
        room = np.minimum(poses - envelope.low, envelope.high - poses)
        fastest = 0.5 * np.minimum(envelope.speed, np.sqrt(2 * envelope.braking * np.maximum(room, 0)))
        within = (np.abs(torques) <= 0.9 * limits.torque) & (np.abs(speeds) <= fastest)
        exact = freedom < 3 or np.abs(reached - self.path).max() < 1e-4
        return bool(exact and within[:, limits.torque > 0].all())

    def _through(self, waypoints: Waypoints, duration: float | None) -> Array:
        first, self.oriented = waypoints.values[0], not waypoints.in_joints and waypoints.values.shape[1] > 3
        if self.oriented:
            self._solver = self.arm.kinematics.solver("pose")
        if waypoints.in_joints:
            lead_in = self.rrt.path(self.start, [first]) if self.checker.clearance(first) > 0 else None
            if lead_in is None:
                raise InputError(
                    f"{waypoints.source}: the arm cannot get to the first waypoint. Move it, or task.start."
                )
        else:
            lead_in = approach(
                self, self.start, ToolGoal(self.arm, first[:3], _rotations(first) if self.oriented else None)
            )
        there = np.abs(lead_in[-1] - self.start).max() < 1e-3
        pacer = Pacer(self.arm, self.envelope, self.checker, self.step)
        way_in = pacer.along(lead_in, pacer.pace(None))
        self.begins = 0.0 if there else (len(way_in) + round(_PAUSE / self.step)) * self.step
        span = waypoints.span(duration and duration - self.begins - _SETTLING * (not waypoints.timed))
        self.duration = duration or round(self.begins + span + _SETTLING, 6)
        wanted = waypoints.at(self.times - self.begins, span)
        self.closures = waypoints.closures_at(self.times - self.begins, span)
        if self.closures is not None and not self.arm.gripper:
            log.warning("%s has a gripper's column, but the arm has no `gripper`, so it is ignored.", waypoints.source)
        self.rotations = _rotations(wanted) if self.oriented else None
        self.path = self.arm.tool_position(wanted) if waypoints.in_joints else wanted[:, :3]
        poses = (
            wanted if waypoints.in_joints else self._follow(self._solver.goal(self.path, self.rotations), lead_in[-1])
        )
        if np.linalg.norm(self.arm.tool_position(poses) - self.path, axis=1).max() > self.tolerance:
            poses = _smoothed(_smoothed(_smoothed(poses)))  # at the edge of its reach, an exact arm would snap straight
        if trouble := self._trouble(poses):
            raise InputError(f"{waypoints.source}: the path {trouble}. Move the waypoints.")
        usage = np.abs(np.diff(poses, axis=0)).max(axis=0) / self.step / self.envelope.speed
        if usage.max() > 1:
            joint = self.arm.joints[usage.argmax()]
            raise InputError(
                f"{waypoints.source}: the path takes {joint!r} to {usage.max():.2g} times its speed limit. Slow it."
            )
        if there:
            return poses
        log.info("The arm moves to the first waypoint, and the path begins at %.2f s.", self.begins)
        return poses + way_in.take(range(len(poses)), axis=0, mode="clip") - lead_in[-1]

    def _follow(self, path: Array, pose: Array) -> Array:
        """Return poses along `path`, the solver's goals, that vary smoothly from `pose`."""
        poses, first, bounds = np.empty((len(path), self.arm.n)), 0, self.envelope.inset(_MARGIN)
        while first < len(path):  # all of a stretch is solved from one pose, so that laps repeat exactly
            away = (path[first : first + 20_000] - path[first]) / np.r_[[self.arm.size] * 3, [2.0] * 9][: path.shape[1]]
            ahead = np.linalg.norm(away, axis=1) > 0.25
            last = first + int(np.argmax([*ahead, True]))
            poses[first:last], errors = self._solver.solve(path[first:last], np.tile(pose, (last - first, 1)), bounds)
            # Beyond its reach the arm is stretched out, and from there its elbow could come back either way.
            first, pose = last, poses[last - 1] if errors[-1] < EXACT else pose + _KEEP_UP * (poses[last - 1] - pose)
        for _ in range(3):  # smooth over the seams and the solver's own unevenness, then put the tool back
            poses[1:] = self._solver.solve(path, _smoothed(poses), bounds)[0][1:]
        return poses

    def _trouble(self, poses: Array) -> str | None:
        """Return what is wrong with these poses, and when."""
        _, distinct = np.unique(np.round(poses / self.envelope.unit / 0.02), axis=0, return_index=True)
        outside = (poses < self.arm.limits.low) | (poses > self.arm.limits.high)
        for knot in np.sort(distinct):
            when = f"at {max(0.0, self.times[knot] - self.begins):.2f} s"
            if outside[knot].any():
                return f"takes joint {self.arm.joints[outside[knot].argmax()]!r} out of its range {when}"
            if self.checker.clearance(poses[knot]) <= 0:
                return f"runs the arm into the scene or itself {when}"
        return None

    def tool_goal(self) -> Array:
        return np.column_stack([self.times, self.path])

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_m` is the root-mean-square distance from the path, once that has begun."""
        counted = history.time >= min(self.begins, history.time[-1])
        wanted = np.column_stack([np.interp(history.time[counted], self.times, column) for column in self.path.T])
        distances = np.linalg.norm(self.arm.tool_position(history.q[counted]) - wanted, axis=1)
        metrics: dict[str, Any] = {
            "error_m": float(np.sqrt(np.mean(distances**2))),
            "max_error_m": float(distances.max()),
        }
        metrics |= super().metrics(history)
        judged = "max_error_m" if self.shortfall else "error_m"  # a mean would hide the part that is out of reach
        metrics["reached"] = not metrics["collisions"] and metrics[judged] <= self.tolerance
        if self.rotations is not None:
            knots = np.rint(history.time[counted] / self.step).astype(int).clip(max=self.steps)
            angles = angle_between(self.rotations[knots], self.arm.tool_rotation(history.q[counted]))
            metrics |= {"error_rad": float(np.sqrt(np.mean(angles**2))), "max_error_rad": float(angles.max())}
            metrics["reached"] &= metrics[judged.removesuffix("m") + "rad"] <= TURN_TOLERANCE
        return metrics


def _smoothed(poses: Array) -> Array:
    """Return the mean of each pose and the five on either side."""
    sums = np.cumsum(np.pad(poses - poses[0], ((6, 5), (0, 0)), "edge"), axis=0)
    return poses[0] + (sums[11:] - sums[:-11]) / 11


def _rotations(poses: Array) -> Array:
    """Return the matrices (..., 3, 3) of the quaternions in the tool's `poses` (..., 7)."""
    from scipy.spatial.transform import Rotation

    return np.asarray(Rotation.from_quat(poses[..., 3:], scalar_first=True).as_matrix())
