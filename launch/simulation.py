"""A run on MuJoCo."""

from contextlib import ExitStack
from pathlib import Path

from armloop.launch.assembly import Assembly, Request, assemble
from armloop.launch.session import Session
from armloop.sim.plant import MujocoPlant
from armloop.trials.trial import Trial


def mujoco_plant(parts: Assembly) -> MujocoPlant:
    """Return the simulated arm in the launch's `world`, at the task's start."""
    ball = parts.task.held_object
    return MujocoPlant(parts.arm.robot, parts.launch.world, parts.dt, parts.task.start, parts.launch.seed, ball)


def simulate(request: Request, *, out: str | Path | None = None, realtime: bool = False, view: bool = False) -> Trial:
    """Run in lockstep, or on the wall clock with `realtime` or `view`."""
    parts = assemble(request)
    plant = mujoco_plant(parts)
    with ExitStack() as stack:
        stack.callback(plant.close)
        first = plant.start()
        session = stack.enter_context(Session(parts, plant, realtime=realtime or view, out=out))
        if not view:
            return session.run(first)
        from armloop.sim import viewer

        sync = stack.enter_context(viewer.view(plant, parts.task.markers))
        return session.run(first, lambda _: sync())
