"""Parts as Arrow batches, on a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from deepforest_spark.blocks.parts import Part, Work
from fregata_py.spark.workers import freeze_gc, give_back_memory

SCHEMA = "block int, kind string, forest int, subforest int, start long, payload binary"
_TYPES = pa.int32(), pa.string(), pa.int32(), pa.int32(), pa.int64(), pa.binary()


def parts_of(batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
    for batch in batches:
        yield from map(Part, *(batch[name].to_pylist() for name in Part._fields))


def on_parts(work: Work, task: int, batches: Iterable[pa.RecordBatch]) -> Iterable[Part]:
    return work(task, parts_of(batches))


def run_task(work: Callable[[int, Any], Iterable[Part]], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Give the batches to `work`, with the number in their `task` column. No rows, no work."""
    batches = filter(len, batches)
    if (first := next(batches, None)) is None:
        return
    give_back_memory()  # Or what earlier tasks freed would come on top of this one's budget.
    yield from of_parts(work(first["task"][0].as_py(), chain([first], batches)))
    freeze_gc()


def of_parts(found: Iterable[Part]) -> Iterator[pa.RecordBatch]:
    for part in found:
        columns = [pa.array([value], kind) for value, kind in zip(part, _TYPES, strict=True)]
        yield pa.record_batch(columns, list(Part._fields))
