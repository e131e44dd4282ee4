"""The few operations in which a model's formula is written. SQL, ONNX and Python each supply them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fregata_py.columns import cells
from fregata_py.columns.terms import DATE, InputColumn
from fregata_py.core.rows import Array

Value = Any
"""A language's expression for one number, text or condition in each row. Numbers are doubles, and have + - * and /.

A Python float stands for the same number in every row. NaN is no number: it matches no level.
"""

LARGEST_EXACT = 2**53
"""From here on a double cannot hold every whole number."""
_SUM, _PRODUCT, _WHOLE = range(3)  # How tightly an expression holds together.


class Language(Protocol):
    def is_gap(self, column: InputColumn) -> Value:
        """Whether the cell is null or NaN."""

    def number(self, column: InputColumn, fill: float) -> Value:
        """The cell, or `fill` for a gap. A boolean is 0 or 1."""

    def known_number(self, column: InputColumn) -> Value:
        """The cell, for `bucket` or `interpolate`. With a gap, they give any one of their results."""

    def text(self, column: InputColumn) -> Value:
        """The cell. A gap matches no level."""

    def code(self, column: InputColumn, levels: Sequence[str]) -> Value:
        """The number in the cell as `cells.codes` spells it, at least where that is one of `levels`."""

    def microseconds(self, column: InputColumn) -> Value:
        """The microseconds from 1970 to the cell's time. A gap may give anything."""

    def clock(self, column: InputColumn) -> tuple[Value, Value]:
        """The same as whole days, and the microseconds after that midnight. These are exact in any year."""

    def month(self, day: Value) -> Value:
        """From 0 for January."""

    def choose(self, condition: Value, if_true: Value, if_false: Value) -> Value: ...

    def floor(self, value: Value) -> Value: ...

    def clip(self, value: Value, low: float, high: float) -> Value: ...

    def bucket(self, value: Value, edges: Array) -> Value:
        """How many of the ascending `edges` are at or below the value."""

    def interpolate(self, value: Value, places: Array, heights: Array) -> Value:
        """As `numpy.interp`: straight between the places, and level outside them."""

    def take(self, table: Array, index: Value) -> Value:
        """`table[index]`."""

    def find(self, keys: Sequence[Value], levels: Sequence[list[Any]], table: Array, otherwise: float) -> Value:
        """`table[i]` for the i at which every `keys[k] == levels[k][i]`. A level is text or a whole number."""


class Calculator(Language, Protocol):
    """A language that can also turn a margin into a prediction."""

    def exp(self, value: Value) -> Value: ...

    def power(self, value: Value, exponent: float) -> Value: ...

    def is_negative(self, value: Value) -> Value: ...

    def let(self, value: Value, formula: Callable[[Value], Value]) -> Value:
        """`formula(value)`, where the value is written and worked out only once."""


class Infix:
    """An expression as text, in a language that writes arithmetic as Python does.

    It has brackets only where they are needed, since Spark's parser reads ahead to the end of each pair.
    """

    def __init__(self, text: str, binding: int = _WHOLE) -> None:
        self.text = text
        self._binding = binding

    def __str__(self) -> str:
        return self.text

    @classmethod
    def of(cls, value: Value) -> Infix:
        """A float as a literal. An expression stays as it is."""
        raise NotImplementedError

    def _join(self, left: Value, sign: str, right: Value) -> Infix:
        binding = _SUM if sign in "+-" else _PRODUCT
        left, right = self.of(left), self.of(right)
        left_text = f"({left})" if left._binding < binding else left
        right_text = f"({right})" if right._binding <= binding else right
        return type(self)(f"{left_text} {sign} {right_text}", binding)

    def __add__(self, other: Value) -> Infix:
        return self._join(self, "+", other)

    def __radd__(self, other: Value) -> Infix:
        return self._join(other, "+", self)

    def __sub__(self, other: Value) -> Infix:
        return self._join(self, "-", other)

    def __rsub__(self, other: Value) -> Infix:
        return self._join(other, "-", self)

    def __mul__(self, other: Value) -> Infix:
        return self._join(self, "*", other)

    def __rmul__(self, other: Value) -> Infix:
        return self._join(other, "*", self)

    def __truediv__(self, other: Value) -> Infix:
        return self._join(self, "/", other)

    def __rtruediv__(self, other: Value) -> Infix:
        return self._join(other, "/", self)


def microseconds_by_clock(language: Language, column: InputColumn) -> Value:
    """`microseconds`, for a language that has only `clock`. A column of dates counts from its midnights."""
    day, after_midnight = language.clock(column)
    return day * cells.DAY if column.kind == DATE else day * cells.DAY + after_midnight


def doubles_of_codes(levels: Iterable[str]) -> dict[float, str]:
    """Every double that is read as one of these codes. A fraction can have two: its own, and its float32's."""
    wanted = set(levels)
    numbers = np.array([float(level) for level in wanted])
    numbers = numbers[np.abs(numbers) < LARGEST_EXACT]
    candidates = np.union1d(numbers, numbers.astype(np.float32))
    candidates = candidates[np.abs(candidates) < LARGEST_EXACT]
    spellings = cells.codes(pa.array(candidates), "").to_pylist()
    return {number: level for number, level in zip(candidates.tolist(), spellings, strict=True) if level in wanted}


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, lengthened until none of the user's names starts with it, in any letter case."""
    folded = [name.lower() for name in taken]
    while any(name.startswith(wanted) for name in folded):
        wanted += "_"
    return wanted
