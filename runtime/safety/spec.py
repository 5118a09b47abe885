"""The `safety` mapping of a launch file. Imports no numerical library."""

from pydantic import PositiveFloat

from armloop.common.schema import Section


class SafetySpec(Section):
    """Thresholds that depend on the arm and on where it stands. None of them turns the safety layer off.

    Attributes:
        tool_speed: The fastest that a motion on a real arm may be planned to move the tool, m/s.
    """

    tool_speed: PositiveFloat = 4.0
