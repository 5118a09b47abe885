"""The `scene` mapping of a launch file. Imports no numerical library, unless it has to read a mesh."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, ValidationInfo, model_validator

from armloop.common.errors import InputError
from armloop.common.schema import Point, Section

_SHAPES = {"radius"}, {"radius", "height"}, {"size"}, {"vertices"}
_Speed = Annotated[float, Field(ge=-10, le=10)]
MOST_OBJECTS = 50
TAKEN_NAMES = {
    "time", "q", "v", "torque", "age", "requested", "requested_grip", "applied", "applied_grip", "effort",
    "interventions", "plan_age", "work_us", "late_us", "external_torque", "external_force", "payload", "contact_force",
    "true_q", "gripper", "temperature", "voltage", "device_error", "floor", "world",
}  # fmt: skip
"""A trial has these columns, or a model these parts, so no object can have such a name."""


class Obstacle(Section):
    """A sphere, a cylinder, a box or a convex mesh, with its origin at `center`; m, world frame.

    `mesh` (an STL or OBJ file) and `scale` may stand in for `vertices`. The file is read at once, so that a launch and
    its trial hold the shape itself.

    Attributes:
        radius: Of a sphere, or with `height`, of a cylinder along its own z.
        size: The full edges of a box.
        vertices: Points whose convex hull is the obstacle.
        orientation: Roll, pitch and yaw (rad), or a quaternion (w, x, y, z).
        velocity: m/s, from the start of the first task, or from the call of `set_obstacles`.
    """

    center: Point
    radius: PositiveFloat | None = None
    height: PositiveFloat | None = None
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    vertices: Annotated[tuple[Point, ...], Field(min_length=4, max_length=1000)] | None = None
    orientation: Annotated[tuple[float, ...], Field(min_length=3, max_length=4)] | None = None
    velocity: tuple[_Speed, _Speed, _Speed] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_mesh(cls, given: Any, info: ValidationInfo) -> Any:
        # A stored robot is read without a folder, and may name no file.
        if not (isinstance(given, dict) and info.context and "mesh" in map(str.lower, map(str, given))):
            return given
        from armloop.dynamics.loading.hulls import hull, unusable

        values = {str(key).lower(): value for key, value in given.items()}
        path, scale = info.context["folder"] / Path(str(values.pop("mesh"))).expanduser(), values.pop("scale", 1.0)
        if not (isinstance(scale, int | float) and 0 < scale < math.inf) or values.get("vertices") is not None:
            raise InputError("a `mesh` takes one positive number as its `scale`, and no `vertices`")
        if problem := unusable(path):
            raise InputError(f"{problem}. Give an STL or OBJ file as the `mesh`")
        try:
            return values | {"vertices": (scale * hull(path).astype(float)).round(7).reshape(-1, 3).tolist()}
        except ValueError:
            raise InputError(f"{path} is damaged, empty or flat. Give a `mesh` that has a volume") from None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if {key for key in set().union(*_SHAPES) if getattr(self, key)} not in _SHAPES:
            raise InputError(
                "an obstacle needs one shape: `radius` for a sphere, `radius` and `height` for a cylinder, "
                "`size` for a box, or `mesh`"
            )
        if self.orientation and len(self.orientation) == 4 and abs(math.hypot(*self.orientation) - 1) > 0.5:
            raise InputError("`orientation` must be a roll, pitch and yaw, or a unit quaternion (w, x, y, z)")
        return self


class LooseObject(Obstacle):
    """A shape that can be pushed and picked up. It starts at rest.

    Attributes:
        mass: kg. The default is that of wood.
        friction: Its coefficient, on anything.
    """

    velocity: None = None
    mass: Annotated[float, Field(ge=1e-4, le=1e3)] | None = None
    friction: Annotated[float, Field(ge=0.01, le=10)] = 0.8


class SceneSpec(Section):
    """What surrounds the arm. `floor` is a height in m, or None for no floor."""

    floor: float | None = 0.0
    obstacles: list[Obstacle] = Field(default_factory=list, max_length=100)
    objects: dict[str, LooseObject] = Field(default_factory=dict, max_length=MOST_OBJECTS)

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        for name in self.objects:
            if not (name.isidentifier() and name.isascii()) or name in TAKEN_NAMES or name.startswith("armloop"):
                raise InputError(
                    f"{name!r:.80} cannot name an object, since that also names a column of the trial. "
                    "Choose another, of letters, digits and _"
                )
        return self
