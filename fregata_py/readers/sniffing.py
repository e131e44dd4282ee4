"""A delimited table's layout, from its first lines. Where they allow two readings, this asks for an option."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.readers import dates
from fregata_py.readers.cells import decimal_marks, folded, is_gap, is_number, shown
from fregata_py.readers.delimited import MAX_LINE_BYTES, SPACES, UNSEPARATED, Layout, are_blank, records, split
from fregata_py.readers.lines import BadLine, decode
from fregata_py.readers.sources import no_rows

_SEPARATORS = ("\t", ";", ",", "|")  # On a tie the earlier wins: in `1,5;2,5` the commas are decimal marks.
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?")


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
    """What training taught about the table, which settles files too short to speak for themselves."""

    names: set[str] = field(default_factory=set)  # Of the features, folded.
    words: set[str] = field(default_factory=set)  # Categories and labels, folded.
    has_numbers: bool = False
    decimal: str = ""


def sniff(path: str, head: list[bytes], dialect: Dialect, known: Known | None, named: list[str]) -> Layout:
    """`named` are the columns that the user's options mention."""
    try:
        text = decode(pa.array(head, pa.binary()), MAX_LINE_BYTES)
    except BadLine as bad:
        raise InputError(f"{path}, line {shown(head[bad.row].decode(errors='replace'))}: {bad.reason}") from None
    separator = dialect.separator or _separator(text, known)
    text = _records(text, separator)
    text = text.filter(pa.array(~are_blank(text, separator)))
    if not len(text):
        raise no_rows(path)
    lines, rows = text.to_pylist(), _rows(text, separator)
    width = _usual_width(lines, rows)[0]

    start = next((at for at in range(len(rows)) if _starts_table(lines, rows, at, width)), 0)
    first = rows[start]
    if start and dialect.header is not False and _lacks_a_name(rows[start - 1], rows[start:], known, named):
        start, first, dialect = start - 1, ["", *rows[start - 1]], replace(dialect, header=True)
    body = [row for row in rows[start + 1 :] if len(row) == width and set(row) != set(first)]
    headed = dialect.header
    if headed is None:
        headed = _is_known_header(first, known) if known else _is_header(first, body, named)
    if headed is None:
        raise InputError(f"{path}: the line {shown(lines[start])} may be a header or data. Pass --header yes or no.")
    if headed:
        width, skipped = len(first), start + 1
    else:  # With no header to mark the table's start, only a line that cannot be a row is a title.
        body.append(first)
        skipped = next((at for at in range(start) if not _is_title(lines[at], rows[at], width)), start)
    filled = [at for row in [first, *body] for at, cell in enumerate(row[:width]) if cell]
    decimal, header = dialect.decimal or _decimal(path, body, known, separator), first if headed else None
    units = lines[skipped] if headed and body and body[0] is rows[skipped] and _are_units(body) else None
    top = tuple(rows[skipped]) if skipped < len(rows) and not units else ()
    return Layout(
        separator, width, header, lines[:skipped], decimal, max(filled, default=0), top, units, dialect.encoding
    )


def _records(text: pa.Array, separator: str) -> pa.Array:
    """A cell that is still open where the first lines end is left out, unless there is nothing else."""
    joined = records(text, separator)[1]
    return joined if len(joined) else text


def _lacks_a_name(above: list[str], rows: list[list[str]], known: Known | None, named: list[str]) -> bool:
    """Whether a line is a header as R writes it, with no cell over the rows' names."""
    body = [row for row in rows if len(row) == len(rows[0])]
    if len(above) + 1 != len(rows[0]) or len({row[0] for row in body}) < len(body) or not all(above):
        return False
    if known:
        return bool(known.names) and known.names <= set(map(folded, above))
    rest = [row[1:] for row in body]
    return len(above) > 1 and _is_header(rows[0], body[1:], named) is False and bool(_is_header(above, rest, named))


def _are_units(body: list[list[str]]) -> bool:
    """Whether the first row has words over two columns of numbers or more, and nothing that the rows below have."""
    over_numbers = 0
    for cell, column in zip(body[0], zip(*body[1:], strict=True), strict=False):
        values = [value for value in column if not is_gap(value)]
        if not is_gap(cell) and (is_number(cell) or cell in values):
            return False
        over_numbers += not is_gap(cell) and len(values) > 1 and all(map(is_number, values))
    return over_numbers > 1


def _rows(text: pa.Array, separator: str) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in split(text, separator)[0].to_pylist()]


def _usual_width(lines: list[str], rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of lines that have it. Comments have no say."""
    widths = [len(row) for line, row in zip(lines, rows, strict=True) if not line.startswith("#")]
    counts = Counter(widths or map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width))
    return width, counts[width] / counts.total()


def _separator(text: pa.Array, known: Known | None) -> str:
    lines = text.to_pylist()
    if known and lines and known.names == {folded(lines[0].strip('"'))}:
        return UNSEPARATED
    shares = {}
    for separator in (*_SEPARATORS, SPACES) if lines else ():
        joined = _records(text, separator)
        width, share = _usual_width(joined.to_pylist(), _rows(joined, separator))
        if width > 1:
            shares[separator] = share
    best = max((each for each in _SEPARATORS if each in shares), key=shares.__getitem__, default=None)
    if best in (",", "\t") and shares.get(SPACES, 0) >= shares[best]:
        tokens = [token for line in lines for token in line.split() if "," in token]
        if best == "," and all(_COMMA_NUMBER.fullmatch(token) for token in tokens):
            return SPACES  # As in `1,5 2,5`.
        if best == "\t" and shares[SPACES] > shares[best] and _has_spaced_numbers(text):
            return SPACES  # Columns lined up with both tabs and spaces.
    return best or (SPACES if SPACES in shares else UNSEPARATED)


def _has_spaced_numbers(text: pa.Array) -> bool:
    return any(" " in cell and all(map(is_number, cell.split())) for row in _rows(text, "\t") for cell in row)


def _starts_table(lines: list[str], rows: list[list[str]], at: int, width: int) -> bool:
    comment = lines[at].startswith("#") and at + 1 < len(rows) and not any(map(is_number, rows[at + 1]))
    return len(rows[at]) == width and sum(map(bool, rows[at])) >= min(2, width) and not comment


def _is_title(line: str, row: list[str], width: int) -> bool:
    return len(row) != width and (line.startswith("#") or (len(row) == 1 and not is_number(row[0])))


def _is_known_header(first: list[str], known: Known) -> bool:
    cells = {folded(cell) for cell in first}
    if known.names and known.names <= cells and (len(cells) == len(first) or not any(map(is_number, cells))):
        return True
    if any(not is_number(name) for name in (cells & known.names) - known.words):
        return True
    return known.has_numbers and not any(is_number(cell) or is_gap(cell) or cell in known.words for cell in cells)


def _is_header(first: list[str], body: list[list[str]], named: list[str]) -> bool | None:
    """Compare the first row with the columns below it. None if that does not settle it."""
    if {folded(name) for name in named if not is_number(name)} & {folded(cell) for cell in first}:
        return True
    if not body:
        return not any(map(is_number, first))
    over_numbers, new_words, repetitive = [], [], False
    texts = list({cell for row in [first, *body] for cell in row})
    days = {texts[at] for at in dates.read(pa.array(texts, pa.string())).at}  # A date counts as a number does.
    for cell, column in zip(first, zip(*body, strict=True), strict=False):
        values = [value for value in column if not is_gap(value)]
        if is_gap(cell) or not values:
            continue
        if 2 * sum(value in days or is_number(value) for value in values) > len(values):
            over_numbers.append(not (cell in days or is_number(cell)))
        else:
            new_words.append(cell not in values)
            repetitive |= 2 * len(set(values)) <= len(values)
    if any(over_numbers):
        return True if all(over_numbers) and all(new_words) else None
    counting = [cell for cell in first if cell]
    if len(counting) > 2 and counting == [str(at) for at in range(len(counting))]:
        return None  # The names that pandas gives by default.
    if not over_numbers and new_words and all(new_words):
        return True if repetitive and not any(map(is_number, first)) else None
    return None if repetitive and all(new_words) else False


def _decimal(path: str, body: list[list[str]], known: Known | None, separator: str) -> str:
    """Empty if nothing shows it. Where commas do not separate the cells, `1.234` is as doubtful as `1,234`."""
    marked = {cell: marks for row in body for cell in row if re.search("[.,]", cell) and (marks := decimal_marks(cell))}
    if sure := Counter(marks[0] for marks in marked.values() if len(marks) == 1):
        return "," if sure[","] > sure["."] else "."
    if (
        known
        and known.decimal
        and (known.decimal == "," or not any("," in cell for cell in marked) or separator == ",")
    ):
        return "" if known.decimal == "," and separator == "," and "." in "".join(marked) else known.decimal
    if doubtful := [cell for cell in marked if "," in cell or separator == ";"]:
        raise InputError(
            f"{path}: the mark in {shown(doubtful[0])} may be a decimal mark or separate thousands. "
            "Pass --decimal comma or --decimal point."
        )
    return ""
