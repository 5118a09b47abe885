"""`mppi` for `push`: it plans the fingertip's way on the model of contact, and inverse kinematics gives the arm's."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.controllers.base import ReplanningTracker
from armloop.controllers.kinds import MppiOptions
from armloop.controllers.solvers.mppi import Mppi
from armloop.controllers.solvers.plan import as_plan
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.objects import object_poses
from armloop.dynamics.pushing import PLACE, TIP
from armloop.planning.trajectory import Trajectory
from armloop.runtime.interface import State
from armloop.runtime.planning import Update
from armloop.tasks.push import LIFTING, SPEED, STEP, Push

_PERIOD, _HORIZON, _SAMPLES = 0.08, 2.8, 1024  # s, s and rollouts an update; the horizon holds a way round, and a push
_BUMP_SPACING = 0.3  # s in which the fingertip passes one side of a small object
# Each plan takes an update with each of these shares of the top speed as noise. The cost is flat until the object is
# touched on the right side, so only wide noise finds a push; narrow noise then aims it.
_NOISES = 1.0, 1.0, 0.4, 0.12
_FIRST_ROUNDS, _EFFECTIVE = 4, 0.01
_THERE, _STILL_THERE = 0.35, 0.7  # of the tolerance: an object that comes so near is left alone while it stays so
_HANDED_OVER = 0.5  # s of each plan that the arm gets, beyond what it was bound to already


class PushPlanner:
    """Replans from where the object is seen. One that no camera follows is taken to move as the model says.

    The fingertip's way goes on from the last plan, so that plans join. Its error in tracking shifts the object instead.
    """

    def __init__(self, task: Push, options: MppiOptions, tracker: TrajectoryTracker) -> None:
        self._task, self._tracker, self.period = task, tracker, max(task.dt, options.period or _PERIOD)
        self._lead = int(np.ceil(self.period / STEP - 1e-9)) + 2  # knots that a new plan can no longer change
        self._steps = max(3 * self._lead, round((options.horizon or _HORIZON) / STEP))
        self._problem = task.pushing.window(0, self._steps)
        bumps = int(np.clip(round(self._steps * STEP / _BUMP_SPACING) + 1, 3, 30))
        effective = options.effective if "effective" in options.model_fields_set else _EFFECTIVE
        samples = options.samples or _SAMPLES
        self._sampler = Mppi(self._problem, samples, bumps, effective, options.seed, options.threads, adaptive=False)
        self._model = Rollouts(self._problem)

        # Knots of the whole task, `STEP` apart. Pushing goes on from the knot `_first` until the knot `_last`.
        approach, knots = task.approach, int(task.duration / STEP) + self._lead + self._steps + 3
        self._first, self._last = int(np.ceil(approach.duration / STEP)), int((task.duration - LIFTING) / STEP)
        self._poses = approach.q.take(np.round(np.arange(knots) * STEP / approach.step).astype(int), 0, mode="clip")
        self._seen = object_poses(task.arm.robot)[task.object]
        begin = np.r_[task.fingertip.position(approach.q[-1])[:2], 0.0, 0.0, task.planar(self._seen)]
        self._states, self._controls = np.tile(begin, (knots, 1)), np.zeros((knots, 2))
        rising = np.clip((np.arange(knots) - self._last) * STEP / (0.8 * LIFTING), 0, 1)
        self._heights = task.height + task.rise * rising**2 * (3 - 2 * rising)
        self._is_watched = self._is_there = False
        for _ in range(_FIRST_ROUNDS):
            self._improve(self._first, np.zeros(2))

    def inform(self, state: State, messages: list[Any]) -> None:
        pose = state.objects.get(self._task.object, self._seen)
        self._is_watched = bool(np.isfinite(pose[0]) and (self._is_watched or (pose != self._seen).any()))
        self._seen = pose

    def replan(self, time: float, x: Array) -> Update:
        task, now, states = self._task, int(time / STEP + 1e-9), self._states
        first, lag = max(now + self._lead, self._first), np.zeros(2)
        if now >= self._first:
            planned = states[now, TIP] + (time / STEP - now) * (states[now + 1, TIP] - states[now, TIP])
            lag = task.fingertip.position(x[: task.arm.n])[:2] - planned
        if self._is_watched:
            states[now, PLACE.start :] = task.planar(self._seen) - np.r_[lag, 0.0]
        self._problem = self._problem.with_parameters(outline=task.fingertip.outline(x[: task.arm.n]))
        self._roll(now, first)
        report, miss = {}, np.linalg.norm(states[first, PLACE] + lag - task.target)
        self._is_there = bool(miss < (_STILL_THERE if self._is_there else _THERE) * task.tolerance)
        if first < self._last and not self._is_there:
            report = self._improve(first, lag)
        else:
            self._controls[first:] = 0.0
            self._roll(first, first + self._steps)
        end = now + self._lead + round(_HANDED_OVER / STEP)
        for knot in range(first + 1, end + 2):
            position = np.r_[states[knot, TIP], self._heights[knot]][None]
            self._poses[knot] = task.fingertip.poses(position, self._poses[knot - 1 : knot], 2)[0]
        motion = self._tracker.prepare(self._motion(now, end))
        return Update((motion.states,), report, motion)

    def _roll(self, first: int, last: int) -> None:
        """Work out the states after the knot `first` up to `last`, from the controls."""
        table, controls = self._problem.window(0, last - first).table(), self._controls[None, first:last]
        rollout = self._model.run(table, self._states[first], controls, keep=["states"])
        self._states[first : last + 1] = rollout.states[0]

    def _improve(self, first: int, lag: Array) -> dict[str, Any]:
        problem, last = self._problem.with_parameters(goal=self._task.target - lag), first + self._steps
        plan = as_plan(problem, self._controls[first:last])
        for noise in _NOISES:
            plan = self._sampler.update(problem, self._states[first], plan, noise * SPEED * np.eye(2))
        self._controls[first:last] = plan.controls
        self._controls[self._last - self._lead :] = 0.0
        self._roll(first, last)
        return {"cost": plan.cost if np.isfinite(plan.cost) else None, **plan.report}

    def _motion(self, first: int, last: int) -> Trajectory:
        """Return the arm's motion between two knots: a quadratic B-spline, since its acceleration is fed forward."""
        step = self._task.step
        places = first + np.arange(-1, int((last - first) * STEP / step)) * step / STEP
        knots = np.round(places).astype(int)
        before, at, after = (self._poses.take(knots + shift, axis=0, mode="clip") for shift in (-1, 0, 1))
        off = (places - knots)[:, None]
        poses = (0.5 - off) ** 2 / 2 * before + (0.75 - off**2) * at + (0.5 + off) ** 2 / 2 * after
        return Trajectory(Trajectory.through(poses, step).states[1:], step, start=first * STEP)


class PushController(ReplanningTracker):
    """Follows the newest plan of a `PushPlanner`."""

    accepted = MppiOptions
    task: Push

    def __init__(self, arm: Arm, task: Push, dt: float, **options: Any) -> None:
        if "noise" in options:
            raise InputError("controller.noise is for joints, and `push` samples the fingertip's way. Leave it out.")
        super().__init__(arm, task, dt, **options)

    def plan(self, state: State) -> Trajectory:
        self.planner = PushPlanner(self.task, self._options, self.tracker)
        return self.task.approach
