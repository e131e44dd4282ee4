"""One face for delimited text and Parquet: named columns that executors receive as Arrow arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.core.errors import InputError
from fregata_py.readers import delimited, sources
from fregata_py.readers.cells import folded, listed, shown, to_text
from fregata_py.spark.columns import key_kind
from fregata_py.spark.session import literal_path, reader

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

MAX_COLUMNS = 50_000
Cells = Iterator[tuple[pa.RecordBatch, dict[int, pa.Array]]]
Decoder = Callable[[Iterable[pa.RecordBatch]], Cells]


@dataclass(frozen=True)
class Table:
    path: str
    width: int
    names: list[str] | None
    last_filled: int  # A separator at the end of each line leaves empty columns after this one.
    select: Callable[[list[int]], tuple[DataFrame, Decoder]]  # A frame, and what makes columns of its batches.
    decimal: str = ""
    vectors: dict[int, T.DataType] = field(default_factory=dict)  # Parquet's columns of vectors, arrays or maps.
    numbers: dict[int, T.DataType] = field(default_factory=dict)  # And of numbers, as they are sent.
    first_row: tuple[str, ...] = ()  # Of text.

    def __post_init__(self) -> None:
        if self.width > MAX_COLUMNS:
            raise InputError(
                f"{self.path} has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Use LIBSVM, or Parquet with one vector column."
            )

    def name(self, index: int) -> str:
        return self.names[index] if self.names else ""

    def id_type(self, index: int) -> T.DataType:
        return self.numbers.get(index, T.StringType())

    def mention(self, index: int) -> str:
        """A column as messages and options name it."""
        return shown(self.name(index), 40) if self.name(index) else str(index + 1)

    def matches(self, name: str) -> list[int]:
        """The columns of that very name or, failing that, of that name in another case."""
        names = self.names or []
        return [at for at, each in enumerate(names) if each == name] or [
            at for at, each in enumerate(names) if folded(each) == folded(name)
        ]

    def find(self, name: str, option: str) -> int:
        """The column that an option gives by name, or by number from 1."""
        found = self.matches(name)
        if len(found) > 1:
            raise InputError(f"{option}: {self.path} has several columns named {shown(name)}. Give a column number.")
        if found:
            return found[0]
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        names = f"one of {listed(self.names, 20)}, or " if self.names else ""
        raise InputError(
            f"{option}: {self.path} has no column {shown(name)}. Give {names}a number from 1 to {self.width}."
        )


def from_text(spark: SparkSession, path: str, layout: delimited.Layout) -> Table:
    def select(wanted: list[int]) -> tuple[DataFrame, Decoder]:
        lines = sources.read_lines(spark, path, delimited.MAX_LINE_BYTES, layout.encoding)
        lines = sources.unsplit(spark, path, lines) if layout.is_unsplit else lines
        return lines, partial(delimited.columns, layout=layout, wanted=wanted)

    return Table(
        path, layout.width, layout.header, layout.last_filled, select, layout.decimal, first_row=layout.first_row
    )


def from_parquet(spark: SparkSession, path: str) -> Table:
    with sources.reading(path):
        frame = reader(spark).parquet(literal_path(path))
        fields = frame.schema.fields
    vectors = {at: each.dataType for at, each in enumerate(fields) if key_kind(each.dataType) is not None}

    def column(index: int) -> Column:
        name, kind = fields[index].name, fields[index].dataType
        source = F.col("`" + name.replace("`", "``") + "`")
        if index in vectors:
            return source
        if isinstance(kind, T.NumericType):
            return source.cast("long" if isinstance(kind, T.IntegralType) else "double")
        if isinstance(kind, T.StringType | T.BooleanType | T.NullType | T.DateType | T.TimestampNTZType):
            return source.cast("string")
        if isinstance(kind, T.TimestampType):  # Spark would spell it in the session's time zone.
            return source
        raise InputError(
            f"{path}: column {shown(name)} is of type {shown(kind.simpleString(), 40)}, not numbers, text or dates. "
            f"Convert it, or train with --ignore {shown(name)}."
        )

    def select(wanted: list[int]) -> tuple[DataFrame, Decoder]:
        chosen = [column(index).alias(str(index)) for index in wanted]
        return frame.select(*chosen, *sources.order_columns()), partial(_typed_columns, wanted=wanted)

    numbers: dict[int, T.DataType] = {
        at: T.LongType() if isinstance(each.dataType, T.IntegralType) else T.DoubleType()
        for at, each in enumerate(fields)
        if isinstance(each.dataType, T.NumericType)
    }
    return Table(path, len(fields), [each.name for each in fields], len(fields) - 1, select, ".", vectors, numbers)


def _typed_columns(batches: Iterable[pa.RecordBatch], wanted: list[int]) -> Cells:
    for batch in batches:
        columns = {index: batch.column(at) for at, index in enumerate(wanted)}
        for index, cells in columns.items():
            if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
                columns[index] = to_text(cells)
            elif pa.types.is_timestamp(cells.type):
                utc = cells.cast(pa.timestamp("us")).cast(pa.string())
                columns[index] = to_text(pc.binary_join_element_wise(utc, "Z", ""))
        yield batch, columns
