"""Expanding xacro files."""

import contextlib
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from armloop.common.errors import InputError, unknown
from armloop.dynamics.loading.packages import package_places

_SUBSTITUTION = re.compile(r"\$\{|\$\((arg|env|optenv|eval) ")
_MOST_NAMED = 10


def has_substitutions(root: Element) -> bool:
    """Return whether any value in a file waits to be worked out."""
    return any(_SUBSTITUTION.search(value) for element in root.iter() for value in element.attrib.values())


def is_template(root: Element) -> bool:
    """Return whether a file uses xacro."""
    return any(element.tag.startswith("xacro:") for element in root.iter()) or has_substitutions(root)


def expanded(path: Path, root: Element, arguments: Mapping[str, Any], notes: list[str]) -> bytes:
    """Return what xacro makes of the file at `path`, whose XML is `root`."""
    # With xacrodoc imported, xacro finds packages without ROS.
    import xacro  # type: ignore[import-untyped]
    from xacrodoc import packages  # type: ignore[import-untyped]

    declared = [element.get("name", "") for element in root.iter("xacro:arg")]
    given = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in arguments.items()}
    early = {  # xacro works out the root's own name before it reads the defaults
        name: default
        for element in root.findall("xacro:arg")
        if f"$(arg {(name := element.get('name', ''))})" in root.get("name", "") and (default := element.get("default"))
    }
    packages.reset()
    while True:
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # its remarks on style
                document = xacro.process_file(str(path), mappings=early | given)
            break
        except Exception as error:  # a template's expressions may raise anything
            cause: Any = error
            while cause and not isinstance(cause, packages.PackageNotFoundError):
                cause = getattr(cause, "exc", None)
            if not cause:
                advice = f"Its arguments go in `xacro`: {_listed(declared)}." if declared else "Correct the file."
                reason = " ".join(str(error).split()).partition(" [Errno")[0].rstrip(".")
                raise InputError(f"xacro cannot expand {path}: {reason}. {advice}") from None
            packages.update_package_cache({cause.args[0]: _package(cause.args[0], path)})
    texts = b"".join(Path(file).read_bytes() for file in {str(path), *xacro.all_includes})
    for name in given:
        if name not in declared and not re.search(rf"arg\W+{re.escape(name)}\b".encode(), texts):
            raise unknown("argument in `xacro`", name, declared)
    if left := [name for name in declared if name not in given]:
        notes.append(f"These xacro arguments have their defaults; set them in `xacro`: {_listed(left)}.")
    return bytes(document.toxml(encoding="utf-8"))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + ", and more" * (len(names) > _MOST_NAMED)


def _package(name: str, path: Path) -> Path:
    for place in package_places(name, path.parent):
        if place.is_dir():
            return place
    raise InputError(
        f"{path} needs the ROS package {name!r}. Put it beside this file's package, or in ROS_PACKAGE_PATH."
    )
