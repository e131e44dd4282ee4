"""Training data as a fit sees it, whether it is a DataFrame or an RDD."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fregata_py._errors import InputError
from fregata_py.engine import columns, labels, reduce, session
from fregata_py.engine.batches import Layout
from fregata_py.engine.labels import Census, Names
from fregata_py.engine.records import Mapper
from fregata_py.engine.shards import Shards

PEEK_ROWS, PEEK_VALUES = 16, 4096


@dataclass(frozen=True)
class Glimpse:
    """What the first rows show."""

    width: int
    dense: bool
    single: bool
    """Whether float32 keeps their values apart. It does not for a small spread about a large mean."""
    row_bytes: int
    """About what a row takes in Spark."""

    @staticmethod
    def of(rows: Sequence[tuple[int, Sequence[int] | None, Sequence[float | None]]], name: str) -> Glimpse:
        """From rows of (width, indices if sparse, values)."""
        if not rows:
            raise InputError(f"There are no rows to train on: column {name!r} is empty or all null. Check the input.")
        values = np.concatenate([np.array(row[2], np.float64) for row in rows])
        indices = np.concatenate([np.resize(row[1] or np.arange(len(row[2])), len(row[2])) for row in rows])
        real = np.isfinite(values) & (values != 0)
        values, at = values[real], np.unique(indices[real], return_inverse=True)[1]
        low, high = np.full((2, at.max(initial=0) + 1), [[np.inf], [-np.inf]])
        np.minimum.at(low, at, values)
        np.maximum.at(high, at, values)
        crowded = (low < high) & (high - low < 1e-4 * np.abs(high))
        large = (low == high) & (np.abs(high) > 2**20)
        sizes = [8 * width if indices is None else 12 * len(indices) for width, indices, _ in rows]
        return Glimpse(rows[0][0], rows[0][1] is None, not (crowded | large).any(), 100 + sum(sizes) // len(rows))


class Source(ABC):
    spark: SparkSession
    names: Names
    open_width = False

    @abstractmethod
    def peek(self) -> Glimpse: ...

    @abstractmethod
    def map(self, mapper: Mapper, glimpse: Glimpse | None) -> DataFrame:
        """The records of a mapper. Its batches have labels and weights, and with a glimpse, features too."""

    @abstractmethod
    def shards(self, glimpse: Glimpse) -> Shards:
        """The partitions, for a scheduler to place."""

    @abstractmethod
    def coalesced(self, count: int) -> Source: ...

    @abstractmethod
    def shuffled(self, count: int, seed: int) -> Source:
        """The rows dealt at random to `count` partitions, in an order that depends on the input and seed alone."""

    def layout(self, glimpse: Glimpse) -> Layout:
        return Layout(self.names, glimpse.width, self.open_width, glimpse.single, width_of="its first row has")

    def census(self, numeric: bool = False) -> Census:
        """Scan the labels. The tasks are limited in number, and so is what reaches the driver."""
        names = self.names
        source = self.coalesced(max(256, 2 * (session.slots(self.spark) or 0)))
        parts = reduce.fetch(source.map(lambda _, batches: [(0, labels.take_census(batches, names, numeric))], None))
        census = labels.add_censuses(parts, names)
        if not census.rows:
            raise InputError("There are no rows to train on. Check the input.")
        if not census.sums[:, 1].any():
            raise InputError(f"Every weight in column {names.weight!r} is 0. Give some rows a positive weight.")
        return census


class FrameSource(Source):
    def __init__(self, frame: DataFrame, names: Names, home: Column | None = None) -> None:
        """`home` is the partition that `shuffled` must give each row."""
        if not hasattr(frame, "mapInArrow"):
            raise InputError(f"fit needs a Spark DataFrame, not a {type(frame).__name__}. RDDs go to fregata_py.rdd.")
        self.spark, self.names = frame.sparkSession, names
        self._features = columns.Features(frame, names.features)
        self.open_width = self._features.open_width
        numbers = {"label": columns.number(frame, names.label, "labelCol")}
        if names.weight:
            numbers["weight"] = columns.number(frame, names.weight, "weightCol")
        self._numbers = list(numbers)
        homes = {} if home is None else {"home": home}
        self.frame = columns.select(frame, numbers | {"features": self._features.column} | homes)

    def peek(self) -> Glimpse:
        flat = self._features.flat(F.col("features"))
        width, indices = F.size(flat["values"]), F.lit(None)
        if "size" in flat:
            width = F.coalesce(flat["size"], width)
            indices = F.when(flat["size"].isNotNull(), F.slice(flat["indices"], 1, PEEK_VALUES))
        head = self.frame.where(F.col("features").isNotNull()).select(
            width, indices, F.slice(flat["values"], 1, PEEK_VALUES)
        )
        return Glimpse.of([tuple(row) for row in head.take(PEEK_ROWS)], self.names.features)

    def flat(self, glimpse: Glimpse | None) -> DataFrame:
        """The columns that `batches` reads."""
        chosen: dict[str, Column] = {name: F.col(name) for name in self._numbers}
        if glimpse and self._features.is_vector:
            rows = columns.select(self.frame, chosen | {"vectors": F.col("features")})
            if (packed := session.packed(rows, glimpse.row_bytes)) is not None:
                return packed
        if glimpse:
            chosen |= self._features.flat(F.col("features"), narrow=glimpse.dense and glimpse.single)
        return columns.select(self.frame, chosen)

    def map(self, mapper: Mapper, glimpse: Glimpse | None) -> DataFrame:
        return reduce.map_frame(self.flat(glimpse), mapper)

    def shards(self, glimpse: Glimpse) -> Shards:
        return Shards.of(self.flat(glimpse), glimpse.row_bytes)

    def coalesced(self, count: int) -> FrameSource:
        return self._over(self.frame.coalesce(count))

    def shuffled(self, count: int, seed: int) -> FrameSource:
        keyed = self.frame.withColumn("key", F.xxhash64(F.monotonically_increasing_id(), F.lit(str(seed))))
        dealt = (
            reduce.place(keyed, count, F.col("home")) if "home" in keyed.columns else keyed.repartition(count, "key")
        )
        return self._over(dealt.sortWithinPartitions("key").drop("key"))

    def _over(self, frame: DataFrame) -> FrameSource:
        other = copy.copy(self)
        other.frame = frame
        return other
