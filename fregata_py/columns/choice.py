"""From a table's counts to its encoder: which features get a position, and in what order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.columns import knots, terms
from fregata_py.columns.design import Design
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.levels import TableCounts, TermCounts, commonest
from fregata_py.columns.terms import CALENDAR, CODE, GAP, KNOT, LEVEL, PAIR, POSITION, VALUE, VECTOR, WORD, InputColumn
from fregata_py.columns.times import TimeCounts
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.optim.layout import Group

MOST_LEVELS = 1_000_000
"""The default limit on a term of a linear model, and the limit on a vector's positions and on a forest's ranks."""
_FEWEST_TEXTS = 2  # That must have a pair of words, for it to be a feature.


class Style(NamedTuple):
    most_levels: int
    """Of one term, that get a position of their own."""
    flagged: int | None = None
    """Set for trees. Gaps in numbers then stay NaN, and only so many of a category's levels get a position. The others
    share one, which holds their rank: from the rarest up, or if no level is flagged, from the commonest down."""
    since: Mapping[str, float] | None = None
    """Where a fit goes on from a model, whose periods then stand: the day on which each time column's rows began."""
    earlier: Design | None = None
    """That model's, whose knots stand too."""
    plain_times: bool = False
    """Whether a time is just its days and a flag for each calendar level, as in a forest's backup of format 1 to 3."""

    @property
    def for_trees(self) -> bool:
        return self.flagged is not None

    def counted(self, role: int) -> int:
        """How many of a term's features the encoder can use."""
        is_unlimited = role in (POSITION, CALENDAR) or (bool(self.flagged) and role == LEVEL)
        return max(self.most_levels, MOST_LEVELS * is_unlimited)


class ChosenFeatures(NamedTuple):
    encoder: Encoder
    groups: list[Group]
    """Positions of which every training row has exactly one: some levels, and perhaps a flag for gaps."""
    categories: dict[int, int]
    """The positions that hold the rank of any of a category's levels, or 0 for a new one, and how many values."""
    middles: dict[str, Array]
    """Of each time column's periods, in days."""
    pairs: Array
    """The positions of pairs of words."""
    later_values: dict[int, float]
    """For trees: each time's position, and the value that it has for any time after the training rows'."""


def chosen(design: Design, counts: TableCounts, style: Style, rows: int, weight: float) -> ChosenFeatures:
    """`weight` is that of all the rows."""
    chooser = _Chooser(design, counts, style, rows, weight)
    for _, own in groupby(counts.terms, lambda term: term.owner):
        chooser.add_input(list(own))
    return chooser.result()


class _Positions(NamedTuple):
    """Some of an encoder's arrays."""

    ids: Array
    positions: Array
    scales: Array
    owners: Array
    means: Array
    names: pa.Array
    id_names: pa.Array


class _Chooser:
    """Gives out the positions, one input after another."""

    def __init__(self, design: Design, counts: TableCounts, style: Style, rows: int, weight: float) -> None:
        self._design = Design(list(design.columns), design.inputs)
        self._times, self._style, self._rows, self._weight = counts.times, style, rows, weight
        self._parts: list[_Positions] = []
        self._width = 0
        self._groups: list[Group] = []
        self._categories: dict[int, int] = {}
        self._middles: dict[str, Array] = {}
        self._later_values: dict[int, float] = {}
        self._pairs = [np.zeros(0, np.int64)]
        columns = self._design.columns
        for at, times in counts.times.items():
            if not (columns[at].is_level or style.plain_times):
                columns[at] = replace(columns[at], repeated=times.repeated((style.since or {}).get(columns[at].name)))
        earlier = {each.name: each.knots for each in style.earlier.columns if each.is_curve} if style.earlier else {}
        for at, ticks in counts.curves.items():
            places, shares = earlier.get(columns[at].name) or knots.placed(ticks, rows, columns[at].direction != 0)
            columns[at] = replace(columns[at], knot_places=places.tolist(), knot_shares=shares.tolist())

    def result(self) -> ChosenFeatures:
        *arrays, names, id_names = zip(*self._parts, strict=True)
        if not self._width:
            raise InputError("featuresCols give no feature: they are empty, or no level recurs. Add other columns.")
        encoder = Encoder(self._design, *map(np.concatenate, arrays), pa.concat_arrays(names))  # type: ignore[call-arg]
        if self._style.for_trees:
            encoder = replace(encoder, id_names=pa.concat_arrays(id_names))
        pairs = np.concatenate(self._pairs)
        return ChosenFeatures(encoder, self._groups, self._categories, self._middles, pairs, self._later_values)

    def add_input(self, own: list[TermCounts]) -> None:
        """`own` are the terms of one input."""
        owner = own[0].owner
        at = self._design.inputs[owner][0]
        is_number, periods = own[0].role == VALUE, None
        if self._design.curves_of(owner):
            self._add_curves(own.pop(0))
        elif is_number:
            own[0], periods = self._fitted_number(at, own[0], own[1])
        gap_flag = np.zeros(0, np.int64)
        for term in own:
            usable = self._usable(term, at, is_number)
            kept, rare = _split(usable, self._style, self._design.columns[at].kind == CODE)
            positions = self._add(kept)
            if term.role == GAP:
                gap_flag = positions
            elif term.role == PAIR:
                self._pairs.append(positions)
            elif term.role in (LEVEL, CALENDAR) and 1 < len(kept.ids) == len(term.ids):
                self._groups.append(Group(positions, gap_flag[: term.role == CALENDAR]))
            if len(rare.ids):
                self._add_ranks(rare, at)
        if periods:
            self._add(periods)

    def _fitted_number(self, at: int, values: TermCounts, gaps: TermCounts) -> tuple[TermCounts, TermCounts | None]:
        """Give the column its fill, and a time its periods. Gives the number's counts, and the periods'."""
        columns, style, times = self._design.columns, self._style, self._times.get(at)
        mean = _mean(values, gaps, self._weight)
        columns[at] = replace(columns[at], fill=np.nan if style.for_trees else mean)
        values = replace(values, totals=np.array([mean * self._weight]))
        if not (times and len(times.ticks.firsts) and style.since is None) or style.plain_times:
            return values, None
        if style.for_trees:
            columns[at] = replace(columns[at], periods=times.range_for_trees())
            self._later_values[self._width] = columns[at].periods[-1]
            return values, None
        columns[at], self._middles[columns[at].name], periods = _periods(columns[at], times, values)
        return values, periods

    def _usable(self, term: TermCounts, at: int, is_number: bool) -> TermCounts:
        """Without the features that could teach nothing."""
        if term.role == CALENDAR and not self._style.plain_times:
            can_differ = len(term.ids) > 1 or self._style.since is not None
            return term.take(np.flatnonzero(_are_repeated(self._design.columns[at], term) & can_differ))
        if term.role == GAP and (not term.rows[0] or (self._style.for_trees and is_number)):
            return term.take(np.zeros(0, np.int64))
        if term.role == PAIR:
            return term.take(np.flatnonzero(term.rows >= _FEWEST_TEXTS))
        return term

    def _add(self, term: TermCounts) -> Array:
        """A position for each feature. Gives those."""
        count = len(term.ids)
        positions = self._width + np.arange(count)
        scales, means = np.ones(count), term.totals / self._weight
        if term.role in (WORD, PAIR):
            # The inverse document frequency, smoothed as if one more text had every word.
            scales += np.log((1 + self._rows) / (1 + term.rows))
            means = means * scales / np.sqrt(means @ scales**2)  # Roughly, until a fit has surveyed the rows.
        owners = np.full(count, term.owner)
        self._parts.append(_Positions(term.ids, positions, scales, owners, means, term.names, term.names))
        self._width += count
        return positions

    def _add_curves(self, term: TermCounts) -> None:
        """Every knot gets a position for every level, since a curve goes on between the rows of its level.

        `term` has the levels of a cross, or is a number alone.
        """
        design, owner = self._design, term.owner
        shares = reduce(np.kron, [each.shares for each in design.curves_of(owner).values()])
        if term.role == VALUE:
            level_ids, level_names, totals = np.zeros(1, np.int64), [""], np.array([self._weight])
        else:
            levels, _ = _split(term, Style(max(self._style.most_levels // len(shares), 1)), False)
            level_ids, level_names, totals = levels.ids, levels.names.to_pylist(), levels.totals
        ids = design.knot_ids(owner, level_ids)
        names = pa.array(design.knot_names(owner, level_names), pa.large_string())
        self._add(TermCounts(owner, KNOT, ids, totals=np.kron(totals, shares), names=names))

    def _add_ranks(self, rare: TermCounts, at: int) -> None:
        """One position, which holds a level's rank."""
        ranks = np.arange(len(rare.ids)) + 1.0
        name = self._design.input_names[rare.owner]
        if self._style.flagged:
            name = f"{name} (rank of a rare level)"
        else:
            ranks = ranks[::-1]
            self._categories[self._width] = len(ranks) + 1
            if rare.role == CALENDAR:
                name = rare.names[0].as_py().rpartition("=")[0]
            elif self._design.columns[at].kind == VECTOR:
                name = rare.names[0].as_py().partition("=")[0]
        means, names = np.array([ranks @ rare.totals / self._weight]), pa.array([name], pa.large_string())
        positions = np.full(len(ranks), self._width)
        self._parts.append(_Positions(rare.ids, positions, ranks, np.array([rare.owner]), means, names, rare.names))
        self._width += 1


def _mean(values: TermCounts, gaps: TermCounts, weight: float) -> float:
    """Of a number, which then stands in for its gaps. A constant's is exact, so that the gaps do not make it vary."""
    if gaps.rows[0] >= values.rows[0]:
        return 0.0
    mean = float(values.totals[0] / (weight - gaps.totals[0]))
    return float(values.least) if values.least == values.largest and math.isclose(mean, values.least) else mean


def _are_repeated(column: InputColumn, term: TermCounts) -> Array:
    """For each level of a calendar part, whether it has come round again."""
    ids = [each[column.repeated[part]] for part, each in terms.calendar_ids(column.name).items()]
    return np.isin(term.ids, np.concatenate(ids))


def _periods(column: InputColumn, times: TimeCounts, trend: TermCounts) -> tuple[InputColumn, Array, TermCounts]:
    """The column with its periods, their middles, and their features, of which the last is the days outside them."""
    edges, middles, weights = times.periods(trend.rows[0])
    column = replace(column, periods=edges)
    flags = terms.period_term(column)
    ids = np.append(terms.finished(flags.ids), terms.overshoot_ids(column.name))
    names = [*flags.names(np.arange(len(flags.ids))), f"{column.name} (days outside the periods)"]
    totals = np.concatenate([[0], weights, [0, 0]])
    return (
        column,
        middles,
        TermCounts(trend.owner, CALENDAR, ids, totals=totals, names=pa.array(names, pa.large_string())),
    )


def _split(term: TermCounts, style: Style, is_code: bool) -> tuple[TermCounts, TermCounts]:
    """The features that get a position, in their order, and those that get a rank, from the rarest up."""
    # With a flag for each weekday, trees would single out days. As a category, it groups those that are alike.
    is_category = term.role == LEVEL or (term.role == CALENDAR and style.flagged == 0 and not style.plain_times)
    most = style.flagged if style.flagged is not None and is_category else style.counted(term.role)
    is_own = commonest(term, most)
    is_rare = ~is_own & commonest(term, style.counted(term.role))
    # Among whole numbers the shorter is the smaller.
    places = pc.utf8_length(term.names) if is_code else term.places
    keys = pa.table({"place": places, "name": term.names, "id": term.ids})
    if not is_code and not term.places.any():
        keys = keys.drop_columns("place")  # Arrow sorts fastest by its first key.
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy().astype(np.int64)
    rare = order[is_rare[order]]
    return term.take(order[is_own[order]]), term.take(rare[np.argsort(term.rows[rare], kind="stable")])
