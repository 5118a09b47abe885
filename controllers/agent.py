"""The controller that does what messages tell it: the loop's end of a Gymnasium environment."""

import math

import numpy as np

from armloop.dynamics.arm import Arm
from armloop.planning.pacing import GENTLE_SPEED
from armloop.runtime.interface import Command, State
from armloop.runtime.messages import Message
from armloop.tasks.task import Task

ACTION = "action"
"""The topic of an agent's actions."""

_LEASH = 0.2  # rad by which the goal may lead an arm that is held back; the safety layer stops at 0.35
_GRACE = 0.05  # s for which an action outlasts two of its periods, for an agent's uneven pace
_APPROACH = 0.1  # s: the time constant with which a goal position is met


class AgentController:
    """Holds the arm until a message has `torque`, speeds `v` or a goal `q`, with which `v` is the pace. Each is (n,).

    Speeds build up evenly over the message's `dt`. An action lasts for twice that, and then the arm stops and holds.
    """

    def __init__(self, arm: Arm, task: Task, dt: float) -> None:
        self._dt, self._envelope, self._leash = dt, task.envelope, _LEASH * arm.unit
        self._gentle = GENTLE_SPEED * arm.unit
        self.topics = {ACTION: {"q": arm.n, "v": arm.n, "torque": arm.n, "grip": 1}}

    def reset(self, state: State) -> None:
        self._q, self._v = state.q.copy(), np.zeros(len(state.q))
        self._due = self._until = -math.inf

    def receive(self, message: Message) -> None:
        self._action = {name: rows[0] for name, rows in message.values.items()}
        self._due = (message.time or 0.0) + message.dt
        self._until = self._due + message.dt + _GRACE

    def act(self, state: State) -> Command:
        action, envelope = self._action if state.time < self._until else {}, self._envelope
        grip = float(action["grip"][0]) if "grip" in action else None
        if "torque" in action:
            self._q, self._v = state.q.copy(), state.v.copy()
            return Command(torque=action["torque"], grip=grip)
        wanted = action.get("v", 0.0)
        if "q" in action:
            way, pace = action["q"] - self._q, np.abs(action.get("v", self._gentle))
            wanted = np.sign(way) * np.minimum(np.abs(way) / _APPROACH, pace)
        a, most = (wanted - self._v) / max(self._due - state.time, self._dt), envelope.acceleration
        v = self._v + self._dt * np.minimum(np.maximum(a, -most), most)
        low, high = np.maximum(envelope.low, state.q - self._leash), np.minimum(envelope.high, state.q + self._leash)
        free = self._q + v * self._dt
        self._q = np.minimum(np.maximum(free, low), high)
        self._v = v * (self._q == free)
        return Command(self._q, self._v, grip=grip)
