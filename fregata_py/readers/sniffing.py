"""A delimited table's layout, from its first lines. DuckDB finds the separator. Where in doubt, this asks."""

from __future__ import annotations

import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import multimode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core.errors import InputError
from fregata_py.readers import dates
from fregata_py.readers.cells import folded, is_gap, match, shown, to_numbers
from fregata_py.readers.delimited import SPACES, UNSEPARATED, Layout, split
from fregata_py.readers.lines import BadLine
from fregata_py.readers.sources import no_rows

_NO_EXTENSIONS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_NO_DUCKDB = "Delimited text needs DuckDB. Run `pip install duckdb`, or `pip install '.[cli]'` in this project's clone."
Rows = list[list[str]]


@dataclass(frozen=True)
class Dialect:
    """What the user said about a file. None means "find out"."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None  # None is UTF-8.


@dataclass(frozen=True)
class Known:
    """What the flags or a model tell of the table, which settles files too short to speak for themselves."""

    names: set[str] = field(default_factory=set)  # Of some columns, folded.
    words: set[str] | None = None  # A model's categories and labels, folded. None in training.
    has_numbers: bool = False
    decimal: str = ""


def sniff(path: str, lines: list[str], dialect: Dialect, known: Known) -> Layout:
    lines = [line for line in lines if line.strip(' \t,;|"')]
    if not lines:
        raise no_rows(path)
    separator = dialect.separator or _separator(lines, known)
    try:
        cells, starts = split(pa.array(lines), separator)
    except BadLine as bad:
        raise bad.as_error(path, lines[bad.row]) from None
    rows = [[cell.strip() for cell in row] for row in cells.to_pylist()] or [lines[:1]]
    lines = [lines[at] for at in starts[: len(rows)]]
    values = _values(rows)
    width = max(multimode([len(row) for row in rows if not row[0].startswith("#")] or map(len, rows)))
    start = _start(rows, width, values, known)
    first = rows[start]
    body = [row for row in rows[start + 1 :] if len(row) == len(first) and set(row) != set(first)]

    has_header = dialect.header is not False and _is_header(first, body, values, known)
    if has_header is None and not dialect.header:
        raise InputError(f"{path}: the line {shown(lines[start])} may be a header or data. Pass --header yes or no.")
    if start and not has_header and dialect.header is not False and _is_header_of_r(rows[start - 1], [first, *body]):
        start -= 1
        first = ["", *rows[start]]
        has_header = True
    has_header = has_header or dialect.header
    titles = lines[: start if has_header else _count_titles(rows[:start], width, values)]
    if has_header and _has_units(body, values):
        titles.append(lines[rows.index(body[0])])
    last_filled = max((at for row in [first, *body] for at, cell in enumerate(row) if cell), default=0)
    decimal = dialect.decimal or _decimal(path, values, separator, known.decimal)
    if not has_header:
        return Layout(separator, width, None, "", titles, decimal, last_filled)
    return Layout(separator, width, first, lines[start], titles, decimal, last_filled)


def _separator(lines: list[str], known: Known) -> str:
    if known.words is not None and known.names == {folded(lines[0].strip('"'))}:
        return UNSEPARATED
    # The sample may end inside a quoted cell, so those are taken out.
    text = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*"?', "x", "\n".join(lines))
    rows = text.splitlines()
    # DuckDB does not try runs of spaces. They separate if the last rows have them, and no other marks but decimal
    # commas, or tabs that help to line numbers up.
    end = "\n".join(rows[len(rows) // 2 :])
    is_spaced = 2 * sum(len(row.split()) > 1 for row in rows) > len(rows)
    marks = re.sub(r"(?<!\S)[+-]?\d+,\d+(?!\S)", "0", end) if is_spaced else end
    if not re.search("[,;|]", marks) and ("\t" not in end or re.search(r"(?<!\S)[\d.]+  +[-\d]", end)):
        return SPACES if is_spaced else UNSEPARATED
    if any(all(mark in row for row in rows) for mark in "\t;|"):  # DuckDB would rather cut `1,5;a` at the comma.
        text = text.replace(",", "")
    return _ask_duckdb(text) or (SPACES if is_spaced else UNSEPARATED)


def _ask_duckdb(text: str) -> str | None:
    """Its separator, if it finds several columns: in rows of one width, or else with some that are too short."""
    try:
        import duckdb
    except ImportError:
        raise InputError(_NO_DUCKDB) from None
    query = "SELECT Delimiter FROM sniff_csv(?, quote = '', null_padding = ?) WHERE len(Columns) > 1"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_NO_EXTENSIONS) as database:
        sample = Path(folder, "sample.csv")
        sample.write_text(f"{text}\n", encoding="utf-8")
        for allows_short_rows in False, True:
            with suppress(duckdb.InvalidInputException):
                if found := database.execute(query, [str(sample), allows_short_rows]).fetchone():
                    return found[0]
    return None


def _values(rows: Rows) -> dict[str, str]:
    """The cells that are numbers or dates, each with the decimal marks under which it is a number."""
    cells = pa.array(sorted({cell for row in rows for cell in row}))
    marks = np.char.add(*(np.where(np.isfinite(to_numbers(cells, mark)), mark, "") for mark in ".,"))
    is_value = (marks != "") | match(cells, dates.SHAPE)
    return dict(zip(pc.filter(cells, is_value).to_pylist(), marks[is_value].tolist(), strict=True))


def _start(rows: Rows, width: int, values: dict[str, str], known: Known) -> int:
    """The header, if it has a known name. Or else the first row that is no comment, and fills most of the cells."""
    filled = [sum(map(bool, row)) * (len(row) == width) for row in rows]
    full = [at for at in range(len(rows)) if 2 * filled[at] > max(filled)]
    named = [at for at in full if _is_named(rows[at], values, known)]
    # NumPy puts `#` before a header too, but numbers follow it.
    comments = [at for at in full[:-1] if rows[at][0].startswith("#") and not values.keys() & rows[at + 1]]
    return [*named, *(at for at in full if at not in comments), 0][0]


def _count_titles(rows: Rows, width: int, values: dict[str, str]) -> int:
    """With no header to mark the table's start, only a line that cannot be a row is a title."""
    for at, row in enumerate(rows):
        is_phrase = len(row) == 1 and row[0] not in values
        if len(row) == width or not (is_phrase or row[0].startswith("#")):
            return at
    return len(rows)


def _is_named(row: list[str], values: dict[str, str], known: Known) -> bool:
    """Whether it has the name of a column that the table should have."""
    return bool(known.names & {folded(cell) for cell in row if cell not in values} - (known.words or set()))


def _columns(rows: Rows) -> Rows:
    """Those with a cell in the first row, without their gaps."""
    columns = (column for column in zip(*rows, strict=True) if not is_gap(column[0]))
    return [[cell for cell in column if not is_gap(cell)] for column in columns]


def _is_header(first: list[str], body: Rows, values: dict[str, str], known: Known) -> bool | None:
    """None if the first row could be either."""
    if _is_named(first, values, known):
        return True
    names = set(map(folded, first))
    if known.words is not None:
        is_like_data = any(name in values or is_gap(name) or name in known.words for name in names)
        has_all_names = bool(known.names) and names >= known.names and len(names) == len(first)
        return has_all_names or (known.has_numbers and not is_like_data)
    if len(first) > 2 and [cell for cell in first if cell] == list(map(str, range(sum(map(bool, first))))):
        return None  # The names that pandas gives by default.
    columns = _columns([first, *body])
    new = [below for top, *below in columns if top not in values and top not in below]
    is_over_values = any(2 * sum(cell in values for cell in below) > len(below) for below in new)
    stands_out = any(2 * len(set(below)) <= len(below) for below in new)
    if len(new) == len(columns):
        return is_over_values or stands_out or None
    has_usual_word = sum(column[0] not in values for column in columns) > len(new)
    return None if is_over_values or (stands_out and not has_usual_word) else False


def _is_header_of_r(above: list[str], rows: Rows) -> bool:
    """R writes no cell over the rows' names."""
    has_row_names = len({row[0] for row in rows}) == len(rows) and any(row[-1] for row in rows)
    return 1 < len(above) == len(rows[0]) - 1 and has_row_names and all(name[:1].isalpha() for name in above)


def _has_units(body: Rows, values: dict[str, str]) -> bool:
    """Whether the first row has words over two columns of numbers or more, and nothing that the rows below have."""
    columns = _columns(body)
    if any(top in values or top in below for top, *below in columns):
        return False
    return sum(len(below) > 1 and values.keys() >= set(below) for _, *below in columns) > 1


def _decimal(path: str, values: dict[str, str], separator: str, trained: str) -> str:
    """Empty if nothing shows it. Where semicolons separate the cells, `1.234` is as doubtful as `1,234`."""
    if sure := [each for each in values.values() if len(each) == 1]:
        return max(multimode(sure))
    unusual = "[,.]" if trained == "," or (separator == ";" and not trained) else ","
    doubtful = [cell for cell in values if values[cell] and re.search(unusual, cell)]
    # Training settles it, if its mark suits the separator: a point goes with commas, and a comma with the others.
    is_settled = trained == ("." if separator == "," else ",")
    if doubtful and not is_settled:
        raise InputError(
            f"{path}: the mark in {shown(doubtful[0])} may be a decimal mark or separate thousands. "
            "Pass --decimal comma or --decimal point."
        )
    return trained
