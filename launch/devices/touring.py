"""The check tour: slow moves after which gravity, and a person who watches, say whether a calibration is right."""

import math
import select
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from armloop.calibration.gravity_check import likely_mistakes
from armloop.calibration.guidance import FRAME, PoseDescription
from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.common.progress import log
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.hw.joints import Calibration
from armloop.hw.transport.port import Link
from armloop.launch.connection.arrival import LYING
from armloop.launch.deploy import Deployment
from armloop.launch.devices.ports import pose_question
from armloop.launch.rehearsal import ask_for_support
from armloop.launch.spec import Launch
from armloop.planning.collision import CollisionChecker
from armloop.planning.validation import torque_shortfall
from armloop.trials.trial import Trial

_TURN = 0.4  # rad that each joint is shown to move by: plain to see, and short of most things in its way
_SPREAD = 0.8  # rad from the first pose at which the last two lie, to load every joint another way
_PATIENCE = 10.0  # s for a go-ahead that comes through a pipe
_BY_EYE = math.radians(15)  # by which a person is taken to tell a pose from its description


@dataclass(frozen=True)
class Question:
    """Something to answer with yes or no. `pose` is where the joints are if the calibration is right."""

    text: str
    pose: dict[str, float] = field(default_factory=dict)


Confirm = Callable[[Question], bool]

GO_AHEAD = Question(
    "A check tour comes next: the arm moves by itself, slowly, for about a minute. Lay it down with its hand empty, "
    "clear all that it can reach, and keep a hand on the power switch. Start the tour?"
)


def ask_person(question: Question) -> bool:
    """The usual Confirm. Neither the end of the input nor an Enter pressed earlier is a yes."""
    pose_question(question.text, "Press Enter for yes, or type n and Enter for no.")
    with suppress(OSError):  # a program that knows of no tour may keep the pipe open, and never answer
        if not question.pose and not sys.stdin.isatty() and not select.select([sys.stdin], [], [], _PATIENCE)[0]:
            return False
    try:
        return input().strip().lower() in ("", "y", "yes")
    except (EOFError, OSError):
        return False


def onlooker(positions: Callable[[], dict[str, float]]) -> Confirm:
    """Return a stand-in for the person, who sees an emulated arm's true `positions`."""

    def confirm(question: Question) -> bool:
        log.info("%s", question.text)
        return all(abs(positions()[name] - told) < _BY_EYE for name, told in question.pose.items())

    return confirm


def tour(launch: Launch, port: str | Path | Link, calibration: Calibration, confirm: Confirm) -> None:
    """Make the tour, and leave the arm at `rest` with its torque off.

    Raises:
        Fault: The calibration is wrong, or the arm was stopped. It is left holding.
    """
    with Deployment(launch, port, calibration) as held, tempfile.TemporaryDirectory() as folder:
        arm, path = held.arm, Path(folder) / "tour.mcap"
        with held.connect(path) as connection:

            def go(pose: Array, allowed: float = 0.0) -> None:
                held.move(connection, "a move of the tour", pose, slow=True, allowed=allowed)
                connection.pause()
                if connection.loop.interrupted:
                    raise KeyboardInterrupt
                if connection.loop.reason:
                    raise Fault(connection.loop.reason)

            for pose, claim in _stops(arm):
                if claim:
                    log.info("Watch: %s", claim)
                go(pose)
                if claim and not confirm(Question(f"Did you see this? {claim}", _named(arm, pose))):
                    raise Fault(f"This was not so: {claim} A joint's direction, zero or id is wrong.")
        trial = Trial(path)
        if mistakes := likely_mistakes(arm.robot, calibration, trial.time, trial.q, trial.v, trial.torque):
            raise Fault(f"The motors' torques do not fit gravity. They would if {', or if '.join(mistakes[:3])}.")
        with held.connect(record=False) as connection:
            go(arm.robot.rest, LYING * arm.size)

        def require_support(text: str) -> None:
            if not confirm(Question(f"{text} Is it supported?")):
                raise InputError("The arm is left holding. `armloop release` lets it go.")

        with suppress(InputError):  # the calibration has passed either way
            ask_for_support(arm, require_support)
            held.plant.release()


def _named(arm: Arm, pose: Array) -> dict[str, float]:
    return dict(zip(arm.joints, pose.tolist(), strict=True))


def _stops(arm: Arm) -> Iterator[tuple[Array, str | None]]:
    """Yield the tour's poses, each with what a person should see on the way to it."""
    envelope, checker = Envelope(arm, 0.01), CollisionChecker(arm)
    low, high = envelope.inset(_TURN / 4)

    def is_open(start: Array, end: Array) -> bool:
        way = np.linspace(start, end, 20)
        return checker.all_clear(way, checker.margin / 2) and torque_shortfall(arm, way).max() <= 0

    words = PoseDescription(arm.robot, np.clip(0.0, low, high))
    where = "Every joint goes to about 0, as the robot file draws it"
    if not is_open(arm.home, words.pose):
        words, where = PoseDescription(arm.robot, arm.home), "The arm goes to its `home` pose"
    middle = words.pose
    yield arm.home, None
    yield middle, f"{where}: it runs {words.shape()}. {FRAME}"
    for j, name in enumerate(arm.joints):
        below, above = (np.clip(middle + way * _TURN * envelope.unit * np.eye(arm.n)[j], low, high) for way in (-1, 1))
        below, above = (end if is_open(middle, end) else middle for end in (below, above))
        if above[j] - middle[j] < _TURN / 2 * envelope.unit[j]:  # the words are for a position that rises
            yield below, None
        yield above, f"Only {name!r} moves, and {words.rising(j)}."
        yield middle, None
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (200, arm.n))
    shrinking = np.linspace(1, 0.25, len(signs))[:, None] * signs * _SPREAD * envelope.unit
    for way in (1, -1):
        poses = np.clip(middle + way * shrinking, low, high)
        yield next((pose for pose in poses if is_open(middle, pose)), middle), None
        yield middle, None
