"""Vectors and structs read in place, from the bytes that Spark holds them in (its `UnsafeRow`).

Spark writes a list to Arrow an item at a time, but bytes with one copy, which is three to five times as fast. No public
API gives those bytes. But a row stores a struct just as it stores a string, so a schema that calls the struct a string
does. Spark allows any bytes in a string, and reads it in place, where it would copy a binary value at each step.

The bytes are 8-byte words. A struct is a word of null bits and then a word for each field; a field that is a list holds
its offset and size in bytes. A list is its length, a null bit for each item, and the items. This layout is internal to
Spark, so every row's bounds are checked, and `tests/fragile/test_unsafe_rows.py` fails if it changes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py.core.hashing import read_only
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Ragged


class StructLists(NamedTuple):
    """Of a column of structs that end in a list of indices and a list of doubles."""

    sizes: Array
    """Each sparse vector's size, and otherwise -1."""
    indices: Ragged | None
    """None if an index is null."""
    values: Ragged
    """A null is NaN."""


def structs_as_strings(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema, as Spark's JSON, under which each vector or struct column gives its bytes."""

    def retyped(kind: Any) -> Any:
        return "string" if isinstance(kind, dict) and kind["type"] in ("udt", "struct") else kind

    columns = [{"name": each["name"], "type": retyped(each["type"])} for each in schema["fields"]]
    return {"type": "struct", "fields": [each | {"nullable": True, "metadata": {}} for each in columns]}


def byte_offsets(column: pa.Array) -> Array:
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)


def read(column: pa.Array, fields: int, index_bytes: int) -> StructLists:
    """`fields` is how many the struct has: 4 for a vector, and 2 for ids with their values."""
    offsets = byte_offsets(column)
    words = read_only(np.frombuffer(column.buffers()[2], np.int64, offsets[-1] >> 3))
    found = np.zeros((5, len(column)), np.int64)
    nulls = _locate(offsets, words, fields, index_bytes, found)
    if nulls < 0:
        raise RuntimeError("This Spark lays rows out in a way that fregata-py cannot read. Upgrade fregata-py.")
    sizes, index_starts, index_lengths, value_starts, value_lengths = found
    values = words.view(float)
    if nulls & 2:
        values = values.copy()
        _mark_nulls(words, value_starts, value_lengths, values)
    indices = None if nulls & 1 else Ragged(index_starts, index_lengths, words.view(f"i{index_bytes}"))
    return StructLists(sizes, indices, Ragged(value_starts, value_lengths, read_only(values)))


@lean
def _locate(offsets: Array, words: Array, fields: int, index_bytes: int, found: Array) -> int:
    """Fill in each row's size (-1 unless it is a sparse vector), and the start and length of its two lists.

    Returns a bit for each list that has a null item, or -1 if a list is not inside its row.
    """
    nulls = 0
    for r in range(len(offsets) - 1):
        row, end = offsets[r] >> 3, offsets[r + 1] >> 3
        if offsets[r] & 7 or end <= row + fields:
            return -1
        found[0, r] = -1 if fields == 2 or words[row] & 2 else words[row + 2] & 0xFFFFFFFF
        for which in range(2):
            field, item_bytes = fields - 2 + which, 8 if which else index_bytes
            if words[row] >> field & 1:
                continue
            at = row + (words[row + 1 + field] >> 35)
            if not row < at < end or not 0 <= words[at] < 1 << 31:
                return -1
            first = at + 1 + (words[at] + 63 >> 6)
            if first * 8 + words[at] * item_bytes > end * 8:
                return -1
            for word in range(at + 1, first):
                nulls |= (words[word] != 0) << which
            found[1 + 2 * which, r], found[2 + 2 * which, r] = first * 8 // item_bytes, words[at]
    return nulls


@lean
def _mark_nulls(words: Array, starts: Array, lengths: Array, values: Array) -> None:
    for r in range(len(starts)):
        bits = starts[r] - (lengths[r] + 63 >> 6)
        for j in range(lengths[r]):
            if words[bits + (j >> 6)] >> (j & 63) & 1:
                values[starts[r] + j] = np.nan
