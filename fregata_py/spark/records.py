"""The worker's side of a scan: run a mapper, count its rows, and send its values or the user's mistake back.

Values travel as rows of bytes, so that any value can cross a shuffle. They are pickled only for the trip between the
tasks of one job. Nothing stored uses this.
"""

from __future__ import annotations

import ctypes
import gc
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from typing import Any, NamedTuple

import pyarrow as pa

from fregata_py.arrow.labels import ColumnNames, LabelCounter, LabelCounts, add_label_counts
from fregata_py.core import narrowing
from fregata_py.core.errors import InputError, RowsChangedError

SCHEMA = "shard int, source int, piece int, payload binary"

_MISTAKE_SHARD, _COUNTS_SHARD = -1, -2

Mapper = Callable[[int, Iterator[pa.RecordBatch]], Iterable[tuple[int, Any]]]
"""From a partition's index and batches to (shard, value) pairs, at most one for each shard."""
Merger = Callable[[Iterator[Any]], Any]
"""From one shard's values, in the order of their partitions, to one value."""


Reader = Callable[[Iterator[Any]], Iterable[tuple[int, Any]]]
"""A mapper of the values that an earlier mapper made of a partition."""


class Record(NamedTuple):
    """A piece of one pickled value."""

    shard: int
    source: int
    """The partition that made it."""
    piece: int
    payload: Any


@cache
def _freeze(modules: int) -> None:
    gc.collect()
    gc.freeze()


def freeze_gc() -> None:
    """Spark collects garbage after every task. Walking numba's objects takes 0.1 s, so new imports are set aside."""
    _freeze(len(sys.modules))


def give_back_memory() -> None:
    """Return to the system what this process has freed. Arrow's allocator and glibc's would keep it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def or_mistake(mapper: Mapper, index: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """The mapper's pairs. A user's mistake is sent as a value, so Spark neither retries the task nor adds its trace.

    Every scan's results come back this way, and pass through `raising_mistakes`.
    """
    try:
        yield from mapper(index, batches)
    except InputError as error:
        yield _MISTAKE_SHARD, error
    freeze_gc()


def raising_mistakes(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, InputError):
            raise value
        yield value


def decode(records: Iterable[Record]) -> Iterator[Any]:
    """The values of records that come in order."""
    groups = groupby(records, lambda record: (record.shard, record.source))
    return raising_mistakes(pickle.loads(b"".join(each.payload for each in pieces)) for _, pieces in groups)


def to_batches(records: Iterable[Record]) -> Iterator[pa.RecordBatch]:
    for *numbers, payload in records:
        columns = [*(pa.array([number], pa.int32()) for number in numbers), pa.array([payload], pa.binary())]
        yield pa.record_batch(columns, list(Record._fields))


def from_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[Record]:
    for batch in batches:
        payloads = (payload.as_buffer() for payload in batch["payload"])
        yield from map(Record, *(batch[name].to_pylist() for name in ("shard", "source", "piece")), payloads)


def partition_index() -> int:
    from pyspark import TaskContext

    context = TaskContext.get()
    return context.partitionId() if context else 0


def run_mapper(mapper: Mapper, piece_bytes: int, batches: Iterator[pa.RecordBatch]) -> Iterator[Record]:
    index = partition_index()
    for shard, value in or_mistake(mapper, index, batches):
        data = narrowing.dumps(value)
        for piece, start in enumerate(range(0, len(data), piece_bytes)):
            yield Record(shard, index, piece, bytes(data[start : start + piece_bytes]))


def mapped(mapper: Mapper, piece_bytes: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """For `mapInArrow`."""
    return to_batches(run_mapper(mapper, piece_bytes, batches))


def merge_shards(merger: Merger, index: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """A mapper over sorted records: each shard's values are merged in the order of their sources."""
    for shard, records in groupby(from_batches(batches), lambda record: record.shard):
        yield shard, merger(decode(records))


def chained(mapper: Mapper, reader: Reader, index: int, batches: Iterator[pa.RecordBatch]) -> Iterable[tuple[int, Any]]:
    return reader(value for _, value in mapper(index, batches))


def reread(reader: Reader, index: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """A mapper over the cached records of a scan. That scan's counts of its rows go on, to be checked again."""
    counts = []

    def values() -> Iterator[Any]:
        for value in decode(from_batches(batches)):
            if isinstance(value, LabelCounts):
                counts.append(value)
            else:
                yield value

    yield from reader(values())
    yield from ((_COUNTS_SHARD, each) for each in counts)


class ScanResult(NamedTuple):
    values: list[Any]
    """The mapper's, by shard and then by partition."""
    seen: LabelCounts
    """Of the rows as this scan read them."""


@dataclass(frozen=True)
class RowCheck:
    """Proof that a scan learnt from the rows that the fit counted: each task counts what its mapper reads.

    Spark may plan each query afresh, so a sample of a join, say, can be other rows every time.
    """

    expected: LabelCounts
    names: ColumnNames
    numeric: bool

    def mapping(self, mapper: Mapper, index: int, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
        """The mapper's values, and then the counts of its rows."""
        counter = LabelCounter(self.names, self.numeric)
        yield from mapper(index, map(counter.add, batches))
        yield _COUNTS_SHARD, counter.label_counts()

    def merging(self, merger: Merger, values: Iterator[Any]) -> Any:
        first = next(values)
        values = chain([first], values)
        return add_label_counts(values, self.names) if isinstance(first, LabelCounts) else merger(values)

    def confirmed(self, values: list[Any]) -> ScanResult:
        """From all that a scan gave. Raises RowsChangedError unless it read the expected rows."""
        seen = add_label_counts((value for value in values if isinstance(value, LabelCounts)), self.names)
        if (seen.rows, seen.checksum) != (self.expected.rows, self.expected.checksum):
            raise RowsChangedError
        return ScanResult([value for value in values if not isinstance(value, LabelCounts)], seen)
