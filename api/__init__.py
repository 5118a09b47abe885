"""Hardware-in-the-loop control of robot arms. Start with `connect` or `run`."""

from typing import Any

import lazy_loader

_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name != "__version__":
        return _export(name)
    from importlib.metadata import version  # which takes longer than all else that `armloop --help` imports

    return version("armloop")
