"""The operations of `Calculator` as nodes of an ONNX graph, in which each raw column is an input of shape (n, 1)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fregata_py.columns.cells import DAY
from fregata_py.columns.terms import BOOLEAN, TEXT, TIMES, InputColumn
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.export.formula import Lookup, Part
from fregata_py.export.graph import Graph, Tensor
from fregata_py.export.keys import CodeKey, TextKey
from fregata_py.export.language import LARGEST_EXACT, Value, doubles_of_codes, microseconds_by_clock

_PYTHON_GAPS = "None", "nan", "<NA>"  # onnxruntime turns the gaps of Python, NumPy and pandas into these strings.
_DAYS_IN_400_YEARS = 146_097  # After which the calendar repeats.
_MARCH_2000 = 11_017  # In days since 1970. It starts such a cycle, whose years each end with any leap day.


class OnnxLanguage:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._inputs: dict[str, Tensor] = {}
        self._gaps: dict[str, Tensor] = {}
        self._gap_texts: dict[str, list[str]] = {}

    def declare(self, columns: Sequence[InputColumn], parts: Sequence[Part], missing: str) -> None:
        """Give the graph its inputs. `missing` is the string that stands for a gap, since ONNX has no null."""
        levels: dict[str, set[str]] = {column.name: set() for column in columns}
        for part in (each for each in parts if isinstance(each, Lookup)):
            for key, own in zip(part.keys, part.levels, strict=True):
                if isinstance(key, TextKey | CodeKey):
                    levels[key.column.name].update(own)
        for column in columns:
            own_levels = levels[column.name]
            if column.kind != TEXT and not any(abs(float(level)) >= LARGEST_EXACT for level in own_levels):
                self.declare_number(column)
                continue
            if missing in own_levels:
                raise InputError(
                    f"Column {column.name!r} has the level {missing!r}, which would stand for a gap in ONNX. "
                    "Choose another string for gaps, such as with toONNX(missing='(null)')."
                )
            meaning = "Text" if column.kind == TEXT else "A code's digits, since a double cannot hold them all"
            self._inputs[column.name] = self.graph.input(column.name, object, 1, f"{meaning}. A gap is {missing!r}.")
            self._gap_texts[column.name] = sorted({missing, *_PYTHON_GAPS} - own_levels)

    def declare_number(self, column: InputColumn) -> None:
        if column.name in self._inputs:  # An offset can be a feature too.
            return
        meaning = "Seconds since 1970" if column.kind in TIMES else "0 or 1" if column.kind == BOOLEAN else "A number"
        self._inputs[column.name] = self.graph.input(column.name, np.float64, 1, f"{meaning}. A gap is NaN.")

    def by_row(self, value: Value) -> Tensor:
        """A float, for every row."""
        if isinstance(value, Tensor):
            return value
        return next(iter(self._inputs.values())).for_each_row(np.array([value], np.float64))

    def is_gap(self, column: InputColumn) -> Tensor:
        cell = self._inputs[column.name]
        if column.name not in self._gap_texts:
            return cell.is_nan()
        if column.name not in self._gaps:
            texts = self._gap_texts[column.name]
            self._gaps[column.name] = self.graph.look_up(cell, texts, np.ones(len(texts), np.int64), 0) > 0
        return self._gaps[column.name]

    def number(self, column: InputColumn, fill: float) -> Tensor:
        cell = self._inputs[column.name]
        return cell if math.isnan(fill) else self.choose(cell.is_nan(), fill, cell)

    def known_number(self, column: InputColumn) -> Tensor:
        return self.number(column, 0.0)

    def text(self, column: InputColumn) -> Tensor:
        return self._inputs[column.name]

    def code(self, column: InputColumn, levels: Sequence[str]) -> Tensor:
        cell = self._inputs[column.name]
        if column.name in self._gap_texts:
            return cell
        spellings = doubles_of_codes(levels)
        return self.graph.look_up(cell, list(spellings), np.array(list(spellings.values()), object), "")

    def microseconds(self, column: InputColumn) -> Tensor:
        return microseconds_by_clock(self, column)

    def clock(self, column: InputColumn) -> tuple[Tensor, Tensor]:
        seconds = self.number(column, 0.0)
        day = self.floor(seconds / (DAY / 1e6))
        return day, ((seconds - day * (DAY / 1e6)) * 1e6).apply("Round")

    def month(self, day: Value) -> Tensor:
        """Years are counted from March, so that the months' lengths follow one rule: 153 days in every five."""
        floor = self.floor
        since = day - _MARCH_2000
        of_cycle = since - _DAYS_IN_400_YEARS * floor(since / _DAYS_IN_400_YEARS)
        leap_days = floor(of_cycle / 1460) - floor(of_cycle / 36_524) + floor(of_cycle / (_DAYS_IN_400_YEARS - 1))
        year = floor((of_cycle - leap_days) / 365)
        of_year = of_cycle - (365 * year + floor(year / 4) - floor(year / 100))
        from_january = floor((5 * of_year + 2) / 153) + 2
        return from_january - 12 * floor(from_january / 12)

    def choose(self, condition: Value, if_true: Value, if_false: Value) -> Tensor:
        return self.graph.where(condition, if_true, if_false)

    def floor(self, value: Tensor) -> Tensor:
        return value.apply("Floor")

    def clip(self, value: Tensor, low: float, high: float) -> Tensor:
        return value.clip(low, high)

    def bucket(self, value: Tensor, edges: Array) -> Tensor:
        return (value >= edges).astype(np.int32).sum(axis=1).astype(np.float64)

    def interpolate(self, value: Tensor, places: Array, heights: Array) -> Tensor:
        within = value.clip(places[0], places[-1])
        piece = self.bucket(within, places) - 1
        share = (within - self.take(places, piece)) / self.take(np.append(np.diff(places), 1.0), piece)
        return self.take(heights, piece) + share * self.take(np.append(np.diff(heights), 0.0), piece)

    def take(self, table: Array, index: Value) -> Tensor:
        return self.graph.take(table.astype(np.float64), index.astype(np.int64))

    def find(self, keys: Sequence[Value], levels: Sequence[list[Any]], table: Array, otherwise: float) -> Tensor:
        """Keys are merged one at a time, and the pairs that occur are numbered afresh, so no number grows large."""
        key, lines = keys[0], levels[0]
        for next_key, next_levels in zip(keys[1:], levels[1:], strict=True):
            left, left_lines = self._numbered(key, lines)
            right, right_lines = self._numbered(next_key, next_levels)
            base = len(right_lines) + 1
            key, lines = left * base + right, (left_lines * base + right_lines).tolist()
        return self.graph.look_up(key, lines, table.astype(np.float64), otherwise)

    def _numbered(self, key: Tensor, levels: list[Any]) -> tuple[Tensor, Array]:
        """The number of each row's level, and of each of `levels`. They count from 1, and any other level has 0."""
        numbers = {level: at + 1 for at, level in enumerate(dict.fromkeys(levels))}
        by_row = self.graph.look_up(key, list(numbers), np.array(list(numbers.values()), np.int64), 0)
        return by_row, np.array([numbers[level] for level in levels], np.int64)

    def exp(self, value: Tensor) -> Tensor:
        return value.apply("Exp")

    def power(self, value: Tensor, exponent: float) -> Tensor:
        return self.graph.node("Pow", value, self.graph.tensor(exponent, np.float64), dtype=np.float64)

    def is_negative(self, value: Tensor) -> Tensor:
        return value < 0

    def let(self, value: Value, formula: Callable[[Value], Value]) -> Value:
        return formula(value)
