"""`train`: precompile a family of tasks into one policy file."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armloop.common.errors import InputError
from armloop.common.files import require_writable
from armloop.common.kinds import find_class
from armloop.common.outputs import POLICY
from armloop.common.progress import progress
from armloop.controllers.kinds import TRAINERS
from armloop.launch.running import LaunchLike, request
from armloop.launch.spec import Settings

_BARS, _WIDTH = "▁▂▃▄▅▆▇█", 20


@dataclass(frozen=True)
class Training:
    """How a training went.

    Attributes:
        policy: The file.
        range: In words, what the policy covers.
        curve: The learning curve, by what it measures.
    """

    policy: Path
    kind: str
    range: str
    curve: dict[str, list[float]]
    seconds: float
    interrupted: bool


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C ended a training, whose best policy so far is saved."""

    def __init__(self, training: Training) -> None:
        super().__init__(f"The best policy so far is {training.policy}.")
        self.training = training


def train(
    launch: LaunchLike = "throw",
    *,
    out: str | Path,
    arm: Any = None,
    controller: str | None = None,
    seed: int | None = None,
    set: Settings = (),
) -> Training:
    """Train a policy and write it to `out`. After Ctrl-C the best so far is written, and KeyboardInterrupt raised.

    The other arguments are those of `run`.
    """
    began, out = time.monotonic(), Path(out)
    asked = request(launch, arm=arm, controller=controller, seed=seed, set=set)
    task_kind, kind = asked.launch.task.kind, asked.launch.controller.kind
    name = next((name for name in (kind, f"{task_kind} {kind}") if name in TRAINERS), None)
    if name is None:
        known = ", ".join(name.replace(" ", " with ") for name in TRAINERS)
        raise InputError(f"There is no training for {task_kind} with {kind}. There is for: {known}.")
    require_writable(out, POLICY)
    from armloop.launch.assembly import assemble_task

    resolved, task = assemble_task(asked)
    lessons = find_class("trainer", name, TRAINERS)(task, resolved.seed, **resolved.controller.options)
    best, curve, note, interrupted = None, dict[str, list[float]](), "", False
    try:
        with progress("Training", 1.0) as show:
            for lesson in lessons:
                best = lesson.policy or best
                if lesson.score is not None:
                    curve.setdefault(lesson.measure, []).append(float(lesson.score))
                    note = curve_line(lesson.measure, curve[lesson.measure])
                show(lesson.done, note)
    except KeyboardInterrupt:
        if best is None:
            raise
        interrupted = True
    assert best is not None
    best.save(out)
    training = Training(out, best.kind, best.range, curve, time.monotonic() - began, interrupted)
    if interrupted:
        raise TrainingInterrupted(training)
    return training


def curve_line(measure: str, scores: list[float]) -> str:
    """Return a learning curve as one line: its ends, and bars on a logarithmic scale if it is positive."""
    shown = [score for score in scores[:: -(-len(scores) // _WIDTH)] if math.isfinite(score)] or [0.0]
    heights = [math.log(score) for score in shown] if min(shown) > 0 else shown
    low, span = min(heights), max(heights) - min(heights) or 1.0
    bars = "".join(_BARS[round((height - low) / span * (len(_BARS) - 1))] for height in heights)
    return f"{measure}: {scores[0]:.4g} {bars} {scores[-1]:.4g}"
