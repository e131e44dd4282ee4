"""Lines of a delimited table to columns of cells, a batch at a time, with no Spark."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core.errors import InputError
from fregata_py.readers.cells import mask, match
from fregata_py.readers.lines import BLOCK, FILE, LINE, BadLine, decode, located, pieces

MAX_LINE_BYTES = 1 << 20
SPACES = " "  # As a separator: any run of spaces and tabs.
UNSEPARATED = "\x1f"  # As a separator: the table has one column.
_QUOTES = "a quote does not close at the end of its cell. Close it, and double the quotes inside a cell."


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    header: list[str] | None
    header_line: str  # Any part may repeat it. Empty if there is none.
    titles: list[str]  # The other lines that are not data: those above the table, and a row of units.
    decimal: str = ""  # Empty where nothing shows it.
    last_filled: int = 0  # The last column with a name, or with a value in the first lines.
    is_unsplit: bool = False  # Whether each file goes to one task, which it must if a cell has a line break.
    keeps_empty_rows: bool = False  # Whether a row of empty cells is data, as where each row must get a prediction.


class LineBreakError(InputError):
    """A quoted cell goes on in the next line, which may belong to another task."""


def split(lines: pa.Array, separator: str) -> tuple[pa.Array, np.ndarray]:
    """The cells of each whole row, and the line that each starts in. A last entry gives the line after those rows."""
    if separator == SPACES:
        lines = pc.ascii_trim_whitespace(pc.replace_substring(lines, "\t", " "))
    if not match(lines, '"').any():  # Arrow is ten times as quick as the csv module.
        rows = pc.ascii_split_whitespace(lines) if separator == SPACES else pc.split_pattern(lines, separator)
        return rows, np.arange(len(lines) + 1)
    csv.field_size_limit(MAX_LINE_BYTES)
    texts = [f"{line}\n" for line in lines.to_pylist()]
    reader = csv.reader([*texts, "\n"], delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    try:
        for row in reader:
            if reader.line_num > len(texts):  # It is the blank line that was added, or a cell that is still open.
                break
            if reader.line_num > starts[-1] + 1:  # A stray quote must not swallow the rows below it.
                next(csv.reader(texts[starts[-1] : reader.line_num], reader.dialect, strict=True))
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error:
        raise BadLine(starts[-1], _QUOTES) from None
    return pa.array(rows, pa.list_(pa.string())), np.array(starts)


def _rows(batches: Iterable[pa.RecordBatch], layout: Layout) -> Iterator[tuple[pa.RecordBatch, pa.Array, pa.Array]]:
    """For the rows of each batch: their places, their first lines and their cells."""
    held: list[pa.RecordBatch] = []  # The lines of a row that goes on in the next batch.
    for piece in pieces(batches):
        (batch,) = pa.Table.from_batches([*held, piece]).combine_chunks().to_batches()
        with located(batch):
            lines = decode(batch[LINE], MAX_LINE_BYTES)
            rows, starts = split(lines, layout.separator)
        if len(rows) < len(lines) and not layout.is_unsplit:
            raise LineBreakError
        held = [batch.slice(starts[-1])] if starts[-1] < len(batch) else []
        yield batch.take(starts[:-1]), lines.take(starts[:-1]), rows
    for batch in held:
        with located(batch):
            raise BadLine(0, _QUOTES)


def columns(
    batches: Iterable[pa.RecordBatch], layout: Layout, wanted: list[int]
) -> Iterator[tuple[pa.RecordBatch, list[pa.Array]]]:
    """The data rows of each batch, and their cells in the wanted columns, which may need trimming or be null."""
    begun_files: set[pa.Scalar] = set()
    names = {name.lower() for name in layout.header or []}
    if "".join(names).isdecimal():  # A row may equal a header of numbers, so only a file's top has that header.
        names = set()
    for batch, lines, rows in _rows(batches, layout):
        is_title = mask(pc.is_in(lines, pa.array(layout.titles, pa.string())))
        is_empty = match(lines, f'^(?:[\\s{layout.separator}]|"")*$')
        is_top = _tops(batch, ~is_title & ~is_empty, begun_files) & bool(layout.header)
        is_header = mask(pc.equal(lines, layout.header_line)) & (is_top | bool(names))
        kept = ~(is_title | is_empty | is_header)
        with located(batch):
            _check(rows, np.flatnonzero(kept), layout.width, names)
        if layout.keeps_empty_rows:
            shows_cells = match(lines, f'["{layout.separator.strip(SPACES)}]') | (layout.width == 1)
            kept |= is_empty & shows_cells & ~is_top
        firsts = rows.offsets.to_numpy()[:-1][kept]
        yield pc.filter(batch, kept), [rows.values.take(pa.array(firsts + at, mask=is_empty[kept])) for at in wanted]


def _tops(batch: pa.RecordBatch, is_filled: np.ndarray, begun_files: set[pa.Scalar]) -> np.ndarray:
    """Each file's rows down to its first filled one. `begun_files` have had that row, and this adds to them."""
    is_top = np.zeros(len(batch), bool)
    for file in set(batch[FILE].unique()) - begun_files:
        is_own = mask(pc.equal(batch[FILE], file)) & (batch[BLOCK].to_numpy() == 0)
        filled = is_own & is_filled
        is_top |= is_own & (np.cumsum(filled) == filled)
        if filled.any():
            begun_files.add(file)
    return is_top


def _check(rows: pa.Array, data_rows: np.ndarray, width: int, names: set[str]) -> None:
    widths = pc.list_value_length(rows).to_numpy()
    for row in data_rows[widths[data_rows] != width]:
        mend = "Correct or delete the row, quote cells that hold the separator, or pass --separator."
        raise BadLine(row, f"the table has {width} columns, but this row has {widths[row]}. {mend}")
    # A later part whose columns come in another order would otherwise be read under the first part's names.
    first_cells = pc.utf8_lower(pc.utf8_trim_whitespace(rows.values.take(rows.offsets.take(data_rows))))
    for row in data_rows[mask(pc.is_in(first_cells, pa.array(names, pa.string())))]:
        if {cell.strip().lower() for cell in rows[row].as_py()} == names:
            raise BadLine(row, "this header differs from the first one. Give every part the same header.")
