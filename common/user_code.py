"""Users' own modules, as opposed to installed ones: which they are, and a digest of their source."""

import ast
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_digests: WeakKeyDictionary[type, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class SourceFile:
    """A module's file as it was read. `imports` names each module that it may import, also inside functions."""

    path: Path
    digest: str
    imports: frozenset[str]


def read_sources(name: str, file: Path, folders: Sequence[Path]) -> dict[str, SourceFile]:
    """Return, by module name, `file` and every file of `folders` that it imports, directly or not. None is run."""
    found, pending = {}, {name: file}
    while pending:
        name, file = pending.popitem()
        content, package = file.read_bytes(), name if file.stem == "__init__" else name.rpartition(".")[0]
        imports = frozenset(_imports(content, package))
        found[name] = SourceFile(file, hashlib.sha256(content).hexdigest()[:8], imports)
        for other in imports - found.keys():
            if (path := find_file(other, folders)) and not is_reserved(other):
                pending[other] = path
    return found


def find_file(name: str, folders: Sequence[Path]) -> Path | None:
    """Return the file of the module `name` in the first of `folders` that has one."""
    stem = name.replace(".", "/")
    files = (folder / (stem + ending) for folder in folders for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)


def is_reserved(name: str) -> bool:
    """Return whether a module's name belongs to Python or to an installed package, which a user's must not replace."""
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names or top in ("armloop", "__main__"):
        return True
    specs = (PathFinder.find_spec(top, [place]) for place in sys.path)
    return any(spec and spec.origin and _is_installed(spec.origin) for spec in specs)


def own_module_of(value: Any) -> ModuleType | None:
    """Return the module that `value` is or comes from, unless that is installed."""
    module = value if inspect.ismodule(value) else sys.modules.get(str(getattr(value, "__module__", "")))
    file = str(getattr(module, "__file__", None))
    is_own = module and file.endswith(".py") and module.__name__.partition(".")[0] != "armloop"
    return module if is_own and not _is_installed(file) else None


def code_digest(part: Any, folders: Sequence[Path] = ()) -> str:
    """Return a digest of the user's files behind a class or an object; "" if there are none.

    A class keeps its first digest, since it also keeps its code when a file is edited. `folders` is where else its
    imports were found, besides its own folder.
    """
    made = part if inspect.isclass(part) else type(part)
    if made not in _digests:
        files: dict[Path, str] = {}
        for name, module in _own_modules(made).items():
            file = Path(str(module.__file__)).resolve()
            if file not in files and file.is_file():
                root = file.parents[min(name.count(".") + (file.stem == "__init__"), len(file.parents) - 1)]
                files |= {each.path: each.digest for each in read_sources(name, file, [root, *folders]).values()}
        _digests[made] = "".join(sorted(files.values()))
    return _digests[made]


def _own_modules(made: type) -> dict[str, ModuleType]:
    """Return the user's modules that a class comes from or uses."""
    found: dict[str, ModuleType] = {}
    pending: list[Any] = [*inspect.getmro(made)]
    while pending:
        module = own_module_of(pending.pop())
        if module and module.__name__ not in found:
            found[module.__name__] = module
            pending += vars(module).values()
    return found


def _imports(content: bytes, package: str) -> Iterator[str]:
    """Yield every dotted name that a module of `package` imports, and the packages on the way to each."""
    names = [package]
    with suppress(SyntaxError, ValueError, ImportError):  # importing the file reports these
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    for name in filter(None, names):
        yield from accumulate(name.split("."), "{}.{}".format)


@functools.cache
def _is_installed(file: str) -> bool:
    """Packages are also installed outside Python's own folders, as by `pip install --target`."""
    places = [Path(place) for place in sys.path if Path(file).is_relative_to(place)]
    tops = {(place, Path(file).relative_to(place).parts[0]) for place in places}
    return file.startswith(_INSTALLED) or any(top in _installed_in(place) for place, top in tops)


@functools.cache
def _installed_in(place: Path) -> set[str]:
    """Return the names of the files and folders that an installer put into `place`."""
    records = place.glob("*.dist-info/RECORD")
    return {line.split(",")[0].split("/")[0] for record in records for line in record.read_text("utf-8").splitlines()}
