"""The terms of columns with many values in a cell: lists, maps, sentences and vectors.

Saved models depend on their features' ids: never change them.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.arrow import batches
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import cells, words
from fregata_py.columns.terms import (
    GAP,
    ITEM,
    MAP,
    MISSING,
    PAIR,
    POSITION,
    PROSE,
    VECTOR,
    WORD,
    InputColumn,
    LevelNamer,
    Namer,
    Term,
    indexed_levels,
    named,
    only_id,
    salted,
)
from fregata_py.core.hashing import NO_VALUES, gathered, hashed, mixed, read_only
from fregata_py.core.rows import Array, Csr, offsets
from fregata_py.core.vocabulary import Vocabulary

_NO_ITEM = np.int64(0x5851F42D4C957F2D)  # Any whole number can be an item, so this is one that nobody will use.
VECTOR_PARTS = "size", "indices", "values"
_AS_CODES = ", or if they are lists of codes, name the column in categoricalCols"


def prepared(column: InputColumn, parts: dict[str, pa.Array]) -> list[Term]:
    """`parts` has the column's `cells`, or a vector's `VECTOR_PARTS`."""
    if column.kind == VECTOR:
        return _vector(column, parts)
    if column.kind == PROSE:
        return _prose(column.name, parts["cells"])
    return _items(column, parts["cells"])


def _spelt(texts: pa.Array, at: Array) -> list[str]:
    return texts.take(at).cast(pa.string()).fill_null(MISSING).to_pylist()


def _null_rows(name: str, found: pa.Array) -> Term:
    return Term(GAP, only_id(name, int(_NO_ITEM) + 1), cells.gaps(found) * 1.0, named(f"{name}={MISSING}"))


def _keys(items: pa.Array, name: str, are_ids: bool) -> Array:
    """A whole number is its own key."""
    if not are_ids:
        return np.where(cells.gaps(items), _NO_ITEM, hashed(cells.texts(items, name)))
    with cells.expecting(name, "whole numbers", items):
        return items.cast(pa.int64()).fill_null(int(_NO_ITEM)).to_numpy()


def _items(column: InputColumn, found: pa.Array) -> list[Term]:
    """A repeated item has the sum of its values."""
    name, is_map = column.name, column.kind == MAP
    with cells.expecting(name, "maps" if is_map else "lists", found):
        if pa.types.is_null(found.type):
            return [_null_rows(name, found)]
        if pa.types.is_map(found.type) != is_map or not hasattr(found, "offsets"):
            raise TypeError
    ends = found.offsets.to_numpy().astype(np.int64)
    lengths = np.diff(ends) * ~cells.gaps(found)
    indptr = offsets(lengths)
    items = found.values.take(np.repeat(ends[:-1] - indptr[:-1], lengths) + np.arange(indptr[-1]))
    keys, values, spell = _pairs(column, *items.flatten()) if is_map else _tokens(column, items)
    items = _summed(WORD if column.as_words else ITEM, salted(keys, name), values, indptr, spell)
    return [items, _null_rows(name, found)]


def _summed(role: int, ids: Array, values: Array, indptr: Array, spell: Namer) -> Term:
    """From lists that may repeat an id. `spell` names the items at some places in them."""
    rows = gathered(indptr[:-1], np.diff(indptr), read_only(ids), indptr[:-1], read_only(values))

    def names(at: Array) -> list[str]:
        wanted = Vocabulary(rows.indices[at])
        places = np.empty(len(wanted) + 1, np.int64)
        places[wanted.find(ids)] = np.arange(len(ids))
        return spell(places[wanted.find(rows.indices[at])])

    return Term(role, rows.indices, rows.values if role == ITEM else 1 + np.log(rows.values), names, rows.indptr)


def _prose(name: str, found: pa.Array) -> list[Term]:
    indptr, spelt = words.split(cells.texts(found, name))
    keys = hashed(spelt)
    pair_indptr, firsts = words.pairs(indptr)
    pair_keys = mixed(keys[firsts].view(np.uint64)).view(np.int64) + keys[firsts + 1]

    def spell_pairs(at: Array) -> list[str]:
        space = pa.scalar(" ", spelt.type)
        joined = pc.binary_join_element_wise(spelt.take(firsts[at]), spelt.take(firsts[at] + 1), space)
        return LevelNamer(name, joined)(np.arange(len(at)))

    return [
        _summed(WORD, salted(keys, name), NO_VALUES, indptr, LevelNamer(name, spelt)),
        _summed(PAIR, salted(pair_keys, f"{name}\0pair"), NO_VALUES, pair_indptr, spell_pairs),
        _null_rows(name, found),
    ]


def _tokens(column: InputColumn, items: pa.Array) -> tuple[Array, Array, Namer]:
    items = items if column.has_ids else cells.texts(items, column.name, column.collation)
    keys = _keys(items, column.name, column.has_ids)
    return keys, np.ones(len(items)), LevelNamer(column.name, items)


def _pairs(column: InputColumn, items: pa.Array, given: pa.Array) -> tuple[Array, Array, Namer]:
    """A map's entries. A number is its key's value. Text, or a gap, makes a level of its key."""
    name, is_level, values = column.name, np.ones(len(items), bool), np.ones(len(items))
    if column.collation:
        items = items if column.has_ids else cells.texts(items, name, column.collation)
        given = cells.texts(given, name, column.collation) if column.is_level else given
    if not column.is_level:
        values = cells.numbers(given, name)
        is_level, values, given = np.isnan(values), np.nan_to_num(values, nan=1.0), pa.nulls(len(items), pa.string())
    keys = _keys(items, name, column.has_ids)
    if is_level.any():
        keys = np.where(is_level, mixed(keys.view(np.uint64)).view(np.int64) + _keys(given, name, False), keys)

    def spell(at: Array) -> list[str]:
        found = zip(_spelt(items, at), _spelt(given, at), is_level[at], strict=True)
        return [f"{name}[{key}]" + f"={level}" * bool(has_level) for key, level, has_level in found]

    return keys, values, spell


def _vector(column: InputColumn, parts: dict[str, pa.Array]) -> list[Term]:
    """A NaN is a gap in its position, and a null vector a gap in them all."""
    name, present = column.name, ~cells.gaps(parts["values"])
    layout = RowLayout(ColumnNames(name), column.width or 1 << 31, not column.width, True, otherwise=_AS_CODES)
    batch, rows = pa.RecordBatch.from_pydict(parts), Csr(np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0))
    if present.any():
        rows = batches.read_rows(batch if present.all() else batch.filter(pa.array(present)), layout)
    rows = Csr(rows.indptr[offsets(present)], rows.indices, rows.values)

    def label(position: int) -> str:
        return column.labels.get(position, f"{name}[{position}]")

    categories = []
    if column.levels:
        places, owners = sorted(column.levels), np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
        taken, indices = np.isin(rows.indices, places), np.tile(np.where(present, 0, np.nan), (len(places), 1))
        indices[np.searchsorted(places, rows.indices[taken]), owners[taken]] = rows.values[taken]
        for position, found in zip(places, indices, strict=True):
            categories.append(indexed_levels(f"{name}\0{position}", label(position), found, column.levels[position]))
        rows = rows.where(~taken)
    missing = np.isnan(rows.values)

    def names(at: Array) -> list[str]:
        found = zip(rows.indices[at].tolist(), missing[at].tolist(), strict=True)
        return [label(position) + f"={MISSING}" * gap for position, gap in found]

    ids, values = salted(np.where(missing, ~rows.indices, rows.indices), name), np.where(missing, 1, rows.values)
    positions = Term(POSITION, ids, values, names, rows.indptr, 2 * rows.indices + missing)
    return [positions, *categories, _null_rows(name, parts["values"])]
