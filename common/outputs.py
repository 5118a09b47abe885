"""The kinds of file that armloop writes over an earlier one of their own, and how each is recognised."""

from armloop.common.errors import InputError
from armloop.common.files import FileKind, parse_yaml


def _keys(head: bytes) -> set[str]:
    """Return the top-level keys of a YAML mapping; none if it is anything else."""
    try:
        document = parse_yaml(head, "")
    except InputError:
        return set()
    return {str(key).lower() for key in document} if isinstance(document, dict) else set()


CALIBRATION = FileKind("a calibration", lambda head: {"format"} <= _keys(head) <= {"format", "family", "joints"})
FIT = FileKind("an earlier fit", lambda head: {"format", "links"} <= _keys(head))
SERIES = FileKind("a series of throws", lambda head: {"format", "landings"} <= _keys(head))
SCENES = FileKind("a list of scenes", lambda head: "last_runs" in _keys(head))
POLICY = FileKind("a policy", lambda head: head.startswith(b"PK") and '{"format"'.encode("utf-32-le") in head[:1000])
PAGE = FileKind("a page from `armloop compare`", lambda head: b"<title>armloop compare</title>" in head[:1000])
TICKS = FileKind("an earlier export", lambda head: b"requested_grip" in head.partition(b"\n")[0])
VIDEOS = {
    ".gif": FileKind("a GIF", lambda head: head.startswith(b"GIF8")),
    ".mp4": FileKind("an MP4 video", lambda head: head[4:8] == b"ftyp"),
}
