"""Lines of a delimited table to columns of cells, a batch at a time, with no Spark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core.errors import InputError
from fregata_py.readers.cells import is_number, mask, shown
from fregata_py.readers.lines import BLOCK, FILE, LINE, BadLine, decode, file_of, located, pieces

MAX_LINE_BYTES = 1 << 20
_TOP_LINES = 100  # A table's header is among so many lines.
SPACES = " "  # As a separator: any run of spaces and tabs.
UNSEPARATED = "\x1f"  # As a separator: the table has one column. Also marks the cells' ends while unquoting.
_QUOTES = "a quote does not close at the end of its cell. Close it, and double the quotes inside a cell."


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    header: list[str] | None
    preamble: list[str]  # The lines that are not data: titles, then the header. Any part may repeat them.
    decimal: str  # Empty where nothing shows it.
    last_filled: int  # The last column with a name, or with a value in the first lines.
    first_row: tuple[str, ...] = ()
    units: str | None = None  # A line below the header that is not data either.
    encoding: str | None = None
    is_unsplit: bool = False  # Whether each file must go to one task, as a cell has lines on both sides of a cut.
    keeps_empty_rows: bool = False  # Whether a row of empty cells is data, as where each row must get a prediction.


class OpenQuoteError(InputError):
    """A quoted cell that does not end in the part of its file that one task reads."""


def _escaped(separator: str) -> str:
    return f"\\x{{{ord(separator):x}}}"


def are_blank(lines: pa.Array, separator: str) -> np.ndarray:
    return mask(pc.match_substring_regex(lines, f'^(?:[\\s{_escaped(separator)}]|"")*$'))


def _cell(separator: str) -> str:
    """The pattern of a cell and the separator after it."""
    quoted, end = '"((?:[^"]|"")*)"', _escaped(separator)
    return f'(?:{quoted}|([^"\\s]\\S*))\\s+' if separator == SPACES else f' *(?:{quoted} *|([^" {end}][^{end}]*)?){end}'


def records(lines: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array]:
    """Lines are joined where a quoted cell goes on in the next. Gives each record's first line, and the line after the
    last whole record; and the records.
    """
    starts, pattern = (
        np.arange(len(lines) + 1),
        f'^(?:\\x{{ef}}\\x{{bb}}\\x{{bf}})? *(?:{_cell(separator)})* *"(?:[^"]|"")*$',
    )
    if (
        not pc.any(pc.match_substring(lines, '"')).as_py()
        or not (opens := mask(pc.match_substring_regex(lines, pattern))).any()
    ):
        return starts, lines
    quote, nothing, line_break = (pa.scalar(each.encode(), lines.type) for each in ('"', "", "\n"))
    stays = mask(pc.match_substring_regex(pc.binary_join_element_wise(quote, lines, nothing), pattern))
    is_open = accumulate(zip(opens, stays, strict=True), lambda was, line: line[int(was)], initial=False)  # type: ignore[arg-type, index]
    starts = starts[~np.array(list(is_open))]
    return starts, pc.binary_join(pa.ListArray.from_arrays(starts.astype(np.int32), lines), line_break)


def _whole_records(batches: Iterable[pa.RecordBatch], layout: Layout) -> Iterator[pa.RecordBatch]:
    """A row for each record, in the place of its first line."""
    held = None
    for batch in filter(len, batches):
        if held is not None:
            (batch,) = pa.Table.from_batches([held, batch]).combine_chunks().to_batches()
        starts, joined = records(batch[LINE], layout.separator)
        if len(joined) == len(batch):
            held = None
            yield batch
            continue
        firsts, lasts = starts[: len(starts) - (starts[-1] == len(batch))], np.append(starts[1:], len(batch)) - 1
        for name in [FILE] if layout.is_unsplit else [FILE, BLOCK]:
            if (cut := mask(pc.not_equal(batch[name].take(firsts), batch[name].take(lasts[: len(firsts)])))).any():
                raise _open_quote(batch.slice(firsts[cut.argmax()]))
        whole, held = batch.take(starts[:-1]), batch.slice(starts[-1]) if starts[-1] < len(batch) else None
        yield pa.record_batch(
            [joined if name == LINE else whole[name] for name in whole.schema.names], whole.schema.names
        )
        if held is not None and pc.sum(pc.binary_length(held[LINE])).as_py() + len(held) > MAX_LINE_BYTES:
            break
    if held is not None:
        raise _open_quote(held)


def _open_quote(lines: pa.RecordBatch) -> OpenQuoteError:
    text = lines[LINE][0].as_py()[:400].decode(errors="replace")
    return OpenQuoteError(f"{file_of(lines, 0)}, line {shown(text)}: {_QUOTES}")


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
    cell, ended = _cell(separator), pc.binary_join_element_wise(lines, separator, "")
    sound = mask(pc.match_substring_regex(ended, f"^(?:{cell})*$"))
    marked = pc.replace_substring(pc.replace_substring_regex(ended, cell, f"\\1\\2{UNSEPARATED}"), '""', '"')
    return pc.split_pattern(pc.utf8_slice_codeunits(marked, 0, -1), UNSEPARATED), sound


def columns(
    batches: Iterable[pa.RecordBatch], layout: Layout, wanted: list[int]
) -> Iterator[tuple[pa.RecordBatch, dict[int, pa.Array]]]:
    """The data rows of each batch, and their cells in the wanted columns."""
    like_data = layout.header is not None and all(is_number(name) or not name for name in layout.header)
    headed: set[str] = set()
    found, skipped = _whole_records(pieces(batches), layout), [*layout.preamble, *filter(None, [layout.units])]
    for batch in _with_whole_tops(found) if layout.keeps_empty_rows else filter(len, found):
        with located(batch):
            lines = decode(batch[LINE], MAX_LINE_BYTES)
        skip = mask(pc.is_in(lines, value_set=pa.array(skipped, pa.string()))).copy()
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
        raise BadLine(int(sound.argmin()), _QUOTES)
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
