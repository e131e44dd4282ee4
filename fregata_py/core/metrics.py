"""Sums that can be added over partitions, from which every metric follows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fregata_py.core.moments import Moments
from fregata_py.core.rows import Array

_SMALLEST_PROBABILITY = 1e-15  # As in Spark's evaluator.
_EXACT_RANKS, _RANK_BITS = 4096, 22
"""Past so many distinct scores, those that agree in this many leading float32 bits (4 digits) count as tied."""


def choose(probabilities: Array, thresholds: Array | None) -> Array:
    """The position of each row's class: the largest probability over its threshold, as in MLlib."""
    if thresholds is None:
        return probabilities.argmax(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(probabilities / thresholds, nan=np.inf).argmax(axis=1)


@dataclass(frozen=True)
class ClassMetrics:
    """A classifier's results on some rows. All but `rows` are weighted."""

    rows: int
    log_loss: float
    actual: Array
    """For each class: the weight that has it."""
    predicted: Array
    """The weight that was given it."""
    correct: Array
    """The weight that has it and was given it."""
    ranks: Array
    """For two classes, the distinct scores, ascending."""
    by_rank: Array
    """At each of those scores: the weight of each class, and the weighted sum of the larger one's probability."""
    is_rounded: bool = False

    @property
    def weight(self) -> float:
        return float(self.actual.sum())

    @staticmethod
    def empty(classes: int) -> ClassMetrics:
        none = np.zeros(classes)
        return ClassMetrics(0, 0.0, none, none, none, np.zeros(0, np.float32), np.zeros((0, 3)))

    @staticmethod
    def of(targets: Array, weights: Array, raw: Array, probabilities: Array, thresholds: Array | None) -> ClassMetrics:
        """`targets` are positions in the classes."""
        classes, chosen = probabilities.shape[1], choose(probabilities, thresholds)
        losses = -np.log(np.maximum(probabilities[np.arange(len(targets)), targets], _SMALLEST_PROBABILITY))
        ranks, by_rank = np.zeros(0, np.float32), np.zeros((0, 3))
        if classes == 2:
            ranks = (raw[:, 1] - raw[:, 0]).astype(np.float32)
            by_rank = weights[:, None] * np.column_stack([targets == 0, targets == 1, probabilities[:, 1]])
        return ClassMetrics(
            rows=len(targets),
            log_loss=float((weights * losses).sum()),
            actual=np.bincount(targets, weights, classes),
            predicted=np.bincount(chosen, weights, classes),
            correct=np.bincount(targets, weights * (chosen == targets), classes),
            ranks=ranks,
            by_rank=by_rank,
        )


def add_class_metrics(parts: Iterable[ClassMetrics]) -> ClassMetrics:
    """Holds only a few parts at a time."""
    group: list[ClassMetrics] = []
    for part in parts:
        group.append(part)
        if len(group) == 32:
            group = [_sum(group)]
    return _sum(group)


def _sum(parts: list[ClassMetrics]) -> ClassMetrics:
    scores = np.concatenate([part.ranks for part in parts])
    if is_rounded := any(part.is_rounded for part in parts) or len(np.unique(scores)) > _EXACT_RANKS:
        scores = (scores.view(np.int32) & np.int32(-1 << 32 - _RANK_BITS)).view(np.float32)
    ranks, at = np.unique(scores, return_inverse=True)
    weights = np.concatenate([part.by_rank for part in parts])
    return ClassMetrics(
        rows=sum(part.rows for part in parts),
        log_loss=sum(part.log_loss for part in parts),
        actual=np.sum([part.actual for part in parts], axis=0),
        predicted=np.sum([part.predicted for part in parts], axis=0),
        correct=np.sum([part.correct for part in parts], axis=0),
        ranks=ranks,
        by_rank=np.column_stack([np.bincount(at, column, len(ranks)) for column in weights.T]),
        is_rounded=is_rounded,
    )


def roc_curve(counts: ClassMetrics) -> tuple[Array, Array]:
    """The false and true positive rates, from the highest score down."""
    above = np.vstack([[0, 0], np.cumsum(counts.by_rank[::-1, :2], axis=0)])
    with np.errstate(invalid="ignore"):
        return above[:, 0] / above[-1, 0], above[:, 1] / above[-1, 1]


def by_threshold(counts: ClassMetrics) -> tuple[Array, Array, Array]:
    """Each distinct probability from the highest down, and the precision and recall of choosing all at or above it."""
    others, wanted, probabilities = counts.by_rank[counts.by_rank[:, :2].any(axis=1)][::-1].T
    hits = np.cumsum(wanted)
    return probabilities / (others + wanted), hits / np.cumsum(others + wanted), hits / (hits[-1] or 1)


def area_under_precision(counts: ClassMetrics) -> float:
    """Average precision: each threshold's precision, weighed by the recall that it adds."""
    _, precision, recall = by_threshold(counts)
    return float(precision @ np.diff(recall, prepend=0)) if counts.actual[1] else np.nan


def kolmogorov_smirnov(counts: ClassMetrics) -> float:
    false, true = roc_curve(counts)
    return float(np.abs(true - false).max())


def gains_curve(counts: ClassMetrics) -> tuple[Array, Array]:
    """From the highest score down: the share of all the rows, and the share of the larger class that they hold."""
    above = np.vstack([[0, 0], np.cumsum(counts.by_rank[::-1, :2], axis=0)])
    return above.sum(axis=1) / above[-1].sum(), roc_curve(counts)[1]


def area_under(false: Array, true: Array) -> float:
    return float((np.diff(false) * (true[1:] + true[:-1])).sum() / 2)


@dataclass(frozen=True)
class ResidualSums:
    """A regressor's results on some rows. All but `rows` are weighted."""

    rows: int = 0
    squared: float = 0.0
    absolute: float = 0.0
    labels: Moments = Moments()
    predictions: Moments = Moments()
    lowest: float = np.inf
    highest: float = -np.inf
    """With `lowest`, of the residuals, each times the root of its weight."""

    @staticmethod
    def of(found: Array, predicted: Array, weights: Array) -> ResidualSums:
        errors = abs(found - predicted)
        squared, absolute = (float((weights * each).sum()) for each in (errors**2, errors))
        moments, scaled = (
            (Moments.of(found, weights), Moments.of(predicted, weights)),
            (found - predicted) * weights**0.5,
        )
        return ResidualSums(len(found), squared, absolute, *moments, float(scaled.min()), float(scaled.max()))

    @property
    def weight(self) -> float:
        return self.labels.weight


def add_residuals(parts: Iterable[ResidualSums]) -> ResidualSums:
    a = ResidualSums()
    for b in parts:
        sums = a.rows + b.rows, a.squared + b.squared, a.absolute + b.absolute
        moments = a.labels + b.labels, a.predictions + b.predictions
        a = ResidualSums(*sums, *moments, min(a.lowest, b.lowest), max(a.highest, b.highest))
    return a
