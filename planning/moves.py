"""The motions behind a script's `move_joints`, `move_to` and `move_line`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked, resampled
from armloop.common.errors import InputError
from armloop.dynamics.arguments import numbers, rotation_matrix, time_step
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.planning import timing
from armloop.planning.arguments import joint_positions, require_arm, require_near, speed_share, tilt_bound
from armloop.planning.collision import CollisionChecker
from armloop.planning.curves import Curve
from armloop.planning.goals import EXACT, ROUNDS, Candidates, ToolGoal, usable
from armloop.planning.lines import StraightLines
from armloop.planning.pacing import CREEPING, Pace, Pacer
from armloop.planning.rrt import RrtConnect
from armloop.planning.tilt import TiltLimit
from armloop.planning.trajectory import PLANNING_STEP, Trajectory
from armloop.planning.validation import (
    PASSIVE_TOLERANCE,
    is_rest,
    require_feasible,
    require_not_sunk,
    require_passive_joints_still,
    torque_shortfall,
)

_MARGIN = 0.001  # rad kept inside the envelope, at whose very edge the safety layer allows no speed at all
_RESOLUTION = 0.01  # rad between poses checked for collisions: the tool moves by half of the checker's margin
_SHORTEST_LINE = 0.4  # s; on a quicker one, a light arm at full speed strays by over 2 mm
_SHORTEST_STOP = 0.2  # s in which a moving arm brakes if there is room, so that a slow one does so without a jolt
_LONGEST_OVERLAP = 1.0  # s; longer braking would carry the arm far along a motion that is no longer wanted
_SAME_CONFIGURATION = 1.0  # rad; flipping a shoulder, elbow or wrist usually takes more
# A script's moves are often small, and a wide margin from the limits would send them to a distant configuration.
_ROUNDS = ((ROUNDS[0][0], *ROUNDS[1][1:]), *ROUNDS[1:])

Path = list[Array]


class MovePlanner:
    """Plans moves of one arm, for the control period `dt` (s). The same arguments give the same bits.

    Each move begins in the state `x = [q, v]` (2n,), takes over smoothly from any motion in it, and ends at rest.
    The start may lie on something, or slightly outside the limits. `speed` is a share of the limits, in (0, 1]; the
    default is gentle. An `orientation` is roll, pitch and yaw, or a quaternion (w, x, y, z), in the world frame.

    Attributes:
        top_speed: What no joint passes, whatever `speed` is; rad/s.

    Raises:
        InputError: The move cannot be done. None is planned that would end elsewhere.
        Fault: The model has the arm deep inside something, so the model or the calibration is wrong.
    """

    def __init__(self, arm: Arm, dt: float) -> None:
        require_arm(arm)
        self.arm, self.step, self.envelope = arm, max(time_step(dt), PLANNING_STEP), Envelope(arm, dt)
        self.checker = CollisionChecker(arm)
        self.top_speed: float | None = None
        self._powered, self._range = arm.limits.torque > 0, self.envelope.inset(_MARGIN)
        self._rrt = RrtConnect(arm, self.envelope, self.checker)
        self._pacer = Pacer(arm, self.envelope, self.checker, self.step)

    @cached_property
    def _lines(self) -> StraightLines:
        return StraightLines(self.arm, self.envelope)

    def prepare(self) -> None:
        """Load or compile now what moves to joints and poses need, so that the first is planned as fast as any."""
        home = self.arm.home
        self._rrt.prepare()
        for rotation in (None, self.arm.tool_rotation(home)):
            ToolGoal(self.arm, self.arm.tool_position(home), rotation).solve(home[None], self._range)
        with suppress(InputError):  # an arm that is too weak for this learns so when it is asked to move
            self._pacer.along([home, home + _MARGIN * self._powered], self._pace(None))

    def hold(self, q: ArrayLike) -> Trajectory:
        """Stand still at `q` (n,), or as near it as the safety layer allows."""
        pose = np.clip(numbers("q", q, self.arm.n), *self._range)
        return Trajectory.through(np.tile(pose, (3, 1)), self.step)

    def to_joints(self, x: ArrayLike, q: ArrayLike | Mapping[str, float], speed: float | None = None) -> Trajectory:
        """Go round the scene to `q`: positions in joint order, or by name, in which case the others stay.

        Only `robot.rest` may lie on something, and not on an obstacle. A joint sent to the very end of its range stops
        4 mrad short, or 6 with the servos of a bus.
        """
        x, pace = self._start(x), self._pace(speed)
        goal = self._joint_goal(x[: self.arm.n], joint_positions(self.arm, q, x[: self.arm.n]))

        def search(start: Array) -> Path:
            if path := self._rrt.path(start, [goal]):
                return path
            raise self._no_path(start, goal)

        return self._move(x, search, pace)

    def through(self, x: ArrayLike, path: ArrayLike, speed: float | None = None) -> Trajectory:
        """Go along the waypoints `path` (k, n), with their corners cut. Only at its ends may anything touch."""
        x, pace, poses = self._start(x), self._pace(speed), checked("The path", path, None, self.arm.n)

        def search(start: Array) -> Path:
            way = np.vstack([start, poses.clip(*self._range)])
            if (blocked := self.checker.tolerating(way[[0, -1]], self.envelope.unit).first_blocked(way)) >= 0:
                cause = self.checker.collision(way[blocked + 1], within=self.checker.margin) or "something touches"
                raise InputError(f"On the way, {cause}. The scene may have changed: try again.")
            return list(way)

        return self._move(x, search, pace)

    def to_pose(
        self,
        x: ArrayLike,
        position: ArrayLike,
        orientation: ArrayLike | None = None,
        speed: float | None = None,
        max_tilt: float | None = None,
    ) -> Trajectory:
        """Take the tool round the scene to `position` (m), in the nearest configuration that a path is found to.

        What points up in the tool at the start stays within `max_tilt` (rad) of that.
        """
        arm, x, pace, most = self.arm, self._start(x), self._pace(speed), tilt_bound(max_tilt)
        rotation = None if orientation is None else rotation_matrix("orientation", orientation)
        tilt = TiltLimit(arm, self.envelope, x[: arm.n], most) if most else None
        goal = ToolGoal(arm, self._position(position, "The position cannot be reached"), rotation, tilt)

        def search(start: Array) -> Path:
            for found in goal.candidates(self.envelope, start, _ROUNDS):
                distances = np.linalg.norm((found.exact - start) / self.envelope.unit, axis=1)
                near = distances <= distances.min(initial=np.inf) + _SAME_CONFIGURATION
                for poses in (found.exact[near], found.exact[~near]):  # a detour before a change of configuration
                    goals = usable(self.checker, poses)
                    if path := self._rrt.path(start, goals, found.attempts, tilt):
                        return path
            if found.errors[0] >= EXACT:
                raise self._out_of_reach(goal, found)
            nearest = (usable(self.checker, found.exact) or found.poses)[0]
            require_feasible(self.checker, nearest[None], "With the tool there")
            raise self._no_path(start, nearest, tilt)

        return self._move(x, search, pace, tilt)

    def line(
        self, x: ArrayLike, position: ArrayLike, orientation: ArrayLike | None = None, speed: float | None = None
    ) -> Trajectory:
        """Take the tool straight to `position` (m), turning it evenly. A moving arm first brakes, and goes from there.

        Without an `orientation` the tool keeps its own, as far as the arm's kinematics can. An arm with too few joints
        to keep all of it keeps the tilt, and lets the tool swing round with the base; one with fewer still keeps none.
        """
        x, pace = self._start(x), self._pace(speed)
        position = self._position(position, "The tool cannot go straight there")
        required = orientation is not None
        rotation = rotation_matrix("orientation", orientation) if required else self.arm.tool_rotation(x[: self.arm.n])
        braking = self._stop(x)
        spline = self._lines.path(braking[-1], position, rotation, required)
        # The ends may be near something that the line runs along, so only touching counts.
        checker = self.checker.tolerating([braking[-1]], self.envelope.unit, share=0.0)
        require_feasible(checker, self._resampled(spline(spline.x))[1:], "On the line")
        poses = self._pacer.over(Curve.of_spline(spline), replace(pace, shortest=_SHORTEST_LINE), exactly=True)
        return self._trajectory(x, np.vstack([braking[:-1], poses]))

    def _pace(self, speed: float | None) -> Pace:
        return self._pacer.pace(speed_share(speed), self.top_speed)

    def _move(self, x: Array, search: Callable[[Array], Path], pace: Pace, tilt: TiltLimit | None = None) -> Trajectory:
        """Return the motion along the path that `search` finds from where the arm can stop."""
        braking = self._stop(x)
        if tilt and tilt.of(braking).max() > tilt.planned:
            raise InputError("The tool would tilt by over max_tilt before it can stop. Let its present move end first.")
        path = search(braking[-1])
        poses = self._pacer.along(path, pace, tilt)
        if len(braking) > 1:
            # Braking for most of the time in which the new motion gathers speed fades about as fast as that grows.
            rates = np.abs(np.diff(poses, axis=0) / self.envelope.unit).max(axis=1)
            least, gathering = (len(braking) - 1) * self.step, (rates >= 0.9 * rates.max()).argmax() * self.step
            for overlap in sorted({max(least, min(0.8 * gathering, _LONGEST_OVERLAP)), least}, reverse=True):
                if (blended := self._overlapped(x, overlap, path, pace, tilt)) is not None:
                    return blended
        return self._trajectory(x, np.vstack([braking[:-1], poses]))

    def _overlapped(
        self, x: Array, overlap: float, path: Path, pace: Pace, tilt: TiltLimit | None
    ) -> Trajectory | None:
        """Return the sum of braking for `overlap` (s) and the motion along `path`, if that is clear and in limits."""
        arm, envelope, (q, v) = self.arm, self.envelope, x.reshape(2, -1)
        braking = timing.braking(envelope, q, v, overlap, self.step)
        poses = self._pacer.along([braking[-1], *path[1:]], pace, tilt)
        knots = np.arange(max(len(poses), len(braking)))
        poses = poses.take(knots, axis=0, mode="clip") + (braking - braking[-1]).take(knots, axis=0, mode="clip")
        motion = self._trajectory(x, poses)
        torque = arm.inverse_dynamics(motion.q, motion.v, motion.a)
        least, most = timing.usable_torque(arm, arm.holding_torque(motion.q), motion.v)
        within = (
            (motion.q >= np.minimum(envelope.low, q) - 1e-9)
            & (motion.q <= np.maximum(envelope.high, q) + 1e-9)
            & (np.abs(motion.v) <= np.maximum(pace.share * pace.speed, np.abs(v)) + 1e-9)
            & (np.abs(motion.v) <= np.maximum(envelope.approach_speed(motion.q, motion.v, 0.95), CREEPING))
            & (np.abs(motion.a) <= (1 + 1e-6) * envelope.acceleration)
            & (torque >= least)
            & (torque <= most)
        )
        if not within[:, self._powered].all() or (tilt and tilt.of(poses).max() > tilt.bound):
            return None
        checker = self.checker.tolerating([q, path[1], path[-1]], envelope.unit)
        return motion if checker.first_blocked(poses, checker.margin / 10) < 0 else None

    def _stop(self, x: Array) -> Array:
        """Return the poses (knots, n) that bring the arm to rest: at half of its braking, or else at all of it."""
        envelope, (q, v) = self.envelope, x.reshape(2, -1)
        if not v.any():
            return q[None]
        least, usual = (np.abs(v) / [envelope.braking, envelope.acceleration])[:, self._powered].max(axis=1)
        checker = self.checker.tolerating([q], envelope.unit, share=0.0)
        for duration in (max(2 * least, usual, _SHORTEST_STOP), least):
            poses = timing.braking(envelope, q, v, duration, self.step)
            if checker.first_blocked(poses) < 0:
                return poses
        raise InputError("The arm is too fast to stop clear of the scene from here. Let its present move end first.")

    def _trajectory(self, x: Array, poses: Array) -> Trajectory:
        poses = self.arm.kinematics.close_loops(poses)
        motion = Trajectory.through(np.vstack([poses, poses[-1], poses[-1]]), self.step)  # the last two stand still
        motion.states[0] = x
        require_passive_joints_still(self.arm, self.envelope, motion)
        return motion

    def _resampled(self, poses: Array) -> Array:
        """Return evenly spaced poses along `poses` (count, n), to check for collisions."""
        strides = np.abs(np.diff(poses, axis=0, prepend=poses[:1]) / self.envelope.unit).max(axis=1)
        way = np.cumsum(strides)
        places = np.linspace(0, way[-1], 2 + int(way[-1] / _RESOLUTION))
        return resampled(places, way, poses)

    def _start(self, x: ArrayLike) -> Array:
        state = numbers("The arm's state", x, 2 * self.arm.n)
        require_not_sunk(self.checker, state[: self.arm.n], "where the arm is now")
        return state

    def _position(self, position: ArrayLike, refusal: str) -> Array:
        point = numbers("position", position, 3)
        require_near(self.arm, refusal, point)
        return point

    def _joint_goal(self, start: Array, asked: Array) -> Array:
        """Return the pose `asked` for, inside the envelope. Refuses one in which the arm cannot stay."""
        arm, envelope = self.arm, self.envelope
        goal = np.where(self._powered, np.clip(asked, *self._range), start)
        (goal,) = arm.kinematics.close_loops(goal[None])
        away = np.minimum(np.abs(asked - goal), np.abs(asked - start)) > PASSIVE_TOLERANCE * envelope.unit
        for j in np.flatnonzero(away & ~self._powered):
            raise InputError(f"Joint {arm.joints[j]!r} has no motor to take it to {asked[j]:g}. Name only the others.")
        if is_rest(arm, asked) and not self.checker.collision(goal, obstacles_only=True):
            require_not_sunk(self.checker, goal, "where the arm is to go")
        else:
            require_feasible(self.checker, goal[None], "At q")
        return goal

    def _no_path(self, start: Array, goal: Array, tilt: TiltLimit | None = None) -> InputError:
        line = self._resampled(np.array([start, goal]))
        cause = "tilts the tool too far" if tilt and tilt.of(line).max() > tilt.planned else "is blocked"
        if (torque_shortfall(self.arm, line) > 0).any():
            cause = "takes more torque than the motors have"
        return InputError(
            f"No path was found, although the goal itself is fine: the straight way {cause}, and the search for a way "
            "round ran out of time. Move to a pose in between first."
        )

    def _out_of_reach(self, goal: ToolGoal, found: Candidates) -> InputError:
        place = f"({', '.join(f'{value:.4g}' for value in goal.position)}) m"
        if cause := goal.only_at_a_limit(found):
            return InputError(f"{place} {cause}. Choose a goal a little nearer.")
        if goal.rotation is not None:
            return InputError(
                f"{place} cannot be reached with this orientation. Choose another, or leave it out to try any."
            )
        if goal.tilt:
            return InputError(f"{place} was not reached within max_tilt. Raise that, or choose a nearer point.")
        distance = np.linalg.norm(self.arm.tool_position(found.poses[0]) - goal.position)
        return InputError(
            f"{place} cannot be reached: the tool gets no nearer than {1000 * distance:.1f} mm. "
            "Choose a point in reach."
        )
