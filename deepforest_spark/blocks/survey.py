"""The scan before training, on the workers: a fingerprint of all rows, and bins and a noise level from a sample."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deepforest_spark.trees import layers
from deepforest_spark.trees.bins import Bins, by_channel
from deepforest_spark.trees.extremes import LabelSketch, Tails
from deepforest_spark.trees.targets import Targets
from fregata_py.arrow.batches import ExampleReader
from fregata_py.core.errors import RowsChangedError
from fregata_py.core.hashing import mix, mixed
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, Examples

_SAMPLE_ROWS, _PILOT_ROWS = 100_000, 4_000


def sample_rate(rows: int, width: int, most_bytes: int) -> float:
    return min(1.0, np.clip(min(most_bytes >> 6, 1 << 22) // width, 200, _SAMPLE_ROWS) / rows)


@dataclass(frozen=True)
class SurveyResult:
    bins: Bins
    targets: Targets
    noise: float
    fingerprint: int
    """The sum of `row_hashes`, so the rows' order and partitions do not matter."""

    def confirm(self, blocks: Iterable[int], times: int = 1) -> None:
        """That blocks with these fingerprints, each read so many times, hold the rows of the survey."""
        if (sum(map(int, blocks)) - times * self.fingerprint) % 2**64:
            raise RowsChangedError


@dataclass
class _SurveyPart:
    """What some partitions showed."""

    sample: list[Examples]
    tails: Tails | None
    """None where the sample is all of the rows."""
    labels: list[LabelSketch]
    """One, or none for a classifier."""
    fingerprint: int = 0


@dataclass(frozen=True)
class Survey:
    reader: ExampleReader
    channels: int
    """The width, unless features share their bins."""
    rate: float
    seed: int

    def scan(self, index: int, batches: Iterable[pa.RecordBatch]) -> list[tuple[int, _SurveyPart]]:
        random, share = np.random.default_rng([self.seed % 2**64, index]), self._blank()
        for examples in filter(len, self.reader.examples(batches)):
            chosen, hashes = random.random(len(examples)) < self.rate, row_hashes(examples)
            chosen[0] |= not share.sample  # So that the sample is never empty.
            share.sample.append(examples.take(np.flatnonzero(chosen)))
            share.fingerprint += int(hashes.sum())
            if share.tails:
                share.tails.add(by_channel(examples.rows, self.reader.layout.width, self.channels))
            if self.reader.classes is None:
                share.labels = [LabelSketch.merged([*share.labels, LabelSketch.of(examples.targets, hashes)])]
        return [(0, share)] if share.sample else []

    def _blank(self) -> _SurveyPart:
        return _SurveyPart([], Tails(self.channels) if self.rate < 1 else None, [])

    def conclude(self, shares: Iterable[_SurveyPart]) -> SurveyResult:
        total, width = self._blank(), self.reader.layout.width
        for share in shares:
            total.sample += share.sample
            total.fingerprint += share.fingerprint
            if total.tails and share.tails:
                total.tails.merge(share.tails)
            if share.labels:
                total.labels = [LabelSketch.merged(total.labels + share.labels)]
        sample, classes = Examples.concat(total.sample), self.reader.classes
        bins = Bins.of(by_channel(sample.rows, width, self.channels), self.channels, total.tails, self.rate)
        targets = Targets.of_numbers(total.labels[0]) if classes is None else Targets(len(classes))
        noise = 0.0
        if self.channels == width:
            order = np.argsort(row_hashes(sample))  # So that the order in which rows came leaves no trace.
            few = sample.take(np.random.default_rng(self.seed % 2**64).permutation(order)[:_PILOT_ROWS])
            noise = layers.pilot(bins.apply(few.rows), targets.encode(few.targets), few.weights, targets, self.seed)
        return SurveyResult(bins, targets, noise, total.fingerprint % 2**64)


def row_hashes(examples: Examples) -> Array:
    """Of each row's features, label and weight. Backups depend on these hashes: never change them."""
    rows, sums = examples.rows, np.zeros(len(examples), np.uint64)
    _sum_entries(rows.indptr, rows.indices, rows.values.astype(np.float32).view(np.uint32), sums)
    weights = examples.weights.astype(np.float32).view(np.uint32).astype(np.uint64)
    return mixed(mixed(sums + examples.targets.astype(float).view(np.uint64)) + weights)


@lean
def _sum_entries(indptr: Array, indices: Array, bits: Array, sums: Array) -> None:
    for row in range(len(sums)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[row] += mix(np.uint64(indices[entry]) << np.uint64(32) | np.uint64(bits[entry]))
