"""The motions behind a script's `move_joints`, `move_to` and `move_line`."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.dynamics.arm import Arm, Formula
from armloop.dynamics.limits import Envelope
from armloop.dynamics.loading.home import ROUNDING
from armloop.planning import timing
from armloop.planning.arguments import joint_positions, numbers, require_near, rotation_matrix, speed_share
from armloop.planning.collision import CollisionChecker
from armloop.planning.goals import EXACT, ROUNDS, candidates, usable
from armloop.planning.ik import InverseKinematics, close_loops
from armloop.planning.lines import StraightLines
from armloop.planning.rrt import RrtConnect
from armloop.planning.trajectory import PLANNING_STEP, Trajectory
from armloop.planning.validation import (
    PASSIVE_TOLERANCE,
    require_feasible,
    require_not_sunk,
    require_passive_joints_still,
    torque_shortfall,
)

GENTLE_SPEED, _GENTLE_TIME = 1.2, 0.4
"""By default no joint passes this speed (rad/s), and no segment is shorter (s): a person can follow it by eye."""

_MARGIN = 0.001  # rad kept inside the envelope, at whose very edge the safety layer allows no speed at all
_CREEPING = 1e-3  # rad/s; slower than this, a joint that starts at that edge counts as standing still
_RESOLUTION = 0.01  # rad between poses checked for collisions: the tool moves by half of the checker's margin
_SHORTEST_LINE = 0.4  # s; on a quicker one, a light arm at full speed strays by over 2 mm
_LONGEST = 3600.0  # s; bounds the memory that a tiny `speed` takes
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

    Raises:
        InputError: The move cannot be done. None is planned that would end elsewhere.
        Fault: The model has the arm deep inside something, so the model or the calibration is wrong.
    """

    def __init__(self, arm: Arm, dt: float) -> None:
        self.arm, self.step, self.envelope = arm, max(dt, PLANNING_STEP), Envelope(arm, dt)
        self.checker = CollisionChecker(arm)
        self._powered, self._gentle = arm.limits.torque > 0, GENTLE_SPEED * self.envelope.unit
        self._range, self._excess = self.envelope.inset(_MARGIN), Formula(arm.n, 2, self.envelope.excess)
        self.top_speed: float | None = None  # rad/s that no joint passes, whatever `speed` is
        self._solvers: dict[bool, InverseKinematics] = {}

    @cached_property
    def _lines(self) -> StraightLines:
        return StraightLines(self.arm, self.envelope)

    def hold(self, q: ArrayLike) -> Trajectory:
        """Stand still at `q` (n,), or as near it as the safety layer allows."""
        pose = np.clip(numbers("q", q, self.arm.n), *self._range)
        return Trajectory.through(np.tile(pose, (3, 1)), self.step)

    def to_joints(self, x: ArrayLike, q: ArrayLike | Mapping[str, float], speed: float | None = None) -> Trajectory:
        """Go round the scene to `q`: positions in joint order, or by name, in which case the others stay.

        Only `robot.rest` may lie on something. A joint sent to the very end of its range stops 4 mrad short.
        """
        x, speed = self._start(x), speed_share(speed)
        goal = self._joint_goal(x[: self.arm.n], joint_positions(self.arm, q, x[: self.arm.n]))

        def search(start: Array) -> Path:
            if path := self._rrt(start, goal).path(start, [goal]):
                return path
            raise self._no_path(start, goal)

        return self._move(x, search, speed)

    def to_pose(
        self, x: ArrayLike, position: ArrayLike, orientation: ArrayLike | None = None, speed: float | None = None
    ) -> Trajectory:
        """Take the tool round the scene to `position` (m), in the nearest configuration that a path is found to."""
        x, speed, oriented = self._start(x), speed_share(speed), orientation is not None
        if oriented not in self._solvers:
            self._solvers[oriented] = InverseKinematics(self.arm, self.envelope, oriented)
        solver = self._solvers[oriented]
        rotation = rotation_matrix("orientation", orientation) if oriented else None
        goal = solver.goal(self._position(position, "The position cannot be reached"), rotation)

        def search(start: Array) -> Path:
            for found in candidates(solver, start, goal, _ROUNDS):
                distances = np.linalg.norm((found.exact - start) / self.envelope.unit, axis=1)
                near = distances <= distances.min(initial=np.inf) + _SAME_CONFIGURATION
                for poses in (found.exact[near], found.exact[~near]):  # a detour before a change of configuration
                    goals = usable(self.checker, poses)
                    if path := self._rrt(start, *goals).path(start, goals, found.attempts):
                        return path
            if found.errors[0] >= EXACT:
                raise self._out_of_reach(goal[:3], found.poses[0], oriented)
            nearest = (usable(self.checker, found.exact) or found.poses)[0]
            require_feasible(self.checker, nearest[None], "With the tool there")
            raise self._no_path(start, nearest)

        return self._move(x, search, speed)

    def line(
        self, x: ArrayLike, position: ArrayLike, orientation: ArrayLike | None = None, speed: float | None = None
    ) -> Trajectory:
        """Take the tool straight to `position` (m), turning it evenly. A moving arm first brakes, and goes from there.

        Without an `orientation` the tool keeps its own, as far as the arm's kinematics can. An arm with too few joints
        to keep all of it keeps the tilt, and lets the tool swing round with the base; one with fewer still keeps none.
        """
        x, speed = self._start(x), speed_share(speed)
        position = self._position(position, "The tool cannot go straight there")
        required = orientation is not None
        rotation = rotation_matrix("orientation", orientation) if required else self.arm.tool_rotation(x[: self.arm.n])
        braking = self._stop(x)
        spline = self._lines.path(braking[-1], position, rotation, required)
        # The ends may be near something that the line runs along, so only touching counts.
        checker = self.checker.tolerating([braking[-1]], self.envelope.unit, share=0.0)
        require_feasible(checker, self._resampled(spline(spline.x))[1:], "On the line")

        def poses_at(durations: Array, times: Array) -> Array:
            return spline(timing.profile(np.minimum(times / durations[0], 1))[0])

        least, fastest = timing.least_time_along(self.arm, self.envelope, spline)
        poses, _ = self._timed(poses_at, np.array([max(least, _SHORTEST_LINE)]), fastest[None], speed)
        return self._trajectory(x, np.vstack([braking[:-1], poses]))

    def _move(self, x: Array, search: Callable[[Array], Path], speed: float | None) -> Trajectory:
        """Return the motion along the path that `search` finds from where the arm can stop."""
        braking = self._stop(x)
        path = search(braking[-1])
        poses, durations = self._along(path, speed)
        if len(braking) > 1:
            # Braking for a quarter of the first segment fades about as fast as that segment gathers speed.
            least = (len(braking) - 1) * self.step
            for overlap in sorted({max(least, min(durations[0] / 4, _LONGEST_OVERLAP)), least}, reverse=True):
                if (blended := self._overlapped(x, overlap, path, speed)) is not None:
                    return blended
        return self._trajectory(x, np.vstack([braking[:-1], poses]))

    def _overlapped(self, x: Array, overlap: float, path: Path, speed: float | None) -> Trajectory | None:
        """Return the sum of braking for `overlap` (s) and the motion along `path`, if that is clear and in limits."""
        arm, envelope, (q, v) = self.arm, self.envelope, x.reshape(2, -1)
        braking = timing.braking(envelope, q, v, overlap, self.step)
        poses, durations = self._along([braking[-1], *path[1:]], speed)
        knots = np.arange(max(len(poses), len(braking) + 2))
        poses = poses.take(knots, axis=0, mode="clip") + (braking - braking[-1]).take(knots, axis=0, mode="clip")
        motion = self._trajectory(x, poses)
        fastest = np.minimum(timing.SPEED_SHARE * (speed or 1) * envelope.speed, np.inf if speed else self._gentle)
        within = (
            (motion.q >= np.minimum(envelope.low, q) - 1e-9)
            & (motion.q <= np.maximum(envelope.high, q) + 1e-9)
            & (np.abs(motion.v) <= np.maximum(fastest, np.abs(v)) + 1e-9)
            & self._approaches_gently(motion)
            & (np.abs(motion.a) <= envelope.braking)
            & (np.abs(arm.inverse_dynamics(motion.q, motion.v, motion.a)) <= timing.usable_torque(arm, motion.q))
        )
        changed = self._resampled(motion.q[: max(len(braking), int(durations[0] / self.step) + 2)])
        checker = self.checker.tolerating([q, path[1], path[-1]], envelope.unit)
        return motion if within[:, self._powered].all() and checker.all_clear(changed, checker.margin / 10) else None

    def _stop(self, x: Array) -> Array:
        """Return the poses (knots, n) that bring the arm to rest: at half of its braking, or else at all of it."""
        q, v = x.reshape(2, -1)
        if not v.any():
            return q[None]
        least = float((np.abs(v) / self.envelope.braking)[self._powered].max())
        checker = self.checker.tolerating([q], self.envelope.unit, share=0.0)
        for duration in (max(2 * least, timing.SHORTEST), least):
            poses = timing.braking(self.envelope, q, v, duration, self.step)
            if checker.all_clear(self._resampled(poses)):
                return poses
        raise InputError("The arm is too fast to stop clear of the scene from here. Let its present move end first.")

    def _along(self, path: Path, speed: float | None) -> tuple[Array, Array]:
        """Return `_timed` for a motion that stops at each waypoint of `path`."""
        least, spans = timing.least_times(self.arm, self.envelope, path), np.abs(np.diff(path, axis=0))
        return self._timed(partial(timing.minimum_jerk, path), least, timing.PEAK_RATE * spans, speed)

    def _timed(
        self, poses_at: Callable[[Array, Array], Array], least: Array, fastest: Array, speed: float | None
    ) -> tuple[Array, Array]:
        """Return the poses (knots, n) of a motion at `speed`, and how long each of its segments takes (s).

        Args:
            poses_at: Gives the poses for the segments' durations and the knots' times.
            least: The duration of each segment at full speed, s.
            fastest: Each joint's top speed in each segment if that took 1 s, (segments, n).
        """
        if speed is None:
            durations = np.maximum(least, np.maximum((fastest / self._gentle).max(axis=1), _GENTLE_TIME))
        else:
            require_at_most(f"At speed {speed:g}, the move's duration in s", float(least.sum()) / speed, _LONGEST)
            durations = least / speed
        if self.top_speed:
            durations = np.maximum(durations, (fastest / self.envelope.unit).max(axis=1) / self.top_speed)
        for slowdown in timing.SLOWDOWN ** np.arange(timing.MOST_SLOWDOWNS):
            knots = int(np.ceil(slowdown * durations.sum() / self.step)) + 3  # the last two stand still
            poses = poses_at(slowdown * durations, self.step * np.arange(knots))
            if self._approaches_gently(Trajectory.through(poses, self.step)).all():
                break
        return poses, slowdown * durations

    def _approaches_gently(self, motion: Trajectory) -> Array:
        """Return for each knot and joint whether it nears the end of its range as slowly as the safety layer asks."""
        return (self._excess(motion.q, motion.v) * np.sign(motion.v) < _CREEPING) | ~self._powered

    def _trajectory(self, x: Array, poses: Array) -> Trajectory:
        motion = Trajectory.through(close_loops(self.arm, poses), self.step)
        motion.states[0] = x
        require_passive_joints_still(self.arm, self.envelope, motion)
        return motion

    def _resampled(self, poses: Array) -> Array:
        """Return evenly spaced poses along `poses` (count, n), to check for collisions."""
        strides = np.abs(np.diff(poses, axis=0, prepend=poses[:1]) / self.envelope.unit).max(axis=1)
        way = np.cumsum(strides)
        places = np.linspace(0, way[-1], 2 + int(way[-1] / _RESOLUTION))
        return np.column_stack([np.interp(places, way, joint) for joint in poses.T])

    def _rrt(self, *ends: Array) -> RrtConnect:
        return RrtConnect(self.arm, self.envelope, self.checker.tolerating(ends, self.envelope.unit), _RESOLUTION)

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
        (goal,) = close_loops(arm, goal[None])
        away = np.minimum(np.abs(asked - goal), np.abs(asked - start)) > PASSIVE_TOLERANCE * envelope.unit
        for j in np.flatnonzero(away & ~self._powered):
            raise InputError(f"Joint {arm.joints[j]!r} has no motor to take it to {asked[j]:g}. Name only the others.")
        if np.allclose(asked, arm.robot.rest, atol=ROUNDING):
            require_not_sunk(self.checker, goal, "where the arm is to go")
        else:
            require_feasible(self.checker, goal[None], "At q")
        return goal

    def _no_path(self, start: Array, goal: Array) -> InputError:
        heavy = (torque_shortfall(self.arm, self._resampled(np.array([start, goal]))) > 0).any()
        cause = "takes more torque than the motors have" if heavy else "is blocked"
        return InputError(
            f"No path was found, although the goal itself is fine: the straight way {cause}, and the search found "
            "no way round. Move to a pose in between first."
        )

    def _out_of_reach(self, position: Array, nearest: Array, oriented: bool) -> InputError:
        place = f"({', '.join(f'{value:.4g}' for value in position)}) m cannot be reached"
        if oriented:
            return InputError(f"{place} with this orientation. Choose another, or leave it out to try any.")
        distance = np.linalg.norm(self.arm.tool_position(nearest) - position)
        return InputError(f"{place}: the tool gets no nearer than {1000 * distance:.1f} mm. Choose a point in reach.")
