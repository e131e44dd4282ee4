"""Scoring raw tables: in Spark beside MLlib's pipeline, one record at a time, and through each export."""

import tempfile
import timeit
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from fregata_py.classification import FMClassifier, LogisticRegression
from fregata_py.core.errors import InputError
from fregata_py.regression import FMRegressor, LinearRegression
from tests import engines
from tests.benchmarks import clicks, tables
from tests.benchmarks.datasets import TABLES, available, load
from tests.benchmarks.harness import Table, at_least, at_most, interleaved, table_session, timed

EXPORTED_TABLES = *TABLES, "discounts", "Adult", "housing", "air time", "drivers' bonus", "churn", "demand"
MOST_CHECKED_ROWS = 20_000
MOST_SLOW_FIT_ROWS = 100_000  # For factors and forests, unless the run is full.


def write_nothing(rows):
    rows.write.format("noop").mode("overwrite").save()


def microseconds(action, inputs):
    """The median over different inputs, after a first call."""
    action(inputs[0])
    return 1e6 * np.median([timeit.timeit(partial(action, each), number=1) for each in inputs])


def in_onnxruntime(model, rows):
    session = engines.onnx_session(model.toONNX())
    records = [engines.onnx_inputs(session, rows[at : at + 1]) for at in range(len(rows))]
    return microseconds(partial(session.run, None), records)


def run(data, full):
    header = "table", "rows", "transform, s", "MLlib, s", "times as fast", "toSQL in Spark, s"
    table = Table("Scoring a raw table", *header, "one record: toLocal, µs", "onnxruntime, µs")

    def measure(name, model, peer, rows, records, task, target):
        actions = {
            "ours": lambda: write_nothing(tables.scores(model, rows, task)),
            "MLlib": lambda: write_nothing(tables.scores(peer, rows, task)),
        }
        if model.numFeatures < 250_000:
            expression = model.toSQL()
            actions["SQL"] = lambda: write_nothing(rows.selectExpr("label", expression))
        times = interleaved(actions, 5 if target == 1 else 2)
        local = model.toLocal()
        table.row(
            name,
            f"{rows.count():,}",
            f"{times['ours']:.2f}",
            f"{times['MLlib']:.2f}",
            at_least(times["MLlib"] / times["ours"], target, 2),
            f"{times['SQL']:.2f}" if "SQL" in times else "refused",
            at_most(microseconds(getattr(local, "predict_proba", local.predict), records.to_pylist()), 100, 0),
            f"{in_onnxruntime(model, records):.0f}",
        )

    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, *TABLES, "discounts"):
            task = load(data, name)
            rows = tables.in_a_folder(spark, task.train, f"{folder}/{name}")
            model = tables.as_it_is(task, LogisticRegression if task.binary else LinearRegression).fit(rows)
            records = pa.Table.from_pandas(task.test[:1000])
            measure(name, model, tables.mllib_pipeline(task).fit(rows), rows, records, task, 1)
        with clicks.in_files() as train, clicks.in_files([clicks.TEST_PART]) as test:
            rows = spark.read.parquet(train)
            peer = clicks.fit_mllib(spark.read.parquet(test), 2)  # Its weights do not change the time to score.
            measure("clicks", clicks.fit(rows), peer, rows, pq.read_table(test)[:1000], _Clicks, 3)


class _Clicks:
    binary = True


def largest_error(found, wanted):
    """Absolute up to 1, and relative beyond."""
    return np.max(np.abs(found - wanted) / np.maximum(np.abs(wanted), 1))


def exports(data, full):
    """Against `transform` on test rows, which have levels and times that training did not."""
    header = "table", "model", "features", "Spark SQL", "DuckDB", "PostgreSQL", "ONNX"
    table = Table("The largest error of each export", *header, "ONNX: MB", "s to export", "rows/s", "one record, µs")

    def measure(name, kind, model, test, task):
        pq.write_table(test, path := f"{folder}/{name}, test for {kind}.parquet")
        wanted = np.array([row[1] for row in tables.scores(model, spark.read.parquet(path), task).collect()])
        runners = {
            "spark": lambda expression: engines.in_spark(spark, expression, test, folder),
            "duckdb": lambda expression: engines.in_duckdb(expression, test),
            "postgresql": lambda expression: engines.in_postgres(connection, expression, test),
        }
        try:
            errors = [f"{largest_error(run(model.toSQL(each)), wanted):.0e}" for each, run in runners.items()]
        except InputError:
            errors = ["refused"] * len(runners)
        seconds, exported = timed(model.toONNX)
        session = engines.onnx_session(exported)
        scoring, (found,) = timed(partial(session.run, None, engines.onnx_inputs(session, test)))
        records = [engines.onnx_inputs(session, test[at : at + 1]) for at in range(100)]
        table.row(
            name,
            kind,
            f"{model.numFeatures:,}",
            *errors,
            f"{largest_error(found[:, -1], wanted):.0e}",
            f"{exported.ByteSize() / 1e6:.1f}",
            f"{seconds:.1f}",
            f"{len(test) / scoring:,.0f}",
            f"{microseconds(partial(session.run, None), records):.0f}",
        )

    with table_session() as spark, tempfile.TemporaryDirectory() as folder, engines.postgres() as connection:
        for name in available(data, *EXPORTED_TABLES):
            task = load(data, name)
            test = pa.Table.from_pandas(task.test[-MOST_CHECKED_ROWS:], preserve_index=False)
            rows = tables.in_a_folder(spark, task.train, f"{folder}/{name}")
            fewer = (
                rows if full else tables.in_a_folder(spark, task.train[-MOST_SLOW_FIT_ROWS:], f"{folder}/{name}, few")
            )
            kinds = LogisticRegression, FMClassifier, DeepForestClassifier
            linear, factors, forest = kinds if task.binary else (LinearRegression, FMRegressor, DeepForestRegressor)
            measure(name, "linear", tables.as_it_is(task, linear).fit(rows), test, task)
            if task.numbers:
                shaped = tables.as_it_is(task, linear).setCurveCols(task.numbers[:8])
                shaped.setCrosses([[task.categories[0], task.numbers[0]]] if task.categories else [])
                measure(name, "curves and a cross", shaped.fit(fewer), test, task)
            measure(name, "factors", tables.as_it_is(task, factors).fit(fewer), test, task)
            measure(name, "deep forest", tables.as_it_is(task, forest).fit(fewer), test, task)
        with clicks.in_files(range(clicks.PARTS if full else 1)) as train, clicks.in_files([clicks.TEST_PART]) as test:
            model = clicks.fit(spark.read.parquet(train))
            measure("clicks", "linear", model, pq.read_table(test)[:MOST_CHECKED_ROWS], _Clicks)
