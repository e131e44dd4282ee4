"""The deep forest where households recur, beside our linear model, and on tables with columns of noise added."""

import tempfile
from dataclasses import replace
from functools import partial

import numpy as np

from deepforest_spark import DeepForestClassifier, DeepForestRegressor
from fregata_py.classification import LogisticRegression
from tests.benchmarks.datasets import available, load, with_noise
from tests.benchmarks.forest_lightgbm import loss
from tests.benchmarks.harness import Table, at_most, session, timed
from tests.benchmarks.tables import as_it_is, in_two_files


def with_new_households(task):
    """Three in ten households are taken out of the training rows, and only their later rows test."""
    households = np.unique(np.r_[task.train["household"], task.test["household"]])
    new = households[np.random.default_rng(0).random(len(households)) < 0.3]
    is_new_in_train, is_new_in_test = (rows["household"].isin(new) for rows in (task.train, task.test))
    return replace(task, train=task.train[~is_new_in_train], test=task.test[is_new_in_test])


def churn(spark, task, folder):
    header = "test rows", "groupCol", "forest's loss", "linear model's", "over it", "folds by", "fit, s"
    table, unseen = Table("Deep forest on churn", *header), with_new_households(task)
    runs = [
        ("later weeks", task, None, 1.03),
        ("later weeks of new households", unseen, None, 1.03),
        ("later weeks of new households", unseen, "household", 1.02),
    ]
    for at, (name, split, group, target) in enumerate(runs):
        train = in_two_files(spark, split.train, folder, f"churn{at}")
        linear = loss(as_it_is(split, LogisticRegression).fit(train).toLocal(), split.test, split)
        estimator = as_it_is(split, DeepForestClassifier).setParams(**{"groupCol": group} if group else {})
        seconds, model = timed(partial(estimator.fit, train))
        ours = loss(model.toLocal(), split.test, split)
        figures = f"{ours:.4f}", f"{linear:.4f}", at_most(ours / linear, target, 3)
        table.row(name, group or "", *figures, ", ".join(model.summary.foldsBy), f"{seconds:.1f}")


def noise(spark, data, names, folder):
    table = Table("Deep forest, with 11 columns of noise", "table", "loss", "with noise", "over it")
    for name in names:
        task, losses = load(data, name), []
        for at, split in enumerate([task, with_noise(task)]):
            train = in_two_files(spark, split.train, folder, f"{name}{at}")
            model = as_it_is(split, DeepForestClassifier if task.binary else DeepForestRegressor).fit(train)
            losses.append(loss(model.toLocal(), split.test, split))
        table.row(name, *(f"{each:.5g}" for each in losses), at_most(losses[1] / losses[0], 1.005, 4))


def run(data, full):
    names = available(data, "churn", "Adult", "housing", "late flights", *["claims", "flight delays"] * full)
    if not names:
        return
    with session() as spark, tempfile.TemporaryDirectory() as folder:
        if "churn" in names:
            churn(spark, load(data, "churn"), folder)
        noise(spark, data, names, folder)
