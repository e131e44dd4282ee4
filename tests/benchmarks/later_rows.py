"""Quality on the rows that come next: later dates, tables with idle columns, and a model that goes on day by day."""

import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from fregata_py.classification import LogisticRegression
from fregata_py.regression import GeneralizedLinearRegression, LinearRegression
from tests.benchmarks.datasets import TABLES, available, load, with_noise
from tests.benchmarks.forest_lightgbm import loss
from tests.benchmarks.harness import Table, at_most, session, timed
from tests.benchmarks.sources import paths
from tests.benchmarks.tables import as_it_is, in_two_files

WITH_NOISE = [*TABLES, "Adult", "housing", "air time", "drivers' bonus", "churn", "demand", "discounts"]


def later_flights(spark, data, folder):
    """The README's model, beside one that has the hour and the weekday in place of the timestamp."""
    flights = pd.read_parquet(*paths(data, "flights")).dropna(subset=["arr_delay"])
    departs = pd.to_datetime(flights["time_hour"], utc=True).dt.as_unit("us")
    rows = flights[["carrier", "distance", "month"]].assign(
        route=flights["origin"] + flights["dest"],
        departs=departs,
        hour=departs.dt.hour.astype(str),
        weekday=departs.dt.weekday.astype(str),
        label=(flights["arr_delay"] > 15) * 1.0,
    )
    header = "trained to month", "log-loss", "over a constant's", "over that of the hour and weekday"
    header += ("the deep forest, over a constant",)
    table, others = Table("Late flights of the next three months", *header), ["carrier", "route", "distance"]
    for last in range(3, 10):
        train, test = rows[rows["month"] <= last], rows[rows["month"].between(last + 1, last + 3)]
        frame = in_two_files(spark, train, folder, f"flights{last}")
        models = (
            LogisticRegression(featuresCols=others + own).fit(frame) for own in (["departs"], ["hour", "weekday"])
        )
        ours, plain = (log_loss(test["label"], model.toLocal().predict_proba(test)) for model in models)
        constant = log_loss(test["label"], np.full(len(test), train["label"].mean()))
        forest = DeepForestClassifier(featuresCols=[*others, "departs"]).fit(frame).toLocal()
        trees = at_most(log_loss(test["label"], forest.predict_proba(test)) / constant, 1, 3)
        table.row(last, f"{ours:.4f}", at_most(ours / constant, 1, 3), at_most(ours / plain, 1.03, 3), trees)


def later_demand(spark, data, folder):
    task = load(data, "demand")
    frame, december = (
        in_two_files(spark, task.train, folder, "demand"),
        task.test["date"].map(lambda day: day.month == 12),
    )
    table = Table(
        "Store demand, trained to early November", "model", "December's total, off by %", "RMSE", "without the date"
    )
    kinds = {
        "least squares": LinearRegression,
        "Poisson": lambda **params: GeneralizedLinearRegression(family="poisson", **params),
        "deep forest": DeepForestRegressor,
    }
    for name, kind in kinds.items():
        dated, plain = (
            as_it_is(each, kind).fit(frame).toLocal() for each in (task, replace(task, dates=(), keys=("date",)))
        )
        off = 100 * (dated.predict(task.test[december]).sum() / task.test["label"][december].sum() - 1)
        table.row(name, at_most(abs(off), 10, 1), *(f"{loss(each, task.test, task):.3f}" for each in (dated, plain)))


def idle_columns(spark, data, folder):
    table = Table(
        "Linear models, with 11 columns of noise", "table", "test loss", "steps", "with noise, over it", "steps"
    )
    for at, name in enumerate(available(data, *WITH_NOISE)):
        plain, found = load(data, name), []
        for task in plain, with_noise(plain):
            frame = in_two_files(spark, task.train, folder, f"table{at}-{len(found)}")
            model = as_it_is(task, LogisticRegression if task.binary else LinearRegression).fit(frame)
            found.append((loss(model.toLocal(), task.test, task), model.summary.passes))
        (usual, steps), (noisy, more_steps) = found
        table.row(name, f"{usual:.5g}", steps, at_most(noisy / usual, 1.005, 4), more_steps)


def day_by_day(spark, data, folder, full):
    """Each model scores the next day. A refit is on all the rows so far; the quick run takes one in four."""
    task = load(data, "discounts")
    history, days = in_two_files(spark, task.train, folder, "history"), dict(list(task.test.groupby("day")))
    estimator, losses, seconds = as_it_is(task, LogisticRegression), [], []
    model = first = estimator.fit(history)
    for day in sorted(days)[:-1]:
        today = in_two_files(spark, days[day], folder, f"day{day}")
        history, tomorrow = history.union(today), days[day + 1]
        going_on, model = timed(lambda: estimator.copy().setInitialModel(model).fit(today))  # noqa: B023
        if full or day % 4 == 2:
            refitting, refit = timed(lambda: estimator.fit(history))  # noqa: B023
            models = model, refit, first
            losses.append([log_loss(tomorrow["label"], each.toLocal().predict_proba(tomorrow)) for each in models])
            seconds.append((going_on, refitting))
    (ours, theirs, stale), times = np.mean(losses, axis=0), np.median(seconds, axis=0)
    header = "days", "going on", "a full refit", "over it", "never updated", "a day's fit, s", "a refit, s"
    cells = f"{ours:.4f}", f"{theirs:.4f}", at_most(ours / theirs, 1, 3), f"{stale:.4f}"
    Table("Discounts: the next day's log-loss", *header).row(len(losses), *cells, *(f"{each:.1f}" for each in times))


def run(data, full):
    with session() as spark, tempfile.TemporaryDirectory() as folder:
        if available(data, "late flights"):
            later_flights(spark, data, folder)
        if available(data, "demand", "discounts"):
            later_demand(spark, data, folder)
            day_by_day(spark, data, folder, full)
        idle_columns(spark, data, folder)
