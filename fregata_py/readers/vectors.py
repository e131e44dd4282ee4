"""The frame that every reader gives: `label`, `features` and, for predictions, each row's place in the input."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DataType, DoubleType, LongType, StringType, StructField, StructType

from fregata_py.readers.lines import BLOCK, FILE, ORDER, ROW

_VECTOR_FIELDS = [
    pa.field("type", pa.int8(), nullable=False),
    pa.field("size", pa.int32()),
    pa.field("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
    pa.field("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
]


def sparse_vectors(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> pa.Array:
    """CSR rows in the layout of Spark's VectorUDT."""
    rows = len(indptr) - 1
    offsets = pa.array(indptr, pa.int32())
    children = [
        pa.array(np.zeros(rows, np.int8)),
        pa.array(np.full(rows, width, np.int32)),
        pa.ListArray.from_arrays(offsets, pa.array(indices, pa.int32()), _VECTOR_FIELDS[2].type),
        pa.ListArray.from_arrays(offsets, pa.array(values, pa.float64()), _VECTOR_FIELDS[3].type),
    ]
    return pa.StructArray.from_arrays(children, fields=_VECTOR_FIELDS)


def examples_schema(ordered: bool, features: DataType | None = None) -> StructType:
    from pyspark.ml.linalg import VectorUDT  # Only the driver needs pyspark.ml.

    fields = [StructField("label", DoubleType()), StructField("features", features or VectorUDT())]
    order = [StructField(FILE, StringType()), StructField(BLOCK, LongType()), StructField(ROW, LongType())]
    return StructType(fields + order * ordered)


def examples(labels: np.ndarray, features: pa.Array, order: pa.RecordBatch | None) -> pa.RecordBatch:
    columns = {"label": pa.array(labels, pa.float64()), "features": features}
    if order is not None:
        columns |= {name: order[name] for name in ORDER}
    return pa.RecordBatch.from_pydict(columns)
