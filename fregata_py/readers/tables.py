"""One face for delimited text, JSON Lines and Parquet: named columns that executors receive as Arrow arrays."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fregata_py.core.errors import InputError
from fregata_py.readers import delimited, sources
from fregata_py.readers.cells import folded, listed, shown
from fregata_py.spark.columns import key_kind
from fregata_py.spark.session import literal_path, reader

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

MAX_COLUMNS = 50_000
Cells = Iterator[tuple[pa.RecordBatch, list[pa.Array]]]
Decoder = Callable[[Iterable[pa.RecordBatch]], Cells]


@dataclass(frozen=True)
class Header:
    """A file's columns, as flags and messages name them."""

    path: str
    names: list[str]  # Empty strings where the file gives none.

    def mention(self, index: int) -> str:
        return shown(self.names[index], 40) if self.names[index] else str(index + 1)

    def matches(self, name: str) -> list[int]:
        """The columns of that very name or, failing that, of that name in another case."""
        alike = self._by_folded_name.get(folded(name), [])
        return [at for at in alike if self.names[at] == name] or alike

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for at, name in enumerate(self.names):
            found[folded(name)].append(at)
        return found

    def find(self, name: str, flag: str) -> int:
        """The column that a flag gives by name, or by number from 1."""
        found = self.matches(name)
        if len(found) > 1:
            raise InputError(f"{flag}: {self.path} has several columns named {shown(name)}. Give a column number.")
        if found or (name.isdecimal() and 1 <= int(name) <= len(self.names)):
            return found[0] if found else int(name) - 1
        choices = f"one of {listed(self.names, 20)}, or " * any(self.names) + f"a number from 1 to {len(self.names)}"
        raise InputError(f"{flag}: {self.path} has no column {shown(name)}. Give {choices}.")

    def find_all(self, names: list[str], flag: str) -> list[int]:
        """A flag may list columns with commas, unless the whole of it is one column's name."""
        parts = [part.strip() for name in names for part in ([name] if self.matches(name) else name.split(","))]
        return list(dict.fromkeys(self.find(part, flag) for part in parts))


@dataclass(frozen=True)
class Table(Header):
    last_filled: int  # A separator at the end of each line leaves empty columns after this one.
    select: Callable[[list[int]], tuple[DataFrame, Decoder]]  # A frame, and what makes columns of its batches.
    decimal: str = "."
    vectors: dict[int, T.DataType] = field(default_factory=dict)  # The columns of vectors, arrays or maps.
    numbers: dict[int, T.DataType] = field(default_factory=dict)  # The columns that come as numbers, not as text.

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise InputError(f"{self.path} has over {MAX_COLUMNS:,} columns. Use LIBSVM, or Parquet with vectors.")


def from_text(path: str, lines: DataFrame, layout: delimited.Layout) -> Table:
    def select(wanted: list[int]) -> tuple[DataFrame, Decoder]:
        return lines, partial(delimited.columns, layout=layout, wanted=wanted)

    return Table(path, layout.header or [""] * layout.width, layout.last_filled, select, layout.decimal)


def from_json(spark: SparkSession, path: str, head: list[bytes]) -> Table:
    """Spark sorts the keys, so their order is taken from the fullest of the first lines."""
    with sources.reading(path):
        frame = reader(spark).json(literal_path(path), columnNameOfCorruptRecord="_broken", recursiveFileLookup=True)
    if "_broken" in frame.columns:
        line = (
            frame.where("_broken IS NOT NULL").take(1)[0]["_broken"]
            if frame.columns[1:]
            else head[0].decode(errors="replace")
        )
        raise InputError(f"{path}, line {shown(line)}: it is not JSON. Write one whole object on each line, in UTF-8.")
    keys = max((re.findall(rb'("(?:[^"\\]|\\.)*")\s*:', line) for line in head), key=len)
    order = list(map(json.loads, keys))
    fields = sorted(frame.schema.fields, key=lambda each: order.index(each.name) if each.name in order else -1)
    return _of_frame(path, frame, fields)


def from_parquet(spark: SparkSession, path: str) -> Table:
    with sources.reading(path):
        frame = reader(spark).parquet(literal_path(path))
        return _of_frame(path, frame, frame.schema.fields)


def _of_frame(path: str, frame: DataFrame, fields: list[T.StructField]) -> Table:
    kinds = dict(enumerate(each.dataType for each in fields))
    vectors = {at: kind for at, kind in kinds.items() if key_kind(kind) is not None}
    numbers = {at: sent for at, kind in kinds.items() if (sent := _number_type(kind))}

    def column(index: int) -> Column:
        name = fields[index].name
        source = F.col("`" + name.replace("`", "``") + "`")
        if index in vectors or isinstance(kinds[index], T.TimestampType):  # Spark would spell it in its own time zone.
            return source
        if isinstance(kinds[index], T.AtomicType | T.NullType) and not isinstance(kinds[index], T.BinaryType):
            return source.cast(numbers.get(index, T.StringType()))
        raise InputError(
            f"{path}: column {shown(name)} is of type {shown(kinds[index].simpleString(), 40)}, not numbers, text or "
            f"dates. Convert it, or train with --ignore {shown(name)}."
        )

    def select(wanted: list[int]) -> tuple[DataFrame, Decoder]:
        chosen = [column(index).alias(f"c{at}") for at, index in enumerate(wanted)]
        return frame.select(*chosen, *sources.order_columns()), partial(_cells, count=len(wanted))

    return Table(path, [each.name for each in fields], len(fields) - 1, select, ".", vectors, numbers)


def _number_type(kind: T.DataType) -> T.DataType | None:
    """A decimal with no fraction has none: it goes as text, which keeps the digits of a long id."""
    if not isinstance(kind, T.NumericType) or (isinstance(kind, T.DecimalType) and not kind.scale):
        return None
    return T.LongType() if isinstance(kind, T.IntegralType) else T.DoubleType()


def _cells(batches: Iterable[pa.RecordBatch], count: int) -> Cells:
    def plain(cells: pa.Array) -> pa.Array:
        if pa.types.is_timestamp(cells.type):
            return pc.binary_join_element_wise(cells.cast(pa.timestamp("us")).cast(pa.string()), "Z", "")
        return cells.cast(pa.string()) if pa.types.is_large_string(cells.type) else cells

    return ((batch, list(map(plain, batch.columns[:count]))) for batch in batches)
