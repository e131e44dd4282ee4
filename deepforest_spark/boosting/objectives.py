"""What boosting minimises. An objective holds each row's margins, and the loss's derivatives at them.

A residual is the negative gradient in a margin, and a curvature is the Hessian's diagonal. The training rows come
first, and then the judges.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepforest_spark.trees.losses import leaf_quantiles
from deepforest_spark.trees.targets import MARGIN_UNIT, Targets
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array, cached_parts

_LARGEST_STEP = 4.0  # Of a leaf, in log-odds or in the logarithm of the mean.
_QUANTILE_ROWS = 100_000  # From which a round finds its leaves' quantiles.


class FoldRows(NamedTuple):
    targets: Array
    weights: Array
    """With `targets`, for all the rows."""
    training: Array
    judging: Array
    """The numbers of the rows that a model trains on, of which there must be some, and of those that it stops by."""


class LeafSums(NamedTuple):
    """By leaf and output, over some rows."""

    gradients: Array
    hessians: Array


@dataclass(frozen=True)
class Scale:
    """Between the trees' targets and votes, and labels and margins whose size is about 1."""

    kind: Targets
    first: Array
    """The best constant vote for each output."""
    origin: float
    unit: float
    """A vote is `origin + unit * margin`."""

    @staticmethod
    def of(kind: Targets, targets: Array, weights: Array) -> Scale:
        if kind.outputs > 1:
            counts = np.bincount(targets.astype(np.int64), weights / weights.mean(), kind.outputs) + 0.5
            return Scale(kind, np.rint(MARGIN_UNIT * np.log(counts / counts[0])), 0.0, MARGIN_UNIT)
        constant = kind.loss.best_constant(targets, weights)
        if kind.loss.is_log:
            first = round(MARGIN_UNIT * math.log(constant))
            return Scale(kind, np.array([first], float), first, MARGIN_UNIT)
        return Scale(kind, np.rint([constant]), round(constant), float(np.std(targets)) or 1.0)

    def margins(self, votes: Array) -> Array:
        return (votes - self.origin) / self.unit

    def votes(self, margin: float) -> float:
        return self.origin + self.unit * margin

    def labels(self, targets: Array) -> Array:
        if self.kind.outputs > 1:
            return targets
        return targets / math.exp(self.origin / self.unit) if self.kind.loss.is_log else self.margins(targets)


class BoostingObjective:
    """Squared error. The others replace its parts."""

    def __init__(self, scale: Scale, targets: Array, weights: Array, training: int, votes: Array) -> None:
        """`votes` are those so far, by output, or by row and output. The first `training` rows are learnt from."""
        self.width = scale.kind.outputs if scale.kind.outputs > 2 else 1
        """The margins of a row. Two classes need only one."""
        self.weights = weights
        self.training = np.s_[:training]
        self.judges = np.s_[training:]
        self._loss = scale.kind.loss
        self._labels = scale.labels(targets)
        self._margins = np.empty((len(targets), self.width))
        self._margins[:] = scale.margins(votes[..., -self.width :])
        self.residuals = np.zeros(self._margins.shape, np.float32)
        self.curvatures = np.ones(self._margins.shape, np.float32)
        self.advance(np.zeros(len(targets), np.uint16), np.zeros((1, self.width)))

    @staticmethod
    def of(scale: Scale, targets: Array, weights: Array, training: int, votes: Array) -> BoostingObjective:
        kind: type[BoostingObjective] = BoostingObjective
        if scale.kind.outputs > 1:
            kind = _LogLoss
        elif scale.kind.loss.is_log:
            kind = _Deviance
        elif scale.kind.loss.quantile is not None:
            kind = _Pinball
        return kind(scale, targets, weights, training, votes)

    def advance(self, leaves: Array, steps: Array) -> None:
        """Add each row's leaf's step to its margins, and find the derivatives there."""
        _add_steps(self._margins, leaves, steps)
        np.subtract(self._labels, self._margins[:, 0], out=self.residuals[:, 0], casting="same_kind")

    def held_out_loss(self) -> float:
        judges = self.judges
        return float((self.weights[judges] * self._loss.of(self._labels[judges], self._predictions(judges))).sum())

    def _predictions(self, rows: slice) -> Array:
        return self._margins[rows, 0]

    def noise(self) -> float:
        """A held-out residual's variance, for each unit of curvature."""
        weights = self.weights[self.judges]
        squares = (weights * np.square(self.residuals[self.judges, 0], dtype=np.float64)).sum()
        return float(squares / max((weights * self.curvatures[self.judges, 0]).sum(), 1e-300))

    def sizes(self) -> Array:
        """Each training row's residual, whose size says how much is to be learnt from it."""
        return self.residuals[self.training, 0]

    def steps(self, leaves: Array, sums: LeafSums, ridge: float) -> Array:
        """What would suit each leaf's training rows best: Newton's step."""
        return sums.gradients / (sums.hessians + ridge)


class _Deviance(BoostingObjective):
    def advance(self, leaves: Array, steps: Array) -> None:
        _add_steps(self._margins, leaves, steps)
        family = self._loss.family
        for rows in cached_parts(self._margins):
            found = family.derivatives(self._margins[rows], self._labels[rows], has_loss=False)
            self.residuals[rows] = -found.gradient
            self.curvatures[rows] = found.curvature

    def _predictions(self, rows: slice) -> Array:
        return np.exp(self._margins[rows, 0])

    def steps(self, leaves: Array, sums: LeafSums, ridge: float) -> Array:
        """The logarithm of what the leaf's labels are over its predictions. Newton's step would overshoot that."""
        return np.log(np.maximum(1 + super().steps(leaves, sums, ridge), math.exp(-_LARGEST_STEP)))


class _Pinball(BoostingObjective):
    """Its gradient says only which way a row pulls. That chooses the splits, and a leaf's step is a quantile."""

    _turn = 0

    def advance(self, leaves: Array, steps: Array) -> None:
        _add_steps(self._margins, leaves, steps)
        self.residuals[:, 0] = self._loss.residuals(self._labels, self._margins[:, 0])

    def steps(self, leaves: Array, sums: LeafSums, ridge: float) -> Array:
        assert self._loss.quantile is not None
        turns = -(-self.training.stop // _QUANTILE_ROWS)
        self._turn += 1
        rows = np.s_[self._turn % turns : self.training.stop : turns]
        misses = self._labels[rows] - self._margins[rows, 0]
        given = np.ascontiguousarray(self.weights[rows]), np.ascontiguousarray(leaves[rows])
        quantiles = leaf_quantiles(misses, *given, len(sums.hessians), self._loss.quantile)
        return quantiles[:, None] * sums.hessians / (sums.hessians + ridge)


class _LogLoss(BoostingObjective):
    def advance(self, leaves: Array, steps: Array) -> None:
        _add_steps(self._margins, leaves, steps)
        if self.width == 1:
            _logistic(self._margins.ravel(), self._labels, self.residuals.ravel(), self.curvatures.ravel())
        else:
            _softmax(self._margins, self._labels, self.residuals, self.curvatures)

    def _own_residuals(self, rows: slice) -> Array:
        """Those of each row's own class, whose size is 1 less its probability."""
        if self.width == 1:
            return self.residuals[rows, 0]
        return np.take_along_axis(self.residuals[rows], self._labels[rows, None].astype(np.int64), 1)[:, 0]

    def held_out_loss(self) -> float:
        chances = np.maximum(1 - np.abs(self._own_residuals(self.judges), dtype=np.float64), 1e-12)
        return -float((self.weights[self.judges] * np.log(chances)).sum())

    def noise(self) -> float:
        return 1.0

    def sizes(self) -> Array:
        return self._own_residuals(self.training)

    def steps(self, leaves: Array, sums: LeafSums, ridge: float) -> Array:
        return np.clip(super().steps(leaves, sums, ridge), -_LARGEST_STEP, _LARGEST_STEP)


@lean
def _add_steps(margins: Array, leaves: Array, steps: Array) -> None:
    if margins.shape[1] == 1:  # With no inner loop, it is several times as quick.
        for row in range(len(margins)):
            margins[row, 0] += steps[leaves[row], 0]
        return
    for row in range(len(margins)):
        for k in range(margins.shape[1]):
            margins[row, k] += steps[leaves[row], k]


@inlined
def _exp(x: float) -> float:
    """To four digits, in arithmetic that is vectorised, and the same on every platform."""
    t = min(max(x, -25.0), 25.0) / 256
    t = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24))))
    for _ in range(8):
        t *= t
    return t


@lean
def _logistic(margins: Array, labels: Array, residuals: Array, curvatures: Array) -> None:
    for row in range(len(margins)):
        chance = 1 / (1 + _exp(-margins[row]))
        residuals[row] = labels[row] - chance
        curvatures[row] = chance * (1 - chance)


@lean
def _softmax(margins: Array, labels: Array, residuals: Array, curvatures: Array) -> None:
    """All are by row and class. `curvatures` first holds the odds, so that one flat loop finds them all."""
    for row in range(len(margins)):
        top = -np.inf
        for k in range(margins.shape[1]):
            top = max(top, margins[row, k])
        for k in range(margins.shape[1]):
            curvatures[row, k] = margins[row, k] - top
    odds = curvatures.reshape(-1)
    for at in range(len(odds)):
        odds[at] = _exp(np.float64(odds[at]))
    for row in range(len(margins)):
        total = 0.0
        for k in range(margins.shape[1]):
            total += curvatures[row, k]
        own = curvatures[row, int(labels[row])] / total
        for k in range(margins.shape[1]):
            chance = curvatures[row, k] * (1 / total)
            residuals[row, k] = -chance
            curvatures[row, k] = chance * (1 - chance)
        residuals[row, int(labels[row])] = 1 - own
