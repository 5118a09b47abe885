"""The thrower and the camera of a simulated catch."""

import math
from collections import deque
from dataclasses import asdict

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.robot import TOOL_SITE
from armloop.runtime.interface import Event
from armloop.runtime.messages import Message
from armloop.sim.ball import PARKED
from armloop.sim.physics import Physics
from armloop.tasks.catch.cup import Lob
from armloop.tasks.catch.flight import flight
from armloop.tasks.throw.ball import BALL

_NEAR, _PATIENCE = 0.03, 1.2  # m from where it waits at which the tool counts as ready, and s that it must stay so
_DISTANCE, _SIDEWAYS, _TIMING, _DRAG = 0.2, 0.3, 0.1, 0.2  # how far throws differ: a share, m, and two shares
_OUT_OF_SIGHT = 100.0  # m from the origin; the ball waits beyond that


class LobbedBall:
    """A prop, as `BallInPlay` is. It lobs the ball once the cup is ready, differently for each seed.

    The cup is fitted when the tool first gets there, since an arm at rest may have no room for it.
    The events are `ball` at the start, `lob` (position, velocity), and `cup` (inside) whenever that changes.
    """

    def __init__(self, lob: Lob) -> None:
        self._lob, self._inside = lob, False
        self._due, self._thrown = math.inf, False

    def edit(self, source: mujoco.MjSpec) -> None:
        """Append the cup and the ball."""
        self._lob.cup.add_mass(source)
        self._lob.add_to(source)

    def attach(self, physics: Physics) -> None:
        """Have the thrower watch the arm."""
        model, data, joint = physics.model, physics.data, physics.data.joint(BALL)
        first, self._physics, self._tool = model.joint(BALL).dofadr[0], physics, data.site(TOOL_SITE)
        self._position, self._velocity = joint.qpos[:3], joint.qvel[:3]
        self._force, self._damping = data.qfrc_applied[first : first + 3], model.dof_damping[first : first + 6]
        self._damping[:], physics.harmless[model.body(BALL).id], physics.on_step = PARKED, True, self._step
        physics.events.append(Event(physics.time, "ball", asdict(self._lob.ball)))
        cup = self._lob.cup.geoms(model)
        self._unfitted = cup, model.geom_contype[cup], model.geom_conaffinity[cup]
        model.geom_contype[cup] = model.geom_conaffinity[cup] = 0
        self._start = self._throw(np.array(model.opt.gravity), physics.world.drag_scale)

    def position(self) -> Array:
        """Return where the ball's centre is, m, (3,)."""
        return np.array(self._position)

    def _throw(self, gravity: Array, drag_scale: float) -> Array:
        """Return the ball's first `[position, velocity, resistance]`."""
        lob = self._lob
        distance, sideways, timing, drag, area, turn = np.random.default_rng([lob.seed, 0]).uniform(-1, 1, 6)
        way = (lob.source - lob.aim) * [1, 1, 0]
        source = (
            lob.source + _DISTANCE * distance * way + _SIDEWAYS * sideways * np.cross([0, 0, 1], way) / math.hypot(*way)
        )
        aim = lob.aim + lob.spread * math.sqrt(abs(area)) * np.array(
            [math.cos(np.pi * turn), math.sin(np.pi * turn), 0]
        )
        seconds, resistance = (
            lob.seconds * (1 + _TIMING * timing),
            lob.ball.resistance * drag_scale * (1 + _DRAG * drag),
        )
        start = np.r_[source, 0, 0, 0, resistance]
        for _ in range(30):
            start[3:6] += (aim - flight(start, gravity, seconds)[-1, :3]) / seconds
        return np.asarray(start)

    def _step(self, time: float, step: float) -> None:
        lob, events = self._lob, self._physics.events
        if not self._thrown:
            if math.dist(self._tool.xpos, lob.ready) >= _NEAR:
                self._due = math.inf
            elif self._due == math.inf:
                model, (cup, types, affinities) = self._physics.model, self._unfitted
                self._due, model.geom_contype[cup], model.geom_conaffinity[cup] = time + _PATIENCE, types, affinities
            if time < self._due:
                return
            self._position[:], self._velocity[:] = self._start[:3], self._start[3:6]
            self._damping[:], self._thrown = 0.0, True
            events.append(
                Event(time, "lob", {"position": self._position.tolist(), "velocity": self._velocity.tolist()})
            )
        self._force[:] = -lob.ball.mass * self._start[6] * math.hypot(*self._velocity) * self._velocity
        if self._inside != lob.cup.holds((self._position - self._tool.xpos) @ self._tool.xmat.reshape(3, 3)):
            self._inside = not self._inside
            events.append(Event(time, "cup", {"inside": self._inside}))


class Camera:
    """Makes late, noisy readings of the ball at its own rate, as messages on the topic `ball`."""

    def __init__(self, lob: Lob) -> None:
        self._lob, self._random = lob, np.random.default_rng([lob.seed, 1])
        self._next, self._pending = -math.inf, deque[Message]()

    def watch(self, time: float, position: Array) -> list[Event]:
        """Take the ball's true position at `time` (s), and return the readings that arrive by then."""
        lob, arrived = self._lob, []
        if time >= self._next and math.hypot(*position) < _OUT_OF_SIGHT:
            self._next = max(self._next, time - 0.5 / lob.rate) + 1 / lob.rate
            seen = position + self._random.normal(0.0, lob.noise, (1, 3))
            self._pending.append(Message("ball", {"position": seen}, time))
        while self._pending and (self._pending[0].time or 0.0) + lob.delay <= time + 1e-9:
            arrived.append(self._pending.popleft().as_event())
        return arrived
