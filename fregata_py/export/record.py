"""Encoding one record in microseconds. The encoder's batches cost a millisecond, however few their rows.

The formula is written out as one Python function. Its source holds only names that are made up here: the user's column
names and levels are values in its namespace.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from fregata_py.columns import cells
from fregata_py.columns.cells import DAY
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.terms import BOOLEAN, CODE, INSTANT, NUMBER, TEXT, InputColumn
from fregata_py.core.errors import InputError
from fregata_py.core.rows import LARGEST_VALUE, Array, Csr
from fregata_py.export import decoding
from fregata_py.export.language import LARGEST_EXACT, Infix, Value, microseconds_by_clock

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER_TYPES = int, float, np.integer, np.floating, Decimal
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{3}|\.\d{6})?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_MOST_RECORDS = 32  # For more, one batch is as quick.
_by_encoder: WeakKeyDictionary[Encoder, _RecordEncoder] = WeakKeyDictionary()


def rows_of(encoder: Encoder, given: Any) -> Csr | None:
    """Of a dict, a Spark `Row` or a short list of those. None for anything else, and wherever a cell is unusual."""
    records: list[Any] = given if type(given) is list else [given]
    if not 0 < len(records) <= _MOST_RECORDS:
        return None
    found = []
    for record in records:
        if type(record) is not dict and not hasattr(record, "asDict"):
            return None
        if (own := _by_encoder.get(encoder)) is None:
            own = _by_encoder[encoder] = _RecordEncoder(encoder)
        if (row := own.row(record.asDict() if hasattr(record, "asDict") else record)) is None:
            return None
        found.append(row)
    return found[0] if len(found) == 1 else Csr.concat(found)


class _Unusual(Exception):
    """A cell that only the encoder can read, or refuse."""


class _RecordEncoder:
    """For a dict whose cells have the usual types. It gives what `Encoder.rows` would, to rounding."""

    def __init__(self, encoder: Encoder) -> None:
        self._function = None
        try:
            parts = decoding.parts_of(encoder)
        except InputError:
            return
        language = _PythonLanguage(encoder.design.columns)
        slots = np.append(np.arange(len(encoder.ids)), -1)
        entries = [entry for part in parts for entry in part.entries(language, slots)]
        self._function = language.function([picked for picked, _ in entries], [value for _, value in entries])
        self._positions = np.append(encoder.positions, 0)
        self._scales = np.append(encoder.scales, 0.0)

    def row(self, record: Mapping[str, Any]) -> Csr | None:
        """None where the record or the model needs the encoder."""
        if self._function is None:
            return None
        try:
            found_slots, found_values = self._function(record)
        except (_Unusual, KeyError, ValueError, OverflowError):
            return None
        slots = np.array(found_slots, np.intp)
        values = self._scales.take(slots) * found_values
        (kept,) = values.nonzero()
        return Csr(np.array([0, len(kept)]), self._positions.take(slots.take(kept)), values.take(kept))


def _read_number(cell: Any) -> float | None:
    """None is a gap, here and in the other readers."""
    if type(cell) is not float:
        if cell is None:
            return None
        if type(cell) is not int and (not isinstance(cell, _NUMBER_TYPES) or isinstance(cell, np.timedelta64)):
            raise _Unusual
        cell = float(cell)
    if -LARGEST_VALUE <= cell <= LARGEST_VALUE:
        return cell  # type: ignore[no-any-return]
    if cell == cell:
        raise _Unusual
    return None


def _read_flag(cell: Any) -> float | None:
    if isinstance(cell, bool | np.bool_):
        return float(cell)
    number = _read_number(cell)
    if number not in (None, 0, 1):
        raise _Unusual
    return number


def _read_text(cell: Any) -> str | None:
    if type(cell) is str:
        if not cell.isascii():
            cell.encode()  # Half of a surrogate pair raises a ValueError.
        return cell
    if _read_number(cell) is not None:
        raise _Unusual
    return None


def _read_code(cell: Any) -> str | None:
    if type(cell) is int and abs(cell) <= LARGEST_VALUE:
        return str(cell)
    if isinstance(cell, Decimal):
        return cells.codes(pa.array([str(cell)]), "")[0].as_py()  # type: ignore[no-any-return]
    if isinstance(cell, bool):
        raise _Unusual
    number = _read_number(cell)
    if number is None:
        return None
    if abs(number) >= LARGEST_EXACT:
        raise _Unusual
    return str(int(number)) if number.is_integer() else cells.codes(pa.array([str(cell)]), "")[0].as_py()


def _time_reader(kind: str) -> Callable[[Any], tuple[int, int] | None]:
    def read(cell: Any) -> tuple[int, int] | None:
        """The day, and the microseconds after its midnight. A time whose zone is in question is unusual."""
        if cell is None:
            return None
        if type(cell) is str and _PLAIN_TIME.fullmatch(cell):
            moment = datetime.fromisoformat(cell.replace("Z", "+00:00"))
        elif type(cell) is date:
            moment = datetime(cell.year, cell.month, cell.day)
        elif type(cell) is datetime and kind == INSTANT:
            moment = cell.astimezone()  # As in Spark's rows, one with no zone is in this machine's.
        elif isinstance(cell, datetime) and cell == cell:  # pandas's NaT is a datetime too.
            moment = datetime.combine(cell.date(), cell.timetz())
        else:
            raise _Unusual
        if (moment.tzinfo is not None) != (kind == INSTANT):
            raise _Unusual
        since = moment - (_EPOCH.replace(tzinfo=timezone.utc) if kind == INSTANT else _EPOCH)
        return divmod(since // _MICROSECOND, DAY)

    return read


def _interpolated(value: float, places: list[float], heights: list[float]) -> float:
    upper = bisect_right(places, value)
    if upper == 0:
        return heights[0]
    if upper == len(places):
        return heights[-1]
    share = (value - places[upper - 1]) / (places[upper] - places[upper - 1])
    return heights[upper - 1] + share * (heights[upper] - heights[upper - 1])


def _month(day: int) -> int:
    return date.fromordinal(_EPOCH.toordinal() + day).month - 1


class _PythonSource(Infix):
    @classmethod
    def of(cls, value: Value) -> _PythonSource:
        return value if isinstance(value, _PythonSource) else _PythonSource(f"({float(value)!r})")


class _PythonLanguage:
    """The operations of `Language`, as the lines of a function of a record."""

    def __init__(self, columns: Sequence[InputColumn]) -> None:
        self._namespace: dict[str, Any] = {"nan": math.nan}
        self._variables: dict[str, _PythonSource] = {}
        """By the expression that each is set to, so that none is worked out twice."""
        self._constants: dict[int, str] = {}
        """By the object's identity."""
        readers = {NUMBER: _read_number, BOOLEAN: _read_flag, TEXT: _read_text, CODE: _read_code}
        self._cells = {}
        for column in columns:
            reader = readers.get(column.kind) or _time_reader(column.kind)
            cell = f"record[{self._constant(column.name)}]"
            self._cells[column.name] = self._call(reader, _PythonSource(cell))

    def function(self, slots: Sequence[Value], values: Sequence[Value]) -> Callable[[Any], Any]:
        lines = [f"{name} = {expression}" for expression, name in self._variables.items()]
        results = ("[" + ", ".join(str(_PythonSource.of(each)) for each in own) + "]" for own in (slots, values))
        exec("\n    ".join(["def encode(record):", *lines, f"return {', '.join(results)}"]), self._namespace)
        return self._namespace["encode"]  # type: ignore[no-any-return]

    def _constant(self, value: Any) -> str:
        name = self._constants.setdefault(id(value), f"constant{len(self._constants)}")
        self._namespace[name] = value
        return name

    def _variable(self, expression: str) -> _PythonSource:
        return self._variables.setdefault(expression, _PythonSource(f"value{len(self._variables)}"))

    def _call(self, function: Callable[..., Any], value: Value, *constants: Any) -> _PythonSource:
        arguments = [str(_PythonSource.of(value)), *map(self._constant, constants)]
        return self._variable(f"{self._constant(function)}({', '.join(arguments)})")

    def is_gap(self, column: InputColumn) -> _PythonSource:
        return _PythonSource(f"{self._cells[column.name]} is None")

    def number(self, column: InputColumn, fill: float) -> _PythonSource:
        return self.choose(self.is_gap(column), fill, self._cells[column.name])

    def known_number(self, column: InputColumn) -> _PythonSource:
        return self.number(column, 0.0)

    def text(self, column: InputColumn) -> _PythonSource:
        return self._cells[column.name]

    def code(self, column: InputColumn, levels: Sequence[str]) -> _PythonSource:
        cell = self._cells[column.name]
        return cell if column.kind == CODE else self._call(_read_code, cell)

    def microseconds(self, column: InputColumn) -> Value:
        return microseconds_by_clock(self, column)

    def clock(self, column: InputColumn) -> tuple[_PythonSource, _PythonSource]:
        pair = self._variable(f"{self._cells[column.name]} or (0, 0)")
        return _PythonSource(f"{pair}[0]"), _PythonSource(f"{pair}[1]")

    def month(self, day: Value) -> _PythonSource:
        return self._call(_month, day)

    def choose(self, condition: Value, if_true: Value, if_false: Value) -> _PythonSource:
        return self._variable(f"{_PythonSource.of(if_true)} if {condition} else {_PythonSource.of(if_false)}")

    def floor(self, value: Value) -> _PythonSource:
        return self._variable(f"({value}) // 1")

    def clip(self, value: Value, low: float, high: float) -> _PythonSource:
        return self._variable(f"min(max({value}, {_PythonSource.of(low)}), {_PythonSource.of(high)})")

    def bucket(self, value: Value, edges: Array) -> _PythonSource:
        return self._variable(f"{self._constant(bisect_right)}({self._constant(edges.tolist())}, {value})")

    def interpolate(self, value: Value, places: Array, heights: Array) -> _PythonSource:
        return self._call(_interpolated, value, places.tolist(), heights.tolist())

    def take(self, table: Array, index: Value) -> _PythonSource:
        return self._variable(f"{self._constant(table)}.item(int({index}))")

    def find(self, keys: Sequence[Value], levels: Sequence[list[Any]], table: Array, otherwise: float) -> _PythonSource:
        lines = levels[0] if len(levels) == 1 else zip(*levels, strict=True)
        found = self._constant(dict(zip(lines, table.tolist(), strict=True)))
        return self._variable(f"{found}.get(({', '.join(map(str, keys))}), {_PythonSource.of(otherwise)})")
