"""Labels as the trees see them, and summed votes as class vectors, predictions and losses."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.cells import MISSING
from deepforest_spark.trees.extremes import LabelSketch
from deepforest_spark.trees.flat import WHOLE_VOTE
from fregata_py.core.rows import Array, Csr

MARGIN_UNIT = 1 << 14
"""A boosted classifier's vote that multiplies a class's odds by e."""
_LEVELS = 2**42
_WILD_KNOTS = 64


@dataclass(frozen=True)
class Targets:
    """A classifier's targets are positions in its classes. A regressor's are whole steps up from its lowest label."""

    outputs: int
    low: float = 0.0
    step: float = 1.0
    edges: Array | None = None
    """What a regressor's predictions are binned by, for the next layer."""
    knots: Array | None = None
    """Where there are wild labels: a row of targets and a row of labels, with straight lines between them.

    The usual labels then take the middle half of the targets, and wild ones the outer quarters, on a log scale. So
    they cost the others no precision, and decide no more splits than an ordinary outlier would.
    """

    @staticmethod
    def of_numbers(labels: LabelSketch, linear: bool = False) -> Targets:
        """A lone label counts as the nearest other. With `linear`, wild labels are on the usual ones' scale."""
        lowest, highest = labels.trusted_range()
        low, high = (lowest, highest) if linear else labels.usual_range()
        below, above = max(low - lowest, 0), max(highest - high, 0)
        targets = Targets(1, low, (high - low) / _LEVELS or 1.0)
        if below or above:
            shares = np.linspace(0, 1, _WILD_KNOTS + 1)
            down, up = (
                np.geomspace(high - low, high - low + far, len(shares)) - (high - low) for far in (below, above)
            )
            knots = np.array([np.r_[shares, 3 + shares] * (_LEVELS / 4), np.r_[low - down[::-1], high + up]])
            kept = np.r_[np.full(_WILD_KNOTS, below > 0), True, True, np.full(_WILD_KNOTS, above > 0)]
            targets = Targets(1, low, 2 * targets.step, knots=knots[:, kept])
        steps = targets.encode(labels.sample) + 1  # A row stores no zero.
        rows = Csr(np.arange(len(steps) + 1), np.zeros(len(steps), np.int64), steps)
        return replace(targets, edges=Bins.of(rows, 1).edges - 1)

    @property
    def usual(self) -> tuple[float, float]:
        """The range of the targets that are not wild."""
        return (-np.inf, np.inf) if self.knots is None else (_LEVELS / 4, 3 * _LEVELS / 4)

    def unit(self, boosted: bool) -> int:
        """What one voter's votes on a row are divided by."""
        return 1 if self.outputs == 1 else MARGIN_UNIT if boosted else WHOLE_VOTE

    def encode(self, labels: Array) -> Array:
        if self.knots is not None:
            return np.rint(np.interp(labels, self.knots[1], self.knots[0]))
        return np.clip(np.rint((labels - self.low) / self.step), 0, _LEVELS)

    def decode(self, targets: Array) -> Array:
        """A regressor's labels, within the training rows' range. With `knots`, a mean must be a usual target."""
        if self.knots is not None:
            return np.interp(targets, *self.knots)
        return self.low + self.step * np.clip(targets, 0, _LEVELS)

    def apart(self, targets: Array) -> tuple[Array, Array]:
        """The nearest usual targets, and how far the labels are beyond theirs."""
        usual = np.clip(targets, *self.usual)
        return usual, self.decode(targets) - self.decode(usual)

    def means(self, sums: Array, voters: Array | int, boosted: bool = False) -> Array:
        """One member's mean vote: targets, probabilities, or a boosted classifier's margins."""
        return sums / (np.maximum(np.reshape(voters, (-1, 1)), 1) * self.unit(boosted))

    def class_vectors(self, sums: Array, voters: Array | int, boosted: bool = False) -> Array:
        """One member's prediction as bins. It is missing for a row that every voter trained on."""
        voters = np.reshape(voters, (-1, 1))
        if self.edges is not None:
            bins = np.searchsorted(self.edges, sums // np.maximum(voters, 1))
        elif boosted:
            bins = softmax(self.means(sums, voters, True), axis=1) * MISSING
        else:
            bins = sums * (MISSING - 1) // (np.maximum(voters, 1) * WHOLE_VOTE)
        return np.where(voters > 0, np.minimum(bins, MISSING - 1), MISSING).astype(np.uint8)

    def evaluate(self, predicted: Array, targets: Array, weights: Array) -> tuple[float, float]:
        """The share of the labels' variance that predictions leave unexplained, and their accuracy or RMSE.

        For classes that share is the Brier score over the prior's. It is far steadier than accuracy.
        """
        if not len(targets):
            return 1.0, 0.0
        if self.outputs == 1:
            error = np.average((predicted[:, 0] - targets) ** 2, weights=weights)
            spread = np.average((targets - np.average(targets, weights=weights)) ** 2, weights=weights)
            score = self.step * error**0.5
        else:
            labels, misses = targets.astype(np.int64), predicted.copy()
            score = np.average(predicted.argmax(axis=1) == labels, weights=weights)
            misses[np.arange(len(labels)), labels] -= 1
            error = np.average(np.einsum("rk,rk->r", misses, misses), weights=weights)
            spread = 1 - ((np.bincount(labels, weights) / weights.sum()) ** 2).sum()
        return float(error / spread) if spread > 0 else 0.0, float(score)
