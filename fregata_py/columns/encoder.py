"""The one encoder: a table's raw columns to rows of numbered features. It is fitted once, and saved with the model."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py.columns.design import Design, PreparedTable
from fregata_py.columns.terms import GAP, PAIR, TIMES, VALUE, WORD
from fregata_py.core import table_rows
from fregata_py.core.rows import Array, Arrays, Csr, Matrix, offsets, side_by_side
from fregata_py.core.table_rows import TableRows
from fregata_py.core.vocabulary import Vocabulary

_STORED = {"ids": np.int64, "positions": np.int64, "scales": np.float64, "owners": np.int64, "means": np.float64}
_PREFIX = "encoder."


@dataclass(frozen=True, eq=False)
class Encoder:
    design: Design
    ids: Array
    """Those that training met. Any other counts for nothing."""
    positions: Array
    """For each id. Only ids that are never in one row share a position."""
    scales: Array
    """For each id, a factor on its value."""
    owners: Array
    """For each position, its input in the design."""
    means: Array
    """For each position, over the training rows."""
    names: pa.Array
    """For each position."""
    id_names: pa.Array | None = None
    """For each id, where some share a position, as a forest's levels do. Formats before 5 have none."""

    @property
    def width(self) -> int:
        return len(self.owners)

    def for_workers(self) -> Encoder:
        return replace(self, names=pa.array([], pa.large_string()), id_names=None)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _index(self) -> Vocabulary:
        return Vocabulary(self.ids)

    @cached_property
    def _places(self) -> Array:
        """The positions, and last a -1, for the ids that training did not meet."""
        return np.append(self.positions, -1).astype(np.int32)

    @cached_property
    def _scales(self) -> Array | None:
        """None if all are 1."""
        return None if (self.scales == 1).all() else self.scales

    def find(self, ids: Array) -> Array:
        """Each id's place among its own, or -1."""
        return self._index.find(ids).astype(np.int64)

    def with_time_zone(self, zone: str) -> Encoder:
        columns = [replace(each, stated_zone=zone) if each.kind in TIMES else each for each in self.design.columns]
        return replace(self, design=replace(self.design, columns=columns))

    def rows(self, batch: pa.RecordBatch) -> Csr:
        return self.encoded(self.design.prepared(batch))

    def encoded(self, table: PreparedTable) -> Csr:
        numbers: dict[int, Array] = {}
        levels: list[_Levels] = []
        lists: list[Csr] = []
        texts: dict[int, list[Csr]] = {}
        for owner, term in self.design.terms(table) if len(self.ids) else ():
            if term.role == GAP and not term.values.any():
                continue
            slots = self._index.find(term.ids)
            positions = self._places.take(slots)
            values = term.values if self._scales is None else term.values * self._scales.take(slots)
            if term.indptr is not None:
                known = Csr(term.indptr, positions, values).where((values != 0) & (positions >= 0))
                (texts.setdefault(owner, []) if term.role in (WORD, PAIR) else lists).append(known)
            elif term.role != VALUE:
                levels.append(_Levels(np.where(values != 0, positions, np.int32(-1)), values, term.codes, term.shares))
            elif slots[0] >= 0:
                numbers[positions[0]] = values
        lists += (part for parts in texts.values() for part in _of_unit_length(parts))
        matrix = table_rows.of_columns(list(numbers.values()), table.length)
        if len(numbers) == self.width and list(numbers) == sorted(numbers) and matrix.size and matrix.all():
            return Matrix(matrix)
        sparse = side_by_side([_one_each(levels, table.length), *lists])
        sparse = replace(sparse, indices=sparse.indices.astype(np.int32, copy=False))
        return TableRows(matrix, np.array(list(numbers), np.int64), sparse)

    def extended(self, other: Encoder) -> Encoder:
        """With the features of another that this lacks, after its own. Each of their ids must have its own position."""
        new = np.flatnonzero(self._index.find(other.ids) < 0)
        at = other.positions[new]
        return Encoder(
            self.design,
            np.append(self.ids, other.ids[new]),
            np.append(self.positions, self.width + np.arange(len(new))),
            np.append(self.scales, other.scales[new]),
            np.append(self.owners, other.owners[at]),
            np.append(self.means, np.zeros(len(new))),
            pa.concat_arrays([self.names, other.names.take(at)]),
        )

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {name: getattr(self, name) for name in _STORED} | _as_arrays(self.names, "name")
        if self.id_names is not None:
            arrays |= _as_arrays(self.id_names, "id_name")
        return self.design.to_json(), {_PREFIX + name: array for name, array in arrays.items()}

    @staticmethod
    def taken_from(facts: dict[str, Any], arrays: Arrays) -> Encoder:
        """The reverse of `stored`. It removes its own from the arrays, and checks whatever a kernel will rely on."""
        ids, positions, scales, owners, means = found = [arrays.pop(_PREFIX + name) for name in _STORED]
        names = _taken_texts(arrays, "name")
        id_names = _taken_texts(arrays, "id_name") if f"{_PREFIX}id_name_ends" in arrays else None
        design = Design.from_json(facts)
        if not (
            [each.dtype for each in found] == list(_STORED.values())
            and ids.shape == positions.shape == scales.shape == (len(np.unique(ids)),)
            and owners.shape == means.shape == (len(names),)
            and (id_names is None or len(id_names) == len(ids))
            and ((positions >= 0) & (positions < len(owners))).all()
            and ((owners >= 0) & (owners < len(design.inputs))).all()
            and np.isfinite(np.append(scales, means)).all()
        ):
            raise ValueError("the encoder's arrays do not fit together")
        return Encoder(design, ids, positions, scales, owners, means, names, id_names)


def _as_arrays(texts: pa.Array, stem: str) -> Arrays:
    """Their UTF-8 bytes end to end, and where each one starts and ends."""
    encoded = [text.encode() for text in texts.to_pylist()]
    return {
        f"{stem}_ends": offsets(np.array(list(map(len, encoded)))),
        f"{stem}_bytes": np.frombuffer(b"".join(encoded), np.uint8),
    }


def _taken_texts(arrays: Arrays, stem: str) -> pa.Array:
    """The reverse of `_as_arrays`. It removes its own from the arrays."""
    ends = np.ascontiguousarray(arrays.pop(f"{_PREFIX}{stem}_ends"))
    text = np.ascontiguousarray(arrays.pop(f"{_PREFIX}{stem}_bytes"))
    if ends.dtype != np.int64 or text.dtype != np.uint8 or not ends.size:
        raise ValueError("the encoder's names are not text")
    texts = pa.LargeStringArray.from_buffers(ends.size - 1, pa.py_buffer(ends), pa.py_buffer(text))
    texts.validate(full=True)  # Arrow's error is a ValueError.
    return texts


class _Levels(NamedTuple):
    """A term that has at most one entry in a row. The arrays are as in `Term`, with the position -1 for no entry."""

    positions: Array
    values: Array
    codes: Array | None
    shares: Array | None

    @property
    def are_flags(self) -> bool:
        return self.shares is None and bool(((self.values == 1) | (self.positions < 0)).all())

    @property
    def by_row(self) -> Array:
        """The values. A knot's is 1, so its rows have their shares."""
        if self.shares is not None:
            return self.shares
        return self.values if self.codes is None else self.values.take(self.codes)


def _of_unit_length(parts: list[Csr]) -> list[Csr]:
    """A text's words and its pairs, together."""
    owners = [np.repeat(np.arange(len(part)), np.diff(part.indptr)) for part in parts]
    pairs = list(zip(parts, owners, strict=True))
    lengths = np.sqrt(sum(np.bincount(own, np.square(part.values), len(part)) for part, own in pairs))
    return [replace(part, values=part.values / lengths[own]) for part, own in pairs]


def _one_each(levels: list[_Levels], rows: int) -> Csr:
    positions = np.empty((len(levels), rows), np.int32)
    for own, each in zip(positions, levels, strict=True):
        if each.codes is None:
            own[:] = each.positions
        else:
            each.positions.take(each.codes, out=own, mode="clip")  # With `out`, the usual mode makes a copy.
    values = {at: each.by_row for at, each in enumerate(levels) if not each.are_flags}
    return table_rows.of_levels(positions, values)
