"""Trying a motion in MuJoCo before a real arm makes it."""

import math
from collections.abc import Callable
from dataclasses import replace

from armloop.common.errors import Fault, InputError
from armloop.common.progress import log, progress
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.arm import Arm
from armloop.dynamics.resting import bedded
from armloop.launch.assembly import Assembly
from armloop.launch.connection.connection import Connection
from armloop.launch.connection.results import metrics_of
from armloop.launch.fast_motions import Coasting, Instant, require_permission
from armloop.launch.spec import EstimatorSpec
from armloop.runtime.history import History
from armloop.runtime.interface import Controller, State
from armloop.runtime.safety.spec import SafetySpec
from armloop.runtime.tick import Intervention
from armloop.sim.falling import SAFE_FALL, fall
from armloop.sim.plant import MujocoPlant
from armloop.sim.spec import WorldSpec
from armloop.tasks.task import Task

_COAST_EVERY = 0.01  # s between instants at which the host may die: little beside the 0.1 s that coasting takes


def rehearse(
    what: str,
    task: Task,
    controller: Controller,
    sensing: EstimatorSpec,
    safety: SafetySpec,
    resting: float = 0.0,
    on_tick: Callable[[State], None] = lambda state: None,
) -> History | None:
    """Run a controller on the arm's model, with the bus's delay. Raise a Fault if the arm collides or is stopped.

    Args:
        what: The motion, for the message.
        sensing: Filled in, as `estimator_for` returns it.
        resting: For this many seconds at either end, the arm may touch what it lies on.
        on_tick: Is given each tick's readings.
    """
    believed = replace(task.arm.robot, nominal=None)  # with whatever was identified, which a `world` would set aside
    believed = bedded(believed, [task.start, believed.rest] if resting else [task.start])
    plant = MujocoPlant(believed, WorldSpec(delay=sensing.delay or 0.0), task.dt, task.start, held=task.held_object)
    with Connection(task.arm, plant, task.dt, sensing, safety) as connection:
        connection.load(task, controller)
        if task.may_touch:
            connection.may_touch(task.may_touch)
        connection.start_task()
        connection.advance(on_tick=lambda: on_tick(connection.loop.state))
        history, status = connection.end_task(), connection.status
    if status.interrupted:
        raise KeyboardInterrupt
    events = history.events if history else []
    stopped = min((event.time for event in events if event.kind == "stop" and status.reason), default=math.inf)
    hits = [event for event in events if event.kind == "collision" and event.time <= stopped]  # not a stop's doing
    beds = [hit.details for hit in hits if resting and not resting < hit.time < task.duration - resting]
    for hit in hits:
        if hit.details not in beds:
            parts = " hits ".join(map(repr, hit.details["between"]))
            raise Fault(
                f"In the rehearsal of {what}, {parts} at {hit.time:.2f} s. Nothing has moved. "
                "Change the task or the arm's pose, or correct `scene`."
            )
    if status.reason:
        raise Fault(
            f"The rehearsal of {what} was stopped at {status.state.time:.2f} s, and nothing has moved. {status.reason}"
        )
    if connection.loop.tally.flags & Intervention.GUARD and not resting:  # it may also brake a move that lies down
        log.warning("In the rehearsal of %s, the guard held the arm back from a collision. It will do so again.", what)
    return history


def rehearsed(
    parts: Assembly, sensing: EstimatorSpec, plant_kind: str, again: Callable[[], Assembly] | None
) -> Assembly:
    """Rehearse a task for a bus, and refuse one that is out of reach, or too fast for its room or for `safety`.

    Returns the parts to run it with. A user's class, which may remember, is built `again`.
    """
    task, safety, stride = parts.task, parts.launch.safety, max(1, round(_COAST_EVERY / parts.dt))
    coasting, instants = Coasting(task.arm, task.dt, sensing.delay or 0.0), list[Instant]()
    last: State | None = None

    def note(state: State) -> None:  # a state holds the command that answered the one before
        nonlocal last
        if last and round(last.time / task.dt) % stride == 0 and coasting.is_fast(last.v):
            instants.append(Instant(last.time, last.q, last.v, state.command))
        last = state

    with progress("Rehearsing in MuJoCo"):
        history = rehearse("the task", task, parts.controller, sensing, safety, on_tick=note)
    if task.shortfall and not metrics_of(task, history, "mujoco", True)["reached"]:
        raise InputError(
            f"{task.shortfall} An arm on a bus does not set out for a goal that it will miss, so nothing has "
            "moved. Choose one that it can reach; in MuJoCo it shows how near it gets."
        )
    if history and plant_kind == "hardware":
        require_permission(task.arm, history.q, history.v, safety, "the task")
    coasting.require_room(task.checker, instants, "the task")
    return again() if again and parts.launch.controller.kind not in CONTROLLERS else parts


def ask_for_support(arm: Arm, ask: Callable[[str], object]) -> None:
    """Ask for a hand, if the arm would fall far once torque goes off at its `rest` pose."""
    if (drop := fall(arm.robot, arm.robot.rest)) > SAFE_FALL * arm.size:
        ask(f"From its `rest` pose the arm would fall {100 * drop:.0f} cm. Support it.")
