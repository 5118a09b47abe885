"""A throw on the model, tick by tick, with the feedback and the safety layer that the run will have."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.controllers.base import PlanningController
from armloop.controllers.throw.search import SHAPES
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.kernel import Kernel, call
from armloop.dynamics.compiler.stepping import advance, servo
from armloop.dynamics.compiler.tree import carrying
from armloop.planning.trajectory import Trajectory
from armloop.runtime import clock
from armloop.runtime.actuation import drive
from armloop.runtime.inputs import Activity, Input
from armloop.runtime.interface import Command, Event, State, resting_state
from armloop.runtime.loop import Loop
from armloop.runtime.tally import Tally
from armloop.runtime.tick import KD, KP, TORQUE, Q, V
from armloop.tasks.throw.task import RELEASE, STEPS, Throw

_LONGEST_STEP = 1e-3  # s of integration: well within a tick, since the devices' own loops act between ticks
_NEAR_ENOUGH = 2e-4  # m of miss at which aiming stops: a hundredth of the default tolerance
_LONGEST_STRIDE = 0.02  # the largest change of the weights in a round of aiming, which is linearised; chosen by trial
_NUDGE = 1e-6  # of a weight, for finite differences


class ThrowController(PlanningController):
    """The base of the throwers. It tracks a motion with the ball in its feed-forward, and works the gripper."""

    task: Throw

    def __init__(self, arm: Arm, task: Throw, dt: float, bandwidth: float | None = None) -> None:
        super().__init__(arm, task, dt, bandwidth)
        q, v, a = (ca.SX.sym(name, arm.n) for name in "qva")
        step, load = ca.SX.sym("dt"), ca.SX.sym("load")
        self.torque = Kernel(ca.Function("torque", [q, v, a, step, load], [task.torque(q, v, a, step, load)]))

    def timed(self, poses: Array, step: float | None = None) -> Trajectory:
        """Return the motion through `poses`. If `step` is not the task's, it is shifted to release on time."""
        step = step or self.task.step
        motion = Trajectory.through(np.vstack([poses, poses[-1]]), step)
        torques = self.torque(motion.q[:-1], motion.v[:-1], motion.a[:-1], step, self.task.values["load"])
        return replace(motion, torques=torques, start=(RELEASE - 0.5) * (self.task.step - step))

    def act(self, state: State) -> Command:
        # An estimator may stamp states between ticks. The motion keeps to the ticks, as the gripper must.
        dt = self.dt
        time = dt * math.floor(state.time / dt + 0.499)
        payload = max(state.payload - self.task.ball.mass, 0.0)  # the ball is in the feed-forward already
        command = super().act(replace(state, time=time, payload=payload))
        command.grip = float(time < self.task.opens_at - dt / 2)
        return command


@jit(allocates=False)
def _integrate(step: int, block: Array, out: Array, leaving: Array, first: int, count: int, release: float) -> None:
    """Take `count` steps of the state at the head of `block`. At step `release`, note it in `leaving` and let go."""
    for index in range(first, first + count):
        call(step, block, block, out)
        for i in range(len(out)):
            if index < release <= index + 1:
                leaving[i], block[-2] = block[i] + (release - index) * (out[i] - block[i]), 0.0
            block[i] = out[i]


class _ModelPlant:
    """The compiled model as a `Plant`, with the ball in its hand until the release.

    Attributes:
        leaving: The state `[q, v]` at the release.
    """

    kind, delay, resolution = "model", None, 0.0

    def __init__(self, task: Throw) -> None:
        arm, n = task.arm, task.arm.n
        self.signals: dict[str, Array] = {}
        self.events: list[Event] = []
        self._task, self._actuators = task, replace(arm.actuators, gain=None)
        self._substeps = max(math.ceil(task.dt / _LONGEST_STEP - 1e-6), arm.substeps(task.dt, arm.actuators.kind))
        x, fields = ca.SX.sym("x", 2 * n), ca.SX.sym("fields", 5 * n)
        load, dt = ca.SX.sym("load"), ca.SX.sym("dt")
        goal, speed, kp, kd, push = ca.vertsplit(fields, n)
        torque, damping = servo(x, goal, speed, kp, kd, push, arm.limits.torque, arm.actuators)
        following = advance(carrying(arm.tree, load), x, torque, dt, damping)
        self._step = Kernel(ca.Function("advance", [x, fields, load, dt], [ca.densify(following)]), lanes=1)
        self._block, self._out, self.leaving = np.zeros(7 * n + 2), np.zeros(2 * n), np.zeros(2 * n)
        self._q, self._v, self._law = self._block[:n], self._block[n : 2 * n], self._block[2 * n : -2].reshape(5, n)
        # Torques that are no numbers are not observed. Zeros would be taken for a plant without sensors.
        self._at_rest, self._unmeasured = resting_state(arm, task.start), np.full(n, np.nan)

    def start(self) -> State:
        task, h = self._task, self._task.dt / self._substeps
        self._q[:], self._v[:], self._block[-2:] = task.start, 0.0, (task.ball.mass, h)
        self.leaving[:], self._done, self._release = self._block[: len(self._out)], 0, (RELEASE - 0.5) * task.step / h
        return self.read(0.0)

    def read(self, time: float) -> State:
        return State(time, self._q, self._v, self._unmeasured, self._at_rest.age, self._at_rest.command)

    def write(self, command: Command) -> None:
        law = drive(self._actuators, command, self._q, self._v)
        rows = self._law
        rows[V], rows[KP], rows[KD], rows[TORQUE] = law.v, law.kp, law.kd, law.torque
        goal_speed, step = self._actuators.goal_speed, self._step.address
        count = self._substeps if goal_speed is None else 1  # steps for which the devices' target stays where it is
        for _ in range(self._substeps // count):
            stride = np.inf if goal_speed is None or not self._done else goal_speed * self._block[-1]
            rows[Q] = np.minimum(np.maximum(law.q, rows[Q] - stride), rows[Q] + stride)
            _integrate(step, self._block, self._out, self.leaving, self._done, count, self._release)
            self._done += count

    def hold(self, *_: object) -> None:
        """Do nothing: each rehearsal starts anew."""

    release = add_object = set_obstacles = may_touch = close = hold


class Rehearsal:
    """Finds where a motion really sends the ball, which is not quite where it would if the arm followed exactly.

    Its methods take the task, which may be the controller's with another target.
    """

    def __init__(self, controller: ThrowController) -> None:
        self._controller, self._plant = controller, _ModelPlant(controller.task)
        self._loop = Loop(controller.arm, self._plant, controller.dt)

    def run(self, task: Throw, poses: Array, whole: bool = True, step: float | None = None) -> tuple[Array, bool]:
        """Return the landing less the goal (m, (3,)), and whether the safety layer acted.

        Without `whole` it stops at the release. For `step`, see `ThrowController.timed`.
        """
        loop, ticks = self._loop, math.ceil((STEPS if whole else RELEASE) * task.step / task.dt)
        loop.index, loop.tally = 0, Tally()
        loop.take_hold()
        self._controller.follow(self._controller.timed(poses, step), loop.state)
        expectation = loop.guard.prepare(self._controller.trajectory)  # as in the run itself
        loop.inputs.append(Input("run", activity=Activity(self._controller, ticks * task.dt, expectation=expectation)))
        loop.run(clock.lockstep(), lambda: loop.index >= ticks or not loop.engaged)
        if loop.interrupted:
            raise KeyboardInterrupt
        miss = task.landing(*self._plant.leaving.reshape(2, -1)) - task.values["goal"]
        return miss, bool(loop.tally.interventions or loop.reason)

    def aim(self, task: Throw, poses: Array, rounds: int = 8) -> Array:
        """Return the motion with the least change that takes its rehearsed landing to the goal, or toward it."""
        n, unit, size = task.arm.n, task.envelope.unit, SHAPES.shape[1]
        nudges = np.vstack([np.zeros(n * size), _NUDGE * np.eye(n * size)]).reshape(-1, size, n) * unit
        best, least = poses, np.inf
        for _ in range(rounds):
            miss = self.run(task, poses, whole=False)[0]
            if not np.linalg.norm(miss) < least:
                break
            best, least = poses, float(np.linalg.norm(miss))
            if least < _NEAR_ENOUGH:
                break
            around = poses[RELEASE - 1 : RELEASE + 1] + SHAPES[RELEASE - 1 : RELEASE + 1] @ nudges
            landings = task.landing(around.mean(axis=1), (around[:, 1] - around[:, 0]) / task.step)
            change = np.linalg.lstsq((landings[1:] - landings[0]).T[:2] / _NUDGE, -miss[:2], rcond=1e-3)[0]
            change *= min(1.0, _LONGEST_STRIDE / (np.linalg.norm(change) + 1e-12))
            poses = poses + SHAPES @ change.reshape(size, n) * unit
        return best

    def violation(self, task: Throw, poses: Array, step: float | None = None) -> str | None:
        """Return why this motion must not be run, if there is a reason."""
        miss, acted = self.run(task, poses, step=step)
        if acted:
            return "the arm would pass its limits"
        if not np.linalg.norm(miss) <= task.tolerance:
            return f"the ball would miss by {np.linalg.norm(miss):.2f} m"
        return task.collision(poses)
