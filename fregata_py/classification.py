"""Logistic and softmax regression and factorization machines, with MLlib's interface. `OneVsRest` is MLlib's own."""

from __future__ import annotations

import os
from typing import Any

from pyspark.ml.classification import OneVsRest, OneVsRestModel
from pyspark.ml.param import TypeConverters

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Arrays
from fregata_py.linear import mllib
from fregata_py.linear.classifier import ClassEstimator, LinearClassifier, LinearClassifierModel
from fregata_py.linear.factors import FactorModel, FactorParams
from fregata_py.linear.params import LogisticParams, ThresholdParams
from fregata_py.ml.classifier import ClassifierModel
from fregata_py.ml.params import Option, one_of
from fregata_py.optim.scorers import ClassScorer

__all__ = [
    "FMClassificationModel",
    "FMClassifier",
    "LogisticRegression",
    "LogisticRegressionModel",
    "OneVsRest",
    "OneVsRestModel",
    "SoftmaxRegression",
    "SoftmaxRegressionModel",
]


class _FamilyParams(LogisticParams):
    family = Option(
        str,
        "auto",
        "'binomial', 'multinomial', or 'auto', which is binomial for two classes.",
        one_of("auto", "binomial", "multinomial"),
    )
    lowerBoundsOnCoefficients = Option(TypeConverters.toMatrix, None, "A matrix of the shape of `coefficientMatrix`.")
    upperBoundsOnCoefficients = Option(TypeConverters.toMatrix, None, "A matrix of the shape of `coefficientMatrix`.")
    lowerBoundsOnIntercepts = Option(TypeConverters.toVector, None, "A vector of the size of `interceptVector`.")
    upperBoundsOnIntercepts = Option(TypeConverters.toVector, None, "A vector of the size of `interceptVector`.")


class LogisticRegressionModel(LinearClassifierModel, _FamilyParams):
    """The model that `LogisticRegression` fits."""


class SoftmaxRegressionModel(LinearClassifierModel):
    """The model that `SoftmaxRegression` fits."""


class LogisticRegression(LinearClassifier, _FamilyParams):
    """Logistic regression for two classes or many, in place of `pyspark.ml.classification.LogisticRegression`.

    There is no learning rate, and features need no scaling.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("int(id >= 150) AS label", "array(id / 10) AS features")
    >>> LogisticRegression().fit(rows).predict([25.0])
    1.0
    """

    _model_class = LogisticRegressionModel

    def _outputs(self, classes: int) -> int:
        family = self.getFamily().lower()
        if family == "binomial" and classes > 2:
            raise InputError(f"family is 'binomial', but there are {classes} classes. Use family='auto'.")
        return 1 if classes == 2 and family != "multinomial" else classes


class SoftmaxRegression(LinearClassifier):
    """Multinomial logistic regression, with a row of weights for each class even when there are two.

    Examples
    --------
    >>> rows = spark.range(300).selectExpr("id div 100 AS label", "array(id / 10) AS features")
    >>> SoftmaxRegression().fit(rows).predict([15.0])
    1.0
    """

    _model_class = SoftmaxRegressionModel


class FMClassificationModel(FactorModel, ClassifierModel, ThresholdParams):
    """The model that `FMClassifier` fits."""

    _scorer_class = ClassScorer

    def toLocal(self) -> Any:
        """A fitted `fregata_py.local.FMClassifier` that predicts the same, with no Spark."""
        from fregata_py import local

        return self._filled(local.FMClassifier(**self._local_params()))

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> Any:
        """MLlib's `FMClassificationModel`. With `path`, which Connect needs, it is saved there."""
        return mllib.factorized(self, path)

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(facts, arrays)
        if (self._state.outputs, self.numClasses) != (1, 2):
            raise ValueError("the weights do not match the classes")


class FMClassifier(ClassEstimator, FactorParams, ThresholdParams):
    """A factorization machine for two classes, in place of `pyspark.ml.classification.FMClassifier`.

    It starts from the additive fit, and chooses its own penalty, steps and passes.

    Examples
    --------
    >>> rows = spark.range(2000).selectExpr("string(id % 4) AS a", "string(id % 5) AS b", "int(a = b) AS label")
    >>> FMClassifier(featuresCols=["a", "b"]).fit(rows).predict({"a": "3", "b": "3"})
    1.0
    """

    _model_class = FMClassificationModel

    def _outputs(self, classes: int) -> int:
        if classes > 2:
            raise InputError(
                f"FMClassifier is for two classes, but there are {classes}. Wrap it in OneVsRest. That passes on only "
                "the column 'features', which may be a struct, with featuresCols=['features']."
            )
        return 1
