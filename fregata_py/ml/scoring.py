"""What a worker runs to apply a model: its output columns, and its sums for `evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa

from fregata_py.arrow import batches, labels
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.vectors import dense_vectors
from fregata_py.core import utf8
from fregata_py.core.intervals import Band
from fregata_py.core.metrics import ClassMetrics, ResidualSums, add_class_metrics, add_residuals, choose
from fregata_py.core.rows import Array, Csr
from fregata_py.spark.broadcast import Broadcast


class Scorer(Protocol):
    """The part of a model that goes to the workers."""

    def scores(self, rows: Csr) -> tuple[Array, Array]:
        """Raw predictions and probabilities, each of shape (rows, classes). A regressor gives one (rows, 1) twice."""


def checked_columns(compute: Callable[..., Any], names: dict[str, str], batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """A task's `columns`, of a batch whose strings are valid."""
    return compute(utf8.checked(batch, names))


def with_interval(
    compute: Callable[..., Any], band: Band, centres: Sequence[Callable[..., Array]], batch: pa.RecordBatch
) -> dict[str, pa.Array]:
    """A regressor's columns, and an interval around each prediction and around any other `centres` of its row."""
    found = compute(batch)
    ends = band.around_all([found["predictionCol"].to_numpy(), *(centre(batch) for centre in centres)])
    return found | {"predictionIntervalCol": pa.StructArray.from_arrays(ends, ["lower", "upper"])}


def checked_sums(
    measure: Callable[..., Any], names: dict[str, str], index: int, partition: Iterable[pa.RecordBatch]
) -> Iterable[tuple[int, Any]]:
    """A task's `measure`, of batches whose strings are valid."""
    return measure(index, (utf8.checked(batch, names) for batch in partition))


@dataclass(frozen=True)
class ClassifyTask:
    scorer: Broadcast[Scorer]
    layout: RowLayout
    classes: Array
    thresholds: Array | None

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        raw, probabilities = self.scorer.get().scores(batches.read_rows(batch, self.layout))
        return {
            "rawPredictionCol": dense_vectors(raw),
            "probabilityCol": dense_vectors(probabilities),
            "predictionCol": pa.array(self.classes).take(choose(probabilities, self.thresholds)),
        }

    def measure(self, index: int, partition: Iterable[pa.RecordBatch]) -> list[tuple[int, ClassMetrics]]:
        parts = map(self._measure, batches.sliced(partition, len(self.classes)))
        return [(0, add_class_metrics(chain([ClassMetrics.empty(len(self.classes))], parts)))]

    def _measure(self, batch: pa.RecordBatch) -> ClassMetrics:
        targets, weights = labels.targets(batch, self.classes, self.layout.names)
        raw, probabilities = self.scorer.get().scores(batches.read_rows(batch, self.layout))
        return ClassMetrics.of(targets, weights, raw, probabilities, self.thresholds)


@dataclass(frozen=True)
class RegressTask:
    scorer: Broadcast[Scorer]
    layout: RowLayout

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return {"predictionCol": pa.array(self._predict(batch))}

    def measure(self, index: int, partition: Iterable[pa.RecordBatch]) -> list[tuple[int, ResidualSums]]:
        return [(0, add_residuals(map(self._measure, batches.sliced(partition))))]

    def _predict(self, batch: pa.RecordBatch) -> Array:
        offsets = [labels.offsets(batch, self.layout.names)] if self.layout.names.offset else []
        return self.scorer.get().scores(batches.read_rows(batch, self.layout), *offsets)[1][:, 0]

    def _measure(self, batch: pa.RecordBatch) -> ResidualSums:
        found, weights = labels.read(batch, self.layout.names)
        return ResidualSums.of(found, self._predict(batch), weights)
