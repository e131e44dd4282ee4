"""Feature crosses, which let a linear model learn what two columns mean together."""

from __future__ import annotations

import json
from functools import partial
from itertools import combinations, islice
from typing import Any

from pyspark.ml import Transformer
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from fregata_py.columns import declared
from fregata_py.columns.design import MAX_FEATURES
from fregata_py.core.errors import InputError
from fregata_py.ml.params import CROSSES, Option, between, lists_of_names
from fregata_py.ml.persistence import Stage
from fregata_py.ml.transform import with_outputs
from fregata_py.spark import columns, table

__all__ = ["FeatureCrosser"]


class FeatureCrosser(Stage, Transformer):
    """Turns columns and their crosses into one features column. It needs no fit.

    A string is a category. A number is a value alone, and its range in a cross. A date is its trend and its calendar
    parts. A vector, array or map is a group of features. An id depends only on the columns' names and the values, and
    is the same in every process and release.

    Examples
    --------
    >>> visits = spark.createDataFrame([("Oslo", "phone")], ["town", "device"])
    >>> len(FeatureCrosser(inputCols=["town", "device"]).transform(visits).first().features)
    3
    """

    inputCols = Option(TypeConverters.toListString, None, "The columns that give features of their own.")
    crosses = Option(lists_of_names, None, "Lists of columns to cross. Unset: every pair of inputCols.", CROSSES)
    categoricalCols = Option(TypeConverters.toListString, None, "Columns of numbers to read as categories.")
    outputCol = Option(str, "features", "The output column.")
    numFeatures = Option(
        int, None, "The width of a hashed vector. Unset: a map from 64-bit ids to values.", between(1, 2**31 - 1)
    )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        self._check_params()
        own, crosses = list(dict.fromkeys(self.getInputCols() or [])), self.getCrosses()
        pairs = list(islice(combinations(own, 2), MAX_FEATURES + 1)) if crosses is None else crosses
        names, inputs = declared.numbered(own, pairs, self.getCategoricalCols() or [])
        if not names:
            raise InputError("There is nothing to cross. Set inputCols or crosses.")
        design, parts = table.for_crosser(dataset, names, inputs, self.getCategoricalCols() or [])
        width, spec = (
            self.getNumFeatures(),
            {"inputs": inputs, "names": names, "categorical": self.getCategoricalCols()},
        )
        metadata: dict[str, Any] = {columns.CROSSING: json.dumps(spec | {"width": width})}
        kind = VectorUDT() if width else T.MapType(T.LongType(), T.DoubleType())
        metadata |= {"ml_attr": {"num_attrs": width}} if width else {}
        field = T.StructField(self.getOutputCol(), kind, True, metadata)
        return with_outputs(dataset, parts, partial(design.by_id, width), {"outputCol": field}, len(inputs))
