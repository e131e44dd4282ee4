"""Asking Spark for a path's lines, and for one summary of all of them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from functools import reduce as fold
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, LongType, StringType, StructField, StructType

from fregata_py.core.errors import InputError, mistake_in
from fregata_py.readers.lines import BLOCK, FILE, LINE, ORDER, ROW, file_name, transcoded
from fregata_py.spark import reduce
from fregata_py.spark.session import literal_path, reader

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

_HEAD_LINES = 100
_HEAD_FILES = 4
_ENDLESS_BYTES = 1 << 26  # A longer line could exhaust the JVM's memory.
_MOST_TRANSCODED_BYTES = 1 << 28  # Such a file is held whole, by the JVM and by Python.
PARQUET = b"PAR1\x15"  # The magic word, and the first byte of the structure that follows it.
ORDER_FIELDS = [StructField(FILE, StringType()), StructField(BLOCK, LongType()), StructField(ROW, LongType())]
Summary = TypeVar("Summary")

_DAMAGED = re.compile(
    r"FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|not a gzip file|incorrect header check|Unexpected end of input stream"
    r"|is not a Parquet file|Encountered error while reading file"
)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn Spark's failures to open a path into one line."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        text = str(error)
        if mistake := mistake_in(error):
            raise InputError(mistake) from None
        if "PATH_NOT_FOUND" in text:
            raise InputError(f"{path} does not exist. Check the path, which is not expanded as a glob.") from None
        if "Permission denied" in text:
            raise InputError(f"{path} cannot be read: permission denied.") from None
        if _DAMAGED.search(text):
            raise InputError(f"{path} is damaged, cut short or not in the format that its name says.") from None
        raise


def no_rows(path: str) -> InputError:
    hidden = path.rstrip("/").rpartition("/")[2].startswith(("_", "."))
    return InputError(
        f"{path} has no data rows." + " Spark skips names that start with _ or a dot: rename it." * hidden
    )


def order_columns() -> list[Column]:
    """Where each row came from. Spark reads a folder's largest files first, so its own order is not the input's."""
    return [
        F.col("_metadata.file_path").alias(FILE),
        F.col("_metadata.file_block_start").alias(BLOCK),
        F.monotonically_increasing_id().alias(ROW),
    ]


def _text(spark: SparkSession, path: str) -> DataFrame:
    if not path:
        raise InputError("The path is empty. Name a file or a folder.")
    frame = reader(spark).text(literal_path(path), recursiveFileLookup=True)
    with suppress(OSError):  # Spark reports a damaged or unreadable file.
        _refuse_endless_lines(frame.inputFiles())
    return frame


def read_lines(spark: SparkSession, path: str, max_bytes: int, encoding: str | None = None) -> DataFrame:
    """Lines as UTF-8 bytes, cut just past the limit so that the parser can refuse one without receiving it all."""
    if encoding is None:
        line = F.substring(F.col("value").cast("binary"), 1, max_bytes + 1)
        return _text(spark, path).select(line.alias(LINE), *order_columns())
    # Spark cuts lines at the bytes that end them in UTF-8, so a file in another encoding is read whole.
    files = reader(spark).load(literal_path(path), "binaryFile", recursiveFileLookup=True)
    if not files.where(F.col("length") > _MOST_TRANSCODED_BYTES).select("path").isEmpty():
        raise InputError(
            f"{path} has a file of over {_MOST_TRANSCODED_BYTES >> 20} MiB, which is the limit with --encoding. "
            "Convert it to UTF-8, as iconv does."
        )
    schema = StructType([StructField(LINE, BinaryType()), *ORDER_FIELDS])
    contents = files.select(F.col("_metadata.file_path").alias(FILE), "content")
    return contents.mapInArrow(partial(transcoded, encoding=encoding, max_bytes=max_bytes), schema)


def unsplit(spark: SparkSession, path: str, lines: DataFrame) -> DataFrame:
    """Each file's lines in one task, in their order."""
    return lines.repartition(min(len(_text(spark, path).inputFiles()), 1000), FILE).sortWithinPartitions(*ORDER)


def _refuse_endless_lines(uris: list[str]) -> None:
    """Spark holds a whole line before we can cut it, so files on this machine are probed first, in a few places."""
    for path in map(file_name, uris):
        if not os.path.isfile(path) or os.path.getsize(path) < _ENDLESS_BYTES // 1000:
            continue
        with pa.input_stream(path, compression="gzip" if path.endswith(".gz") else None) as file:
            for start in range(0, os.path.getsize(path) if file.seekable() else 1, _ENDLESS_BYTES):
                if start:
                    file.seek(start)
                blocks = itertools.islice(iter(lambda: file.read(1 << 16), b""), (_ENDLESS_BYTES >> 16) + 1)
                unbroken = itertools.takewhile(lambda block: not re.search(b"[\r\n]|^PAR1", block), blocks)
                if sum(map(len, unbroken)) > _ENDLESS_BYTES:
                    raise InputError(f"{path} has a line of over {_ENDLESS_BYTES >> 20} MiB. Use Parquet.")


def head(spark: SparkSession, path: str, max_bytes: int, encoding: str | None = None) -> list[bytes]:
    """The first lines that are not blank, from the first files by name. There is at least one."""

    def first(path: str) -> list[bytes]:
        lines = read_lines(spark, path, max_bytes, encoding).select(LINE)
        return [bytes(row[0]) for row in lines.where(F.col(LINE).cast("string").rlike(r"\S")).take(_HEAD_LINES)]

    with reading(path):
        files = sorted(_text(spark, path).inputFiles())
        found: list[bytes] = []
        for uri in files[:_HEAD_FILES] if len(files) > 1 else []:
            found += first(unquote(uri))
            if len(found) >= _HEAD_LINES or (found and found[0].startswith(PARQUET)):
                break
        if not (found := found or first(path)):
            raise no_rows(path)
    return found


def scan(
    path: str,
    frame: DataFrame,
    summaries: Callable[[Iterable[pa.RecordBatch]], Iterable[Summary]],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """Summarise every batch that has rows, and merge the summaries on the executors, in order."""

    def total(parts: Iterable[Summary]) -> list[Summary]:
        parts = iter(parts)
        return [fold(merge, parts, first) for first in parts]  # One, or none if there are no parts.

    with reading(path):
        parts = reduce.map_frame(frame, lambda _, batches: [(0, each) for each in total(summaries(batches))])
        found = reduce.fetch(reduce.merged(parts, partial(fold, merge), 1))
    if not found:
        raise no_rows(path)
    return found[0]
