"""Counting a table's features, on the workers, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fregata_py.arrow import batches, labels
from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import cells
from fregata_py.columns.design import Design
from fregata_py.columns.terms import GAP, INSTANT, TIMES, VALUE, Term
from fregata_py.core.rows import Array, grown
from fregata_py.solver.vocabulary import Vocabulary

MOST_HELD = 1 << 17
"""The features of one term that a task counts. Past that, Spark counts them."""
MOST_DAYS = 20  # Enough to tell the months and the weekdays from the trend.
_LONGEST_NAME = 300
COUNTS_SCHEMA = "term int, id long, rows double, total double, place long, name string"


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
    is_whole: bool = True
    """False once there are too many features, and then it has none."""

    def take(self, at: Array) -> TermCounts:
        chosen = self.ids[at], self.rows[at], self.totals[at], self.places[at], self.names.take(at)
        return TermCounts(self.owner, self.role, *chosen, self.is_whole)

    @staticmethod
    def summed(parts: Sequence[TermCounts], most: float = MOST_HELD) -> TermCounts:
        owner, role = parts[0].owner, parts[0].role
        ids, rows, totals, places = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("ids", "rows", "totals", "places")
        )
        ids, firsts, at = np.unique(ids, return_index=True, return_inverse=True)
        if len(ids) > most or not all(part.is_whole for part in parts):
            return TermCounts(owner, role, is_whole=False)
        names = pa.concat_arrays([part.names for part in parts]).take(firsts)
        return TermCounts(owner, role, ids, np.bincount(at, rows), np.bincount(at, totals), places[firsts], names)


class _TermCounter:
    def __init__(self, owner: int, role: int, most: float = MOST_HELD) -> None:
        self._most = most
        self._start(TermCounts(owner, role))

    def _start(self, blank: TermCounts) -> None:
        self._counts, self._index = blank, None if blank.role in (VALUE, GAP) else Vocabulary(blank.ids)
        self._sums, self._names, self._places = np.zeros((1, 2)), [self._counts.names], [self._counts.places]

    def add(self, term: Term, weights: Array) -> None:
        if not self._counts.is_whole:
            return
        weights = weights if term.indptr is None else np.repeat(weights, np.diff(term.indptr))
        if self._index is None:
            self._sums += (
                np.count_nonzero(weights > 0 if term.role == VALUE else weights * term.values > 0),
                weights @ term.values,
            )
            if not len(self._counts.ids):
                self._counts.ids = term.ids
                self._describe(term, np.zeros(1, np.int64))
            return
        rows: Array = np.sign(weights)
        if term.codes is not None:
            rows, weights = (np.bincount(term.codes, each, len(term.ids)) for each in (rows, weights))
        at, known = np.flatnonzero((term.values != 0) & (weights > 0)), len(self._index)
        slots = self._index.add(term.ids[at])
        if len(self._index) > self._most:
            self._start(TermCounts(self._counts.owner, self._counts.role, is_whole=False))
            return
        if len(new := np.flatnonzero(slots >= known)):
            self._describe(term, at[new[np.unique(slots[new], return_index=True)[1]]])
        self._sums = grown(self._sums, len(self._index))
        self._sums[:, 0] += np.bincount(slots, rows[at], len(self._sums))
        self._sums[:, 1] += np.bincount(slots, (term.values * weights)[at], len(self._sums))

    def _describe(self, term: Term, at: Array) -> None:
        self._names.append(pa.array([name[:_LONGEST_NAME] for name in term.names(at)], pa.large_string()))
        self._places.append(0 * at if term.order is None else term.order[at])

    def counts(self) -> TermCounts:
        found, ids = self._counts, self._counts.ids if self._index is None else self._index.ids.copy()
        described = np.concatenate(self._places), pa.concat_arrays(self._names)
        rows, totals = self._sums[: len(ids)].T
        return TermCounts(found.owner, found.role, ids, rows, totals, *described, found.is_whole)


@dataclass
class TableCounts:
    terms: list[TermCounts]
    """Empty if there were no rows."""
    days: dict[int, Array]
    """For each column of times, up to `MOST_DAYS` of its distinct days."""

    def __add__(self, other: TableCounts) -> TableCounts:
        if not (self.terms and other.terms):
            return self if self.terms else other
        terms = [TermCounts.summed(pair) for pair in zip(self.terms, other.terms, strict=True)]
        return TableCounts(terms, {at: np.union1d(days, other.days[at])[:MOST_DAYS] for at, days in self.days.items()})


@dataclass(frozen=True)
class CountingTask:
    """Rows of weight 0 do not count."""

    design: Design
    names: ColumnNames

    def _weighed(self, partition: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Array]]:
        return ((batch, labels.weights(batch, self.names)) for batch in batches.sliced(partition))

    def count(self, partition: Iterable[pa.RecordBatch]) -> TableCounts:
        counters: dict[int, _TermCounter] = {}
        days = {at: np.zeros(0, np.int64) for at, each in enumerate(self.design.columns) if each.kind in TIMES}
        for batch, weights in self._weighed(partition):
            for at, (owner, term) in enumerate(self.design.terms(batch)):
                counters[at] = counters.get(at) or _TermCounter(owner, term.role)
                counters[at].add(term, weights)
            for at in [at for at in days if len(days[at]) < MOST_DAYS]:
                column = self.design.columns[at]
                micros, missing = cells.moments(batch[f"cells{at}"], column.name, column.kind == INSTANT, column.zone)
                days[at] = np.union1d(days[at], micros[~missing & (weights > 0)] // cells.DAY)[:MOST_DAYS]
        return TableCounts([each.counts() for each in counters.values()], days)

    def by_batch(self, wanted: set[int], partition: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Each batch's counts of some terms, as rows of `COUNTS_SCHEMA`, for Spark to sum."""
        for batch, weights in self._weighed(partition):
            for at, (owner, term) in enumerate(self.design.terms(batch)):
                if at in wanted:
                    counter = _TermCounter(owner, term.role, np.inf)
                    counter.add(term, weights)
                    found = counter.counts()
                    arrays = np.full(len(found.ids), at, np.int32), found.ids, found.rows, found.totals, found.places
                    names = [each.split()[0] for each in COUNTS_SCHEMA.split(",")]
                    yield pa.record_batch([*map(pa.array, arrays), found.names.cast(pa.string())], names)


def fewest_rows(rows: Array, features: Array, most: int) -> float:
    """The least count that is kept, where so many `features` have each count. Those that tie go or stay together."""
    order = np.argsort(-rows, kind="stable")
    too_many = np.cumsum(features[order]) > most
    return float(rows[order][too_many.argmax()]) + 1 if too_many.any() else 1
