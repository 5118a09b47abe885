"""A launch as a trial holds it. Trials get shared, so files go by their names, and never by their folders."""

import hashlib
import os
from pathlib import Path
from typing import Any

from armloop.common.user_code import code_digest
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.loading.bundle import without_folders
from armloop.launch.spec import Launch
from armloop.tasks.kinds import TASKS

PARTS = {"task": TASKS, "controller": CONTROLLERS}


def store(launch: Launch) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the header's `launch` and `outside_files`, and attachments such as `files/task.waypoints`.

    The files of a built-in kind are attached. Those of a user's class get only a digest: armloop cannot know
    that they are fit to share, or that the class may safely open a stranger's.
    """
    document, outside, attachments = launch.as_json(), {}, {}
    document["arm"] = without_folders(document["arm"])
    for what, kinds in PARTS.items():
        section, built_in = document[what], document[what]["kind"] in kinds
        for name, value in section.items():
            paths: list[Path] = []
            if name == "kind" and (short := Path(value).name) != value:  # as in lab/mine.py:Mine
                section[name], paths = short, [Path(value)]
            else:
                section[name] = _by_name(value, paths)
            if paths and built_in:
                attachments[f"files/{what}.{name}"] = paths[0].read_bytes()
            elif paths:
                outside[f"{what}.{name}"] = "".join(map(_digest, paths))
    return {"launch": document, "outside_files": outside}, attachments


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
