"""The `world` mapping of a launch file. Imports no numerical library."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from armloop.common.schema import Point, Section
from armloop.dynamics.scene_spec import Obstacle

Scale = Annotated[float, Field(ge=0.01, le=100)]
Slight = Annotated[float, Field(ge=-0.05, le=0.05)]
Delay = Annotated[float, Field(ge=0, le=1)]
ByJoint = NonNegativeFloat | dict[str, NonNegativeFloat]


class TrueObject(Section):
    """How a loose object differs from the scene's.

    Attributes:
        offset: From where the scene has it, m.
        turn: About the vertical, rad.
        mass_scale, friction_scale: Multiply its mass and inertia, and its friction.
    """

    offset: Point = (0.0, 0.0, 0.0)
    turn: Annotated[float, Field(ge=-6.3, le=6.3)] = 0.0
    mass_scale: Scale = 1.0
    friction_scale: Scale = 1.0


class PushSpec(Section):
    """A `force` (N, world frame) on the hand, from `at` seconds into the simulation, for `duration` seconds."""

    force: Point
    at: NonNegativeFloat = 0.0
    duration: PositiveFloat = 1.0


class WorldSpec(Section):
    """How the simulated or emulated arm differs from its model. Only the plant reads this.

    Attributes:
        mass_scale: Multiplies the mass and inertia of every link, or of links by name.
        payload: A point mass at the tool, kg.
        push: From outside.
        friction: Dry friction added to every joint, or to joints by name; N m or N.
        damping: Viscous damping added likewise; N m s/rad or N s/m.
        delay: Seconds from a command to its effect.
        release_delay: Further seconds before the gripper acts.
        grip_friction, grip_speed: Multiply the friction of the gripper's pads, and its speed.
        grasp_offset: Of the ball that is put in the hand for a throw, in the tool's frame; m.
        drag_scale: Multiplies the air's drag on a ball.
        position_noise, speed_noise: Standard deviation of each reading; rad or m, and per second.
        resolution: The encoders' step, rad or m; 0 leaves readings exact, or on a bus of servos, at their step.
        obstacles: As in `scene`, but neither the planners nor the safety layer know of them.
        objects: By name. The controller does not see these, and as on a real arm goes by what it is told.
    """

    mass_scale: Scale | dict[str, Scale] = 1.0
    payload: NonNegativeFloat = 0.0
    push: PushSpec | None = None
    friction: ByJoint = 0.0
    damping: ByJoint = 0.0
    delay: Delay = 0.0
    release_delay: Delay = 0.0
    grip_friction: Scale = 1.0
    grip_speed: Annotated[float, Field(ge=0.1, le=3)] = 1.0
    grasp_offset: tuple[Slight, Slight, Slight] = (0.0, 0.0, 0.0)
    drag_scale: Annotated[float, Field(ge=0, le=10)] = 1.0
    position_noise: NonNegativeFloat = 0.0
    speed_noise: NonNegativeFloat = 0.0
    resolution: NonNegativeFloat = 0.0
    obstacles: list[Obstacle] = Field(default_factory=list, max_length=100)
    objects: dict[str, TrueObject] = Field(default_factory=dict)
