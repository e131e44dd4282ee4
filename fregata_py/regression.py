"""Least squares, Huber's loss, generalized linear models and factorization machines, with MLlib's interface."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.ml.util import MLWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Arrays
from fregata_py.fitting import fit, units
from fregata_py.fitting.trainer import Problem
from fregata_py.fitting.whole import Fitted
from fregata_py.linear import mllib
from fregata_py.linear.estimator import LinearEstimator
from fregata_py.linear.factors import FactorModel, FactorParams
from fregata_py.linear.generalized import GlmEvaluation, GlmTask, add_sums
from fregata_py.linear.glm import LinkedEstimator, LinkedModel, LinkParams
from fregata_py.linear.model import LinearModel
from fregata_py.linear.params import LinearParams
from fregata_py.linear.summary import LinearEvaluation, LinearSummary
from fregata_py.ml.estimator import Trained
from fregata_py.ml.intervals import IntervalModel, IntervalParams
from fregata_py.ml.params import Option, between, one_of
from fregata_py.ml.persistence import Stage
from fregata_py.ml.regressor import number_field
from fregata_py.ml.transform import with_outputs
from fregata_py.optim import gram
from fregata_py.optim.families import Family, Huber, Squares
from fregata_py.optim.scorers import NumberScorer
from fregata_py.spark import columns
from fregata_py.spark.training import TrainingData

__all__ = [
    "FMRegressionModel",
    "FMRegressor",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
]


class _RegressionParams(LinearParams, IntervalParams):
    solver = Option(
        str,
        "gsa",
        "'gsa' or 'auto'; 'normal' or 'l-bfgs', which reach the same optimum; or 'gsa-paper', the rule as published.",
        one_of("gsa", "auto", "normal", "l-bfgs", "gsa-paper"),
    )
    loss = Option(str, "squaredError", "'squaredError' or 'huber'.", one_of("squarederror", "huber"))
    epsilon = Option(
        float,
        1.35,
        "Huber's loss is linear past this many times the scale.",
        (lambda value: 1 < value < float("inf"), "over 1"),
    )

    def _family(self) -> Family:
        return Huber(self.getEpsilon()) if self.getLoss().lower() == "huber" else Squares()


class LinearRegressionModel(LinearModel, IntervalModel, _RegressionParams):
    """The model that `LinearRegression` fits."""

    _scorer_class = NumberScorer

    @property
    def scale(self) -> float:
        """The scale of the residuals under Huber's loss, and otherwise 1."""
        return self._scale

    def evaluate(self, dataset: DataFrame) -> LinearEvaluation:
        """Score labelled rows in one scan: `rootMeanSquaredError`, `r2`, `r2adj`, `residuals` and more."""
        return LinearEvaluation(self, *self._evaluated(dataset))

    def toLocal(self) -> Any:
        """A fitted `fregata_py.local.LinearRegression` that predicts the same, with no Spark."""
        from fregata_py import local

        loss = "huber" if self._family().extra else "squared_error"
        twin = self._local_twin(local.LinearRegression, loss=loss, epsilon=self.getEpsilon())
        twin.scale_ = self._scale
        return twin

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> Any:
        """MLlib's `LinearRegressionModel` with these weights. With `path`, which Connect needs, it is saved there."""
        return mllib.regressor(self, path)

    def write(self) -> MLWriter:
        """A writer. `write().format("pmml")` exports through MLlib, on classic Spark."""
        writer: Any = super().write()
        writer.format = lambda source: self.toMLlib().write().format(source)
        return writer

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = super()._stored()
        return facts | {"scale": self._scale}, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        self._scale = float(facts.get("scale", 1))  # Format 1 has none.
        self._single("a classifier")


class LinearRegression(LinearEstimator, _RegressionParams):
    """Least squares or Huber's loss, in place of `pyspark.ml.regression.LinearRegression`.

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
        "A fitted model to go on from, whose weights are the prior of the new fit.",
        (lambda value: isinstance(value, LinearRegressionModel), "a fitted LinearRegression"),
    )

    _model_class = LinearRegressionModel

    @classmethod
    def _nested_classes(cls) -> Sequence[type[Stage]]:
        return [LinearRegressionModel]

    def _problem(self, data: TrainingData, model: Any) -> Problem:
        labels, initial = data.label_counts.moments, self.getInitialModel()
        scaled, settings, blank = units.for_labels(labels, self._settings())
        is_normal = self.getSolver().lower() != "l-bfgs" and data.width <= gram.MOST_WIDTH
        recipe = self._recipe(fit.in_units(self._goal(), scaled, labels, is_normal), settings, data)
        start = scaled.inward(blank if initial is None else initial._state)
        return Problem(recipe, scaled, start, scaled.inward(blank))


class _GlmParams(LinkParams):
    linkPredictionCol = Option(str, None, "The output column of the linear predictor. Unset leaves it out.")
    solver = Option(
        str, "irls", "For MLlib code. Narrow models are fitted so, and wide ones by L-BFGS.", one_of("irls")
    )
    maxIter = Option(int, 25, "The most steps, if it is set. Unset, the fit goes on to the optimum.", between(0))


@dataclass
class GlmSummary(LinearSummary):
    """What a `GeneralizedLinearRegression` fit did. It also has the members of `GlmEvaluation`, for one more scan."""

    @property
    def numIterations(self) -> int:
        """The steps that were taken."""
        return self.passes

    @property
    def solver(self) -> str:
        """'irls', as in MLlib."""
        return "irls"

    def _evaluation_class(self) -> type:
        return GlmEvaluation


class GeneralizedLinearRegressionModel(LinkedModel, _GlmParams):
    """The model that `GeneralizedLinearRegression` fits."""

    _summary_class = _fit_summary_class = GlmSummary

    def _task(self, dataset: DataFrame, features: Any) -> GlmTask:
        return GlmTask(self._broadcast(dataset), self._layout(features))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names = {param: self._value(param) for param in ("predictionCol", "linkPredictionCol")}
        fields = {param: number_field(name) for param, name in names.items() if name}
        return self._scored(dataset, lambda features: self._task(dataset, features).columns, fields, 2)

    def evaluate(self, dataset: DataFrame) -> GlmEvaluation:  # type: ignore[override]
        """Score labelled rows in one scan: `deviance`, `aic`, `dispersion`, `residuals()` and more."""
        features = self._features(dataset)
        sums, own = self._measure(dataset, features, self._task(dataset, features).measure, add_sums), self.copy()
        frames, null_deviance = partial(own._frame, dataset), partial(own._null_deviance, dataset)
        return GlmEvaluation(self, self._scorer.glm, sums, frames, null_deviance)

    def _frame(self, dataset: DataFrame, kind: str) -> DataFrame:
        if not kind:
            return self._transform(self._unscored(dataset))
        features = self._features(dataset)
        task, inputs = self._task(dataset, features), self._inputs(dataset, features, labelled=True)
        rows, field = columns.select(dataset, inputs), T.StructField(f"{kind}Residuals", T.DoubleType())
        chosen = {name: F.col(name) for name in inputs}
        return with_outputs(rows, chosen, partial(task.residuals, kind), {"residuals": field}, 1).select(field.name)

    def _null_deviance(self, dataset: DataFrame) -> float:
        numbers = self._inputs(dataset, self._features(dataset), labelled=True)
        numbers = {name: numbers[name] for name in ("label", "weight", "offset") if name in numbers}
        rows = columns.select(dataset, numbers | {"features": F.array(F.lit(0.0))})
        params = {name: self._value(name) for name in ("family", "link", "variancePower", "linkPower", "fitIntercept")}
        params["overdispersion"] = self.fittedOverdispersion or None
        estimator = GeneralizedLinearRegression(regParam=0.0, **params, **{f"{name}Col": name for name in numbers})
        return estimator.fit(rows).summary.deviance

    def toLocal(self) -> Any:
        """A fitted `fregata_py.local.GeneralizedLinearRegression` that predicts the same, with no Spark."""
        from fregata_py import local

        return self._linked_twin(local.GeneralizedLinearRegression)

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> Any:
        """MLlib's `GeneralizedLinearRegressionModel`. With `path`, which Connect needs, it is saved there."""
        return mllib.generalized(self, path)


class GeneralizedLinearRegression(LinkedEstimator, _GlmParams):
    """A generalized linear model, in place of `pyspark.ml.regression.GeneralizedLinearRegression`, at any width.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("exp(1 + id / 100) AS label", "array(id / 100) AS features")
    >>> round(GeneralizedLinearRegression(family="poisson").fit(rows).intercept, 3)
    1.0
    """

    initialModel = Option(
        object,
        None,
        "A fitted model to go on from, whose weights are the prior of the new fit.",
        (lambda value: isinstance(value, GeneralizedLinearRegressionModel), "a fitted GeneralizedLinearRegression"),
    )

    _model_class = GeneralizedLinearRegressionModel

    @classmethod
    def _nested_classes(cls) -> Sequence[type[Stage]]:
        return [GeneralizedLinearRegressionModel]

    def _check_params(self) -> None:
        super()._check_params()
        family, initial = self._family(), self.getInitialModel()
        if initial is not None and initial._scorer.glm.kind != family.kind:
            raise InputError("initialModel has another family or link. Set them as it has them.")

    def _trained(self, data: TrainingData, model: Any, units: units.Units, fitted: Fitted, **facts: Any) -> Trained:
        trained, initial = super()._trained(data, model, units, fitted, **facts), self.getInitialModel()
        if initial is not None:
            trained.scorer.glm = trained.scorer.glm.at_least_as_high(initial._scorer.glm)
        return trained


class FMRegressionModel(FactorModel, LinkedModel):
    """The model that `FMRegressor` fits."""

    def toLocal(self) -> Any:
        """A fitted `fregata_py.local.FMRegressor` that predicts the same, with no Spark."""
        from fregata_py import local

        return self._linked_twin(local.FMRegressor)

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> Any:
        """MLlib's `FMRegressionModel`. With `path`, which Connect needs, it is saved there."""
        return mllib.factorized(self, path)


class FMRegressor(LinkedEstimator, FactorParams):
    """A factorization machine for any family, in place of `pyspark.ml.regression.FMRegressor`.

    It starts from the additive fit, and chooses its own penalty, steps and passes.

    Examples
    --------
    >>> rows = spark.range(2000).selectExpr("id % 7 - 3 AS a", "id % 11 - 5 AS b", "a * b AS label")
    >>> round(FMRegressor(featuresCols=["a", "b"]).fit(rows).predict({"a": 2, "b": -4}))
    -8
    """

    _model_class = FMRegressionModel
