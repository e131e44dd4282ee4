"""Arrow batches to checked arrays, on a worker.

A batch has `values`, and for vectors `size` and `indices`, which are null in dense rows. It may have `label` and
`weight`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fregata_py._csr import Array, Csr, Examples
from fregata_py._errors import InputError
from fregata_py._jit import kernel
from fregata_py.engine import labels
from fregata_py.engine.labels import Names

LARGEST_VALUE = float(np.finfo(np.float32).max)
_SLICE_VALUES = 1 << 20


@dataclass(frozen=True)
class Layout:
    """What a reader expects of the rows."""

    names: Names
    width: int
    open_width: bool = False
    """Take rows of any width, and drop the features past `width`."""
    single: bool = False
    """Give float32 values."""
    missing: bool = False
    """Let null and NaN values through, as NaN."""
    width_of: str = "the model was trained on"


def wrong_width(found: int, layout: Layout) -> InputError:
    return InputError(
        f"Column {layout.names.features!r} has a row of {found:,} features, but {layout.width_of} {layout.width:,}. "
        "Build all rows with the same feature pipeline."
    )


def sliced(batches: Iterable[pa.RecordBatch], row_cost: int = 0) -> Iterator[pa.RecordBatch]:
    """Cut batches to about a million values, so that no copy grows with Spark's batch size."""
    for batch in batches:
        if batch.num_rows:
            ends = batch["values"].offsets.to_numpy() + row_cost * np.arange(batch.num_rows + 1)
            cuts = np.unique(np.searchsorted(ends[:-1], np.arange(ends[0], ends[-1] + 1, _SLICE_VALUES)))
            for start, stop in zip(cuts, [*cuts[1:], batch.num_rows], strict=True):
                if start < stop:
                    yield batch.slice(start, stop - start)


def read_rows(batch: pa.RecordBatch, layout: Layout) -> Csr:
    name, column = layout.names.features, batch["values"]
    if column.null_count:
        raise InputError(f"Column {name!r} has a null row. Drop such rows with df.dropna(subset=[{name!r}]).")
    starts, values = _buffers(column)
    widths = np.diff(starts)
    sparse, index_starts, indices = np.zeros(len(column), bool), starts, _NO_INDICES
    if "size" in batch.schema.names and batch["size"].null_count < len(column):
        sparse = batch["size"].is_valid().to_numpy(zero_copy_only=False)
        index_starts, indices = _buffers(batch["indices"])
        if indices.dtype.kind != "i" or (np.diff(index_starts) != widths)[sparse].any():
            raise InputError(f"Column {name!r} has a sparse vector whose indices and values do not pair up.")
        widths = np.where(sparse, batch["size"].fill_null(0).to_numpy(), widths)
    if not layout.open_width and (widths != layout.width).any():
        raise wrong_width(widths[widths != layout.width][0], layout)

    rows = Csr(
        np.zeros(len(column) + 1, np.int64),
        np.empty(len(values) + 1, np.int64),
        np.empty(len(values) + 1, np.float32 if layout.single else np.float64),
    )
    bad = _compact(
        starts, values, index_starts, indices, sparse, widths, layout.width, rows.indptr, rows.indices, rows.values
    )
    if bad >= 0:
        raise InputError(
            f"Column {name!r} has a sparse vector of size {widths[bad]:,} whose indices are not ascending and in "
            f"range: {indices[index_starts[bad] : index_starts[bad + 1]][:20].tolist()}. Sort them, and check the size."
        )
    rows = rows.slice(0, len(rows))
    _check_values(rows, layout)
    return rows


def read_examples(batches: Iterable[pa.RecordBatch], layout: Layout, classes: Array, unit: float) -> Iterator[Examples]:
    """Rows with their positions in `classes`, and weights divided by `unit`. Rows of weight 0 are left out."""
    for batch in sliced(batches):
        found, weights = labels.read(batch, layout.names)
        examples = Examples(read_rows(batch, layout), labels.positions(found, classes, layout.names), weights / unit)
        yield examples if weights.all() else examples.take(np.flatnonzero(weights))


def _buffers(column: pa.Array) -> tuple[Array, Array]:
    """A list column's offsets, from 0, and its values. `.values` alone would ignore slicing."""
    starts = column.offsets.to_numpy().astype(np.int64)
    values = column.values.slice(starts[0], starts[-1] - starts[0]).to_numpy(zero_copy_only=False)
    values.flags.writeable = False  # As Arrow's own views are: one array type means one compilation.
    return starts - starts[0], values


_NO_INDICES = _buffers(pa.array([[]], pa.list_(pa.int32())))[1]


def _check_values(rows: Csr, layout: Layout) -> None:
    values = rows.values
    if not len(values) or (values.min() >= -LARGEST_VALUE and values.max() <= LARGEST_VALUE):
        return
    bad = np.abs(values) > LARGEST_VALUE
    if not layout.missing:
        bad |= np.isnan(values)
    if bad.any():
        entry = bad.argmax()
        what = "NaN or null" if np.isnan(values[entry]) else f"{values[entry]} (the limit is ±{LARGEST_VALUE:.1e})"
        raise InputError(
            f"Column {layout.names.features!r} has {what} at feature {rows.indices[entry]}. "
            "Drop those rows, or replace the value, for example with Imputer."
        )


@kernel
def _compact(
    starts: Array,
    values: Array,
    index_starts: Array,
    indices: Array,
    sparse: Array,
    widths: Array,
    width: int,
    indptr: Array,
    kept_indices: Array,
    kept_values: Array,
) -> int:
    """Copy the non-zero entries below `width`. Returns the first row with bad indices, or -1."""
    size = np.uint64(0)
    for row in range(len(sparse)):
        first, length = starts[row], starts[row + 1] - starts[row]
        if sparse[row]:
            previous, index_first = -1, index_starts[row]
            for j in range(length):
                index = indices[np.uint64(index_first + j)]
                if index <= previous:
                    return row
                previous = index
                kept_indices[size], kept_values[size] = index, values[np.uint64(first + j)]
                size += np.uint64((kept_values[size] != 0) & (index < width))
            if previous >= widths[row]:
                return row
        else:
            for j in range(min(length, width)):
                value = kept_values.dtype.type(values[np.uint64(first + j)])
                kept_indices[size], kept_values[size] = j, value
                size += np.uint64(value != 0)
        indptr[row + 1] = size
    return -1
