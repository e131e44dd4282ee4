"""Time, memory and disk at ten times the rows, the features and the partitions. In a full run only."""

from functools import reduce

from pyspark.sql import DataFrame
from scipy import sparse

from deepforest_spark import DeepForestClassifier
from fregata_py.classification import LogisticRegression
from tests.benchmarks import workloads
from tests.benchmarks.datasets import load
from tests.benchmarks.harness import Table, at_most, disk_growth, driver_growth, session, timed, worker_peak
from tests.frames import frame


def lookalike(spark, split, copies=1, models=2, apart=False, **params):
    """The rows some times over, from Parquet. With `apart`, each copy has features of its own."""
    x, parts = split.x, []
    for copy in range(copies if apart else 1):
        shape = x.shape[0], x.shape[1] * (copies if apart else 1)
        parts.append(frame(spark, sparse.csr_matrix((x.data, x.indices + copy * x.shape[1], x.indptr), shape), split.y))
    return LogisticRegression(numPartitions=models, **params), reduce(DataFrame.union, parts * (copies // len(parts)))


def new_rows(spark, split, draws):
    parts = (frame(spark, *workloads.lookalike(len(split.y), draw=1 + draw)) for draw in range(draws))
    return LogisticRegression(numPartitions=2), reduce(DataFrame.union, parts)


def table_rows(spark, rows=100_000, width=20, parts=2):
    return DeepForestClassifier(), frame(spark, *workloads.noisy_table(rows, width), parts)


def compare(table, title, usual, larger):
    """Each series has workers of its own, and its sizes ascend in memory, since a worker's peak cannot be reset."""
    with session() as spark:
        first, rows = usual(spark)
        first.fit(rows)
        for name, make in {"usual": usual, **larger}.items():
            (estimator, data), before = make(spark), timed(lambda: first.fit(rows))[0]
            with driver_growth() as driver, disk_growth() as disk:
                seconds = timed(lambda: estimator.fit(data))[0]  # noqa: B023
            ratio = "" if make is usual else at_most(seconds / before, 12, 1)
            table.row(
                title, name, f"{seconds:.1f}", ratio, *(f"{each:.0f}" for each in (worker_peak(), *driver, *disk))
            )


def run(data, full):
    if not full:
        return
    header = (
        "",
        "size",
        "s",
        "over the usual size",
        "a worker's peak so far, MB",
        "the Python driver's rise, MB",
        "disk, MB",
    )
    table, split = Table("Growth", *header), load(data, "Lookalike")
    larger = {
        "10 times the rows and partitions": lambda spark: lookalike(spark, split, 10, 20, maxIter=1),
        "10 times the rows": lambda spark: lookalike(spark, split, 10, maxIter=1),
        "10 times the rows and distinct features": lambda spark: lookalike(spark, split, 10, apart=True, maxIter=1),
    }
    compare(table, "Lookalike, maxIter=1", lambda spark: lookalike(spark, split, maxIter=1), larger)
    larger = {
        "10 times the rows, all new": lambda spark: new_rows(spark, split, 10),
        "10 times the rows": lambda spark: lookalike(spark, split, 10),
    }
    compare(table, "Lookalike", lambda spark: lookalike(spark, split), larger)
    larger = {
        "10 times the features": lambda spark: table_rows(spark, width=200),
        "10 times the rows and partitions": lambda spark: table_rows(spark, 1_000_000, parts=20),
    }
    compare(table, "deep forest", table_rows, larger)
