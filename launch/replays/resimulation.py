"""A trial's commands, played through MuJoCo."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.rearranging import checked_obstacles
from armloop.launch.replays import restoring
from armloop.runtime.interface import Command
from armloop.runtime.tick import KP
from armloop.sim.plant import MujocoPlant
from armloop.sim.spec import WorldSpec
from armloop.tasks.task import Task
from armloop.trials.measures import number


class Resimulation:
    """A simulated trial gets its own world and seed again. One from a bus gets the model, with its delay.

    So does any trial for which the user gives an identified arm.

    Attributes:
        own_world: Whether it is the trial's own world, in which the readings must come out the same.
        signals: The names of the trial's signals that the simulation has too.
        failure: Why the simulation ended early, if it did.
    """

    def __init__(self, restored: restoring.Restored, task: Task, restore_run: restoring.RestoreRun) -> None:
        self._trial, launch, arm = restored.trial, restored.request.launch, task.arm
        changed = [key.removeprefix("world.") for key in restored.settings if key.startswith("world.")]
        fit, simulated = arm.robot.identified, self._trial.header.get("plant") == "mujoco"
        new_fit = fit if "arm" in restored.settings else None
        self.own_world = simulated and not changed and not new_fit
        bus_delay = number(self._trial.header.get("bus_delay")) or None
        if new_fit or not simulated:  # an emulator's world is as unknown to the model as a real arm's
            world = {
                "delay": new_fit.delay_on(bus_delay) if new_fit else launch.estimator.delay or 0.0,
                "release_delay": arm.robot.release_lag,
                **{key: getattr(launch.world, key) for key in changed},
            }
            launch = launch.model_copy(update={"world": validate(WorldSpec, world, str(self._trial.path))})
            arm = Arm(replace(arm.robot, nominal=None))  # so that an identified model is the one simulated
            task.start = next(self._trial.blocks())["q"][0]
        self._ratio = restoring.gain_ratio(arm.robot, restored.stored)
        backlash = not simulated or "true_q" in self._trial.header["signals"]
        held, bus = task.held_object, bool(simulated and bus_delay and not new_fit)
        self._plant = MujocoPlant(arm.robot, launch.world, restored.dt, task.start, launch.seed, held, backlash, bus)
        self._script = restoring.events(
            self._trial, lambda event: event.kind in ("start", "pause", "torque_off", "input")
        )
        self._next, self._loaded = next(self._script, None), dict[str, Any]()
        self._engaged, self._restore_run = bool(self._trial.first_tick), restore_run
        logged = self._trial.header["signals"]
        self.signals = [name for name, values in self._plant.signals.items() if logged.get(name) == len(values)]
        self.failure: str | None = None

    def _follow_script(self, time: float) -> None:
        """Do to the plant what the connection did to it before the tick at `time`."""
        plant = self._plant
        while (event := self._next) and event.time <= time + 1e-9:
            if event.kind != "input":
                {"start": plant.start, "pause": plant.hold, "torque_off": plant.release}[event.kind]()
                self._engaged = event.kind == "start"
            elif event.details.get("call") == "load":
                self._loaded = event.details.get("arguments") or {}
            elif event.details.get("call") == "may_touch":
                plant.may_touch((event.details.get("arguments") or {}).get("names", ()))
            elif event.details.get("call") == "set_obstacles":
                given = (event.details.get("arguments") or {}).get("obstacles")
                plant.set_obstacles(checked_obstacles(plant.robot, given))
            elif event.details.get("call") == "add_object":
                with self._restore_run(self._loaded) as restored:
                    plant.add_object(restored.task().held_object)
            self._next = next(self._script, None)

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of logged ticks, each with a copy that holds the simulation's readings."""
        plant = self._plant
        for block in restoring.blocks(self._trial):
            simulated, done = block.copy(), 0
            q, v, torque = simulated["q"], simulated["v"], simulated["torque"]
            simulated["age"] = 0.0
            applied_commands = block["applied"].copy()
            applied_commands[:, KP:] *= self._ratio  # so that the devices get what they got in the trial
            commands = zip(block["time"].tolist(), applied_commands, block["applied_grip"].tolist(), strict=True)
            try:
                for time, applied, grip in commands:
                    self._follow_script(time)
                    state = plant.read(time)
                    q[done], v[done], torque[done] = state.q, state.v, state.torque
                    for name in self.signals:
                        simulated[name][done] = plant.signals[name]
                    done += 1
                    if self._engaged:
                        plant.write(Command(applied[0], applied[1], applied[2], applied[3], applied[4], grip))
            except Fault as fault:
                self.failure = str(fault)
            plant.events.clear()
            yield block[:done], simulated[:done]
            if self.failure:
                return
