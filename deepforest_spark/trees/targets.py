"""Labels as the trees see them, and summed votes as class vectors, predictions and losses."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.blend import predicted
from deepforest_spark.trees.cells import MISSING
from deepforest_spark.trees.extremes import LabelSketch
from deepforest_spark.trees.flat import WHOLE_VOTE
from deepforest_spark.trees.losses import Loss
from fregata_py.core.rows import Array, Csr

MARGIN_UNIT = 1 << 14
"""A boosted member's vote that multiplies a class's odds by e, or under the log link the prediction."""
LEVELS = 2**42
_WILD_KNOTS = 64
_LOG_SPAN = 6.0  # Under the log link, the next layer sees predictions up to e to this power from the mean, either way.


@dataclass(frozen=True)
class Targets:
    """A classifier's targets are positions in its classes. A regressor's are steps up from a label, `low`."""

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
    loss: Loss = Loss()

    @staticmethod
    def of_numbers(labels: LabelSketch, loss: Loss = Loss(), linear: bool = False) -> Targets:  # noqa: B008
        """A lone label counts as the nearest other. With `linear`, wild labels are on the usual ones' scale.

        The log link needs neither: its targets are in proportion to the labels, and are not rounded.
        """
        if loss.is_log:
            targets = Targets(1, 0.0, labels.ends[-1] / LEVELS or 1 / LEVELS, loss=loss)
            mean = targets.encode(labels.sample).mean() or LEVELS / len(labels.sample)
            return replace(targets, edges=mean * np.exp(np.linspace(-_LOG_SPAN, _LOG_SPAN, MISSING - 1)))
        lowest, highest = labels.trusted_range()
        low, high = (lowest, highest) if linear and loss.is_squared else labels.usual_range()
        below, above = max(low - lowest, 0), max(highest - high, 0)
        targets = Targets(1, low, (high - low) / LEVELS or 1.0)
        if below or above:
            shares = np.linspace(0, 1, _WILD_KNOTS + 1)
            down, up = (
                np.geomspace(high - low, high - low + far, len(shares)) - (high - low) for far in (below, above)
            )
            knots = np.array([np.r_[shares, 3 + shares] * (LEVELS / 4), np.r_[low - down[::-1], high + up]])
            kept = np.r_[np.full(_WILD_KNOTS, below > 0), True, True, np.full(_WILD_KNOTS, above > 0)]
            targets = Targets(1, low, 2 * targets.step, knots=knots[:, kept])
        steps = targets.encode(labels.sample) + 1  # A row stores no zero.
        rows = Csr(np.arange(len(steps) + 1), np.zeros(len(steps), np.int64), steps)
        return replace(targets, edges=Bins.of(rows, 1).edges - 1, loss=loss)

    @property
    def has_wild_means(self) -> bool:
        """Whether wild labels need care. A quantile of the targets is that of the labels, but a mean is not."""
        return self.knots is not None and self.loss.is_squared

    @property
    def usual(self) -> tuple[float, float]:
        """The range of the targets that can be averaged."""
        return (LEVELS / 4, 3 * LEVELS / 4) if self.has_wild_means else (-np.inf, np.inf)

    def unit(self, has_margins: bool) -> int:
        """What one voter's votes on a row are divided by."""
        if has_margins and (self.outputs > 1 or self.loss.is_log):
            return MARGIN_UNIT
        return 1 if self.outputs == 1 else WHOLE_VOTE

    def encode(self, labels: Array) -> Array:
        if self.loss.is_log:
            return np.clip(labels / self.step, 0, LEVELS)
        if self.knots is not None:
            return np.rint(np.interp(labels, self.knots[1], self.knots[0]))
        return np.clip(np.rint((labels - self.low) / self.step), 0, LEVELS)

    def decode(self, targets: Array) -> Array:
        """A regressor's labels, within the training rows' range. With `knots`, a mean must be a usual target."""
        if self.knots is not None:
            return np.interp(targets, *self.knots)
        return self.low + self.step * np.clip(targets, 0, LEVELS)

    def apart(self, targets: Array) -> tuple[Array, Array]:
        """The nearest usual targets, and how far the labels are beyond theirs."""
        usual = np.clip(targets, *self.usual)
        return usual, self.decode(targets) - self.decode(usual)

    def means(self, sums: Array, voters: Array | int, has_margins: bool = False) -> Array:
        """One member's mean vote. A forest's is targets or probabilities, and any other member's is their link."""
        return sums / (np.maximum(np.reshape(voters, (-1, 1)), 1) * self.unit(has_margins))

    def class_vectors(self, sums: Array, voters: Array | int, has_margins: bool = False) -> Array:
        """One member's prediction as bins. It is missing for a row that every voter trained on."""
        voters = np.reshape(voters, (-1, 1))
        if has_margins and self.unit(True) == MARGIN_UNIT:
            found = predicted(self.means(sums, voters, True), self.loss.is_log)
            bins = found * MISSING if self.edges is None else np.searchsorted(self.edges, found)
        elif self.edges is not None:
            bins = np.searchsorted(self.edges, sums // np.maximum(voters, 1))
        else:
            bins = sums * (MISSING - 1) // (np.maximum(voters, 1) * WHOLE_VOTE)
        return np.where(voters > 0, np.minimum(bins, MISSING - 1), MISSING).astype(np.uint8)

    def mean_loss(self, outputs: Array, targets: Array, weights: Array) -> float:
        """In the targets' units. For classes it is the Brier score, which is far steadier than accuracy."""
        if self.outputs == 1:
            return float(np.average(self.loss.of(targets, outputs[:, 0]), weights=weights))
        own = outputs[np.arange(len(targets)), targets.astype(np.int64)]
        return float(np.average(np.einsum("rk,rk->r", outputs, outputs) - 2 * own + 1, weights=weights).clip(0))

    def evaluate(self, outputs: Array, targets: Array, weights: Array) -> tuple[float, float]:
        """The loss as a share of the best constant's, and a score: accuracy, RMSE, or the labels' mean loss."""
        if not len(targets):
            return 1.0, 0.0
        error = self.mean_loss(outputs, targets, weights)
        if self.outputs > 1:
            labels = targets.astype(np.int64)
            spread = 1 - ((np.bincount(labels, weights) / weights.sum()) ** 2).sum()
            score = np.average(outputs.argmax(axis=1) == labels, weights=weights)
        else:
            spread = self.mean_loss(np.full_like(outputs, self.loss.best_constant(targets, weights)), targets, weights)
            if self.loss.is_squared:
                score = self.step * error**0.5
            else:
                score = error * self.step ** (2 - self.loss.power if self.loss.is_log else 1)
        return float(error / spread) if spread > 0 else 0.0, float(score)
