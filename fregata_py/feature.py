"""Feature crosses, which let a linear model learn what two columns mean together."""

from __future__ import annotations

from itertools import combinations
from typing import Any

from pyspark.ml import Transformer
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import TypeConverters
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.columns.crosses import MAX_FEATURES, Crossing
from fregata_py.core.errors import InputError
from fregata_py.ml.params import Option, between
from fregata_py.ml.persistence import Stage
from fregata_py.ml.transform import with_outputs
from fregata_py.spark import columns

__all__ = ["FeatureCrosser"]


def _lists_of_names(value: Any) -> list[list[str]]:
    return [TypeConverters.toListString(each) for each in TypeConverters.toList(value)]


class FeatureCrosser(Stage, Transformer):
    """Turns columns and their crosses into one features column. It needs no fit.

    A string is a category. A number is a value alone, and its range in a cross. A vector, array or map is a group of
    features. An id depends only on the columns' names and the values, and is the same in every process and release.

    Examples
    --------
    >>> visits = spark.createDataFrame([("Oslo", "phone")], ["town", "device"])
    >>> len(FeatureCrosser(inputCols=["town", "device"]).transform(visits).first().features)
    3
    """

    inputCols = Option(TypeConverters.toListString, None, "The columns that give features of their own.")
    crosses = Option(
        _lists_of_names,
        None,
        "Lists of columns to cross. Unset: every pair of inputCols.",
        (lambda crosses: all(len(each) > 1 for each in crosses), "a list of lists of two or more columns"),
    )
    categoricalCols = Option(TypeConverters.toListString, None, "Columns of numbers to read as categories.")
    outputCol = Option(str, "features", "The output column.")
    numFeatures = Option(
        int, None, "The width of a hashed vector. Unset: a map from 64-bit ids to values.", between(1, 2**31 - 1)
    )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        self._check_params()
        own, crosses = list(dict.fromkeys(self.getInputCols() or [])), self.getCrosses()
        if (len(own) * (len(own) + 1) // 2 if crosses is None else len(own) + len(crosses)) > MAX_FEATURES:
            raise InputError(
                f"There are over {MAX_FEATURES:,} columns and crosses, which is the limit. List fewer crosses."
            )
        groups = [*([name] for name in own), *(combinations(own, 2) if crosses is None else crosses)]
        names = sorted({name for group in groups for name in group})
        if not names:
            raise InputError("There is nothing to cross. Set inputCols or crosses.")
        for name in set(self.getCategoricalCols() or []) - set(names):
            raise InputError(f"categoricalCols has {name!r}, which is in neither inputCols nor crosses. Add it there.")
        places, width = {name: at for at, name in enumerate(names)}, self.getNumFeatures()
        terms = list(dict.fromkeys(tuple(sorted(places[name] for name in group)) for group in groups))
        inputs = {f"{part}{at}": c for name, at in places.items() for part, c in self._parts(dataset, name).items()}
        field = T.StructField(self.getOutputCol(), T.MapType(T.LongType(), T.DoubleType()))
        if width:
            field = T.StructField(self.getOutputCol(), VectorUDT(), True, {"ml_attr": {"num_attrs": width}})
        return with_outputs(dataset, inputs, Crossing(names, terms, width).columns, {"outputCol": field}, len(terms))

    def _parts(self, dataset: DataFrame, name: str) -> dict[str, Column]:
        column, field = columns.find(dataset, name, "inputCols")
        if isinstance(field.dataType, T.StringType | T.BooleanType):
            return {"category": column.cast("string")}
        if not isinstance(field.dataType, T.NumericType):
            if columns.key_kind(field.dataType) is None:
                raise InputError(
                    f"Column {name!r} holds {field.dataType.simpleString():.80}. Cast it to a string or a number."
                )
            return columns.Features(dataset, name).flat(column)
        if name not in (self.getCategoricalCols() or []):
            return {"number": column.cast("double")}
        if isinstance(field.dataType, T.IntegralType):
            return {"category": column.cast("string")}
        # 7 and 7.0 are one category, so that a change of type between training and scoring is harmless.
        whole = F.when((column == F.rint(column)) & (F.abs(column) < 2**53), column.cast("long").cast("string"))
        return {"category": F.when(~F.isnan(column), F.coalesce(whole, column.cast("string")))}
