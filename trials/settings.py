"""Which settings differ between trials, and which trials are repeats of one another."""

import contextlib
import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from armloop.trials.layout import GOAL, POSITIONING
from armloop.trials.trial import Trial

Settings = dict[str, Any]
"""Values by dotted key, such as `controller.kind`."""

_KINDS = {"controller": "controller.kind", "task": "task.kind", "arm": "arm.model"}
CIRCUMSTANCES = ("cpu", "versions.", "contents.")


def settings_of(trial: Trial) -> Settings:
    """Return all that decided a run: its launch, clock, plant, machine, and a digest of each of its files."""
    header: Settings = {
        key: trial.header[key] for key in ("rate", "clock", "plant", "cpu", "versions") if key in trial.header
    }
    contents = {
        name: _digest(name, data) for name, data in trial.attachments.items() if name not in (GOAL, POSITIONING)
    }
    contents |= {f"files/{key}": digest for key, digest in trial.outside_files.items()}
    return _flattened({**trial.launch, **header, "contents": contents})


def differing(trials: list[Settings]) -> list[str]:
    """Return the keys whose values differ, without those that merely follow from another kind or arm."""
    keys = dict.fromkeys([*_KINDS.values(), *(key for settings in trials for key in settings)])
    found = []
    for key in keys:
        kind = "arm.model" if key == "contents.robot" else _KINDS.get(key.partition(".")[0], key)
        follows = kind != key and (kind == "arm.model" or any(key not in settings for settings in trials))
        if count_distinct(trials, [kind, key]) > (count_distinct(trials, [kind]) if follows else 1) and (
            count_distinct(trials, [key]) > 1
        ):
            found.append(key)
    return sorted(found, key=lambda key: key.startswith(CIRCUMSTANCES))


def count_distinct(trials: list[Settings], keys: list[str]) -> int:
    """Count the different combinations of values that `keys` have."""
    return len({signature(settings, keys) for settings in trials})


def signature(settings: Settings, keys: list[str]) -> str:
    """Return text that is equal for trials that agree on `keys`."""
    return repr([settings.get(key) for key in keys])


def labels(groups: list[Settings], keys: list[str]) -> list[str]:
    """Name each group by as few of `keys` as tell them all apart."""
    chosen: list[str] = []
    for key in keys:
        if count_distinct(groups, [*chosen, key]) > count_distinct(groups, chosen):
            chosen.append(key)
    bare = {*_KINDS.values(), "clock", "plant"}
    return [
        " ".join(
            shown(key, settings[key]) if key in bare else f"{key.rpartition('.')[2]}={shown(key, settings[key])}"
            for key in chosen or ["controller.kind"]
            if settings.get(key) is not None
        )
        or "default"
        for settings in groups
    ]


def shown(key: str, value: Any) -> str:
    """Return a setting as a short line of text."""
    if key == "arm.model" and isinstance(value, str):
        value = PurePath(value).stem
    text = "–" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, list) and len(text) > 60:
        text = re.sub(r"\d+\.\d{7,}", lambda digits: f"{float(digits[0]):.3g}", text)
    return text if len(text) <= 60 else f"{text[:20]}…{text[-39:]}"


def _digest(name: str, content: bytes) -> str:
    if name == "robot":  # its `spec` repeats the launch, whose keys are listed one by one
        with contextlib.suppress(zlib.error, ValueError, TypeError, RecursionError):
            stored = json.loads(zlib.decompressobj().decompress(content, 50_000_000))
            content = json.dumps(stored | {"spec": None}).encode()
    return hashlib.sha256(content).hexdigest()[:8]


def _flattened(mapping: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in mapping.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = int(value) if isinstance(value, float) and value.is_integer() else value
    return flat
