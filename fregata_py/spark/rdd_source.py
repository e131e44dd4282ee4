"""An RDD of examples as training data. Classic Spark only."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame, SparkSession

from fregata_py.arrow import python_rows
from fregata_py.arrow.labels import ColumnNames
from fregata_py.spark import records, reduce
from fregata_py.spark.records import Mapper
from fregata_py.spark.source import PEEK_ROWS, FirstRows, Shards, Source

if TYPE_CHECKING:
    from pyspark import RDD


class RddSource(Source):
    names = ColumnNames("features", "label", "weight")

    def __init__(self, rdd: RDD[Any]) -> None:
        self.spark, self._rdd = SparkSession.builder.getOrCreate(), rdd

    def peek(self) -> FirstRows:
        vectors = [python_rows.example(row).features for row in self._rdd.take(PEEK_ROWS)]
        if not vectors:
            raise self.no_rows()
        return FirstRows.of(vectors[0].width, [len(vector.values) for vector in vectors])

    def map(self, mapper: Mapper, first_rows: FirstRows | None) -> DataFrame:
        size = reduce.piece_bytes(self.spark)
        results = self._rdd.mapPartitions(
            lambda rows: records.run_mapper(mapper, size, python_rows.example_batches(rows))
        )
        return self.spark.createDataFrame(results, records.SCHEMA, verifySchema=False)

    def shards(self, first_rows: FirstRows) -> Shards:
        return Shards(self._rdd, python_rows.example_batches)

    def coalesced(self, count: int) -> RddSource:
        return self if count >= self._rdd.getNumPartitions() else RddSource(self._rdd.coalesce(count))

    def shuffled(self, count: int, seed: int) -> RddSource:
        def keyed(index: int, rows: Iterable[Any]) -> Iterator[tuple[int, Any]]:
            copies: Counter[bytes] = Counter()  # Numbered, so that they are dealt apart.
            for row in rows:
                (_, indices, values), *numbers = python_rows.example(row)
                content = b"" if indices is None else indices.tobytes()
                digest = blake2b(content + values.tobytes() + repr(numbers).encode(), digest_size=8).digest()
                copies[digest] += 1
                key = blake2b(digest + f"{seed} {index} {copies[digest]}".encode(), digest_size=7).digest()
                yield int.from_bytes(key, "little"), row

        pairs = self._rdd.mapPartitionsWithIndex(keyed)
        return RddSource(pairs.repartitionAndSortWithinPartitions(count, int).values())
