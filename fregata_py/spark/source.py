"""A DataFrame or an RDD of training rows, behind one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.arrow.batches import RowLayout
from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import misreadings
from fregata_py.columns.design import Design
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import IDS
from fregata_py.engine.partitions import Mapper
from fregata_py.spark import columns, conversions, jvm, parquet, reduce, session
from fregata_py.spark.table import TableColumns, features_of

PEEK_ROWS, _PEEK_IDS = 16, 4096
_EVEN_SLACK, _UNEVEN_ROW_BYTES = 8, 2048
_ANY_WIDTH = 1 << 31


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


class Source(ABC):
    spark: SparkSession
    names: ColumnNames
    open_width = False
    keys = ""
    """As `Features.keys`."""
    reads_files = True
    """Whether workers may read a bare Parquet relation for themselves."""

    @property
    def design(self) -> Design | None:
        """Of a table's raw columns."""
        return None

    @abstractmethod
    def peek(self) -> FirstRows: ...

    @abstractmethod
    def map(self, mapper: Mapper, first_rows: FirstRows, tasks: int) -> DataFrame:
        """The records that a mapper makes of the rows' batches, in at most so many partitions."""

    def layout(self, first_rows: FirstRows) -> RowLayout:
        return RowLayout(
            self.names,
            _ANY_WIDTH if self.open_width else first_rows.width,
            self.open_width,
            width_of="its first row has",
        )

    def feature_names(self, width: int) -> list[str]:
        """One for each position, or none."""
        return []

    def no_rows(self) -> InputError:
        name = self.names.features
        return InputError(f"There are no rows to train on: column {name!r} is empty or all null. Check the input.")


class FrameSource(Source):
    def __init__(
        self,
        frame: DataFrame,
        names: ColumnNames,
        carried: dict[str, Column] | None = None,
        text_labels: bool = False,
        features: columns.Features | TableColumns | None = None,
        place: Column | None = None,
        numbered: bool = False,
    ) -> None:
        """`carried` columns go in place of the label. `place` is each row's, or if `numbered`, its number is."""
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
        if place is not None:
            numbers["place"] = place
        self._numbers, self._is_numbered = list(numbers), numbered
        own = self.features.inputs if isinstance(self.features, TableColumns) else {"features": self.features.column}
        self.frame = columns.select(frame, numbers | own)
        self._unselected = frame

    @property
    def design(self) -> Design | None:
        return self.features.design if isinstance(self.features, TableColumns) else None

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

    def flat(self, first_rows: FirstRows) -> DataFrame:
        """The columns that `batches` reads."""
        numbering = {"place": F.monotonically_increasing_id()} if self._is_numbered else {}
        if isinstance(self.features, TableColumns):
            rows = self.frame.withColumns(numbering) if numbering else self.frame
            return jvm.detached(rows, first_rows.row_bytes, even=first_rows.even) or rows
        chosen = {name: F.col(name) for name in self._numbers} | numbering
        features = F.col("features")
        if self.open_width and not self.keys:  # A union of LIBSVM files has rows of several widths.
            chosen["width"] = columns.width_of(self._column.flat(features))
        if not session.is_connect(self.spark) and (structs := self._column.structs(features)):
            rows = columns.select(self.frame, chosen | structs)
            if (packed := jvm.packed(rows, first_rows.row_bytes, first_rows.even)) is not None:
                return packed
        return columns.select(self.frame, chosen | self._column.flat(features))

    def map(self, mapper: Mapper, first_rows: FirstRows, tasks: int) -> DataFrame:
        is_flat = isinstance(self.features, TableColumns) and not self.features.has_lists
        if is_flat and (conversion := self._conversion()):
            source, convert = conversion
            return reduce.map_frame(source.coalesce(tasks), partial(_after_reading, convert, mapper))
        if is_flat and self.reads_files and (scan := parquet.direct_scan(self.frame, tasks, self._is_numbered)):
            return reduce.map_frame(scan.frame, partial(_after_reading, scan.read, mapper))
        return reduce.map_frame(self.flat(first_rows).coalesce(tasks), mapper)

    def _conversion(self) -> conversions.Conversion | None:
        """Only where Spark has nothing to compute: no hashes of groups, places or casts."""
        plain = {"label": self.names.label, "weight": self.names.weight, "offset": self.names.offset}
        if self._is_numbered or not self.design or not plain.keys() >= set(self._numbers):
            return None
        cells = {f"cells{at}": column.name for at, column in enumerate(self.design.columns)}
        return conversions.conversion_of(self._unselected, {name: plain[name] for name in self._numbers} | cells)


def _after_reading(read: conversions.Converter, mapper: Mapper, index: int, tasks: Iterator[pa.RecordBatch]) -> Any:
    return mapper(index, read(tasks))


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
