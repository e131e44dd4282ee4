"""Any file that a command is given: LIBSVM, delimited text or Parquet, told apart by their content."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa
from pyspark.sql.types import StructType

from fregata_py.core.errors import InputError
from fregata_py.readers import libsvm, matching, sources, tables, typed
from fregata_py.readers.cells import folded, listed, shown
from fregata_py.readers.delimited import MAX_LINE_BYTES, UNSEPARATED, Layout, OpenQuoteError
from fregata_py.readers.learning import Choices, Note, learn
from fregata_py.readers.libsvm_parser import Rules
from fregata_py.readers.schema import CLASS, ID, FileSchema
from fregata_py.readers.sniffing import Dialect, sniff
from fregata_py.spark.session import literal_path, reader

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Found = TypeVar("Found")


def read_training(
    spark: SparkSession, path: str, dialect: Dialect, choices: Choices, note: Note
) -> tuple[DataFrame, FileSchema]:
    """The frame that the schema's `params` describe, and the schema, which makes the same of a later file."""
    head, layout = _head(spark, path, dialect.encoding), None
    named = [*([] if choices.label is None else [choices.label]), *choices.ignore, *choices.categorical]
    if not _is_parquet(head):
        if dialect.separator is None and (libsvm.recognise(head) or libsvm.has_only_labels(head)):
            if choices.target == ID:
                raise InputError(f"{path} is LIBSVM, which has no ids. Use a table, or Parquet with ids and vectors.")
            if named:
                raise InputError(f"{path} is LIBSVM, with no columns. Leave out --label, --ignore and --categorical.")
            rules = Rules(choices.zero_based, zero_mend="If the file numbers its features from 0, pass --zero-based.")
            schema = FileSchema(zero_based=choices.zero_based, target=choices.target or CLASS)
            return libsvm.read(spark, path, rules, encoding=dialect.encoding), schema
        layout = sniff(path, head, dialect, None, named)
    if choices.zero_based:
        raise InputError(f"{path} is a table, and --zero-based is for LIBSVM. Leave it out.")
    table, schema = _surveyed(
        spark, path, layout, note, lambda table, notes: learn(table, choices, dialect.dates, notes)
    )
    return typed.frame_of(table, matching.in_order(schema), schema.target == ID), schema


def read_like(
    spark: SparkSession, path: str, dialect: Dialect, schema: FileSchema, labelled: bool, note: Note
) -> DataFrame:
    """Read a file as in training. Unless `labelled`, it needs no labels, and has the `lines.ORDER` columns."""
    head, layout = _head(spark, path, dialect.encoding), None
    if not _is_parquet(head):
        if schema.takes_vectors:
            return _libsvm_like(spark, path, head, schema, labelled, dialect.encoding)
        if dialect.separator is None and libsvm.recognise(head):
            raise InputError(f"{path} is LIBSVM, but the model was trained on a table. Give one with its columns.")
        layout = replace(sniff(path, head, dialect, matching.known(schema), []), keeps_empty_rows=not labelled)
    table, placed = _surveyed(
        spark, path, layout, note, lambda table, notes: matching.checked(table, schema, labelled, dialect.dates, notes)
    )
    return typed.frame_of(table, placed, ordered=not labelled)


def read_parquet(spark: SparkSession, path: str) -> DataFrame | None:
    """Its own columns, and those of `lines.ORDER`. None if it is not Parquet."""
    if not _is_parquet(_head(spark, path, None)):
        return None
    with sources.reading(path):
        return reader(spark).parquet(literal_path(path)).select("*", *sources.order_columns())


def _libsvm_like(
    spark: SparkSession, path: str, head: list[bytes], schema: FileSchema, labelled: bool, encoding: str | None
) -> DataFrame:
    if not (libsvm.recognise(head) or libsvm.has_only_labels(head)):
        raise InputError(f"{path} is not LIBSVM or Parquet, and the model was trained on vectors. Use one of those.")
    if labelled and schema.label.values:
        raise InputError(f"{path} is LIBSVM, which cannot hold this model's text labels. Use Parquet.")
    mend = "The model was not trained with --zero-based: number both files alike."
    rules = Rules(schema.zero_based, needs_labels=labelled, zero_mend=mend)
    return libsvm.read(spark, path, rules, not labelled, encoding)


def _surveyed(
    spark: SparkSession, path: str, layout: Layout | None, note: Note, survey: Callable[[tables.Table, Note], Found]
) -> tuple[tables.Table, Found]:
    """Spark cuts a large file between any two lines. If that cuts a quoted cell, the file is read in one piece."""
    notes: list[str] = []
    table = _text_table(spark, path, layout, notes.append) if layout else tables.from_parquet(spark, path)
    try:
        found = survey(table, notes.append)
    except OpenQuoteError:
        if not layout or layout.is_unsplit:
            raise
        return _surveyed(spark, path, replace(layout, is_unsplit=True), note, survey)
    for each in notes:
        note(each)
    return table, found


def read_ids(
    spark: SparkSession, path: str, column: str | None, usual: str, note: Note, encoding: str | None = None
) -> DataFrame:
    """One column, as `id`: the one asked for, the only one, or the one with the `usual` name."""
    head, name = _head(spark, path, encoding), column or usual
    table = (
        tables.from_parquet(spark, path)
        if _is_parquet(head)
        else _text_table(spark, path, replace(_id_layout(path, head, name), encoding=encoding), note)
    )
    if column is None and table.last_filled and not (name and table.matches(name)):
        raise InputError(f"{path} has several columns, and none is named {shown(name)}. Pass --seed-id.")
    index = table.find(name, "--seed-id") if column or table.last_filled else 0
    if index in table.vectors:
        raise InputError(f"{path}: column {table.mention(index)} holds lists, not ids. Pass --seed-id for another.")
    frame, decoder = table.select([index])
    return frame.mapInArrow(
        lambda batches: (pa.record_batch([typed.as_ids(cells[index])], ["id"]) for _, cells in decoder(batches)),
        StructType().add("id", table.id_type(index)),
    )


def _id_layout(path: str, head: list[bytes], name: str) -> Layout:
    """Ids say nothing of whether a first line is one of them, so it is a header only if it has the column's name."""
    lines = [line.decode(errors="replace").lstrip("\ufeff") for line in head]
    cell = re.compile(rf'(?:^|[,;|\t])[ "]*{re.escape(folded(name))}[ "]*(?:$|[,;|\t])')
    named = [at for at, line in enumerate(lines) if name and not name.isdecimal() and cell.search(folded(line))]
    start = named[0] if named else 0
    alone = bool(named) and folded(lines[start].strip().strip('"')) == folded(name)
    layout = sniff(path, head[start:], Dialect(UNSEPARATED if alone else None, bool(named), "."), None, [])
    return replace(layout, preamble=lines[:start] + layout.preamble)


def _head(spark: SparkSession, path: str, encoding: str | None) -> list[bytes]:
    head = sources.head(spark, path, MAX_LINE_BYTES)
    if not head:
        raise sources.no_rows(path)
    if head[0].startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    if (
        encoding
        and not _is_parquet(head)
        and not (head := sources.transcoded_head(spark, path, MAX_LINE_BYTES, encoding))
    ):
        raise sources.no_rows(path)
    return head


def _is_parquet(head: list[bytes]) -> bool:
    return head[0].startswith(sources.PARQUET)


def _text_table(spark: SparkSession, path: str, layout: Layout, note: Note) -> tables.Table:
    titles = layout.preamble[:-1] if layout.header else layout.preamble
    if titles:
        note(f"{path}: skipped above the table: {listed(titles, 3)}.")
    if layout.units:
        note(f"{path}: skipped a row of units below the header: {shown(layout.units)}.")
    return tables.from_text(spark, path, layout)
