"""The guard: whatever the controller, the arm brakes before it would touch itself, the floor or a known obstacle.

A command passes if the arm could still stop in the clear after it. Otherwise the arm brakes and waits, and each new
command is tried in the same way. So this is an intervention, and no fault.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning.collision import CollisionChecker
from armloop.planning.geometry.sweep import BLOCKED, CLEAR, EXCUSES, Tables, excuse_all, leniently
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import Command, State
from armloop.runtime.obstacles import LiveObstacles
from armloop.runtime.safety.braking import MOST_ROWS, stopping_lines
from armloop.runtime.safety.expectation import LYING, SPACING, Expectation, expectation_of, loosen
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.stop import Stop
from armloop.runtime.tick import KD, KP, TORQUE, Intervention, Q, V

MARGIN, SERVO_MARGIN = 0.015, 0.02
"""The arm stops this share of its length short of anything. That covers backlash, and sag under a load not modelled;
position servos have more of both."""

_DELAY = 0.012  # s for which a command may go on acting after its tick, unknown to the estimator
_RESUMING = 0.05  # s for which a waiting arm must be able to follow a command, so that it does not go in jerks
_EDGING, _EDGING_TIME = 0.1, 0.25  # a waiting arm moves as if to cover up to so many rad in so many seconds
_LIFTING_TIME = 0.12  # s in which sag into the margin is made up for
_ON_PLAN, _ON_PLAN_LAG = 0.05, 0.05  # rad, and s of the plan's motion, within which the arm counts as following it
_SINKING = 0.01  # of the arm's length: how far an object in the hand may seem to be in what it is put down on
_LOOKS, _LOOKING_STEP = 10, 0.04  # steps of a plan that are checked in a tick, and their length, s
_GUARD = int(Intervention.GUARD)


class Guard:
    """Stands in for `Safety.filter` while a controller drives the arm.

    Parts that are nearer than the margin already may stay so, and may part. An arm that follows its activity's plan is
    judged by its departure from that: the plan, which ends at rest, is its way to stop.
    """

    _expected: Expectation
    _stop: Stop | None
    _anchor: Array
    _waited_at: float
    _looked_at: float
    _offered: Trajectory | None
    _has_room = False  # for the usual stop: the last command passed without its plan, among the same obstacles
    _allowed: tuple[str, ...] = ()
    _shifts: Callable[[float], Array] | None = None  # of obstacles that move, at an activity's time

    def __init__(self, arm: Arm, safety: Safety, dt: float) -> None:
        self._arm, self._safety, self._dt = arm, safety, dt
        self._margin = (SERVO_MARGIN if arm.actuators.kind == "position" else MARGIN) * arm.size
        self._checker, self._unit = CollisionChecker(arm, sinking=_SINKING * arm.size), safety.envelope.unit
        self._lines, self._still, self._brake = np.zeros((MOST_ROWS, arm.n)), np.zeros(arm.n), np.zeros((5, arm.n))
        self._q, self._braked_at, self._waits_at, self._lift = self._lines[0], 0.0, arm.home, self._still
        self._held_back = False
        self.expect(None, arm.home)
        self._verdict(self._still, dt, dt)  # compiles
        self._is_clear(Trajectory.through(np.array([arm.home] * 2), dt), 0.0)

    def surroundings(self) -> tuple[Tables, float]:
        """Return the arm and the scene as they are now, with what is excused; and the margin, m."""
        return self._checker.tables, self._margin

    def allow(self, names: Sequence[str]) -> None:
        """Let the arm touch these parts of the scene, and no others."""
        self._checker.allow(names)
        self._allowed = tuple(names)

    def set_shapes(self, arm: Arm, obstacles: Sequence[Obstacle]) -> None:
        """From now on, keep the shapes of this model of the same arm clear. Call it between ticks."""
        if arm is not self._checker.arm:
            self._checker = CollisionChecker(arm, sinking=_SINKING * arm.size)
            self._checker.set_obstacles(obstacles)
            self._checker.allow(self._allowed)
            self.set_obstacles(obstacles)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the scene's obstacles. A plan that they block is no longer trusted. Call it between ticks."""
        self._checker.set_obstacles(obstacles)
        self._shifts, self._has_room = None, False
        braking = self._stop, self._waited_at
        self.expect(self.prepare(*self._expected.recipe), self._anchor)
        self._stop, self._waited_at = braking  # obstacles may come in a stream

    def move_obstacles(self, obstacles: LiveObstacles, time: float, began: float) -> None:
        """Put obstacles that move where they are at the `time` of an activity, which `began` at that of theirs."""
        self._shifts = lambda time: obstacles.shifts(began + time)
        plan = self._expected.plan
        if plan is not None and time >= self._looked_at + _LOOKING_STEP and not self._is_clear(plan, time):
            self._expected = replace(self._expected, plan=None)
        self._checker.shift_obstacles(self._shifts(time))

    def trust(self, plan: Trajectory, time: float) -> None:
        """Take a replanning controller's newest plan for the activity's, if it touches nothing from `time` on."""
        if plan is not self._offered and self._is_clear(plan, time):
            self._expected = replace(self._expected, plan=plan)
        self._offered = plan

    def _is_clear(self, plan: Trajectory, time: float) -> bool:
        """Return whether the next moments of a plan touch nothing, with obstacles where they will be by then."""
        self._looked_at, times = time, time + np.arange(_LOOKS + 1) * _LOOKING_STEP
        poses = plan.q.take(((times - plan.start) / plan.step).astype(int), axis=0, mode="clip")
        if not self._shifts:
            return self._checker.first_blocked(poses) < 0
        for first in range(0, _LOOKS, 2):
            self._checker.shift_obstacles(self._shifts(times[first + 1]))
            if not (clear := self._checker.first_blocked(poses[first : first + 3]) < 0):
                break
        self._checker.shift_obstacles(self._shifts(time))
        return clear

    def set_objects(self, poses: Mapping[str, Array], held: str | None) -> None:
        """See `CollisionChecker.set_objects`. A tick may call it."""
        self._checker.set_objects(poses, held, LYING * self._arm.size)

    def set_grip(self, grip: float) -> None:
        """See `CollisionChecker.set_grip`."""
        self._checker.set_grip(grip)

    def prepare(self, plan: Trajectory | None, guide: Array | None = None, may_end_lying: bool = False) -> Expectation:
        """Between ticks: look at an activity's `plan`, and at poses (count, n) that it may follow in some way."""
        return expectation_of(self._checker, self._margin, plan, guide, may_end_lying)

    def expect(self, expectation: Expectation | None, q: Array) -> None:
        """Begin an activity, with the arm at `q` (n,). What it lies on there, it may stay on."""
        self._expected = expectation or Expectation(None, np.empty((0, 3 + len(q))), (None, None, False))
        tables, count = self._checker.tables, len(self._expected.excuses)
        tables.ends[:count], tables.work[EXCUSES] = self._expected.excuses, count
        if not self._held_back:  # or else each new activity would get nearer
            excuse_all(tables, q, self._margin, 1.0)
            loosen(tables.ends[count : int(tables.work[EXCUSES])], self._margin, self._arm.size)
        self._anchor, self._waited_at, self._looked_at, self._offered = q.copy(), -np.inf, -np.inf, None
        self._stop = None

    def filter(
        self, time: float, requested: Array, age: Array, elapsed: float, applied: Array, effort: Array
    ) -> int | str:
        """As `Safety.filter`, but a command that would lead to a collision gives way to braking.

        `time` is the activity's, s.
        """
        safety, n = self._safety, self._arm.n
        flags = safety.filter(requested, age, elapsed, False, applied, effort)
        if isinstance(flags, str) or self._passes(time):
            return flags
        state = State(time, safety.x[:n], safety.x[n:], effort, age, Command())
        if not self._stop:
            self._stop = Stop(self._arm, safety, self._dt, state, has_room=self._has_room)
            seconds = self._stop.duration
            self._braked_at, self._waits_at = time + seconds, state.q + state.v * seconds / 2
            self._lift, self._held_back = self._lift * (time < self._waited_at + _EDGING_TIME), True
            self._stop.shift(self._lift)  # after a moment's release, it will sag as before
        elif time >= self._braked_at:
            self._edge(self._stop, requested[Q], elapsed)
        command, brake, self._waited_at = self._stop.act(state), self._brake, time
        brake[Q], brake[V], brake[KP], brake[KD] = command.q, command.v, command.kp, command.kd
        brake[TORQUE] = command.torque
        safety.withdraw(brake[Q])
        return int(safety.filter(brake, age, elapsed, True, applied, effort)) | _GUARD

    def _verdict(self, planned: Array, ahead: float, pushed: float) -> int:
        safety = self._safety
        count = stopping_lines(safety.joints, planned, ahead, pushed, safety.loaded, self._lines)
        return leniently(self._checker.tables, self._lines[:count], self._margin)

    def _passes(self, time: float) -> bool:
        """Return whether the arm could stop in the clear after the command that has just been filtered."""
        if self._stop and time < self._braked_at:  # a stop that began anew in every tick would hold nothing
            return False
        ahead = self._dt + (_RESUMING if self._stop else _DELAY)
        verdict, planned = self._verdict(self._still, ahead, ahead), None
        if verdict == CLEAR:
            self._anchor[:], self._held_back = self._q, False
        elif verdict != BLOCKED and self._is_no_nearer(self._q):
            self._move_anchor(self._q)
        elif (planned := self._planned_speed(time)) is not None and self._verdict(planned, ahead, 0.0) != BLOCKED:
            self._anchor[:] = self._q
        else:
            return False
        self._stop, self._has_room = None, planned is None
        return True

    def _planned_speed(self, time: float) -> Array | None:
        """Return the plan's speed (n,) at this time, if the arm is following it."""
        if (plan := self._expected.plan) is None:
            return None
        knot = round((time - plan.start) / plan.step)
        q, v = plan.states[min(max(knot, 0), len(plan.states) - 1)].reshape(2, -1)
        near = np.abs(self._q - q) <= _ON_PLAN * self._unit + _ON_PLAN_LAG * np.abs(v)
        return v.copy() if near.all() else None

    def _is_no_nearer(self, pose: Array) -> bool:
        """Return whether the arm could go from the anchor to `pose`: what is too near there already gets no nearer.

        Each command is judged from where the arm is, so without this memory, errors in the model would let it creep in.
        """
        return leniently(self._checker.tables, np.array([self._anchor, pose]), self._margin) != BLOCKED

    def _move_anchor(self, pose: Array) -> None:
        # In smaller steps, rounding could hide an approach.
        if np.abs((pose - self._anchor) / self._unit).max() > SPACING and self._is_no_nearer(pose):
            self._anchor[:] = pose

    def _edge(self, stop: Stop, goal: Array, elapsed: float) -> None:
        """Move the waiting arm slowly: back if it is too near, and else where the controller wants it, if it may.

        A violent command never passes near anything, even one that would lead away.
        """
        joints, envelope, before = self._safety.joints, self._safety.envelope, self._waits_at
        here, tables = np.clip(before, envelope.low, envelope.high), self._checker.tables  # clipped as by the stop

        def way_to(pose: Array, start: Array = here) -> Array:
            way = (np.clip(pose, envelope.low, envelope.high) - start) * (joints["max_torque"] > 0)
            return way / max(1.0, float(np.abs(way / self._unit).max()) / _EDGING)

        if overshot := not self._is_no_nearer(here):
            # The straight way from the anchor need not be the one that the arm took.
            back = leniently(tables, np.array([here, here + way_to(self._anchor)]), self._margin)
            if back == BLOCKED or leniently(tables, np.array([here, here]), self._margin) == CLEAR:
                self._anchor[:], overshot = here, False
        if sags := not self._is_no_nearer(self._q):  # it sags under a load that the model lacks
            lift = self._lift + way_to(self._anchor, self._q) * elapsed / _LIFTING_TIME
            lift = np.clip(lift, -_EDGING * self._unit, _EDGING * self._unit)
            stop.shift(lift - self._lift)
            self._lift = lift
        if np.array_equal(goal, self._q):  # a command without a goal has the arm's own pose there
            goal = here + joints["acceleration"] * _EDGING_TIME**2 / 2
        ways = (share * way_to(goal) for share in (1.0, 0.25, 0.06)[sags:])
        way = next((way for way in ways if self._is_no_nearer(here + way)), None)
        if way is None:
            way = way_to(self._anchor) if overshot else self._still
        self._waits_at = here + way * elapsed / _EDGING_TIME
        self._move_anchor(self._waits_at)
        stop.shift(self._waits_at - before)
