"""Pickling for a process that may not be able to import the user's modules."""

import io
import sys
from contextlib import ExitStack, suppress
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from armloop.common.errors import InputError
from armloop.common.user_code import own_module_of


class _ByValuePickler(cloudpickle.Pickler):
    """Pickles classes and functions of users' own modules with their code, and not as names to import."""

    def __init__(self, file: io.BytesIO, undo: ExitStack) -> None:
        super().__init__(file)
        self._undo = undo

    def reducer_override(self, value: Any) -> Any:
        module = own_module_of(value) if isinstance(value, type | FunctionType | ModuleType) else None
        if module and module.__name__ in sys.modules.keys() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(value)


def pickled(value: Any, what: str = "The task or controller") -> bytes:
    """Pickle `value`, with the code of any user's class in it. An error names it `what`."""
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
