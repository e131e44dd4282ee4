"""A linear model's effects on Spark: the table, its actual and expected rates, and the picture."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py.arrow import batches, labels
from fregata_py.arrow.batches import RowLayout
from fregata_py.core.rows import Array
from fregata_py.reports import effects
from fregata_py.spark.broadcast import Broadcast

if TYPE_CHECKING:
    import pandas as pd


class RateSums(NamedTuple):
    weight: float
    by_position: Any
    """As `effects.sums_by_position`, or 0 for no rows."""


def _add(parts: Iterable[RateSums]) -> RateSums:
    total = RateSums(0.0, 0)
    for part in parts:
        total = RateSums(total.weight + part.weight, total.by_position + part.by_position)
    return total


@dataclass(frozen=True)
class _RatesTask:
    scorer: Broadcast[Any]
    layout: RowLayout
    classes: Array | None

    def measure(self, index: int, partition: Iterable[pa.RecordBatch]) -> list[tuple[int, RateSums]]:
        return [(0, _add(map(self._measure, batches.sliced(partition))))]

    def _measure(self, batch: pa.RecordBatch) -> RateSums:
        names, rows = self.layout.names, batches.read_rows(batch, self.layout)
        found, weights = (
            labels.read(batch, names) if self.classes is None else labels.targets(batch, self.classes, names)
        )
        offsets = labels.offsets(batch, names) if names.offset else None
        sums = effects.sums_by_position(self.scorer.get(), self.layout.width, rows, found, weights, offsets)
        return RateSums(float(np.sum(weights)), sums)


def _sums(model: Any, dataset: Any) -> Array:
    features = model._features(dataset)
    task = _RatesTask(model._broadcast(dataset), model._layout(features), getattr(model, "_classes", None))
    return model._measure(dataset, features, task.measure, _add).by_position


def table(model: Any, dataset: Any, columns: Sequence[str] | None, level: float) -> pd.DataFrame:
    sums = None if dataset is None else partial(_sums, model, dataset)
    classes = getattr(model, "_classes", None)
    return effects.table(model._encoder, model._scorer, model._support, classes, level, columns, sums)
