"""The whole job on a click log, from uncached Parquet to a default model, on two executor processes.

A bare table is only a folder of files. A filtered one has a `where`, so that only Spark can read it.
CLICKS_ROWS sets the number of training rows, for a quick check of the benchmark itself.
"""

import importlib.util
import json
import os
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.ml import Pipeline, classification
from pyspark.ml.feature import FeatureHasher, SQLTransformer
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession
from scipy.special import expit
from sklearn.metrics import log_loss

from fregata_py.classification import LogisticRegression
from tests.benchmarks import click_log, harness, tables
from tests.benchmarks.click_log import COUNTS, STRINGS
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, apart, at_least, at_most, interleaved, table_session, timed
from tests.benchmarks.linear_speed import bare_scan

PARTS = 8
PART_ROWS = int(os.environ.get("CLICKS_ROWS", PARTS * click_log.PART_ROWS)) // PARTS
TEST_PART = 100
NEARLY_ALL = "n0 < 500"  # It drops about 17 rows in a million, from all over the files.
TARGETS = {"filtered": 4, "bare": 8}
"""Times MLlib's speed, at least."""
MANY_CORES = 32


@contextmanager
def in_files(parts=range(PARTS), files_per_part=1):
    with tempfile.TemporaryDirectory() as folder:
        for number in parts:
            rows = click_log.part(number, PART_ROWS)
            size = -(-len(rows) // files_per_part)
            for piece in range(files_per_part):
                pq.write_table(rows.slice(piece * size, size), f"{folder}/part-{number:05}-{piece}.parquet")
        yield folder


def both_forms(spark, folder):
    rows = spark.read.parquet(folder)
    return {"filtered": rows.where(NEARLY_ALL), "bare": rows}


def fit(rows):
    return LogisticRegression(featuresCols=COUNTS + STRINGS).fit(rows)


def fit_mllib(rows, iterations=20):
    logs = [f"log1p(coalesce({name}, 0)) as {name}" for name in COUNTS]
    stages = [
        SQLTransformer(statement=f"select {', '.join(logs + STRINGS)}, label from __THIS__"),
        FeatureHasher(inputCols=COUNTS + STRINGS, outputCol="features"),
        classification.LogisticRegression(maxIter=iterations),
    ]
    return Pipeline(stages=stages).fit(rows)


def loss(model, test):
    scored = model.transform(test).select("label", vector_to_array("probability")[1].alias("chance")).toPandas()
    return log_loss(scored["label"], scored["chance"])


def run(data, full):
    """Beside MLlib, which is timed once, after a short fit that warms it."""
    header = "clicks", "fit, s", "MLlib, s", "times as fast", "loss", "MLlib's", "bare scan, s", "fit / scan"
    table = Table(f"{PARTS * PART_ROWS:,} clicks", *header)
    with in_files() as folder, in_files([TEST_PART]) as test_folder, table_session() as spark:
        test = spark.read.parquet(test_folder)
        fit_mllib(test, 5)
        for form, rows in both_forms(spark, folder).items():
            ours = loss(fit(rows), test)
            times = interleaved({"fit": partial(fit, rows), "scan": partial(bare_scan, rows)}, 2)
            seconds, peer = timed(partial(fit_mllib, rows))
            theirs = loss(peer, test)
            over_scan = times["fit"] / times["scan"]
            table.row(
                form,
                f"{times['fit']:.1f}",
                f"{seconds:.1f}",
                at_least(seconds / times["fit"], TARGETS[form], 1),
                at_most(ours, round(theirs, 4), 4),
                f"{theirs:.4f}",
                f"{times['scan']:.1f}",
                at_most(over_scan, 2) if form == "filtered" else f"{over_scan:.2f}",
            )


def logged_to(folder):
    """The settings for an event log, with as many tasks as `MANY_CORES` would get."""
    return {
        "spark.default.parallelism": MANY_CORES,
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": folder,
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }


def logged_tasks(folder):
    """Each task's start and end, in seconds since 1970, and its stage."""
    (log,) = Path(folder).glob("app-*")
    for event in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
        if event["Event"] == "SparkListenerTaskEnd":
            task = event["Task Info"]
            yield task["Launch Time"] / 1000, task["Finish Time"] / 1000, event["Stage ID"]


def with_a_core_for_each_task(tasks, began, ended):
    """The seconds in which no task ran, and the longest task of each stage."""
    idle = 0.0
    busy_until = began
    longest = defaultdict(float)
    for start, end, stage in sorted(each for each in tasks if began <= each[0] < ended):
        idle += max(0, start - busy_until)
        busy_until = max(busy_until, end)
        longest[stage] = max(longest[stage], end - start)
    return idle + max(0, ended - busy_until), list(longest.values())


def many_cores(data, full):
    """What a core for each of 32 partitions would take, by Spark's event log of a run on two."""
    periods = {}
    with in_files(files_per_part=MANY_CORES // PARTS) as folder, tempfile.TemporaryDirectory() as logs:
        with table_session(**logged_to(logs)) as spark:
            forms = both_forms(spark, folder)
            partitions = forms["bare"].rdd.getNumPartitions()
            fit_mllib(forms["bare"].sample(0.1, seed=0), 5)
            actions = {"MLlib": partial(fit_mllib, forms["bare"])}
            for form, rows in forms.items():
                fit(rows)
                actions[form] = partial(fit, rows)
            for name, action in actions.items():
                began = time.time()
                action()
                periods[name] = began, time.time()
        tasks = list(logged_tasks(logs))

    header = "fit", "on two cores, s", "stages", "outside tasks, s", "modelled, s", "times as fast as MLlib"
    table = Table(f"The clicks in {partitions} partitions, with {MANY_CORES} cores modelled", *header)
    modelled = {}
    for name, (began, ended) in periods.items():
        idle, longest = with_a_core_for_each_task(tasks, began, ended)
        modelled[name] = idle + sum(longest)
        ratio = "" if name == "MLlib" else at_least(modelled["MLlib"] / modelled[name], 2.5, 1)
        table.row(name, f"{ended - began:.1f}", len(longest), f"{idle:.1f}", f"{modelled[name]:.1f}", ratio)


@contextmanager
def connect_session():
    """As `table_session`. The tests' server has settings for short tests, which are put back to Spark's own."""
    from tests.conftest import connect_server  # Importing it gives every later JVM the options of a short test.

    usual = {
        "spark.driver.extraJavaOptions": "",
        "spark.executor.extraJavaOptions": "",
        "spark.python.daemon.module": "pyspark.daemon",
        "spark.sql.shuffle.partitions": "200",
    }
    settings = harness.SETTINGS | harness.EXECUTOR_SETTINGS | harness.TABLE_SETTINGS | usual
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict("os.environ", SPARK_SUBMIT_OPTS=""),
        connect_server(Path(folder), harness.EXECUTORS, settings) as address,
        SparkSession.builder.remote(address).getOrCreate() as spark,
    ):
        harness.split_files_as_usual(spark)
        yield spark


def seconds_to_fit(start_session, clicks, data, names):
    with start_session() as spark, tempfile.TemporaryDirectory() as folder:
        actions = {f"clicks, {form}": partial(fit, rows) for form, rows in both_forms(spark, clicks).items()}
        for at, name in enumerate(names):
            task = load(data, name)
            rows = tables.in_a_folder(spark, task.train, f"{folder}/{at}")
            actions[name] = partial(tables.as_it_is(task, LogisticRegression).fit, rows)
        return interleaved(actions, 3)


def connect(data, full):
    """The clicks and the real tables that have a target. Each kind of Spark has a process of its own."""
    names = available(data, *tables.TARGETS)
    with in_files() as folder:
        classic = apart(seconds_to_fit, table_session, folder, data, names)
        remote = apart(seconds_to_fit, connect_session, folder, data, names)
    table = Table("Connect, on executors", "table", "classic, s", "Connect, s", "over classic")
    for name in classic:
        table.row(name, f"{classic[name]:.2f}", f"{remote[name]:.2f}", at_most(remote[name] / classic[name], 1.3))


def write_text(folder, path):
    """Vowpal Wabbit's format, with the features that MLlib has: `1 | n0:0.69 c0=1f2e3d4c`."""
    with open(path, "w") as text:
        for file in sorted(Path(folder).iterdir()):
            rows = pq.read_table(file)
            words = [pc.if_else(pc.equal(rows["label"], 1), "1 |", "-1 |")]
            for name in COUNTS:
                logs = pc.round(pc.log1p(rows[name]), 3).cast(pa.string())
                words.append(pc.binary_join_element_wise(name, logs, ":"))
            words += [pc.binary_join_element_wise(name, rows[name], "=") for name in STRINGS]
            lines = pc.binary_join_element_wise(*words, " ", null_handling="skip")
            text.writelines(f"{line}\n" for line in lines.to_pylist())


def best_of_vowpal_wabbit(train, test):
    """The test loss and the seconds of one pass, at the learning rate that is best on the test rows."""
    from vowpalwabbit import Workspace

    def call(*options):
        Workspace(arg_list=["--quiet", "--loss_function", "logistic", *options]).finish()

    labels = pq.read_table(test)["label"].to_numpy()
    found = []
    with tempfile.TemporaryDirectory() as folder:
        write_text(train, f"{folder}/train")
        write_text(test, f"{folder}/test")
        for rate in "0.05", "0.1", "0.25", "0.5":
            seconds, _ = timed(partial(call, "-d", f"{folder}/train", "-b", "24", "-l", rate, "-f", f"{folder}/model"))
            call("-d", f"{folder}/test", "-t", "-i", f"{folder}/model", "-p", f"{folder}/margins")
            found.append((log_loss(labels, expit(np.loadtxt(f"{folder}/margins"))), seconds, rate))
    return min(found)


def vowpal_wabbit(data, full):
    """Vowpal Wabbit runs in one process, from its own text. Writing that text is not timed."""
    if not importlib.util.find_spec("vowpalwabbit"):
        print("\nSkipped the clicks beside Vowpal Wabbit. To run it: pip install vowpalwabbit")
        return
    table = Table("The clicks beside Vowpal Wabbit", "learner", "s", "times as fast", "loss")
    with in_files() as folder, in_files([TEST_PART]) as test_folder:
        theirs, seconds, rate = best_of_vowpal_wabbit(folder, test_folder)
        table.row(f"Vowpal Wabbit, at rate {rate}", f"{seconds:.1f}", "", f"{theirs:.4f}")
        with table_session() as spark:
            for form, rows in both_forms(spark, folder).items():
                ours = loss(fit(rows), spark.read.parquet(test_folder))
                own = interleaved({form: partial(fit, rows)}, 2)[form]
                table.row(form, f"{own:.1f}", at_least(seconds / own, 2, 1), at_most(ours, round(theirs, 4), 4))


def growth(data, full):
    """Ten times the rows. In a full run only. Each form has workers of its own, whose peak cannot be reset."""
    if not full:
        return
    header = "clicks", "rows", "fit, s", "over the smaller", "a worker's peak, MB", "the Python driver's rise, MB"
    table = Table("Ten times the clicks", *header)
    with in_files() as small, in_files(range(10 * PARTS)) as large:
        for form in TARGETS:
            with table_session() as spark:
                fit(both_forms(spark, small)[form])
                times = []
                for folder in small, large:
                    rows = both_forms(spark, folder)[form]
                    with harness.driver_growth() as driver:
                        times.append(timed(partial(fit, rows))[0])
                    ratio = at_most(times[1] / times[0], 11, 1) if folder == large else ""
                    memory = f"{harness.worker_peak():.0f}", f"{driver[0]:.0f}"
                    table.row(form, f"{rows.count():,}", f"{times[-1]:.1f}", ratio, *memory)
