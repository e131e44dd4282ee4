"""What a worker runs for `contributionsCol`, and for intervals where there are wild labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from deepforest_spark.trees.contributions import Naming, explained
from deepforest_spark.trees.stack import LayerStack
from fregata_py.arrow import labels
from fregata_py.arrow.batches import RowLayout, read_rows
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast


@dataclass(frozen=True)
class Explaining:
    compute: Callable[[pa.RecordBatch], Any]
    stack: Broadcast[LayerStack]
    naming: Naming
    layout: RowLayout
    is_exact: bool

    def __call__(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """The columns of `compute`, and each prediction's parts."""
        offsets = _offsets(batch, self.layout)
        parts = explained(self.stack.get(), self.naming, read_rows(batch, self.layout), self.is_exact, offsets)
        return self.compute(batch) | {"contributionsCol": parts}


def usual_predictions(stack: Broadcast[LayerStack], layout: RowLayout, batch: pa.RecordBatch) -> Array:
    return stack.get().without_wild_labels.scores(read_rows(batch, layout), _offsets(batch, layout))[1][:, 0]


def _offsets(batch: pa.RecordBatch, layout: RowLayout) -> Array | None:
    return labels.offsets(batch, layout.names) if layout.names.offset else None
