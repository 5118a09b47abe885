"""The real driver on an emulator that it starts itself, with the truth beside the readings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armloop.dynamics.robot import Robot
from armloop.hw.emulator.host import Host
from armloop.hw.emulator.remote import take_events
from armloop.hw.joints import Calibration
from armloop.hw.plant import SerialPlant
from armloop.hw.wiring import connect
from armloop.runtime.interface import Event, State
from armloop.sim.ball import BallInPlay


class EmulatedPlant(SerialPlant):
    """Adds the signals `true_q` and `contact_force`, and the simulation's events."""

    kind = "emulator"

    def __init__(
        self, robot: Robot, host: Host, calibration: Calibration, dt: float | None = None, passive: bool = False
    ) -> None:
        super().__init__(robot, connect(robot, host.link), calibration, dt, passive)
        self.host, self._true_origin = host, 0.0
        self.signals["true_q"] = np.zeros(len(robot.joints))
        self.signals["contact_force"] = np.zeros(1)

    def add_object(self, held: Any) -> None:
        """Put a new ball in the hand, or none. The signal `ball` is its position."""
        if held or "ball" in self.signals:
            self.host.call(lambda emulator: emulator.bench.add_objects(BallInPlay(held) if held else None))
        if held:
            self.signals["ball"] = np.zeros(3)
        else:
            self.signals.pop("ball", None)

    def set_obstacles(self, obstacles: Sequence[Any]) -> None:
        self.add_object(None)
        self.host.call(lambda emulator: emulator.bench.set_obstacles(obstacles))

    def may_touch(self, names: Sequence[str]) -> None:
        self.host.call(lambda emulator: emulator.bench.may_touch(names))

    def read(self, time: float) -> State:
        first = self._origin is None
        self._keep_time(time)
        truth = self.host.truth()
        if first:
            self._true_origin = float(truth[0]) - time
        self.signals["contact_force"][0], self.signals["true_q"][:] = truth[1], truth[2:-3]
        if "ball" in self.signals:
            self.signals["ball"][:] = truth[-3:]
        return super().read(time)

    def hold(self) -> None:
        running = self._written is not None
        try:
            super().hold()
        finally:
            for event in self.host.call(take_events) if running else ():
                if (time := event["time"] - self._true_origin) >= 0:
                    self.events.append(Event(time, event["kind"], event["details"]))
