"""Reading text and YAML as people save them, and writing files whole, never over one of another kind."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from armloop.common.errors import InputError, require_at_most

MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 100_000
"""Both are far above any launch or calibration, and keep a wrong or hostile file from hanging the parser."""

_MCAP = b"\x89MCAP"  # how every trial begins
_PASTED = re.compile(rb"(?m)^```.*|(?:^|(?<=[-:, ]))(?:\xc2\xa0)+")  # a web page's code fences and no-break spaces


def read_bytes(path: str | Path, max_bytes: int) -> bytes:
    """Return a file's content, or raise an InputError that names it."""
    try:
        require_at_most(f"The size of {path} in bytes", Path(path).stat().st_size, max_bytes)
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: str | Path, max_bytes: int) -> str:
    """Return a UTF-8 file's text, without its byte-order mark."""
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def decoded(content: bytes) -> str:
    """Return text as Excel or a Windows editor saved it: UTF-16 with a byte-order mark, UTF-8, or cp1252."""
    from bs4 import UnicodeDammit

    return str(UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup) if content else ""


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and reads numbers as YAML 1.2 does: `1e-3` is one, `010` is ten."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} is repeated", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        if ":" in node.value:  # YAML 1.1 would read 1:30 as 90
            return node.value
        return int(node.value) if node.value.lstrip("+-").isdigit() else self.construct_yaml_int(node)

    def construct_real(self, node: yaml.ScalarNode) -> float | str:
        return node.value if ":" in node.value else self.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_real)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*[eE][-+]?\d+|\.\d+([eE][-+]?\d+)?)$"), list("-+.0123456789")
)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for something else, such as the digest `4126e541`."""

    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers


def as_yaml(document: dict[str, Any]) -> str:
    """Return the text from which `parse_yaml` gives `document` back."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML; errors name `source` and the line."""
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Indent with spaces, not tabs." * ("'\\t'" in str(error.problem))
        raise InputError(f"{source}{line}: {error.problem}.{advice}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    pending, count = [document], 0
    while pending:  # aliases can make a small file enormous, or endless
        value = pending.pop()
        if isinstance(value, dict | list):
            count += len(value)
            require_at_most(f"The number of values in {source}", count, MAX_YAML_VALUES)
            pending.extend(value.values() if isinstance(value, dict) else value)
    return document


def _blank(match: re.Match[bytes]) -> bytes:
    return b" " * match[0].count(b"\xa0")


def read_yaml(path: str | Path) -> dict[str, Any]:
    """Return the mapping in a YAML file."""
    document = parse_yaml(_PASTED.sub(_blank, read_bytes(path, MAX_YAML_BYTES)), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    return document


@dataclass(frozen=True)
class FileKind:
    """What a job writes, and so may write over. `armloop.common.outputs` has the usual ones.

    Attributes:
        name: With its article, for messages.
        matches: Tells from a file's first `head_bytes` whether it is one.
    """

    name: str
    matches: Callable[[bytes], bool]
    head_bytes: int = MAX_YAML_BYTES


def require_writable(path: str | Path, kind: FileKind | None = None) -> None:
    """Raise now, before any work is done, what `written_whole` would raise in the end."""
    with _scratch_for(Path(path), kind) as scratch:
        scratch.touch()


@contextmanager
def written_whole(path: str | Path, kind: FileKind | None = None) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has finished without an error.

    Only a file of this `kind`, or an empty one, is replaced.
    """
    with _scratch_for(Path(path), kind) as scratch:
        yield scratch
        _require_replaceable(Path(path), kind)  # something may have been put there meanwhile
        scratch.replace(path)


@contextmanager
def _scratch_for(path: Path, kind: FileKind | None) -> Iterator[Path]:
    try:
        _require_replaceable(path, kind)
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
        try:
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _require_replaceable(path: Path, kind: FileKind | None) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}. Give the name of a file.")
    with path.open("rb") as file:
        head = file.read(kind.head_bytes if kind else len(_MCAP))
    if head.startswith(_MCAP):
        raise InputError(f"{path} exists, and a trial is never overwritten. Choose another name.")
    if head and not (kind and kind.matches(head)):
        cause = f"exists, and is not {kind.name}" if kind else "exists already"
        raise InputError(f"{path} {cause}. Choose another name, or move that file away.")


def write_yaml(path: str | Path, document: dict[str, Any], kind: FileKind | None = None) -> None:
    """Write a mapping as YAML; see `written_whole`."""
    with written_whole(path, kind) as scratch:
        scratch.write_text(as_yaml(document), encoding="utf-8")
