"""A batch's lists as positions in one flat array, with no copy.

A column comes as Arrow lists, or packed: each row is the bytes that Spark holds it in (see `session.packed`).
Those are 8-byte words. A struct is a word of null bits and then a word for each field; a field that is a list holds
its offset and size in bytes. A list is its length, a null bit for each item, and the items.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py._csr import Array
from fregata_py._jit import kernel


class Ragged(NamedTuple):
    """Row r is `items[starts[r]:starts[r] + lengths[r]]`."""

    starts: Array
    lengths: Array
    items: Array


class Vectors(NamedTuple):
    sparse: Array
    sizes: Array
    indices: Ragged
    """Only sparse rows have them."""
    values: Ragged


def ends(column: pa.Array) -> Array:
    """Running counts of the rows' items, roughly."""
    return _offsets(column) >> 3 if pa.types.is_binary(column.type) else column.offsets.to_numpy()


def vectors(batch: pa.RecordBatch) -> Vectors:
    if "vectors" in batch.schema.names:
        return _packed_vectors(batch["vectors"])
    values = _lists(batch["values"])
    if "size" not in batch.schema.names or batch["size"].null_count == len(batch):
        return Vectors(np.zeros(len(batch), bool), values.lengths, values._replace(items=_NO_INDICES), values)
    sparse = batch["size"].is_valid().to_numpy(zero_copy_only=False)
    sizes = np.where(sparse, batch["size"].fill_null(0).to_numpy(), values.lengths)
    return Vectors(sparse, sizes, _lists(batch["indices"]), values)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False  # As Arrow's own views are: one array type means one compilation.
    return array


_NO_INDICES = _read_only(np.zeros(0, np.int32))


def _lists(column: pa.Array) -> Ragged:
    offsets = column.offsets.to_numpy().astype(np.int64)
    items = column.values.slice(offsets[0], offsets[-1] - offsets[0])  # `.values` alone would ignore slicing.
    return Ragged(offsets[:-1] - offsets[0], np.diff(offsets), _read_only(items.to_numpy(zero_copy_only=False)))


def _offsets(column: pa.Array) -> Array:
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)


def _packed_vectors(column: pa.Array) -> Vectors:
    offsets = _offsets(column)
    words = _read_only(np.frombuffer(column.buffers()[2], np.int64, offsets[-1] >> 3))
    found = np.zeros((5, len(column)), np.int64)
    if not _locate_vectors(offsets, words, found):
        raise RuntimeError("This Spark lays vectors out in a way that fregata-py cannot read. Upgrade fregata-py.")
    sizes, *lists = found
    sparse = sizes >= 0
    indices, values = Ragged(lists[0], lists[1], words.view(np.int32)), Ragged(lists[2], lists[3], words.view(float))
    return Vectors(sparse, np.where(sparse, sizes, values.lengths), indices, values)


@kernel
def _locate_list(words: Array, row: int, end: int, field: int, item_bytes: int) -> tuple[Any, Any]:
    """The first item and the length of a struct's list. The length is -1 if the list is not inside the row."""
    at = row + (words[row + 1 + field] >> 35)
    if not row < at < end or not 0 <= words[at] < 1 << 31:
        return 0, -1
    first = at + 1 + (words[at] + 63 >> 6)
    return first * 8 // item_bytes, words[at] if first * 8 + words[at] * item_bytes <= end * 8 else -1


@kernel
def _locate_vectors(offsets: Array, words: Array, found: Array) -> bool:
    """Fill in each row's size (-1 if dense), and the start and length of its indices and of its values."""
    for r in range(len(offsets) - 1):
        row, end = offsets[r] >> 3, offsets[r + 1] >> 3
        if offsets[r] & 7 or end < row + 5:
            return False
        found[0, r] = -1
        if not words[row] & 2:
            found[0, r] = words[row + 2] & 0xFFFFFFFF
            found[1, r], found[2, r] = _locate_list(words, row, end, 2, 4)
        found[3, r], found[4, r] = _locate_list(words, row, end, 3, 8)
        if min(found[2, r], found[4, r]) < 0:
            return False
    return True
