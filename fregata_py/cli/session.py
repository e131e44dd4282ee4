"""The command's Spark session: the active one, spark-submit's, or a quiet one of its own."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from fregata_py.core.errors import InputError
from fregata_py.spark.session import query_loggers

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LOOPBACK = "127.0.0.1"


def _is_submitted() -> bool:
    """Whether spark-submit, or the arguments meant for it, have chosen the settings."""
    return "PYSPARK_GATEWAY_PORT" in os.environ or "--master" in os.environ.get("PYSPARK_SUBMIT_ARGS", "")


def _remote(args: Namespace) -> str | None:
    return args.remote or (None if args.master else os.environ.get("SPARK_REMOTE"))


def is_local(args: Namespace) -> bool:
    """Whether Spark is sure to run on this machine, and so to see its files."""
    return not _remote(args) and (args.master.startswith("local") if args.master else not _is_submitted())


def settings(args: Namespace) -> dict[str, str]:
    chosen = {"spark.master": args.master} if args.master else {}
    if _is_submitted():
        return chosen
    defaults = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    if "SPARK_DRIVER_MEMORY" not in os.environ and "memory" not in os.environ.get("PYSPARK_SUBMIT_ARGS", ""):
        defaults["spark.driver.memory"] = f"{_driver_gigabytes()}g"
    if is_local(args):
        defaults |= {"spark.master": "local[*]", "spark.driver.host": _LOOPBACK, "spark.driver.bindAddress": _LOOPBACK}
    return defaults | chosen


def _driver_gigabytes() -> int:
    """A quarter of the machine, since the Python workers need room beside the JVM."""
    if not hasattr(os, "sysconf"):
        return 2
    return min(max(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 32, 1), 16)


@contextmanager
def session(name: str, args: Namespace) -> Iterator[SparkSession]:
    """Stops the session afterwards only if it started it."""
    from pyspark.sql import SparkSession

    active = SparkSession.getActiveSession()
    if active is not None:
        yield active
        return
    if not args.verbose:
        for logger in logging.getLogger("py4j"), *query_loggers():
            logger.addFilter(lambda record: False)
    remote = _remote(args)
    spark = _connect(remote) if remote else _start(name, args)
    try:
        yield spark
    finally:
        spark.stop()


def _connect(url: str) -> SparkSession:
    from pyspark.sql import SparkSession

    if not url.startswith("sc://"):
        raise InputError(f"--remote takes a Spark Connect address like sc://host:15002, not {url!r}.")
    try:
        return SparkSession.builder.remote(url).getOrCreate()
    except ImportError:
        raise InputError("--remote needs the Spark Connect client: pip install 'fregata-py[connect]'.") from None


def _start(name: str, args: Namespace) -> SparkSession:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder
    for key, value in settings(args).items():
        builder = builder.config(key, value)
    if _is_submitted():
        return builder.getOrCreate()
    builder = builder.appName(f"{name} {args.action}")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if is_local(args):
        os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
    if args.verbose:
        return builder.getOrCreate()
    with tempfile.TemporaryFile() as log:
        try:
            with _standard_error_to(log):
                spark = builder.getOrCreate()
        except Exception as error:
            if "JAVA_GATEWAY_EXITED" not in str(error):
                raise
            log.seek(0)
            said = [line for line in log.read().decode(errors="replace").splitlines() if line[:1].strip()]
            cause = next((line for line in said if "Exception" in line or "Error" in line), said[-1] if said else error)
            raise InputError(
                f"Spark did not start: {cause}. It needs Java 17 or later, and a valid --master."
            ) from None
    spark.sparkContext.setLogLevel("OFF")
    return spark


@contextmanager
def _standard_error_to(log: IO[bytes]) -> Iterator[None]:
    """A JVM started in the block keeps writing to `log`. No setting silences its start-up warnings."""
    sys.stderr.flush()
    saved = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
