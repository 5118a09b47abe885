"""The base of every settings mapping, with errors that name the file, the key and the cause."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from armloop.common.errors import InputError, unknown


def _beside_file(path: str, info: ValidationInfo) -> str:
    return str(((info.context or {}).get("folder", Path()) / Path(path).expanduser()).absolute())


FilePath = Annotated[
    str, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path), AfterValidator(_beside_file)
]
"""A path relative to the file that names it, made absolute."""

Point = tuple[float, float, float]


def field_name(key: Any) -> str:
    """Return the field that a key of a settings file stands for."""
    return str(key).lower().replace("-", "_")


class Section(BaseModel):
    """A mapping in a settings file. Keys ignore letter case; unknown keys, NaN and infinity are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values = {}
        for key, value in given.items():
            name = field_name(key)
            if name not in cls.model_fields:
                if cls.model_config["extra"] == "forbid":
                    raise unknown("key", key, cls.model_fields)
                name = key
            if name in values:
                raise InputError(f"the key {name!r} is repeated")
            values[name] = value
        return values


AnySection = TypeVar("AnySection", bound=Section)


def validate(section: type[AnySection], values: Any, source: str, folder: Path = Path()) -> AnySection:
    """Return `values` as a `section`. Errors name `source`; relative paths start from `folder`."""
    try:
        return section.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        raise explain(error, source) from None


def explain(error: ValidationError, source: str) -> InputError:
    """Turn pydantic's first complaint into one sentence."""
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    cause = first["msg"].removeprefix("Value error, ").rstrip(".")
    if first["type"] not in ("value_error", "missing"):
        cause += f", not {first['input']!r:.80}"
    return InputError(f"{source}: {key + ': ' if key else ''}{cause}.")
