"""The truth about a simulated arm whose motors would obey any command, so that only the safety layer limits it."""

import copy
from dataclasses import replace

import numpy as np

from armloop.runtime import Command, State
from armloop.runtime.actuation import drive
from armloop.runtime.safety.guard import Guard
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.stop import Stop
from armloop.sim import WorldSpec
from armloop.sim.physics import Physics


def strengthened(robot):
    model = copy.copy(robot.model)
    model.actuator_forcerange[: len(robot.joints)] *= 100
    return replace(robot, model=model, limits=replace(robot.limits, torque=100 * robot.limits.torque))


class Bench:
    """Runs commands through the safety layer into MuJoCo, and keeps `q` and `v` of every physics step.

    Attributes:
        torque: For each tick, the mean torque at the motors' shafts.
        effort: The same, before a servo's back-EMF is taken off.
        reason: Why the layer stopped the arm. A `Stop` is in charge from then on.
    """

    def __init__(self, arm, dt=None, start=None, estimator=None, strong=True, **world):
        self.arm, self.dt, self.estimator = arm, dt or 1 / (arm.robot.spec.rate or 500), estimator
        robot = strengthened(arm.robot) if strong else arm.robot
        self.physics = Physics(robot, WorldSpec(**world), arm.home if start is None else start)
        self.physics.on_step = self._note
        self.command, self.reason, self.stop, self._length = self.physics.hold(), None, None, 0.0
        self.q, self.v, self.torque, self.flags = [self.physics.q], [self.physics.v], [], []
        self.effort = []
        self.safety = Safety(arm, self.dt, self.read())
        self.guard = Guard(arm, self.safety, self.dt)
        self.guard.expect(None, self.physics.q)
        if estimator:
            estimator.reset(self.read())

    def read(self):
        physics, step = self.physics, self.physics.world.resolution
        q = np.rint(physics.q / step) * step if step else physics.q
        return State(physics.time, q, physics.v, physics.torque, np.zeros(self.arm.n), self.command)

    def _note(self, _time, length):
        """Account for the step just made. MuJoCo reports its first torque, and integrates damping implicitly."""
        physics, n = self.physics, self.arm.n
        if self._length:
            torque = physics.data.actuator_force[:n] + self._damping * (physics.v - self.v[-1])
            self.effort[-1] += torque * self._length / self.dt
            self.torque[-1] += (torque - self.arm.robot.curve.back_emf * physics.v) * self._length / self.dt
            self.q.append(physics.q)
            self.v.append(physics.v)
        self._length, self._damping = length, physics.model.actuator_biasprm[:n, 2].copy()

    def run(self, seconds, act):
        """`act(state)` returns q, v, kp, kd and torque; without it, the arm is stopped."""
        for _ in range(round(seconds / self.dt)):
            state = self.read()
            if self.estimator:
                state = self.estimator.update(state)
                self.safety.load[:] = self.estimator.load
            self.state, self.safety.x[:] = state, np.r_[state.q, state.v]
            if act and not self.stop:
                self._filter(act(state))
            if self.reason or not act:
                self.stop = self.stop or Stop(self.arm, self.safety, self.dt, state)
                asked = self.stop.act(state)
                self._filter((asked.q, asked.v, asked.kp, asked.kd, asked.torque))
            self.physics.command(drive(self.arm.actuators, self.command, state.q, state.v))
            self.torque.append(np.zeros(self.arm.n))
            self.effort.append(np.zeros(self.arm.n))
            self.physics.advance(self.dt)
            self._note(self.physics.time, 0.0)
        return self

    def _filter(self, fields):
        n = self.arm.n
        requested, applied = np.array([np.broadcast_to(field, n) for field in fields], float), np.empty((5, n))
        if self.stop:
            verdict = self.safety.filter(requested, self.state.age, self.dt, True, applied, np.empty(n))
        else:
            verdict = self.guard.filter(self.state.time, requested, self.state.age, self.dt, applied, np.empty(n))
        if isinstance(verdict, str):
            self.reason = verdict
        else:
            self.command = Command(*applied)
            self.flags.append(verdict)

    def assert_within_limits(self):
        limits = self.arm.limits
        assert (self.q >= limits.low).all() and (self.q <= limits.high).all()
        assert (np.abs(self.v) / limits.speed).max() <= 1
        assert (np.abs(self.torque) / limits.torque).max() <= 1.01
        assert not self.physics.events
