"""The tasks that launch files can name, and their options. Imports no numerical library."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from armloop.common.kinds import Kind
from armloop.common.schema import FilePath, Point, Section

MAX_DURATION = 7200.0
Duration = Annotated[float, Field(gt=0, le=MAX_DURATION)]
Pose = list[float] | dict[str, float]


class TaskOptions(Section):
    """What every task takes.

    Attributes:
        start: Joint positions to start from; the default is the arm's home.
        duration: Seconds; the default is as long as the arm needs.
    """

    start: Pose | None = None
    duration: Duration | None = None


class ReachOptions(TaskOptions):
    """The options of `reach`.

    Attributes:
        target: For the tool, m, world frame; the default is a point that this arm can reach.
        orientation: For the tool: roll, pitch and yaw in rad, or a quaternion (w, x, y, z).
        tolerance: The distance that counts as reached, m; the default is 5 mm, or 10 mm on position servos.
    """

    target: Point | None = None
    orientation: Annotated[list[float], Field(min_length=3, max_length=4)] | None = None
    tolerance: PositiveFloat | None = None


class TrackOptions(TaskOptions):
    """The options of `track`.

    Attributes:
        waypoints: A CSV file with columns x, y, z (m) or one for each joint, and optionally time (s).
        size, period: Of the figure eight that is drawn without waypoints: half its width (m), and one lap (s).
        tolerance: The root-mean-square error that counts as tracked, m; the default is as for reach.
    """

    waypoints: FilePath | None = None
    size: PositiveFloat | None = None
    period: Annotated[float, Field(ge=0.1)] = 4.0
    tolerance: PositiveFloat | None = None


class SwingUpOptions(TaskOptions):
    """The options of `swingup`.

    Attributes:
        goal: Joint positions to balance at; the default puts the tool as high as it goes.
    """

    goal: Pose | None = None


TASKS = {
    "reach": Kind("armloop.tasks.reach:Reach", "Move the tool to a point, around obstacles", ReachOptions),
    "track": Kind(
        "armloop.tasks.track:Track", "Follow a figure eight, or waypoints from a CSV file", TrackOptions
    ),
    "swingup": Kind(
        "armloop.tasks.swingup:SwingUp", "Swing up and balance, with too weak a motor to lift", SwingUpOptions
    ),
}
