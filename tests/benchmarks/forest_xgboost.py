"""From Parquet to a deep forest, beside xgboost.spark, and what 32 cores would take."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import functions as F

from deepforest_spark import DeepForestClassifier
from tests.benchmarks import clicks
from tests.benchmarks.click_log import COUNTS, STRINGS
from tests.benchmarks.curves import both_sides, has_peer
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, at_least, at_most, table_session, timed

MILLION = range(4)
"""The parts of the click log."""


def fit_xgboost(rows, numbers, categories):
    """Its defaults, with levels as their ranks by frequency. A tenth of the rows stops it."""
    from xgboost.spark import SparkXGBClassifier

    indexed = [f"{name}_index" for name in categories]
    stages = [
        StringIndexer(inputCols=categories, outputCols=indexed, handleInvalid="keep"),
        VectorAssembler(inputCols=numbers + indexed, outputCol="features", handleInvalid="keep"),
        SparkXGBClassifier(
            num_workers=2, n_estimators=2000, early_stopping_rounds=20, validation_indicator_col="held", verbose=False
        ),
    ]
    return Pipeline(stages=stages).fit(rows.withColumn("held", F.rand(0) < 0.1))


def fit(rows, numbers, categories):
    return DeepForestClassifier(featuresCols=numbers + categories, categoricalCols=categories).fit(rows)


@contextmanager
def cases(spark, data, files_per_part=1):
    """Each table's training rows, test rows, numbers and categories."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        found = {}
        for name in available(data, "late flights", "claims", "discounts"):
            task = load(data, name)
            found[name] = *both_sides(spark, task, folder), task.numbers, task.categories
        train = stack.enter_context(clicks.in_files(MILLION, files_per_part))
        test = stack.enter_context(clicks.in_files([clicks.TEST_PART]))
        yield found | {"a million clicks": (spark.read.parquet(train), spark.read.parquet(test), COUNTS, STRINGS)}


def run(data, full):
    """Each is fitted once, after both have been warmed on the first table."""
    if not has_peer("xgboost", "xgboost"):
        return
    table = Table("Beside xgboost.spark", "table", "fit, s", "its fit, s", "times as fast", "log-loss", "its log-loss")
    with table_session() as spark, cases(spark, data) as found:
        found.pop("discounts", None)
        for at, (name, (train, test, *columns)) in enumerate(found.items()):
            for learn in [fit, fit, fit_xgboost] if at == 0 else []:
                learn(train, *columns)
            seconds, model = timed(partial(fit, train, *columns))
            peer_seconds, peer = timed(partial(fit_xgboost, train, *columns))
            theirs = clicks.loss(peer, test)
            ours = at_most(clicks.loss(model, test), 0.53 if "clicks" in name else round(theirs, 4), 4)
            speed = at_least(peer_seconds / seconds, 3, 1)
            table.row(name, f"{seconds:.1f}", f"{peer_seconds:.1f}", speed, ours, f"{theirs:.4f}")


def many_cores(data, full):
    """Modelled from Spark's event log of a run on two cores, with the tasks that 32 would get.

    A stage takes its longest task's time, or its tasks' sum over the cores if that is more. The time outside tasks is
    added to those.
    """
    periods = {}
    with tempfile.TemporaryDirectory() as logs:
        with table_session(**clicks.logged_to(logs)) as spark, cases(spark, data, clicks.MANY_CORES // 4) as found:
            for name in [each for each in found if each not in ("late flights", "claims")]:
                train, _, *columns = found[name]
                for _ in range(1 if periods else 2):  # The first fit warms the workers.
                    began = time.time()
                    fit(train, *columns)
                periods[name] = began, time.time()
        tasks = list(clicks.logged_tasks(logs))
    header = "table", "most tasks in a stage", "outside tasks, s", "one core, s", "32 cores, s", "times as fast"
    table = Table("A deep forest on 32 cores, modelled", *header)
    for name, (began, ended) in periods.items():
        idle, _ = clicks.with_a_core_for_each_task(tasks, began, ended)
        stages = {}
        for start, end, stage in tasks:
            if began <= start < ended:
                stages.setdefault(stage, []).append(end - start)
        one, many = (idle + sum(max(max(each), sum(each) / cores) for each in stages.values()) for cores in (1, 32))
        widest = max(map(len, stages.values()))
        table.row(name, widest, f"{idle:.1f}", f"{one:.1f}", f"{many:.1f}", at_least(one / many, 12, 1))
