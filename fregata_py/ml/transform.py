"""Adding a model's output columns to a DataFrame, a batch at a time."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow import batches
from fregata_py.columns import packing
from fregata_py.core.errors import InputError

Compute = Callable[[pa.RecordBatch], dict[str, pa.Array]]


def check_free(frame: DataFrame, outputs: dict[str, T.StructField]) -> None:
    taken = {name.lower() for name in frame.columns}
    for param, field in outputs.items():
        if field.name.lower() in taken:
            raise InputError(f"Column {field.name!r} already exists. Drop it, or set {param} to another name.")
        taken.add(field.name.lower())


def with_outputs(
    frame: DataFrame, inputs: dict[str, Column], compute: Compute, outputs: dict[str, T.StructField], row_cost: int
) -> DataFrame:
    """Append the fields of `outputs`. Its keys are the params that name them, and the keys of what `compute` gives.

    `row_cost` is about how many numbers `compute` makes of a row.
    """
    check_free(frame, outputs)
    if not outputs:
        return frame
    append = _by_function if hasattr(F, "arrow_udf") else _by_mapping
    return append(frame, inputs, compute, outputs, row_cost)


def _by_function(
    frame: DataFrame, inputs: dict[str, Column], compute: Compute, outputs: dict[str, T.StructField], row_cost: int
) -> DataFrame:
    """From Spark 4.1. Only the features go to Python, and Spark skips the call if no output is used."""
    names, keys = list(inputs), list(outputs)

    def score(*arrays):  # type: ignore[no-untyped-def]  # Spark would read hints as the kind of function.
        parts = [compute(part) for part in batches.sliced([pa.record_batch(list(arrays), names)], row_cost)]
        return pa.StructArray.from_arrays([pa.concat_arrays([part[key] for part in parts]) for key in keys], keys)

    kind = T.StructType([T.StructField(key, field.dataType) for key, field in outputs.items()])
    # Spark 4.3 fails on vectors when a function reads a columnar scan directly. A filter that keeps every row, and
    # that the optimiser cannot see through, stays between the two.
    lists = [inputs[name] for name in names if name.startswith(("values", "keys"))]
    frame = frame.where(
        F.coalesce(F.size(lists[0]) if lists else F.length(inputs[names[0]].isNull().cast("string")), F.lit(0)) >= -1
    )
    name = f"scores_{uuid.uuid4().hex[:8]}"  # Named first, since Connect sends the function wherever it is written.
    packed = {key: f"{name}_{key}" for key in (packing.NUMBERS, packing.TEXTS) if key in inputs}
    if packed:
        # A plain projection would be merged into the function's step, which is not compiled with the scan and queues
        # every raw cell. A generator of one row stays a step of its own.
        frame = frame.select("*", F.inline(F.array(F.struct(*(inputs[key].alias(packed[key]) for key in packed)))))
    scores = F.arrow_udf(score, kind)(*(inputs | packed).values())  # type: ignore[call-overload]
    # A filter on the scores would be pushed below a join, to rows that the join drops. One that may raise is not.
    scores = F.coalesce(scores, F.raise_error(F.lit("A row got no score.")))
    added = (F.col(name)[key].alias(field.name, metadata=field.metadata) for key, field in outputs.items())
    return frame.select("*", scores.alias(name)).select("*", *added).drop(name, *packed.values())


def _by_mapping(
    frame: DataFrame, inputs: dict[str, Column], compute: Compute, outputs: dict[str, T.StructField], row_cost: int
) -> DataFrame:
    """Before Spark 4.1, every column makes the trip, under plain names that `mapInArrow` can resolve."""
    fields, keys = [*frame.schema, *outputs.values()], list(outputs)
    plain = [f"c{position}" for position in range(len(fields))]
    passed = plain[: len(frame.columns)]

    def score(partition: Iterator[Any]) -> Iterator[Any]:
        for batch in batches.sliced(partition, row_cost):
            scores = compute(batch)
            yield pa.record_batch([*(batch[name] for name in passed), *(scores[key] for key in keys)], plain)

    schema = T.StructType(
        [T.StructField(n, f.dataType, f.nullable, f.metadata) for n, f in zip(plain, fields, strict=True)]
    )
    wide = frame.select("*", *inputs.values()).toDF(*passed, *inputs)
    return wide.mapInArrow(score, schema).toDF(*(field.name for field in fields))
