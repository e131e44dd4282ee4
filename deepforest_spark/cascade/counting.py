"""What the workers run for random decision trees."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from deepforest_spark.cascade.survey import Reader
from deepforest_spark.trees.counted import Frame, Sample
from deepforest_spark.trees.grow import Rule
from deepforest_spark.trees.stack import Stack
from fregata_py._csr import Array
from fregata_py._errors import RowsChangedError
from fregata_py.engine.shipping import Shipped


@dataclass(frozen=True)
class Counting:
    reader: Reader
    rows: int
    sample_rows: int
    trees: int
    rule: Rule
    seed: int

    def sample(self, index: int, batches: Iterable[pa.RecordBatch]) -> list[tuple[int, Sample | None]]:
        return [(0, Sample.of(self.reader.examples(batches), self.sample_rows, self.seed))]

    def grow(self, samples: Iterable[Sample | None]) -> Frame:
        sample, classes = Sample.merged(self.sample_rows, samples), self.reader.classes
        if sample is None:
            raise RowsChangedError
        count = 0 if classes is None else len(classes)
        return Frame.grown(sample, self.reader.layout.width, count, self.trees, self.rule, self.seed)

    def count(self, frame: Shipped[Frame], index: int, batches: Iterable[pa.RecordBatch]) -> list[tuple[int, tuple]]:
        return [(0, frame.get().count(self.reader.examples(batches), self.rows))]

    def fill(self, frame: Shipped[Frame], counts: Iterable[tuple[Array, Array]]) -> Stack:
        return frame.get().filled(counts)
