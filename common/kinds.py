"""Tasks and controllers by name, with their options, without importing them."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armloop.common.errors import ArmloopError, InputError, unknown
from armloop.common.importing import import_attribute
from armloop.common.schema import Section


@dataclass(frozen=True)
class Kind:
    """A class that users can name in a launch file.

    Attributes:
        path: Where it is, as `module:Class`.
        options: What it takes, so that a mistake is caught before anything heavy is imported.
        controller: For a task, the controller that runs it by default.
        only: For a task that few of the built-in controllers can run, the class that does so for each of those.
    """

    path: str
    description: str
    options: type[Section] | None = None
    controller: str = "ilqr"
    only: Mapping[str, str] | None = None


def find_class(what: str, name: str, kinds: Mapping[str, Kind], folder: Path = Path()) -> Any:
    """Import one of `kinds`, or a user's `module:Class` or `file.py:Class`, from `folder` or the working folder."""
    if ":" not in name and name not in kinds:
        raise unknown(what, name, [*kinds, "module:Class"])
    try:
        return pkgutil.resolve_name(kinds[name].path) if name in kinds else import_attribute(name, folder)
    except ArmloopError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load the {what} {name!r}: {type(error).__name__}: {error}.") from error


def build(what: str, made: Any, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    """Return `made(*arguments, **options)`, refusing options that it does not take."""
    signature = inspect.signature(made)
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        for name in options.keys() - signature.parameters.keys():
            raise unknown(f"{what} option", name, list(signature.parameters)[len(arguments) :]) from None
        form = "arm, task, dt" if what == "controller" else "arm, dt"
        raise InputError(f"A {what} is built as Class({form}, **options), but {made.__name__} has {error}.") from None
    return made(*arguments, **options)
