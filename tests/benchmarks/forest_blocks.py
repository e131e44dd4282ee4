"""What blocks cost, what pre-aggregation and the backup save, and whether workers keep to their memory."""

import contextlib
import tempfile
from dataclasses import replace
from unittest.mock import patch

from pyspark.sql import functions as F

from deepforest_spark import DeepForestClassifier
from deepforest_spark.spark.backup import Backup
from tests.benchmarks.datasets import available, load
from tests.benchmarks.forest_quality import accuracy, fit
from tests.benchmarks.harness import Table, at_least, at_most, session, worker_peak

FORESTS = {"numBoosters": 0, "selectMembers": False}


def by_blocks(spark, data, full):
    table = Table("By blocks", "data", "blocks", "accuracy", "s", "forests alone", "each tree on one block")
    cases = [("LETTER", 1), ("LETTER", 8), ("LETTER", 32), ("MNIST", 8)] if full else [("LETTER", 8)]
    for name, count in cases:
        if not available(data, name):
            continue
        split = load(data, name)
        seconds, model = fit(spark, split, DeepForestClassifier(numBlocks=count))
        score, others = accuracy(spark, model, split), ["", ""]
        if (name, count) == ("LETTER", 8):
            estimators = (DeepForestClassifier(numBlocks=8, shareRows=flag, **FORESTS) for flag in (True, False))
            others = [f"{accuracy(spark, fit(spark, split, each)[1], split):.2f}" for each in estimators]
        table.row(name, count, at_least(score, 96.8, 2) if others[0] else f"{score:.2f}", f"{seconds:.1f}", *others)


def traffic(spark, split):
    table = Table("Class vectors sent in a layer of LETTER", "trees in a sub-forest", "MB", "saving")
    each = None
    for count in 64, 8, 2:
        model = fit(spark, split, DeepForestClassifier(numSubForests=count, maxLayers=1, **FORESTS))[1]
        sent = model.summary.layers[0].voteBytes
        each = each or sent
        table.row(64 // count, f"{sent / 2**20:.1f}", f"{each / sent:.1f}")


def recovery(spark, split):
    commit = Backup.commit

    def failing(self, step, *rest):
        if step == 6:
            raise InterruptedError
        commit(self, step, *rest)

    with tempfile.TemporaryDirectory() as folder:
        estimator = DeepForestClassifier(maxLayers=6, patience=6, checkpointDir=folder)
        restart = fit(spark, split, estimator)[0]
        with patch.object(Backup, "commit", failing), contextlib.suppress(InterruptedError):
            fit(spark, split, estimator)
        resume = fit(spark, split, estimator)[0]
    Table("LETTER, failing in the last of 6 layers", "resume, s", "restart, s").row(f"{resume:.1f}", f"{restart:.1f}")


def memory(megabytes=64, rows=1_100_000, width=256):
    """The rows are synthetic, and even as one byte a value they are over four times the budget."""
    with session(**{"spark.executor.memory": "1g"}) as spark:
        values = F.transform(F.sequence(F.lit(1), F.lit(width)), lambda at: (F.hash("id", at) / 2**31).cast("float"))
        data = spark.range(rows, numPartitions=8).select("id", values.alias("features"))
        data = data.withColumn("label", F.col("features")[0] > F.col("features")[1])
        estimator = DeepForestClassifier(maxBlockMemory=megabytes, numTrees=2, maxLayers=2, selectMembers=False)
        for _ in range(2):  # The first may compile kernels, in every worker that it reaches.
            estimator.fit(spark.createDataFrame(data.take(500), data.schema), {estimator.numBlocks: 4})
        base, summary = worker_peak(), estimator.fit(data).summary
        header = "binned data", "budget", "blocks", "accuracy", "interpreter", "peak beyond it"
        cells = rows * width >> 20, megabytes, summary.numBlocks, f"{summary.layers[-1].score:.3f}", f"{base:.0f}"
        Table("Memory on separate executors, MB", *header).row(*cells, at_most(worker_peak() - base, megabytes, 0))


def run(data, full):
    if names := available(data, "LETTER", *["MNIST"] * full):
        with session() as spark:
            first = load(data, names[0])
            fit(spark, replace(first, x=first.x[:1000], y=first.y[:1000]))  # This warms the JVM and the workers.
            by_blocks(spark, data, full)
            if full and "LETTER" in names:
                traffic(spark, load(data, "LETTER"))
                recovery(spark, load(data, "LETTER"))
    if full:
        memory()
