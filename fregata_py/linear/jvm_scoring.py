"""`transform` with no Python worker. A dot product costs far less than sending its row to Python."""

from __future__ import annotations

import uuid
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow import batches
from fregata_py.linear import mllib
from fregata_py.ml import transform
from fregata_py.spark import session
from fregata_py.spark.columns import Features

_MOST_WEIGHTS = 1 << 20  # They go with every task, dense.


def scored(model: Any, frame: DataFrame, features: Features, outputs: dict[str, T.StructField]) -> DataFrame | None:
    """None where MLlib's model cannot stand in: off classic Spark, or for anything but vectors of one modest width."""
    layout, is_classifier = model._layout(features), hasattr(model, "classes")
    small = 0 < model.numFeatures * model._state.outputs <= _MOST_WEIGHTS
    if session.is_connect(frame.sparkSession) or layout.open_width or not (features.is_vector and small):
        return None
    try:
        native = mllib.by_position(model) if is_classifier else mllib.regressor(model, None)
    except Py4JError:
        return None  # Some platforms allow only listed JVM methods.
    transform.check_free(frame, outputs)
    params = ["featuresCol", "predictionCol", *["rawPredictionCol", "probabilityCol"] * is_classifier]
    names, name = {param: f"{param}_{uuid.uuid4().hex[:8]}" for param in params}, layout.names.features

    parts = F.unwrap_udt(features.column)
    width = F.coalesce(parts["size"], F.size(parts["values"]))
    before, _, after = str(batches.wrong_width(-1, layout)).rpartition("-1")
    rows = (
        F.when(features.column.isNull(), _refusal(F.lit(str(batches.null_row(name)))))
        .when(width != layout.width, _refusal(F.lit(before), F.format_number(width, 0), F.lit(after)))
        .otherwise(features.column)
    )
    frame = native._set(**names).transform(frame.select("*", rows.alias(names["featuresCol"])))

    found = {param: F.col(column) for param, column in names.items()}
    margin = found["predictionCol"]
    if is_classifier:
        margin = F.unwrap_udt(found["rawPredictionCol"])["values"][0]
        if model.classes != list(range(model.numClasses)):
            labels = F.array(*map(F.lit, model.classes))
            found["predictionCol"] = labels[found["predictionCol"].cast("int")]
    problem = f"Column {name!r} has NaN or an infinite value. Drop those rows, or replace the value, as Imputer does."
    added = (
        F.when(F.abs(margin) < float("inf"), found[param])
        .otherwise(_refusal(F.lit(problem)))
        .alias(field.name, metadata=field.metadata)
        for param, field in outputs.items()
    )
    return frame.select("*", *added).drop(*names.values())


def _refusal(*words: Column) -> Column:
    """Worded as a Python worker's error would be."""
    return F.raise_error(F.concat(F.lit("InputError: "), *words))
