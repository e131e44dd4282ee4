"""A regressor's predictions as an Arrow column, and its residuals as sums, on a worker."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from fregata_py._csr import Array
from fregata_py.engine import batches, labels
from fregata_py.engine.batches import Layout
from fregata_py.engine.outputs import Scorer
from fregata_py.engine.shipping import Shipped


@dataclass(frozen=True)
class Residuals:
    """Weighted sums. `spread` is that of the labels' squared distances from their `mean`."""

    rows: int = 0
    weight: float = 0.0
    squared: float = 0.0
    absolute: float = 0.0
    mean: float = 0.0
    spread: float = 0.0

    @staticmethod
    def of(found: Array, predicted: Array, weights: Array) -> Residuals:
        weight, misses = float(weights.sum()), abs(found - predicted)
        mean = float((weights * found).sum() / (weight or 1))
        squared, absolute, spread = (float((weights * x).sum()) for x in (misses**2, misses, (found - mean) ** 2))
        return Residuals(len(found), weight, squared, absolute, mean, spread)


def add_residuals(parts: Iterable[Residuals]) -> Residuals:
    a = Residuals()
    for b in parts:
        share, gap = b.weight / (a.weight + b.weight or 1), b.mean - a.mean
        sums = a.rows + b.rows, a.weight + b.weight, a.squared + b.squared, a.absolute + b.absolute
        a = Residuals(*sums, a.mean + share * gap, a.spread + b.spread + a.weight * share * gap**2)
    return a


@dataclass(frozen=True)
class Regress:
    """What a task needs to apply a regressor, whose scorer gives one column."""

    scorer: Shipped[Scorer]
    layout: Layout

    def _predict(self, batch: pa.RecordBatch) -> Array:
        return self.scorer.get().scores(batches.read_rows(batch, self.layout))[1][:, 0]

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return {"predictionCol": pa.array(self._predict(batch))}

    def residuals(self, index: int, partition: Iterable[pa.RecordBatch]) -> list[tuple[int, Residuals]]:
        def measure(batch: pa.RecordBatch) -> Residuals:
            found, weights = labels.read(batch, self.layout.names)
            return Residuals.of(found, self._predict(batch), weights)

        return [(0, add_residuals(map(measure, batches.sliced(partition))))]
