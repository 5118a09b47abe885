"""Catch a ball that only a camera sees, in a cup at the tool."""

import math
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.collision import CollisionChecker
from armloop.runtime.history import History
from armloop.runtime.messages import Message
from armloop.tasks.catch.cup import Cup, Lob
from armloop.tasks.catch.flight import FlightFilter
from armloop.tasks.catch.stance import stance
from armloop.tasks.guided import effort_weights
from armloop.tasks.kinds import CatchOptions
from armloop.tasks.live import LiveParameters
from armloop.tasks.task import Task, with_added
from armloop.tasks.throw.ball import Ball, usual_mass

_STEP, _HORIZON = 0.02, 0.6  # s: a ball is over before finer knots would pay
_FLIGHT, _LONGEST_FLIGHT = 0.9, 2.0  # s: of a simulated lob, and the most that is looked ahead
_REGION, _OUTWARD = 0.45, 0.6  # arm lengths: at most, from the cup to a ball that is gone for; and from base to cup
_ROUNDS = 2  # the limits are held over several plans, and none is late
_HOPELESS = 1.5  # times that reach, beyond which the arm lets a ball go by
_FEWEST_READINGS = 3  # that tell a ball in flight from a stray reading
_BOUNCE = 0.5  # m/s with which the ball may come off the bottom of a cup that stands still
_STAYING = 0.25  # s in the cup after which a ball is no longer about to bounce out
_YIELD = 1.3  # times the speed of giving way that takes off what is beyond that
_GIVING = 0.8  # of the fastest that the joints' limits let the cup give way
_CONTACT, _BRAKING = 0.03, 0.06  # s for which the cup moves with the ball either side of the catch, and to slow it
# Weights of lengths in m, chosen by trial: across the flight and along it, of the speed, and of the cup's axis.
_ACROSS, _ALONG, _PACE, _FACING = 600.0, 150.0, 30.0, 60.0
_EARLY, _AFTER = 0.1, 0.05  # shares of those: at the horizon's end while the catch is beyond it; and after the catch
_POSTURE, _SPEED, _STOP = 2.0, 0.7, 5.0  # of the joints, on the way and at rest


@dataclass(frozen=True)
class _CatchCost:
    """The residuals, on symbols. `_aim` is the cup's position, velocity and axis, and `_weights` those of each."""

    arm: Mechanism
    per_torque: Array

    def running(self, x: Any, u: Any, _stance: Any, _lever: Any, _aim: Any, _weights: Any) -> dict[str, Any]:
        arm, (q, v) = self.arm, ca.vertsplit(x, self.arm.n)
        axis, (across, along, pace, facing, calm) = arm.tool_rotation(q)[:, 2], ca.vertsplit(_weights)
        cup, wanted = arm.tool_position(q) + _lever * axis, _aim[6:]
        miss = cup - _aim[:3]
        place = across * miss + (along - across) * wanted * ca.dot(wanted, miss)
        return {
            "cup": [place, pace * (ca.jtimes(cup, q, v) - _aim[3:6]), facing * (axis - wanted)],
            "posture": [_POSTURE * (q - _stance) / arm.unit, calm * v / arm.unit],
            "effort": self.per_torque * (u - arm.holding_torque(q)),
        }


class Interception(LiveParameters):
    """Turns readings on the topic `ball` into where the cup is to be at each knot.

    The catch is where the ball passes nearest to the waiting cup. The cup meets it there, facing it and giving way.

    Args:
        ready: The middle of the waiting cup, m.
        give: The fastest that it can give way, m/s.
        reach: How far from `ready` a ball is gone for, m.
    """

    def __init__(self, task: "Catch", tracker: FlightFilter, ready: Array, give: float, reach: float) -> None:
        super().__init__(task.live_sizes, task.arm.n, task.clearance)
        self.topics["ball"], self.on_reference = {"position": 3}, False
        self._filter, self._ready, self._give, self._reach = tracker, ready, give, reach
        self._restitution, self._watch = task.options.restitution, task.options.watch
        self._catch: tuple[float, Array, Array] | None = None  # when, where, and the ball's velocity then
        self._first_seen, self._is_news = 0.0, False

    def receive(self, message: Message) -> None:
        if message.topic != "ball":
            return super().receive(message)
        for row, position in enumerate(message.values["position"]):
            time = (message.time or 0.0) + row * message.dt
            if self._catch and (time > self._catch[0] - _CONTACT or time > self._first_seen + (self._watch or np.inf)):
                return  # the ball no longer flies freely
            self._filter.update(time, position)
            if self._filter.count == 1:
                self._first_seen = time
            self._is_news = time >= self._first_seen + (self._watch or 0.0) - _STEP

    def _predicted(self) -> tuple[float, Array, Array] | None:
        """Return the catch to plan for; None unless a ball in flight will pass within about the cup's reach."""
        if self._filter.count < _FEWEST_READINGS or not (passing := self._filter.nearest(self._ready, _LONGEST_FLIGHT)):
            return None
        time, ball, variance = passing
        # While the readings say little, the ball is likelier to come near the cup than they suggest.
        way = (ball[:3] - self._ready) * self._reach**2 / (self._reach**2 + 3 * variance)
        beyond = max(math.hypot(*way) / self._reach, 1.0)
        return (time, self._ready + way / beyond, ball[3:6]) if beyond < _HOPELESS else None

    def update(self, window: Problem, time: float, states: Array) -> Problem:
        window = super().update(window, time, states)
        if self._is_news:
            self._catch, self._is_news = self._predicted(), False
        if self._catch is None:
            return window
        when, point, velocity = self._catch
        speed, since = float(np.linalg.norm(velocity)), window.times - when
        direction, kept = velocity / speed, self._restitution
        give = min(_YIELD * max(kept * speed - _BOUNCE, 0.0) / (1 + kept), self._give)
        fading = np.exp(-np.maximum(since - _CONTACT, 0.0) / _BRAKING)
        travel = give * (np.minimum(since, _CONTACT) + _BRAKING * (1 - fading))
        aim = np.empty((len(since), 9))
        aim[:, :3], aim[:, 3:6] = point + travel[:, None] * direction, (give * fading)[:, None] * direction
        aim[:, 6:] = -direction
        meeting, after = np.clip((_CONTACT + _STEP - np.abs(since)) / _STEP, 0, 1), np.clip(since / _CONTACT, 0, 1)
        weights = np.empty((len(since), 5))
        weights[:, :4] = np.maximum(meeting, _AFTER * after)[:, None] * (_ACROSS, _ALONG, _PACE, _FACING)
        weights[:, 3] = np.maximum(weights[:, 3], _FACING / 2 * after)  # or it would spill the ball
        weights[:, 4] = _SPEED + (_STOP - _SPEED) * (1 - fading) ** 4
        if since[-2] < -_CONTACT:  # be on the way there
            aim[-2:, :3], weights[-2:, :4] = point, _EARLY * np.array([_ACROSS, _ALONG, 0.0, _FACING])
        return window.with_upcoming(_aim=aim, _weights=weights)


class Catch(Task):
    """See `CatchOptions`. The controller learns of the ball only from messages on the topic `ball`."""

    hand = "empty"

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        super().__init__(arm, dt)
        given = self.options = validate(CatchOptions, options, "task")
        self.step, self.horizon, self.duration = max(dt, _STEP), _HORIZON, given.duration
        self.rounds = _ROUNDS
        self.cup = self.attachment = Cup.on(arm, given.diameter / 2, given.depth)
        radius = given.ball.radius or min(0.025, given.diameter / 4)
        self.ball = Ball(given.ball.mass or usual_mass(arm) * 2 / 5, radius, given.drag)
        if radius > min(given.diameter / 2.2, given.depth):
            raise InputError("The ball does not fit in the cup. Change task.ball.radius, task.diameter or task.depth.")
        self._reach, gravity = _REGION * arm.size, arm.tree.gravity
        base, hand = arm.tree.links[0].origin, arm.tool_position(arm.home)
        outward = np.array(given.source or hand + np.array([1e-3, 0, 0])) - base
        outward = outward * [1, 1, 0] / max(np.hypot(*outward[:2]), 1e-9)
        place = np.r_[(base + _OUTWARD * arm.size * outward)[:2], max(hand[2], base[2])]
        self._source = np.array(given.source) if given.source else place + 2.5 * outward
        against = (self._source - place) / _FLIGHT - gravity * _FLIGHT / 2
        if given.stance is None:
            checker = CollisionChecker(with_added(arm, self.cup))
            self.start = stance(arm, self.envelope, checker, place, against / np.linalg.norm(against))
        else:
            self.start = self.pose("stance", given.stance)
        self._facing, self._lever = arm.tool_rotation(self.start)[:, 2], self.cup.offset + (given.depth + radius) / 2
        if self._facing @ against < 0.5 * np.linalg.norm(against):
            raise InputError("At task.stance the cup, along the tool's z, faces away from the ball. Leave it out.")
        self._ready = arm.tool_position(self.start) + self._lever * self._facing
        self.markers = self._ready[None]
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        given, tool = self.options, self.arm.tool_position(self.start)
        spread = min(0.25, 0.35 * self.arm.size) if given.spread is None else given.spread
        self.held_object = Lob(
            self.cup, self.ball, given.restitution, tool, self._source, self._ready, spread, _FLIGHT,
            given.camera_rate, given.noise, given.camera_delay, seed,
        )  # fmt: skip

    def make_problem(self) -> Problem:
        cost, waiting = _CatchCost(self.arm.mechanism, effort_weights(self.arm)), _AFTER * np.array([_ACROSS, _ACROSS])
        parameters = {
            "_stance": self.start,
            "_lever": self._lever,
            "_aim": np.r_[self._ready, 0, 0, 0, self._facing],
            "_weights": np.r_[waiting, 0, _AFTER * _FACING, _STOP],
        }
        return Problem(self.system, self.steps, LeastSquares(cost.running), parameters=parameters)

    def live_parameters(self) -> Interception:
        arm, axis = self.arm, self._facing
        tracker = FlightFilter(arm.tree.gravity, self.ball.resistance, self.options.noise)
        speeds = np.linalg.pinv(arm.jacobian(self.start)) @ np.r_[axis, 0, 0, 0]
        give = _GIVING / max((np.abs(speeds) / self.envelope.speed).max(), 1e-9)
        return Interception(self, tracker, self._ready, give, self._reach)

    def metrics(self, history: History) -> dict[str, Any]:
        """`caught`: the ball ended in the cup. Only a simulation can tell. `readings` counts those that came."""
        metrics = {key: value for key, value in super().metrics(history).items() if not key.startswith("cost")}
        last = next((event for event in reversed(history.events) if event.kind == "cup"), None)
        stays = last and last.details["inside"] and last.time <= history.time[-1] - _STAYING
        caught = bool(stays) if history.simulated else None
        readings = sum(event.kind == "input" and event.details["call"] == "send" for event in history.events)
        return metrics | {"caught": caught, "reached": not metrics["collisions"] and caught, "readings": readings}
