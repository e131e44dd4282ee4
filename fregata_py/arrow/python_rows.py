"""Python rows as the Arrow batches that a DataFrame would give, so that both meet the same checks and kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, offsets

_BATCH_VALUES = 1 << 18


class PythonVector(NamedTuple):
    width: int
    indices: Array | None
    """None if it is dense."""
    values: Array


class PythonExample(NamedTuple):
    features: PythonVector
    label: float | None
    weight: float | None


def vector(features: Any) -> PythonVector:
    """From a Spark vector, a SciPy sparse row, or a sequence of numbers."""
    if hasattr(features, "tocsr") and (len(features.shape) == 1 or features.shape[0] == 1):
        row = features.reshape(1, -1).tocsr(copy=True)
        row.sum_duplicates()
        return PythonVector(row.shape[1], row.indices, row.data.astype(np.float64))
    if hasattr(features, "indices"):
        return PythonVector(features.size, features.indices, features.values)
    try:
        values = np.asarray(features.toArray() if hasattr(features, "toArray") else features, np.float64)
    except (TypeError, ValueError):
        values = np.zeros(())
    if values.ndim != 1:
        raise InputError(f"The features {features!r:.80} are not a vector. Give a Spark vector or a list of numbers.")
    return PythonVector(len(values), None, values)


def example(row: Any) -> PythonExample:
    """From a LabeledPoint, or (label, features) in either order, with a weight after them if there is one."""
    if hasattr(row, "label") and hasattr(row, "features"):
        label, features, weight = row.label, row.features, getattr(row, "weight", 1.0)
    elif isinstance(row, tuple | list) and len(row) in (2, 3):
        label, features, weight = (*row, 1.0)[:3]
        if isinstance(features, Number | np.bool_):
            label, features = features, label
    else:
        raise InputError(f"The row {row!r:.80} is not an example. Give LabeledPoints or (label, features) pairs.")
    for what, value in ("label", label), ("weight", weight):
        if value is not None and not isinstance(value, Number | np.bool_):
            raise InputError(f"The {what} {value!r:.80} is not a number. Map names to numbers first.")
    return PythonExample(
        vector(features), label if label is None else float(label), weight if weight is None else float(weight)
    )


def vector_batch(vectors: Sequence[PythonVector], **numbers: Sequence[float | None]) -> pa.RecordBatch:
    def lists(arrays: list[Array], kind: Any) -> pa.Array:
        starts = offsets(np.array([len(array) for array in arrays])).astype(np.int32)
        return pa.ListArray.from_arrays(starts, np.concatenate(arrays).astype(kind, copy=False))

    none = np.zeros(0, np.int32)
    columns = {
        "size": pa.array([None if indices is None else width for width, indices, _ in vectors], pa.int32()),
        "indices": lists([none if indices is None else indices for _, indices, _ in vectors], np.int32),
        "values": lists([values for _, _, values in vectors], np.float64),
    }
    return pa.RecordBatch.from_pydict(columns | {name: pa.array(v, pa.float64()) for name, v in numbers.items()})


def example_batches(rows: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    examples = map(example, rows)
    while True:
        group, size = [], 0
        for item in examples:
            group.append(item)
            size += len(item.features.values) + 16
            if size >= _BATCH_VALUES:
                break
        if not group:
            return
        vectors, found, weights = zip(*group, strict=True)
        yield vector_batch(vectors, label=found, weight=weights)
