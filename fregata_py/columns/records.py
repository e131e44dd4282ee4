"""A pandas frame, an Arrow table or dicts, as the batch that Spark would send for the same rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from fregata_py.arrow import python_rows
from fregata_py.columns.cells import check_digits
from fregata_py.columns.design import Design
from fregata_py.columns.terms import CODE, INSTANT, MAP, NUMBER, TIMES, TOKEN_LIST, VECTOR, InputColumn
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array


def matched(wanted: Sequence[str], given: Sequence[Any], otherwise: str = "") -> list[Any]:
    """The given name of each wanted column: the same or, as in Spark, the same but for its case."""
    counts, folded = Counter(given), Counter(str(name).lower() for name in given)
    by_folded, alike = {str(name).lower(): name for name in given}, Counter(map(str.lower, set(wanted)))
    for name in wanted:
        if counts[name] != 1 and (folded[name.lower()], alike[name.lower()]) != (1, 1):
            raise InputError(
                f"The model was trained on a feature named {name!r}, but the rows have {counts[name] or 'no'} such "
                f"columns. Give them the columns {list(wanted)!s:.150}{otherwise}."
            )
    return [name if counts[name] else by_folded[name.lower()] for name in wanted]


def columns_of(rows: Any, names: Sequence[str]) -> list[Any]:
    """From a frame, a record or a list of records. A record is a dict, a Spark `Row` or a row of a frame."""
    if is_frame(rows):
        return _frame_columns(rows, names)
    records = [_record(each) for each in (rows if isinstance(rows, list | np.ndarray) else [rows])]
    found = [
        [record[name] for name in names] if record.keys() >= {*names} else _record_cells(record, names)
        for record in records
    ]
    return [[record[at] for record in found] for at in range(len(names))]


def is_frame(rows: Any) -> bool:
    """Whether it is pandas's or Arrow's."""
    return hasattr(rows, "column_names") or (hasattr(rows, "columns") and hasattr(rows, "iloc"))


def frame_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", frame.columns))


def _split(names: Sequence[str], given: Sequence[Any]) -> list[tuple[Any, str]]:
    """For each name: the given column that has it, and what is left of a name such as `a.b` that goes into a struct."""
    known = {str(each).lower() for each in given}
    heads = []
    for name in names:
        ends = [len(name), *(at for at in range(len(name) - 1, 0, -1) if name[at] == ".")]
        heads.append(next((name[:end] for end in ends if name[:end].lower() in known), name))
    found = zip(names, heads, matched(heads, given), strict=True)
    return [(column, name[len(head) + 1 :]) for name, head, column in found]


def _frame_columns(frame: Any, names: Sequence[str]) -> list[Any]:
    found = []
    for name, (column, rest) in zip(names, _split(names, frame_names(frame)), strict=True):
        cells = frame[column]
        if rest and isinstance(cells, pa.Array | pa.ChunkedArray) and pa.types.is_struct(cells.type):
            (cells,) = _frame_columns(pa.table({column: cells}).flatten(), [name])
        elif rest:
            cells = [_field(cell, name, rest) for cell in (cells.to_pylist() if hasattr(cells, "type") else cells)]
        elif hasattr(cells, "cat") and cells.cat.categories.dtype.name.startswith("interval"):  # As from `pandas.cut`.
            cells = cells.cat.rename_categories(str)
        found.append(cells)
    return found


def _record_cells(record: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    places = zip(names, _split(names, [*record]), strict=True)
    return [_field(record[column], name, rest) if rest else record[column] for name, (column, rest) in places]


def _field(cell: Any, name: str, rest: str) -> Any:
    """Of a struct, or of each in a list. JSON leaves out a field that is null, so one that is absent is a gap."""
    if is_gap(cell):
        return None
    if not hasattr(cell, "asDict") and isinstance(cell, list | np.ndarray):
        return [_field(each, name, rest) for each in cell]
    if not (hasattr(cell, "asDict") or isinstance(cell, Mapping)):
        raise InputError(f"The model was trained on the field {name!r}, but a row has {cell!r:.60} for its struct.")
    record = _record(cell)
    if not any(f"{rest}.".lower().startswith(f"{key}.".lower()) for key in record):
        return None
    ((column, left),) = _split([rest], [*record])
    return _field(record[column], name, left) if left else record[column]


def _record(row: Any) -> Mapping[str, Any]:
    record = row.asDict() if hasattr(row, "asDict") else row.to_dict() if hasattr(row, "iloc") else row
    if not isinstance(record, Mapping):
        raise InputError(f"The model takes named columns. Give a pandas DataFrame or dicts, not {row!r:.80}.")
    return record


def as_batch(design: Design, rows: Any) -> pa.RecordBatch:
    arrays: dict[str, pa.Array] = {}
    found = columns_of(rows, [column.name for column in design.columns])
    for at, (column, cells) in enumerate(zip(design.columns, found, strict=True)):
        try:
            parts = _vectors(cells) if column.kind == VECTOR else {"cells": _cells(column, cells)}
        except InputError:
            raise
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"Column {column.name!r} has a value that is not of its kind in training ({error!s:.120}). Convert it."
            ) from None
        arrays |= {f"{part}{at}": array for part, array in parts.items()}
    return pa.RecordBatch.from_pydict(arrays)


def is_gap(cell: Any) -> bool:
    import pandas as pd

    return pd.isna(cell) is True or pd.isna(cell) is np.True_


def _each(convert: Callable[[Any], Any], cells: Any) -> list[Any]:
    return [None if is_gap(cell) else convert(cell) for cell in cells]


def _cells(column: InputColumn, cells: Any) -> pa.Array:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        array = cells
    elif column.kind == MAP:
        keys, values = pa.int64() if column.has_ids else pa.string(), pa.string() if column.is_level else pa.float64()
        array = pa.array(_each(lambda cell: _pairs(column, cell), cells), pa.map_(keys, values))
    elif column.kind == TOKEN_LIST:
        items = pa.int64() if column.has_ids else pa.string()
        lists = _each(_items, cells)
        if column.has_ids:
            check_digits(_floats(filter(None, lists)), column.name)
        array = pa.array(lists, pa.list_(items), from_pandas=True)
    elif column.kind in _SPELLINGS and getattr(cells, "dtype", object) == object:  # noqa: E721
        if column.kind == CODE:
            check_digits(_floats([cells]), column.name)
        array = pa.array(_each(_SPELLINGS[column.kind], cells), from_pandas=True)
    else:
        array = pa.array(cells, from_pandas=True)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _time(cell: Any) -> Any:
    """As text, where each cell keeps its own offset. Arrow would give them all the first one's."""
    return cell.isoformat() if isinstance(cell, date) else str(cell) if isinstance(cell, np.datetime64) else cell


def _instant(cell: Any) -> Any:
    """Python's own datetime with no zone is in this machine's, to Python and to Spark's rows alike."""
    return _time(cell.astimezone() if type(cell) is datetime and cell.tzinfo is None else cell)


def _floats(groups: Iterable[Iterable[Any]]) -> Array:
    return np.array([each for group in groups for each in group if isinstance(each, float)])


_SPELLINGS: dict[str, Callable[[Any], Any]] = dict.fromkeys(TIMES, _time)
_SPELLINGS |= {NUMBER: float, CODE: str, INSTANT: _instant}


def _items(cell: Any) -> list[Any]:
    if isinstance(cell, str | Mapping):
        raise TypeError(f"{cell!r:.40} is not a list")
    return list(cell)


def _pairs(column: InputColumn, cell: Any) -> list[tuple[Any, Any]]:
    """JSON's keys are always text."""
    key, value = int if column.has_ids else lambda same: same, (lambda same: same) if column.is_level else float
    return [(key(name), None if is_gap(given) else value(given)) for name, given in dict(cell).items()]


def _vector(cell: Any) -> python_rows.PythonVector:
    """Outside Spark, its Parquet and JSON have a vector as a record, whose type is 0 if it is sparse."""
    if not (isinstance(cell, Mapping) and cell.keys() >= {"type", "values"}):
        return python_rows.vector(cell)
    dense = python_rows.vector(cell["values"])
    if cell["type"]:
        return dense
    return dense._replace(width=int(cell.get("size", "")), indices=np.array(cell.get("indices"), np.int32))


def _vectors(cells: Any) -> dict[str, pa.Array]:
    cells = cells.to_pylist() if isinstance(cells, pa.Array | pa.ChunkedArray) else cells
    vectors, blank = _each(_vector, cells), python_rows.vector([])
    batch = python_rows.vector_batch([each or blank for each in vectors] or [blank])[: len(vectors)]
    at = pa.array([None if each is None else at for at, each in enumerate(vectors)], pa.int64())
    return {name: batch[name].take(at) if name == "values" else batch[name] for name in batch.schema.names}
