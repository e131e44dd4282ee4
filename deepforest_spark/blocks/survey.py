"""The scan before training, on the workers: a fingerprint of all rows, and from a sample, how to learn from them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from deepforest_spark.trees import folds, later, layers
from deepforest_spark.trees.bins import Bins, by_channel
from deepforest_spark.trees.extremes import LabelSketch, Tails
from deepforest_spark.trees.folds import Folding
from deepforest_spark.trees.losses import Loss
from deepforest_spark.trees.relatives import find_grid
from deepforest_spark.trees.targets import Targets
from deepforest_spark.trees.weights import Counts, WeightCap, WeightSketch
from fregata_py.core.errors import RowsChangedError
from fregata_py.core.hashing import mix, mixed
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Csr, Examples
from fregata_py.engine.blocks import ExampleReader
from fregata_py.engine.partitions import Partitions, Steps, Traffic
from fregata_py.optim.glm import labels_and_offsets

_SAMPLE_ROWS, _PILOT_ROWS, _SAMPLE_VALUES = 100_000, 4_000, 1 << 22
_NARROW, _WIDEST_WITH_TAILS = 1024, 1 << 16


@dataclass(frozen=True)
class SurveyResult:
    bins: Bins
    targets: Targets
    fingerprint: int
    """The sum of `row_hashes`, so the rows' order and partitions do not matter."""
    rows: int
    """About how many the blocks will have, with the pieces of counted rows."""
    training: int
    flagged: int
    """The rows that may be trained on, and those that the user set aside for validation."""
    cap: WeightCap
    folding: Folding
    counts: Counts | None = None
    noise: float = 0.0
    stored: float = 0.0
    """The mean number of sparse values in a sampled row."""
    class_rows: Array | None = None
    """For a classifier with flags: each class's training rows, and then each class's flagged rows."""
    later_times: Sequence[later.LaterTime] = ()

    def confirm(self, blocks: Iterable[int], times: int = 1) -> None:
        """That blocks with these fingerprints, each read so many times, hold the rows of the survey."""
        if (sum(map(int, blocks)) - times * self.fingerprint) % 2**64:
            raise RowsChangedError


@dataclass
class _SurveyPart:
    """What some partitions showed."""

    tails: Tails | None
    """None where the sample is all of the rows, or they are very wide."""
    sample: list[Examples] = field(default_factory=list)
    labels: list[LabelSketch] = field(default_factory=list)
    """One, or none for a classifier."""
    weights: WeightSketch = field(default_factory=WeightSketch)
    groups: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The training rows' lowest keys, up to one more than `FEW_GROUPS`."""
    fingerprint: int = 0
    rows: int = 0
    flagged: int = 0
    class_rows: Array | None = None
    spare: Examples | None = None
    """The row that came nearest to being sampled."""
    spare_draw: float = np.inf

    def offer(self, draw: float, row: Examples | None) -> None:
        if draw < self.spare_draw:
            self.spare, self.spare_draw = row, draw

    def whole_sample(self) -> Examples:
        """It is never empty, even if nearly all rows weigh 0."""
        assert self.spare is not None
        return Examples.concat(list(filter(len, self.sample)) or [self.spare])

    def add_class_rows(self, more: Array | None) -> None:
        if more is not None:
            self.class_rows = more if self.class_rows is None else self.class_rows + more

    def add_groups(self, keys: Array) -> None:
        self.groups = np.union1d(self.groups, keys)[: folds.FEW_GROUPS + 1]

    def merge(self, other: _SurveyPart) -> None:
        self.sample += other.sample
        self.offer(other.spare_draw, other.spare)
        self.fingerprint += other.fingerprint
        self.rows += other.rows
        self.flagged += other.flagged
        self.add_class_rows(other.class_rows)
        self.weights = WeightSketch.merged([self.weights, other.weights])
        self.add_groups(other.groups)
        if self.tails and other.tails:
            self.tails.merge(other.tails)
        if other.labels:
            self.labels = [LabelSketch.merged(self.labels + other.labels)]


@dataclass(frozen=True)
class Survey:
    reader: ExampleReader
    """That made the examples."""
    has_weights: bool
    channels: int
    """The width, unless features share their bins."""
    rows: int
    values: int
    """That the rows have in all."""
    most_bytes: int
    seed: int
    categories: Mapping[int, int] | None = None
    """As for `Bins.of`. It is None for the scanner, which needs only bins."""
    linear_labels: bool = False
    loss: Loss = Loss()
    """With `linear_labels`, as for `Targets.of_numbers`."""
    label_name: str = "y"
    """For messages."""
    has_offsets: bool = False
    later_values: Mapping[int, float] = field(default_factory=dict)
    """For each feature that is a time: the value that the encoder gives to any time after the training rows'."""

    def of(self, examples: Partitions, steps: Steps) -> SurveyResult:
        size = 64 * self.channels + 2048 * min(self.channels, 1 << 16)
        with steps.step("find the bins", reduces=1):
            (result,) = examples.scan(self.scan, self.conclude, Traffic(size))
        return result

    def _rate(self, values: float) -> float:
        """The share to sample, of rows that have so many values."""
        budget = min(self.most_bytes >> 6, _SAMPLE_VALUES)
        return min(1.0, float(np.clip(budget // max(values, 1), 200, _SAMPLE_ROWS)) / self.rows)

    def scan(self, index: int, partition: Iterable[Examples]) -> list[tuple[int, _SurveyPart]]:
        """A row is sampled by a hash of its place in the input, so the number of tasks plays no part."""
        share, width = self._blank(), self.reader.width
        rate = self._rate(width if width <= _NARROW else self.values / self.rows)
        salt = np.random.default_rng(self.seed % 2**64).integers(1 << 63, dtype=np.uint64)
        for examples in filter(len, partition):
            self.loss.family.check(labels_and_offsets(examples.targets)[0], self.label_name)
            examples = self.loss.without_offsets(examples)
            assert examples.places is not None
            draws, hashes = mixed(mixed(examples.places.view(np.uint64)) + salt) / 2**64, row_hashes(examples)
            share.sample.append(examples.take(np.flatnonzero(draws <= rate)))
            share.offer(draws.min(), examples.take(np.array([draws.argmin()])))
            share.fingerprint += int(hashes.sum())
            share.rows += len(examples)
            share.flagged += int((~_is_training(examples)).sum())
            if examples.flags is not None and self.reader.classes is not None:
                share.add_class_rows(_class_rows(examples.targets, examples.flags, len(self.reader.classes)))
            if examples.groups is not None:
                share.add_groups(examples.groups[_is_training(examples)])
            if self.has_weights:
                share.weights = WeightSketch.merged([share.weights, WeightSketch.of(examples, self.reader.weight_unit)])
            if share.tails:
                share.tails.add(by_channel(examples.rows, width, self.channels))
            if self.reader.classes is None:
                share.labels = [LabelSketch.merged([*share.labels, LabelSketch.of(examples.targets, hashes)])]
        return [(0, share)] if share.sample else []

    def _blank(self) -> _SurveyPart:
        has_tails = self._rate(self.reader.width) < 1 and self.channels <= _WIDEST_WITH_TAILS
        return _SurveyPart(Tails(self.channels) if has_tails else None)

    def conclude(self, shares: Iterable[_SurveyPart]) -> SurveyResult:
        total, width = self._blank(), self.reader.width
        for share in shares:
            total.merge(share)
        sample, classes = total.whole_sample(), self.reader.classes
        if classes is None:
            targets = Targets.of_numbers(total.labels[0], self.loss, self.linear_labels)
        else:
            targets = Targets(len(classes))
        times = self._later_times(sample, targets)
        rows = by_channel(as_trained_on(sample.rows, times), width, self.channels)
        rate = min(len(sample) / self.rows, 1)
        found = SurveyResult(
            Bins.of(rows, self.channels, total.tails if rate < 1 else None, rate, self.categories),
            targets,
            total.fingerprint % 2**64,
            total.rows,
            total.rows - total.flagged,
            total.flagged,
            total.weights.cap(),
            Folding(few=folds.few_of(total.groups) if len(total.groups) else None),
            class_rows=total.class_rows,
            later_times=times,
        )
        if self.channels != width:
            return found
        order = np.argsort(row_hashes(sample))  # So that the order in which rows came leaves no trace.
        order = np.random.default_rng(self.seed % 2**64).permutation(order)
        if self.categories is not None:
            found = self._with_counts(found, sample, total.weights)
            found = self._with_groups(found, sample, order)
        return self._with_noise(found, sample, order[_is_training(sample)[order]])

    def _later_times(self, sample: Examples, targets: Targets) -> list[later.LaterTime]:
        if not self.later_values:
            return []
        order = np.argsort(row_hashes(sample))
        training = sample.take(order[_is_training(sample)[order]])
        return later.later_times(self.later_values, training.rows, targets.encode(training.targets), targets.outputs)

    def _with_counts(self, found: SurveyResult, sample: Examples, weights: WeightSketch) -> SurveyResult:
        if not weights.rows or self.has_offsets:
            return found
        unit = weights.divisor / self.reader.weight_unit if weights.divisor else float(sample.weights.min())
        counts = Counts.of(sample, found.bins, unit, found.rows, is_whole=bool(weights.divisor))
        if counts is None:
            return found
        return replace(found, counts=counts, rows=round(found.rows * counts.pieces(sample.weights).mean()))

    def _with_groups(self, found: SurveyResult, sample: Examples, order: Array) -> SurveyResult:
        """Groups are inferred only where the user has said nothing of how to judge, and rows are not counts."""
        bins, folding = found.bins, found.folding
        if sample.groups is None and (sample.flags is not None or found.counts):
            return found
        cells = bins.apply(sample.rows).take(order)
        if sample.groups is not None:
            keys = sample.groups[order]
        else:

            def values_of(column: int) -> int:
                return len(np.unique(sample.rows.values[sample.rows.indices == bins.owners[column]]))

            targets = found.targets.encode(sample.targets[order])
            grid = find_grid(cells, bins.layout, targets, found.targets.outputs, values_of, self.seed)
            if grid is None:
                return found
            keys = grid.keys(cells)
            folding = Folding(grid, folds.few_of(keys))
        bins, folding = folds.without_ids(bins, folding, cells, keys)
        return replace(found, bins=bins, folding=folding)

    def _with_noise(self, found: SurveyResult, sample: Examples, order: Array) -> SurveyResult:
        """From a pilot forest on the first rows of the order."""
        if not len(order):
            return found
        pieces = found.counts.pieces(sample.weights) if found.counts else np.ones(len(sample), np.int64)
        if found.counts:
            order = np.random.default_rng(self.seed % 2**64).permutation(np.repeat(order, pieces[order]))
        order = order[:_PILOT_ROWS]
        few = found.cap.applied(sample.take(order))
        cells, targets = found.bins.apply(few.rows), found.targets.encode(few.targets)
        groups = found.folding.hashes(cells, few.groups)
        weights = few.weights / pieces[order]
        noise = layers.pilot(cells, found.bins.layout, targets, weights, groups, found.targets, self.seed)
        return replace(found, noise=noise, stored=len(cells.entries) / cells.height)


def _is_training(examples: Examples) -> Array:
    return np.ones(len(examples), bool) if examples.flags is None else ~examples.flags


def _class_rows(targets: Array, flags: Array, classes: int) -> Array:
    return np.bincount(targets.astype(np.int64) + classes * flags, minlength=2 * classes).reshape(2, classes)


def as_trained_on(rows: Csr, times: Sequence[later.LaterTime]) -> Csr:
    """The rows, with some of their times set to the value for later ones. Copies of a row are treated alike."""
    return later.moved(rows, mixed(_feature_hashes(rows)) / 2**64, times) if times else rows


def _feature_hashes(rows: Csr) -> Array:
    sums = np.zeros(len(rows), np.uint64)
    _sum_entries(rows.indptr, rows.indices, rows.values.astype(np.float32).view(np.uint32), sums)
    return sums


def row_hashes(examples: Examples) -> Array:
    """Of each row's features, label, weight, and any group and flag. Backups depend on these: never change them."""
    sums = _feature_hashes(examples.rows)
    weights = examples.weights.astype(np.float32).view(np.uint32).astype(np.uint64)
    hashes = mixed(mixed(sums + examples.targets.astype(float).view(np.uint64)) + weights)
    for more in examples.groups, examples.flags:
        if more is not None:
            hashes = mixed(hashes + more.astype(np.uint64))
    return hashes


@lean
def _sum_entries(indptr: Array, indices: Array, bits: Array, sums: Array) -> None:
    for row in range(len(sums)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[row] += mix(np.uint64(indices[entry]) << np.uint64(32) | np.uint64(bits[entry]))
