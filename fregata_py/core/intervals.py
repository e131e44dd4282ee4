"""Prediction intervals from held-out residuals (split conformal prediction), for any regression.

Rows are binned by their predictions, and a residual is divided by |prediction|^(power / 2). A bin's quantiles give
nested intervals, whose coverage is measured on its rows after any rounding. At a level, each bin gets the narrowest
that covered so much. So the level holds for small and large predictions alike, and for counts with many zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays

_TAILS = np.linspace(1, 0, 201) ** 2 / 2  # On each side, from the narrowest interval to the widest.
FEWEST_ROWS = 20
_ROWS_A_BIN = 1000
_MOST_BINS = 20
_PREFIX = "intervals."
_LEAST_SPREAD = 1e-150


class Band(NamedTuple):
    """The interval at one level."""

    edges: Array
    """The least prediction that each bin but the first takes."""
    lower: Array
    upper: Array
    """With `lower`, each bin's scaled residual."""
    power: float
    least: float
    """0 if no label was negative, and otherwise minus infinity."""
    most: float
    """1 for proportions, and otherwise infinity."""
    is_whole: bool
    """Whether the labels were whole numbers, as the ends then are."""

    def around(self, predictions: Array) -> tuple[Array, Array]:
        spreads = _spreads(predictions, self.power)
        bins = np.searchsorted(self.edges, predictions, "right")
        ends = (predictions + spreads * each[bins] for each in (self.lower, self.upper))
        lower, upper = (np.clip(np.rint(each) + 0.0 if self.is_whole else each, self.least, self.most) for each in ends)
        return lower, upper

    def around_all(self, several: Sequence[Array]) -> tuple[Array, Array]:
        """The least interval that holds those around each of a row's predictions."""
        lowers, uppers = zip(*map(self.around, several), strict=True)
        return np.min(lowers, axis=0), np.max(uppers, axis=0)


@dataclass(frozen=True, eq=False)
class Intervals:
    edges: Array
    lower: Array
    upper: Array
    coverages: Array
    """With `lower` and `upper`, of the shape (tails, bins): the share of new rows that each should cover."""
    rules: Array
    """The power, whether no label was negative, whether all were whole, and whether they are proportions."""

    @staticmethod
    def of(labels: Array, predictions: Array, weights: Array, power: float, are_shares: bool = False) -> Intervals:
        """From rows that the model behind the predictions did not learn from."""
        order = np.argsort(predictions, kind="stable")
        labels, predictions, weights = labels[order], predictions[order], weights[order]
        starts = _bin_starts(labels, predictions)
        residuals = (labels - predictions) / _spreads(predictions, power)
        bins = zip(np.split(residuals, starts[1:]), np.split(weights, starts[1:]), strict=True)
        lower, upper = np.stack([_quantiles(*each) for each in bins], axis=2)
        rules = np.array([power, labels.min() >= 0, (labels == np.rint(labels)).all(), are_shares], float)
        below = predictions[starts[1:] - 1]
        edges = np.maximum((below + predictions[starts[1:]]) / 2, np.nextafter(below, np.inf))
        found = Intervals(edges, lower, upper, np.zeros(lower.shape), rules)

        # The interval from one of n residuals to another covers one of them more than it does of n + 1 new ones.
        sizes = np.diff(starts, append=len(labels))
        slack = 1e-12 * (np.abs(labels) + np.abs(predictions))
        for tail, coverages in enumerate(found.coverages):
            low, high = found._band(np.full(len(starts), tail)).around(predictions)
            is_covered = (low <= labels + slack) & (labels - slack <= high)
            shares = np.add.reduceat(weights * is_covered, starts) / np.add.reduceat(weights, starts)
            coverages[:] = (shares * sizes - 1) / (sizes + 1)
        return found

    def _band(self, tails: Array) -> Band:
        """`tails` has one for each bin."""
        power, is_positive, is_whole, are_shares = self.rules.tolist()
        at = tails, np.arange(len(tails))
        least = 0 if is_positive else -np.inf
        most = 1 if are_shares else np.inf
        return Band(self.edges, self.lower[at], self.upper[at], power, least, most, bool(is_whole))

    def at(self, level: float) -> Band:
        if not 0 < level <= (most := self.coverages.max(axis=0).min()):
            raise InputError(
                f"The interval's level is {level:g}, but must be over 0, and the training rows can vouch for at most "
                f"{most:.4f}. Lower it, or fit more rows."
            )
        return self._band(np.argmax(self.coverages >= level, axis=0))

    def arrays(self) -> Arrays:
        return {_PREFIX + name: array for name, array in vars(self).items()}

    @staticmethod
    def taken_from(arrays: Arrays) -> Intervals | None:
        """The reverse of `arrays`. It removes its own."""
        if _PREFIX + "edges" not in arrays:
            return None
        found = Intervals(*(arrays.pop(_PREFIX + name) for name in Intervals.__dataclass_fields__))
        if not (
            found.lower.shape == found.upper.shape == found.coverages.shape
            and found.lower.shape[1:] == tuple(size + 1 for size in found.edges.shape)
            and found.lower.ndim == 2
            and found.lower.size
            and found.rules.shape == (4,)
            and all(np.isfinite(each).all() for each in vars(found).values())
        ):
            raise ValueError("the intervals' arrays do not fit together")
        return found


def _bin_starts(labels: Array, predictions: Array) -> Array:
    """For rows in the order of their predictions. A long run of equal predictions is a bin of its own."""
    count = int(np.clip(len(labels) // _ROWS_A_BIN, 1, _MOST_BINS))
    # Predictions that do not follow the labels differ only from fold to fold, and bins of them would be the folds.
    if not _rise_together(labels, predictions):
        count = 1
    marks = predictions[np.arange(1, count) * len(labels) // count]
    firsts = np.searchsorted(predictions, marks)
    ends = np.searchsorted(predictions, marks, "right")
    are_long = ends - firsts >= _ROWS_A_BIN // 2
    starts = [0]
    for start in np.union1d(firsts, ends[are_long]).tolist():
        if min(start - starts[-1], len(labels) - start) >= _ROWS_A_BIN // 2:
            starts.append(start)
    return np.array(starts)


def _rise_together(labels: Array, predictions: Array) -> bool:
    """Whether their ranks' correlation is over three standard errors."""
    first, second = (_centred_ranks(each) for each in (labels, predictions))
    return bool((first * second).sum() > 3 * np.sqrt((first**2).sum() * (second**2).mean()))


def _centred_ranks(values: Array) -> Array:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places] - len(values) / 2


def _spreads(predictions: Array, power: float) -> Array:
    return np.maximum(np.abs(predictions) ** (power / 2), _LEAST_SPREAD)


def _quantiles(values: Array, weights: Array) -> Array:
    """At each of the tails: a row for the lower end, and one for the upper."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return values[order][np.searchsorted(shares, [_TAILS, 1 - _TAILS]).clip(max=len(values) - 1)]
