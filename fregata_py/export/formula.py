"""The parts of an encoder's formula. Each writes, in any language, which features a row has and their values.

A feature goes by its slot, which is its place among the encoder's ids. The slot -1 is no feature.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fregata_py.columns.terms import TIMES, InputColumn
from fregata_py.core.rows import Array
from fregata_py.export import keys
from fregata_py.export.keys import GapKey, Key
from fregata_py.export.language import Language, Value


class Entry(NamedTuple):
    """At most one feature of each row."""

    picked: Value
    """The item of the caller's table at the feature's slot."""
    value: Value


@dataclass(frozen=True)
class Quantity:
    """One feature, whose value is a column's number or time."""

    column: InputColumn
    slot: int
    is_overshoot: bool = False
    """Whether it is the days by which a time lies outside the training range."""

    def entries(self, language: Language, by_slot: Array) -> list[Entry]:
        return [Entry(by_slot[self.slot].item(), self._value(language))]

    def _value(self, language: Language) -> Value:
        column = self.column
        fill = column.fill or 0.0
        if column.kind not in TIMES:
            return language.number(column, fill)
        days = keys.days(language, column)
        within = language.clip(days, column.periods[0], column.periods[-1]) if column.periods else days
        if self.is_overshoot:
            return language.choose(language.is_gap(column), 0.0, days - within)
        return language.choose(language.is_gap(column), fill, within)


class CurveAxis(NamedTuple):
    column: InputColumn
    places: Array
    """Of its knots."""


@dataclass(frozen=True)
class Lookup:
    """A table of features. A row's levels choose a line of it, and its numbers choose knots along that line."""

    keys: Sequence[Key]
    levels: Sequence[list[Any]]
    """For each key, its level in each line."""
    slots: Array
    """By line, and by combination of knots. With no curves there is one combination, and with no keys one line."""
    curves: Sequence[CurveAxis] = ()

    def entries(self, language: Language, by_slot: Array) -> list[Entry]:
        """`by_slot` has something to pick for each slot, and last what to pick for no feature."""
        if not self.curves:
            return [Entry(self._found(language, by_slot[self.slots[:, 0]], by_slot[-1].item()), 1.0)]
        return self.corners(language, by_slot, *self.coordinates(language))

    def coordinates(self, language: Language) -> list[Value]:
        """A row's line, and then its place along each curve: 2.25 is a quarter of the way from knot 2 to knot 3.

        A new level, or a gap in a curve's column, has the line after the last.
        """
        lines = len(self.slots)
        line = self._found(language, np.arange(lines), lines) if self.keys else 0.0
        places = []
        for column, knots in self.curves:
            line = language.choose(language.is_gap(column), lines, line)
            places.append(language.interpolate(language.known_number(column), knots, np.arange(float(len(knots)))))
        return [line, *places]

    def corners(self, language: Language, by_slot: Array, line: Value, *places: Value) -> list[Entry]:
        """The knots around some `coordinates`, each with the row's share in it."""
        table = by_slot[np.append(self.slots, np.full(self.slots.shape[1], -1))]
        corners = [(line, 1.0)]
        for curve, place in zip(self.curves, places, strict=True):
            knots = len(curve.places)
            lower = language.floor(place)
            sides = [(lower, 1 - (place - lower)), (language.clip(lower + 1, 0, knots - 1), place - lower)]
            corners = [(index * knots + knot, share * value) for index, value in corners for knot, share in sides]
        return [Entry(language.take(table, index), value) for index, value in corners]

    def _found(self, language: Language, table: Array, otherwise: float) -> Value:
        if len(self.keys) == 1 and isinstance(self.keys[0], GapKey):
            return language.choose(language.is_gap(self.keys[0].column), table[0].item(), otherwise)
        written = [key.written(language, levels) for key, levels in zip(self.keys, self.levels, strict=True)]
        return language.find([key for key, _ in written], [levels for _, levels in written], table, otherwise)


Part = Quantity | Lookup
