"""A throw on the model, tick by tick, with the feedback and the safety layer that the run will have."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.base import PlanningController
from armloop.controllers.throw.search import SHAPES
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.stepping import advance, servo
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import drive
from armloop.runtime.interface import Command, State
from armloop.runtime.safety.layer import Safety
from armloop.tasks.throw.ball import carrying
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
        command = super().act(State(time, state.q, state.v, state.torque, state.age, state.command))
        command.grip = float(time < self.task.opens_at - dt / 2)
        return command


class Rehearsal:
    """Finds where a motion really sends the ball, which is not quite where it would if the arm followed exactly.

    Its methods take the task, which may be the controller's with another target.
    """

    def __init__(self, controller: ThrowController) -> None:
        task, arm, n = controller.task, controller.arm, controller.arm.n
        self._state = State(0.0, task.start, np.zeros(n), np.zeros(n), np.zeros(n), Command())
        self._controller, self._safety = controller, Safety(arm, task.dt, self._state)
        self._substeps = max(math.ceil(task.dt / _LONGEST_STEP - 1e-6), arm.substeps(task.dt, arm.actuators.kind))
        x, fields = ca.SX.sym("x", 2 * n), ca.SX.sym("fields", 5 * n)
        load, dt = ca.SX.sym("load"), ca.SX.sym("dt")
        goal, speed, kp, kd, push = ca.vertsplit(fields, n)
        torque, damping = servo(x, goal, speed, kp, kd, push, arm.limits.torque)
        following = advance(carrying(arm.tree, load), x, torque, dt, damping)
        self._advance = Kernel(ca.Function("advance", [x, fields, load, dt], [following]), lanes=1)

    def run(self, task: Throw, poses: Array, whole: bool = True, step: float | None = None) -> tuple[Array, bool]:
        """Return the landing less the goal (m, (3,)), and whether the safety layer acted.

        Without `whole` it stops at the release. For `step`, see `ThrowController.timed`.
        """
        n, dt, safety, h = task.arm.n, task.dt, self._safety, task.dt / self._substeps
        self._controller.follow(self._controller.timed(poses, step), self._state)
        safety.forget()
        row = np.r_[task.start, np.zeros(6 * n), task.ball.mass, h][None]
        x, fields, following = row[0, : 2 * n], row[0, 2 * n : 7 * n].reshape(5, n), np.zeros((1, 2 * n))
        state, applied, effort = replace(self._state, q=x[:n], v=x[n:]), np.empty((5, n)), np.empty(n)
        release, leaving, acted = (RELEASE - 0.5) * task.step / h, x.copy(), False
        for tick in range(math.ceil((STEPS if whole else RELEASE) * task.step / dt)):
            state.time, safety.x[:] = tick * dt, x
            asked = self._controller.act(state)
            fields[:] = asked.q, asked.v, asked.kp, asked.kd, asked.torque
            acted |= bool(safety.filter(fields, state.age, dt, False, applied, effort))
            law = drive(replace(task.arm.actuators, gain=None), Command(*applied), state.q, state.v)
            fields[:] = law.q, law.v, law.kp, law.kd, law.torque
            for count in range(tick * self._substeps, (tick + 1) * self._substeps):
                self._advance.into(row, following)
                if count < release <= count + 1:
                    leaving, row[0, -2] = x + (release - count) * (following[0] - x), 0.0
                x[:] = following[0]
        return task.landing(leaving[:n], leaving[n:]) - task.values["goal"], acted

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
