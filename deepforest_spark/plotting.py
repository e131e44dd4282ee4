"""The picture of a deep forest's fit. Trees fit their own training rows almost perfectly, so it shows held-out ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepforest_spark.cascade.judging import HeldOut
from deepforest_spark.trees.targets import Targets
from fregata_py.core.metrics import ClassMetrics, add_class_metrics
from fregata_py.core.rows import Array
from fregata_py.reports import plots
from fregata_py.reports.display import Leading

_DRAWN_ROWS = 5000  # Of a regressor's residuals.


@dataclass(frozen=True)
class ClassesPlot:
    title: str
    metrics: ClassMetrics
    classes: list[Any]

    def draw(self, leading: Leading | None, path: plots.Path) -> Any:
        return plots.draw(self.title, plots.of_classes(self.metrics, self.classes), leading, path)


@dataclass(frozen=True)
class ResidualsPlot:
    title: str
    labels: Array
    predictions: Array
    weights: Array

    def draw(self, leading: Leading | None, path: plots.Path) -> Any:
        return plots.draw(self.title, plots.of_residuals(self.labels, self.predictions, self.weights), leading, path)


def plot_of(name: str, held_out: HeldOut, kind: Targets, classes: Array | None) -> ClassesPlot | ResidualsPlot:
    """What is needed to draw it, which is far less than the rows."""
    outputs, targets, weights, _ = held_out
    rows = f"{len(targets):,} held-out rows"
    if classes is not None:
        metrics = ClassMetrics.of(targets.astype(np.int64), weights, outputs, outputs, None)
        return ClassesPlot(f"{name} on {rows}", add_class_metrics([metrics]), classes.tolist())
    labels, predictions, weights = held_out.as_given(kind)
    error = np.average((labels - predictions) ** 2, weights=weights) ** 0.5
    drawn = np.arange(len(labels))[:_DRAWN_ROWS]
    return ResidualsPlot(f"{name}: RMSE {error:,.6g} on {rows}", labels[drawn], predictions[drawn], weights[drawn])
