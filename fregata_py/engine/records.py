"""Task results as rows of bytes, so that any value can cross a shuffle. This is the worker's side of `reduce`.

Values are pickled only for the trip between the tasks of one job. Nothing stored uses this.
"""

from __future__ import annotations

import gc
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from fregata_py._errors import InputError

SCHEMA = "shard int, source int, piece int, payload binary"

Record = tuple[int, int, int, bytes]
Mapper = Callable[[int, Iterator[pa.RecordBatch]], Iterable[tuple[int, Any]]]
"""From a partition's index and batches to (shard, value) pairs, at most one for each shard."""
Merger = Callable[[Iterator[Any]], Any]


@cache
def _freeze(modules: int) -> None:
    gc.collect()
    gc.freeze()


def settle() -> None:
    """Spark collects garbage after every task. Walking numba's objects takes 0.1 s, so new imports are set aside."""
    _freeze(len(sys.modules))


def encode(results: Callable[[], Iterable[tuple[int, Any]]], source: int, piece_bytes: int) -> Iterator[Record]:
    """A user's mistake travels as a value, so Spark neither retries the task nor wraps the message in a trace."""

    def pieces(shard: int, value: Any) -> Iterator[Record]:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        for piece, start in enumerate(range(0, len(data), piece_bytes)):
            yield shard, source, piece, data[start : start + piece_bytes]

    try:
        for shard, value in results():
            yield from pieces(shard, value)
    except InputError as error:
        yield from pieces(-1, error)
    settle()


def decode(records: Iterable[Sequence[Any]]) -> Iterator[Any]:
    """The values of records that come in order. Raises a mistake that a task reported."""
    for _, pieces in groupby(records, itemgetter(0, 1)):
        value = pickle.loads(b"".join(record[3] for record in pieces))
        if isinstance(value, InputError):
            raise value
        yield value


def to_batches(records: Iterable[Record]) -> Iterator[pa.RecordBatch]:
    for *numbers, payload in records:
        columns = [*(pa.array([number], pa.int32()) for number in numbers), pa.array([payload], pa.binary())]
        yield pa.record_batch(columns, ["shard", "source", "piece", "payload"])


def from_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, int, pa.Buffer]]:
    for batch in batches:
        payloads = (payload.as_buffer() for payload in batch["payload"])
        yield from zip(*(batch[name].to_pylist() for name in ("shard", "source", "piece")), payloads, strict=True)


def partition_index() -> int:
    from pyspark import TaskContext

    context = TaskContext.get()
    return context.partitionId() if context else 0


def run_mapper(mapper: Mapper, piece_bytes: int, batches: Iterator[pa.RecordBatch]) -> Iterator[Record]:
    index = partition_index()
    return encode(lambda: mapper(index, batches), index, piece_bytes)


def merge_shards(merger: Merger, index: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """A mapper over sorted records: each shard's values are merged in the order of their sources."""
    for shard, records in groupby(from_batches(batches), itemgetter(0)):
        yield shard, merger(decode(records))
