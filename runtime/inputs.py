"""Inputs: all that reaches the loop from outside. Each is recorded with the tick at which it took effect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from armloop.runtime.history import HistoryBuffer
from armloop.runtime.interface import Controller, State
from armloop.runtime.planning import Replanning
from armloop.runtime.safety.expectation import Expectation


@dataclass(frozen=True)
class Activity:
    """What drives the arm until another takes over. Its controller's time starts at 0.

    Attributes:
        controller: Has been reset. Without one, the arm slows down and holds.
        duration: Seconds, after which the loop slows the arm down and holds it.
        holds: The controller does that itself, and stays in charge.
        settled: For one that `holds` and has no fixed duration: returns whether it has nothing left to do.
        on_start: Called in the first tick, before the controller.
        history: Keeps the activity's ticks and events, for a task's metrics.
        expectation: What the guard knows of its plan.
    """

    controller: Controller | None = None
    duration: float = 0.0
    holds: bool = False
    on_start: Callable[[State], None] | None = None
    replanning: Replanning | None = None
    history: HistoryBuffer | None = None
    expectation: Expectation | None = None
    settled: Callable[[], bool] | None = None


@dataclass(frozen=True)
class Input:
    """One request to the loop.

    Attributes:
        call, arguments: What the trial keeps: enough, in JSON, for a replay to make the same input.
        grip: A new goal for the gripper, from 0 (open) to 1.
        due: The index of the tick from which the activity's time counts; None means the next one.
    """

    call: str
    arguments: dict[str, Any] = field(default_factory=dict)
    activity: Activity | None = None
    grip: float | None = None
    due: int | None = None
