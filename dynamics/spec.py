"""The `arm` mapping of a launch file. Imports no numerical library."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationInfo, model_validator

from armloop.common.errors import InputError, unknown
from armloop.common.files import read_yaml
from armloop.common.schema import FilePath, Point, Section, field_name, validate
from armloop.dynamics.menagerie import MENAGERIE, menagerie_file

BUNDLED = Path(__file__).with_name("arms")

ActuatorKind = Literal["torque", "impedance", "position"]
Rate = Annotated[float, Field(ge=10, le=10_000)]
DEFAULT_RATE = 500.0
"""Of the control loop, for an arm that states none; Hz."""


class JointLimits(Section):
    """Replaces the robot file's limits for one joint: rad or m, per second, and N m or N.

    Planned moves also keep to `acceleration` and `jerk`, per second squared and cubed. The safety layer does not.
    """

    position: tuple[float, float] | None = None
    speed: PositiveFloat | None = None
    acceleration: PositiveFloat | None = None
    jerk: PositiveFloat | None = None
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

    @model_validator(mode="after")
    def _moves(self) -> "Gripper":
        if self.open == self.closed:
            raise InputError("open and closed must differ. Give the joint's position at each end of the stroke")
        return self


class DeviceSpec(Section):
    """One actuator on the bus.

    Attributes:
        ratio: Motor turns for one turn of the joint.
        zero: For a Damiao drive, the joint's position at which the arm's maker has it zeroed.
    """

    id: int = Field(ge=0, le=253)
    motor: str
    ratio: PositiveFloat = 1.0
    zero: float = 0.0


class BusSpec(Section):
    """The bus, with a device for each joint and for the gripper.

    Attributes:
        baud: On CAN, the bit rate. Above 1 Mbit/s it is the data rate of CAN FD.
        timeout: For Damiao drives, the seconds of silence after which the arm's maker has them go limp.
    """

    family: str
    baud: int = Field(default=1_000_000, gt=0)
    timeout: float = Field(default=0.0, ge=0, le=60)
    joints: dict[str, DeviceSpec]


class ArmSpec(Section):
    """A robot file, and what it does not say. Poses are in joint order, or by joint name.

    A name or path alone stands for `{model: ...}`. Where `model` is a bundled arm or a YAML file, the other
    keys override its settings. `tool_offset` moves the tool from the site or body `tool`, in that frame; m.
    `xacro` holds the arguments of a xacro file.
    """

    model: FilePath
    xacro: dict[str, bool | int | float | str] = Field(default_factory=dict)
    tool: str | None = None
    tool_offset: Point = (0.0, 0.0, 0.0)
    joints: list[str] | None = None
    actuators: ActuatorKind | None = None
    gains: dict[str, Gains] = Field(default_factory=dict)
    limits: dict[str, JointLimits] = Field(default_factory=dict)
    base: Base = Base()
    home: list[float] | dict[str, float] | None = None
    rest: list[float] | dict[str, float] | None = None
    gripper: Gripper | None = None
    payload: PositiveFloat | None = None
    bus: BusSpec | None = None
    rate: Rate | None = None
    identified: FilePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str | Path):
            given = {"model": given}
        if not isinstance(given, dict):
            return given
        return _inherited(given, (info.context or {}).get("folder", Path()), ())


def _inherited(given: dict[str, Any], folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    """Return `given` on top of the settings of the bundled arm or YAML file that its `model` names."""
    key = next((key for key in given if str(key).lower() == "model"), "model")
    if not isinstance(given.get(key), str | Path):
        return given
    name = str(given[key])
    if name.lower().startswith(MENAGERIE):
        return {**given, key: str(menagerie_file(name))}
    path = folder / Path(name).expanduser()
    if name.lower() in bundled_arms():
        path = BUNDLED / f"{name.lower()}.yaml"
    elif name == path.stem and not path.exists():
        raise unknown("arm", name, bundled_arms())
    if path.suffix.lower() not in (".yaml", ".yml"):
        return {**given, key: name}
    if path.resolve() in seen:
        raise InputError(f"{path} names itself as its model. Name an MJCF or URDF file, or a bundled arm")
    document = read_yaml(path)
    inner = next((value for key, value in document.items() if str(key).lower() == "arm"), document)
    inner = _inherited(inner if isinstance(inner, dict) else {"model": inner}, path.parent, (*seen, path.resolve()))
    parent = validate(ArmSpec, inner, str(path), path.parent).model_dump(exclude_unset=True)
    return _merged(parent, {name: value for name, value in given.items() if name != key})


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return `old` with `new` on top; mappings inside them merge too."""
    merged = dict(old)
    for typed, value in new.items():
        key = field_name(typed) if typed not in old and field_name(typed) in old else typed
        both = isinstance(value, dict) and isinstance(old.get(key), dict)
        merged[key] = _merged(old[key], value) if both else value
    return merged


def arm_spec(arm: str | Path | dict[str, Any] | ArmSpec, **overrides: Any) -> ArmSpec:
    """Return the settings of a bundled arm, an MJCF, URDF or YAML file, or an `arm` mapping.

    Overrides that are None are left out.
    """
    spec = validate(ArmSpec, arm, "arm")
    changes = {key: value for key, value in overrides.items() if value is not None}
    return validate(ArmSpec, _merged(spec.model_dump(exclude_unset=True), changes), "arm") if changes else spec


@functools.cache
def bundled_arms() -> dict[str, str]:
    """Return each bundled arm's name and description, which is the first line of its YAML file."""
    files = sorted(BUNDLED.glob("*.yaml"))
    return {file.stem: file.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ") for file in files}
