"""Many columns as two, on their way from Spark to be scored. Spark's cost is by the cell, far more than by the byte.

`numbers` is a list of doubles for each row, with one more item at its end. `texts` is one string for each row, in which
a separator comes before each cell. The separator is random, so that no data can hold it by accident or by design.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fregata_py.columns.terms import NUMBER, TEXT, InputColumn
from fregata_py.core.hashing import read_only
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array, offsets

NUMBERS = "numbers"
TEXTS = "texts"
_FEWEST_PACKED = 4
_SEPARATOR_START = 0x1F  # Control characters, which the random part cannot have.
_NULL_START = 0x1E
_RANDOM_PART = secrets.token_urlsafe(9)
SEPARATOR = chr(_SEPARATOR_START) + _RANDOM_PART
NULL = chr(_NULL_START) + _RANDOM_PART
_MARK_BYTES = len(SEPARATOR)


def packed_places(columns: Sequence[InputColumn], packed: str) -> list[int]:
    """The columns that go into `NUMBERS` or `TEXTS`. Never the first, since `transform` needs one as it came."""
    kind = NUMBER if packed == NUMBERS else TEXT
    places = [at for at, column in enumerate(columns) if at and column.kind == kind]
    return places if len(places) >= _FEWEST_PACKED else []


def unpacked(columns: Sequence[InputColumn], arrays: dict[str, pa.Array]) -> dict[int, pa.Array]:
    """By their places, the cells of whichever columns a batch has packed."""
    found: dict[int, pa.Array] = {}
    for packed, unpack in (NUMBERS, _numbers), (TEXTS, _texts):
        if packed in arrays:
            places = packed_places(columns, packed)
            found |= zip(places, unpack(arrays[packed], len(places)), strict=True)
    return found


def _numbers(lists: pa.Array, count: int) -> list[pa.Array]:
    by_row = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), count + 1)
    return [pa.array(column) for column in np.ascontiguousarray(by_row[:, :count].T)]


def _texts(joined: pa.Array, count: int) -> list[pa.Array]:
    joined = joined.cast(pa.large_string())
    rows = len(joined)
    row_ends = np.frombuffer(joined.buffers()[1], np.int64, rows + 1, 8 * joined.offset).copy()
    given = read_only(np.frombuffer(joined.buffers()[2] or b"", np.uint8))
    starts = np.empty((count, rows), np.int64)
    lengths = np.empty((count, rows), np.int64)
    if not _find_cells(given, row_ends, starts, lengths):
        raise RuntimeError("A row's packed text does not have one cell for each column.")
    ends = offsets(lengths.clip(0).ravel())
    text = np.empty(ends[-1], np.uint8)
    _copy_cells(given, starts.ravel(), ends, text)
    is_valid = np.packbits(lengths >= 0, bitorder="little")
    cells = pa.LargeStringArray.from_buffers(count * rows, *map(pa.py_buffer, (ends, text, is_valid)))
    return [cells.slice(column * rows, rows) for column in range(count)]


@inlined
def _has_random_part(given: Array, at: int, first: int) -> bool:
    """Whether the mark at `at` goes on as the one at `first` does."""
    differences = 0
    for byte in range(1, _MARK_BYTES):
        differences |= given[np.uint64(at + byte)] ^ given[np.uint64(first + byte)]
    return differences == 0


@lean
def _find_cells(given: Array, row_ends: Array, starts: Array, lengths: Array) -> bool:
    """Fills `starts` and `lengths`, which are by column and row. A null has the length -1.

    Each row begins with the separator, which is how a worker learns it. Returns whether every row had all its cells.
    """
    for row in range(len(row_ends) - 1):
        first = row_ends[row]
        end = row_ends[row + 1]
        at = first
        for column in range(len(starts)):
            start = at + _MARK_BYTES
            if start > end:
                return False
            at = start
            while at < end:
                if given[np.uint64(at)] == _SEPARATOR_START and at + _MARK_BYTES <= end:  # noqa: SIM102
                    if _has_random_part(given, at, first):
                        break
                at += 1
            starts[column, row] = start
            lengths[column, row] = at - start
            if at - start == _MARK_BYTES and given[start] == _NULL_START and _has_random_part(given, start, first):
                lengths[column, row] = -1
        if at < end:
            return False
    return True


@lean
def _copy_cells(given: Array, starts: Array, ends: Array, text: Array) -> None:
    for cell in range(len(starts)):
        source = np.uint64(starts[cell])
        target = np.uint64(ends[cell])
        for byte in range(np.uint64(ends[cell + 1] - ends[cell])):
            text[target + byte] = given[source + byte]
