"""The `arm` and `scene` mappings of a launch file. Imports no numerical library."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from armloop.common.schema import FilePath, Point, Section

ActuatorKind = Literal["torque", "impedance", "position"]
Rate = Annotated[float, Field(ge=10, le=10_000)]


class JointLimits(Section):
    """Replaces the robot file's limits for one joint: rad or m, per second, and N m or N."""

    position: tuple[float, float] | None = None
    speed: PositiveFloat | None = None
    torque: NonNegativeFloat | None = None


class Gains(Section):
    """The position loop inside one actuator: N m/rad and N m s/rad."""

    kp: PositiveFloat
    kd: NonNegativeFloat = 0.0


class Base(Section):
    """Where the robot file's origin is in the world: m, and roll, pitch and yaw in rad."""

    position: Point = (0.0, 0.0, 0.0)
    rpy: Point = (0.0, 0.0, 0.0)


class Gripper(Section):
    """The joint that `Command.grip` drives, and its positions (rad or m) at 0 and 1."""

    joint: str
    open: float
    closed: float


class Device(Section):
    """One actuator on the bus; `ratio` is motor turns for one turn of the joint."""

    id: int = Field(ge=0, le=253)
    motor: str
    ratio: PositiveFloat = 1.0


class BusSpec(Section):
    """The serial bus, with a device for each joint and for the gripper."""

    family: str
    baud: int = Field(default=1_000_000, gt=0)
    joints: dict[str, Device]


class ArmSpec(Section):
    """A robot file, and what it does not say. Poses are in joint order, or by joint name."""

    model: FilePath
    tool: str | None = None
    joints: list[str] | None = None
    actuators: ActuatorKind | None = None
    gains: dict[str, Gains] = Field(default_factory=dict)
    limits: dict[str, JointLimits] = Field(default_factory=dict)
    base: Base = Base()
    home: list[float] | dict[str, float] | None = None
    rest: list[float] | dict[str, float] | None = None
    gripper: Gripper | None = None
    bus: BusSpec | None = None
    rate: Rate | None = None
    identified: FilePath | None = None


class Obstacle(Section):
    """A sphere (`radius`) or an upright box (`size`, full edge lengths) at `center`; m, world frame."""

    center: Point
    radius: PositiveFloat | None = None
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class SceneSpec(Section):
    """What the arm must keep clear of. `floor` is a height in m, or None for no floor."""

    floor: float | None = 0.0
    obstacles: list[Obstacle] = Field(default_factory=list, max_length=100)
