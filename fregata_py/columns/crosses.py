"""`FeatureCrosser`'s work on a batch. Saved pipelines depend on the ids that it gives: never change them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from fregata_py.arrow import batches
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames
from fregata_py.arrow.vectors import sparse_vectors
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import gathered, hashed, mixed, read_only
from fregata_py.core.rows import Array, Csr, offsets

MAX_FEATURES = 1 << 14
"""In one row."""
_PARTS = "category", "number", "keys", "size", "indices", "values"
_MISSING, _NUMBER = np.int64(-1), np.int64(-2)
_RANGE_SHIFT = np.uint64(50)
"""A number is crossed as its range: its sign, its exponent and two more bits. A product of unscaled numbers would say
little that they do not say alone."""


@dataclass(frozen=True)
class Crossing:
    """Input i comes as `category{i}`, as `number{i}`, or as the columns that `batches` reads, each ending in i."""

    names: list[str]
    terms: list[tuple[int, ...]]
    """Of one input for its own features, and of several for a cross."""
    width: int | None

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        alone, crossed = zip(*(self._input(batch, at) for at in range(len(self.names))), strict=True)
        factors = [[(crossed if len(term) > 1 else alone)[at] for at in term] for term in self.terms]
        lengths = [np.prod([np.diff(rows.indptr) * 1.0 for rows in term], axis=0) for term in factors]
        if (most := np.sum(lengths, axis=0).max()) > MAX_FEATURES:
            raise InputError(
                f"A row would have {most:,.0f} features, and the limit is {MAX_FEATURES:,}. List fewer crosses."
            )
        rows = _side_by_side([_crossed(term) for term in factors])
        if self.width is None:
            starts = rows.indptr[:-1]
            rows = gathered(starts, np.diff(rows.indptr), read_only(rows.indices), starts, read_only(rows.values))
            return {"outputCol": pa.MapArray.from_arrays(rows.indptr.astype(np.int32), rows.indices, rows.values)}
        matrix = sparse.csr_matrix((rows.values, rows.indices % self.width, rows.indptr), (len(rows), self.width))
        matrix.sum_duplicates()
        return {"outputCol": sparse_vectors(matrix.indptr, matrix.indices, matrix.data, self.width)}

    def _input(self, batch: pa.RecordBatch, at: int) -> tuple[Csr, Csr]:
        """An input's own features, and those that it brings to a cross."""
        parts = {part: batch[f"{part}{at}"] for part in _PARTS if batch.schema.get_field_index(f"{part}{at}") >= 0}
        each, name = np.arange(len(batch) + 1), self.names[at]
        if "category" in parts:
            missing = parts["category"].is_null().to_numpy(zero_copy_only=False)
            rows = Csr(each, np.where(missing, _MISSING, hashed(parts["category"])), np.ones(len(batch)))
        elif "number" in parts:
            values = parts["number"].to_numpy(zero_copy_only=False)
            if np.isinf(values).any():
                raise InputError(f"Column {name!r} has an infinite value. Drop those rows, or replace the value.")
            rows = Csr(each, np.where(np.isnan(values), _MISSING, _NUMBER), np.nan_to_num(values, nan=1.0))
            ranges = np.where(
                np.isnan(values), _MISSING, ((values + 0.0).view(np.uint64) >> _RANGE_SHIFT).view(np.int64)
            )
            return _named(rows, name), _named(Csr(each, ranges, np.ones(len(batch))), name)
        else:
            rows = batches.read_rows(
                pa.RecordBatch.from_pydict(parts), RowLayout(ColumnNames(name), 1 << 31, open_width=True)
            )
        rows = _named(rows, name)
        return rows, rows


def _named(rows: Csr, name: str) -> Csr:
    column = hashed(pa.array([name])).view(np.uint64)
    return Csr(rows.indptr, mixed(mixed(rows.indices.view(np.uint64)) + column).view(np.int64), rows.values)


def _crossed(parts: list[Csr]) -> Csr:
    """Each row's product. Ids are added before they are scrambled, so the order of the columns does not matter."""
    result = parts[0]
    for other in parts[1:]:
        sizes = np.diff(other.indptr)
        indptr = offsets(np.diff(result.indptr) * sizes)
        row = np.repeat(np.arange(len(other)), np.diff(indptr))
        left, right = np.divmod(np.arange(indptr[-1]) - indptr[row], sizes[row])
        left, right = left + result.indptr[row], right + other.indptr[row]
        result = Csr(indptr, result.indices[left] + other.indices[right], result.values[left] * other.values[right])
    return Csr(result.indptr, (mixed(result.indices.view(np.uint64)) >> np.uint64(1)).view(np.int64), result.values)


def _side_by_side(parts: list[Csr]) -> Csr:
    indptr: Array = np.sum([part.indptr for part in parts], axis=0)
    indices, values, free = np.empty(indptr[-1], np.int64), np.empty(indptr[-1]), indptr[:-1].copy()
    for part in parts:
        lengths = np.diff(part.indptr)
        at = np.repeat(free - part.indptr[:-1], lengths) + np.arange(part.indptr[-1])
        indices[at], values[at] = part.indices, part.values
        free += lengths
    return Csr(indptr, indices, values)
