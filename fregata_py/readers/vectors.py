"""The frame that LIBSVM gives: `label`, `features` and, for predictions, each row's place in the input."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DataType, DoubleType, LongType, StringType, StructField, StructType

from fregata_py.readers.lines import BLOCK, FILE, ORDER, ROW

ORDER_FIELDS = [StructField(FILE, StringType()), StructField(BLOCK, LongType()), StructField(ROW, LongType())]


def examples_schema(ordered: bool, features: DataType | None = None) -> StructType:
    from pyspark.ml.linalg import VectorUDT  # Only the driver needs pyspark.ml.

    fields = [StructField("label", DoubleType()), StructField("features", features or VectorUDT())]
    return StructType(fields + ORDER_FIELDS * ordered)


def examples(labels: np.ndarray, features: pa.Array, order: pa.RecordBatch | None) -> pa.RecordBatch:
    columns = {"label": labels, "features": features}
    if order is not None:
        columns |= {name: order[name] for name in ORDER}
    return pa.RecordBatch.from_pydict(columns)
