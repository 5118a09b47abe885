"""A comparison on the terminal."""

from rich.cells import cell_len
from rich.text import Text

from armloop.trials import tables
from armloop.trials.measures import Measure

MOST_ROWS = 20
"""With more trials than this, repeats are shown only as their means."""

_COLOURS = {"reached": "green", "missed": "red", "stopped": "red", "incomplete": "red"}


def figures(trials: list[tables.Entry], groups: list[tables.Group], measures: list[Measure], room: int) -> Text:
    """Return the table of trials and that of their repeats, within `room` columns."""
    text, repeats = Text(), tables.group_lines(groups, measures)
    if not repeats or len(trials) <= MOST_ROWS:
        text += _table(measures, tables.trial_lines(trials, measures), ("trial", "outcome"), room)
    if repeats:
        text.append("Repeats: mean ± 95% confidence interval\n", "bold")
        text += _table(measures, repeats, ("settings", "reached"), room)
    return text


def settings(trials: list[tables.Entry], keys: list[str]) -> Text:
    """Return the table of the settings that differ, which are `keys`."""
    if not keys:
        return Text()
    text, width = Text().append("Settings that differ\n", "bold"), max(map(len, keys))
    for key, values in tables.setting_lines(trials, keys):
        text.append(printable(f"  {key:{width}}"))
        for value, who in values:
            text.append(printable(f"  {value}")).append(printable(who and f" ({who})"), "dim")
        text.append("\n")
    return text.append("\n")


def _table(measures: list[Measure], lines: list[tables.Line], headings: tuple[str, str], room: int) -> Text:
    """Lay out by hand: a rich Table would cut numbers to fit, and takes seconds for a thousand rows."""
    rows = [
        [(text, "bold") for text in [*headings, *(measure.label for measure in measures)]],
        [(text, "dim") for text in ["", "", *(measure.unit for measure in measures)]],
    ]
    for line in lines:
        cells = [(cell, "bold" if column in line.best else "") for column, cell in enumerate(line.cells)]
        rows.append([(printable(line.name), ""), (printable(line.status), _COLOURS.get(line.status, "")), *cells])
        if any(line.intervals):
            rows.append([(text, "dim") for text in ["", "", *line.intervals]])
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    gap = "  " if sum(widths) + 2 * len(widths[1:]) <= room else " "
    widths[0] = min(widths[0], max(len(headings[0]), room - sum(widths[1:]) - len(gap) * len(widths[1:])))
    table = Text()
    for (name, style), *cells in rows:
        table.append(name, style)  # one that is too long gets a line to itself
        table.append(" " * (widths[0] - cell_len(name)) if cell_len(name) <= widths[0] else "\n" + " " * widths[0])
        for column, ((text, style), width) in enumerate(zip(cells, widths[1:], strict=True)):
            table.append(gap + (text.rjust(width) if column else text.ljust(width)), style)
        table.append("\n")
    return table.append("\n")


def printable(text: str) -> str:
    """Keep a name from moving the cursor or changing the terminal's colours."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
