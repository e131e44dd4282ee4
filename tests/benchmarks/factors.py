"""Factorization machines from Parquet, beside the plain linear fit and MLlib's best of six settings."""

import tempfile
from functools import partial
from itertools import product

from pyspark.ml import Pipeline, classification
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import FeatureHasher, SQLTransformer

from fregata_py.classification import FMClassifier, LogisticRegression
from tests.benchmarks import clicks
from tests.benchmarks.click_log import COUNTS, STRINGS
from tests.benchmarks.curves import both_sides
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, at_least, at_most, interleaved, table_session, timed

TARGETS = {"late flights": 0.430, "clicks": 0.515}
MLLIB_SETTINGS = list(product([0.003, 0.01, 0.05], [0.0, 0.01]))
"""Its stepSize and regParam. Its default step of 1 diverges."""
MLLIB_ITERATIONS = 50


def best_of_mllib(train, test, numbers, categories, settings):
    """The least test loss, and the seconds of the quickest fit. A number goes in as its logarithm, scaled.

    That is never 0, since MLlib's gradient fails on a sparse vector that stores one.
    """
    columns = [*(f"ln(2 + coalesce({name}, 0)) / 5 as {name}" for name in numbers), *categories, "label"]
    stages = [
        SQLTransformer(statement=f"select {', '.join(columns)} from __THIS__"),
        FeatureHasher(inputCols=numbers + categories, categoricalCols=categories, outputCol="features"),
    ]
    found = []
    for step, penalty in settings:
        learner = classification.FMClassifier(stepSize=step, regParam=penalty, maxIter=MLLIB_ITERATIONS, seed=0)
        seconds, model = timed(partial(Pipeline(stages=[*stages, learner]).fit, train))
        found.append((MulticlassClassificationEvaluator(metricName="logLoss").evaluate(model.transform(test)), seconds))
    return tuple(map(min, zip(*found, strict=True)))


def measure(table, name, train, test, numbers, categories, settings):
    columns = {"featuresCols": numbers + categories, "categoricalCols": categories}
    plain, ours = LogisticRegression(**columns), FMClassifier(**columns)
    plain_loss, our_loss = (each.fit(train).evaluate(test).logLoss for each in (plain, ours))
    times = interleaved({"plain": partial(plain.fit, train), "ours": partial(ours.fit, train)}, 3)
    spread = ours.copy().setNumPartitions(32).fit(train.repartition(32)).evaluate(test).logLoss
    beside = "", ""
    if settings:
        theirs, seconds = best_of_mllib(train, test, numbers, categories, settings)
        beside = f"{theirs:.4f}", at_least(seconds / times["ours"], 5, 1)
    table.row(
        name,
        f"{plain_loss:.4f}",
        at_most(our_loss, TARGETS[name], 4) if name in TARGETS else f"{our_loss:.4f}",
        at_most(spread / our_loss, 1.005, 4),
        f"{times['ours']:.1f}",
        at_most(times["ours"] / times["plain"], 3),
        *beside,
    )


def run(data, full):
    """MLlib takes minutes for a fit, so it runs only with --full."""
    header = "table", "plain loss", "with factors", "in 32 partitions, over that", "fit, s", "over the plain fit's"
    table, settings = Table("Factors", *header, "MLlib's best loss", "times as fast"), MLLIB_SETTINGS if full else []
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, "late flights", "discounts"):
            task = load(data, name)
            measure(table, name, *both_sides(spark, task, folder), task.numbers, task.categories, settings)
        with clicks.in_files() as train, clicks.in_files([clicks.TEST_PART]) as test:
            measure(table, "clicks", spark.read.parquet(train), spark.read.parquet(test), COUNTS, STRINGS, settings)
