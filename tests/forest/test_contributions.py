"""Contributions sum to the prediction, and go to the columns that made it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from deepforest_spark import (
    DeepForestClassifier,
    DeepForestRegressor,
    RandomDecisionTreesClassifier,
    RandomDecisionTreesRegressor,
)
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.contributions import Naming, explained
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.stack import LayerStack, Members
from deepforest_spark.trees.targets import Targets
from tests.frames import column, frame
from tests.solver.helpers import rows
from tests.synthetic import checkerboard

BASE = "(baseline)"


def test_one_trees_parts_are_the_steps_along_scikit_learns_paths():
    x = np.random.default_rng(0).normal(size=(500, 3))
    y, bins = np.rint(1e6 * (x[:, 0] * x[:, 1] + x[:, 2] + 20)), Bins.of(rows(x), 3)
    cells = bins.apply(rows(x))
    tree = BinnedRows(cells, bins.layout, y, 1).grow(np.ones(500), SplitRule(999, True, 3), 0, np.zeros(3))
    stack, theirs = LayerStack(bins, Targets(1), [Members([tree], [0])]), DecisionTreeRegressor(max_depth=3)
    paths, expected = theirs.fit(cells.dense, y).decision_path(cells.dense).tolil().rows, np.zeros((500, 3))
    for row, path in enumerate(paths):
        np.add.at(expected[row], theirs.tree_.feature[path[:-1]], np.diff(theirs.tree_.value[path].ravel()))
    found = pd.DataFrame(map(dict, explained(stack, Naming.of(stack, None, "abc", ""), rows(x)).to_pylist()))
    assert found[list("abc")].to_numpy() == pytest.approx(expected, abs=0.03 * y.std())
    assert found[BASE].to_numpy() == pytest.approx(y.mean(), abs=0.02 * y.std())


def test_a_tables_parts_are_by_column_on_spark_and_off_it(spark):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=2000), "town": rng.choice(list("xyz"), 2000), "idle": rng.random(2000)})
    effects = pd.DataFrame({"a": 2 * table.a, "town": 3.0 * (table.town == "x"), "idle": 0.0})
    data = spark.createDataFrame(table.assign(id=table.index, label=effects.sum(axis=1) + 0.1 * rng.normal(size=2000)))
    model = DeepForestRegressor(featuresCols=list(table), numTrees=8, contributionsCol="parts").fit(data)
    scored = model.transform(data)
    parts = pd.DataFrame(column(scored, "parts").tolist())
    assert parts.sum(axis=1).to_numpy() == pytest.approx(column(scored, "prediction"), abs=1e-9)
    assert (parts[list(table)] - (effects - effects.mean())).abs().mean().max() < 0.2
    local = pd.DataFrame(pickle.loads(pickle.dumps(model.toLocal())).contributions(table))
    pd.testing.assert_frame_equal(local, parts, check_like=True)
    assert model.toLocal().contributions(table[:0]) == []


@pytest.mark.slow
@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize("weighed", [True, False])
def test_parts_pass_through_the_layers(spark, classes, weighed):
    x, y = checkerboard(3000)
    y = np.where(x[:, 0] > np.quantile(x[:, 0], 0.8), 2, y) if classes == 3 else y
    kind = DeepForestRegressor if classes == 1 else DeepForestClassifier
    model = kind(
        numTrees=16, maxLayers=3, numBoosters=int(not weighed), selectMembers=weighed, maxDepth=8, linearMember=False
    ).fit(frame(spark, x, y))
    local = model.toLocal()
    parts = np.array([list(each.values()) for each in local.contributions(x[:300])])
    expected = local.predict(x[:300]) if classes == 1 else local.predict_proba(x[:300])
    assert model.numLayers > 1
    assert parts.sum(axis=1) == pytest.approx(expected[:, 1] if classes == 2 else expected, abs=1e-12)
    assert np.ptp(parts[:, -1], axis=0).max() == 0
    sizes = np.abs(parts[:, :-1]).reshape(300, 6, -1).mean(axis=(0, 2))
    assert sizes[:2].min() > 2 * sizes[2:].max()


@pytest.mark.slow
def test_effects_that_cancel_in_a_row_are_still_shown_through_layers(spark):
    x = np.random.default_rng(0).normal(size=(4000, 8))
    model = DeepForestRegressor(numTrees=64, maxLayers=3, numBoosters=0, selectMembers=False)
    model = model.fit(frame(spark, x, x[:, :4].sum(axis=1)))
    (parts,) = model.toLocal().contributions([[1, -1, 1, -1, 0, 0, 0, 0]])
    assert model.numLayers > 1 and list(parts.values())[:8] == pytest.approx([1, -1, 1, -1, 0, 0, 0, 0], abs=0.4)


@pytest.mark.slow
def test_a_wild_label_is_credited_to_what_predicts_it(spark):
    x = np.random.default_rng(0).uniform(size=(4000, 2))
    local = DeepForestRegressor(numTrees=16).fit(frame(spark, x, np.where(x[:, 0] > 0.99, 1e12, x[:, 1]))).toLocal()
    (parts,) = local.contributions([[0.997, 0.5]])
    assert sum(parts.values()) == pytest.approx(local.predict([[0.997, 0.5]])[0], rel=1e-12)
    assert parts["features[0]"] == pytest.approx(1e12, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [DeepForestClassifier(numTrees=8), RandomDecisionTreesClassifier(maxDepth=60)])
def test_a_sparse_row_names_only_what_it_stores(spark, estimator):
    rng = np.random.default_rng(0)
    x = sparse.csr_matrix(rng.random((1500, 400)) < np.where(np.arange(400) == 7, 0.05, 0.004)) * 1.0
    data = frame(spark, x, x[:, 7].toarray().ravel())
    scored = estimator.fit(data).setContributionsCol("parts").transform(data)
    for row, parts, chances in zip(x, column(scored, "parts"), column(scored), strict=True):
        assert set(parts) == {BASE, "(absent features)", *(f"features[{at}]" for at in row.indices)}
        assert sum(parts.values()) == pytest.approx(chances[1], abs=1e-12)
        assert 7 not in row.indices or max(parts, key=parts.get) == "features[7]"


@pytest.mark.slow
def test_the_baseline_is_the_mean_prediction_and_the_plot_shows_held_out_rows(spark):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3))
    data = frame(spark, x, 3 * x[:, 0] + rng.logistic(size=4000) > 4.5)
    model = DeepForestClassifier(numTrees=16).fit(data)
    local = model.toLocal()
    assert local.contributions(x[:1])[0]["(baseline)"] == pytest.approx(local.predict_proba(x)[:, 1].mean(), rel=0.05)
    assert model.summary.plot().get_suptitle().endswith("on 4,000 held-out rows")
    assert model.evaluate(data).plot().get_suptitle().endswith("on 4,000 rows")
    assert "held-out rows" in DeepForestRegressor(numTrees=8, maxLayers=1).fit(data).summary.plot().get_suptitle()
    assert RandomDecisionTreesRegressor().fit(data).summary.plot().get_suptitle().endswith("4,000 training rows")
