"""The whole job on real tables: from Parquet to a model, beside MLlib's pipeline."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pyspark.ml import Pipeline, classification, regression
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import log_loss

from deepforest_spark import DeepForestClassifier
from fregata_py.classification import LogisticRegression
from fregata_py.regression import LinearRegression
from tests.benchmarks import harness
from tests.benchmarks.datasets import TABLES, available, load
from tests.benchmarks.harness import Table, at_least, at_most, interleaved, session, table_session

TARGETS = {"discounts": 12, "late flights": 8, "claims": 6}
"""Times MLlib's speed, at least."""


def in_two_files(spark, rows, folder, name):
    """Two partitions of consecutive rows."""
    middle, files = len(rows) // 2, [f"{folder}/{name}-{half}.parquet" for half in range(2)]
    rows.iloc[:middle].to_parquet(files[0], index=False)
    rows.iloc[middle:].to_parquet(files[1], index=False)
    return spark.read.parquet(files[0]).union(spark.read.parquet(files[1]))


def in_a_folder(spark, rows, folder):
    """One bare table, of two files of consecutive rows."""
    Path(folder).mkdir()
    middle = len(rows) // 2
    rows.iloc[:middle].to_parquet(f"{folder}/0.parquet", index=False)
    rows.iloc[middle:].to_parquet(f"{folder}/1.parquet", index=False)
    return spark.read.parquet(folder)


def by_hand(task, learner):
    """Categories become one-hot, and numbers stay unscaled."""
    indexed, hot = ([f"{name}_{suffix}" for name in task.categories] for suffix in ("index", "hot"))
    stages = [
        StringIndexer(inputCols=task.categories, outputCols=indexed, handleInvalid="keep"),
        OneHotEncoder(inputCols=indexed, outputCols=hot),
        VectorAssembler(inputCols=task.numbers + hot, outputCol="features"),
    ]
    return Pipeline(stages=[*stages, learner])


def as_it_is(task, kind):
    return kind(featuresCols=[*task.numbers, *task.categories, *task.dates], categoricalCols=task.categories)


def scores(model, rows, task):
    return model.transform(rows).select("label", vector_to_array("probability")[1] if task.binary else "prediction")


def loss(model, test, task):
    """Log-loss, or RMSE."""
    y, guesses = np.array(scores(model, test, task).collect()).T
    return log_loss(y, guesses) if task.binary else np.mean((y - guesses) ** 2) ** 0.5


def mllib_pipeline(task):
    kind = classification.LogisticRegression if task.binary else regression.LinearRegression
    return by_hand(task, kind(maxIter=20))


def run(data, full):
    names = available(data, *TABLES, "discounts")
    quality = Table("Real tables", "table", "learner", "rows", "features", "test loss", "over that of one-hot by hand")
    speed = Table(
        "The whole job",
        "table",
        "fit, s",
        "MLlib, s",
        "times as fast",
        "loss",
        "MLlib's",
    )
    rows = []
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in names:
            task = load(data, name)
            train = in_a_folder(spark, task.train, f"{folder}/{name}, train")
            test = in_a_folder(spark, task.test, f"{folder}/{name}, test")
            linear = LogisticRegression if task.binary else LinearRegression
            for kind in [DeepForestClassifier] * (full and name in ("claims", "intrusions")) + [linear]:
                ours = loss(model := as_it_is(task, kind).fit(train), test, task)
                ratio = at_most(ours / loss(by_hand(task, kind()).fit(train), test, task), 1.002, 4)
                quality.row(name, kind.__name__, f"{len(task.train):,}", f"{model.numFeatures:,}", f"{ours:.4f}", ratio)

            pipeline = mllib_pipeline(task)
            peer = pipeline.fit(train)
            theirs = loss(peer, test, task)
            actions = {"ours": partial(as_it_is(task, linear).fit, train), "MLlib": partial(pipeline.fit, train)}
            fits = interleaved(actions, 1 if name == "discounts" and not full else 3)

            rows.append(
                (
                    name,
                    f"{fits['ours']:.2f}",
                    f"{fits['MLlib']:.1f}",
                    at_least(fits["MLlib"] / fits["ours"], TARGETS.get(name, 1), 1),
                    f"{ours:.4f}",
                    f"{theirs:.4f}",
                )
            )
    for row in rows:
        speed.row(*row)
    if full:
        many_levels()


def many_levels():
    """Synthetic: a column of distinct strings, but for a tenth of the rows, which share a thousand."""
    table = Table(
        "A column of many strings", "rows", "features", "fit, s", "a worker's peak, MB", "the driver's growth, MB"
    )
    for count in 1_100_000, 11_000_000:
        with session() as spark:
            user = "if(id % 11 = 0, concat('often ', id % 1000), concat('once ', id)) as user"
            rows = spark.range(count, numPartitions=2).selectExpr(user, "double(pmod(hash(id % 1000), 3) = 0) as label")
            with harness.driver_growth() as growth:
                seconds, model = harness.timed(partial(LogisticRegression(featuresCols=["user"]).fit, rows))
            table.row(
                f"{count:,}",
                f"{model.numFeatures:,}",
                f"{seconds:.0f}",
                f"{harness.worker_peak():.0f}",
                f"{growth[0]:.0f}",
            )
