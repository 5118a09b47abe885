"""The settings of `robot.comply` and of the `impedance` controller. Imports no numerical library."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from armloop.common.schema import Section

Stiffness = Annotated[float, Field(ge=0, le=1e6)]
Force = Annotated[float, Field(ge=-1e4, le=1e4)]

_LEVER = 0.4  # of the arm's length: where one stiffness for all directions acts, for the tool's rotation


class Compliance(Section):
    """How the tool gives way, along the world's axes.

    Attributes:
        stiffness: Along x, y and z (N/m) and about them (N m/rad). One number is for all directions, in N/m.
        force: That the tool exerts, N.
        travel: How far that force may take the tool beyond its reference, m.
    """

    stiffness: Stiffness | tuple[Stiffness, Stiffness, Stiffness, Stiffness, Stiffness, Stiffness] = 500.0
    force: tuple[Force, Force, Force] = (0.0, 0.0, 0.0)
    travel: float = Field(default=0.03, gt=0, le=0.5)

    @field_validator("stiffness", mode="before")
    @classmethod
    def _one_or_six(cls, given: Any) -> Any:
        values = given if isinstance(given, list | tuple) else [given] * 6
        if len(values) != 6 or not all(type(each) in (int, float) and 0 <= each <= 1e6 for each in values):
            raise ValueError("give one number or six (x, y, z in N/m, and about them in N m/rad), from 0 to 1e6")
        return given

    def stiffnesses(self, size: float) -> tuple[float, ...]:
        """Return all six, for an arm of this length (m)."""
        given = self.stiffness
        return given if isinstance(given, tuple) else (given,) * 3 + (given * (_LEVER * size) ** 2,) * 3

    @property
    def guides(self) -> bool:
        """Nothing pulls the tool anywhere, so it goes only where a hand takes it."""
        return not any((*self.stiffnesses(1.0)[:3], *self.force))
