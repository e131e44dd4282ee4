"""What every regressor shares: its output column and evaluation."""

from __future__ import annotations

import math
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from fregata_py.columns import records
from fregata_py.core.errors import InputError
from fregata_py.core.metrics import ResidualSums, add_residuals
from fregata_py.ml.evaluation import RegressionEvaluation
from fregata_py.ml.model import FittedModel
from fregata_py.ml.params import PredictorParams
from fregata_py.ml.scoring import RegressTask


def number_field(name: str) -> T.StructField:
    """With the metadata that MLlib gives a regressor's output."""
    return T.StructField(name, T.DoubleType(), True, {"ml_attr": {}})


class RegressorModel(FittedModel, PredictorParams):
    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numFeatures={self.numFeatures}"

    def predict(self, value: Any) -> float:
        """The prediction for one vector, or for one record of `featuresCols`, without Spark."""
        return float(self._scorer.scores(self._one_row(value))[1][0, 0])

    def _predicted_with_offset(self, value: Any, offset: float | None) -> float:
        """For a model that has an `offsetCol` param. Unless `offset` is given, it is the record's own, or 0."""
        if offset is None and self._encoder and (name := self.getOffsetCol()):
            ((offset,),) = records.columns_of([value], [name])
            if offset is None or not math.isfinite(offset):
                raise InputError(f"Column {name!r} has the value {offset}. Fill the value in.")
        return float(self._scorer.scores(self._one_row(value), float(offset or 0))[1][0, 0])

    def _transform(self, dataset: DataFrame) -> DataFrame:
        fields = {"predictionCol": number_field(name)} if (name := self.getPredictionCol()) else {}
        return self._scored(dataset, lambda features: self._task(dataset, features).columns, fields, 1)

    def _task(self, dataset: DataFrame, features: Any) -> Any:
        return RegressTask(self._broadcast(dataset), self._layout(features))

    def evaluate(self, dataset: DataFrame) -> RegressionEvaluation:
        """Score labelled rows in one scan: `rootMeanSquaredError`, `meanAbsoluteError`, `r2` and more."""
        return RegressionEvaluation(self, *self._evaluated(dataset))

    def _evaluated(self, dataset: DataFrame) -> tuple[ResidualSums, DataFrame]:
        features = self._features(dataset)
        sums = self._measure(dataset, features, self._task(dataset, features).measure, add_residuals)
        return sums, self._transform(self._unscored(dataset))
