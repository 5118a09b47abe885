"""The `safety` mapping of a launch file. Imports no numerical library."""

from pydantic import Field, PositiveFloat

from armloop.common.schema import Section


class SafetySpec(Section):
    """Thresholds that depend on the arm and on where it stands. None of them turns the safety layer off.

    Attributes:
        tool_speed: The fastest that a motion on a real arm may be planned to move the tool, m/s.
        contact_torque: The least external torque that counts as a collision, as a share of each joint's torque limit.
        model_error: The share of the model's torque that is added to that.
        first_torque: In the first move on a bus, the share of its limit that a motor may give beyond its load.
        mass_ratio: In that move, how many times heavier or lighter than the model's the links may feel.
    """

    tool_speed: PositiveFloat = 4.0
    contact_torque: float = Field(default=0.04, gt=0, le=0.5)
    model_error: float = Field(default=0.1, ge=0, le=0.5)
    first_torque: float = Field(default=0.2, gt=0, le=0.5)
    mass_ratio: float = Field(default=1.5, gt=1, le=10)
