"""A batch's lists as positions in one flat array, with no copy. They come as Arrow lists, or as `unsafe_rows`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from fregata_py.arrow import unsafe_rows
from fregata_py.core.hashing import NO_VALUES, hashed, read_only
from fregata_py.core.rows import Array, Ragged


class Vectors(NamedTuple):
    sparse: Array
    sizes: Array
    indices: Ragged
    """Only sparse rows have them."""
    values: Ragged


def ends(column: pa.Array) -> Array:
    """Running counts of the rows' items, roughly."""
    return unsafe_rows.byte_offsets(column) >> 3 if pa.types.is_string(column.type) else column.offsets.to_numpy()


def grid(rows: Ragged, width: int) -> Array | None:
    """A view of the rows as a matrix, if they have this width and are evenly spaced."""
    step = rows.starts[1] - rows.starts[0] if len(rows.starts) > 1 else width
    if not (width and len(rows.starts) and (rows.lengths == width).all() and (np.diff(rows.starts) == step).all()):
        return None
    return sliding_window_view(rows.items, width)[rows.starts[0] : rows.starts[-1] + 1 : step]


def vectors(batch: pa.RecordBatch) -> Vectors:
    if "vectors" in batch.schema.names:
        return _packed_vectors(batch["vectors"])
    values = _lists(batch["values"])
    if "size" not in batch.schema.names or batch["size"].null_count == len(batch):
        return Vectors(np.zeros(len(batch), bool), values.lengths, values._replace(items=_NO_INDICES), values)
    sparse = batch["size"].is_valid().to_numpy(zero_copy_only=False)
    sizes = np.where(sparse, batch["size"].fill_null(0).to_numpy(), values.lengths)
    return Vectors(sparse, sizes, _lists(batch["indices"]), values)


def keyed(batch: pa.RecordBatch) -> tuple[Ragged | None, Ragged]:
    """The ids, or None if one is null, and their values. Where ids stand alone there are no items in the values."""
    if "keyed" in batch.schema.names:
        return _packed_keyed(batch["keyed"])
    if batch["keys"].flatten().null_count:
        return None, _lists(batch["keys"][:0])
    keys = _lists(batch["keys"])
    return keys, _lists(batch["values"]) if "values" in batch.schema.names else keys._replace(items=NO_VALUES)


_NO_INDICES = read_only(np.zeros(0, np.int32))


def _lists(column: pa.Array) -> Ragged:
    offsets = column.offsets.to_numpy().astype(np.int64)
    items = column.values.slice(offsets[0], offsets[-1] - offsets[0])  # `.values` alone would ignore slicing.
    is_text = pa.types.is_string(items.type) or pa.types.is_large_string(items.type)
    numbers = hashed(items) if is_text else read_only(items.to_numpy(zero_copy_only=False))
    return Ragged(offsets[:-1] - offsets[0], np.diff(offsets), numbers)


def _packed_vectors(column: pa.Array) -> Vectors:
    sizes, indices, values = unsafe_rows.read(column, fields=4, index_bytes=4)
    indices = indices or values._replace(items=NO_VALUES)
    return Vectors(sizes >= 0, np.where(sizes >= 0, sizes, values.lengths), indices, values)


def _packed_keyed(column: pa.Array) -> tuple[Ragged | None, Ragged]:
    _, keys, values = unsafe_rows.read(column, fields=2, index_bytes=8)
    return keys, values if values.lengths.any() else values._replace(items=NO_VALUES)
