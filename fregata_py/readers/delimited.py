"""Lines of a delimited table to columns of cells, a batch at a time, with no Spark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.readers.cells import is_number, mask
from fregata_py.readers.lines import BLOCK, FILE, LINE, BadLine, decode, located, pieces

MAX_LINE_BYTES = 1 << 20
_TOP_LINES = 100  # A table's header is among so many lines.
SPACES = " "  # As a separator: any run of spaces and tabs.
UNSEPARATED = "\x1f"  # As a separator: the table has one column. Also marks the cells' ends while unquoting.


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    header: list[str] | None
    preamble: list[str]  # The lines that are not data: titles, then the header. Any part may repeat them.
    decimal: str
    last_filled: int  # The last column with a name, or with a value in the first lines.
    keeps_empty_rows: bool = False  # Whether a row of empty cells is data, as where each row must get a prediction.


def _escaped(separator: str) -> str:
    return f"\\x{{{ord(separator):x}}}"


def are_blank(lines: pa.Array, separator: str) -> np.ndarray:
    return mask(pc.match_substring_regex(lines, f'^(?:[\\s{_escaped(separator)}]|"")*$'))


def split(lines: pa.Array, separator: str) -> tuple[pa.Array, np.ndarray]:
    """Each line's cells, unquoted, and whether its quotes are in order.

    CSV libraries would serve for commas, but not for runs of spaces or for a quote after `, `, and they cannot
    say which line was at fault.
    """
    if separator == SPACES:
        lines = pc.ascii_trim_whitespace(lines)
    if not pc.any(pc.match_substring(lines, '"')).as_py():
        cells = pc.ascii_split_whitespace(lines) if separator == SPACES else pc.split_pattern(lines, separator)
        return cells, np.ones(len(lines), bool)
    quoted, end = '"((?:[^"]|"")*)"', _escaped(separator)
    cell = f'(?:{quoted}|([^"\\s]\\S*))\\s+' if separator == SPACES else f' *(?:{quoted} *|([^" {end}][^{end}]*)?){end}'
    ended = pc.binary_join_element_wise(lines, separator, "")
    sound = mask(pc.match_substring_regex(ended, f"^(?:{cell})*$"))
    marked = pc.replace_substring(pc.replace_substring_regex(ended, cell, f"\\1\\2{UNSEPARATED}"), '""', '"')
    return pc.split_pattern(pc.utf8_slice_codeunits(marked, 0, -1), UNSEPARATED), sound


def columns(
    batches: Iterable[pa.RecordBatch], layout: Layout, wanted: list[int]
) -> Iterator[tuple[pa.RecordBatch, dict[int, pa.Array]]]:
    """The data rows of each batch, and their cells in the wanted columns."""
    like_data = layout.header is not None and all(is_number(name) or not name for name in layout.header)
    headed: set[str] = set()
    for batch in _with_whole_tops(pieces(batches)) if layout.keeps_empty_rows else pieces(batches):
        with located(batch):
            lines = decode(batch[LINE], MAX_LINE_BYTES)
        skip = mask(pc.is_in(lines, value_set=pa.array(layout.preamble, pa.string()))).copy()
        if like_data:  # A row may equal a header of numbers, so only a file's first such line is the header.
            for row in np.flatnonzero(mask(pc.equal(lines, layout.preamble[-1]))).tolist():
                skip[row] = batch[BLOCK][row].as_py() == 0 and batch[FILE][row].as_py() not in headed
                headed.add(batch[FILE][row].as_py())
        blank = are_blank(lines, layout.separator)
        if layout.keeps_empty_rows:
            empty = _empty_rows(batch, lines, blank, skip, layout)
            lines = pc.if_else(pa.array(empty), layout.separator.join(['""'] * layout.width), lines)
            blank = blank & ~empty
        keep = pa.array(~(skip | blank))
        batch, lines = batch.filter(keep), lines.filter(keep)
        if len(batch):
            with located(batch):
                cells = _cells(lines, layout)
                if layout.header and not like_data:
                    _refuse_other_headers(cells, layout.header)
            starts = np.arange(len(batch)) * layout.width
            yield batch, {index: cells.take(starts + index) for index in wanted}


def _empty_rows(
    batch: pa.RecordBatch, lines: pa.Array, blank: np.ndarray, skip: np.ndarray, layout: Layout
) -> np.ndarray:
    """The blank lines that have cells, but for those above a header that follow only a title or a file's start."""
    marks = '"' if layout.separator == SPACES else f'["{_escaped(layout.separator)}]'
    rows = blank & (mask(pc.match_substring_regex(lines, marks)) | (layout.width == 1))
    for below in np.flatnonzero(skip).tolist():
        above = below - 1
        while above >= 0 and blank[above] and batch[FILE][above] == batch[FILE][below]:
            above -= 1
        if above < 0 or skip[above] or batch[FILE][above] != batch[FILE][below]:
            rows[above + 1 : below] = False
    return rows


def _with_whole_tops(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same lines, with no cut between a file's first lines, so that `_empty_rows` sees down to its header."""
    held = None
    for batch in filter(len, batches):
        if held is not None:
            (batch,) = pa.Table.from_batches([held, batch]).combine_chunks().to_batches()
        last_file = mask(pc.equal(batch[FILE], batch[FILE][-1]))
        start = int(last_file.argmax()) if last_file.sum() < _TOP_LINES else len(batch)
        held = batch.slice(start) if start < len(batch) else None
        if start:
            yield batch.slice(0, start)
    if held is not None:
        yield held


def _cells(lines: pa.Array, layout: Layout) -> pa.Array:
    rows, sound = split(lines, layout.separator)
    if not sound.all():
        reason = (
            "a quote does not close at the end of its cell. Remove line breaks from cells, and double inner quotes."
        )
        raise BadLine(int(sound.argmin()), reason)
    widths = pc.list_value_length(rows).to_numpy()
    if (widths != layout.width).any():
        row = int((widths != layout.width).argmax())
        mend = "Correct or delete the row, quote cells that hold the separator, or pass --separator."
        raise BadLine(row, f"the table has {layout.width} columns, but this row has {widths[row]}. {mend}")
    return pc.utf8_trim_whitespace(rows.flatten())


def _refuse_other_headers(cells: pa.Array, header: list[str]) -> None:
    """A later part whose columns come in another order would otherwise be read under the first part's names."""
    names = pc.utf8_lower(pa.array(header))
    rows = np.arange(len(cells) // len(header))
    for index in range(len(header)):
        rows = rows[mask(pc.is_in(pc.utf8_lower(cells.take(rows * len(header) + index)), value_set=names))]
        if not len(rows):
            return
    for row in rows.tolist():
        if set(pc.utf8_lower(cells.slice(row * len(header), len(header))).to_pylist()) == set(names.to_pylist()):
            raise BadLine(row, "this header differs from the first one. Give every part the same header.")
