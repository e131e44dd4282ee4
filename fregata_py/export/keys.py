"""The ways in which a column sorts rows into levels, such as by its text, its range or its weekday.

The encoder knows a feature by a hash, which other languages cannot work out. So a key reads its levels back from the
features' names, and gives the id that each level would have. A reading is right only if the encoder has that id.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns import terms
from fregata_py.columns.cells import DAY
from fregata_py.columns.terms import BOOLEAN, CODE, DATE, MISSING, RANGE_SHIFT, TEXT, TIMES, InputColumn
from fregata_py.columns.times import CALENDAR_PARTS, HOUR, WEEKDAY_OF_DAY_0
from fregata_py.core.hashing import hashed
from fregata_py.core.rows import Array
from fregata_py.export.language import LARGEST_EXACT, Language, Value


class KeyReadings(NamedTuple):
    """What a key makes of some features' names. Each array has an item for each name."""

    is_read: Array
    """Whether it is a name that the key gives."""
    levels: Array
    """Python objects: text, or whole numbers."""
    ids: Array
    """Before any crossing, and before they are finished."""


@dataclass(frozen=True)
class Key:
    column: InputColumn

    @property
    def prefix(self) -> str:
        """What its features' names start with."""
        return f"{self.column.name}="

    def read(self, names: pa.Array) -> KeyReadings:
        spellings = pc.utf8_slice_codeunits(names, len(self.prefix), 1 << 30)
        levels = self._levels(spellings)
        has_prefix = pc.starts_with(names, self.prefix).to_numpy(zero_copy_only=False)
        is_read = has_prefix & np.not_equal(levels, np.array(None))
        return KeyReadings(is_read, levels, self._ids(spellings, np.where(is_read, levels, 0)))

    def _levels(self, spellings: pa.Array) -> Array:
        """From the names without their prefix. None where it is no level."""
        raise NotImplementedError

    def _ids(self, spellings: pa.Array, levels: Array) -> Array:
        return terms.salted(hashed(spellings), self.column.name)

    def written(self, language: Language, levels: list[Any]) -> tuple[Value, list[Any]]:
        """Each row's level, and `levels` as that expression gives them. A gap has no level."""
        return language.choose(language.is_gap(self.column), math.nan, self._number(language)), levels

    def _number(self, language: Language) -> Value:
        raise NotImplementedError


class GapKey(Key):
    """It has one level, which the rows with a gap have."""

    def _levels(self, spellings: pa.Array) -> Array:
        return np.where(pc.equal(spellings, MISSING).to_numpy(zero_copy_only=False), 1, np.array(None))

    def _ids(self, spellings: pa.Array, levels: Array) -> Array:
        return np.repeat(terms.gap_id(self.column.name), len(levels))

    def written(self, language: Language, levels: list[Any]) -> tuple[Value, list[Any]]:
        return language.choose(language.is_gap(self.column), 1.0, 0.0), levels


class TextKey(Key):
    def _levels(self, spellings: pa.Array) -> Array:
        return spellings.to_numpy(zero_copy_only=False)

    def written(self, language: Language, levels: list[Any]) -> tuple[Value, list[Any]]:
        return language.text(self.column), levels


class CodeKey(Key):
    def _levels(self, spellings: pa.Array) -> Array:
        return _each(_code, spellings)

    def written(self, language: Language, levels: list[Any]) -> tuple[Value, list[Any]]:
        return language.code(self.column, levels), levels


class IndexKey(CodeKey):
    """A number that is the index of a category's name, as StringIndexer gives it."""

    def _levels(self, spellings: pa.Array) -> Array:
        names = self.column.levels[0]
        indices = {name: str(index) for index, name in enumerate(names)}
        if len(indices) < len(names):
            return np.full(len(spellings), None)  # A name does not tell its index.
        return _each(lambda text: indices.get(text, text if re.fullmatch(r"-?\d+", text) else None), spellings)


class FlagKey(Key):
    def _levels(self, spellings: pa.Array) -> Array:
        return _each({"false": 0, "true": 1}.get, spellings)

    def _number(self, language: Language) -> Value:
        return language.number(self.column, 0.0)


class MomentKey(Key):
    """A time that is a category. Its level is its microseconds since 1970."""

    def _levels(self, spellings: pa.Array) -> Array:
        return _each(_microseconds, spellings)

    def _number(self, language: Language) -> Value:
        return language.microseconds(self.column)


@dataclass(frozen=True)
class CalendarKey(Key):
    part: str
    is_crossed: bool

    @property
    def prefix(self) -> str:
        return f"{self.column.name} {self.part}="

    def _levels(self, spellings: pa.Array) -> Array:
        numbers = {name: number for number, name in enumerate(CALENDAR_PARTS[self.part].levels)}
        return _each(numbers.get, spellings)

    def _ids(self, spellings: pa.Array, levels: Array) -> Array:
        return terms.salted(levels, f"{self.column.name}\0{self.part}")

    def written(self, language: Language, levels: list[Any]) -> tuple[Value, list[Any]]:
        if self.is_crossed and self.column.repeated:
            # In a cross, a level that has not come round again counts for nothing. No row has a negative level.
            counted = self.column.repeated[self.part]
            levels = [level if level in counted else -1 - level for level in levels]
        return super().written(language, levels)

    def _number(self, language: Language) -> Value:
        day, after_midnight = language.clock(self.column)
        if self.part == "month":
            return language.month(day)
        if self.part == "hour":
            return language.floor(after_midnight / HOUR)
        shifted = day + WEEKDAY_OF_DAY_0
        return shifted - 7 * language.floor(shifted / 7)


class RangeKey(Key):
    """A number in a cross. Its level is the leading bits of the double."""

    def _levels(self, spellings: pa.Array) -> Array:
        return _each(_range_bits, spellings)

    def _ids(self, spellings: pa.Array, levels: Array) -> Array:
        return terms.salted(levels, self.column.name)

    def written(self, language: Language, levels: list[Any]) -> tuple[Value, list[Any]]:
        bits = np.array(levels, np.uint64)
        nearer_zero = (bits << RANGE_SHIFT).view(np.float64)
        farther = (bits + np.uint64(1) << RANGE_SHIFT).view(np.float64)
        # A range holds the end that is nearer to zero, but a bucket holds its lower end.
        is_negative = farther < 0
        starts = np.where(is_negative, np.nextafter(farther, 0), nearer_zero)
        stops = np.where(is_negative, np.nextafter(nearer_zero, 0), farther)
        edges = np.union1d(starts, stops)
        bucket = language.bucket(language.known_number(self.column), edges)
        key = language.choose(language.is_gap(self.column), math.nan, bucket)
        return key, np.searchsorted(edges, starts, "right").tolist()


class PeriodKey(Key):
    """The period of the training range that a time is in. It is never crossed, so its names are not read."""

    def _number(self, language: Language) -> Value:
        *starts, last = self.column.periods
        return language.bucket(days(language, self.column), np.array([*starts, np.nextafter(last, math.inf)]))


def keys_of(column: InputColumn, is_crossed: bool) -> list[Key]:
    """All that give the column's named levels. A row can have a level of several, such as a month and a weekday."""
    own: list[Key] = []
    if column.kind == TEXT:
        own = [TextKey(column)]
    elif column.kind == CODE:
        own = [CodeKey(column)]
    elif column.levels:
        own = [IndexKey(column)]
    elif column.kind in TIMES and column.is_level:
        own = [MomentKey(column)]
    elif column.kind in TIMES:
        parts = [part for part in CALENDAR_PARTS if part != "hour" or column.kind != DATE]
        own = [CalendarKey(column, part, is_crossed) for part in parts]
    elif column.kind == BOOLEAN and (is_crossed or column.is_level):
        own = [FlagKey(column)]
    elif is_crossed:
        own = [RangeKey(column)]
    return [*own, GapKey(column)]


def days(language: Language, column: InputColumn) -> Value:
    """Since 1970, with their fraction."""
    return language.microseconds(column) / DAY


def _each(read: Callable[[str], Any], spellings: pa.Array) -> Array:
    """Each different spelling is read once."""
    distinct = spellings.dictionary_encode()
    levels = np.array([read(text) for text in distinct.dictionary.to_pylist()], object)
    return levels[distinct.indices.to_numpy()]


def _code(text: str) -> str | None:
    """A fraction that is too large for a double to hold could not be matched."""
    if re.fullmatch(r"-?\d+", text):
        return text
    return text if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", text) and abs(float(text)) < LARGEST_EXACT else None


def _microseconds(text: str) -> int | None:
    """Rounded to a double, as a row's are."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d\.\d{6})?", text):
        return None
    return int(float(np.datetime64(text, "us").astype(np.int64)))


def _range_bits(text: str) -> int | None:
    """From a range's name, such as `40..48`. Its ends are rounded, but its middle is safely inside it."""
    if text == "0":
        return 0
    ends = re.fullmatch(r"(-?\d+(?:\.\d+)?(?:e[+-]\d+)?)\.\.(-?\d+(?:\.\d+)?(?:e[+-]\d+)?)", text)
    if not ends:
        return None
    middle = (float(ends[1]) + float(ends[2])) / 2
    return int(np.array(middle).view(np.uint64) >> RANGE_SHIFT)
