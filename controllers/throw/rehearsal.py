"""A throw on the model, tick by tick, with the feedback and the safety layer that the run will have."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.pi2 import Following
from armloop.controllers.solvers.pi2.primitives import states_of
from armloop.controllers.throw.search import SHAPES
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.stepping import advance, servo
from armloop.runtime.actuation import drive
from armloop.runtime.interface import Command, State
from armloop.runtime.safety.layer import Safety
from armloop.tasks.throw.ball import carrying
from armloop.tasks.throw.task import RELEASE, STEPS, Throw

_LONGEST_STEP = 1e-3
_NEAR_ENOUGH = 2e-4  # m
_LONGEST_STRIDE = 0.02  # of the weights
_NUDGE = 1e-6


class ThrowTracker(Following):
    """Follows a throw's motion and works the gripper."""

    def __init__(self, task: Throw, bandwidth: float | None = None) -> None:
        super().__init__(task, bandwidth)
        self._task = task
        q, v, a = (ca.SX.sym(name, task.arm.n) for name in "qva")
        dt, load = ca.SX.sym("dt"), ca.SX.sym("load")
        self.torque = Kernel(ca.Function("torque", [q, v, a, dt, load], [task.torque(q, v, a, dt, load)]))

    def prepare(self, poses: Array, state: State, step: float | None = None) -> None:
        """Get ready for a motion. If its `step` is not the task's, it is shifted so that its release is on time."""
        task, n = self._task, self._task.arm.n
        step = step or task.step
        states = states_of(np.vstack([poses, poses[-1]]), step)
        accelerations = np.diff(states[:, n:], axis=0) / step
        torques = self.torque(states[:-1, :n], states[:-1, n:], accelerations, step, task.values["load"])
        self.follow(states, step, state, torques, start=(RELEASE - 0.5) * (task.step - step))

    def act(self, state: State) -> Command:
        # An estimator may stamp states between ticks. The motion keeps to the ticks, as the gripper must.
        dt = self._task.dt
        time = dt * math.floor(state.time / dt + 0.499)
        command = super().act(State(time, state.q, state.v, state.torque, state.age, state.command))
        command.grip = float(time < self._task.opens_at - dt / 2)
        return command


class Rehearsal:
    """Finds where a motion really sends the ball, which is not quite where it would if the arm followed exactly.

    Its methods take the task, which may be this one's with another target.
    """

    def __init__(self, task: Throw, bandwidth: float | None = None) -> None:
        arm, n = task.arm, task.arm.n
        self._state = State(0.0, task.start, np.zeros(n), np.zeros(n), np.zeros(n), Command())
        self.performer, self._safety = ThrowTracker(task, bandwidth), Safety(arm, task.dt, self._state)
        self._substeps = max(math.ceil(task.dt / _LONGEST_STEP - 1e-6), arm.substeps(task.dt, arm.actuators.kind))
        x, fields = ca.SX.sym("x", 2 * n), ca.SX.sym("fields", 5 * n)
        load, dt = ca.SX.sym("load"), ca.SX.sym("dt")
        goal, speed, kp, kd, push = ca.vertsplit(fields, n)
        torque, damping = servo(x, goal, speed, kp, kd, push, arm.limits.torque)
        following = advance(carrying(arm.tree, load), x, torque, dt, damping)
        self._advance = Kernel(ca.Function("advance", [x, fields, load, dt], [following]), lanes=1)

    def run(self, task: Throw, poses: Array, whole: bool = True, step: float | None = None) -> tuple[Array, bool]:
        """Return the landing less the goal (m, (3,)), and whether the safety layer acted.

        Without `whole` it stops at the release. For `step`, see `ThrowTracker.prepare`.
        """
        n, dt, safety, h = task.arm.n, task.dt, self._safety, task.dt / self._substeps
        self.performer.prepare(poses, self._state, step)
        safety.forget()
        row = np.r_[task.start, np.zeros(6 * n), task.ball.mass, h][None]
        x, fields, following = row[0, : 2 * n], row[0, 2 * n : 7 * n].reshape(5, n), np.zeros((1, 2 * n))
        state, applied, effort = replace(self._state, q=x[:n], v=x[n:]), np.empty((5, n)), np.empty(n)
        release, leaving, acted = (RELEASE - 0.5) * task.step / h, x.copy(), False
        for tick in range(math.ceil((STEPS if whole else RELEASE) * task.step / dt)):
            state.time, safety.x[:] = tick * dt, x
            asked = self.performer.act(state)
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

    def trouble(self, task: Throw, poses: Array, step: float | None = None) -> str | None:
        """Return why this motion must not be run, if there is a reason."""
        miss, acted = self.run(task, poses, step=step)
        if acted:
            return "the arm would pass its limits"
        if not np.linalg.norm(miss) <= task.tolerance:
            return f"the ball would miss by {np.linalg.norm(miss):.2f} m"
        return task.collision(poses)
