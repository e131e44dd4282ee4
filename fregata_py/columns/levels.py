"""Counting a table's features, on the workers, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns.design import Design, PreparedTable
from fregata_py.columns.histograms import Ticks, keys_of
from fregata_py.columns.terms import GAP, VALUE, Term, Times
from fregata_py.columns.times import TimeCounts
from fregata_py.core.rows import Array, are_all_ones, grown
from fregata_py.core.vocabulary import Vocabulary

MOST_HELD_BYTES = 128 << 20
"""Of a task's counts. Past that, it gives them up and starts afresh."""
_FEATURE_BYTES = 100  # What a counter takes for a feature, besides its name.
LONGEST_NAME = 300  # Characters.


@dataclass
class TermCounts:
    """What some rows hold of one term. The arrays have an item for each feature."""

    owner: int
    """Its input in the design."""
    role: int
    ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    rows: Array = field(default_factory=lambda: np.zeros(0))
    totals: Array = field(default_factory=lambda: np.zeros(0))
    """Of the values, weighted."""
    places: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """As `Term.order`, or 0."""
    names: pa.Array = field(default_factory=lambda: pa.array([], pa.large_string()))
    least: float = np.inf
    largest: float = -np.inf
    """With `least`, the range of a number, its gaps aside."""

    def take(self, at: Array) -> TermCounts:
        chosen = self.ids[at], self.rows[at], self.totals[at], self.places[at], self.names.take(at)
        return TermCounts(self.owner, self.role, *chosen, self.least, self.largest)

    @staticmethod
    def summed(parts: Sequence[TermCounts]) -> TermCounts:
        if len(parts) == 1:
            return parts[0]
        ids, rows, totals, places = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("ids", "rows", "totals", "places")
        )
        index = Vocabulary(parts[0].ids)
        slots = index.add(ids)
        firsts = _first_sightings(slots, 0)
        names = pa.concat_arrays([part.names for part in parts]).take(firsts)
        sums = np.bincount(slots, rows), np.bincount(slots, totals)
        found = TermCounts(parts[0].owner, parts[0].role, ids[firsts], *sums, places[firsts], names)
        return replace(found, least=min(part.least for part in parts), largest=max(part.largest for part in parts))

    def trimmed(self, most: int) -> TermCounts:
        """The commonest features, and one more to show that the limit was passed. Each must have its whole count."""
        if len(self.ids) <= most + 1:
            return self
        return self.take(np.lexsort((self.ids, -self.rows))[: most + 1])


def _first_sightings(slots: Array, known: int) -> Array:
    """Where each slot from `known` up first comes. A vocabulary gives new slots in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(np.maximum(slots, known - 1)), prepend=known - 1))


class _TermCounter:
    def __init__(self, owner: int, role: int) -> None:
        self._counts = TermCounts(owner, role)
        self._index = None if role in (VALUE, GAP) else Vocabulary(self._counts.ids)
        self._sums = np.zeros((1, 2))
        """For each feature: its rows, and its weighted total."""
        self._names = [self._counts.names]
        self._places = [self._counts.places]
        self.held_bytes = 0

    def add(self, term: Term, weights: Array) -> None:
        weights = weights if term.indptr is None else np.repeat(weights, np.diff(term.indptr))
        if self._index is None:
            self._add_number(term, weights)
            return
        if term.codes is None:
            rows = np.sign(weights)
        elif are_all_ones(weights):
            rows = weights = np.bincount(term.codes, minlength=len(term.ids))
        else:
            rows = np.bincount(term.codes, np.sign(weights), len(term.ids))
            weights = np.bincount(term.codes, weights, len(term.ids))
        at = np.flatnonzero((term.values != 0) & (weights > 0))
        known = len(self._index)
        slots = self._index.add(term.ids[at])
        if len(self._index) > known:
            self._describe(term, at[_first_sightings(slots, known)])
        self._sums = grown(self._sums, len(self._index))
        self._sums[:, 0] += np.bincount(slots, rows[at], len(self._sums))
        self._sums[:, 1] += np.bincount(slots, (term.values * weights)[at], len(self._sums))

    def _add_number(self, term: Term, weights: Array) -> None:
        values = term.values if weights.all() else term.values[weights > 0]
        self._sums[0, 0] += len(values) if term.role == VALUE else np.count_nonzero(values)
        self._sums[0, 1] += weights @ term.values
        if term.role == VALUE:
            stored = values if values.all() else values[values != 0]  # Until the encoder is fitted, a gap is 0.
            self._counts.least = min(self._counts.least, stored.min(initial=np.inf))
            self._counts.largest = max(self._counts.largest, stored.max(initial=-np.inf))
        if not len(self._counts.ids):
            self._counts.ids = term.ids
            self._describe(term, np.zeros(1, np.int64))

    def _describe(self, term: Term, at: Array) -> None:
        names = term.arrow_names(at)
        if pc.max(pc.binary_length(names)).as_py() > LONGEST_NAME:
            names = pc.utf8_slice_codeunits(names, 0, LONGEST_NAME)
        self._names.append(names)
        self._places.append(0 * at if term.order is None else term.order[at])
        self.held_bytes += names.nbytes + _FEATURE_BYTES * len(at)

    def counts(self) -> TermCounts:
        ids = self._counts.ids if self._index is None else self._index.ids.copy()
        rows, totals = self._sums[: len(ids)].T.copy()
        described = {"places": np.concatenate(self._places), "names": pa.concat_arrays(self._names)}
        return replace(self._counts, ids=ids, rows=rows, totals=totals, **described)


@dataclass
class TableCounts:
    terms: list[TermCounts]
    times: dict[int, TimeCounts]
    """For each column of times."""
    curves: dict[int, Ticks]
    """For each column that is to have a curve."""

    @staticmethod
    def summed(parts: Sequence[TableCounts]) -> TableCounts:
        terms = [TermCounts.summed(own) for own in zip(*(part.terms for part in parts), strict=True)]
        times: dict[int, TimeCounts] = {}
        curves: dict[int, Ticks] = {}
        for part in parts:
            _add_by_column(times, part.times)
            _add_by_column(curves, part.curves)
        return TableCounts(terms, times, curves)

    def split(self, shards: int) -> Iterator[tuple[int, TableCounts]]:
        """By feature id. The times and curves go with shard 0."""
        homes = [term.ids % shards for term in self.terms]
        for shard in range(shards):
            terms = [term.take(np.flatnonzero(own == shard)) for term, own in zip(self.terms, homes, strict=True)]
            yield shard, TableCounts(terms, {}, {}) if shard else replace(self, terms=terms)


def _add_by_column(totals: dict[int, Any], more: dict[int, Any]) -> None:
    for at, counts in more.items():
        totals[at] = totals[at] + counts if at in totals else counts


class TableCounter:
    """Counts some of a partition's rows. Rows of weight 0 do not count."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._counters: list[_TermCounter] = []
        self._curves: dict[int, Ticks] = {}
        self._times: dict[int, TimeCounts] = {}

    def add(self, table: PreparedTable, terms: Iterable[tuple[int, Term]], weights: Array) -> None:
        """`terms` are the design's, of this table."""
        for at, (owner, term) in enumerate(terms):
            if at == len(self._counters):
                self._counters.append(_TermCounter(owner, term.role))
            self._counters[at].add(term, weights)
        for at, column in enumerate(table.columns):
            if isinstance(column, Times):
                own = weights if column.codes is None else np.bincount(column.codes, weights, len(column.micros))
                is_counted = ~column.missing & (own > 0)
                _add_by_column(self._times, {at: TimeCounts.of(column.micros[is_counted], own[is_counted])})
            elif isinstance(column, np.ndarray) and self._design.columns[at].is_curve:
                is_counted = ~np.isnan(column) & (weights > 0)
                kept = slice(None) if is_counted.all() else is_counted
                _add_by_column(self._curves, {at: Ticks.of(keys_of(column[kept]), weights[kept])})

    @property
    def held_bytes(self) -> int:
        return sum(each.held_bytes for each in self._counters)

    def counts(self) -> TableCounts:
        return TableCounts([each.counts() for each in self._counters], self._times, self._curves)


def last_count(rows: Array, features: Array, most: int) -> tuple[float, int]:
    """Where so many `features` have each count: the count at which the limit is reached, and how many of those fit.

    Features of one row that pass the limit all go, since a level that never recurs teaches nothing.
    """
    order = np.argsort(-rows, kind="stable")
    too_many = np.cumsum(features[order]) > most
    if not too_many.any():
        return 0.0, 0
    last = float(rows[order][too_many.argmax()])
    return last, int(most - features[rows > last].sum()) if last > 1 else 0


def commonest(term: TermCounts, most: int) -> Array:
    """Flags for the features that are kept. Ties go by id, so the rows' order and partitions play no part."""
    if len(term.ids) <= most:
        return np.ones(len(term.ids), bool)
    last, room = last_count(term.rows, np.ones(len(term.ids)), most)
    tied, is_kept = np.flatnonzero(term.rows == last), term.rows > last
    is_kept[tied[np.argsort(term.ids[tied])[:room]]] = True
    return is_kept
