"""Reaching an arm's bus, real or emulated, and the person beside it."""

import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.dynamics.robot import Robot
from armloop.hw.joints import Calibration, default_path, load_calibration
from armloop.hw.transport.links import open_link
from armloop.hw.transport.port import Link
from armloop.hw.wiring import load_wired, whole_arm
from armloop.launch.spec import Launch, LaunchLike, LoadedArm, Settings, resolve

Prompt = Callable[[str], object]
"""Shows a text, and returns once the person agrees to go on."""


def pose_question(text: str, how_to_answer: str) -> None:
    """Show a question, and drop whatever was typed before it."""
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{text}\n  {how_to_answer}", file=sys.stderr, flush=True)


def press_enter(text: str) -> None:
    """The usual Prompt. Neither the end of the input nor an Enter pressed earlier is taken for consent."""
    pose_question(text, "Press Enter when that is done, or Ctrl-C to leave off.")
    try:
        input()
    except (EOFError, OSError):
        raise InputError("This step needs someone to press Enter. Run the command in a terminal.") from None


def wired_launch(arm: Any, set: Settings = (), source: LaunchLike = "reach") -> tuple[Launch, Robot]:
    """Return the settings and the robot for a job that needs a whole arm but no task."""
    launch = resolve(source, arm=arm.robot.spec if isinstance(arm, LoadedArm) else arm, set=set)
    launch = launch.model_copy(update={"arm": whole_arm(launch.arm)})
    return launch, load_wired(launch.arm, launch.scene)


@contextmanager
def opened(port: str | Path | Link) -> Iterator[Link]:
    """Yield a link to a port, and close it after; or a link that is open already, as it is."""
    with ExitStack() as stack:
        yield stack.enter_context(closing(open_link(str(port)))) if isinstance(port, str | Path) else port


def calibration_for(robot: Robot, given: str | Path | Calibration | None) -> Calibration:
    """Return the calibration that was named, or else the one that `armloop calibrate` saved for this arm."""
    if isinstance(given, Calibration):
        return given
    if given is None:
        if not (given := default_path(robot.name)).is_file():
            raise InputError(
                "A real arm moves only with a calibration, and this one has none. Run `armloop calibrate` "
                "with the same --arm and --port, or name a file with --calibration."
            )
        log.info("Calibration: %s", given)
    return load_calibration(given)
