"""The features that each kind of column gives. Saved models depend on their ids: never change them.

A column gives one or more terms. A term's features have keys, such as a level's hash, and a feature's id is a hash of
its key and the term's name. `lists.py` makes the terms of columns with many values in a cell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns import cells, times
from fregata_py.columns.cells import DAY
from fregata_py.columns.knots import Knots, located
from fregata_py.columns.times import CALENDAR_PARTS
from fregata_py.core.hashing import hashed, mixed
from fregata_py.core.rows import Array, Csr

NUMBER, BOOLEAN, TEXT, CODE, DATE, CLOCK, INSTANT, TOKEN_LIST, MAP, VECTOR, PROSE = COLUMN_KINDS = (
    "number", "boolean", "text", "code", "date", "clock", "instant", "tokens", "map", "vector", "prose",
)  # fmt: skip
TIMES = DATE, CLOCK, INSTANT
LISTS = TOKEN_LIST, MAP, VECTOR, PROSE

# A term's role.
VALUE = 0  # A number.
GAP = 1  # A flag for the rows that have none.
LEVEL = 2  # One level in each row.
CALENDAR = 3  # A part of a date.
ITEM = 4  # Tokens, or a map's keys.
POSITION = 5  # A vector's positions.
KNOT = 6  # One of the two knots of a curve between which each row lies.
WORD = 7  # Words, which are weighed by tf-idf.
PAIR = 8  # The same, for pairs of neighbouring words.

MISSING = "(missing)"
_MISSING_KEY, _NUMBER_KEY, _OVERSHOOT_KEY = -1, -2, -3
RANGE_SHIFT = np.uint64(50)  # A double's bits from here up are its sign, its exponent and two more.

Namer = Callable[[Array], list[str]]


@dataclass(frozen=True)
class InputColumn:
    name: str
    kind: str
    is_level: bool = False
    """Whether a time or a boolean is read as a category, or a map's values are text."""
    has_ids: bool = False
    """Whether a list's items or a map's keys are whole numbers, and not text."""
    zone: str = "UTC"
    """Of a time: the time zone of the session that trained."""
    stated_zone: str = ""
    """That of the times that come with none, if the user has named it."""
    periods: list[float] = field(default_factory=list)
    """Of a time, in days: where each period of the training range starts, and then where the last ends."""
    repeated: dict[str, list[int]] = field(default_factory=dict)
    """For each calendar part, the levels that count. Empty before training, when all do."""
    collation: str = ""
    """Spark's name for how its strings compare, unless that is by their bytes."""
    fill: float | None = None
    """What stands in for a gap in a number or a time."""
    width: int = 0
    """Of vectors, once it is known."""
    labels: dict[int, str] = field(default_factory=dict)
    """The names of a vector's positions."""
    levels: dict[int, list[str]] = field(default_factory=dict)
    """For each position that holds a category's index, or 0 for a single number, the names of the categories."""

    is_field: bool = False
    """Whether it is inside a struct, so that the dots in its name separate the steps of a path."""
    as_words: bool = False
    """Whether a list's items are weighed as words are."""
    is_curve: bool = False
    direction: int = 0
    """1 if the score may only rise with this number, and -1 if it may only fall."""
    knot_places: list[float] = field(default_factory=list)
    knot_shares: list[float] = field(default_factory=list)
    """With `knot_places`, a fitted curve's `knots`."""

    @property
    def knots(self) -> Knots:
        return Knots(np.array(self.knot_places), np.array(self.knot_shares))

    @property
    def is_text(self) -> bool:
        """Whether it is one of textCols."""
        return self.kind == PROSE or self.as_words

    def unfitted(self) -> InputColumn:
        """Without what the training rows and their session gave it."""
        return replace(
            self, fill=None, zone="", periods=[], repeated={}, knot_places=[], knot_shares=[], is_field=False
        )


@dataclass(frozen=True)
class Term:
    """Its entries in a batch of rows."""

    role: int
    ids: Array
    """With no `indptr`, one for each row, or one for them all."""
    values: Array
    """An entry of 0 is no entry."""
    names: Namer
    """Of the entries at some places."""
    indptr: Array | None = None
    order: Array | None = None
    """For each entry, where its feature stands in its term. None leaves that to the names."""
    codes: Array | None = None
    """If set, the entries are the batch's different levels, and this has each row's place among them."""
    shares: Array | None = None
    """With `codes`, a factor on each row's value."""

    def __getstate__(self) -> dict[str, Any]:
        """Names are needed only while levels are counted, so a block travels without them."""
        return vars(self) | {"names": None, "order": None}

    def arrow_names(self, at: Array) -> pa.Array:
        """As `names`."""
        if isinstance(self.names, LevelNamer):
            return self.names.in_arrow(at)
        return pa.array(self.names(at), pa.large_string())

    def spread(self) -> Term:
        """With no `codes`."""
        if (codes := self.codes) is None:
            return self
        values = self.values.take(codes) if self.shares is None else self.values.take(codes) * self.shares
        return Term(self.role, self.ids.take(codes), values, lambda at: self.names(codes[at]))

    def rows(self) -> Csr:
        indptr = np.arange(len(self.values) + 1) if self.indptr is None else self.indptr
        return Csr(indptr, np.broadcast_to(self.ids, self.values.shape), self.values)


@lru_cache(1 << 16)
def _salt(name: str) -> Array:
    return hashed(pa.array([name])).view(np.uint64)


def salted(keys: Array, name: str) -> Array:
    return mixed(mixed(keys.astype(np.int64).view(np.uint64)) + _salt(name)).view(np.int64)


def finished(ids: Array) -> Array:
    """The last step to an id, after any crossing."""
    return (mixed(ids.view(np.uint64)) >> np.uint64(1)).view(np.int64)


@lru_cache(1 << 17)
def only_id(name: str, key: int) -> Array:
    """The id of a term that has one feature."""
    return salted(np.array([key]), name)


def number_ids(name: str) -> Array:
    return finished(only_id(name, _NUMBER_KEY))


def gap_id(name: str) -> Array:
    """Before it is `finished`. A gap has this id in every kind of single column, alone or crossed."""
    return only_id(name, _MISSING_KEY)


def level_ids(name: str, levels: Sequence[str | None]) -> Array:
    return finished(_levels(name, name, pa.array(levels, pa.string())).ids)


class Times(NamedTuple):
    """A column's different times, as `cells.moments` gives them."""

    micros: Array
    missing: Array
    codes: Array | None
    """Each row's place among them. None if there is one for each row."""


Prepared = list[Term] | Times | Array
"""All that can be made of a column before it is fitted: its terms, its times, or its numbers, with NaN for gaps."""


def prepared(column: InputColumn, found: pa.Array) -> Prepared:
    """From the cells of a column that is not one of the `LISTS`. No string is left in the result."""
    name, kind = column.name, column.kind
    if kind in TIMES:
        found, codes = cells.distinct(found)
        micros, missing = cells.moments(found, name, kind == INSTANT, column.zone, column.stated_zone)
        return Times(micros // DAY * DAY if kind == DATE else micros, missing, codes)
    if kind in (TEXT, CODE):
        found, codes = cells.distinct(found)
        spelt = cells.texts(found, name, column.collation) if kind == TEXT else cells.codes(found, name)
        return [replace(_levels(name, name, spelt), codes=codes)]
    values = cells.numbers(cells.flags(found, name) if kind == BOOLEAN else found, name)
    return [indexed_levels(name, name, values, column.levels[0])] if column.levels else values


def terms_of(column: InputColumn, found: Prepared, crossed: bool = False) -> list[Term]:
    """`crossed` asks for what the column brings to a cross."""
    name = column.name
    if isinstance(found, list):
        return [term for term in found if term.role != PAIR] if crossed else found
    if isinstance(found, Times):
        return [_by_row(term, found.codes) for term in _time(column, found, crossed)]
    if column.kind == BOOLEAN and (crossed or column.is_level):
        codes = np.nan_to_num(found, nan=2).astype(np.uint8)
        return [replace(_levels(name, name, pa.array(["false", "true", None])), codes=codes)]
    if column.knot_places:
        return [*curve_terms(name, column.knots, found), _gap_flag(name, np.isnan(found))]
    return [_ranges(name, found)] if crossed else _number(column, found)


def knot_term(name: str, knots: Knots) -> Term:
    """An entry for each knot."""
    count = len(knots.places)
    return Term(KNOT, _knot_ids(name, count), np.ones(count), lambda at: [f"{name}={x:.12g}" for x in knots.places[at]])


@lru_cache(1 << 12)
def _knot_ids(name: str, count: int) -> Array:
    return salted(np.arange(count), f"{name}\0knot")


def curve_terms(name: str, knots: Knots, values: Array) -> list[Term]:
    """For each row's lower knot, and for its upper."""
    every = knot_term(name, knots)
    codes, shares = located(knots.places, values)
    return [replace(every, codes=codes[side], shares=shares[side]) for side in (0, 1)]


def _by_row(term: Term, codes: Array | None) -> Term:
    """From a term of a column's different cells."""
    if codes is not None and term.role in (VALUE, GAP):
        return replace(term, values=term.values.take(codes))
    return replace(term, codes=codes)


@dataclass(frozen=True)
class LevelNamer:
    """Names entries as `label=text`."""

    label: str
    texts: pa.Array

    def in_arrow(self, at: Array) -> pa.Array:
        spelt = self.texts.take(at).cast(pa.large_string()).fill_null(MISSING)
        return pc.binary_replace_slice(spelt, 0, 0, f"{self.label}=")

    def __call__(self, at: Array) -> list[str]:
        return self.in_arrow(at).to_pylist()


def named(text: str) -> Namer:
    """Gives every entry the same name."""
    return lambda at: [text] * len(at)


def _number(column: InputColumn, values: Array) -> list[Term]:
    name, missing = column.name, np.isnan(values)
    filled = np.where(missing, column.fill or 0.0, values) if missing.any() else values
    return [Term(VALUE, only_id(name, _NUMBER_KEY), filled, named(name)), _gap_flag(name, missing)]


def _gap_flag(name: str, missing: Array) -> Term:
    return Term(GAP, gap_id(name), missing.astype(np.float64), named(f"{name}={MISSING}"))


def _ranges(name: str, values: Array) -> Term:
    """A number is crossed as its range: its sign, its exponent and two more bits.

    A product of unscaled numbers would say little that they do not say alone.
    """
    bits, missing = (values + 0.0).view(np.uint64) >> RANGE_SHIFT, np.isnan(values)

    def names(at: Array) -> list[str]:
        ends = np.sort([(bits[at] + np.uint64(more) << RANGE_SHIFT).view(np.float64) for more in (0, 1)], axis=0)
        spans = (f"{low:g}..{high:g}" if low else "0" for low, high in ends.T)
        return [f"{name}={MISSING if gap else span}" for span, gap in zip(spans, missing[at], strict=True)]

    return Term(LEVEL, salted(np.where(missing, _MISSING_KEY, bits.view(np.int64)), name), np.ones(len(values)), names)


def _levels(salt: str, label: str, texts: pa.Array) -> Term:
    keys = np.where(cells.gaps(texts), _MISSING_KEY, hashed(texts)) if texts.null_count else hashed(texts)
    return Term(LEVEL, salted(keys, salt), np.ones(len(texts)), LevelNamer(label, texts))


def indexed_levels(salt: str, label: str, indices: Array, levels: list[str]) -> Term:
    """Categories that come as their indices, as StringIndexer gives them. One past the list goes by its number."""
    distinct, at = np.unique(indices, return_inverse=True)
    known = dict(enumerate(levels))
    texts = [None if np.isnan(index) else known.get(index, f"{index:.15g}") for index in distinct]
    return replace(_levels(salt, label, pa.array(texts, pa.string())), codes=at.astype(np.min_scalar_type(len(texts))))


def _time(column: InputColumn, found: Times, crossed: bool) -> list[Term]:
    """The days since 1970, the calendar parts, and once they are known, the periods."""
    name, is_date = column.name, column.kind == DATE
    micros, missing = found.micros, found.missing
    if column.is_level:
        spelt = (micros // DAY).view("datetime64[D]") if is_date else micros.view("datetime64[us]")
        return [_levels(name, name, pa.array(spelt, mask=missing).cast(pa.string()))]
    days = np.where(missing, np.nan, micros // DAY if is_date else micros / DAY)
    within = np.clip(days, column.periods[0], column.periods[-1]) if column.periods else days
    result = _number(column, within)[crossed:]
    for part, keys in times.calendar(micros).items():
        if part != "hour" or not is_date:
            counts = ~missing & np.isin(keys, column.repeated[part]) if crossed and column.repeated else ~missing
            names = partial(_part_names, name, part, keys)
            result.append(Term(CALENDAR, salted(keys, f"{name}\0{part}"), 1.0 * counts, names, None, keys))
    if column.periods and not crossed:
        periods = period_term(column)
        codes = np.searchsorted(column.periods[:-1], days, "right") + (days > column.periods[-1])
        result.append(Term(CALENDAR, periods.ids[codes], 1.0 - missing, periods.names))
        result.append(Term(VALUE, only_id(name, _OVERSHOOT_KEY), np.nan_to_num(days - within), named(name)))
    return result


def _part_names(name: str, part: str, keys: Array, at: Array) -> list[str]:
    return [f"{name} {part}={CALENDAR_PARTS[part].levels[key]}" for key in keys[at]]


def calendar_ids(name: str) -> dict[str, Array]:
    """Of every level of each part of a time."""
    keys = {part: np.arange(len(each.levels)) for part, each in CALENDAR_PARTS.items()}
    return {part: finished(salted(keys[part], f"{name}\0{part}")) for part in keys}


def overshoot_ids(name: str) -> Array:
    """Of the days by which a time is outside the training range."""
    return finished(only_id(name, _OVERSHOOT_KEY))


def period_term(column: InputColumn) -> Term:
    """An entry for the times before the training range, for each of its periods, and for the times after it."""

    def names(at: Array) -> list[str]:
        micros = np.rint(np.array(column.periods[:-1]) * DAY).astype("datetime64[us]")
        starts = np.datetime_as_string(micros, "D" if column.kind == DATE else "ms")
        spelt = ["(earlier)", *(f"from {start.removesuffix('.000')}" for start in starts), "(later)"]
        return [f"{column.name} period={spelt[each]}" for each in at]

    keys = np.arange(len(column.periods) + 1)
    return Term(CALENDAR, salted(keys, f"{column.name}\0period"), np.ones(len(keys)), names)
