"""LIBSVM files on Spark: one scan that checks them and finds their width, then a lazy frame."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DoubleType, LongType, MapType

from fregata_py.arrow.vectors import sparse_vectors
from fregata_py.core.rows import OPEN_WIDTH
from fregata_py.readers import sources
from fregata_py.readers.cells import is_number
from fregata_py.readers.libsvm_parser import MAX_LINE_BYTES, MAX_WIDTH, Rows, Rules, parse
from fregata_py.readers.lines import LINE, decode, located, pieces
from fregata_py.readers.vectors import examples, examples_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_START = re.compile(r"(?:(?:[^\s,;:]+|\d+(?:,\d+)+) )?(?:qid:\S+ )?-?\d+:[^\s,;:]*(?: \S*:\S*)*")


def recognise(head: list[bytes]) -> bool:
    """Whether a file's first lines are LIBSVM. A few broken ones do not count, so that the parser names them."""
    rows = [line[:1000].decode(errors="replace").partition("#")[0].split()[:3] for line in head]
    with_features = [" ".join(row) for row in rows if row and not (len(row) == 1 and is_number(row[0]))]
    matches = sum(_START.fullmatch(row) is not None for row in with_features)
    return matches > 0 and 2 * matches >= len(with_features)


def has_only_labels(head: list[bytes]) -> bool:
    """A sparse file may open with many rows that have no features."""
    return all(re.fullmatch(rb"\s*(?:[+-]?[\d.]+)?\s*(?:#.*)?", line[:1000]) for line in head)


def read(spark: SparkSession, path: str, rules: Rules, ordered: bool = False, encoding: str | None = None) -> DataFrame:
    def parsed(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Rows]]:
        for batch in pieces(batches):
            with located(batch):
                rows = parse(decode(batch[LINE], MAX_LINE_BYTES), rules)
            yield batch, rows

    def summaries(batches: Iterable[pa.RecordBatch]) -> Iterator[sources.Summary]:
        for _, rows in parsed(batches):
            yield {"rows": len(rows.labels), "width": int(rows.indices.max(initial=0)) + 1}

    def merge(left: sources.Summary, right: sources.Summary) -> sources.Summary:
        return {"rows": left["rows"] + right["rows"], "width": max(left["width"], right["width"])}

    with sources.reading(path):
        lines = sources.read_lines(spark, path, MAX_LINE_BYTES, encoding)
        found = sources.scan(path, lines, summaries, merge)
    if not found.get("rows"):
        raise sources.no_rows(path)
    width = rules.width or found["width"]

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch, rows in parsed(batches):
            ids = rows.indices.view(np.int64)
            if width > MAX_WIDTH:
                features = pa.MapArray.from_arrays(rows.indptr.astype(np.int32), ids, rows.values)
            else:
                features = sparse_vectors(rows.indptr, ids, rows.values, width)
            yield examples(rows.labels, features, batch.take(rows.lines) if ordered else None)

    schema = examples_schema(ordered, MapType(LongType(), DoubleType()) if width > MAX_WIDTH else None)
    frame = (lines if ordered else lines.select(LINE)).mapInArrow(convert, schema)
    return frame if rules.width else frame.withMetadata("features", {OPEN_WIDTH: True})
