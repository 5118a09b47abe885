"""One simulated run, with all that another machine needs for it: the arm, files, and the user's classes."""

import hashlib
import inspect
import json
import os
import pickle
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from armloop.common.importing import importable
from armloop.common.kinds import find_class
from armloop.common.log_spec import is_log
from armloop.common.pickling import pickled
from armloop.dynamics.loading.bundle import unpack
from armloop.launch.assembly import Request
from armloop.launch.connection.storing import PARTS, code_digests, is_path, read_files, write_files
from armloop.launch.spec import Launch


@dataclass(frozen=True)
class Job:
    """Calling it runs the launch in MuJoCo, and returns the trial file's bytes.

    Attributes:
        robot: From `armloop.dynamics.loading.bundle.pack`.
        files: What `read_files` gives for each option that names a file, by its key, such as `task.waypoints`.
        code: From `code_digests`, since a worker may not have the source.
        folder: Where a `module:Class` is looked for.
        parts: By `task` and `controller`, the user's class or object, pickled; empty for a run on a bus.
        digest: A hash of all that decides the run but its seed and its plant.
    """

    launch: Launch
    robot: bytes
    files: dict[str, dict[str, bytes]]
    code: dict[str, bytes]
    folder: Path
    parts: bytes
    realtime: bool
    digest: str

    @classmethod
    def of(cls, request: Request, robot: bytes, read: dict[str, Any], *, realtime: bool, on_bus: bool) -> "Job":
        """Gather what `request` refers to. `read` holds files by path, so that many jobs share one copy."""
        launch, files, parts = request.launch, {}, {}
        for what in PARTS:
            choice, parts[what] = getattr(launch, what), getattr(request, what)
            if parts[what] is None and ":" in choice.kind:
                parts[what] = find_class(what, choice.kind, {}, request.folder)
            for name, value in choice.options.items():
                if _is_file(value):
                    read[value] = files[f"{what}.{name}"] = read.get(value) or read_files("", Path(value))
        code = code_digests(*parts.values())
        pieces = [json.dumps(launch.as_json() | {"seed": 0}, sort_keys=True).encode(), robot]
        pieces += [content for each in files.values() for content in each.values()]
        pieces += [*code.values(), version("armloop").encode(), version("mujoco").encode()]
        for part in filter(None, parts.values()):
            if not (inspect.isclass(part) and hasattr(sys.modules.get(part.__module__), "__file__")):
                pieces.append(pickled(part))  # an object, or a class from a notebook
        digest = hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).hexdigest()
        # Pickled now, before the next job's modules can take the names of these.
        sent = pickled({} if on_bus else parts)
        return cls(launch, robot, files, code, request.folder.absolute(), sent, realtime, digest)

    def _unpickle_parts(self) -> dict[str, Any]:
        """Whatever they import by name must come from their own folder, and not from an earlier job's."""
        with ExitStack() as imports:
            for what in PARTS:
                if ":" in (kind := getattr(self.launch, what).kind):
                    with suppress(OSError):  # another machine need not have the file
                        imports.enter_context(importable(kind, self.folder))
            return pickle.loads(self.parts)

    def __call__(self) -> bytes:
        from armloop.launch.assembly import assemble
        from armloop.launch.simulation import simulate

        with tempfile.TemporaryDirectory() as name:
            folder, choices = Path(name), {what: getattr(self.launch, what) for what in PARTS}
            for key, content in self.files.items():
                what, option = key.split(".", 1)
                path = choices[what].options[option]
                if not (_is_file(path) and read_files("", Path(path)) == content):
                    copy = folder / key / Path(path).name
                    copy.parent.mkdir()
                    write_files("", content, copy)
                    choices[what] = choices[what].model_copy(update={option: str(copy)})
            request = Request(self.launch.model_copy(update=choices), folder, **self._unpickle_parts())
            parts, out = assemble(request, unpack(self.robot)), folder / "trial.mcap"
            return simulate(parts, out=out, realtime=self.realtime, attachments=self.code).path.read_bytes()


def _is_file(value: Any) -> bool:
    """Return whether an option names a file, or a bag's folder. Unlike Path.is_file, this takes any text."""
    if is_path(value) and os.path.isdir(value):  # noqa: PTH112
        return is_log(Path(value))
    return isinstance(value, str) and bool(Path(value).suffix) and os.path.isfile(value)  # noqa: PTH113
