"""The operations of `Calculator` as SQL. Null stands for NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fregata_py.columns.cells import DAY
from fregata_py.columns.terms import BOOLEAN, TEXT, TIMES, InputColumn
from fregata_py.core.rows import Array
from fregata_py.export.dialects import SqlDialect
from fregata_py.export.language import LARGEST_EXACT, Infix, Value, doubles_of_codes

_MOST_CASES = 12  # More edges than this are searched in groups.
_LONGEST_ARRAY = 1000  # Levels that are whole numbers under this, such as weekdays, are positions in an array.
_MOST_ADDENDS = 32  # In one run. The engines limit how deeply an expression may nest, and a run nests once for each.


class Sql(Infix):
    @classmethod
    def of(cls, value: Value) -> Sql:
        if isinstance(value, Sql):
            return value
        if math.isnan(value):
            return Sql("NULL")
        digits = repr(float(value))
        digits = digits if "e" in digits else f"{digits}e0"  # Without an exponent it would be a decimal.
        return Sql(digits)


class SqlLanguage:
    def __init__(self, dialect: SqlDialect) -> None:
        self.dialect = dialect

    def _cell(self, column: InputColumn) -> str:
        return self.dialect.identifier(column.name.split(".") if column.is_field else [column.name])

    def as_double(self, value: Value) -> Sql:
        return Sql(f"CAST({value} AS {self.dialect.double})")

    def total(self, values: Sequence[Value]) -> Sql:
        if len(values) > _MOST_ADDENDS:
            starts = range(0, len(values), _MOST_ADDENDS)
            return self.total([self.total(values[start : start + _MOST_ADDENDS]) for start in starts])
        return self.as_double("\n+ ".join(str(Sql.of(each)) for each in values))

    def _as_text(self, value: Value) -> str:
        return f"CAST({value} AS {self.dialect.string})"

    def _number_or_null(self, column: InputColumn) -> Sql:
        """In all three engines, NaN equals itself."""
        if column.kind == BOOLEAN:
            return self.as_double(f"CAST({self._cell(column)} AS INTEGER)")
        return Sql(f"NULLIF({self.as_double(self._cell(column))}, {self.as_double(self.dialect.literal('NaN'))})")

    def is_gap(self, column: InputColumn) -> Sql:
        has_nan = column.kind not in (TEXT, BOOLEAN, *TIMES)
        return Sql(f"{self._number_or_null(column) if has_nan else self._cell(column)} IS NULL")

    def number(self, column: InputColumn, fill: float) -> Sql:
        return Sql(f"COALESCE({self._number_or_null(column)}, {Sql.of(fill)})")

    def known_number(self, column: InputColumn) -> Sql:
        return self.as_double(self._cell(column))

    def text(self, column: InputColumn) -> Sql:
        return Sql(self._as_text(self._cell(column)))

    def code(self, column: InputColumn, levels: Sequence[str]) -> Sql:
        """The column may be of any numeric type. A whole number is spelt from the cell, which has all its digits."""
        cell = self._cell(column)
        number = self._number_or_null(column)
        dialect = self.dialect
        cases = [
            f"WHEN ABS({number}) >= {Sql.of(LARGEST_EXACT)} THEN {self._as_text(f'CAST({cell} AS DECIMAL(38, 0))')}",
            f"WHEN {number} = FLOOR({number}) THEN {self._as_text(f'CAST({number} AS BIGINT)')}",
        ]
        # Each engine spells a fraction in its own way, so the known ones are listed.
        if fractions := doubles_of_codes(level for level in levels if not level.lstrip("-").isdigit()):
            position = f"NULLIF(CAST(array_position({dialect.doubles(list(fractions))}, {number}) AS INTEGER), 0)"
            cases.append(
                f"ELSE {dialect.item(dialect.array(list(map(dialect.literal, fractions.values()))), position)}"
            )
        return Sql(f"CASE {' '.join(cases)} END")

    def microseconds(self, column: InputColumn) -> Sql:
        return self.as_double(self.dialect.microseconds(self._cell(column), column.kind))

    def clock(self, column: InputColumn) -> tuple[Sql, Sql]:
        microseconds = self.dialect.microseconds(self._cell(column), column.kind)
        after_midnight = f"MOD(MOD({microseconds}, {DAY}) + {DAY}, {DAY})"  # Before 1970, MOD alone is negative.
        return self.as_double(f"({microseconds} - {after_midnight}) / {DAY}"), self.as_double(after_midnight)

    def month(self, day: Value) -> Sql:
        return Sql(self.dialect.month(str(day))) - 1  # type: ignore[return-value]

    def choose(self, condition: Value, if_true: Value, if_false: Value) -> Sql:
        return Sql(f"CASE WHEN {condition} THEN {Sql.of(if_true)} ELSE {Sql.of(if_false)} END")

    def floor(self, value: Value) -> Sql:
        return Sql(f"FLOOR({value})")

    def clip(self, value: Value, low: float, high: float) -> Sql:
        return Sql(f"LEAST(GREATEST({value}, {Sql.of(low)}), {Sql.of(high)})")

    def bucket(self, value: Value, edges: Array) -> Sql:
        return self.let(value, lambda named: self._by_edges(named, edges.tolist(), list(range(len(edges) + 1))))

    def interpolate(self, value: Value, places: Array, heights: Array) -> Sql:
        points = zip(places.tolist(), heights.tolist(), strict=True)
        lines = [y + (value - x) / (next_x - x) * (next_y - y) for (x, y), (next_x, next_y) in pairwise(points)]
        return self._by_edges(value, places.tolist(), [heights[0], *lines, heights[-1]])

    def _by_edges(self, value: Value, edges: list[float], results: list[Value]) -> Sql:
        """There is a result for below the first edge, and one from each edge on."""
        if len(edges) > _MOST_CASES:
            size = math.isqrt(len(results)) + 1
            starts = range(0, len(results), size)
            results = [self._by_edges(value, edges[at : at + size - 1], results[at : at + size]) for at in starts]
            edges = [edges[at - 1] for at in starts[1:]]
        if not edges:
            return Sql.of(results[0])
        cases = (f"WHEN {value} < {Sql.of(edge)} THEN {Sql.of(own)}" for edge, own in zip(edges, results, strict=False))
        return Sql(f"CASE {' '.join(cases)} ELSE {Sql.of(results[-1])} END")

    def take(self, table: Array, index: Value) -> Sql:
        return Sql(self.dialect.item(self.dialect.doubles(table.tolist()), f"CAST({Sql.of(index)} AS INTEGER) + 1"))

    def find(self, keys: Sequence[Value], levels: Sequence[list[Any]], table: Array, otherwise: float) -> Sql:
        is_text = [isinstance(own[0], str) for own in levels]
        if is_text == [False] and len(table) > 1 and max(levels[0]) < _LONGEST_ARRAY:
            return Sql(f"COALESCE({self.take(_by_level(levels[0], table, otherwise), keys[0])}, {Sql.of(otherwise)})")
        numbers = {}
        for line, number in zip(zip(*levels, strict=True), table.tolist(), strict=True):
            level = str(line[0]) if len(line) == 1 else "".join(_delimited(str(each)) for each in line)
            if number != otherwise and self.dialect.can_hold(level):
                numbers[level] = float(number)
        if not numbers:
            return Sql.of(otherwise)
        return Sql(f"COALESCE({self.dialect.look_up(self._joined(keys, is_text), numbers)}, {Sql.of(otherwise)})")

    def _joined(self, keys: Sequence[Value], is_text: Sequence[bool]) -> str:
        """The keys as one text, which is null if any of them is. Several are each written as by `_delimited`."""
        pairs = zip(keys, is_text, strict=True)
        texts = [str(key) if flag else self._as_text(f"CAST({key} AS BIGINT)") for key, flag in pairs]
        if len(texts) == 1:
            return texts[0]
        return "(" + " || ".join(f"REPLACE({text}, '|', '|!') || '|.'" for text in texts) + ")"

    def exp(self, value: Value) -> Sql:
        return Sql(f"EXP({value})")

    def power(self, value: Value, exponent: float) -> Sql:
        return Sql(f"POWER({value}, {Sql.of(exponent)})")

    def is_negative(self, value: Value) -> Sql:
        return Sql(f"{value} < 0")

    def let(self, value: Value, formula: Callable[[Value], Value]) -> Sql:
        return Sql(self.dialect.let(str(value), lambda name: str(formula(Sql(name)))))

    def let_all(self, values: Sequence[Value], formula: Callable[..., Value]) -> Sql:
        """As `let`, for several numbers."""

        def of_array(array: Value) -> Value:
            return formula(*(Sql(self.dialect.item(str(array), str(at + 1))) for at in range(len(values))))

        return self.let(self.dialect.array([str(self.as_double(each)) for each in values]), of_array)

    def largest(self, values: Sequence[Value], labels: Sequence[Any]) -> Sql:
        """The label of the first of the largest values."""
        dialect = self.dialect
        spelt = list(map(self._label, labels))

        def label_of(*named: Value) -> str:
            greatest = f"GREATEST({', '.join(map(str, named))})"
            position = f"array_position({dialect.array(list(map(str, named)))}, {greatest})"
            return dialect.item(dialect.array(spelt), f"CAST({position} AS INTEGER)")

        return self.let_all(values, label_of)

    def _label(self, label: Any) -> str:
        if isinstance(label, float):
            return str(self.as_double(Sql.of(label)))
        return str(label) if isinstance(label, int) else self.dialect.literal(str(label))


def _by_level(levels: list[int], table: Array, otherwise: float) -> Array:
    """No row has a negative level."""
    numbers = np.full(max(0, *levels) + 1, float(otherwise))
    for level, number in zip(levels, table, strict=True):
        if level >= 0:
            numbers[level] = number
    return numbers


def _delimited(text: str) -> str:
    """With an end mark that the text cannot hold, so that no two lists of levels join to the same key."""
    return text.replace("|", "|!") + "|."
