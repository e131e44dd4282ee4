"""A regressor's prediction intervals: their params, their column, and how they are stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from fregata_py.core.errors import InputError
from fregata_py.core.intervals import Intervals
from fregata_py.core.rows import Array
from fregata_py.ml.params import Option, PredictorParams
from fregata_py.ml.persistence import Description
from fregata_py.ml.regressor import RegressorModel
from fregata_py.ml.scoring import with_interval
from fregata_py.ml.transform import Compute

_ENDS = T.StructType().add("lower", "double").add("upper", "double")


class IntervalParams(PredictorParams):
    predictionIntervalCol = Option(
        str, None, "The output column of intervals, a struct of lower and upper. It must be set before the fit."
    )
    intervalLevel = Option(
        float,
        0.9,
        "The share of new labels that the intervals cover. It can be changed after the fit.",
        (lambda level: 0 < level < 1, "between 0 and 1"),
    )


class IntervalModel(RegressorModel, IntervalParams):
    _intervals: Intervals | None = None

    def _scored(
        self, dataset: DataFrame, task: Callable[[Any], Compute], outputs: dict[str, T.StructField], row_cost: int
    ) -> DataFrame:
        if not (name := self.getPredictionIntervalCol()):
            return super()._scored(dataset, task, outputs, row_cost)
        if self._intervals is None:
            raise InputError(
                "predictionIntervalCol was not set in the fit, which is when intervals are measured. "
                "Set it on the estimator, and fit again."
            )
        band = self._intervals.at(self.getIntervalLevel())
        outputs = outputs | {"predictionIntervalCol": T.StructField(name, _ENDS)}

        def with_band(features: Any) -> Compute:
            return partial(with_interval, task(features), band, self._other_centres(dataset, features))

        return super()._scored(dataset, with_band, outputs, row_cost)

    def _other_centres(self, dataset: DataFrame, features: Any) -> list[Callable[..., Array]]:
        """From a batch to values that its intervals must be around, as well as around the predictions."""
        return []

    def _described(self) -> Description:
        found = super()._described()
        return found._replace(arrays=found.arrays | self._intervals.arrays()) if self._intervals else found

    def _adopt(self, found: Description) -> None:
        arrays = dict(found.arrays)
        self._intervals = Intervals.taken_from(arrays)
        super()._adopt(found._replace(arrays=arrays))
