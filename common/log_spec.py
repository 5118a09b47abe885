"""Which files are logs, and what a log's own headers may leave unsaid. Imports no numerical library."""

import contextlib
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt

from armloop.common.schema import Section

BAGS = ".bag", ".db3", ".mcap"
_LOGS = ".csv", ".tsv", ".txt", ".parquet", *BAGS


def is_log(path: Path) -> bool:
    """Return whether a path names another program's log, rather than a trial or a folder of trials."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            return (path / "metadata.yaml").is_file() and any(map(is_log, path.iterdir()))  # a ROS 2 bag
        if path.suffix.lower() == ".mcap":
            with path.open("rb") as file:
                head = file.read(100)
            return len(head) == 100 and b"ros2" in head and b"armloop" not in head
    return path.suffix.lower() in _LOGS and path.suffix.lower() != ".mcap"


class LogSpec(Section):
    """How to read a log that another program wrote.

    Attributes:
        columns: From our names to the log's, with any unit, as in `{time: "stamp [ms]", elbow: J3}`.
        unit: Of the angles whose headers give none.
        episode: Which one, of a LeRobot file that holds several.
        topic: Which one, of a bag that holds several with joint states.
    """

    columns: dict[str, str] = Field(default_factory=dict)
    unit: Literal["rad", "deg"] | None = None
    episode: NonNegativeInt | None = None
    topic: str | None = None
