"""A trial's commands, played through MuJoCo."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.launch import restoring
from armloop.launch.assembly import Assembly
from armloop.launch.simulation import mujoco_plant
from armloop.runtime.interface import Command
from armloop.sim.spec import WorldSpec
from armloop.tasks.task import Task


class Resimulation:
    """A simulated trial gets its own world and seed again. One from a bus gets the model, with the bus's delay.

    Attributes:
        own_world: Whether it is the trial's own world, in which the readings must come out the same.
        signals: The names of the trial's signals that the simulation has too.
        failure: Why the simulation ended early, if it did.
    """

    def __init__(self, restored: restoring.Restored, task: Task) -> None:
        self._trial, launch = restored.trial, restored.request.launch
        changed = [key.removeprefix("world.") for key in restored.settings if key.startswith("world.")]
        simulated = self._trial.header.get("plant") == "mujoco"
        if not simulated:  # an emulator's world is as unknown to the model as a real arm's
            world = {"delay": launch.estimator.delay or 0.0} | {
                key: getattr(launch.world, key) for key in changed
            }
            launch = launch.model_copy(update={"world": WorldSpec(**world)})
            task.start = restoring.first_state(self._trial).q
        self.own_world = simulated and not changed
        no_controller: Any = None
        self._plant = mujoco_plant(Assembly(launch, task.arm, task, no_controller, restored.dt))
        self._plant.start()
        logged = self._trial.header["signals"]
        self.signals = [
            name for name, values in self._plant.signals.items() if logged.get(name) == len(values)
        ]
        self.failure: str | None = None

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of logged ticks, each with a copy that holds the simulation's readings."""
        plant = self._plant
        for block in restoring.blocks(self._trial):
            simulated, done = block.copy(), 0
            q, v, torque = simulated["q"], simulated["v"], simulated["torque"]
            simulated["age"] = 0.0
            commands = zip(
                block["time"].tolist(),
                np.array(block["applied"]),
                block["applied_grip"].tolist(),
                strict=True,
            )
            try:
                for time, applied, grip in commands:
                    state = plant.read(time)
                    q[done], v[done], torque[done] = state.q, state.v, state.torque
                    for name in self.signals:
                        simulated[name][done] = plant.signals[name]
                    done += 1
                    plant.write(Command(applied[0], applied[1], applied[2], applied[3], applied[4], grip))
            except Fault as fault:
                self.failure = str(fault)
            plant.events.clear()
            yield block[:done], simulated[:done]
            if self.failure:
                return
