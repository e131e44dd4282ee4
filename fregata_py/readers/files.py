"""Any file that a command is given: LIBSVM, delimited text or Parquet, told apart by their content."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql.types import StructType

from fregata_py.core.errors import InputError
from fregata_py.readers import libsvm, matching, sources, tables
from fregata_py.readers.cells import folded, listed, shown
from fregata_py.readers.delimited import MAX_LINE_BYTES, UNSEPARATED, Layout
from fregata_py.readers.encoding import CLASS, ID, Encoding, as_ids, encode
from fregata_py.readers.learning import Choices, Note, learn
from fregata_py.readers.libsvm_parser import Rules
from fregata_py.readers.sniffing import Dialect, sniff

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read_training(
    spark: SparkSession, path: str, dialect: Dialect, choices: Choices, note: Note
) -> tuple[DataFrame, Encoding]:
    """`label` and `features`, and the encoding that makes the same of a later file."""
    head = _head(spark, path)
    named = [*([] if choices.label is None else [choices.label]), *choices.ignore, *choices.categorical]
    if _is_parquet(head):
        table = tables.from_parquet(spark, path)
    elif dialect.separator is None and (libsvm.recognise(head) or libsvm.has_only_labels(head)):
        if choices.target == ID:
            raise InputError(f"{path} is LIBSVM, which has no ids. Use a table, or Parquet with ids and vectors.")
        if named:
            raise InputError(f"{path} is LIBSVM, which has no columns. Leave out --label, --ignore and --categorical.")
        rules = Rules(choices.zero_based, zero_mend="If the file numbers its features from 0, pass --zero-based.")
        return libsvm.read(spark, path, rules), Encoding(zero_based=choices.zero_based, target=choices.target or CLASS)
    else:
        table = _text_table(spark, path, sniff(path, head, dialect, None, named), note)
    if choices.zero_based:
        raise InputError(f"{path} is a table, and --zero-based is for LIBSVM. Leave it out.")
    encoding = learn(table, choices, note)
    return encode(table, *matching.split_roles(list(enumerate(encoding.fields))), encoding.target == ID), encoding


def read_like(
    spark: SparkSession, path: str, dialect: Dialect, encoding: Encoding, labelled: bool, note: Note
) -> DataFrame:
    """Encode a file as in training. Unless `labelled`, it needs no labels, and has the `lines.ORDER` columns."""
    head = _head(spark, path)
    if _is_parquet(head):
        table = tables.from_parquet(spark, path)
    elif encoding.takes_vectors:
        if not (libsvm.recognise(head) or libsvm.has_only_labels(head)):
            raise InputError(
                f"{path} is not LIBSVM or Parquet, and the model was trained on vectors. Use one of those."
            )
        if labelled and encoding.label.values:
            raise InputError(f"{path} is LIBSVM, which cannot hold this model's text labels. Use Parquet.")
        mend = "The model was not trained with --zero-based: number both files alike."
        rules = Rules(encoding.zero_based, needs_labels=labelled, zero_mend=mend)
        return libsvm.read(spark, path, rules, ordered=not labelled)
    elif dialect.separator is None and libsvm.recognise(head):
        raise InputError(f"{path} is LIBSVM, but the model was trained on a table. Give a table with the same columns.")
    else:
        layout = sniff(path, head, dialect, matching.known(encoding), [])
        table = _text_table(spark, path, replace(layout, keeps_empty_rows=not labelled), note)
    return matching.apply(table, encoding, labelled, note)


def read_ids(spark: SparkSession, path: str, column: str | None, usual: str, note: Note) -> DataFrame:
    """One column, as `id`: the one asked for, the only one, or the one with the `usual` name."""
    head, name = _head(spark, path), column or usual
    table = (
        tables.from_parquet(spark, path)
        if _is_parquet(head)
        else _text_table(spark, path, _id_layout(path, head, name), note)
    )
    if column is None and table.last_filled and not (name and table.matches(name)):
        raise InputError(f"{path} has several columns, and none is named {shown(name)}. Pass --seed-id.")
    index = table.find(name, "--seed-id") if column or table.last_filled else 0
    if index in table.vectors:
        raise InputError(f"{path}: column {table.mention(index)} holds lists, not ids. Pass --seed-id for another.")
    frame, decoder = table.select([index])
    return frame.mapInArrow(
        lambda batches: (pa.record_batch([as_ids(cells[index])], ["id"]) for _, cells in decoder(batches)),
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


def _head(spark: SparkSession, path: str) -> list[bytes]:
    head = sources.head(spark, path, MAX_LINE_BYTES)
    if not head:
        raise sources.no_rows(path)
    if head[0].startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    return head


def _is_parquet(head: list[bytes]) -> bool:
    return head[0].startswith(sources.PARQUET)


def _text_table(spark: SparkSession, path: str, layout: Layout, note: Note) -> tables.Table:
    titles = layout.preamble[:-1] if layout.header else layout.preamble
    if titles:
        note(f"{path}: skipped above the table: {listed(titles, 3)}.")
    return tables.from_text(spark, path, layout)
