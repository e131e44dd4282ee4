"""Weights that count rows, very heavy rows, and large labels."""

import numpy as np
import pytest
from scipy.special import expit

from deepforest_spark import (
    DeepForestClassifier,
    DeepForestRegressor,
    RandomDecisionTreesClassifier,
    RandomDecisionTreesRegressor,
)
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.weights import Counts, WeightSketch
from fregata_py.core.rows import Examples
from tests.frames import frame
from tests.solver.helpers import rows

REGRESSORS = [DeepForestRegressor, RandomDecisionTreesRegressor]
FORESTS = [DeepForestClassifier, RandomDecisionTreesClassifier, *REGRESSORS]


def predicted(model, x):
    local = model.toLocal()
    return local.predict_proba(x)[:, 1] if hasattr(local, "predict_proba") else local.predict(x)


def rmse(a, b):
    return np.mean((a - b) ** 2) ** 0.5


def capped(x, weights, parts=1):
    examples = Examples(rows(x), np.zeros(len(x)), weights)
    sketches = [WeightSketch.of(examples.take(at), 1.0) for at in np.array_split(np.arange(len(x)), parts)]
    return WeightSketch.merged(sketches).cap().applied(examples).weights


def test_only_rows_that_outweigh_the_rest_are_scaled_and_their_copies_with_them():
    rng = np.random.default_rng(0)
    x, balanced = rng.normal(size=(10_000, 2)), np.where(np.arange(10_000) < 20, 500.0, 1)
    for weights in balanced, rng.lognormal(size=10_000):
        assert np.array_equal(capped(x, weights), weights)
    x[1], weights = x[0], np.r_[1e12, 1e10, 1e6, np.ones(9997)]
    found = capped(x, weights)
    assert found[:4] / found[-1] == pytest.approx([10, 0.1, 10, 1])
    assert np.array_equal(found, capped(x, weights, parts=7))


def test_weights_are_counts_only_where_rows_look_grouped():
    rng = np.random.default_rng(0)
    grid = np.indices((10, 10, 2)).reshape(3, -1).T * 1.0

    def counts(x, y, weights=None, is_whole=True):
        sample = Examples(rows(x), y, rng.integers(1, 50, len(x)) * 1.0 if weights is None else weights)
        return Counts.of(sample, Bins.of(sample.rows, 2), 1.0, len(x), is_whole)

    assert counts(grid[:, :2], grid[:, 2]) and counts(grid[::2, :2], rng.normal(size=100))
    assert not counts(rng.normal(size=(200, 2)), grid[:, 2])
    assert not counts(grid[:, :2], rng.normal(size=200))

    twice, stray = np.tile(grid, (2, 1)), np.r_[grid[::2], grid[1::10], grid[:1]]
    assert counts(twice[:, :2], twice[:, 2]) and counts(stray[:, :2], stray[:, 2])
    assert counts(np.r_[grid[::2, :2], grid[:1, :2]], np.r_[np.arange(100.0), 0])
    assert not counts(twice[:, :2], twice[:, 2], is_whole=False)
    assert not counts(twice[:, :2], twice[:, 2], weights=1 + 9 * twice[:, 2])
    assert not counts(rng.integers(0, 50, (1000, 2)) * 1.0, rng.integers(0, 2, 1000) * 1.0)

    x, y = rng.integers(0, 10, (2000, 2)) * 1.0, rng.integers(0, 2, 2000) * 1.0
    assert not counts(x, y) and not counts(x, y, weights=1 + x[:, 0])
    skewed = np.c_[rng.geometric(0.3, (20_000, 2)), rng.integers(0, [2, 30], (20_000, 2))]
    by_day, sizes = np.unique(skewed * 1.0, axis=0, return_counts=True)
    assert counts(by_day[:, :2], by_day[:, 2], weights=sizes * 1.0)


@pytest.mark.slow
@pytest.mark.parametrize("days", [1, 2], ids=["one duplicate", "grouped by day too"])
def test_counted_rows_may_repeat(spark, days):
    rng = np.random.default_rng(0)
    x = rng.integers(0, [10, 5], (50_000, 2))
    truth = expit(rng.normal(size=(10, 5)))[x[:, 0], x[:, 1]]
    table = np.c_[x, rng.random(len(x)) < truth, rng.integers(0, days, len(x))]
    distinct, counts = np.unique(table, axis=0, return_counts=True)
    at = np.r_[0, : len(counts)]
    data = frame(spark, distinct[at, :2] * 1.0, distinct[at, 2], w=counts[at])
    model = DeepForestClassifier(numTrees=16, maxLayers=1, weightCol="w").fit(data)
    assert rmse(predicted(model, x), truth) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORESTS)
def test_grouped_counts_give_the_model_of_the_rows(spark, kind):
    rng = np.random.default_rng(0)
    x = rng.integers(0, [10, 5], (20_000, 2))
    truth = expit(rng.normal(size=(10, 5)))[x[:, 0], x[:, 1]]
    y = rng.random(len(x)) < truth
    distinct, counts = np.unique(np.c_[x, y], axis=0, return_counts=True)
    whole = kind(numTrees=16).fit(frame(spark, x * 1.0, y))
    grouped = kind(numTrees=16, weightCol="w").fit(frame(spark, distinct[:, :2] * 1.0, distinct[:, 2], w=counts))
    assert rmse(predicted(grouped, x), truth) < 1.15 * rmse(predicted(whole, x), truth)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORESTS)
def test_a_very_heavy_row_does_not_spoil_the_others(spark, kind):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(6000, 4)), rng.uniform(0.5, 2, 3000)
    truth = expit(2 * x[:, 0] + x[:, 1])
    y = np.r_[truth[0] < 0.5, rng.random(2999) < truth[1:3000]]

    def error(first):
        model = kind(numTrees=24, weightCol="w").fit(frame(spark, x[:3000], y, w=np.r_[first, weights[1:]]))
        return rmse(predicted(model, x[3000:]), truth[3000:])

    assert error(1e12) < 1.15 * error(1.0)


@pytest.mark.slow
@pytest.mark.parametrize("is_coarse", [False, True], ids=["distinct rows", "rows that share leaves"])
@pytest.mark.parametrize("kind", REGRESSORS)
def test_large_labels_keep_the_mean_and_a_lone_one_changes_little(spark, kind, is_coarse):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 3))
    y = rng.uniform(0, 2, len(x)) + 5e4 * (rng.random(len(x)) < expit(1.5 * x[:, 0] - 5.5))
    x = np.round(x) if is_coarse else x
    model = kind(numTrees=16).fit(frame(spark, x, np.r_[1e20, y[1:]]))
    assert predicted(model, x).mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("kind", REGRESSORS)
def test_one_wild_label_leaves_every_other_prediction_alone(spark, kind):
    x = np.random.default_rng(0).uniform(size=(2000, 2))
    y = x.sum(axis=1)
    model = kind(numTrees=16).fit(frame(spark, x, np.r_[1e9, y[1:]]))
    assert rmse(predicted(model, x[1:]), y[1:]) < 0.03
