"""The real driver on an emulator that it starts itself, with the truth beside the readings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armloop.dynamics.objects import loose_bodies
from armloop.dynamics.robot import Robot
from armloop.hw.emulator.host import Host
from armloop.hw.emulator.remote import take_events
from armloop.hw.emulator.wire import Emulator
from armloop.hw.joints import Calibration
from armloop.hw.plant import SerialPlant
from armloop.hw.wiring import connect
from armloop.runtime.interface import Event, State
from armloop.sim.ball import in_play
from armloop.sim.catching import Camera, LobbedBall
from armloop.tasks.catch.cup import Lob


def _hidden_objects(emulator: Emulator) -> list[str]:
    return list(emulator.bench.physics.world.objects)


class EmulatedPlant(SerialPlant):
    """Adds the signals `true_q` and `contact_force`, the objects' true poses, and the simulation's events."""

    kind = "emulator"

    def __init__(
        self, robot: Robot, host: Host, calibration: Calibration, dt: float | None = None, passive: bool = False
    ) -> None:
        super().__init__(robot, connect(robot, host.link), calibration, dt, passive)
        self.host, self._true_origin, self._has_ball = host, 0.0, False
        self._camera: Camera | None = None
        self._ball_at = np.zeros(3)
        self.signals["true_q"] = np.zeros(len(robot.joints))
        self.signals["contact_force"] = np.zeros(1)
        self._objects = {name: self.signals[name] for name in loose_bodies(robot.model)}
        self.sees = self._objects.keys() - host.call(_hidden_objects)

    def add_object(self, held: Any) -> None:
        """Put a new ball in the hand, or none. The signal `ball` is its position, unless an object has that name."""
        ball: Any = LobbedBall(held) if isinstance(held, Lob) else held and in_play(held, closed=False)
        if held and not isinstance(held, Lob) and held.object:  # which is there already, with a signal of its own
            self.host.call(lambda emulator: ball.attach(emulator.bench.physics))
            return
        if held or self._has_ball:
            self.host.call(lambda emulator: emulator.bench.add_objects(ball))
        self._camera = Camera(held) if isinstance(held, Lob) else None
        if held:
            self.signals.setdefault("ball", self._ball_at)
        elif self.signals.get("ball") is self._ball_at:
            del self.signals["ball"]
        self._has_ball = bool(held)

    def set_obstacles(self, obstacles: Sequence[Any]) -> None:
        self.host.call(lambda emulator: emulator.bench.set_obstacles(obstacles))

    def may_touch(self, names: Sequence[str]) -> None:
        self.host.call(lambda emulator: emulator.bench.may_touch(names))

    def read(self, time: float) -> State:
        first = self._origin is None
        self._keep_time(time)
        truth, first_object = self.host.truth(), 2 + self._n
        if first:
            self._true_origin = float(truth[0]) - time
        self.signals["contact_force"][0], self.signals["true_q"][:] = truth[1], truth[2:first_object]
        for signal, pose in zip(self._objects.values(), truth[first_object:-3].reshape(-1, 7), strict=True):
            signal[:] = pose
        self._ball_at[:] = truth[-3:]
        if self._camera:
            self.events += self._camera.watch(float(truth[0]) - self._true_origin, truth[-3:])
        return super().read(time)

    def hold(self) -> None:
        running = self._written is not None
        try:
            super().hold()
        finally:
            for event in self.host.call(take_events) if running else ():
                if (time := event["time"] - self._true_origin) >= 0:
                    self.events.append(Event(time, event["kind"], event["details"]))
