"""Finding ROS packages without ROS."""

import os
from collections.abc import Iterator
from pathlib import Path

_LEVELS = 5  # of folders above a file: its own, its package's, a repository's, and a workspace's


def package_places(package: str, folder: Path) -> Iterator[Path]:
    """Yield where the package that a file in `folder` names may be, likeliest first. Most do not exist."""
    above = [folder, *folder.parents]
    yield from (root for root in above if root.name == package)
    yield from (root for root in above if f"<name>{package}</name>".encode() in _manifest(root))
    listed = _listed("ROS_PACKAGE_PATH") + [prefix / "share" for prefix in _listed("AMENT_PREFIX_PATH")]
    yield from (root / package for root in above[:_LEVELS] + listed)
    for root in [root for root in above if root.name == "src"] + listed:  # in another repository of the workspace
        yield from sorted(root.glob(f"*/{package}"))


def _listed(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _manifest(root: Path) -> bytes:
    try:
        return (root / "package.xml").read_bytes()
    except OSError:
        return b""
