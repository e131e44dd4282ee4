"""Which columns give features, alone and crossed. Saved models depend on the ids that it gives: never change them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.arrow import batches
from fregata_py.arrow.vectors import sparse_vectors
from fregata_py.columns import cells, lists, packing, terms
from fregata_py.columns.knots import Knots
from fregata_py.columns.terms import ITEM, LEVEL, InputColumn, Term
from fregata_py.columns.times import CALENDAR_PARTS
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import gathered, read_only
from fregata_py.core.rows import Array, Csr, offsets, side_by_side

MAX_FEATURES = 1 << 14
"""That crosses give one row."""
CROSS_MARK = " & "
_BYTES_A_WORD = 6


class PreparedTable(NamedTuple):
    """Some rows of a table, as far as they can be encoded before the encoder is fitted."""

    length: int
    columns: list[terms.Prepared]


@dataclass(frozen=True)
class Design:
    """In a batch, column i is `cells{i}`, or for vectors each of `VECTOR_PARTS` followed by i.

    A batch that is to be scored may instead have its numbers and its texts as `packing.py` describes.
    """

    columns: list[InputColumn]
    inputs: list[tuple[int, ...]]
    """Each is one column, for its own features, or several, for a cross."""

    @property
    def input_names(self) -> list[str]:
        return [CROSS_MARK.join(self.columns[at].name for at in each) for each in self.inputs]

    @property
    def is_flat(self) -> bool:
        """Whether it has no lists and no crosses, so that a column gives a row only a few values."""
        has_lists = any(each.kind in terms.LISTS for each in self.columns)
        return not has_lists and all(len(each) == 1 for each in self.inputs)

    def curves_of(self, number: int) -> dict[int, Knots]:
        """For each curve in an input: its column's number, and its knots there."""
        used = self.inputs[number]
        curves = {at: self.columns[at].knots for at in used if self.columns[at].is_curve}
        return curves if len(used) == 1 else {at: knots.for_cross(len(curves)) for at, knots in curves.items()}

    def pieces(self, batch: pa.RecordBatch, most: int) -> Iterator[pa.RecordBatch]:
        """Runs of rows whose crosses and sentences give about `most` values."""

        def lengths(at: int) -> Any:
            column = self.columns[at]
            if column.kind not in terms.LISTS:
                return 2.0 if column.is_curve else 1.0
            given = batch[f"values{at}" if column.kind == terms.VECTOR else f"cells{at}"]
            if cells.is_text(given.type):
                return 1 + pc.binary_length(given).fill_null(0).to_numpy() / _BYTES_A_WORD
            return np.diff(given.offsets.to_numpy()).clip(1.0) if hasattr(given, "offsets") else 1.0

        costly = (each for each in self.inputs if len(each) > 1 or self.columns[each[0]].kind == terms.PROSE)
        sizes: Array = sum((math.prod(map(lengths, each)) for each in costly), np.zeros(len(batch)))
        starts = np.flatnonzero(np.diff(np.cumsum(sizes) // most, prepend=-1)).tolist()
        return (batch[start:stop] for start, stop in pairwise([*starts, len(batch)]))

    def prepared(self, batch: pa.RecordBatch) -> PreparedTable:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays |= {f"cells{at}": own for at, own in packing.unpacked(self.columns, arrays).items()}
        found: list[terms.Prepared] = []
        for at, column in enumerate(self.columns):
            parts = {part: arrays[f"{part}{at}"] for part in ("cells", *lists.VECTOR_PARTS) if f"{part}{at}" in arrays}
            if column.kind in terms.LISTS:
                found.append(lists.prepared(column, parts))
            else:
                found.append(terms.prepared(column, parts["cells"]))
        return PreparedTable(len(batch), found)

    def terms(self, table: PreparedTable) -> Iterator[tuple[int, Term]]:
        """Each with its input's number. A frame's batches all have the same terms. They may have `codes`."""

        def found(at: int, crossed: bool) -> list[Term]:
            return terms.terms_of(self.columns[at], table.columns[at], crossed)

        factor = cache(lambda at: _as_one([each.spread() for each in found(at, True)]))
        room = np.full(table.length, float(MAX_FEATURES))
        for number, used in enumerate(self.inputs):
            if len(used) == 1:
                yield from ((number, _finished(term)) for term in found(used[0], False))
                continue
            factors = [factor(at) for at in used if not self.columns[at].is_curve]
            curves = len(used) - len(factors)
            room -= 2**curves * np.prod([np.diff(each.rows().indptr) * 1.0 for each in factors], axis=0)
            if room.min(initial=0) < 0:
                raise InputError(
                    f"Crosses would give a row {MAX_FEATURES - room.min():,.0f} features, and the limit is "
                    f"{MAX_FEATURES:,}. List fewer crosses."
                )
            levels = _finished(_crossed(factors)) if factors else _one_level(table.length)
            yield number, self._with_curves(levels, number, table)

    def _with_curves(self, levels: Term, number: int, table: PreparedTable) -> Term:
        """A cross's levels, each with the knots of its curves. Before there are knots, the levels alone are counted."""
        if not any(self.columns[at].knot_places for at in self.inputs[number]):
            return levels
        factors = [levels]
        for at, knots in self.curves_of(number).items():
            sides = terms.curve_terms(self.columns[at].name, knots, np.asarray(table.columns[at]))
            factors.append(_as_one([side.spread() for side in sides]))
        return _finished(_crossed(factors))

    def knot_ids(self, number: int, level_ids: Array) -> Array:
        """Of an input that has curves: for each of its levels, every combination of its knots."""
        ids = level_ids
        for at, knots in self.curves_of(number).items():
            ids = np.add.outer(ids, terms.knot_term(self.columns[at].name, knots).ids).ravel()
        return terms.finished(ids)

    def knot_names(self, number: int, level_names: list[str]) -> list[str]:
        """In the order of `knot_ids`."""
        names = level_names
        for at, knots in self.curves_of(number).items():
            own_names = terms.knot_term(self.columns[at].name, knots).names(np.arange(len(knots.places)))
            names = [before + CROSS_MARK + name if before else name for before in names for name in own_names]
        return names

    def by_id(self, width: int | None, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """`FeatureCrosser`'s output: maps from ids to values, or with a `width`, hashed vectors."""
        rows = side_by_side([_present(term.spread())[0] for _, term in self.terms(self.prepared(batch))])
        if width is None:
            starts = rows.indptr[:-1]
            rows = gathered(starts, np.diff(rows.indptr), read_only(rows.indices), starts, read_only(rows.values))
            return {"outputCol": pa.MapArray.from_arrays(rows.indptr.astype(np.int32), rows.indices, rows.values)}
        from scipy import sparse

        matrix = sparse.csr_matrix((rows.values, rows.indices % width, rows.indptr), (len(rows), width))
        matrix.sum_duplicates()
        return {"outputCol": sparse_vectors(matrix.indptr, matrix.indices, matrix.data, width)}

    def find_names(
        self, wanted: Array, width: int | None, index: int, partition: Iterable[pa.RecordBatch]
    ) -> list[tuple[int, dict[int, tuple[int, str]]]]:
        """A mapper. For each of the `wanted` features of `by_id`, the count and name of the commonest that gave it."""
        found: dict[int, tuple[int, str]] = {}
        tables = map(self.prepared, batches.sliced(partition))
        for term in (each.spread() for table in tables for _, each in self.terms(table)):
            ids = term.rows().indices
            at = np.flatnonzero(np.isin(ids % width if width else ids, wanted) & (term.values != 0))
            distinct, firsts, counts = np.unique(ids[at], return_index=True, return_counts=True)
            for each, count, name in zip(distinct.tolist(), counts.tolist(), term.names(at[firsts]), strict=True):
                feature = each % width if width else each
                found[feature] = max(found.get(feature, (0, "")), (count, name))
        return [(0, found)]

    def to_json(self) -> dict[str, Any]:
        """A fill is text, since JSON has no NaN. Whatever has its default is left out."""
        usual = asdict(InputColumn("", ""))
        given = [{name: value for name, value in vars(each).items() if value != usual[name]} for each in self.columns]
        for each in given:
            each |= {name: repr(each[name]) for name in ["fill"] if name in each}
            each |= {name: list(each[name].items()) for name in ("labels", "levels") if name in each}
        return {"columns": given, "inputs": self.inputs}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Design:
        readers: dict[str, Any] = {
            "name": str, "kind": str, "is_level": bool, "has_ids": bool, "zone": str, "fill": float, "width": int,
            "stated_zone": str, "collation": str, "periods": lambda days: sorted(map(float, days)),
            "is_field": bool, "as_words": bool, "is_curve": bool, "direction": int,
            "knot_places": lambda places: list(map(float, places)),
            "knot_shares": lambda shares: list(map(float, shares)),
            "repeated": lambda parts: {part: list(map(int, parts[part])) for part in CALENDAR_PARTS},
            "labels": lambda pairs: {int(at): str(name) for at, name in pairs},
            "levels": lambda pairs: {int(at): list(map(str, names)) for at, names in pairs},
        }  # fmt: skip
        given = ({name: readers[name](value) for name, value in each.items()} for each in saved["columns"])
        columns = [replace(InputColumn("", ""), **each) for each in given]
        inputs = [tuple(map(int, each)) for each in saved["inputs"]]
        is_sound = all(each and min(each) >= 0 and max(each) < len(columns) for each in inputs)
        if not (inputs and is_sound and all(map(_is_sound, columns))):
            raise ValueError("the columns are not a table's")
        return Design(columns, inputs)


def _is_sound(column: InputColumn) -> bool:
    places, shares = column.knots
    has_knots = column.kind == terms.NUMBER and not column.levels and len(places) == len(shares) > 0
    are_ascending = np.isfinite(places).all() and (np.diff(places) > 0).all()
    return column.kind in terms.COLUMN_KINDS and has_knots == column.is_curve and bool(are_ascending)


def _finished(term: Term) -> Term:
    return replace(term, ids=terms.finished(term.ids))


def _one_level(rows: int) -> Term:
    """What a cross of curves alone has for its levels."""
    return Term(LEVEL, np.zeros(rows, np.int64), np.ones(rows), lambda at: [""] * len(at))


def _present(term: Term) -> tuple[Csr, Array]:
    """Its entries that are not 0, and their places in the term."""
    kept = term.values != 0
    return term.rows().where(kept), np.flatnonzero(kept)


def _as_one(parts: list[Term]) -> Term:
    """A column's terms as one group of features."""
    if len(parts) == 1 and parts[0].role == LEVEL:
        return parts[0]
    found, count = [_present(part) for part in parts], len(parts)
    rows = side_by_side([each for each, _ in found])

    def names(at: Array) -> list[str]:
        origins = side_by_side([replace(each, indices=places * count + n) for n, (each, places) in enumerate(found)])
        places, owners = np.divmod(origins.indices[at], count)
        result = np.empty(len(at), object)
        for number, part in enumerate(parts):
            result[owners == number] = part.names(places[owners == number])
        return result.tolist()

    return Term(ITEM, rows.indices, rows.values, names, rows.indptr)


def _crossed(factors: list[Term]) -> Term:
    """Each row's product. Ids are added before they are scrambled, so the order of the columns does not matter."""
    is_single = all(each.indptr is None for each in factors)
    indptr = factors[0].rows().indptr
    places = [np.arange(indptr[-1])]
    for other in (each.rows() for each in factors[1:]):
        if is_single:
            places.append(places[0])
            continue
        sizes, before = np.diff(other.indptr), indptr
        indptr = offsets(np.diff(before) * sizes)
        row = np.repeat(np.arange(len(other)), np.diff(indptr))
        left, right = np.divmod(np.arange(indptr[-1]) - indptr[row], sizes[row])
        places = [*(each[left + before[row]] for each in places), right + other.indptr[row]]
    pairs = list(zip(factors, places, strict=True))

    def names(at: Array) -> list[str]:
        return list(map(CROSS_MARK.join, zip(*(each.names(own[at]) for each, own in pairs), strict=True)))

    ids, values = np.sum([each.ids[at] for each, at in pairs], 0), np.prod([each.values[at] for each, at in pairs], 0)
    return Term(LEVEL, ids, values, names) if is_single else Term(ITEM, ids, values, names, indptr)
