"""A curve is straight between its knots, and level outside them. This places the knots, and finds a row's two."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fregata_py.columns.histograms import Ticks, numbers_of
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array

_MOST_KNOTS = 64
_MOST_MONOTONE_KNOTS = 32
_FEWEST_KNOTS = 8
_ROWS_A_KNOT = 8
_KEPT_WHOLE = 2  # A column with up to this many times as many different values as knots has a knot at each.
_TAIL_SHARES = 1 / 4, 1 / 16  # Of the weight between two knots. There are more knots so far from each end.
_CROSSED_KNOTS = {1: 12, 2: 24}  # By the number of curves in a cross.


class Knots(NamedTuple):
    places: Array
    """Ascending."""
    shares: Array
    """Of the training rows' weight. A row between two knots counts for both, and more for the nearer."""

    @property
    def median(self) -> int:
        return int(np.searchsorted(np.cumsum(self.shares), self.shares.sum() / 2))

    def for_cross(self, curves: int) -> Knots:
        """Fewer of them, for a cross that has so many curves."""
        if len(self.places) <= _CROSSED_KNOTS[curves]:
            return self
        kept = np.linspace(0, len(self.places) - 1, _CROSSED_KNOTS[curves]).round().astype(int)
        return _weighed(self.places[kept], self.places, self.shares)


def placed(ticks: Ticks, rows: int, is_monotone: bool) -> Knots:
    """At quantiles of the column. A value that fills a quantile by itself has knots on both sides, so it can spike."""
    firsts, lasts = numbers_of(ticks.firsts), numbers_of(ticks.lasts)
    if not len(firsts):
        return Knots(np.zeros(1), np.ones(1))
    count = int(np.clip(rows // _ROWS_A_KNOT, _FEWEST_KNOTS, _MOST_MONOTONE_KNOTS if is_monotone else _MOST_KNOTS))
    middles = firsts + (lasts - firsts) / 2
    if len(firsts) <= _KEPT_WHOLE * count:
        return _weighed(np.union1d(firsts, lasts), middles, ticks.weights)

    weights = ticks.weights
    for _ in range(count):  # However heavy a value is, it takes only one quantile.
        weights = np.minimum(weights, weights.sum() / count)
    tails = np.array(_TAIL_SHARES) / count
    quantiles = np.concatenate([np.arange(count) / count, tails, 1 - tails])
    chosen = np.searchsorted(np.cumsum(weights), quantiles * weights.sum())
    heavy = np.flatnonzero(weights < ticks.weights)
    starts = np.concatenate([chosen, heavy, heavy + 1]).clip(0, len(firsts) - 1)
    ends = np.concatenate([heavy - 1, heavy, [len(firsts) - 1]]).clip(0)
    return _weighed(np.union1d(firsts[starts], lasts[ends]), middles, ticks.weights)


def _weighed(places: Array, values: Array, weights: Array) -> Knots:
    knots, shares = located(places, values)
    totals = np.bincount(knots.ravel(), (shares * weights).ravel(), len(places))
    return Knots(places, totals / totals.sum())


def located(places: Array, values: Array) -> tuple[Array, Array]:
    """Each value's lower and upper knot, and its share in each. Both have the shape (2, values). NaN has no share."""
    knots = np.empty((2, len(values)), np.int32)
    shares = np.empty((2, len(values)))
    _locate(np.array(places, np.float64), np.require(values, np.float64, ["C", "W"]), knots, shares)
    return knots, shares


@lean
def _locate(places: Array, values: Array, knots: Array, shares: Array) -> None:
    last = len(places) - 1
    for row in range(len(values)):
        value = values[row]
        lower, left = 0, last + 1
        while left > 1:  # A binary search with no branch on the value, which the processor could not predict.
            half = left >> 1
            lower += half * (places[np.uint64(lower + half)] <= value)
            left -= half
        upper = min(lower + 1, last)
        start, end = places[np.uint64(lower)], places[np.uint64(upper)]
        share = (value - start) / (end - start) if start < value < end else 0.0
        knots[0, row] = lower
        knots[1, row] = upper
        shares[0, row] = 1 - share if value == value else 0.0
        shares[1, row] = share
