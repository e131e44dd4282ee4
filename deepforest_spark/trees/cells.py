"""Binned rows: a byte for each dense feature, and a word for each stored value of a sparse one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array, Arrays, entries_of, offsets

NUMBER_CODES = 256
MISSING = 255
"""The bin of NaN. Numbers take 0 to 254."""
ZERO = 127
"""The bin of a sparse feature that a row does not store."""
HIGH_BYTE = -1
"""In `CellLayout.levels`: the second column of a category that has more than 256 codes."""


class CellLayout(NamedTuple):
    """What the columns of some `Cells` are. Trees number the dense columns first, and then the sparse features."""

    levels: Array
    """For each dense column of the original features: 0 for a number, or a category's count of codes."""
    sparse: int
    vectors: int = 0
    """Further dense columns, which hold the class vectors of the layer before."""

    @property
    def dense(self) -> int:
        return len(self.levels) + self.vectors

    @property
    def width(self) -> int:
        return self.dense + self.sparse

    @staticmethod
    def of_numbers(count: int) -> CellLayout:
        return CellLayout(np.zeros(count, np.int64), 0)


class Cells(NamedTuple):
    dense: Array
    indptr: Array
    entries: Array
    """Row r has those from `indptr[r]` to `indptr[r + 1]`, ascending. Each is `sparse feature << 8 | bin`."""

    @property
    def height(self) -> int:
        return len(self.dense)

    @staticmethod
    def of(dense: Array, lengths: Array | None = None, entries: Array | None = None) -> Cells:
        if lengths is None or entries is None:
            return Cells(dense, np.zeros(len(dense) + 1, np.int64), np.zeros(0, np.uint32))
        return Cells(dense, offsets(lengths), entries)

    def arrays(self) -> Arrays:
        sparse = {"lengths": np.diff(self.indptr).astype(np.int32), "entries": self.entries}
        return {"bins": self.dense} | (sparse if len(self.entries) else {})

    @staticmethod
    def joined(parts: Sequence[Arrays]) -> Cells:
        """From the `arrays` of several."""
        lengths = [part.get("lengths", np.zeros(len(part["bins"]), np.int32)) for part in parts]
        entries = [part.get("entries", np.zeros(0, np.uint32)) for part in parts]
        return Cells.of(*map(np.concatenate, ([part["bins"] for part in parts], lengths, entries)))

    def fits(self, layout: CellLayout) -> bool:
        """Whether kernels can read these as that layout."""
        codes = (self.codes(at, levels).max() < levels for at, levels in enumerate(layout.levels) if levels > 0)
        in_order = self.indptr[-1] == len(self.entries) and (np.diff(self.indptr) >= 0).all()
        return bool(in_order and (self.entries >> 8 < layout.sparse).all() and all(codes))

    def slice(self, start: int, stop: int) -> Cells:
        indptr = self.indptr[start : stop + 1]
        return Cells(self.dense[start:stop], indptr - indptr[0], self.entries[indptr[0] : indptr[-1]])

    def take(self, rows: Array) -> Cells:
        if not len(self.entries):
            return Cells.of(self.dense.take(rows, axis=0))
        indptr, at = entries_of(self.indptr, rows)
        return Cells(self.dense.take(rows, axis=0), indptr, self.entries[at])

    def with_vectors(self, vectors: Sequence[Array]) -> Cells:
        return self._replace(dense=np.hstack([self.dense, *vectors]))

    def codes(self, column: int, levels: int) -> Array:
        """Of a category."""
        low = self.dense[:, column].astype(np.int64)
        return low + 256 * self.dense[:, column + 1].astype(np.int64) if levels > 256 else low


@inlined
def code_at(dense: Array, row: int, column: int, starts: Array) -> int:
    """A cell's place among the codes of all the columns. Column c has those from `starts[c]` on, if any."""
    code = np.int64(dense[row, column])
    if starts[column + 1] - starts[column] > NUMBER_CODES:
        code += np.int64(dense[row, column + 1]) << 8
    return starts[column] + min(code, starts[column + 1] - starts[column] - 1)


@lean
def find_entry(entries: Array, first: int, stop: int, feature: int) -> int:
    """Where a row's entries have the sparse feature, or -1."""
    count, least = stop - first, feature << 8
    while count > 1:
        half = count >> 1
        first += half * (entries[np.uint64(first + half - 1)] < least)
        count -= half
    return first if count and entries[np.uint64(first)] >> 8 == feature else -1


@lean
def sparse_bin(indptr: Array, entries: Array, row: int, feature: int) -> int:
    at = find_entry(entries, indptr[row], indptr[row + 1], feature)
    return np.int64(entries[at] & 255) if at >= 0 else ZERO  # type: ignore[return-value]
