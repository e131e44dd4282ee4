"""Least squares for DataFrames: MLlib's interface, trained by Greedy Step Averaging."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from fregata_py.core.rows import Arrays
from fregata_py.linear import mllib
from fregata_py.linear.estimator import LinearEstimator
from fregata_py.linear.model import LinearModel
from fregata_py.linear.params import LinearParams
from fregata_py.linear.tasks import PassTask, Problem
from fregata_py.ml.params import Option, between
from fregata_py.ml.persistence import Stage
from fregata_py.ml.regressor import RegressorModel
from fregata_py.solver import units
from fregata_py.solver.scorers import NumberScorer
from fregata_py.spark.training import TrainingData

__all__ = ["LinearRegression", "LinearRegressionModel"]


class _RegressionParams(LinearParams):
    solver = Option(
        str,
        "gsa",
        "'gsa' (or MLlib's 'auto'), or 'gsa-paper' for the rule as published.",
        (lambda value: value.lower() in ("gsa", "auto", "gsa-paper"), "'gsa' or 'gsa-paper'. Leave it unset"),
    )
    loss = Option(
        str,
        "squaredError",
        "For MLlib code. Only squared error is fitted.",
        (lambda value: value.lower() == "squarederror", "'squaredError'. Use pyspark.ml's estimator for Huber loss"),
    )
    epsilon = Option(float, 1.35, "For MLlib code. It belongs to Huber loss, so it has no effect.", between(1))


class LinearRegressionModel(LinearModel, RegressorModel, _RegressionParams):
    """The model that `LinearRegression` fits."""

    _scorer_class = NumberScorer

    @property
    def scale(self) -> float:
        """1, as in MLlib under squared error."""
        return 1.0

    def toLocal(self) -> Any:
        """A fitted `fregata_py.local.LinearRegression` that predicts the same, with no Spark."""
        from fregata_py import local

        return self._local_twin(local.LinearRegression)

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> Any:
        """MLlib's `LinearRegressionModel` with these weights. With `path`, which Connect needs, it is saved there."""
        return mllib.regressor(self, path)

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        if self._state.outputs != 1:
            raise ValueError("a regression has one column of weights")


class LinearRegression(LinearEstimator, _RegressionParams):
    """Least squares, in place of `pyspark.ml.regression.LinearRegression`.

    There is no learning rate, and neither features nor labels need scaling.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("2 * id + 1 AS label", "array(double(id)) AS features")
    >>> round(LinearRegression().fit(rows).predict([100.0]))
    201
    """

    initialModel = Option(
        object,
        None,
        "A fitted model to go on from, with its weights and step state.",
        (lambda value: isinstance(value, LinearRegressionModel), "a fitted LinearRegression"),
    )

    _model_class = LinearRegressionModel

    @classmethod
    def _nested_classes(cls) -> Sequence[type[Stage]]:
        return [LinearRegressionModel]

    def _problem(self, data: TrainingData, model: Any) -> Problem:
        scaled, settings, blank = units.for_labels(data.label_counts.moments, self._settings())
        initial = self.getInitialModel()
        start = scaled.inward(blank if initial is None else initial._state)
        return Problem(PassTask(data.reader(), settings, scaled), start)
