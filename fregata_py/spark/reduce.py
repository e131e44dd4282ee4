"""Map over partitions, merge, and fetch the result. The same on classic Spark and Connect."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fregata_py.spark import acks, caching, records, session
from fregata_py.spark.records import Mapper, Merger


def piece_bytes(spark: SparkSession) -> int:
    return min(1 << 20, session.result_limit(spark) // 2)


def map_batches(frame: DataFrame, function: Callable[[Any], Any], schema: Any) -> DataFrame:
    """`mapInArrow`, with no wait at the end of a task's input."""
    return frame.mapInArrow(partial(acks.calling, function), schema)


def map_frame(frame: DataFrame, mapper: Mapper) -> DataFrame:
    """The records that a mapper makes of each partition."""
    size = piece_bytes(frame.sparkSession)
    return map_batches(frame, partial(records.mapped, mapper, size), records.SCHEMA)


def on_each_slot(spark: SparkSession, slots: int, mapper: Mapper) -> None:
    """Run it on one row in each of so many tasks, which Spark deals in turn to the executors that have room."""
    fetch(map_frame(spark.range(slots, numPartitions=slots), mapper))


@lru_cache(32)
def _partition_keys(count: int) -> list[int]:
    """For each partition, an int that Spark's hash partitioning (Murmur3, seed 42) sends there."""

    def rotated(words: Any, bits: int) -> Any:
        return words << np.uint32(bits) | words >> np.uint32(32 - bits)

    hashes = np.arange(count * 40, dtype=np.uint32) * np.uint32(0xCC9E2D51)
    hashes = rotated(rotated(hashes, 15) * np.uint32(0x1B873593) ^ np.uint32(42), 13)
    hashes = (hashes * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        hashes = (hashes ^ hashes >> np.uint32(shift)) * np.uint32(factor)
    return np.unique(hashes.view(np.int32).astype(np.int64) % count, return_index=True)[1].tolist()


def place(frame: DataFrame, count: int, partition: Column) -> DataFrame:
    """Shuffle into `count` partitions, each row to the one that `partition` names."""
    if count == 1:
        return frame.repartition(1)
    keys = F.expr(f"array({','.join(map(str, _partition_keys(count)))})")
    return frame.repartition(count, keys[partition.cast("int")])


def merged(results: DataFrame, merger: Merger, tasks: int) -> DataFrame:
    """Merge each shard in one of `tasks` tasks. The order is that of the sources, however they arrive."""
    placed = place(results, tasks, F.pmod("shard", F.lit(tasks)))
    return map_frame(placed.sortWithinPartitions("shard", "source", "piece"), partial(records.merge_shards, merger))


def fetch(results: DataFrame, most_bytes: float = 0) -> list[Any]:
    """The values, by shard and source."""
    return list(records.decode(_in_order(results, most_bytes)))


def merged_here(results: DataFrame, merger: Merger, most_bytes: float, threads: int) -> list[Any]:
    """What fetching `merged` would give, with no second stage: the driver merges, a shard to a thread."""
    shards = [list(own) for _, own in groupby(_in_order(results, most_bytes), lambda record: record.shard)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda own: merger(records.decode(own)), shards))


def _in_order(results: DataFrame, most_bytes: float) -> list[records.Record]:
    found = map(records.Record._make, collect(results, most_bytes))
    return sorted(found, key=lambda record: (record.shard, record.source, record.piece))


def collect(results: DataFrame, most_bytes: float) -> list[Any]:
    """Rows with a `payload`, told apart by their other columns. If they may not fit one job, they come in turns."""
    limit = session.result_limit(results.sparkSession)
    if most_bytes <= limit:
        return _rows(results)
    with caching.kept(results) as cached:
        return _in_turns(results, limit) if cached else _rows(results)


def _rows(results: DataFrame) -> list[Any]:
    if not hasattr(results, "toArrow"):  # Before Spark 4. Arrow is several times as fast for large payloads.
        return results.collect()
    return list(zip(*results.toArrow().to_pydict().values(), strict=True))


def _in_turns(results: DataFrame, limit: int) -> list[Any]:
    key = F.concat_ws(" ", *(name for name in results.columns if name != "payload"))
    turns: list[list[str]] = []
    room = 0
    for name, size in results.select(key, F.length("payload")).collect():
        if size > room:
            turns.append([])
            room = limit
        turns[-1].append(name)
        room -= size
    return [row for turn in turns for row in _rows(results.where(key.isin(turn)))]
