"""The rows of a comparison, and their text, which the terminal and the page both show."""

import math
from dataclasses import dataclass
from typing import Any

from armloop.trials.divergence import Divergence
from armloop.trials.measures import Measure
from armloop.trials.settings import Settings, count_distinct, shown


@dataclass
class Entry:
    """One trial. `figures` has the keys of `measures.MEASURES`, in SI units, and None for what it lacks.

    `divergence` is from the comparison's first trial; None for that one, and without a joint in common.
    """

    name: str
    path: str
    outcome: str
    reason: str | None
    reached: bool | None
    figures: dict[str, float | None]
    settings: Settings
    divergence: Divergence | None

    def as_json(self) -> dict[str, Any]:
        """Return what `compare --json` shows of it."""
        ending = {"outcome": self.outcome, "reason": self.reason, "reached": self.reached}
        divergence = self.divergence.as_json() if self.divergence else None
        return {"name": self.name, "trial": self.path, **ending, "divergence": divergence, **self.figures}


@dataclass
class Group:
    """Trials that differ only in their seed.

    Attributes:
        members: Their places in `Comparison.trials`.
        completed, reached: How many ran to the end, and how many of those met the task's goal. That is None
            if it was measured in none of them.
        figures: For each measure, `mean`, `ci95` (half-width) and `n` over the completed trials. A run that was
            stopped early would flatter its cost, and a lockstep run with the same seed is no new sample.
    """

    label: str
    members: list[int]
    completed: int
    reached: int | None
    figures: dict[str, dict[str, float | None]]


@dataclass
class Line:
    """A row of figures, for the trials at `members`.

    Attributes:
        cells: Text, one a measure, with `intervals` to go beside it ("" for none).
        values: The same as numbers.
        best: The columns in which no other row that ran to the end does better.
    """

    name: str
    status: str
    members: list[int]
    cells: list[str]
    intervals: list[str]
    values: list[float | None]
    best: list[int]


def trial_lines(trials: list[Entry], measures: list[Measure]) -> list[Line]:
    """One row a trial."""
    lines = []
    for index, trial in enumerate(trials):
        values = [trial.figures[measure.key] for measure in measures]
        cells = list(map(_figure, measures, values))
        lines.append(Line(trial.name, _status(trial), [index], cells, [""] * len(cells), values, []))
    _mark_best([line for line, t in zip(lines, trials, strict=True) if t.outcome == "completed"])
    return lines


def group_lines(groups: list[Group], measures: list[Measure]) -> list[Line]:
    """One row for each set of repeats; none if no trial is repeated."""
    if all(len(group.members) == 1 for group in groups):
        return []
    lines = []
    for group in groups:
        means, halves = ([group.figures[m.key][part] for m in measures] for part in ("mean", "ci95"))
        intervals = ["" if h is None else f"±{_figure(m, h, 2)}" for m, h in zip(measures, halves, strict=True)]
        status = f"{'?' if group.reached is None else group.reached}/{len(group.members)}"
        cells = list(map(_figure, measures, means))
        lines.append(Line(group.label, status, group.members, cells, intervals, means, []))
    _mark_best([line for line, g in zip(lines, groups, strict=True) if g.completed == len(g.members)])
    return lines


def setting_lines(trials: list[Entry], keys: list[str], most: int = 6) -> list[tuple[str, list[tuple[str, str]]]]:
    """For each of these settings: up to `most` of its values, each with who has it."""
    lines = []
    for key in keys:
        owners: dict[str, list[str]] = {}
        for trial in trials:
            owners.setdefault(shown(key, trial.settings.get(key)), []).append(trial.name)
        if len(owners) < count_distinct([trial.settings for trial in trials], [key]):  # shortening hid one
            owners = {}
            for trial in trials:
                owners.setdefault(str(trial.settings.get(key))[:300], []).append(trial.name)
        values = [(text, _who(names, text)) for text, names in owners.items()]
        if len(values) > most:
            values = [(f"{', '.join(list(owners)[:3])} … {values[-1][0]}", f"{len(values)} values")]
        lines.append((key, values))
    return lines


def divergence_lines(trials: list[Entry], groups: list[Group], most: int = 12) -> list[str]:
    """Say where the trials part from the first one. Of repeats, only the first is listed."""
    first, *others = trials
    if len(others) == 1:
        return [str(others[0].divergence)] if others[0].divergence else []
    named = [(group.label, trials[group.members[0]]) for group in groups]
    if len(named) in (1, len(trials)):
        named = [(trial.name, trial) for trial in trials]
    lines = [f"  {name}: {trial.divergence.briefly()}" for name, trial in named if trial.divergence]
    if len(lines) > most:
        lines[most:] = [f"  and {len(lines) - most} more, which --json has"]
    return [f"First differences from {first.name} (rad or m):", *lines] if lines else []


def _who(names: list[str], value: str) -> str:
    if len(names) > 2 or (len(names) == 2 and len(", ".join(names)) > 30):
        return f"{len(names)} trials"
    return "" if names == [value] else ", ".join(names)


def _status(trial: Entry) -> str:
    if trial.outcome != "completed" or trial.reached is None:
        return trial.outcome
    return "reached" if trial.reached else "missed"


def _figure(measure: Measure, value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    value *= measure.scale
    if value == 0 or (measure.unit == "ticks" and value == round(value)):
        return f"{value:.0f}"
    if not 1e-3 <= abs(value) < 1e6:
        return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e")
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def _mark_best(lines: list[Line]) -> None:
    for column in range(len(lines[0].values) if lines else 0):
        known = [(value, line) for line in lines if (value := line.values[column]) is not None]
        if len({line.cells[column] for _, line in known}) > 1:
            best = min(known, key=lambda pair: pair[0])[1].cells[column]
            for _, line in known:
                if line.cells[column] == best:
                    line.best.append(column)
