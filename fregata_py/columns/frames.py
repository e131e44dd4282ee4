"""A pandas frame or an Arrow table as training rows: what kind each column is, and its fitted encoder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fregata_py.arrow import batches
from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import cells, choice, declared, misreadings, records
from fregata_py.columns.choice import ChosenFeatures, Style
from fregata_py.columns.design import Design
from fregata_py.columns.levels import TableCounter
from fregata_py.columns.terms import (
    BOOLEAN,
    CLOCK,
    CODE,
    DATE,
    INSTANT,
    MAP,
    NUMBER,
    TEXT,
    TOKEN_LIST,
    VECTOR,
    InputColumn,
)
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Csr

_PEEK_ROWS = 16
_PIECE_VALUES = 1 << 20


def is_plain(frame: Any) -> bool:
    """Whether it holds only numbers, with no gap, as a matrix does."""
    if not hasattr(frame, "iloc"):
        return all(cells.is_number(each.type) and not cells.gaps(each).any() for each in frame.columns)
    return all(kind.kind in "biuf" for kind in frame.dtypes) and not frame.isna().to_numpy().any()


def fitted(frame: Any, names: ColumnNames, style: Style, weights: Array) -> tuple[ChosenFeatures, Csr]:
    """The encoder, and the frame's rows under it."""
    design = _design_of(frame, names)
    counter, tables, start = TableCounter(design), [], 0
    for piece in pieces(design, frame):
        tables.append(table := design.prepared(piece))
        counter.add(table, design.terms(table), weights[start : start + len(piece)])
        start += len(piece)
    counts = counter.counts()
    misreadings.check_table(design, counts, names.categorical)
    chosen = choice.chosen(design, counts, style, int(np.count_nonzero(weights)), weights.sum())
    return chosen, Csr.concat(list(map(chosen.encoder.encoded, tables)))


def pieces(design: Design, rows: Any) -> list[pa.RecordBatch]:
    """Of a frame or of records, in batches of bounded size."""
    whole = records.as_batch(design, rows)
    if len(whole) == 1:
        return [whole]
    return [piece for batch in batches.sliced([whole]) for piece in design.pieces(batch, _PIECE_VALUES)]


def _design_of(frame: Any, names: ColumnNames) -> Design:
    names = declared.with_fields(names, lambda name: _fields_of(frame, name))
    names = _without_empty_columns(frame, names)
    used, inputs = declared.numbered(names.columns, names.crosses, names.categorical)
    by_type = [_described(name, own, names) for name, own in zip(used, records.columns_of(frame, used), strict=True)]
    return declared.design_of(names, by_type, inputs, records.frame_names(frame))


def _without_empty_columns(frame: Any, names: ColumnNames) -> ColumnNames:
    """A column of gaps alone has nothing to teach, and in pandas no type by which later rows could be read."""
    found = zip(names.columns, records.columns_of(frame, names.columns), strict=True)
    empty = {
        name for name, given in found if not isinstance(given, pa.ChunkedArray) and all(map(records.is_gap, given))
    }
    if len(empty) == len(names.columns):
        return names
    lists = {
        param: [name for name in getattr(names, param) if name not in empty]
        for param in ("columns", "categorical", "curves", "texts")
    }
    crosses = [each for each in names.crosses if empty.isdisjoint(each)]
    monotone = {name: sign for name, sign in names.monotone.items() if name not in empty}
    return replace(names, crosses=crosses, monotone=monotone, **lists)  # type: ignore[arg-type]


def _fields_of(frame: Any, name: str) -> list[str]:
    """In pandas, dicts are structs if they all have the same keys, and otherwise maps."""
    (given,) = records.columns_of(frame, [name])
    if isinstance(given, pa.ChunkedArray | pa.Array):
        keys = [field.name for field in given.type] if pa.types.is_struct(given.type) else []
    else:
        shapes = {frozenset(each) for each in _dicts(given)}
        keys = list(_dicts(given)[0]) if len(shapes) == 1 else []
    if not keys or not all(isinstance(key, str) for key in keys):
        return [name]
    return [field for key in keys for field in _fields_of(frame, f"{name}.{key}")]


def _dicts(given: Any) -> list[Mapping[Any, Any]]:
    if getattr(given, "dtype", object) != object:  # noqa: E721
        return []
    first = next((each for each in given if not records.is_gap(each)), None)
    return [each for each in given if isinstance(each, Mapping)] if isinstance(first, Mapping) else []


def _arrow_type(given: Any) -> pa.DataType:
    if isinstance(given, pa.ChunkedArray | pa.Array):
        return given.type
    if dicts := _dicts(given):
        keys = pa.array([key for each in dicts for key in each])
        values = pa.array([value for each in dicts for value in each.values()], from_pandas=True)
        return pa.map_(keys.type if len(keys) else pa.string(), values.type)
    return pa.array(given, from_pandas=True).type


def _described(name: str, given: Any, names: ColumnNames) -> InputColumn:
    try:
        kind = _arrow_type(given)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"Column {name!r} holds values of several kinds ({error!s:.120}). Convert it.") from None
    is_categorical = name in names.categorical or pa.types.is_dictionary(kind)
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if cells.is_number(kind) or (pa.types.is_null(kind) and (name in names.curves or name in names.monotone)):
        return InputColumn(name, CODE if is_categorical else NUMBER)
    if cells.is_text(kind) or pa.types.is_null(kind):
        return InputColumn(name, TEXT)
    if pa.types.is_boolean(kind):
        return InputColumn(name, BOOLEAN, is_categorical)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        time = DATE if pa.types.is_date(kind) else INSTANT if kind.tz else CLOCK
        return InputColumn(name, time, is_categorical)
    if pa.types.is_map(kind) and (cells.is_text(kind.key_type) or pa.types.is_integer(kind.key_type)):
        return InputColumn(name, MAP, cells.is_text(kind.item_type), has_ids=pa.types.is_integer(kind.key_type))
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if is_list and (column := _described_list(name, given, kind.value_type, is_categorical or name in names.texts)):
        return column
    raise InputError(
        f"Column {name!r} holds {kind!s:.80}, which cannot be a feature. Convert it to numbers, booleans, strings, "
        "dates, times, lists or dicts, or leave it out."
    )


def _described_list(name: str, given: Any, item: pa.DataType, are_codes: bool) -> InputColumn | None:
    if cells.is_text(item) or pa.types.is_null(item):
        return InputColumn(name, TOKEN_LIST)
    lists = given if isinstance(given, pa.ChunkedArray | pa.Array) else pa.array(given, from_pandas=True)
    first = lists.drop_null()[:_PEEK_ROWS].to_pylist()
    if pa.types.is_integer(item) and (are_codes or item == pa.int64()):
        if not are_codes and misreadings.may_be_values(first):
            raise misreadings.values_or_ids(name, first[0], "name it in categoricalCols")
        return InputColumn(name, TOKEN_LIST, has_ids=True)
    return InputColumn(name, VECTOR, width=len(first[0]) if first else 0) if cells.is_number(item) else None
