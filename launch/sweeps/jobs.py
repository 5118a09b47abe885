"""One simulated run, with all that another machine needs for it: the arm, files, and the user's classes."""

import hashlib
import inspect
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from armloop.common.files import read_bytes
from armloop.common.kinds import find_class
from armloop.common.user_code import pickled
from armloop.dynamics.loading.bundle import unpack
from armloop.launch.assembly import Request
from armloop.launch.spec import Launch
from armloop.launch.storing import PARTS, code_digests

MAX_FILE_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Job:
    """Calling it runs the launch in MuJoCo, and returns the trial file's bytes.

    Attributes:
        robot: From `armloop.dynamics.loading.bundle.pack`.
        files: The content of each file that an option names, by key, such as `task.waypoints`.
        code: From `code_digests`, since a worker may not have the source.
        task, controller: The user's class or object; None for a built-in kind.
    """

    launch: Launch
    robot: bytes
    files: dict[str, bytes]
    code: dict[str, bytes]
    task: Any
    controller: Any
    realtime: bool

    @classmethod
    def of(cls, request: Request, robot: bytes, realtime: bool, read: dict[str, bytes]) -> "Job":
        """Gather what `request` refers to. `read` holds files by path, so that many jobs share one copy."""
        files, parts = {}, []
        for what in PARTS:
            choice, part = getattr(request.launch, what), getattr(request, what)
            if part is None and ":" in choice.kind:
                part = find_class(what, choice.kind, {}, request.folder)
            parts.append(part)
            for name, value in choice.options.items():
                if _is_file(value):
                    read[value] = files[f"{what}.{name}"] = read.get(value) or read_bytes(value, MAX_FILE_BYTES)
        return cls(request.launch, robot, files, code_digests(*parts), parts[0], parts[1], realtime)

    def digest(self) -> str:
        """Return a hash of all that decides the run but its seed."""
        pieces = [json.dumps(self.launch.as_json() | {"seed": 0}, sort_keys=True).encode(), self.robot]
        pieces += [*self.files.values(), *self.code.values(), version("armloop").encode(), version("mujoco").encode()]
        for part in filter(None, (self.task, self.controller)):
            if not (inspect.isclass(part) and hasattr(sys.modules.get(part.__module__), "__file__")):
                pieces.append(pickled(part))  # an object, or a class from a notebook
        return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).hexdigest()

    def __call__(self) -> bytes:
        from armloop.launch.assembly import assemble
        from armloop.launch.simulation import simulate

        with tempfile.TemporaryDirectory() as name:
            folder, choices = Path(name), {what: getattr(self.launch, what) for what in PARTS}
            for key, content in self.files.items():
                what, option = key.split(".", 1)
                path = choices[what].options[option]
                if not (_is_file(path) and Path(path).read_bytes() == content):
                    copy = folder / key / Path(path).name
                    copy.parent.mkdir()
                    copy.write_bytes(content)
                    choices[what] = choices[what].model_copy(update={option: str(copy)})
            request = Request(self.launch.model_copy(update=choices), folder, self.task, self.controller)
            parts, out = assemble(request, unpack(self.robot)), folder / "trial.mcap"
            return simulate(parts, out=out, realtime=self.realtime, attachments=self.code).path.read_bytes()


def _is_file(value: Any) -> bool:
    """Unlike Path.is_file, this takes any text."""
    return isinstance(value, str) and bool(Path(value).suffix) and os.path.isfile(value)  # noqa: PTH113
