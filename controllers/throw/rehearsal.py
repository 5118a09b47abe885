"""A throw in MuJoCo on the arm's model, with its fingers, and the feedback and safety layer that the run will have."""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.common.progress import log
from armloop.controllers.base import PlanningController
from armloop.controllers.throw.collisions import collision
from armloop.controllers.throw.robust import GRASP_ERROR, SPEED_ERROR
from armloop.controllers.throw.search import SHAPES
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.rearranging import with_objects_at
from armloop.dynamics.objects import UNKNOWN, loose_bodies
from armloop.planning.trajectory import Trajectory
from armloop.runtime import clock
from armloop.runtime.inputs import Activity, Input
from armloop.runtime.interface import Command, State
from armloop.runtime.loop import Loop
from armloop.runtime.tally import Tally
from armloop.sim.ball import BallInPlay
from armloop.sim.plant import MujocoPlant
from armloop.sim.spec import WorldSpec
from armloop.tasks.throw.equations import torque_kernel
from armloop.tasks.throw.task import RELEASE, STEPS, Forecast, Throw

_NEAR_ENOUGH = 1e-3  # of the arm's length, at which aiming stops: well within what fingers scatter
_LONGEST_STRIDE = 0.02  # the largest change of the weights in a round of aiming, which is linearised; chosen by trial
_FREEDOM = (0.75, 0.92), (1.0, 0.1)  # shares of a joint's allowed speed, and its weight in aiming; chosen by trial
_NUDGE = 1e-6  # of a weight, for finite differences
_LEAVING = 0.08  # s from the release in which fingers may still strike the ball; later it is clear of them
_FRICTION_ERROR, _TIMING_ERROR = 0.3, 0.002  # a share; and s, for an ideal release


class Case(NamedTuple):
    """How a throw may differ from the model: the grasp (m, (3,)), friction and speed (factors), and the release (s)."""

    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    friction: float = 1.0
    speed: float = 1.0
    late: float = 0.0


class Outcome(NamedTuple):
    """Of one rehearsal.

    Attributes:
        miss: The landing less the goal, m, (3,); infinite if the ball stayed in the hand.
        shift: The landing less that of an ideal release at the same instant, m, (2,).
        acted: The safety layer changed a command.
        struck: The hand met the ball again after it had left.
    """

    miss: Array
    shift: Array
    acted: bool
    struck: bool

    @property
    def distance(self) -> float:
        """Of the miss, m."""
        return float(np.linalg.norm(self.miss))


class Rehearsed(NamedTuple):
    """A motion that has passed, what to expect of it, and whether in any case the hand `struck` the freed ball."""

    poses: Array
    forecast: Forecast
    struck: bool


def cases(task: Throw) -> list[Case]:
    """Return what a throw is checked against. The signs are orthogonal, so that errors of one kind hide no other's."""
    if not task.grasp:
        return [Case(late=-_TIMING_ERROR), Case(late=_TIMING_ERROR)]
    offsets = GRASP_ERROR / math.sqrt(2) * task.grasp.across
    return [
        Case(tuple(np.array([deep, aside]) @ offsets), 1 + aside * _FRICTION_ERROR, 1 + deep * aside * SPEED_ERROR)
        for deep in (-1, 1)
        for aside in (-1, 1)
    ]


def _freedom(task: Throw, poses: Array) -> Array:
    """Return how freely aiming may use each joint, up to 1, (n,). One that nears what it is allowed is hardly used."""
    envelope, v = task.envelope, np.diff(poses, axis=0) / task.step
    allowed = np.minimum(envelope.approach_speed(poses[1:], v, 1.0), envelope.speed)
    return np.interp((np.abs(v) / np.maximum(allowed, 1e-6)).max(axis=0), *_FREEDOM)


class ThrowController(PlanningController):
    """The base of the throwers. It tracks a motion with the ball in its feed-forward, and works the gripper.

    Attributes:
        opens_at: When it tells the gripper to open, s.
        motion: The poses of its throw, (STEPS + 1, n), which do not depend on the state.
        step: Between them, s, if it is not the task's. The motion is then shifted to release on time.
    """

    task: Throw
    step: float | None = None
    strict = False  # it takes only what has passed its rehearsal

    def __init__(self, arm: Arm, task: Throw, dt: float, bandwidth: float | None = None) -> None:
        super().__init__(arm, task, dt, bandwidth)
        self.torque = torque_kernel(task.equations)
        self.opens_at = task.opens_at

    def take(self, found: Rehearsed) -> None:
        """Make this the throw to perform, and tell the task what to expect."""
        self.motion, self.task.forecast = found.poses, found.forecast
        if found.struck:
            log.warning("A finger may strike the ball as it leaves, and send it astray. Try another --seed or target.")

    def plan(self, state: State) -> Trajectory:
        return self.timed(self.motion)

    def timed(self, poses: Array) -> Trajectory:
        """Return the motion through `poses`."""
        step = self.step or self.task.step
        motion = Trajectory.through(np.vstack([poses, poses[-1]]), step)
        torques = self.torque(motion.q[:-1], motion.v[:-1], motion.a[:-1], step, self.task.values["load"])
        return replace(motion, torques=torques, start=(RELEASE - 0.5) * (self.task.step - step))

    def act(self, state: State) -> Command:
        # An estimator may stamp states between ticks. The motion keeps to the ticks, as the gripper must.
        dt = self.dt
        time = dt * math.floor(state.time / dt + 0.499)
        payload = max(state.payload - self.task.ball.mass, 0.0)  # the ball is in the feed-forward already
        command = super().act(replace(state, time=time, payload=payload))
        command.grip = float(time < self.opens_at - dt / 2)
        return command


class _ModelPlant(MujocoPlant):
    """The arm as it is believed to be, with no loose object but the one that it throws.

    It has no delay, which the run's estimator makes up for.
    """

    def __init__(self, task: Throw) -> None:
        robot, self._held = task.arm.robot, replace(task.held_object, bin=None)
        left_to_the_world = {"delay": 0.0, "release_delay": 0.0, "drag_scale": 1.0}
        fit = robot.identified and robot.identified.model_copy(update=left_to_the_world)
        others = {name: UNKNOWN for name in loose_bodies(robot.model) if name != self._held.object}
        robot = with_objects_at(replace(robot, nominal=None, identified=fit), others)
        super().__init__(robot, WorldSpec(), task.dt, task.start, held=self._held, backlash=True)

    def restart(self, start: Array, world: WorldSpec) -> BallInPlay:
        """Begin anew in this world, and return its ball."""
        self.world, self._objects = world, None
        self._build(start, self._held)
        self.events.clear()
        assert isinstance(self._ball, BallInPlay)
        return self._ball


class Rehearsal:
    """Finds where a motion really sends the ball, which is not quite where it would if the arm followed exactly.

    Its methods take the task, which may be the controller's with another target.

    Args:
        rough: Take MuJoCo's usual steps, as the `cases` do. That is much faster, and off by a millimetre or so.
    """

    def __init__(self, controller: ThrowController, rough: bool = False) -> None:
        self._controller, self._plant, self._rough = controller, _ModelPlant(controller.task), rough
        arm = copy.copy(controller.arm)
        arm.robot = self._plant.robot
        self._loop = Loop(arm, self._plant, controller.dt)

    def run(self, task: Throw, poses: Array, whole: bool = True, case: Case = Case()) -> Outcome:  # noqa: B008
        """Perform a motion. Without `whole` it stops once the ball is clear of the hand."""
        loop, controller, dt = self._loop, self._controller, task.dt
        # A gripper that is believed quicker than its model is told to open some ticks sooner.
        lag = task.release_delay - task.arm.robot.actuators.release_delay + case.late
        sooner = dt * math.ceil(max(-lag, 0.0) / dt - 1e-6)
        world = WorldSpec(
            release_delay=max(lag + sooner, 0.0), drag_scale=task.drag_scale, grasp_offset=case.offset,
            grip_friction=case.friction, grip_speed=case.speed,
        )  # fmt: skip
        ball, release = self._plant.restart(task.start, world), (RELEASE - 0.5) * task.step
        physics, ticks = self._plant.physics, math.ceil(STEPS * task.step / dt)
        if self._rough or case != Case():
            physics.refinement = 1
        ideal: list[Array] = []
        physics.after(release, lambda: ideal.append(task.landing(physics.q, physics.v)))
        loop.index, loop.tally, controller.opens_at = 0, Tally(), task.opens_at - sooner
        loop.take_hold()
        loop.may_touch(task.may_touch)
        controller.follow(controller.timed(poses), loop.state)
        if task.grasp and (name := task.options.object):
            loop.guard.set_objects({name: task.grasp.pose}, name)
        expectation = loop.guard.prepare(controller.trajectory)  # as in the run itself
        loop.inputs.append(Input("run", activity=Activity(controller, ticks * dt, expectation=expectation)))

        def run_until(time: float, waits_for_ball: bool) -> None:
            def done() -> bool:
                is_due = physics.time >= time and (ball.free or not waits_for_ball)
                return is_due or loop.index >= ticks or not loop.engaged

            loop.run(clock.lockstep(loop.index), done)
            if loop.interrupted:
                raise KeyboardInterrupt

        try:
            run_until(release + _LEAVING * bool(task.grasp), waits_for_ball=True)
            landing = ball.landing if ball.landing is not None else task.flown(ball.position(), ball.velocity())
            landing = landing if ball.free and ideal else np.full(3, np.inf)
            if whole:
                run_until(math.inf, waits_for_ball=False)
        finally:
            controller.opens_at = task.opens_at
        shift = (landing - (ideal[0] if ideal else 0.0))[:2]
        return Outcome(landing - task.values["goal"], shift, bool(loop.tally.interventions or loop.reason), ball.struck)

    def aim(self, task: Throw, poses: Array, rounds: int = 8) -> Array:
        """Return the motion with the least change that takes its rehearsed landing to the goal, or toward it."""
        n, unit, size = task.arm.n, task.envelope.unit, SHAPES.shape[1]
        nudges = np.vstack([np.zeros(n * size), _NUDGE * np.eye(n * size)]).reshape(-1, size, n) * unit
        best, least = poses, np.inf
        for _ in range(rounds):
            outcome = self.run(task, poses, whole=False)
            if not outcome.distance < least:
                break
            best, least = poses, outcome.distance
            if least < _NEAR_ENOUGH * task.arm.size:
                break
            around = poses[RELEASE - 1 : RELEASE + 1] + SHAPES[RELEASE - 1 : RELEASE + 1] @ nudges
            landings = task.landing(around.mean(axis=1), (around[:, 1] - around[:, 0]) / task.step)
            jacobian, freedom = (landings[1:] - landings[0]).T[:2] / _NUDGE, np.tile(_freedom(task, poses), size)
            change = freedom * np.linalg.lstsq(jacobian * freedom, -outcome.miss[:2], rcond=1e-3)[0]
            change *= min(1.0, _LONGEST_STRIDE / (np.linalg.norm(change) + 1e-12))
            poses = poses + SHAPES @ change.reshape(size, n) * unit
        return best

    def violation(self, task: Throw, poses: Array, share: float = 1.0) -> tuple[str | None, Outcome]:
        """Return why this motion must not be run, if so, and how it went. It may use this `share` of the tolerance."""
        outcome = self.run(task, poses)
        if outcome.acted:
            return "the arm would pass its limits", outcome
        if not math.isfinite(outcome.distance):
            return "the ball would stay in the hand", outcome
        if not outcome.distance <= share * task.tolerance:
            return f"the ball would miss by {outcome.distance:.2f} m", outcome
        return collision(task, poses), outcome

    def check(self, task: Throw, poses: Array, share: float = 1.0) -> Rehearsed | str:
        """Return a motion with what to expect of it over the `cases`, or else its `violation`."""
        violation, outcome = self.violation(task, poses, share)
        if violation:
            return violation
        tried = [self.run(task, poses, whole=False, case=case) for case in cases(task)]
        if not math.isfinite(scatter := math.sqrt(np.mean([each.distance**2 for each in tried]))):
            return "the ball might stay in the hand"
        return Rehearsed(poses, Forecast(scatter, outcome.shift), any(each.struck for each in (outcome, *tried)))
