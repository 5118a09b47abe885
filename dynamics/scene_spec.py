"""The `scene` mapping of a launch file. Imports no numerical library."""

from pydantic import Field, PositiveFloat

from armloop.common.schema import Point, Section


class Obstacle(Section):
    """A sphere (`radius`) or an upright box (`size`, full edge lengths) at `center`; m, world frame."""

    center: Point
    radius: PositiveFloat | None = None
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class SceneSpec(Section):
    """What the arm must keep clear of. `floor` is a height in m, or None for no floor."""

    floor: float | None = 0.0
    obstacles: list[Obstacle] = Field(default_factory=list, max_length=100)
