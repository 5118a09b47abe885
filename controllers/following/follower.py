"""The controller behind `follow`: goals in, and a reference for the tracker out."""

import math
from dataclasses import replace

import numpy as np

from armloop.controllers.following.avoidance import Avoidance
from armloop.controllers.following.pursuit import Pursuit
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import PLANNING_STEP, Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.goals import SILENCE, GoalBuffer, goal_topics
from armloop.runtime.interface import Command, State
from armloop.runtime.messages import Message
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.settings import AT_REST

# rad kept from the ends of the ranges, for errors in tracking. A servo's link also hangs past its encoder, by backlash.
_MARGIN, _SERVO_MARGIN = 0.005, 0.02
_PRESSING = 0.04  # rad by which the reference may lead into what the arm may touch: about a fifth of a motor's torque
_KNOTS = np.arange(4.0)[:, None] - 0.5  # in steps: a Trajectory has each knot's speed half a step before it


class Follower:
    """A Listener that follows goals for as long as it is asked to act. Building it compiles nothing.

    Args:
        tracker: Has been reset. It is the one that follows moves, so its integral term carries over.
        safety: The loop's, for its limits and the payload.
        tool_speed: The tool's greatest, m/s.
    """

    def __init__(
        self, arm: Arm, dt: float, tracker: TrajectoryTracker, safety: Safety, avoidance: Avoidance, tool_speed: float
    ) -> None:
        self._arm, self._tracker, self._safety, self.topics = arm, tracker, safety, goal_topics(arm.n)
        self._dt, self._step, self._omega = dt, dt * max(1, round(PLANNING_STEP / dt)), bandwidth(dt)
        margin = _SERVO_MARGIN if arm.actuators.kind == "position" else _MARGIN
        self.pursuit = Pursuit(safety.envelope, avoidance, self._step, tool_speed, margin)

    def reset(self, state: State) -> None:
        """Begin at time 0 in `state`, without a goal. A tick may call this."""
        self.pursuit.start(state.q, state.v * (np.abs(state.v).max() > AT_REST))
        self._goals, self._due, self._time = GoalBuffer(state.q, self._arm.unit), -math.inf, -math.inf

    def take_over(self, state: State, leaning: bool) -> None:
        """After `reset`, if the tracker was not in charge: see its `take_over`, which needs an arm at rest."""
        self._hand_over(0.0)
        self._tracker.take_over(replace(state, time=0.0), leaning or not self.pursuit.is_still)

    def receive(self, message: Message) -> None:
        self._goals.add(message)

    def is_settled(self) -> bool:
        """Return whether no goal is still to come, and the reference stands still."""
        return self._goals.is_idle(self._time - self._step) and self.pursuit.is_still

    def act(self, state: State) -> Command:
        goals, grip = self._goals, None
        if state.time > self._due - self._dt / 2:  # after missed ticks it goes on from where it was, as the arm does
            self._time, self._due = state.time, state.time + self._step
            goal, speed = goals.at(state.time)
            if goals.has_ended(state.time):
                goals.hold(goal := self.pursuit.toward(goal))
            if state.in_contact and not self._tracker.impedance:  # stiff feedback must not press as far as it is told
                way = goal - state.q
                share = 1 / max(1.0, np.abs(way / self._arm.unit).max() / _PRESSING)
                goal, speed = state.q + share * way, share * speed
            self.pursuit.advance(goal, speed, state, self._safety.loaded)
            if self.pursuit.is_still and goals.is_idle(state.time - SILENCE):  # a way that clears later starts nothing
                goals.hold(self.pursuit.q)
            self._hand_over(state.time)
            grip = goals.grip(state.time)
        command = self._tracker.act(state)
        command.grip = grip
        return command

    def _hand_over(self, time: float) -> None:
        """Have the tracker follow the step that begins at `time`."""
        pursuit, h, gains = self.pursuit, self._step, None
        q = pursuit.q + h * _KNOTS * pursuit.v + h * h * (_KNOTS**2 / 2 - 1 / 8) * pursuit.a
        states = np.hstack([q, pursuit.v + h * (_KNOTS - 0.5) * pursuit.a])
        if self._tracker.needs_gains:  # what its LQR comes to: the same bandwidth at every joint
            mass = self._arm.mass_matrix(pursuit.q).reshape(1, self._arm.n, self._arm.n)
            gains = np.concatenate([self._omega**2 * mass, 2 * self._omega * mass], axis=2)
        self._tracker.follow(Trajectory(states, h, gains=gains, start=time - h / 2))
