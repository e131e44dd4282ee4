"""Fits with no Spark: raw frames, the linear member, and boosting in regions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from deepforest_spark import DeepForestRegressor
from deepforest_spark.cascade import settings as cascade_settings
from deepforest_spark.cascade.sharing import SharedGrowth
from deepforest_spark.linear.additive import Backfitting, CodedColumn
from deepforest_spark.local import ForestClassifier, ForestRegressor
from deepforest_spark.trees import flat
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.linear import LinearVoter, code_starts
from tests.forest.helpers import boosted, mixed_table, same, slow_votes
from tests.forest.test_monotone import contrary

seeds = st.integers(0, 2**32)


def ratings(count):
    """Whether a user likes an item is a sum of effects and a product of vectors."""
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(2, 150, 3))
    user, item = rng.integers(0, 150, (2, count))
    chances = expit(users[user, 0] + items[item, 0] + (users[user, 1:] * items[item, 1:]).sum(axis=1))
    table = pd.DataFrame({"user": user.astype(str), "item": item.astype(str), "idle": rng.random(count)})
    return table, rng.random(count) < chances, chances


def kinds(model):
    return set(dict(model.layers_[0]["members"]))


@pytest.fixture
def wide(monkeypatch):
    """Small tables are then cut up as large ones are."""
    monkeypatch.setattr(cascade_settings, "WIDE_PAST", 0)
    monkeypatch.setattr(cascade_settings, "REGION_ROWS", 10_000)


@pytest.fixture
def regions(monkeypatch):
    """Those that the next fit grows."""
    found, listed = set(), SharedGrowth.regions
    monkeypatch.setattr(SharedGrowth, "regions", lambda *args: found.update(listed(*args)) or listed(*args))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ForestClassifier, ForestRegressor])
def test_scikit_learns_own_checks(kind):
    # A fold holds a row with its whole weight, but only some of a row's repeats.
    expected = dict.fromkeys(
        (f"check_sample_weight_equivalence_on_{each}_data" for each in ("dense", "sparse")), "folds"
    )
    check_estimator(kind(num_trees=4, max_layers=1, n_jobs=1), expected_failed_checks=expected, on_skip=None)


def test_a_raw_frame_is_fitted_as_on_spark_and_threads_change_nothing(spark):
    table, score = contrary(3000)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) % 90, "D")
    train = spark.createDataFrame(table.assign(label=score)[:2000])
    on_spark = DeepForestRegressor(featuresCols=list(table), numTrees=8).fit(train).toLocal()
    one, three = (clone(on_spark).set_params(n_jobs=count).fit(table[:2000], score[:2000]) for count in (1, 3))
    assert np.array_equal(one.predict(table), pickle.loads(pickle.dumps(three)).predict(table))
    assert one.score(table[2000:], score[2000:]) == pytest.approx(on_spark.score(table[2000:], score[2000:]), abs=0.02)


def test_groups_are_held_out_whole_and_flagged_rows_are_not_learnt():
    rng = np.random.default_rng(0)
    customer = np.arange(3000) // 10
    x = np.c_[rng.random(300)[customer], rng.random(3000)]
    y = (rng.random(300) < 0.5)[customer]
    assert ForestClassifier(num_trees=8).fit(x, y, groups=customer).layers_[0]["score"] < 0.62
    model = ForestClassifier(num_trees=8).fit(x, y, validation=customer >= 200)
    assert model.score(x[2000:], y[2000:]) < 0.62


def test_the_linear_member_finds_pairs_of_ids_that_trees_miss():
    table, y, chances = ratings(30_000)
    models = [ForestClassifier(linear_member=flag, num_trees=8, max_layers=1) for flag in (True, False)]
    ours, trees = (
        log_loss(y[20_000:], each.fit(table[:20_000], y[:20_000]).predict_proba(table[20_000:])) for each in models
    )
    assert "linear" in kinds(models[0])
    assert ours < min(0.96 * trees, 1.08 * log_loss(y[20_000:], chances[20_000:]))
    parts = pd.DataFrame(models[0].contributions(table[:200]))
    assert parts.sum(axis=1).to_numpy() == pytest.approx(models[0].predict_proba(table[:200])[:, 1])
    assert parts["idle"].abs().mean() < 0.1 * parts["user"].abs().mean()
    shares = models[0].importance_table_.set_index("feature")["importance"]
    assert shares.get("idle", 0) < 0.1 and shares["user"] + shares["item"] > 0.9


def test_the_linear_member_goes_where_it_adds_nothing():
    x = np.random.default_rng(0).uniform(size=(3000, 3))
    assert "linear" not in kinds(ForestRegressor(num_trees=8, max_layers=1).fit(x, (x > 0.5).all(axis=1)))


def test_backfitting_shrinks_levels_as_the_true_prior_would_and_smooths_a_curve():
    rng = np.random.default_rng(0)
    levels, bins = rng.integers(0, [[500], [200]], (2, 5000)).astype(np.uint16)
    effects, curve = 0.5 * rng.normal(size=500), np.sin(np.arange(200) / 30)
    noise = rng.normal(size=5000)
    columns = [CodedColumn(levels, np.zeros(500), False, 0), CodedColumn(bins, np.zeros(256), True, 0)]
    backfitting, residuals, margins = Backfitting(columns), effects[levels] + curve[bins] + noise, np.zeros(5000)
    for _ in range(5):
        backfitting.sweep(residuals, np.ones(5000), margins)
    best = np.bincount(levels, effects[levels] + noise, 500) / (np.bincount(levels, minlength=500) + 4)
    assert np.std(columns[0].effects - best) < 0.03
    assert np.std(columns[1].effects[:200] - curve) < 0.08
    assert margins == pytest.approx(columns[0].effects[levels] + columns[1].effects[bins])


@settings(max_examples=20)
@given(seeds)
def test_a_sum_of_linear_models_votes_as_its_formula(seed):
    rng = np.random.default_rng(seed)
    _, bins, cells = mixed_table(rng, 50)
    starts, levels = code_starts(bins.layout), bins.layout.levels
    codes = np.transpose([starts[at] + cells.codes(at, levels[at]) for at in np.flatnonzero(levels >= 0)])
    models, expected = [], 0
    for _ in range(3):
        effects, vectors = 1e3 * rng.normal(size=starts[-1]), 30 * rng.normal(size=(starts[-1], 8))
        vectors[rng.random(len(vectors)) < 0.5] = 0
        used = np.flatnonzero(vectors.any(axis=1))
        models.append(LinearVoter.of(starts, 7.0, effects, used, vectors[used]))
        expected += (
            7 + effects[codes].sum(axis=1) + np.triu(vectors[codes] @ vectors[codes].swapaxes(1, 2), 1).sum((1, 2))
        )
    whole = LinearVoter.checked(LinearVoter.summed(models).arrays(), bins.layout)
    assert whole.votes(cells, 2)[:, 1] == pytest.approx(expected, abs=0.6)
    assert whole.base + whole.parts(cells).sum(axis=1) == pytest.approx(expected, abs=0.1)


@settings(max_examples=15)
@given(seeds, st.integers(0, 8))
def test_masks_find_the_leaves_that_a_walk_does(seed, depth):
    rng = np.random.default_rng(seed)
    x, bins, cells = mixed_table(rng, 3000)
    y = np.nan_to_num(x[:, 0] + x[:, 2] + x[:, 3] % 7 + x[:, 5]).astype(int) % 3
    tree = BinnedRows(cells, bins.layout, y, 3).grow(
        np.ones(3000), SplitRule(3, True, depth), seed, np.zeros(bins.layout.width)
    )
    trees = flat.Forest.concat([tree, *boosted(cells, bins.layout, y, 3).trees()[:3]])
    assert np.array_equal(trees.votes(cells, 3)[-300:], slow_votes(trees, cells.slice(2700, 3000), 3))


def test_regions_that_go_on_from_a_head_lose_little(request, regions):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70_000, 5))
    y = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) * (x[:, 3] > 0) + rng.normal(size=len(x))
    estimator = ForestRegressor(num_random_forests=0, num_extra_forests=0, num_completely_random_forests=0)
    whole = 1 - estimator.fit(x[:60_000], y[:60_000]).score(x[60_000:], y[60_000:])
    request.getfixturevalue("wide")
    cut = 1 - estimator.fit(x[:60_000], y[:60_000]).score(x[60_000:], y[60_000:])
    assert len(regions) >= 4 * 6 and cut < 1.02 * whole


def test_boosting_that_adds_nothing_to_the_linear_member_gets_no_regions(wide, regions):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 40, (30_000, 12))
    y = rng.normal(size=(12, 40))[np.arange(12), x].sum(axis=1) + rng.normal(size=len(x))
    model = ForestRegressor(categorical_cols=list("abcdefghijkl")).fit(pd.DataFrame(x, columns=list("abcdefghijkl")), y)
    # Each of the four linear models has one top. A head may seem to gain by chance.
    assert kinds(model) == {"linear"} and len({region.top for region in regions}) <= 4 + 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit is finished")
def test_a_wide_layer_on_spark_is_the_same_in_any_number_of_tasks(spark, wide, tmp_path):
    table, score = contrary(30_000)
    data = spark.createDataFrame(table.assign(label=score))
    estimator = DeepForestRegressor(featuresCols=list(table), numTrees=8, maxLayers=1, checkpointDir=str(tmp_path))
    few, many = (estimator.copy().setNumSubForests(count).fit(data) for count in (1, 4))
    assert few.summary.numBlocks == 3 and same(few, many)
