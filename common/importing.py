"""Importing a user's `module` or `file.py` as a fresh interpreter would, whatever was imported before.

Python keeps one module for each name, for good. So before each import, modules that now stand for another file or
for edited text are forgotten, with all that import them. Classes that were already made keep their own code.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import cache_from_source, spec_from_file_location
from pathlib import Path
from typing import Any

from armloop.common.user_code import SourceFile, code_digest, find_file, is_reserved, read_sources

_known: dict[str, SourceFile] = {}  # the files that modules were imported from, as they were then
_added: list[str] = []  # the folders that were appended to sys.path, the latest first


class _Finder:
    """Finds users' modules ahead of `sys.path`. Putting their folders first could hide an installed module."""

    def __init__(self) -> None:
        self.expected: set[str] = set()  # known, and not imported yet: a function may import them much later

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        source = _known.get(name) if name in self.expected else None
        return spec_from_file_location(name, source.path) if source and source.path.is_file() else None


_finder = _Finder()


def import_attribute(reference: str, folder: Path) -> Any:
    """Return what `module:name` or `file.py:name` names. It is looked for in `folder`, then in the working folder."""
    with importable(reference, folder) as (module, folders):
        found = getattr(importlib.import_module(module), reference.rpartition(":")[2])
        code_digest(found, folders)  # taken now, while the files are what was run
        return found


@contextmanager
def importable(reference: str, folder: Path) -> Iterator[tuple[str, list[Path]]]:
    """Yield the name under which the module of `reference` now imports, and the folders of its own imports."""
    name = reference.rpartition(":")[0]
    if name.endswith(".py"):
        given = Path(name) if Path(name).exists() else folder / name
        folders = [given.parent.resolve(), Path.cwd()]
        file: Path | None = folders[0] / given.name
        name = given.stem.replace(".", "_")
    else:
        folders = [folder.resolve(), Path.cwd()]
        file = find_file(name, folders)
        if file and is_reserved(name) and file.name != f"{name}.py":  # such as an installed package's checkout
            file = None
    if file and is_reserved(name):
        name += "_py"
    earlier = [place for place in _added if place in sys.path]
    sys.path[:] = [place for place in sys.path if place not in earlier]
    _added[:] = dict.fromkeys(place for place in map(str, folders) if place not in sys.path)
    sys.path += _added
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    importlib.invalidate_caches()
    try:
        _expect(name, read_sources(name, file, folders) if file else {})
        yield name, folders
    finally:
        _finder.expected -= sys.modules.keys()
        # Earlier folders come back last, since their classes may still be in use.
        _added.extend(place for place in earlier if place not in _added)
        sys.path += [place for place in _added if place not in sys.path]


def _expect(name: str, sources: dict[str, SourceFile]) -> None:
    """Have these `sources` of the module `name` imported next, and drop whatever would stand in for them."""
    needed = {name}.union(*(source.imports for source in sources.values()))
    stale = {each for each in needed & _known.keys() if _known[each] != sources.get(each)}
    for each in sources.keys() & sys.modules.keys():  # the user's script imports modules too
        if Path(str(vars(sys.modules[each]).get("__file__"))).resolve() != sources[each].path.resolve():
            stale.add(each)
    while stale:
        package = stale.pop().partition(".")[0]  # all of it, since a package holds on to its modules
        gone = {each for each in [*sys.modules, *_known] if each.partition(".")[0] == package}
        for each in gone:
            sys.modules.pop(each, None)
            _known.pop(each, None)
        stale |= {each for each, source in _known.items() if source.imports & gone}
    for each in sources.keys() - sys.modules.keys():
        with suppress(OSError):  # Python's cached bytecode misses an edit of equal length within one second
            Path(cache_from_source(str(sources[each].path))).unlink()
    _known.update(sources)
    _finder.expected |= sources.keys()
