"""Any file that a command is given: LIBSVM, delimited text, JSON Lines or Parquet, told apart by their content."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from fregata_py.core.errors import InputError
from fregata_py.readers import libsvm, matching, sources, tables, typed
from fregata_py.readers.cells import folded, listed, shown
from fregata_py.readers.delimited import MAX_LINE_BYTES, UNSEPARATED, Layout, LineBreakError
from fregata_py.readers.doubts import Note
from fregata_py.readers.learning import Choices, learn
from fregata_py.readers.libsvm_parser import Rules
from fregata_py.readers.lines import BadLine, decode
from fregata_py.readers.schema import CLASS, GROUP, ID, NUMBER, OFFSET, Field, FileSchema
from fregata_py.readers.sniffing import Dialect, Known, sniff
from fregata_py.readers.survey import survey
from fregata_py.spark.session import literal_path, reader

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Found = TypeVar("Found")
_JSON = re.compile(rb'[\s\[]*(\{\s*"|[{[]\s*$)')  # An object's start, or a bracket alone, as in an indented file.


class DataFile:
    """A file or a folder of parts, of which the first lines have been read."""

    def __init__(self, spark: SparkSession, path: str, dialect: Dialect, note: Note) -> None:
        self._spark = spark
        self._path = path
        self._dialect = dialect
        self._note = note
        self._lines_and_layout: tuple[DataFrame, Layout] | None = None  # Once a scan has shown each line to be a row.
        self._head = sources.head(spark, path, MAX_LINE_BYTES)
        if self._head[0].startswith(b"PK\x03\x04"):
            raise InputError(f"{path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
        self.is_parquet = self._head[0].startswith(sources.PARQUET)
        if dialect.encoding and not self.is_parquet:
            self._head = sources.head(spark, path, MAX_LINE_BYTES, dialect.encoding)
        self._is_json = not (dialect.separator or self.is_parquet) and any(map(_JSON.match, self._head[:2]))
        self._is_text = not (self.is_parquet or self._is_json)
        self._is_libsvm = self._is_text and not dialect.separator and libsvm.recognise(self._head)

    def for_training(self, choices: Choices) -> tuple[DataFrame, FileSchema]:
        """The frame that the schema's `params` describe, and the schema, which makes the same of a later file."""
        if self._is_libsvm or (not self._dialect.separator and libsvm.has_only_labels(self._head)):
            if choices.columns:
                raise InputError(f"{self._path} is LIBSVM, which has no columns for {', '.join(choices.columns)}.")
            rules = Rules(choices.zero_based, zero_mend="If the file numbers its features from 0, pass --zero-based.")
            schema = FileSchema(zero_based=choices.zero_based, target=choices.target or CLASS)
            return libsvm.read(self._spark, self._path, rules, encoding=self._dialect.encoding), schema
        if choices.zero_based:
            raise InputError(f"{self._path} is a table, and --zero-based is for LIBSVM. Leave it out.")
        known = Known({folded(name) for _, names in choices.columns.values() for name in names})
        layout = sniff(self._path, self._lines, self._dialect, known) if self._is_text else None
        table, schema = self._surveyed(layout, lambda table: learn(table, choices, self._dialect.dates, self._note))
        return typed.frame_of(table, typed.in_order(schema), schema.target == ID), schema

    def sample(self, schema: FileSchema, share: float) -> DataFrame | None:
        """A share of the training rows, at random. None unless that saves parsing the others."""
        if self._lines_and_layout is None:
            return None
        lines, layout = self._lines_and_layout
        table = tables.from_text(self._path, lines.sample(fraction=share, seed=0), layout)
        return typed.frame_of(table, typed.in_order(schema))

    def like(self, schema: FileSchema, labelled: bool) -> DataFrame:
        """The rows as in training. Unless `labelled`, they need no labels, and have the `lines.ORDER` columns."""
        if schema.takes_vectors and self._is_text:
            return self._libsvm_like(schema, labelled)
        if self._is_libsvm:
            raise InputError(
                f"{self._path} is LIBSVM, but the model was trained on a table. Give one with its columns."
            )
        known = Known(
            names={folded(each.name) for each in schema.features if each.name},
            words={folded(value) for each in schema.fields for value in each.values or [] if value},
            has_numbers=any(each.role == NUMBER for each in schema.fields),
            decimal=schema.decimal,
        )
        layout = sniff(self._path, self._lines, self._dialect, known) if self._is_text else None
        table, placed = self._surveyed(
            layout and replace(layout, keeps_empty_rows=not labelled),
            lambda table: matching.checked(table, schema, labelled, self._dialect.dates, self._note),
        )
        return typed.frame_of(table, placed, ordered=not labelled)

    def as_parquet(self) -> DataFrame:
        """Its own columns, and those of `lines.ORDER`."""
        with sources.reading(self._path):
            return reader(self._spark).parquet(literal_path(self._path)).select("*", *sources.order_columns())

    def ids(self, column: str | None, usual: str) -> DataFrame:
        """One column, as `id`: the one asked for, the only one, or the one with the `usual` name."""
        name = column or usual
        table, _ = self._surveyed(self._id_layout(name) if self._is_text else None, lambda table: survey(table, []))
        if column is None and table.last_filled and not (name and table.matches(name)):
            raise InputError(f"{self._path} has several columns, and none is named {shown(name)}. Pass --seed-id.")
        index = table.find(name, "--seed-id") if column or table.last_filled else 0
        if index in table.vectors:
            raise InputError(f"{self._path}: column {table.mention(index)} holds lists, not ids. Pass --seed-id.")
        return typed.frame_of(table, [typed.Placed(index, Field(name, GROUP), "id")])

    @cached_property
    def _lines(self) -> list[str]:
        try:
            return decode(pa.array(self._head, pa.binary()), MAX_LINE_BYTES).to_pylist()
        except BadLine as bad:
            raise bad.as_error(self._path, self._head[bad.row].decode(errors="replace")) from None

    def _libsvm_like(self, schema: FileSchema, labelled: bool) -> DataFrame:
        if not (self._is_libsvm or libsvm.has_only_labels(self._head)):
            raise InputError(f"{self._path} is not LIBSVM or Parquet, and the model takes vectors. Use one of those.")
        if labelled and schema.label.values:
            raise InputError(f"{self._path} is LIBSVM, which cannot hold this model's text labels. Use Parquet.")
        if any(each.role == OFFSET for each in schema.fields):
            raise InputError(f"{self._path} is LIBSVM, which cannot hold this model's offsets. Use Parquet.")
        mend = "The model was not trained with --zero-based: number both files alike."
        rules = Rules(schema.zero_based, needs_labels=labelled, zero_mend=mend)
        return libsvm.read(self._spark, self._path, rules, not labelled, self._dialect.encoding)

    def _id_layout(self, name: str) -> Layout:
        """Any line could be an id, so one is a header only if it has the column's name."""
        cell = re.compile(rf'(?:^|[,;|\t])[ "]*{re.escape(folded(name))}[ "]*(?:$|[,;|\t])')
        named = [
            at for at, line in enumerate(self._lines) if name and not name.isdecimal() and cell.search(folded(line))
        ]
        start = named[0] if named else 0
        is_alone = folded(self._lines[start].strip().strip('"')) == folded(name)
        dialect = Dialect(UNSEPARATED if is_alone else None, bool(named), ".")
        layout = sniff(self._path, self._lines[start:], dialect, Known())
        return replace(layout, titles=self._lines[:start] + layout.titles)

    def _surveyed(self, layout: Layout | None, scan: Callable[[tables.Table], Found]) -> tuple[tables.Table, Found]:
        """Spark may cut a file between any two lines, so one with a line break in a cell is read in one piece."""
        spark, path = self._spark, self._path
        if layout is None:
            table = tables.from_parquet(spark, path) if self.is_parquet else tables.from_json(spark, path, self._head)
            return table, scan(table)
        if skipped := layout.titles:
            self._note(f"{path}: skipped, as no part of the table: {listed(skipped, 3)}.")
        lines = sources.read_lines(spark, path, MAX_LINE_BYTES, self._dialect.encoding)
        try:
            found = scan(table := tables.from_text(path, lines, layout))
            self._lines_and_layout = lines, layout
            return table, found
        except LineBreakError:
            table = tables.from_text(path, sources.unsplit(spark, path, lines), replace(layout, is_unsplit=True))
            return table, scan(table)
