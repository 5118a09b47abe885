"""A launch as a trial holds it. Trials get shared, so files go by their names, and never by their folders."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from armloop.common.files import read_bytes
from armloop.common.user_code import code_digest
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.loading.bundle import without_folders
from armloop.launch.spec import Launch
from armloop.tasks.kinds import TASKS

PARTS = {"task": TASKS, "controller": CONTROLLERS}
MAX_FILE_BYTES = 900_000_000  # within what one record of a trial may have


def store(launch: Launch) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the header's `launch` and `outside_files`, and attachments such as `files/task.waypoints`.

    The files of a built-in kind are attached. Those of a user's class get only a digest: armloop cannot know
    that they are fit to share, or that the class may safely open a stranger's.
    """
    document, outside, attachments = launch.as_json(), {}, dict[str, bytes]()
    document["arm"] = without_folders(document["arm"])
    for what, kinds in PARTS.items():
        section, built_in = document[what], document[what]["kind"] in kinds
        for name, value in section.items():
            paths: list[Path] = []
            if name == "kind" and (short := Path(value).name) != value:  # as in lab/mine.py:Mine
                section[name], paths = short, [Path(value)]
            elif not built_in:
                section[name] = _by_name(value, paths)
            elif is_path(value):
                section[name] = Path(value).name
                attachments |= read_files(f"files/{what}.{name}", Path(value))
            if paths:
                outside[f"{what}.{name}"] = "".join(map(_digest, paths))
    return {"launch": document, "outside_files": outside}, attachments


def is_path(option: Any) -> bool:
    """Return whether a built-in kind's option names a file or a folder. Its schema has made those absolute."""
    return isinstance(option, str) and option.startswith("/")


def read_files(key: str, path: Path) -> dict[str, bytes]:
    """Return a file's content under `key`; or of a folder, as a ROS 2 bag is, each file's under `key/name`."""
    files = {f"{key}/{each.name}": each for each in sorted(path.iterdir())} if path.is_dir() else {key: path}
    return {name: read_bytes(file, MAX_FILE_BYTES) for name, file in files.items() if not file.is_dir()}


def write_files(key: str, files: Mapping[str, bytes], path: Path) -> bool:
    """Copy what `read_files` put under `key` to `path`, and nowhere else. Return False if there is none."""
    if key in files:
        path.write_bytes(files[key])
    for name, content in files.items():
        if key not in files and (inside := re.fullmatch(rf"{re.escape(key)}/([^/\0.][^/\0]{{0,199}})", name)):
            path.mkdir(exist_ok=True)
            (path / inside[1]).write_bytes(content)
    return path.exists()


def code_digests(task: Any, controller: Any) -> dict[str, bytes]:
    """Return attachments such as `code/controller`, which tell an edited class of a user's from the old one."""
    digests = {}
    for what, part in zip(PARTS, (task, controller), strict=True):
        if digest := code_digest(part):
            digests[f"code/{what}"] = digest.encode()
    return digests


def _by_name(value: Any, paths: list[Path]) -> Any:
    """Return `value` with each full path in it cut to its last name, and add those paths to `paths`."""
    if isinstance(value, dict):
        return {key: _by_name(item, paths) for key, item in value.items()}
    if isinstance(value, list):
        return [_by_name(item, paths) for item in value]
    # Text such as a ROS topic only looks like a path. Unlike Path.exists, this takes any text.
    if isinstance(value, str) and Path(value).is_absolute() and os.path.exists(value):  # noqa: PTH110
        paths.append(Path(value))
        return Path(value).name or value
    return value


def _digest(path: Path) -> str:
    """Tell files apart by their content, and anything else by its place."""
    if not path.is_file():
        return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]
