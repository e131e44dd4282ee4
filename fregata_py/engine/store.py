"""Arrays and JSON on any filesystem that Spark can write, through DataFrames. Reading runs no stored code."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import numpy as np
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrameReader, SparkSession
from pyspark.sql import functions as F

from fregata_py._csr import Arrays
from fregata_py._errors import InputError
from fregata_py.engine import session

CHUNK_BYTES = 1 << 20
_CHUNKS_A_JOB = 32
_SCHEMA = "chunk int, data binary"


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def files(spark: SparkSession, path: str) -> list[str] | None:
    """The files right under a path, or None if there is no such path."""
    if not session.is_connect(spark):
        system, target = _hadoop(spark, path)
        if not system.exists(target):
            return None  # Asked this way, Spark logs no trace.
    try:
        return spark.read.text(session.literal_path(path)).inputFiles()
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            return None
        raise


def remove(spark: SparkSession, paths: Iterable[str]) -> list[str]:
    """Delete files or folders. Returns those that are left: on Connect, which cannot delete, all of them."""
    if session.is_connect(spark):
        return list(paths)
    left = []
    for path in paths:
        system, target = _hadoop(spark, path)
        if not system.delete(target, True) and system.exists(target):
            left.append(path)
    return left


def append_json(spark: SparkSession, folder: str, value: Any) -> None:
    """Add one file, with one line. It appears whole or not at all."""
    line = json.dumps(value, separators=(",", ":"))
    spark.range(1, numPartitions=1).select(F.lit(line)).write.mode("append").text(folder, compression="none")


def read_json(spark: SparkSession, folder: str) -> dict[str, dict[str, Any]]:
    """The object in each of a folder's files, by the file's path. Anything else there is passed over."""
    if not files(spark, folder):
        return {}
    found = {}
    lines = tolerant(spark).text(session.literal_path(folder)).select("_metadata.file_path", "value")
    for path, line in lines.take(10_000):
        try:
            found[unquote(path)] = json.loads(line)
        except (ValueError, RecursionError):
            continue
    return {path: value for path, value in found.items() if isinstance(value, dict)}


def write_arrays(spark: SparkSession, folder: str, arrays: Arrays) -> dict[str, Any]:
    """Write arrays end to end, little-endian, as numbered chunks. Returns the manifest that reads them back."""
    little = {name: np.asarray(array, array.dtype.newbyteorder("<")) for name, array in arrays.items()}
    data = b"".join(array.tobytes() for array in little.values())
    starts = range(0, len(data), CHUNK_BYTES)
    for first in range(0, len(starts), _CHUNKS_A_JOB):
        rows = [(at // CHUNK_BYTES, data[at : at + CHUNK_BYTES]) for at in starts[first : first + _CHUNKS_A_JOB]]
        spark.createDataFrame(rows, _SCHEMA).write.mode("append").parquet(folder)
    return {
        "arrays": [{"name": name, "dtype": a.dtype.str, "shape": list(a.shape)} for name, a in little.items()],
        "crc32": [zlib.crc32(data[at : at + CHUNK_BYTES]) for at in starts],
    }


def read_arrays(spark: SparkSession, folder: str, manifest: dict[str, Any]) -> Arrays:
    sums, chunks = manifest["crc32"], {}
    if sums and files(spark, folder):
        frame = tolerant(spark).schema(_SCHEMA).parquet(session.literal_path(folder))
        turn = max(1, session.result_limit(spark) // CHUNK_BYTES)
        for first in range(0, len(sums), turn):
            chunks.update(dict(map(tuple, frame.where(F.col("chunk").between(first, first + turn - 1)).collect())))
    for number, expected in enumerate(sums):
        if chunks.get(number) is None or zlib.crc32(chunks[number]) != expected:
            raise InputError(
                f"Chunk {number} of {len(sums)} in {folder} is missing or damaged. Copy the whole folder again."
            )
    data = bytearray().join(chunks.pop(number) for number in range(len(sums)))
    arrays, at = {}, 0
    for entry in manifest["arrays"]:
        kind, shape = np.dtype(entry["dtype"]), entry["shape"]
        if kind.kind not in "biuf" or min(shape, default=0) < 0:
            raise ValueError(f"array {entry['name']} is not of plain numbers")
        array = np.frombuffer(data, kind, math.prod(shape), at)
        arrays[entry["name"]], at = array.reshape(shape).astype(kind.newbyteorder("=")), at + array.nbytes
    if at != len(data):
        raise ValueError("the arrays do not fill the chunks")
    return arrays


def _hadoop(spark: Any, path: str) -> tuple[Any, Any]:
    target = spark.sparkContext._jvm.org.apache.hadoop.fs.Path(path)
    return target.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()), target


def tolerant(spark: SparkSession) -> DataFrameReader:
    """Skips unreadable files, so that we can name what is missing and not show a Java trace."""
    return spark.read.option("ignoreCorruptFiles", "true")
