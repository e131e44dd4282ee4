"""Rows that can be sent to any one executor, and what reads them there. Classic Spark only."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fregata_py._errors import InputError
from fregata_py.engine import session
from fregata_py.engine.labels import Census
from fregata_py.engine.receipts import Receipts
from fregata_py.engine.records import Mapper, settle

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

ToBatches = Callable[[Iterator[Any]], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Shards:
    rdd: Any
    to_batches: ToBatches

    @staticmethod
    def of(frame: DataFrame, row_bytes: int) -> Shards:
        rdd, schema = session.arrow_rdd(frame, row_bytes)
        return Shards(rdd, partial(_read_batches, schema))

    def work(self, mapper: Mapper, receipts: Receipts) -> Callable[[int, Iterator[Any]], list[Any]]:
        """For a mapper that gives one value. `values` takes the results."""
        return partial(_run, partial(receipts.mapping, mapper), self.to_batches)


def _read_batches(schema: pa.Schema, messages: Iterator[bytes]) -> Iterator[pa.RecordBatch]:
    return (pa.ipc.read_record_batch(pa.py_buffer(message), schema) for message in messages)


def _run(mapper: Mapper, to_batches: ToBatches, index: int, rows: Iterator[Any]) -> list[Any]:
    """A user's mistake travels as a value, so the shard is not tried again."""
    try:
        return [[value for _, value in mapper(index, to_batches(rows))]]
    except InputError as error:
        return [error]
    finally:
        settle()


def values(results: Iterable[Any]) -> tuple[list[Any], list[Census]]:
    """Each shard's value, and its receipt. Raises a mistake that a task reported."""
    results = list(results)
    for result in results:
        if isinstance(result, InputError):
            raise result
    return [value for value, _ in results], [census for _, census in results]
