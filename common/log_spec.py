"""What a log's own headers may leave unsaid. Imports no numerical library."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from armloop.common.schema import Section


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
