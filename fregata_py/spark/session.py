"""What differs between classic Spark and Spark Connect, and what can be asked of a session."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import DataFrameReader, SparkSession

DISK_ENCRYPTION = "spark.io.encryption.enabled"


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


def may_write_files(spark: SparkSession) -> bool:
    """Not where Spark encrypts what it writes to local disk, since ours would be plain."""
    return not is_on(spark, DISK_ENCRYPTION)


def shared_folder(spark: SparkSession) -> str | None:
    """One that the driver and all workers see, and that Spark deletes when it stops. Only a local master has one."""
    is_local = not is_connect(spark) and re.fullmatch(r"local(\[.*])?", spark.sparkContext.master or "")
    if not (is_local and may_write_files(spark)):
        return None
    from pyspark import SparkFiles

    return SparkFiles.getRootDirectory()


def task_cpus(spark: SparkSession) -> float:
    """From Spark 4.3 it can be a fraction."""
    return float(setting(spark, "spark.task.cpus", "1"))


def is_on(spark: SparkSession, key: str) -> bool:
    return setting(spark, key, "false").strip().lower() == "true"


def result_limit(spark: SparkSession) -> int:
    """The bytes that one job may safely return: half of `spark.driver.maxResultSize`."""
    size = re.match(r"\s*(\d+)([kmgtp]?)", setting(spark, "spark.driver.maxResultSize", "1g").lower())
    limit = int(size[1]) << 10 * " kmgtp".index(size[2] or " ") if size else 0
    return (limit or 1 << 32) // 2  # Zero means unlimited.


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
