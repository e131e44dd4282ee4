"""Arrays as Arrow columns that Spark reads as vectors."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from fregata_py.core.rows import Array

_VECTOR_FIELDS = [
    pa.field("type", pa.int8(), nullable=False),
    pa.field("size", pa.int32()),
    pa.field("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
    pa.field("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
]


def dense_vectors(matrix: Array) -> pa.Array:
    """Rows in the struct that Spark's VectorUDT is stored as."""
    rows, width = matrix.shape
    values = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, matrix.astype(np.float64).ravel())
    parts = [pa.array(np.ones(rows, np.int8)), pa.nulls(rows, pa.int32()), pa.nulls(rows, pa.list_(pa.int32())), values]
    names = ["type", "size", "indices", "values"]
    return pa.StructArray.from_arrays(
        parts, fields=[pa.field(name, part.type, name != "type") for name, part in zip(names, parts, strict=True)]
    )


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
