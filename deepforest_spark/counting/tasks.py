"""What the workers run for random decision trees."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from deepforest_spark.counting.trees import RowSample, TreeShapes
from deepforest_spark.trees.grow import SplitRule
from deepforest_spark.trees.stack import LayerStack
from fregata_py.arrow.batches import ExampleReader
from fregata_py.core.errors import RowsChangedError
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast


@dataclass(frozen=True)
class CountTask:
    reader: ExampleReader
    rows: int
    trees: int
    rule: SplitRule
    seed: int

    def sample(self, index: int, batches: Iterable[pa.RecordBatch]) -> list[tuple[int, RowSample | None]]:
        return [
            (
                0,
                RowSample.of(
                    self.reader.examples(batches), self.reader.layout.width, self.seed, self.reader.weight_unit
                ),
            )
        ]

    def grow(self, samples: Iterable[RowSample | None]) -> TreeShapes:
        sample, classes = RowSample.merged(self.reader.layout.width, samples), self.reader.classes
        if sample is None:
            raise RowsChangedError
        count = 0 if classes is None else len(classes)
        return TreeShapes.grown(sample, self.reader.layout.width, count, self.trees, self.rule, self.seed)

    def count(
        self, shapes: Broadcast[TreeShapes], index: int, batches: Iterable[pa.RecordBatch]
    ) -> list[tuple[int, tuple]]:
        return [(0, shapes.get().count(self.reader.examples(batches), self.rows))]

    def fill(self, shapes: Broadcast[TreeShapes], counts: Iterable[tuple[Array, Array]]) -> LayerStack:
        return shapes.get().filled(counts)
