"""Follow a path in time: a figure eight, or waypoints from a CSV file."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array, resampled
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
_SMALL_EIGHT = 5.0  # times the tolerance: an eight that is too quick at this size is slowed rather than shrunk
_LEAST_TRAVEL = 1e-6  # m
_SLOWEST = 50.0  # times as long as usual that a pace of our own choice may take
_TOP_SPEED, _MOST_SLOWING = (
    0.95,
    1.2,
)  # of the speed limit; a timed path that passes it by less than the second is slowed
_PEAK = 5.0  # times the tolerance that no error may pass: the mean over a long path would hide a missed stretch
_GRIPS, _JAMMED = 0.3, 0.1  # of its stroke that a gripper is to travel, and of that below which it did not follow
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
        self._joints: Array | None = None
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
        directions, singular_values, _ = np.linalg.svd(self._solver.jacobian(self.start))
        spanned = directions[:, np.flatnonzero(singular_values > 1e-6 * singular_values[0])]
        plane = np.eye(3)[1:] if spanned.shape[1] == 3 else directions.T[:2]
        centre, period = self.arm.tool_position(self.start), given.period
        may_slow = not (given.duration or "period" in given.model_fields_set)
        sizes = [given.size] if given.size else list(_EIGHT_SIZE * self.arm.size * 0.7 ** np.arange(12))
        while True:
            self.path = centre + sizes[0] * self._figure(period, given.duration) @ plane
            poses = self._follow(self.path, self.start)
            reached, violation, overspeed = (
                self.arm.tool_position(poses),
                self._violation(poses),
                self._overspeed(poses, 0.5),
            )
            fits = not violation and (given.size or spanned.shape[1] < 3 or np.abs(reached - self.path).max() < 1e-4)
            is_small = given.size or sizes[0] < _SMALL_EIGHT * self.tolerance
            if fits and is_small and may_slow and 1 < overspeed < _SLOWEST * given.period / period:
                period *= 1.1 * overspeed
            elif (fits and overspeed <= 1) or len(sizes) == 1:
                break
            else:
                del sizes[0]
        if violation:
            raise InputError(f"The figure eight {violation}. Give a smaller task.size, or another task.start.")
        if not given.size:  # an arm with few joints draws the nearest curve that it can
            self.path = reached
        travel = float(np.sqrt(np.mean(np.sum((self.path - centre) ** 2, axis=1))))
        if travel < _LEAST_TRAVEL:
            raise InputError("The tool hardly moves in the figure eight. Check `arm.tool` and the task's options.")
        self.tolerance = given.tolerance or min(self.tolerance, travel / 2)  # or standing still would do
        return poses

    def _figure(self, period: float, duration: float | None) -> Array:
        """Set `duration`, and return a figure eight of half-width 1, (steps + 1, 2)."""
        self.duration = duration or period + _EASING + _SETTLING
        easing, settling = min(_EASING, self.duration / 3), min(_SETTLING, self.duration / 6)
        ramp = np.clip(np.minimum(self.times, self.duration - settling - self.times) / easing, 0, 1)
        phase = np.cumsum(ramp**2 * (3 - 2 * ramp)) * self.step * 2 * np.pi / period
        return np.column_stack([np.sin(phase), np.sin(2 * phase) / 2])

    def _overspeed(self, poses: Array, share: float) -> float:
        """Return by what factor a motion is too quick for the motors, or for this `share` of the speeds allowed."""
        arm, envelope, powered = self.arm, self.envelope, self.arm.limits.torque > 0
        speeds = np.gradient(poses, self.step, axis=0)
        torques = arm.inverse_dynamics(poses, speeds, np.gradient(speeds, self.step, axis=0))
        room = np.minimum(poses - envelope.low, envelope.high - poses)
        fastest = share * np.minimum(envelope.speed, np.sqrt(2 * envelope.braking * np.maximum(room, 1e-4)))
        holding = arm.holding_torque(poses)
        spare = np.maximum(0.9 * arm.limits.torque - np.sign(torques - holding) * holding, 1e-9)
        return float(np.maximum(np.abs(speeds) / fastest, np.sqrt(np.abs(torques - holding) / spare))[:, powered].max())

    def _through(self, waypoints: Waypoints, duration: float | None) -> Array:
        first, self.oriented = waypoints.values[0], waypoints.oriented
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
        poses = self._lasting(waypoints, span, duration, lead_in[-1])
        if violation := self._violation(poses):
            raise InputError(f"{waypoints.source}: the path {violation}. Move the waypoints.")
        if not duration and waypoints.timed and 1 < (factor := self._usage(poses).max() / _TOP_SPEED) < _MOST_SLOWING:
            log.info("The path runs at the speed limit, so it takes %.0f%% longer here.", 100 * (factor - 1))
            poses = self._lasting(waypoints, span * factor, None, lead_in[-1])
        usual, before = span, np.inf
        # Slowing mends no jump of the elbow, and no load that is too heavy to hold.
        while not (duration or waypoints.timed) and 1 < (overspeed := self._overspeed(poses, 0.7)) < 0.9 * before:
            span, before = min(1.1 * overspeed * span, _SLOWEST * usual), overspeed
            poses = self._lasting(waypoints, span, None, lead_in[-1]) if overspeed < _SLOWEST else poses
        if (usage := self._usage(poses)).max() > 1:
            knot, joint = np.unravel_index(usage.argmax(), usage.shape)
            raise InputError(
                f"{waypoints.source}: the path takes {self.arm.joints[joint]!r} to {usage.max():.3g} times its speed "
                f"limit at {self.times[knot] - self.begins:.2f} s. Slow it."
            )
        if self.closures is not None and not self.arm.gripper:
            log.warning("%s has a gripper's column, but the arm has no `gripper`, so it is ignored.", waypoints.source)
        if there:
            return poses
        log.info("The arm moves to the first waypoint, and the path begins at %.2f s.", self.begins)
        return poses + way_in.take(range(len(poses)), axis=0, mode="clip") - lead_in[-1]

    def _lasting(self, waypoints: Waypoints, span: float, duration: float | None, first: Array) -> Array:
        """Set `duration` and what is wanted at each knot, for a path that takes `span` (s). Returns its poses."""
        self.duration = duration or round(self.begins + span + _SETTLING, 6)
        wanted = waypoints.at(self.times - self.begins, span)
        self.closures = waypoints.closures_at(self.times - self.begins, span)
        if waypoints.in_joints:
            self._joints, self.path = wanted, self.arm.tool_position(wanted)
            return wanted
        self.path, self.rotations = wanted[:, :3], _rotations(wanted) if self.oriented else None
        poses = self._follow(self._solver.goal(self.path, self.rotations), first)
        if np.linalg.norm(self.arm.tool_position(poses) - self.path, axis=1).max() > self.tolerance:
            poses = _smoothed(_smoothed(_smoothed(poses)))  # at the edge of its reach, an exact arm would snap straight
        return poses

    def _usage(self, poses: Array) -> Array:
        """Return the share of its speed limit that each joint uses, (steps, n)."""
        return np.asarray(np.abs(np.diff(poses, axis=0)) / self.step / self.envelope.speed)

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

    def _violation(self, poses: Array) -> str | None:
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
        wanted = resampled(history.time[counted], self.times, self.path)
        distances = np.linalg.norm(self.arm.tool_position(history.q[counted]) - wanted, axis=1)
        metrics: dict[str, Any] = {
            "error_m": float(np.sqrt(np.mean(distances**2))),
            "max_error_m": float(distances.max()),
        }
        metrics |= super().metrics(history)
        whole = history.time[-1] + self.dt >= self.duration - min(_SETTLING, self.duration / 6)  # a script may stop it
        reached = bool(whole) and not metrics["collisions"] and self._within(distances, self.tolerance)
        if self.rotations is not None or self._joints is not None:
            angles, tolerance = self._angles(history.time[counted], history.q[counted])
            metrics |= {"error_rad": float(np.sqrt(np.mean(angles**2))), "max_error_rad": float(angles.max())}
            reached &= self._within(angles, tolerance)
        if self.closures is not None and history.grip.size and (asked := np.ptp(self.closures)) > _GRIPS:
            metrics["gripper_moved"] = bool(np.ptp(history.grip[counted]) > _JAMMED * asked)
            reached &= metrics["gripper_moved"]
        return metrics | {"reached": reached}

    def _angles(self, times: Array, q: Array) -> tuple[Array, float]:
        """Return how far the tool is turned from its path, or else the worst joint is; and the tolerance, rad."""
        if self.rotations is not None:
            from scipy.spatial.transform import Rotation, Slerp

            turned = Slerp(self.times, Rotation.from_matrix(self.rotations))(times.clip(0, self.times[-1]))
            return angle_between(turned.as_matrix(), self.arm.tool_rotation(q)), TURN_TOLERANCE
        assert self._joints is not None
        wanted = resampled(times, self.times, self._joints)
        return np.abs((q - wanted) / self.arm.unit).max(axis=1), TURN_TOLERANCE * max(1.0, self.tolerance / 0.005)

    def _within(self, errors: Array, tolerance: float) -> bool:
        peak = 1.0 if self.shortfall else _PEAK  # what is known to be out of reach has no allowance
        return bool(np.sqrt(np.mean(errors**2)) <= tolerance and errors.max() <= peak * tolerance)


def _smoothed(poses: Array) -> Array:
    """Return the mean of each pose and the five on either side."""
    sums = np.cumsum(np.pad(poses - poses[0], ((6, 5), (0, 0)), "edge"), axis=0)
    return poses[0] + (sums[11:] - sums[:-11]) / 11


def _rotations(poses: Array) -> Array:
    """Return the matrices (..., 3, 3) of the quaternions in the tool's `poses` (..., 7)."""
    from scipy.spatial.transform import Rotation

    return np.asarray(Rotation.from_quat(poses[..., 3:], scalar_first=True).as_matrix())
