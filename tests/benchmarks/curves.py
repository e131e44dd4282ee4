"""Curves beside interpret's EBM and glum's splines, text beside scikit-learn's TF-IDF, intervals, and segments."""

import tempfile
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from pyspark.sql import functions as F
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from fregata_py import local
from fregata_py.classification import LogisticRegression
from fregata_py.regression import FMRegressor, GeneralizedLinearRegression, LinearRegression
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, at_least, at_most, interleaved, table_session, timed
from tests.benchmarks.tables import as_it_is, in_a_folder, loss

SMALL = "Adult", "housing", "churn", "drivers' bonus"
LARGE = "claims", "flight delays"


def has_peer(module, package):
    if find_spec(module) is None:
        print(f"\nThe peer is missing. Install it with: pip install {package}")
    return find_spec(module) is not None


def both_sides(spark, task, folder):
    return (in_a_folder(spark, rows, tempfile.mkdtemp(dir=folder) + "/rows") for rows in (task.train, task.test))


def explainable_boosting(task):
    """Its defaults, but for the interactions. Gives its seconds and its loss."""
    from interpret import glassbox

    kind = glassbox.ExplainableBoostingClassifier if task.binary else glassbox.ExplainableBoostingRegressor
    types = ["nominal" if name in task.categories else "continuous" for name in task.features]
    peer = kind(interactions=0, feature_types=types, n_jobs=-1)
    seconds, _ = timed(partial(peer.fit, task.train[task.features], task.train["label"]))
    rows, labels = task.test[task.features], task.test["label"]
    return seconds, log_loss(labels, peer.predict_proba(rows)) if task.binary else np.mean(
        (labels - peer.predict(rows)) ** 2
    ) ** 0.5


def run(data, full):
    """EBM takes many minutes on a large table, so there it runs only with --full."""
    header = "table", "plain loss", "with curves", "fit, s", "over the plain fit's", "loss over EBM's", "times as fast"
    table, has_ebm = Table("Curves on every number", *header), has_peer("interpret", "interpret-core")
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, *SMALL, *LARGE):
            task = load(data, name)
            train, test = both_sides(spark, task, folder)
            plain = as_it_is(task, LogisticRegression if task.binary else LinearRegression)
            curved = plain.copy().setCurveCols(task.numbers)
            losses = [loss(each.fit(train), test, task) for each in (plain, curved)]
            times = interleaved({"plain": partial(plain.fit, train), "curves": partial(curved.fit, train)}, 5)
            beside = "", ""
            if has_ebm and (full or name in SMALL):
                seconds, theirs = explainable_boosting(task)
                beside = at_most(losses[1] / theirs, 1.005, 4), at_least(seconds / times["curves"], 10, 0)
            ratio = at_most(times["curves"] / times["plain"], 1.5)
            table.row(name, *(f"{each:.5g}" for each in losses), f"{times['curves']:.2f}", ratio, *beside)


def searched_splines(task):
    """Cubic splines on 10 quantiles, and the best of 12 ridge penalties by 3-fold cross-validation."""
    from glum import GeneralizedLinearRegressorCV

    def knots(name):
        return np.unique(task.train[name].quantile(np.linspace(0, 1, 10)))[:, None]

    splines = [(SplineTransformer(knots=knots(name), sparse_output=True), [name]) for name in task.numbers]
    encoder = make_column_transformer(*splines, (OneHotEncoder(), task.categories), sparse_threshold=1)
    peer = GeneralizedLinearRegressorCV(family="poisson", l1_ratio=0, alphas=np.geomspace(1e-2, 1e-7, 12), cv=3)
    years = task.train["Exposure"]
    peer.fit(encoder.fit_transform(task.train).tocsc(), task.train["label"] / years, sample_weight=years)
    return peer.predict(encoder.transform(task.test).tocsc()) * task.test["Exposure"]


def pricing(data, full):
    table = Table("Claim frequency, with exposure", "model", "mean Poisson deviance", "over glum's", "fit, s")
    if not (available(data, "claim counts") and has_peer("glum", "glum")):
        return
    task = load(data, "claim counts")
    seconds, predictions = timed(partial(searched_splines, task))
    theirs = mean_poisson_deviance(task.test["label"], predictions)
    table.row("glum, with splines and a search", f"{theirs:.5f}", "", f"{seconds:.1f}")
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        train, test = (each.withColumn("offset", F.log("Exposure")) for each in both_sides(spark, task, folder))
        shared = {"featuresCols": task.features, "family": "poisson", "offsetCol": "offset", "curveCols": task.numbers}
        for name, estimator in {
            "curves": GeneralizedLinearRegression(**shared),
            "curves, rising with BonusMalus": GeneralizedLinearRegression(**shared, monotone={"BonusMalus": 1}),
            "factors": FMRegressor(**shared),
        }.items():
            scored = estimator.fit(train).transform(test).select("label", "prediction").toPandas()
            ours = mean_poisson_deviance(scored["label"], scored["prediction"])
            seconds = interleaved({name: partial(estimator.fit, train)}, 3)[name]
            table.row(name, f"{ours:.5f}", at_most(ours / theirs, 1, 4), f"{seconds:.1f}")


def text(data, full):
    header = "reviews", "rows", "features", "log-loss", "over TF-IDF's", "accuracy", "TF-IDF's", "fit, s", "TF-IDF's, s"
    table = Table("Text, beside TF-IDF of words and pairs with the best of 8 penalties", *header)
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, "short reviews", "long reviews"):
            task = load(data, name)
            train, test = both_sides(spark, task, folder)
            estimator = LogisticRegression(textCols=["text"])
            model = estimator.fit(train)
            ours, seconds = model.evaluate(test), timed(partial(estimator.fit, train))[0]
            search = LogisticRegressionCV(Cs=np.geomspace(1, 3000, 8), cv=3, scoring="neg_log_loss", max_iter=1000)
            peer = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2), search)
            peer_seconds, _ = timed(partial(peer.fit, task.train["text"], task.train["label"]))
            chances = peer.predict_proba(task.test["text"])[:, 1]
            table.row(
                name,
                f"{len(task.train):,}",
                f"{model.numFeatures:,}",
                f"{ours.logLoss:.4f}",
                at_most(ours.logLoss / log_loss(task.test["label"], chances), 1, 3),
                f"{ours.accuracy:.4f}",
                f"{np.mean((chances > 0.5) == task.test['label']):.4f}",
                f"{seconds:.1f}",
                f"{peer_seconds:.1f}",
            )


def intervals(data, full):
    table = Table("90% intervals", "table", "model", "test rows covered, %", "mean width", "fit over that without")
    models = {
        "least squares": LinearRegression,
        "Poisson": partial(GeneralizedLinearRegression, family="poisson"),
        "negative binomial": partial(GeneralizedLinearRegression, family="negativebinomial"),
        "factors": FMRegressor,
    }
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, "demand", "housing", "flight delays"):
            task = load(data, name)
            train, test = both_sides(spark, task, folder)
            for kind in models if name == "demand" else ["least squares", "factors"]:
                plain = as_it_is(task, models[kind])
                estimator = plain.copy().setPredictionIntervalCol("range")
                found = estimator.fit(train).transform(test).select("label", "range.*").toPandas()
                share = 100 * found["label"].between(found["lower"], found["upper"]).mean()
                times = interleaved({"without": partial(plain.fit, train), "with": partial(estimator.fit, train)}, 3)
                covered = f"{share:.1f} ({'meets' if 88 <= share <= 93 else 'MISSES'} 88 to 93)"
                width = (found["upper"] - found["lower"]).mean()
                table.row(name, kind, covered, f"{width:.4g}", f"{times['with'] / times['without']:.1f}")


def one_segment(rows):
    model = local.LinearRegression(features_cols=["hour", "origin", "distance"], curve_cols=["hour"])
    return pd.DataFrame({"error": [np.std(model.fit(rows, rows["label"]).predict(rows) - rows["label"])]})


def segments(data, full):
    table = Table("A model for each segment, by applyInPandas", "models", "rows", "s", "ms a model on a core")
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, "flight delays"):
            train, _ = both_sides(spark, task := load(data, name), folder)
            fits = train.repartition(2, "dest", "carrier", "month").groupBy("dest", "carrier", "month")
            seconds, found = timed(fits.applyInPandas(one_segment, "error double").collect)
            table.row(f"{len(found):,}", f"{len(task.train):,}", f"{seconds:.0f}", f"{2000 * seconds / len(found):.0f}")
