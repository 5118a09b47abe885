"""A run on MuJoCo."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from armloop.common.errors import InputError
from armloop.common.progress import progress
from armloop.controllers.base import PlanningController
from armloop.launch.assembly import Assembly
from armloop.launch.connection.connection import Connection
from armloop.launch.connection.loaded_task import plan_of
from armloop.launch.connection.recording import open_trial
from armloop.launch.connection.results import conclude
from armloop.planning.coasting import servos_lack_of_room, too_little_room
from armloop.planning.trajectory import Trajectory
from armloop.sim.plant import MujocoPlant
from armloop.tasks.task import Task
from armloop.trials.trial import Trial


def _require_room(task: Task, plan: Trajectory) -> None:
    """Refuse what a bus of servos would refuse for want of room to coast."""
    if lack := servos_lack_of_room(task.checker, plan, task.dt):
        raise InputError(f"{too_little_room('the task', lack)} To simulate it all the same, set arm.bus=null.")


@contextmanager
def started(
    parts: Assembly,
    out: str | Path | None = None,
    realtime: bool = False,
    view: bool = False,
    attachments: Mapping[str, bytes] | None = None,
    record: bool = True,
) -> Iterator[Connection]:
    """Yield a connection to the launch's `world`, in whose first tick the task begins."""
    launch, task, robot, recorder = parts.launch, parts.task, parts.arm.robot, None
    held = task.held_object
    plant = MujocoPlant(robot, launch.world, parts.dt, task.start, launch.seed, held, backlash=True, bus=True)
    if record:
        recorder = open_trial(
            launch, robot, plant, task.start, realtime=realtime, out=out, parts=parts, attachments=attachments
        )
    with (
        Connection(parts.arm, plant, parts.dt, launch.estimator, launch.safety, realtime, recorder) as connection,
        ExitStack() as shown,
    ):
        connection.load(task, parts.controller)
        if isinstance(parts.controller, PlanningController) and (plan := plan_of(parts.controller)):
            _require_room(task, plan)
        if view:
            from armloop.sim.viewer import window

            shown.enter_context(window(plant.physics.robot, lambda: plant.physics.data.qpos, task.markers))
        if task.may_touch:
            connection.may_touch(task.may_touch)
        connection.start_task()
        yield connection


def simulate(
    parts: Assembly,
    *,
    out: str | Path | None = None,
    realtime: bool = False,
    view: bool = False,
    attachments: Mapping[str, bytes] | None = None,
) -> Trial:
    """Run from the task's start in the launch's `world`: in lockstep, unless `realtime` or `view` is given."""
    task, realtime = parts.task, realtime or view
    with started(parts, out, realtime, view, attachments) as connection:
        loop = connection.loop
        # A bar is drawn by a thread, which would take the interpreter from a real-time loop.
        with progress("Running", task.duration, live=not realtime) as show:
            # The simulation ends with the task, so an arm that still moves then need not be slowed down.
            connection.advance(lambda: loop.is_finished(brake=False), lambda: show(loop.state.time))
        return conclude(connection, task)
