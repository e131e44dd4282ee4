"""A DataFrame or an RDD of training rows, behind one interface."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow import labels
from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames, LabelCounts
from fregata_py.columns import misreadings
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import IDS
from fregata_py.spark import columns, jvm, reduce, session
from fregata_py.spark.records import Mapper
from fregata_py.spark.table import TableColumns, features_of

PEEK_ROWS, _PEEK_IDS = 16, 4096
_EVEN_SLACK, _UNEVEN_ROW_BYTES = 8, 2048
Self = TypeVar("Self", bound="FrameSource")


@dataclass(frozen=True)
class FirstRows:
    """What the first rows show. Every row is checked against the width, and the rest only sizes batches."""

    width: int
    """0 where features go by id or token."""
    row_bytes: int
    """What to allow for a row in Spark."""
    even: bool = False
    """Whether the width keeps every row within a few times that."""

    @staticmethod
    def of(width: int, entries: Sequence[int]) -> FirstRows:
        """From the number of values that each of the first rows stores."""
        usual = 100 + 10 * sum(entries) // max(len(entries), 1)
        if width and 12 * width <= _EVEN_SLACK * usual:
            return FirstRows(width, usual, even=True)
        return FirstRows(width, max(usual, _UNEVEN_ROW_BYTES))


ToBatches = Callable[[Iterator[Any]], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Shards:
    """Partitions that can be sent to any one executor, and what reads them there. Classic Spark only."""

    rdd: Any
    to_batches: ToBatches

    @staticmethod
    def of(frame: DataFrame, row_bytes: int) -> Shards:
        rdd, schema = jvm.arrow_rdd(frame, row_bytes)
        return Shards(rdd, lambda messages: (pa.ipc.read_record_batch(pa.py_buffer(each), schema) for each in messages))


class Source(ABC):
    spark: SparkSession
    names: ColumnNames
    open_width = False
    keys = ""
    """As `Features.keys`."""

    @abstractmethod
    def peek(self) -> FirstRows: ...

    @abstractmethod
    def map(self, mapper: Mapper, first_rows: FirstRows | None) -> DataFrame:
        """The records of a mapper. Its batches have labels and weights, and with `first_rows`, features too."""

    @abstractmethod
    def shards(self, first_rows: FirstRows) -> Shards:
        """The partitions, for a scheduler to place."""

    @abstractmethod
    def coalesced(self, count: int) -> Source:
        """The rows in at most `count` partitions."""

    @abstractmethod
    def shuffled(self, count: int, seed: int) -> Source:
        """The rows dealt at random to `count` partitions, by the seed and by which rows each partition has.

        Their order there plays no part, since a task that is run again may be given them in another.
        """

    def layout(self, first_rows: FirstRows) -> RowLayout:
        return RowLayout(self.names, first_rows.width, self.open_width, width_of="its first row has")

    def feature_names(self, width: int) -> list[str]:
        """One for each position, or none."""
        return []

    def no_rows(self) -> InputError:
        name = self.names.features
        return InputError(f"There are no rows to train on: column {name!r} is empty or all null. Check the input.")

    def label_counts(self, numeric: bool = False) -> LabelCounts:
        """Scan the labels. The tasks are limited in number, and so is what reaches the driver."""
        names = self.names
        source = self.coalesced(max(256, 2 * (session.slots(self.spark) or 0)))
        parts = reduce.fetch(source.map(lambda _, batches: [(0, labels.count_labels(batches, names, numeric))], None))
        return self.check(labels.add_label_counts(parts, names))

    def check(self, label_counts: LabelCounts) -> LabelCounts:
        names = self.names
        if not label_counts.rows:
            raise InputError("There are no rows to train on. Check the input.")
        if not label_counts.weights.any():
            raise InputError(f"Every weight in column {names.weight!r} is 0. Give some rows a positive weight.")
        return label_counts


class FrameSource(Source):
    def __init__(
        self,
        frame: DataFrame,
        names: ColumnNames,
        home: Column | None = None,
        carried: dict[str, Column] | None = None,
        text_labels: bool = False,
        features: columns.Features | TableColumns | None = None,
    ) -> None:
        """`home` is the partition that `shuffled` must give each row. `carried` columns go in place of the label."""
        if not hasattr(frame, "mapInArrow"):
            raise InputError(f"fit needs a Spark DataFrame, not a {type(frame).__name__}. RDDs go to fregata_py.rdd.")
        self.spark, self.names = frame.sparkSession, names
        self.features = features or features_of(frame, replace(names, label="") if carried else names)
        self.open_width, self.keys = self.features.open_width, self.features.keys
        numbers = dict(carried or {"label": columns.label(frame, names.label, text_labels)})
        if names.weight:
            numbers["weight"] = columns.number(frame, names.weight, "weightCol")
        if names.offset:
            numbers["offset"] = columns.number(frame, names.offset, "offsetCol")
        if names.group:
            numbers["group"] = _group_key(frame, names.group)
        if names.validation:
            numbers["validation"] = _indicator(frame, names.validation)
        self._numbers = list(numbers)
        homes = {} if home is None else {"home": home}
        own = self.features.inputs if isinstance(self.features, TableColumns) else {"features": self.features.column}
        self.frame = columns.select(frame, numbers | own | homes)

    @property
    def _column(self) -> columns.Features:
        assert isinstance(self.features, columns.Features)
        return self.features

    def peek(self) -> FirstRows:
        if isinstance(self.features, TableColumns):  # Its width comes with its encoder.
            return FirstRows(0, self.features.row_bytes, not self.features.has_lists)
        rows = self._first_rows()
        if not rows:
            raise self.no_rows()
        if self.keys == IDS and not self._column.is_map:
            _check_ids([row.ids for row in rows], self.names.features)
        return FirstRows.of(rows[0].width, [row.entries for row in rows])

    def feature_names(self, width: int) -> list[str]:
        return [] if isinstance(self.features, TableColumns) else self.features.all_names(width)

    def sizing(self, width: int) -> FirstRows:
        """For scoring, which takes the width from the model."""
        if isinstance(self.features, TableColumns):
            return self.peek()
        return FirstRows.of(0 if self.keys or self.open_width else width, [row.entries for row in self._first_rows()])

    def _first_rows(self) -> list[Any]:
        flat = self._column.flat(F.col("features"))
        chosen = {
            "width": F.lit(0) if self.keys else columns.width_of(flat),
            "entries": F.size(flat["keys" if self.keys else "values"]),
        }
        if self.keys == IDS:
            chosen["ids"] = F.slice(flat["keys"], 1, _PEEK_IDS)
        return columns.select(self.frame.where(F.col("features").isNotNull()), chosen).take(PEEK_ROWS)

    def _width(self) -> Column:
        return columns.width_of(self._column.flat(F.col("features")))

    def flat(self, first_rows: FirstRows | None) -> DataFrame:
        """The columns that `batches` reads."""
        if first_rows and isinstance(self.features, TableColumns):
            rows = self.frame.drop("home")
            return jvm.detached(rows, first_rows.row_bytes, even=first_rows.even) or rows
        chosen: dict[str, Column] = {name: F.col(name) for name in self._numbers}
        if first_rows and not session.is_connect(self.spark) and (structs := self._column.structs(F.col("features"))):
            rows = columns.select(self.frame, chosen | structs)
            if (packed := jvm.packed(rows, first_rows.row_bytes, first_rows.even)) is not None:
                return packed
        if first_rows:
            chosen |= self._column.flat(F.col("features"))
        elif self.open_width and not self.keys:  # A union of LIBSVM files has rows of several widths.
            chosen["width"] = self._width()
        rows = columns.select(self.frame, chosen)
        return rows if first_rows else jvm.detached(rows, 0, even=True) or rows

    def map(self, mapper: Mapper, first_rows: FirstRows | None) -> DataFrame:
        return reduce.map_frame(self.flat(first_rows), mapper)

    def shards(self, first_rows: FirstRows) -> Shards:
        return Shards.of(self.flat(first_rows), first_rows.row_bytes)

    def coalesced(self: Self, count: int) -> Self:
        return self._over(self.frame.coalesce(count))

    def shuffled(self, count: int, seed: int) -> FrameSource:
        digest = lead = columns.by_content(self.frame)[0]
        if not (self.keys or isinstance(self.features, TableColumns)):
            # The leading half is what a row's dense and sparse forms share, so that they are dealt alike.
            values = F.array_remove(self._column.flat(F.col("features"))["values"].cast("array<double>"), 0.0)
            lead = F.shiftleft(F.xxhash64(*self._numbers, values), 32).bitwiseOR(F.shiftrightunsigned(digest, 32))
        digests = {"lead": lead, "digest": digest}
        ordered = self.frame.withColumns(digests).sortWithinPartitions(*digests).drop(*digests)
        keyed = ordered.withColumn("key", F.xxhash64(F.monotonically_increasing_id(), F.lit(str(seed))))
        dealt = (
            reduce.place(keyed, count, F.col("home")) if "home" in keyed.columns else keyed.repartition(count, "key")
        )
        return self._over(dealt.sortWithinPartitions("key").drop("key"))

    def where(self: Self, condition: Column) -> Self:
        """The rows that meet a condition on the carried columns."""
        return self._over(self.frame.where(condition))

    def _over(self: Self, frame: DataFrame) -> Self:
        other = copy.copy(self)
        other.frame = frame
        return other


def _group_key(frame: DataFrame, name: str) -> Column:
    """A hash of an id of any type, or null."""
    ((column, field),) = columns.find_all(frame, [name], "groupCol")
    if "map<" in field.dataType.simpleString():  # Spark refuses to hash a map.
        column = column.cast("string")
    return F.when(column.isNotNull(), F.xxhash64(column))


def _indicator(frame: DataFrame, name: str) -> Column:
    ((column, field),) = columns.find_all(frame, [name], "validationIndicatorCol")
    if not isinstance(field.dataType, T.BooleanType):
        raise InputError(
            f"Column {name!r} holds {field.dataType.simpleString():.80}, but validationIndicatorCol must be boolean. "
            "Cast it, so that it is true for the validation rows."
        )
    return column


def _check_ids(rows: list[list[int | None]], name: str) -> None:
    if misreadings.may_be_values(rows) and not misreadings.are_ascending(rows):
        raise misreadings.values_or_ids(name, rows[0], "to array<string>")
