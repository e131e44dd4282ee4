"""Logistic and softmax regression for DataFrames, with MLlib's interface. `OneVsRest` is MLlib's own."""

from __future__ import annotations

from pyspark.ml.classification import OneVsRest, OneVsRestModel
from pyspark.ml.param import TypeConverters

from fregata_py.core.errors import InputError
from fregata_py.linear.classifier import LinearClassifier, LinearClassifierModel
from fregata_py.linear.params import LogisticParams
from fregata_py.ml.params import Option, one_of

__all__ = [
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
