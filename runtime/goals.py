"""From goals that come at any rate, singly or in chunks, to where the goal is at any time and how fast it moves."""

import math
from dataclasses import dataclass, replace

import numpy as np

from armloop.common.arrays import Array
from armloop.runtime.messages import Message, Topics

GOAL = "goal"
"""The topic of streamed goals."""

FAR = 0.3
"""A goal this many rad from the arm is far: it no longer continues the motion, but is somewhere to go."""

SILENCE = 0.5
"""Seconds after its last goal at which a stream has ended."""

_STREAM = 3  # messages that make a stream. Fewer are places to go, as for a move
_SMOOTHING = 16.0  # rad/s, of the filter on single goals: more follows a hand more closely, and its tremor too
# A goal breaks with the motion so far if it is further from its prediction than so many rad, seconds of that motion,
# and times the usual surprise, which is a mean over so many seconds.
_BREAK, _BREAK_TIME, _BREAK_FACTOR, _HABIT = 0.006, 0.008, 3.5, 0.3
_PREDICTION = 0.05  # s for which single goals are extrapolated. Rarer ones are interpolated, and so followed late
_OVERDUE = 0.4, 1.2  # times that past a goal's turn, between which the prediction fades: one may be late, or lost
_PREVIEW = 0.06  # s ahead over which a goal's speed is taken, which makes up for the time that it takes to gain it
_BLENDING = 8.0  # rad/s at which a chunk's disagreement with the one before dies away


def goal_topics(n: int) -> Topics:
    """Return the `topics` of a controller that takes the goals of `follow`, on an arm with `n` joints."""
    return {GOAL: {"q": n, "position": 3, "orientation": 4, "grip": 1}}


@dataclass(frozen=True)
class _Line:
    """Single goals, of which the `last` came at `time`, through a fading-memory (alpha-beta-gamma) filter."""

    time: float
    last: Array
    position: Array
    speed: Array
    acceleration: Array
    slope: Array  # from the goal before
    period: float = 0.0  # the longest of late
    surprise: float = 0.0  # the usual one: noise and jitter, rad
    before: "_Line | None" = None  # for a goal that replaces the last, at the same time

    @property
    def end(self) -> float:
        return self.time

    def extended(self, time: float, goal: Array) -> "_Line":
        """Return the line that follows from one more goal."""
        if (gap := time - self.time) < 1e-6:
            return self.before.extended(time, goal) if self.before else _standing(time, goal)
        if gap > SILENCE + 1e-6:
            return _standing(time, goal)
        speed = self.speed + self.acceleration * gap
        slope, surprise = (goal - self.last) / gap, goal - self.position - (self.speed + speed) * gap / 2
        size = np.abs(surprise).max()
        most = _BREAK + _BREAK_TIME * np.abs(speed).max() + _BREAK_FACTOR * self.surprise
        if size > most or gap > 2 * _PREDICTION:  # only a speed that two steps agree on is one
            speed = np.clip(slope, np.minimum(self.slope, 0.0), np.maximum(self.slope, 0.0))
            position, acceleration = goal, np.zeros(len(goal))
        else:
            memory = math.exp(-_SMOOTHING * gap)
            position = goal - memory**3 * surprise
            speed = speed + 1.5 * (1 - memory) ** 2 * (1 + memory) / gap * surprise
            acceleration = self.acceleration + (1 - memory) ** 3 / gap**2 * surprise
        period = max(gap, 0.8 * self.period + 0.2 * gap)
        usual = self.surprise + (min(size, most) - self.surprise) * gap / (gap + _HABIT)
        return _Line(time, goal, position, speed, acceleration, slope, period, usual, replace(self, before=None))

    def at(self, time: float) -> tuple[Array, Array]:
        usual = max(self.period, _PREDICTION)
        late, lost = (usual + each * _PREDICTION for each in _OVERDUE)
        age = min(max(time - self.time, 0.0), lost)
        trust, ahead = min((lost - age) / (lost - late), 1.0), age - usual + _PREDICTION
        predicted = self.position + ahead * (self.speed + ahead / 2 * self.acceleration)
        speed = self.speed + (ahead + _PREVIEW / 2) * self.acceleration
        return self.last + trust * (predicted - self.last), trust * speed


def _standing(time: float, goal: Array) -> _Line:
    return _Line(time, goal, goal, *np.zeros((3, len(goal))))


@dataclass(frozen=True)
class _Chunk:
    """Goals `dt` apart from `time` on. What was left of the chunk before, an `offset` and its `rate`, fades `since`."""

    time: float
    rows: Array
    dt: float
    since: float = 0.0
    offset: Array | float = 0.0
    rate: Array | float = 0.0

    @property
    def end(self) -> float:
        return self.time + (len(self.rows) - 1) * self.dt

    @property
    def last(self) -> Array:
        return np.asarray(self.rows[-1])

    def _position(self, time: float) -> Array:
        place = min(max((time - self.time) / self.dt, 0.0), len(self.rows) - 1.0)
        row = min(int(place), len(self.rows) - 2)
        return np.asarray(self.rows[row] + (place - row) * (self.rows[row + 1] - self.rows[row]))

    def at(self, time: float) -> tuple[Array, Array]:
        # Its end is no reason to slow down before it, for the next chunk may be on its way.
        position, until = self._position(time), min(time + _PREVIEW, self.end)
        speed = (self._position(until) - self._position(until - _PREVIEW)) / _PREVIEW * (time < self.end)
        age = time - self.since
        fading, drift = math.exp(-_BLENDING * age), self.rate + _BLENDING * self.offset
        return position + (self.offset + drift * age) * fading, speed + (self.rate - _BLENDING * drift * age) * fading


class GoalBuffer:
    """Turns messages with the field `q` into one goal for each instant. Times must not run backward.

    Single goals are filtered, and extrapolated a little to make up for their age. A chunk takes over when its first row
    is due, or at once if that is past, and is blended into the one before.

    Args:
        q: The goal until the first message, (n,).
        unit: What counts as a radian at each joint, (n,).
    """

    def __init__(self, q: Array, unit: Array) -> None:
        self._unit, self._count = unit, 0
        self._source: _Line | _Chunk = _standing(-math.inf, q / unit)
        self._waiting: list[Message] = []
        self._grips: Message | None = None

    def add(self, message: Message) -> None:
        """Take a message, in place of those that are due no earlier and still wait."""
        self._waiting = [each for each in self._waiting if _start(each) < _start(message)] + [message]

    def at(self, time: float) -> tuple[Array, Array]:
        """Return the goal and its speed, (n,) each."""
        while self._waiting and _start(self._waiting[0]) <= time:
            self._take(self._waiting.pop(0), time)
        position, speed = self._source.at(time)
        return position * self._unit, speed * self._unit

    def grip(self, time: float) -> float | None:
        """After `at`: return the gripper's goal if a message has one for this time. Its last is returned once."""
        if (message := self._grips) is None:
            return None
        rows = message.values["grip"]
        row = int((time - _start(message)) / message.dt) if len(rows) > 1 else 0
        if row >= len(rows) - 1:
            row, self._grips = -1, None
        return float(rows[row, 0])

    def is_idle(self, time: float) -> bool:
        """Return whether all goals are past."""
        return not self._waiting and time > self._source.end

    def has_ended(self, time: float) -> bool:
        """Return whether goals were streaming, and have stopped."""
        return self._count >= _STREAM and time > self._source.end + SILENCE + _PREDICTION

    def hold(self, q: Array) -> None:
        """End the stream, and make `q` the goal."""
        self._source, self._count = _standing(-math.inf, q / self._unit), 0

    def _take(self, message: Message, now: float) -> None:
        rows, time, old = message.values["q"] / self._unit, _start(message), self._source
        if time < old.time:  # it has been overtaken
            return
        if len(rows) == 1:
            self._source = old.extended(time, rows[0]) if isinstance(old, _Line) else _standing(time, rows[0])
        else:
            self._source = new = _Chunk(time, rows, message.dt, now)
            (position, speed), (former, former_speed) = new.at(now), old.at(now)
            if isinstance(old, _Chunk) and now < old.end and np.abs(former - position).max() < FAR:
                self._source = replace(new, offset=former - position, rate=former_speed - speed)
        self._count = 1 if time > old.end + SILENCE + 1e-6 else self._count + (time > old.time)
        self._grips = message if "grip" in message.values else None


def _start(message: Message) -> float:
    return message.time or 0.0
