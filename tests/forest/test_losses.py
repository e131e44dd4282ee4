"""A regressor's other losses, offsets and intervals, against scikit-learn and the truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import cross_val_predict

from deepforest_spark import DeepForestRegressionModel, DeepForestRegressor
from deepforest_spark.local import ForestRegressor
from deepforest_spark.trees.losses import Loss, leaf_quantiles
from fregata_py.core.rows import Examples
from tests.frames import column, frame

seeds = st.integers(0, 2**32)
LOSSES = {
    "poisson": ({}, lambda y, guess: mean_tweedie_deviance(y, guess, power=1)),
    "gamma": ({}, lambda y, guess: mean_tweedie_deviance(y, guess, power=2)),
    "tweedie": ({"variance_power": 1.3}, lambda y, guess: mean_tweedie_deviance(y, guess, power=1.3)),
    "absolute": ({}, mean_pinball_loss),
    "quantile": ({"quantile": 0.9}, lambda y, guess: mean_pinball_loss(y, guess, alpha=0.9)),
}


def policies(count, seed=0):
    """Claims at a known rate, over exposures that depend on the age."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.uniform(18, 80, count), "town": rng.choice(list("abcdef"), count)})
    table["offset"] = np.log(rng.uniform(0.01, 1, count) * table["age"] / 40)
    rates = np.exp(1.5 * (table["age"] < 30) + 0.7 * (table["town"] == "a") - 0.5)
    table["label"] = 1.0 * rng.poisson(rates * np.exp(table["offset"]))
    return table, rates.to_numpy()


@given(seeds, st.floats(0.01, 0.99))
def test_a_leafs_quantile_has_the_least_pinball_loss(seed, quantile):
    rng = np.random.default_rng(seed)
    values, weights, leaves = rng.integers(0, 9, 40) * 1.0, rng.uniform(0.1, 2, 40), np.arange(40) % 3
    for leaf, found in enumerate(leaf_quantiles(values, weights, leaves, 3, quantile)):
        own = leaves == leaf
        losses = [weights[own] @ Loss(quantile=quantile).of(values[own], each) for each in (found, *range(9))]
        assert losses[0] <= min(losses) + 1e-12


@given(seeds, st.sampled_from([Loss(), Loss(1.0), Loss(1.4), Loss(2.0), Loss(quantile=0.2)]))
def test_rows_without_their_offsets_have_the_same_loss(seed, loss):
    labels, offsets, weights, guesses = np.random.default_rng(seed).lognormal(size=(4, 20))
    plain = loss.without_offsets(Examples(None, np.c_[labels, offsets], weights))
    expected = weights * loss.of(labels, loss.with_offsets(guesses, offsets))
    assert plain.weights * loss.of(plain.targets, guesses) == pytest.approx(expected)
    assert loss.given_weights(plain.weights, offsets) == pytest.approx(weights)


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_does_as_well_as_scikit_learns_on_real_rows(name):
    x, y = load_diabetes(return_X_y=True)
    params, measure = LOSSES[name]
    twin = {"tweedie": "poisson", "absolute": "absolute_error"}.get(name, name)
    model = ForestRegressor(loss=name, num_trees=8, **params)
    peer = HistGradientBoostingRegressor(loss=twin, quantile=0.9, max_iter=30)
    ours, theirs = (measure(y, cross_val_predict(each, x, y, cv=3)) for each in (model, peer))
    assert ours < 1.03 * theirs
    assert model.fit(x, y).layers_[0]["score"] == pytest.approx(ours, rel=0.2)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))


@pytest.mark.parametrize("members", [{}, {"num_boosters": 0}, {"select_members": False, "max_layers": 2}])
def test_a_quantile_follows_the_spread_and_ignores_wild_labels(members):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(12_000, 2))
    y = x[:, 0] + (0.1 + x[:, 1]) * rng.normal(size=len(x))
    y[:3] = 1e18
    model = ForestRegressor(loss="quantile", quantile=0.9, num_trees=8, **members).fit(x[:6000], y[:6000])
    are_covered = y[6000:] <= model.predict(x[6000:])
    assert [are_covered[side].mean() for side in (x[6000:, 1] < 0.5, x[6000:, 1] > 0.5)] == pytest.approx(
        [0.9] * 2, abs=0.035
    )


@pytest.mark.parametrize("members", [{}, {"num_boosters": 0, "linear_member": False}, {"num_blocks": 3}])
def test_rates_are_found_under_exposures(members):
    table, rates = policies(12_000)
    model = ForestRegressor(loss="poisson", features_cols=["age", "town"], num_trees=16, **members)
    model.fit(table, table["label"], offset=table["offset"])
    assert np.abs(model.predict(table, offset=np.zeros(len(table))) / rates - 1).mean() < (
        0.15 if "num_boosters" in members else 0.1
    )  # Forests are noisier.
    assert model.predict(table, offset=table["offset"]).sum() == pytest.approx(table["label"].sum(), rel=0.02)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(table)


def test_labels_of_many_sizes_keep_their_precision_under_the_log_link():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 4, (2000, 1))
    means = 1e-6 * 1e4 ** x[:, 0]
    found = ForestRegressor(loss="gamma", num_trees=8).fit(x, means * rng.gamma(10, 0.1, 2000)).predict(x)
    assert found == pytest.approx(means, rel=0.1)


def test_counts_that_are_all_zero_predict_next_to_nothing():
    assert (
        0 < ForestRegressor(loss="poisson", num_trees=4).fit(np.eye(80), np.zeros(80)).predict(np.eye(80)).max() < 1e-9
    )


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"loss": "huber"}, "must be one of"),
        ({"loss": "quantile"}, "Set quantile"),
        ({"quantile": 0.9}, "Set quantile"),
        ({"loss": "quantile", "quantile": 90}, "between 0 and 1"),
        ({"loss": "poisson", "variance_power": 1.5}, "set loss to 'tweedie'"),
        ({"loss": "tweedie", "variance_power": 0.5}, "from 1 to 2"),
        ({"loss": "gamma"}, "needs labels over 0"),
        ({"num_folds": 1}, "num_folds is 1"),
    ],
)
def test_a_loss_that_cannot_be_meant_is_refused(params, words):
    with pytest.raises(ValueError, match=words):
        ForestRegressor(**params).fit(np.eye(9), np.arange(9))


def test_an_exposure_that_is_given_in_place_of_its_logarithm_is_noticed():
    with pytest.raises(ValueError, match="logarithm of the exposure"):
        ForestRegressor(loss="poisson").fit(np.eye(9), np.arange(9), offset=np.full(9, 365))


@pytest.mark.parametrize("loss", ["poisson", pytest.param("squaredError", marks=pytest.mark.slow)])
def test_offsets_intervals_and_parts_on_spark(spark, tmp_path, loss):
    train, test = (policies(5000, seed)[0].assign(id=np.arange(5000)) for seed in range(2))
    params = {"loss": loss, "offsetCol": "offset", "predictionIntervalCol": "range", "contributionsCol": "parts"}
    fitted = DeepForestRegressor(featuresCols=["age", "town"], numTrees=8, **params).fit(spark.createDataFrame(train))
    fitted.save(str(tmp_path / "model"))
    model = DeepForestRegressionModel.load(str(tmp_path / "model"))
    scored = model.transform(spark.createDataFrame(test)).toPandas().sort_values("id")
    local = pickle.loads(pickle.dumps(model.toLocal()))
    assert scored["prediction"].to_numpy() == pytest.approx(local.predict(test))
    assert model.predict(test.iloc[0].to_dict()) == pytest.approx(local.predict(test)[0])
    assert scored["prediction"].mean() == pytest.approx(test["label"].mean(), rel=0.05)

    lower, upper = local.predict_interval(test).T
    assert [each["upper"] for each in scored["range"]] == upper.tolist() and (upper % 1 == 0).all()
    assert 0.88 < ((lower <= test["label"]) & (test["label"] <= upper)).mean() < 0.96
    parts = pd.DataFrame(column(model.transform(spark.createDataFrame(test[:99])), "parts").tolist())
    assert set(parts) == {"age", "town", "offset", "(baseline)"}
    assert parts.sum(axis=1).to_numpy() == pytest.approx(local.predict(test[:99]))
    pd.testing.assert_frame_equal(pd.DataFrame(local.contributions(test[:99])), parts, check_like=True)


def coverage(model, x, y):
    lower, upper = model.predict_interval(x).T
    return ((lower <= y) & (y <= upper)).mean()


@pytest.mark.slow
def test_intervals_cover_the_rows_whose_predictions_wild_labels_raise(spark):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6500, 5))
    y = np.r_[[1e5] * 6, x[6:, 0] + rng.normal(size=6494)]
    model = DeepForestRegressor(predictionIntervalCol="range").fit(frame(spark, x[:1500], y[:1500]))
    assert 0.88 < coverage(model.toLocal(), x[1500:], y[1500:]) < 0.94
    scored = model.transform(frame(spark, x[1500:1700], y[1500:1700]))
    assert column(scored, "range.upper") == pytest.approx(model.toLocal().predict_interval(x[1500:1700])[:, 1])
    assert column(scored, "range.lower") == pytest.approx(model.toLocal().predict_interval(x[1500:1700])[:, 0])


def test_intervals_cover_where_the_folds_differ_more_than_the_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(15_000, 5))
    y = np.r_[[999_999] * 5, x[5:, 0] + rng.normal(size=14_995)]
    model = ForestRegressor(interval_level=0.9, exact_contributions=True).fit(x[:10_000], y[:10_000])
    assert coverage(model, x[10_000:], y[10_000:]) > 0.88


def test_intervals_around_a_median_cover_amounts_that_are_mostly_zero():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(23_000, 4))
    y = (rng.logistic(size=len(x)) < 1.8 * x[:, 0] + 1.5 * (x[:, 1] > 0) * x[:, 2] - 1.5) * rng.gamma(5, 20, len(x))
    model = ForestRegressor(loss="absolute", interval_level=0.9).fit(x[:3000], y[:3000])
    assert 0.88 < coverage(model, x[3000:], y[3000:]) < 0.94


def test_one_offset_stands_for_every_row():
    x = np.random.default_rng(0).normal(size=(200, 2))
    model = ForestRegressor(loss="poisson", num_trees=4).fit(x, np.exp(x[:, 0]), offset=x[:, 1] / 10)
    assert model.predict(x, offset=1.0) == pytest.approx(np.e * model.predict(x, offset=np.zeros(200)))
