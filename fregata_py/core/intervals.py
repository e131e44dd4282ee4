"""Prediction intervals from held-out residuals (split conformal prediction), for any regression.

A residual is divided by |prediction|^(power / 2), and rows are binned by their predictions. For each of a range of tail
shares, the bins' quantiles make a band. The bands are nested, and each one's coverage is measured on those rows. A
level gets the narrowest band that covered it, so counts with many zeros are covered as exactly as other labels.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, Arrays

_TAILS = np.linspace(1, 0, 201) ** 2 / 2  # On each side, from the narrowest band to the widest.
_ROWS_A_BIN = 1000
_MOST_BINS = 20
_PREFIX = "intervals."
_LEAST_SPREAD = 1e-150


class Band(NamedTuple):
    """The interval at one level."""

    centres: Array
    """Each bin's mean prediction, ascending."""
    lower: Array
    upper: Array
    """With `lower`, the scaled residuals at the centres. Between those they are interpolated."""
    power: float
    least: float
    """0 if no label was negative, and otherwise minus infinity."""
    is_whole: bool
    """Whether the labels were whole numbers, as the ends then are."""

    def around(self, predictions: Array) -> tuple[Array, Array]:
        spreads = _spreads(predictions, self.power)
        ends = (predictions + spreads * np.interp(predictions, self.centres, each) for each in (self.lower, self.upper))
        lower, upper = (np.maximum(np.rint(each) + 0.0 if self.is_whole else each, self.least) for each in ends)
        return lower, upper


@dataclass(frozen=True, eq=False)
class Intervals:
    centres: Array
    lower: Array
    upper: Array
    """With `lower`, of the shape (bands, bins)."""
    coverages: Array
    """For each band, the share of new rows that it can be expected to cover."""
    rules: Array
    """The power, whether no label was negative, and whether all were whole."""

    @staticmethod
    def of(labels: Array, predictions: Array, weights: Array, power: float) -> Intervals:
        """From rows that the model behind the predictions did not learn from."""
        order = np.argsort(predictions, kind="stable")
        labels, predictions, weights = labels[order], predictions[order], weights[order]
        count = int(np.clip(len(labels) // _ROWS_A_BIN, 1, _MOST_BINS))
        starts = np.unique(np.searchsorted(predictions, predictions[np.arange(count) * len(labels) // count]))
        residuals = (labels - predictions) / _spreads(predictions, power)
        bins = zip(np.split(residuals, starts[1:]), np.split(weights, starts[1:]), strict=True)
        lower, upper = np.stack([_quantiles(*each) for each in bins], axis=2)
        centres = np.add.reduceat(predictions, starts) / np.diff(starts, append=len(labels))
        rules = np.array([power, labels.min() >= 0, (labels == np.rint(labels)).all()], float)
        found = Intervals(centres, lower, upper, np.zeros(len(_TAILS)), rules)

        # The interval from one of n residuals to another covers one of them more than it does of n + 1 new ones.
        for band in range(len(_TAILS)):
            low, high = found._band(band).around(predictions)
            slack = 1e-12 * np.abs(labels)
            covered = len(labels) * np.average((low <= labels + slack) & (labels - slack <= high), weights=weights)
            found.coverages[band] = (covered - len(starts)) / (len(labels) + len(starts))
        return found

    def _band(self, at: int) -> Band:
        power, is_positive, is_whole = self.rules.tolist()
        return Band(self.centres, self.lower[at], self.upper[at], power, 0 if is_positive else -np.inf, bool(is_whole))

    def at(self, level: float) -> Band:
        if not 0 < level <= self.coverages.max():
            raise InputError(
                f"The interval's level is {level:g}, but must be over 0, and the training rows can vouch for at most "
                f"{max(self.coverages.max(), 0):.4f}. Lower it, or fit more rows."
            )
        return self._band(int(np.argmax(self.coverages >= level)))

    def arrays(self) -> Arrays:
        return {_PREFIX + name: array for name, array in vars(self).items()}

    @staticmethod
    def taken_from(arrays: Arrays) -> Intervals | None:
        """The reverse of `arrays`. It removes its own."""
        if _PREFIX + "centres" not in arrays:
            return None
        found = Intervals(*(arrays.pop(_PREFIX + name) for name in Intervals.__dataclass_fields__))
        if not (
            found.lower.shape == found.upper.shape == (*found.coverages.shape, *found.centres.shape)
            and found.lower.ndim == 2
            and found.lower.size
            and found.rules.shape == (3,)
            and all(np.isfinite(each).all() for each in vars(found).values())
        ):
            raise ValueError("the intervals' arrays do not fit together")
        return found


def _spreads(predictions: Array, power: float) -> Array:
    return np.maximum(np.abs(predictions) ** (power / 2), _LEAST_SPREAD)


def _quantiles(values: Array, weights: Array) -> Array:
    """At each of the tails: a row for the lower end, and one for the upper."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return values[order][np.searchsorted(shares, [_TAILS, 1 - _TAILS]).clip(max=len(values) - 1)]
