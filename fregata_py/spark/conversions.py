"""Frames that Python code makes from another frame's batches, as the commands make typed columns from lines of text.

A fit calls that code in its own workers. Otherwise every cell would go from Python to the JVM and back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import types as T

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Converter = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


class Conversion(NamedTuple):
    source: DataFrame
    convert: Converter


_CONVERSIONS: WeakKeyDictionary[DataFrame, Conversion] = WeakKeyDictionary()


def converted(source: DataFrame, convert: Converter, fields: list[T.StructField]) -> DataFrame:
    """`mapInArrow`, for a `convert` whose batches have these fields, in their order. Its numbers are doubles."""
    names = [f"c{at}" for at in range(len(fields))]  # Spark would parse the dots in a user's names.
    schema = T.StructType([T.StructField(name, each.dataType) for name, each in zip(names, fields, strict=True)])
    renamed = partial(_chosen, convert, dict(zip(names, range(len(names)), strict=True)))
    frame = source.mapInArrow(renamed, schema).toDF(*(each.name for each in fields))
    _CONVERSIONS[frame] = Conversion(source, convert)
    return frame


def conversion_of(frame: DataFrame, columns: dict[str, str]) -> Conversion | None:
    """How to make the columns that `columns` has as values, under its keys. None unless `converted` gave the frame."""
    if frame not in _CONVERSIONS:
        return None
    source, convert = _CONVERSIONS[frame]
    places = {name: at for at, name in enumerate(frame.columns)}
    if not places.keys() >= set(columns.values()):
        return None
    return Conversion(source, partial(_chosen, convert, {alias: places[name] for alias, name in columns.items()}))


def _chosen(convert: Converter, places: dict[str, int], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, convert(batches)):
        yield pa.record_batch([batch.column(at) for at in places.values()], list(places))
