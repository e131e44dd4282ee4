"""LIBSVM files on Spark: one scan that checks them and finds their width, then a lazy frame."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DoubleType, LongType, MapType, StructField, StructType

from fregata_py.arrow.vectors import sparse_vectors
from fregata_py.core.rows import OPEN_WIDTH
from fregata_py.readers import sources
from fregata_py.readers.libsvm_parser import MAX_LINE_BYTES, MAX_WIDTH, Rows, Rules, parse
from fregata_py.readers.lines import LINE, ORDER, decode, located, pieces

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_START = re.compile(r"(?:(?:[^\s,;:]+|\d+(?:,\d+)+) )?(?:qid:\S+ )?-?\d+:[^\s,;:]*(?: \S*:\S*)*")


def recognise(head: list[bytes]) -> bool:
    """Whether a file's first lines are LIBSVM. A few broken ones do not count, so that the parser names them."""
    rows = [line[:1000].decode(errors="replace").partition("#")[0].split()[:3] for line in head]
    with_features = [" ".join(row) for row in rows if not re.fullmatch(r"[-+\d.eE]*", " ".join(row))]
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

    def widths(batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
        return (int(rows.indices.max(initial=0)) + 1 for _, rows in parsed(batches) if len(rows.labels))

    with sources.reading(path):
        lines = sources.read_lines(spark, path, MAX_LINE_BYTES, encoding)
    widest = sources.scan(path, lines, widths, max)
    width = rules.width or widest

    def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch, rows in parsed(batches):
            ids = rows.indices.view(np.int64)
            if width > MAX_WIDTH:
                features = pa.MapArray.from_arrays(rows.indptr.astype(np.int32), ids, rows.values)
            else:
                features = sparse_vectors(rows.indptr, ids, rows.values, width)
            places = {name: batch[name].take(rows.lines) for name in ORDER * ordered}
            yield pa.RecordBatch.from_pydict({"label": rows.labels, "features": features} | places)

    from pyspark.ml.linalg import VectorUDT  # Only the driver needs pyspark.ml.

    kind = MapType(LongType(), DoubleType()) if width > MAX_WIDTH else VectorUDT()
    fields = [StructField("label", DoubleType()), StructField("features", kind), *sources.ORDER_FIELDS * ordered]
    frame = (lines if ordered else lines.select(LINE)).mapInArrow(convert, StructType(fields))
    return frame if rules.width else frame.withMetadata("features", {OPEN_WIDTH: True})
