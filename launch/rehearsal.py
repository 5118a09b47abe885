"""Trying a motion in MuJoCo before a real arm makes it."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.dynamics.robot import TOOL_SITE, Robot
from armloop.launch.assembly import make_estimator
from armloop.launch.spec import EstimatorSpec
from armloop.runtime import clock
from armloop.runtime.interface import Command, Controller
from armloop.runtime.loop import Loop
from armloop.runtime.planning import Replanning
from armloop.sim.physics import Physics
from armloop.sim.plant import MujocoPlant
from armloop.sim.spec import WorldSpec
from armloop.tasks.task import Task


def rehearse(
    what: str,
    task: Task,
    controller: Controller,
    sensing: EstimatorSpec,
    throw: Task | None = None,
    resting: float = 0.0,
) -> None:
    """Run a controller that has been reset, with the bus's delay. Raise a Fault if the arm collides or is stopped.

    Args:
        what: The motion, for the message.
        sensing: Filled in, as `estimator_for` returns it.
        throw: If it is a Throw, its ball and bin are there too.
        resting: For this many seconds at either end, the arm may touch what it lies on.
    """
    arm, dt, duration = task.arm, task.dt, task.duration
    believed = replace(arm.robot, nominal=None)  # with whatever was identified, which a `world` would set aside
    plant = MujocoPlant(
        believed, WorldSpec(delay=sensing.delay or 0.0), dt, task.start, held=throw.held_object if throw else None
    )
    first = plant.start()
    planning = Replanning(controller) if hasattr(controller, "adopt") else None
    loop = Loop(arm, plant, controller, dt, first, make_estimator(sensing, arm, dt), planning)
    with closing(plant):
        outcome = loop.run(clock.lockstep(), first, duration, brake=True)
    if outcome.interrupted:
        raise KeyboardInterrupt
    hits = [event for event in outcome.history.events if event.kind == "collision"]
    beds = [hit.details for hit in hits if resting and not resting < hit.time < duration - resting]
    for hit in hits:
        if hit.details not in beds:
            parts = " hits ".join(map(repr, hit.details["between"]))
            raise Fault(
                f"In the rehearsal of {what}, {parts} at {hit.time:.2f} s. Nothing has moved. "
                "Change the task or the arm's pose, or correct `scene`."
            )
    if reason := outcome.summary["reason"]:
        raise Fault(
            f"The rehearsal of {what} was stopped at {outcome.state.time:.2f} s, and nothing has moved. {reason}"
        )


def fall(robot: Robot, pose: Array) -> float:
    """Return how far the tool moves, in m, if torque goes off at `pose`."""
    physics, zero, farthest = Physics(robot, WorldSpec(), pose), np.zeros(len(pose)), 0.0
    physics.refresh()
    tool = physics.data.site(TOOL_SITE).xpos
    before = tool.copy()
    physics.command(Command(zero, zero, zero, zero, zero))
    for _ in range(40):
        physics.advance(0.05)
        farthest = max(farthest, float(np.linalg.norm(tool - before)))
    return farthest
