"""Matrices as DataFrames. They go through Parquet, which is quick and keeps the rows' order and partitions."""

import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types as T
from scipy import sparse

from fregata_py.arrow.vectors import dense_vectors

_FOLDER = tempfile.TemporaryDirectory()


def vectors(x):
    if not sparse.issparse(x):
        return dense_vectors(np.asarray(x))
    x = x.tocsr().sorted_indices()
    starts, rows = x.indptr.astype(np.int32), x.shape[0]
    parts = [
        pa.array(np.zeros(rows, np.int8)),
        pa.array(np.full(rows, x.shape[1], np.int32)),
        pa.ListArray.from_arrays(starts, x.indices.astype(np.int32)),
        pa.ListArray.from_arrays(starts, x.data.astype(np.float64)),
    ]
    return pa.StructArray.from_arrays(parts, ["type", "size", "indices", "values"])


def frame(spark, x, y=None, parts=2, **more):
    """Columns `id`, `features`, `label` and any more numbers, as `parts` files of consecutive rows."""
    numbers = {"id": np.arange(x.shape[0])} | ({} if y is None else {"label": y}) | more
    table = pa.table({"features": vectors(x)} | {name: np.asarray(v, np.float64) for name, v in numbers.items()})
    schema = T.StructType(
        [T.StructField("features", VectorUDT()), *(T.StructField(n, T.DoubleType()) for n in numbers)]
    )
    folder = tempfile.mkdtemp(dir=_FOLDER.name)
    ends = np.linspace(0, len(table), parts + 1).astype(int)
    result = None
    for part in range(parts):
        path = f"{folder}/{part}.parquet"
        pq.write_table(table[ends[part] : ends[part + 1]], path, row_group_size=max(len(table), 1))
        piece = spark.read.schema(schema).parquet(path)
        result = piece if result is None else result.union(piece)
    return result


def column(scored, name="probability"):
    """A column of `transform`'s output as an array, in the order of `id`."""
    rows = sorted(scored.select("id", name).collect())
    return np.array([value.toArray() if hasattr(value, "toArray") else value for _, value in rows])


def reordered(data):
    """The same rows in the same partitions, in a new order each time that they are read."""

    def shuffle(batches):
        if batches := list(batches):
            table = pa.Table.from_batches(batches)
            yield from table.take(np.random.default_rng().permutation(len(table))).to_batches()

    return data.mapInArrow(shuffle, data.schema)


def thinned(data):
    """About half of the rows: another half each time that they are read."""

    def sample(batches):
        return (batch.filter(pa.array(np.random.default_rng().random(len(batch)) < 0.5)) for batch in batches)

    return data.mapInArrow(sample, data.schema)


def estimates(model, intercepts=True):
    """Either library's coefficients, class after class, and then its intercepts."""
    if hasattr(model, "coefficientMatrix"):
        parts = model.coefficientMatrix.toArray().ravel(), model.interceptVector.toArray()
    else:
        parts = model.coefficients.toArray(), [model.intercept]
    return np.concatenate(parts[: 1 + intercepts])
