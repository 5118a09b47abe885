"""A comparison as one HTML page that needs nothing beside it. The scripts in `page/` draw it in the browser."""

import re
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from armloop.common.errors import InputError
from armloop.common.files import written_whole
from armloop.common.outputs import PAGE
from armloop.tasks.kinds import ThrowOptions
from armloop.trials import tables
from armloop.trials.comparison import Comparison
from armloop.trials.curves import TICK_BINS
from armloop.trials.geometry import point_of
from armloop.trials.measures import number
from armloop.trials.narration import purpose
from armloop.trials.settings import shown
from armloop.trials.trial import Trial

MAX_PAGE_BYTES = 15_000_000
_DATA_BYTES, _ANIMATION_BYTES = 7_600_000, 1_500_000  # plotly.js takes under 5 MB
_MOST_ANIMATED = 12
_SCRIPTS = "data", "plots", "timeline", "stage", "results", "tables", "main"
_ROW_BYTES = 700  # set aside for each trial's row of the table
_LEAST_DRAWING_BYTES = 15_000  # rather than give each trial's curves less than this, fewer trials are drawn


def share_out(trials: int) -> tuple[set[int], int]:
    """Return which of so many trials the page has room to draw, and the bytes for each."""
    room = _DATA_BYTES - _ROW_BYTES * trials
    drawn = min(trials, room // _LEAST_DRAWING_BYTES)
    return {index * trials // drawn for index in range(drawn)}, room // drawn


def share_out_animations(drawn: set[int]) -> tuple[set[int], int]:
    """Return which of the `drawn` trials are shown in 3D, and the bytes for each one's frames."""
    count, order = min(len(drawn), _MOST_ANIMATED), sorted(drawn)
    return {order[index * len(order) // count] for index in range(count)}, _ANIMATION_BYTES // count


def outcome_of(trial: Trial) -> dict[str, Any]:
    """Return what the page shows of every trial, also of one that it has no room to draw."""
    task, points = trial.launch.get("task"), {key: point_of(trial, key) for key in ("landing", "target")}
    tolerance = number(task.get("tolerance")) if isinstance(task, dict) else None
    usual = ThrowOptions.model_fields["tolerance"].default
    return points | {"tolerance": tolerance or usual, "purpose": purpose(trial)}


def write_page(path: str | Path, comparison: Comparison, drawings: list[dict[str, Any]]) -> None:
    """Write the page, whole or not at all. `drawings` has, for each trial, its `outcome_of` and any drawings."""
    here = files("armloop.trials") / "page"
    parts = {
        "style": (here / "page.css").read_bytes(),
        "script": b"\n".join((here / f"{name}.js").read_bytes() for name in _SCRIPTS),
        "plotly": (files("plotly") / "package_data" / "plotly.min.js").read_bytes(),
    }
    template = (here / "page.html").read_bytes()
    room = MAX_PAGE_BYTES - len(template) - sum(map(len, parts.values()))
    drawings = list(drawings)
    while len(data := _data(comparison, drawings)) > room:  # long names took more than their share
        drawn = [index for index, drawing in enumerate(drawings) if "curves" in drawing]
        if not drawn:
            raise InputError(f"The tables alone would make {path} larger than 15 MB. Compare fewer trials.")
        for index in drawn[::2]:
            drawings[index] = {key: drawings[index][key] for key in ("landing", "target", "tolerance", "purpose")}
    parts["data"] = data
    with written_whole(path, PAGE) as scratch:
        scratch.write_bytes(re.sub(rb"/\*(\w+)\*/", lambda slot: parts[slot[1].decode()], template))


def _plottable(key: str, value: Any) -> float | str:
    return shown(key, value) if isinstance(value, bool) or number(value) is None else value


def _data(comparison: Comparison, drawings: list[dict[str, Any]]) -> bytes:
    drawn = sum("curves" in drawing for drawing in drawings)
    divergence = comparison.divergence if len(drawings) == 2 else None
    left_out = [f"The page has room to plot {drawn} of the {len(drawings)} trials, evenly picked."]
    trials, groups, measures = comparison.trials, comparison.groups, comparison.measures
    data = {
        "measures": [asdict(measure) for measure in measures],
        "trials": [vars(line) for line in tables.trial_lines(trials, measures)],
        "groups": [vars(line) for line in tables.group_lines(groups, measures)],
        "settings": tables.setting_lines(trials, comparison.differing, most=12),
        "varied": {key: [_plottable(key, trial.settings.get(key)) for trial in trials] for key in comparison.varied},
        "divergence": tables.divergence_lines(trials, groups),
        "apart": divergence and divergence.apart and divergence.apart.time,
        "notes": comparison.notes + left_out * (drawn < len(drawings)),
        "drawings": drawings,
        "bins": TICK_BINS,
    }
    # With no "<" in it, no name can close the script element that holds it.
    return to_json(data, inf_nan_mode="null", fallback=lambda array: array.tolist()).replace(b"<", rb"\u003c")
