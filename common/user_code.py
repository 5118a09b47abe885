"""Users' own modules, as opposed to installed ones: finding them, and sending them to other processes."""

import functools
import inspect
import io
import site
import sys
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from armloop.common.errors import InputError

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def own_modules(part: Any) -> dict[str, ModuleType]:
    """Return the modules that `part` comes from or uses, and that are not installed."""
    found: dict[str, ModuleType] = {}
    pending = [] if part is None else [*inspect.getmro(part if inspect.isclass(part) else type(part))]
    while pending:
        module = _module_of(pending.pop())
        if module and module.__name__ not in found and _is_own(module):
            found[module.__name__] = module
            pending += vars(module).values()
    return found


def _module_of(value: Any) -> ModuleType | None:
    return value if inspect.ismodule(value) else sys.modules.get(str(getattr(value, "__module__", "")))


def _is_own(module: ModuleType) -> bool:
    file = str(vars(module).get("__file__"))
    return module.__name__.partition(".")[0] != "armloop" and file.endswith(".py") and not _is_installed(file)


@functools.cache
def _is_installed(file: str) -> bool:
    """Packages are also installed outside Python's own folders, as by `pip install --target`."""
    places = [Path(place) for place in sys.path if file.startswith(f"{place}/")]
    tops = {(place, Path(file).relative_to(place).parts[0]) for place in places}
    return file.startswith(_INSTALLED) or any(top in _installed_in(place) for place, top in tops)


@functools.cache
def _installed_in(place: Path) -> set[str]:
    """Return the names of the files and folders that an installer put into `place`."""
    records = place.glob("*.dist-info/RECORD")
    return {line.split(",")[0].split("/")[0] for record in records for line in record.read_text("utf-8").splitlines()}


class _ByValuePickler(cloudpickle.Pickler):
    """Pickles classes and functions of users' own modules with their code, and not as names to import."""

    def __init__(self, file: io.BytesIO, undo: ExitStack) -> None:
        super().__init__(file)
        self._undo = undo

    def reducer_override(self, value: Any) -> Any:
        module = _module_of(value) if isinstance(value, type | FunctionType | ModuleType) else None
        if module and _is_own(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(value)


def pickled(value: Any, what: str = "The task or controller") -> bytes:
    """Pickle `value` for a process that may not be able to import the user's modules. An error names it `what`."""
    # What will not go by value, such as a module that holds a lock, must be importable where it arrives.
    with suppress(Exception), ExitStack() as undo, io.BytesIO() as file:
        _ByValuePickler(file, undo).dump(value)
        return file.getvalue()
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to another process: {error}. Let it make that object when it first needs it, "
            "or, for a task or controller, give its class and make the object in __init__."
        ) from None
