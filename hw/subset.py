"""Some of an arm's joints as a `Plant`, while the devices of the others hold them still."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import Actuators, Robot, TorqueCurve
from armloop.hw.plant import SerialPlant
from armloop.runtime.interface import Command, State
from armloop.runtime.objects import seen_by

_FIELDS = "q", "v", "kp", "kd", "torque"


def _of_joints(actuators: Actuators, joints: list[int]) -> Actuators:
    figures: dict[str, Any] = {
        name: value[joints] for name, value in vars(actuators).items() if isinstance(value, np.ndarray)
    }
    return replace(actuators, **figures, curve=actuators.curve and TorqueCurve(*np.array(actuators.curve)[:, joints]))


class Subset:
    """Drives the joints of `part`. The others are held at `home`, where its model has them welded.

    Args:
        whole: Has every joint that is on the bus. Bring it to `pose(q)` before `start`.

    Attributes:
        robot: `part`, with the gains and limits that its devices really have.
    """

    def __init__(self, whole: SerialPlant, part: Robot) -> None:
        robot = whole.robot
        given = part.spec.home if isinstance(part.spec.home, dict) else {}
        for name, home in zip(robot.joints, robot.home, strict=True):
            if name not in part.joints and not abs(given.get(name, math.nan) - home) < 1e-3:
                raise InputError(
                    f"`joints` leaves out {name!r}, so its device is to hold it still. "
                    "Name it in `home`, with a position inside its limits."
                )
        if robot.actuators.kind == "torque" and whole.bus.max_gains:
            raise InputError(
                "Drives that take only torques cannot hold the joints that `joints` leaves out. "
                "Set `actuators: impedance`, which takes torques too."
            )
        self._whole, self._sampler = whole, PoseSampler(robot)
        driven = self._driven = [robot.joints.index(name) for name in part.joints]
        low, high = robot.limits.low[driven], robot.limits.high[driven]
        self.robot = replace(
            part,
            limits=replace(part.limits, low=low, high=high, torque=robot.limits.torque[driven]),
            actuators=_of_joints(robot.actuators, driven),
            rest=np.clip(part.rest, low, high),
        )
        self.kind, self.delay, self.events = whole.kind, whole.delay, whole.events
        self.resolution, self.release, self.add_object = whole.resolution[driven], whole.release, whole.add_object
        self.hold, self.close, self.may_touch = whole.hold, whole.close, whole.may_touch
        self.set_obstacles, self.sees = whole.set_obstacles, seen_by(whole)
        self.signals = dict(whole.signals)
        if "true_q" in self.signals:
            self.signals["true_q"] = np.zeros(len(driven))

    def pose(self, q: Array) -> Array:
        """Return the whole arm's pose when the driven joints are at `q`."""
        pose = self._whole.robot.home.copy()
        pose[self._driven] = q
        return pose

    def _narrowed(self, state: State) -> State:
        """Return the driven joints' share of the whole arm's state."""
        driven, command = self._driven, state.command
        fields = [] if command.q is None else [getattr(command, name)[driven] for name in _FIELDS]
        readings = state.q[driven], state.v[driven], state.torque[driven], state.age[driven]
        return State(state.time, *readings, Command(*fields, grip=command.grip))  # type: ignore[misc]

    def start(self) -> State:
        return self._narrowed(self._whole.start())

    def read(self, time: float) -> State:
        state = self._whole.read(time)
        if "true_q" in self.signals:
            self.signals["true_q"][:] = self._whole.signals["true_q"][self._driven]
        return self._narrowed(state)

    def write(self, command: Command) -> None:
        robot, pose = self._whole.robot, self.pose(self._whole.pose[self._driven])
        load = np.clip(self._sampler.load(pose), -robot.limits.torque, robot.limits.torque)
        fields = np.array([pose, np.zeros(len(pose)), robot.actuators.kp, robot.actuators.kd, load])
        fields[:, self._driven] = [getattr(command, name) for name in _FIELDS]
        self._whole.write(replace(Command(*fields), grip=command.grip))
