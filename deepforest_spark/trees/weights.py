"""What the rows' weights mean to trees: a few may be too heavy to learn beside, and all may be counts of rows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from deepforest_spark.trees.bins import NUMBER, Bins
from deepforest_spark.trees.copies import fills_its_space, pairs_by_chance
from fregata_py.core.hashing import mixed
from fregata_py.core.rows import Array, Csr, Examples, offsets

_KEPT_ROWS = 256  # The heaviest, which are all that can be scaled down.
_HEAVY_SHARE = 0.05  # If more of the rows are heavy, that is what the weights are meant to say.
_LARGEST_COUNT = 2.0**53
_MOST_PIECES = 1 << 18  # Counted rows are cut into so many pieces in all,
_PIECES_A_ROW = 4  # or into so many times their number, if that is more.
_RECURRING_SHARE = 0.75  # Values recur if there are no more distinct ones than this share of the rows.
_FEW_SHARE = 0.5  # Feature rows are few if there are no more distinct ones than this share of the rows.
_EVEN_DISPERSION = 0.4  # The variance of rows' numbers of repeats over their mean. Chance gives 1 or more.
_DEVIATIONS = 4.0  # So many standard deviations are beyond chance.
_STRAY_SHARE = 0.1  # Repeats are strays if there are no more than this share of those that chance would give.


def feature_hashes(rows: Csr, seed: int = 0) -> Array:
    """Of each row's values."""
    values = np.where(np.isnan(rows.values), np.nan, rows.values).astype(np.float64)  # NaN has many spellings.
    words = mixed(mixed(rows.indices.astype(np.uint64)) + values.view(np.uint64))
    return mixed(np.diff(offsets(words.view(np.int64))[rows.indptr]).view(np.uint64) + np.uint64(seed % 2**64))


@dataclass(frozen=True)
class WeightCap:
    """Scales down the rows that have the features of a very heavy one.

    All rows with the same features get the same factor, so what they say of those features' label is unchanged.
    """

    hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The heavy rows' `feature_hashes`, ascending."""
    factors: Array = field(default_factory=lambda: np.zeros(0))
    mean: float = 1.0
    """Of the scaled weights. They are divided by it."""

    def applied(self, examples: Examples) -> Examples:
        if not len(self.hashes):
            return examples
        hashes = feature_hashes(examples.rows)
        at = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        factors = np.where(self.hashes[at] == hashes, self.factors[at], 1)
        return replace(examples, weights=np.maximum(examples.weights / self.mean * factors, np.finfo(float).tiny))


@dataclass(frozen=True)
class WeightSketch:
    """The heaviest rows, and sums over the others. It starts with no rows."""

    heaviest: Array = field(default_factory=lambda: np.zeros(0))
    """Descending."""
    hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """Their `feature_hashes`."""
    others: float = 0.0
    """The summed weight of the other rows."""
    rows: int = 0
    divisor: int | None = 0
    """The greatest common divisor of the weights as the user gave them, or None if they are not whole numbers."""

    @staticmethod
    def of(examples: Examples, weight_unit: float) -> WeightSketch:
        """`weight_unit` is what the user's weights were divided by."""
        weights = examples.weights
        order = np.argsort(-weights, kind="stable")
        top, given = order[:_KEPT_ROWS], weights * weight_unit
        is_whole = given.max() < _LARGEST_COUNT and np.allclose(given, np.rint(given), rtol=1e-12, atol=0)
        divisor = int(np.gcd.reduce(np.rint(given).astype(np.int64))) if is_whole else None
        others = float(weights[order[_KEPT_ROWS:]].sum())
        return WeightSketch(weights[top], feature_hashes(examples.rows.take(top)), others, len(weights), divisor)

    @staticmethod
    def merged(sketches: Iterable[WeightSketch]) -> WeightSketch:
        parts = [WeightSketch(), *sketches]
        weights = np.concatenate([part.heaviest for part in parts])
        hashes = np.concatenate([part.hashes for part in parts])
        order = np.argsort(-weights, kind="stable")
        others = sum(part.others for part in parts) + float(weights[order[_KEPT_ROWS:]].sum())
        divisors = [part.divisor for part in parts if part.divisor is not None]
        divisor = math.gcd(*divisors) if len(divisors) == len(parts) else None
        top = order[:_KEPT_ROWS]
        return WeightSketch(weights[top], hashes[top], others, sum(part.rows for part in parts), divisor)

    def cap(self) -> WeightCap:
        """The k heaviest of n rows are too heavy if each weighs over k² √n times the mean of the others.

        Each then weighs n^¼ times that mean, or as much as the heaviest of the others if that is more.
        """
        count = np.arange(1, min(len(self.heaviest), int(_HEAVY_SHARE * self.rows) + 1))
        lighter = self.others + np.cumsum(self.heaviest[::-1])[::-1][count]
        means = lighter / (self.rows - count)
        is_apart = self.heaviest[count - 1] > self.heaviest[count]
        heavy = int(count[is_apart & (self.heaviest[count - 1] > count**2 * self.rows**0.5 * means)].max(initial=0))
        if not heavy:
            return WeightCap()
        mean = _rounded(means[heavy - 1])
        most = max(self.rows**0.25 * mean, self.heaviest[heavy])
        hashes, first = np.unique(self.hashes[:heavy], return_index=True)
        return WeightCap(hashes, most / self.heaviest[first], mean + heavy * most / self.rows)


def _rounded(value: float) -> float:
    """To 24 bits, so that the order of summing leaves no trace."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(float(np.float32(fraction)), exponent)


@dataclass(frozen=True)
class Counts:
    """Weights that count rows. A fold must be able to hold some of a row's count, so it is cut into equal pieces."""

    unit: float
    """The weight of one row."""
    most: int
    """A row's pieces, at most."""

    def pieces(self, weights: Array) -> Array:
        return np.clip(np.rint(weights / self.unit), 1, self.most).astype(np.int64)

    @staticmethod
    def of(sample: Examples, bins: Bins, unit: float, rows: int, is_whole: bool) -> Counts | None:
        """From a sample of so many rows. None unless they look like the result of a `groupBy`.

        `is_whole` says whether the user's weights are all whole numbers.
        """
        counts = np.rint(sample.weights / unit)
        if counts.max() < 2 or not _is_grouped(sample, bins, rows, is_whole):
            return None
        room = max(_MOST_PIECES / rows, _PIECES_A_ROW) * len(sample)
        limits = np.unique(np.geomspace(_PIECES_A_ROW, _MOST_PIECES, 100).astype(np.int64))
        return Counts(unit, int(max(limit for limit in limits if np.minimum(counts, limit).sum() <= room)))


def _is_grouped(sample: Examples, bins: Bins, rows: int, is_whole: bool) -> bool:
    """Whether the columns have so few values that ungrouped rows would repeat, and any repeats suit counted rows."""
    hashes, labels = feature_hashes(sample.rows), sample.targets.astype(np.float64)
    _, first, owners = np.unique(mixed(hashes + labels.view(np.uint64)), return_index=True, return_inverse=True)
    if len(first) < len(sample) and not (is_whole and _repeats_suit_counts(sample, bins, hashes, owners)):
        return False
    is_number = bins.kinds[sample.rows.indices] == NUMBER
    values = mixed(sample.rows.indices.astype(np.uint64)) + sample.rows.values.astype(np.float64).view(np.uint64)
    numbers_recur = len(np.unique(values[is_number])) <= _RECURRING_SHARE * len(sample)
    labels_recur = len(np.unique(labels)) <= _RECURRING_SHARE * len(first)
    labels_are_means = len(np.unique(hashes)) == len(first)
    if not (numbers_recur and (labels_recur or labels_are_means)):
        return False
    return fills_its_space(bins.apply(sample.take(np.argsort(hashes)).rows), bins.layout.dense, rows)


def _repeats_suit_counts(sample: Examples, bins: Bins, hashes: Array, owners: Array) -> bool:
    """Counted rows repeat where tables were joined end to end, or grouped by a column that is not a feature.

    Ungrouped rows with importance weights repeat too, but as chance has it. Read as counts, they would be overfitted.
    `hashes` are the rows' `feature_hashes`, and `owners` numbers the distinct rows.
    """
    copies = np.bincount(owners)
    _, first, label, sizes = np.unique(sample.targets, return_index=True, return_inverse=True, return_counts=True)
    if len(first) < len(copies) and np.array_equal(sample.weights, sample.weights[first][label]):
        return False  # These are class weights.
    if len(np.unique(hashes)) <= _FEW_SHARE * len(sample):
        is_even = copies.var() <= _EVEN_DISPERSION * (copies.mean() - 1)
        if is_even or _copies_weigh_as_counts(sample.weights, owners, label):
            return True
    by_chance = pairs_by_chance(bins.apply(sample.take(np.argsort(hashes)).rows), bins.layout.dense)
    if len(np.unique(hashes)) < len(copies):  # Otherwise the features decide the label, as they do a mean.
        by_chance *= ((sizes / len(sample)) ** 2).sum()
    return bool((copies * (copies - 1) / 2).sum() <= _STRAY_SHARE * by_chance)


def _copies_weigh_as_counts(weights: Array, owners: Array, label: Array) -> bool:
    """Among the rows of a label, counts of the same row are alike, or larger where the row occurs more often."""
    logs, copies, sizes = np.log(weights), np.bincount(owners), np.bincount(label)
    means = (np.bincount(owners, logs) / copies)[owners]
    if np.allclose(logs, means):  # A few rows given twice, or else weights that were computed from the features.
        return bool(copies.max() == 2)
    if len(copies) == len(sizes):
        return False
    free_within, free_between = len(logs) - len(copies), len(copies) - len(sizes)
    within = ((logs - means) ** 2).sum() / free_within
    apart, often = (each - (np.bincount(label, each) / sizes)[label] for each in (means, np.log(copies)[owners]))
    between = (apart @ apart) / free_between
    are_alike = between > within * math.exp(_DEVIATIONS * (2 / free_within + 2 / free_between) ** 0.5)
    return bool(are_alike or apart @ often > _DEVIATIONS * (between * (often @ often)) ** 0.5)
