"""What differs between classic Spark and Spark Connect, and what can be asked of a session."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader, SparkSession
    from pyspark.sql.types import StructType

_BATCH_BYTES = 2 << 20
_BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
_LARGE_STRINGS = "spark.sql.execution.arrow.useLargeVarTypes"


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def setting(spark: SparkSession, key: str, default: str) -> str:
    """Read a setting. Serverless compute refuses to show most of them, which gives the default."""
    from pyspark.errors import PySparkException

    try:
        return spark.conf.get(key, None) or default
    except PySparkException:
        return default


def slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once, or None on Connect, which does not tell."""
    if is_connect(spark):
        return None
    return max(1, int(spark.sparkContext.defaultParallelism / task_cpus(spark)))


def task_cpus(spark: SparkSession) -> float:
    """From Spark 4.3 it can be a fraction."""
    return float(setting(spark, "spark.task.cpus", "1"))


def _is_on(spark: SparkSession, key: str) -> bool:
    return setting(spark, key, "false").strip().lower() == "true"


def result_limit(spark: SparkSession) -> int:
    """The bytes that one job may safely return: half of `spark.driver.maxResultSize`."""
    size = re.match(r"\s*(\d+)([kmgtp]?)", setting(spark, "spark.driver.maxResultSize", "1g").lower())
    limit = int(size[1]) << 10 * " kmgtp".index(size[2] or " ") if size else 0
    return (limit or 1 << 32) // 2  # Zero means unlimited.


def rerooted(
    frame: DataFrame, row_bytes: int, schema: StructType | None = None, even: bool = False
) -> DataFrame | None:
    """The same rows with no plan behind them, or None where the JVM is out of reach. Spark can still recompute them.

    The frame gets a private copy of the session, so that its Arrow batches can be sized to the processor's cache with
    no change to the user's settings. Rows of `even` size are counted, since weighing each costs more than sending it.
    Under artifact isolation each copy would start Python workers of its own, which outlive it. There the user's session
    is used as it is.
    """
    spark: Any = frame.sparkSession
    if not is_connect(spark) and _is_on(spark, "spark.sql.artifact.isolation.enabled"):
        unreadable = schema is not None and _is_on(spark, _LARGE_STRINGS)
        return None if unreadable else _from_rows(frame, schema or frame.schema, lambda: spark._jsparkSession)
    return _from_rows(frame, schema or frame.schema, lambda: _private_session(spark, row_bytes, even))


def _private_session(spark: Any, row_bytes: int, even: bool) -> Any:
    private = spark._jsparkSession.cloneSession()
    options = private.conf()
    counted = even or spark.version.startswith(("3.", "4.0."))
    if counted:
        options.set(_BATCH_ROWS, str(1 + _BATCH_BYTES // (50 + row_bytes)))
    options.set("spark.sql.execution.arrow.maxBytesPerBatch", str(2**31 - 1 if counted else _BATCH_BYTES))
    options.set(_LARGE_STRINGS, "false")
    options.set("spark.sql.adaptive.enabled", "false")
    return private


def _from_rows(frame: Any, schema: StructType, jvm_session: Callable[[], Any]) -> DataFrame | None:
    from py4j.protocol import Py4JError, Py4JJavaError

    if is_connect(frame.sparkSession):
        return None
    try:
        home, rows = jvm_session(), frame._jdf.queryExecution().toRdd()
        return type(frame)(
            home.internalCreateDataFrame(rows, home.parseDataType(schema.json()), False), frame.sparkSession
        )
    except Py4JJavaError:
        raise  # The user's query failed.
    except Py4JError:
        return None  # Some platforms allow only listed JVM methods.


def packed(frame: DataFrame, row_bytes: int, even: bool) -> DataFrame | None:
    """The frame with each vector or struct as the bytes that Spark holds it in, or None where the JVM is out of reach.

    Spark writes a list to Arrow an item at a time, but bytes with one copy, which is three to five times as fast.
    A row stores a struct just as it stores a string, so only the schema changes. Spark allows any bytes in a string,
    and reads it in place, where it would copy a binary value to a new array at each step.
    """
    from pyspark.sql import types as T

    structs = T.UserDefinedType, T.StructType
    kinds = [T.StringType() if isinstance(f.dataType, structs) else f.dataType for f in frame.schema]
    return rerooted(frame, row_bytes, T.StructType(list(map(T.StructField, frame.columns, kinds))), even)


def arrow_rdd(frame: DataFrame, row_bytes: int) -> tuple[Any, Any]:
    """The frame's partitions as an RDD of Arrow messages, and their schema. Classic Spark only."""
    from pyspark import RDD
    from pyspark.serializers import NoOpSerializer
    from pyspark.sql.pandas.types import to_arrow_schema

    # No Python runs in this session, so it costs no workers.
    private: Any = _from_rows(frame, frame.schema, lambda: _private_session(frame.sparkSession, row_bytes, True))
    messages = private._jdf.toArrowBatchRdd().toJavaRDD()
    return RDD(messages, frame.sparkSession.sparkContext, NoOpSerializer()), to_arrow_schema(frame.schema)


def query_loggers() -> list[logging.Logger]:
    """Where PySpark logs a query's errors, from version 4. They must be made by its own class."""
    try:
        from pyspark.logger import PySparkLogger
    except ImportError:
        return []
    return [PySparkLogger.getLogger(name) for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger")]


def reader(spark: SparkSession) -> DataFrameReader:
    """Reads every file or fails, whatever the session says. Spark would take a time-out for a corrupt file."""
    return spark.read.options(ignoreCorruptFiles=False, ignoreMissingFiles=False)


def literal_path(path: str) -> str:
    """Escape what Spark's readers would take for a glob. Writers take paths as they are."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


@contextmanager
def kept(frame: DataFrame) -> Iterator[bool]:
    """Cache a frame for the length of the block. Gives False where caching is refused, as on serverless."""
    from pyspark.errors import PySparkException

    cached = True  # Already, in case an interrupt comes as `persist` returns.
    try:
        try:
            frame.persist()
        except PySparkException:
            cached = False
        yield cached
    finally:
        if cached:
            frame.unpersist()


@contextmanager
def pinned(frame: DataFrame, row_bytes: int) -> Iterator[DataFrame | None]:
    """A frame that is computed once and whose plan ends there, for loops. None where that is refused, as on serverless.

    On classic Spark a lost executor's rows are recomputed. On Connect they are lost.
    """
    if is_connect(frame.sparkSession):
        yield _checkpointed(frame)
    else:
        with kept(frame):
            yield rerooted(frame.select("*"), row_bytes) or frame.localCheckpoint()


def reusable(shuffled: DataFrame) -> DataFrame:
    """A frame whose queries do not repeat the work before its last shuffle, where that can be had. Nothing is left to
    release: Spark drops the files with the frame.
    """
    spark = shuffled.sparkSession
    return _from_rows(shuffled, shuffled.schema, lambda: spark._jsparkSession) or _checkpointed(shuffled) or shuffled


def _checkpointed(frame: DataFrame) -> DataFrame | None:
    from pyspark.errors import AnalysisException, PySparkNotImplementedError, UnsupportedOperationException

    try:
        return frame.localCheckpoint()
    except (AnalysisException, PySparkNotImplementedError, UnsupportedOperationException, NotImplementedError):
        return None
