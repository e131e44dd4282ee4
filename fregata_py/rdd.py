"""The same learners on an RDD, through `mapPartitions`. RDDs exist on classic Spark only.

A row is a `LabeledPoint`, or `(label, features)` in either order, with an optional weight after them. Features are
a Spark vector, a NumPy array or a list. `fit` gives the ordinary model, whose `predict` can be used in `rdd.map`.
"""

from __future__ import annotations

from typing import Any

from fregata_py import classification, regression
from fregata_py.core.errors import InputError
from fregata_py.spark.rdd_source import RddSource
from fregata_py.spark.source import Source

__all__ = ["GeneralizedLinearRegression", "LinearRegression", "LogisticRegression", "SoftmaxRegression"]


class _OnRdd:
    def _source(self, dataset: Any) -> Source:
        if not hasattr(dataset, "mapPartitions"):
            raise InputError(
                f"fit needs an RDD, not a {type(dataset).__name__}. Use fregata_py.classification or .regression."
            )
        if self._given("offsetCol"):  # type: ignore[attr-defined]
            raise InputError("An RDD's rows have no offset. Use a DataFrame, with fregata_py.regression.")
        if self._table_columns():  # type: ignore[attr-defined]
            raise InputError("An RDD's rows have no named columns. For featuresCols, use a DataFrame.")
        return RddSource(dataset)


class LogisticRegression(_OnRdd, classification.LogisticRegression):
    """`fregata_py.classification.LogisticRegression`, fitted on an RDD.

    Examples
    --------
    >>> rows = spark.sparkContext.range(300).map(lambda x: (int(x >= 150), [x]))
    >>> LogisticRegression().fit(rows).predict([250])
    1.0
    """


class SoftmaxRegression(_OnRdd, classification.SoftmaxRegression):
    """`fregata_py.classification.SoftmaxRegression`, fitted on an RDD.

    Examples
    --------
    >>> rows = spark.sparkContext.range(300).map(lambda x: (x // 100, [x]))
    >>> SoftmaxRegression().fit(rows).predict([150])
    1.0
    """


class LinearRegression(_OnRdd, regression.LinearRegression):
    """`fregata_py.regression.LinearRegression`, fitted on an RDD.

    Examples
    --------
    >>> rows = spark.sparkContext.range(300).map(lambda x: (2 * x + 1, [x]))
    >>> round(LinearRegression().fit(rows).predict([100]))
    201
    """


class GeneralizedLinearRegression(_OnRdd, regression.GeneralizedLinearRegression):
    """`fregata_py.regression.GeneralizedLinearRegression`, fitted on an RDD, with no offset.

    Examples
    --------
    >>> rows = spark.sparkContext.range(10).map(lambda x: (2**x, [x]))
    >>> round(GeneralizedLinearRegression(family="poisson").fit(rows).predict([10]))
    1024
    """
