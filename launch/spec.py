"""Launch files, and the options that override them. Imports no numerical library."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import ConfigDict, Field, NonNegativeFloat, model_validator

from armloop.common.errors import InputError, unknown
from armloop.common.files import parse_yaml, read_yaml
from armloop.common.kinds import Kind
from armloop.common.schema import Section, validate
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import ArmSpec, Rate
from armloop.hw.emulator.spec import EmulatorSpec
from armloop.runtime.safety.spec import SafetySpec
from armloop.sim.spec import Delay, WorldSpec
from armloop.tasks.kinds import TASKS

DEFAULT_ARMS = {"swingup": "pendulum"}
DEFAULT_ARM = "openarm"
DEFAULT_RATE = 500.0

Settings = Mapping[str, Any] | Iterable[str]
"""Overrides, as `{"task.target": [0.3, 0, 0.4]}` or as `["task.target=[0.3,0,0.4]"]`."""


@runtime_checkable
class LoadedArm(Protocol):
    """An `Arm`, told from a name or a mapping without importing that class."""

    robot: Any


@runtime_checkable
class BuiltTask(Protocol):
    """A `Task` object, told likewise from a name or a class."""

    arm: Any


class Choice(Section):
    """A task or a controller: its kind, and its options beside that."""

    model_config = ConfigDict(extra="allow")
    kind: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class EstimatorSpec(Section):
    """The `estimator` mapping. What it leaves out comes from the plant, and from an identified arm.

    Attributes:
        enabled: By default, wherever there is a delay or a coarse encoder to make up for.
        delay, resolution, noise: See `armloop.runtime.Estimator`.
    """

    enabled: bool | None = None
    delay: Delay | None = None
    resolution: NonNegativeFloat | list[NonNegativeFloat] | None = None
    noise: NonNegativeFloat = 0.0


class Launch(Section):
    """Everything that decides a run. `rate` is in Hz."""

    arm: ArmSpec
    scene: SceneSpec = SceneSpec()
    task: Choice
    controller: Choice
    rate: Rate | None = None
    estimator: EstimatorSpec = EstimatorSpec()
    safety: SafetySpec = SafetySpec()
    world: WorldSpec = WorldSpec()
    emulator: EmulatorSpec = EmulatorSpec()
    seed: int = Field(default=0, ge=0)

    def as_json(self) -> dict[str, Any]:
        """Return what `resolve` turns back into this launch."""
        return self.model_dump(mode="json") | {"scene": self.scene.model_dump(mode="json", exclude_unset=True)}


LaunchLike = str | Path | Mapping[str, Any] | Launch


def folder_of(launch: object) -> Path:
    """Return the folder that a launch's paths and modules start from."""
    return Path(launch).parent if isinstance(launch, str | Path) else Path()


def resolve(
    launch: LaunchLike,
    *,
    arm: str | Path | Mapping[str, Any] | ArmSpec | None = None,
    task: str | None = None,
    controller: str | None = None,
    policy: str | Path | None = None,
    seed: int | None = None,
    set: Settings = (),
) -> Launch:
    """Return a launch file, a task's name or a mapping as a checked Launch, with the overrides applied."""
    document, source = _document(launch)
    if arm is not None:
        _assign(document, "arm", arm.model_dump(exclude_unset=True) if isinstance(arm, ArmSpec) else arm)
    if policy and (not controller or controller.lower() in CONTROLLERS):  # such as the kind that trained it
        controller = "basis"
    for key, kind in (("task", task), ("controller", controller)):
        if kind:
            _assign(document, f"{key}.kind", kind)
    for key, value in (("controller.policy", policy and Path(policy).absolute()), ("seed", seed)):
        if value is not None:
            _assign(document, key, value)
    for key, value in pairs_of(set):
        _assign(document, key, value)
        source = source if source.endswith("--set") else f"{source} with --set"

    for key in document.keys() - Launch.model_fields.keys():
        raise InputError(f"{source}: {unknown('key', key, Launch.model_fields)}")
    document["task"] = _checked("task", document.get("task"), "reach", TASKS, source, folder_of(launch))
    name = document["task"]["kind"]
    usual = TASKS[name].controller if name in TASKS else "ilqr"
    document["controller"] = _checked(
        "controller", document.get("controller"), usual, CONTROLLERS, source, folder_of(launch)
    )
    chosen = document.setdefault("arm", {})
    if isinstance(chosen, dict) and _key(chosen, "model") not in chosen:
        chosen["model"] = DEFAULT_ARMS.get(name, DEFAULT_ARM)
    return validate(Launch, document, source, folder_of(launch))


def _document(launch: LaunchLike) -> tuple[dict[str, Any], str]:
    """Return the launch as a mapping of our own, and what errors should call it."""
    if isinstance(launch, Launch):
        return launch.as_json(), "the launch"
    if isinstance(launch, Mapping):
        given, source = _copied(launch), "the launch"
    elif str(launch).lower() in TASKS:
        given, source = {"task": str(launch).lower()}, str(launch)
    elif not Path(launch).suffix and not Path(launch).is_file():
        raise unknown("launch", str(launch), [*TASKS, "a YAML file"])
    else:
        given, source = read_yaml(launch), str(launch)
    document = {str(key).lower(): value for key, value in given.items()}
    if len(document) < len(given):
        raise InputError(f"{source}: a key is repeated, in another letter case.")
    return {key: value for key, value in document.items() if value is not None}, source


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def pairs_of(settings: Settings) -> list[tuple[str, Any]]:
    """Return overrides as keys and values."""
    keys = [settings] if isinstance(settings, str) or not isinstance(settings, Iterable) else list(settings)
    if not all(isinstance(key, str) for key in keys):
        raise InputError(f"`set` takes keys and values, such as {{'task.duration': 2}}, not {settings!r:.100}.")
    return list(settings.items()) if isinstance(settings, Mapping) else [_setting(text) for text in keys]


def is_of_task(key: str) -> bool:
    """Return whether a key to set is one of a task or its controller, rather than of the arm and its world."""
    return key.lower().partition(".")[0] in ("task", "controller")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes key=value, such as task.duration=2, not {text!r}.")
    return key.strip(), parse_yaml(value, f"--set {key}")


def _key(mapping: dict[str, Any], name: str) -> str:
    """Return `name` as `mapping` spells it."""
    return name if name in mapping else next((key for key in mapping if str(key).lower() == name.lower()), name)


def _assign(document: dict[str, Any], dotted: str, value: Any) -> None:
    """Set a key such as `task.target`. A path here starts from the working folder, not from the launch file's."""
    value = _copied(value)
    is_file = isinstance(value, str) and len(value) < 1000 and Path(value).suffix and Path(value).is_file()
    value = str(Path(value).absolute()) if is_file or isinstance(value, Path) else value
    first, *rest = dotted.split(".")
    mapping, name = document, first.lower()
    for depth, following in enumerate(rest):
        inner = mapping.get(name)
        if isinstance(inner, str) and not depth:
            inner = {"model" if name == "arm" else "kind": inner}
        if not isinstance(inner, dict | None):
            raise InputError(f"Cannot set {dotted}: {name} is {inner!r}, and has no keys. Set all of it.")
        mapping[name] = inner or {}
        mapping, name = mapping[name], _key(mapping[name], following)
    if len(rest) == 1 and name.lower() == "kind" and str(mapping.get(name, value)).lower() != str(value).lower():
        mapping.clear()  # the options were the other kind's
    mapping[name] = value


def _checked(what: str, given: Any, usual: str, kinds: Mapping[str, Kind], source: str, folder: Path) -> dict[str, Any]:
    """Return a task's or controller's mapping, with its options checked if its kind declares them."""
    given = given or {}
    if isinstance(given, dict) and _key(given, "kind") not in given:
        given = {**given, "kind": usual}
    choice = validate(Choice, given, f"{source}: {what}")
    name = choice.kind if ":" in choice.kind else choice.kind.lower()
    if ":" not in name and name not in kinds:
        raise unknown(what, choice.kind, [*kinds, "module:Class"])
    declared = kinds[name].options if name in kinds else None
    if declared is None:
        return {"kind": name, **choice.options}
    options = validate(declared, choice.options, f"{source}: {what}", folder)
    return {"kind": name, **options.model_dump(mode="json", exclude_unset=True)}
