"""Later layers find only what new rows have too, and rare values and labels spoil nothing."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from deepforest_spark import DeepForestClassifier, DeepForestRegressor, RandomDecisionTreesRegressor
from deepforest_spark.blocks import survey
from tests.frames import frame

pytestmark = pytest.mark.slow


def imbalanced(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 10))
    return x, (x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=rows) > 1.5) * 1.0


def oversampled(kind):
    (x, y), rng = imbalanced(2500, 0), np.random.default_rng(0)
    rare = x[y == 1]
    more = np.tile(rare, (4, 1))
    if kind == "noise":
        more += 0.05 * rng.normal(size=more.shape)
    if kind == "new columns":
        more[:, -3:] = rng.normal(size=(len(more), 3))
    if kind == "SMOTE":
        neighbours = np.tile(np.argsort(cdist(rare, rare), axis=1), (4, 1))
        more += rng.random((len(more), 1)) * (
            rare[neighbours[np.arange(len(more)), rng.integers(1, 6, len(more))]] - more
        )
    return np.vstack([x, more]), np.r_[y, np.ones(len(more))]


def chances(model, x):
    return model.toLocal().predict_proba(x)[:, 1]


@pytest.mark.parametrize(
    ("kind", "blocks"), [("copies", 1), ("noise", 1), ("SMOTE", 1), ("new columns", 1), ("copies", 4), ("noise", 8)]
)
def test_oversampled_rows_leave_a_cascade_as_good_as_one_layer(spark, kind, blocks):
    (x, y), (test_x, test_y) = oversampled(kind), imbalanced(10_000, 1)
    deep, first = (DeepForestClassifier(numBlocks=blocks, maxLayers=most).fit(frame(spark, x, y)) for most in (20, 1))
    found = roc_auc_score(test_y, chances(deep, test_x))
    assert found > roc_auc_score(test_y, chances(first, test_x)) - 0.003
    assert blocks > 1 or np.array_equal(chances(deep, test_x), chances(first, test_x))
    theirs = RandomForestClassifier(random_state=0).fit(x, y).predict_proba(test_x)[:, 1]
    assert found > roc_auc_score(test_y, theirs) - 0.015
    if kind == "copies":  # The score is that of new rows, oversampled alike.
        right = deep.toLocal().predict(test_x) == test_y
        assert deep.summary.layers[-1].score < np.average(right, weights=1 + 4 * test_y) + 0.03


def test_identical_rows_get_their_share_of_positives(spark):
    x, y = np.ones((200, 3)), np.arange(200) % 10 < 3
    model = DeepForestClassifier().fit(frame(spark, x, y))
    assert chances(model, x[:1]) == pytest.approx(0.3, abs=0.005)
    assert [layer.loss for layer in model.summary.layers] == pytest.approx([1], abs=0.02)


def test_a_few_yes_or_no_columns_of_real_rows_do_as_well_as_a_linear_model(spark):
    x, y = load_breast_cancer(return_X_y=True)
    x = (x > np.median(x, axis=0))[:, [1, 4, 8]] * 1.0
    ours = chances(DeepForestClassifier().fit(frame(spark, x[::2], y[::2])), x[1::2])
    theirs = LogisticRegression().fit(x[::2], y[::2]).predict_proba(x[1::2])
    assert log_loss(y[1::2], ours) < 1.05 * log_loss(y[1::2], theirs)


@pytest.mark.parametrize("kind", [DeepForestClassifier, DeepForestRegressor])
def test_later_layers_find_nothing_in_noise(spark, kind):
    """Leaves are large here, and so leaving a row out moves its vote against its label."""
    rng = np.random.default_rng(0)
    x, y = np.c_[rng.integers(0, 2, (600, 3)), rng.random(600)], rng.random(600) < 0.3
    layers = kind(maxLayers=3, patience=3, linearMember=False).fit(frame(spark, x, y)).summary.layers
    assert len(layers) == 3 and min(layer.loss for layer in layers) > 0.985


@pytest.mark.parametrize("bits", [2, 8])
def test_a_table_of_few_distinct_rows_is_learnt_whole(spark, bits):
    """No row's label can be told from other rows', so those must weigh only about one row in a group."""
    x = np.random.default_rng(0).integers(0, 2, (5000, bits)) * 1.0
    y = x.sum(axis=1) % 2
    model = DeepForestClassifier().fit(frame(spark, x, y))
    assert np.abs(chances(model, x) - y).mean() < 1.2 * 2**bits / len(x) + 0.005
    assert model.summary.layers[0].score > 0.98


@pytest.mark.parametrize(("sampled", "side"), [(100_000, 1), (500, -1)])
def test_a_threshold_in_a_tail_is_found(spark, monkeypatch, sampled, side):
    """One row in a thousand is past it, so a small sample has none."""
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", sampled)
    x = side * np.random.default_rng(0).lognormal(size=(240_000, 4))
    y = side * x[:, 0] > 22
    local = DeepForestClassifier(numTrees=16).fit(frame(spark, x[:40_000], y[:40_000])).toLocal()
    found, y = local.predict(x[40_000:]) == 1, y[40_000:]
    assert min(found[y].mean(), y[found].mean()) > 0.85


@pytest.mark.parametrize("kind", [DeepForestRegressor, RandomDecisionTreesRegressor])
def test_wild_labels_spoil_only_their_neighbours(spark, kind, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(6000, 3))
    truth = 100 + 50 * np.sin(6 * x[:, 0]) * x[:, 1] + 30 * x[:, 2]

    def errors(wild):
        y = np.r_[wild, truth[len(wild) : 4000] + np.random.default_rng(1).normal(size=4000 - len(wild))]
        model = kind(numTrees=24).fit(frame(spark, x[:4000], y))
        return model, np.median(abs(model.toLocal().predict(x[4000:]) - truth[4000:]))

    # A lone label counts as the nearest other, which is an ordinary outlier on its row.
    most, least = truth[:4000].max(), truth[:4000].min()
    cases = ([1e5], [most]), ([1e15, -1e100], [most, least]), (10.0 ** np.arange(4, 9), []), ([9999] * 5, [])
    for wild, tame in cases:
        model, error = errors(wild)
        if len(wild) == 5 and kind is RandomDecisionTreesRegressor:
            # Several of a size count in full, and random trees cannot give them leaves of their own.
            mean = np.r_[wild, truth[5:4000]].mean()
            assert model.toLocal().predict(x[:4000]).mean() == pytest.approx(mean, rel=0.01)
        else:
            assert error < 1.25 * errors(tame)[1]
    model.save(str(tmp_path / "model"))
    assert np.array_equal(type(model).load(str(tmp_path / "model")).toLocal().predict(x), model.toLocal().predict(x))


def test_a_rare_outcome_of_another_size_is_still_predicted(spark):
    x = np.random.default_rng(0).uniform(size=(4000, 2))
    y = np.where(x[:, 0] > 0.99, 1e12, x[:, 1])
    local = DeepForestRegressor(numTrees=16).fit(frame(spark, x, y)).toLocal()
    assert local.predict([[0.997, 0.5]]) == pytest.approx(1e12, rel=0.1)
    assert np.median(abs(local.predict(x) - y)) < 0.01
