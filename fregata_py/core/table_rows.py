"""A table's rows in two parts: a matrix for its numbers, and sparse rows for its levels and items."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Csr, are_all_ones, offsets, ones

_COPIED_CELLS = 1 << 16
_FEWEST_COPIED_ROWS = 1 << 10  # Each column costs a call.


class TableRows(Csr):
    """The finish reads the two parts as they are. Plain rows, with the numbers first, are made only if asked for."""

    def __init__(self, numbers: Array, number_ids: Array, sparse: Csr) -> None:
        self.numbers = numbers
        """Doubles, with a column for each of `number_ids`. A 0 is no entry."""
        self.number_ids = number_ids
        self.sparse = sparse
        """Its indices are int32."""

    def __reduce__(self) -> tuple[Any, ...]:
        return TableRows, (self.numbers, self.number_ids, self.sparse)

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def indptr(self) -> Array:  # type: ignore[override]
        indptr = self.sparse.indptr.copy()
        _add_nonzeros(self.numbers, indptr)
        return indptr

    @cached_property
    def _entries(self) -> tuple[Array, Array]:
        size = self.indptr[-1]
        indices = np.empty(size + 1, np.int64)
        values = np.empty(size + 1)
        sparse = self.sparse
        given = np.zeros(0) if are_all_ones(sparse.values) else sparse.values
        _interleave(self.numbers, self.number_ids, sparse.indptr, sparse.indices, given, indices, values)
        return indices[:size], values[:size]

    @property
    def indices(self) -> Array:  # type: ignore[override]
        return self._entries[0]

    @property
    def values(self) -> Array:  # type: ignore[override]
        return self._entries[1]

    def slice(self, start: int, stop: int) -> Csr:
        return TableRows(self.numbers[start:stop], self.number_ids, self.sparse.slice(start, stop))

    def take(self, rows: Array) -> Csr:
        return TableRows(self.numbers[rows], self.number_ids, self.sparse.take(rows))

    def followed_by(self, others: Sequence[Csr]) -> Csr:
        tables = [each for each in (self, *others) if isinstance(each, TableRows)]
        if len(tables) <= len(others) or not all(np.array_equal(each.number_ids, self.number_ids) for each in tables):
            return super().followed_by(others)
        numbers = np.concatenate([each.numbers for each in tables])
        return TableRows(numbers, self.number_ids, Csr.concat([each.sparse for each in tables]))


def of_columns(columns: Sequence[Array], rows: int) -> Array:
    """A matrix, filled a few rows at a time, so that they stay in the processor's cache."""
    matrix = np.empty((rows, len(columns)))
    step = max(_FEWEST_COPIED_ROWS, _COPIED_CELLS // max(len(columns), 1))
    for start in range(0, rows, step) if columns else ():
        matrix[start : start + step] = np.array([each[start : start + step] for each in columns]).T
    return matrix


def of_levels(positions: Array, values: dict[int, Array]) -> Csr:
    """Rows from int32 `positions` of shape (columns, rows), where -1 is no entry.

    `values` has those of some columns, where 0 is no entry. The other columns' are 1.
    """
    indptr = offsets(np.zeros(positions.shape[1], np.int64))
    indices = np.empty(positions.size + 1, np.int32)
    if not values:
        _transpose(positions, indptr, indices)
        return Csr(indptr, indices[: indptr[-1]], ones(indptr[-1]))
    sources = np.zeros(len(positions), np.int64)
    sources[list(values)] = 1 + np.arange(len(values))
    given = np.array([np.ones(positions.shape[1]), *values.values()])
    kept = np.empty(positions.size + 1)
    _transpose_with_values(positions, sources, given, indptr, indices, kept)
    return Csr(indptr, indices[: indptr[-1]], kept[: indptr[-1]])


@lean
def _transpose_with_values(
    positions: Array, sources: Array, given: Array, indptr: Array, indices: Array, values: Array
) -> None:
    """Column c has its values in `given[sources[c]]`."""
    size = np.uint64(0)
    for row in range(positions.shape[1]):
        for column in range(positions.shape[0]):
            position, value = positions[column, row], given[np.uint64(sources[column]), row]
            indices[size] = position
            values[size] = value
            size += np.uint64((position >= 0) & (value != 0))
        indptr[row + 1] = size


@lean
def _transpose(positions: Array, indptr: Array, indices: Array) -> None:
    size = np.uint64(0)
    for row in range(positions.shape[1]):
        for column in range(positions.shape[0]):
            position = positions[column, row]
            indices[size] = position
            size += np.uint64(position >= 0)
        indptr[row + 1] = size


@lean
def _add_nonzeros(numbers: Array, indptr: Array) -> None:
    total = 0
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            total += numbers[row, column] != 0
        indptr[row + 1] += total


@lean
def _interleave(
    numbers: Array, number_ids: Array, indptr: Array, ids: Array, given: Array, indices: Array, values: Array
) -> None:
    """Write each row's numbers other than 0, and then its sparse entries, whose values are 1 unless `given`."""
    size = np.uint64(0)
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            indices[size] = number_ids[column]
            values[size] = numbers[row, column]
            size += np.uint64(numbers[row, column] != 0)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            indices[size] = ids[entry]
            values[size] = given[entry] if len(given) else 1.0
            size += np.uint64(1)
