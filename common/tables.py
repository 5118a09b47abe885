"""Tables of numbers in CSV files, as people type them and as spreadsheets and loggers save them."""

import csv
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.files import decoded, read_bytes

MAX_TABLE_BYTES = 500_000_000
MAX_COLUMNS = 10_000
_LOOKAHEAD = 200  # rows from which the separator, the header and the decimal mark are told

_NUMBER = re.compile(r"[-+−]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_QUANTITY = re.compile(rf"['$€]?({_NUMBER.pattern})([.,' ]\d+)*\s*[^\d]{{0,5}}", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]$")
_UNIT = re.compile(r"[(\[].*[)\]]|-?|%|([mcuµ]?[smA]|ns|sec|seconds|rad|deg|degrees|°|N[ .·*]?m?)(/s)?")
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(?:(?P<hours>\d+):)?(\d+):(?P<seconds>\d\d?(?:[.,]\d+)?)")
_SWITCHES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "on": 1.0, "off": 0.0}

Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Table:
    """Finite numbers, shape (rows, columns), under the header as it was typed; `columns` is empty without one.

    Looking up a name ignores letter case, spaces, underscores and a unit in brackets.

    Attributes:
        unusable: By name, the columns that were left out for text, a NaN or an infinity, each with the message that
            looking it up raises.
    """

    columns: tuple[str, ...]
    values: Array
    source: str = "the table"
    unusable: dict[str, str] = field(default_factory=dict)

    def find(self, *names: str) -> int | None:
        """Return the index of the first of `names` that is a column, or None."""
        columns = [*self.columns, *self.unusable]
        for name in names:
            for spelling in (str, _without_unit, _loosely):
                found = [i for i, column in enumerate(columns) if spelling(column) == spelling(name)]
                if len(found) > 1:
                    raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Keep one.")
                if found and found[0] >= len(self.columns):
                    raise InputError(self.unusable[columns[found[0]]])
                if found:
                    return found[0]
        return None

    def unit(self, index: int) -> str:
        """Return the unit in brackets, in lower case, of the column at `index`; "" without one."""
        return split_unit(self.columns[index])[1] if self.columns else ""


def split_unit(name: str) -> tuple[str, str]:
    """Return a header without its unit in brackets, and that unit in lower case."""
    match = _BRACKETS.search(name)
    return _without_unit(name), match[1].strip().lower() if match else ""


def read_table(path: str | Path) -> Table:
    """Read numbers separated by commas, semicolons, tabs or spaces, with or without a header.

    Titles above the header, empty rows, `#` comments and columns of remarks are left out. A column of clock times or
    dates becomes seconds, and one of True and False 1 and 0. Under PlotJuggler's header, an empty cell is NaN.
    Any other cell that is not a finite number is refused with its line; NaN or infinity under a name only once
    that name is looked up, since a log may hold them in columns that nobody needs.
    """
    lines = decoded(read_bytes(path, MAX_TABLE_BYTES)).splitlines(keepends=True)
    try:
        return _parse(lines, str(path))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None


def _parse(lines: list[str], source: str) -> Table:
    separator = max("\t;, ", key=lambda separator: _fit(lines, separator))
    rows = _rows(lines, separator)
    top = list(islice(rows, _LOOKAHEAD))
    start = 1 if top and top[0][1][0] == "__time" and len(top) > 1 else _first_data_row(top, source)
    body = [cells for _, cells in top[start:] if not _is_comment(cells)]
    width = mode(len(cells) for cells in body)
    require_at_most(f"The number of columns in {source}", width, MAX_COLUMNS)
    header = _header(top[:start], width, source)
    width = max(width, len(header))
    # A column that is text or empty all the way down is a remark; one number in it, even "2 mm", makes it data.
    rest = (cells for _, cells in islice(_rows(lines, separator), start, None) if not _is_comment(cells))
    remarks = set(range(width))
    while remarks and (cells := next(rest, None)):
        remarks -= {i for i in remarks if i < len(cells) and _QUANTITY.fullmatch(cells[i].strip())}
    kept = [i for i in range(width) if i not in remarks]
    words, sparse = {i: list[str]() for i in remarks}, header[:1] == ["__time"]
    commas = _has_decimal_commas([row for row in top[start:] if not _is_comment(row[1])], separator, source)

    numbers = array("d")
    line_numbers = array("q")
    for line, cells in chain(top[start:], rows):
        if _is_comment(cells):
            continue
        if sparse:  # each row holds the signals of one message
            cells = [cell or "nan" for cell in cells] + ["nan"] * (width - len(cells))
        if not kept[-1] < len(cells) <= width:
            raise InputError(f"{source}, line {line}: it has {len(cells)} values, and the table has {width}.")
        if remarks:
            for i, seen in words.items():
                seen.append(cells[i].strip() if i < len(cells) else "")
            cells = [cells[i] for i in kept]
        try:
            row = None if commas else list(map(float, cells))
        except ValueError:
            row = None
        numbers.extend(row or [_number(cell, commas, f"{source}, line {line}") for cell in cells])
        line_numbers.append(line)
    values = np.frombuffer(numbers).reshape(-1, len(kept))
    unusable = {}
    for i, cells in words.items():
        worded = list(map(_worded, cells))
        if None not in worded:
            place = sum(column < i for column in kept)
            values = np.insert(values, place, np.array(worded), axis=1)
            kept.insert(place, i)
        elif any(cells) and i < len(header):
            at = worded.index(None)
            unusable[header[i]] = _no_number(cells[at], f"{source}, line {line_numbers[at]}")
        elif any(":" in cell for cell in cells):  # without a name, nobody would ask for these times
            raise InputError(_no_number(cells[worded.index(None)], source))
    finite = np.all(np.isfinite(values) | (np.isnan(values) & sparse), axis=0)
    for column in np.flatnonzero(~finite):
        at = int(np.isfinite(values[:, column]).argmin())
        message = (
            f"{source}, line {line_numbers[at]}: column {kept[column] + 1} holds {values[at, column]}. "
            "Give a finite number or delete the row."
        )
        if not header or not finite.any():
            raise InputError(message)
        unusable[header[kept[column]]] = message
    names = tuple(header[i] for i in np.compress(finite, kept)) if header else ()
    return Table(names, values if finite.all() else values[:, finite], source, unusable)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """Yield the rows that hold anything, without the empty cells at their ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and not cells[0].startswith("```"):
            yield reader.line_num, cells


def _fit(lines: list[str], separator: str) -> int:
    """Count the numbers that a separator yields, less the cells that it leaves as a muddle of digits."""
    cells = [cell for _, row in islice(_rows(lines, separator), _LOOKAHEAD) for cell in row]
    return sum(1 if _is_number(cell) else -bool(re.fullmatch(r"[-+\d.,;eE\s]+", cell)) for cell in cells)


def _has_decimal_commas(rows: list[Row], separator: str, source: str) -> bool:
    """Return whether numbers hold commas. Refuses them if each may as well be between thousands."""
    found = [(line, cell.strip()) for line, cells in rows for cell in cells if "," in cell and _is_number(cell)]
    if found and separator != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in found):
        line, cell = found[0]
        raise InputError(
            f"{source}, line {line}: {cell} may mean {cell.replace(',', '')} or {cell.replace(',', '.')}. "
            "Save the numbers without commas, or with semicolons between them if those are decimal commas."
        )
    return bool(found)


def _first_data_row(rows: list[Row], source: str) -> int:
    """Find where the numbers begin. A first row with a typing mistake is data too, so that it gets refused."""
    counts = [0 if _is_comment(cells) else sum(map(_is_number, cells)) for _, cells in rows]
    if not any(counts):
        raise InputError(f"{source} holds no rows of numbers. Save it as CSV, one row a line.")
    usual = mode(count for count in reversed(counts) if count)
    for index, ((_, cells), count) in enumerate(zip(rows, counts, strict=True)):
        numbered = [cell.strip() for cell in cells[1:]] == [str(i) for i in range(1, len(cells))]
        if count < usual and numbered and not _is_number(cells[0]):  # a header such as time,1,2,3
            continue
        # Below a header, a row that starts with a number or a time is data, whatever else it holds.
        is_time = ":" in cells[0] and _worded(cells[0].strip()) is not None
        headed = index > 0 and len(rows[index - 1][1]) >= usual and (_is_number(cells[0]) or (is_time and count))
        if count == len(cells) or 2 * count > usual or (count and len(cells) == usual) or headed:
            return index
    raise AssertionError("a row with the usual count of numbers is always found")


def _header(above: list[Row], width: int, source: str) -> list[str]:
    """Return the names in the rows above the numbers, joined with a row of units if there is one."""
    while len(above) > 1 and _is_comment(above[-1][1]) and len(above[-1][1]) != width:
        above = above[:-1]
    if not above:
        return []
    line, cells = above[-1]
    names = [cell.strip() for cell in [cells[0].lstrip("#"), *cells[1:]]]
    if cells[0] == "#" and len(names) > width:
        del names[0]
    if len(above) > 1 and len(above[-2][1]) >= width and all(map(_UNIT.fullmatch, names)):
        units = [name.strip("()[]") for name in names] + [""] * len(above[-2][1])
        names = _header(above[:-1], width, source)
        return [_with_unit(name, unit, f"{source}, line {line}") for name, unit in zip(names, units, strict=False)]
    if len(names) >= width and not (_is_comment(cells) and len(names) > width):
        return names
    if len(names) == 1 or _is_comment(cells):  # a title
        return []
    raise InputError(
        f"{source}, line {line}: the header has {len(names)} names, and the rows have {width} values. "
        "Name every column; with decimal commas, separate the values by semicolons."
    )


def _with_unit(name: str, unit: str, where: str) -> str:
    """Return a column's name with the unit from the row below it, unless the name says so already."""
    own = split_unit(name)[1]
    if own and unit.lower() not in ("", "-", own):
        raise InputError(f"{where}: the column {name!r} is given the unit {unit!r} too. Keep one.")
    return f"{name} [{unit}]" if unit and not own else name


def _number(cell: str, commas: bool, where: str) -> float:
    if not _is_number(cell):
        raise InputError(_no_number(cell, where))
    if ("." if commas else ",") in cell:
        raise InputError(f"{where}: the file mixes points and commas in numbers ({cell.strip()}). Use one.")
    return float(cell.replace(",", ".").replace("−", "-"))


def _no_number(cell: str, where: str) -> str:
    advice = "Give times in seconds, or as h:mm:ss." if ":" in cell else "Correct it or delete the row."
    return f"{where}: {cell.strip()!r:.40} is not a number. {advice}"


def _worded(cell: str) -> float | None:
    """Return a switch as 1 or 0, and a time as seconds. 1:30 may be hours or minutes, so it is neither."""
    if cell.lower() in _SWITCHES:
        return _SWITCHES[cell.lower()]
    if (clock := _CLOCK.fullmatch(cell)) and (clock["hours"] or not clock["seconds"].isdigit()):
        days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in clock.groups())
        return ((24 * days + hours) * 60 + minutes) * 60 + seconds
    try:
        moment = datetime.fromisoformat(cell) if ":" in cell else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not cells[0][1:2].isupper()  # #N/A and #REF! are failed formulas


def _without_unit(name: str) -> str:
    return _BRACKETS.sub("", name).strip()


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]", "", _without_unit(name)).casefold()
