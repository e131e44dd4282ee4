"""An earlier model is the prior of a new fit, and is forgotten as fast as the rows say."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fregata_py.classification import LogisticRegression, SoftmaxRegression
from fregata_py.regression import GeneralizedLinearRegression, LinearRegression
from tests.contract.test_input import refused
from tests.frames import estimates, frame

ITEMS = 300
COLUMNS = {"featuresCols": ["item", "x"]}


def day(spark, rng, effects, count):
    item, x = rng.integers(0, len(effects), count), rng.normal(50, 2, count)
    label = 1.0 * (rng.random(count) < expit(effects[item] + (x - 50) / 2))
    return spark.createDataFrame(pd.DataFrame({"item": item.astype(str), "x": x, "label": label}))


def error(model, effects):
    rows = pd.DataFrame({"item": np.arange(len(effects)).astype(str), "x": 50.0})
    return np.mean((model.toLocal().decision_function(rows) - effects) ** 2) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("drift", [0, 0.5])
def test_day_after_day_it_is_as_good_as_a_full_refit_and_better_than_the_day_alone(spark, drift):
    rng, estimator = np.random.default_rng(0), LogisticRegression(**COLUMNS)
    effects = rng.normal(size=ITEMS)
    model = estimator.fit(history := day(spark, rng, effects, 3000))
    for _ in range(5):
        effects = effects + drift * rng.normal(size=ITEMS)
        history = history.union(today := day(spark, rng, effects, 3000))
        model = estimator.copy().setInitialModel(pickle.loads(pickle.dumps(model))).fit(today)
    assert error(model, effects) < min(
        1.05 * error(estimator.fit(history), effects), error(estimator.fit(today), effects)
    )
    assert model.summary.converged and (model.summary.forgetting["item"] > 0.02) == (drift > 0)


def test_forgetting_can_be_set(spark):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=20)
    old, rows = LogisticRegression(**COLUMNS).fit(day(spark, rng, effects, 8000)), day(spark, rng, -effects, 2000)
    never, chosen, wholly = (
        LogisticRegression(**COLUMNS, initialModel=old, forgetting=rate).fit(rows) for rate in (0, None, 100)
    )
    assert error(never, 0.6 * effects) < 0.3 and max(error(chosen, -effects), error(wholly, -effects)) < 0.35
    assert wholly.summary.forgetting["item"] == pytest.approx(100)
    refused(lambda: LogisticRegression(**COLUMNS, forgetting=0.1).fit(rows), "no initialModel")


KINDS = {
    "squares": (LinearRegression(), lambda rng, margins: 1e4 * rng.normal(margins)),
    "huber": (LinearRegression(loss="huber"), lambda rng, margins: rng.normal(margins)),
    "poisson": (GeneralizedLinearRegression(family="poisson"), lambda rng, margins: rng.poisson(np.exp(margins))),
    "softmax": (SoftmaxRegression(), lambda rng, margins: np.digitize(rng.logistic(margins), [-1, 1])),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_two_halves_of_steady_rows_give_about_the_fit_of_all(spark, kind):
    (estimator, label), rng = KINDS[kind], np.random.default_rng(0)
    x = rng.normal(size=(4000, 6))
    x, y = x * 10.0 ** np.arange(-2, 4) + [0, 0, 30, 0, 0, 1e6], label(rng, x @ np.linspace(-0.4, 0.4, 6))
    first, second, whole = (estimator.fit(frame(spark, x[at], y[at])) for at in (np.s_[:2000], np.s_[2000:], np.s_[:]))
    both = estimator.copy().setInitialModel(first).fit(frame(spark, x[2000:], y[2000:]))

    def distance(model):
        return np.linalg.norm((estimates(model, False) - estimates(whole, False)).reshape(-1, 6) * x.std(axis=0))

    assert distance(both) < 0.4 * min(distance(first), distance(second))


@pytest.mark.slow
def test_columns_that_are_constant_or_empty_in_the_new_rows_keep_their_weights(spark):
    rows = spark.range(900).selectExpr("id % 3 * 1d as x", "if(id % 2 = 0, 4d, null) as y", "date'2024-05-05' as day")
    estimator = LinearRegression(featuresCols=["x", "y", "day"])
    old = estimator.fit(rows := rows.selectExpr("*", "2 * x + nvl2(y, 1, 0) + randn(0) / 9 as label"))
    new = estimator.setInitialModel(old).fit(rows.where("x = 2 and y is null"))
    assert estimates(new) == pytest.approx(estimates(old), abs=0.02)


@pytest.mark.slow
def test_a_days_hours_do_not_become_a_trend(spark):
    def hours(first, last):
        rows = spark.range(first * 240, last * 240).selectExpr("id", "timestamp_seconds(1700006400 + id * 360) as at")
        return rows.selectExpr("at", "id % 240 / 100 + id / 2400 + randn(0) / 4 as label")

    model = LinearRegression(featuresCols=["at"]).fit(hours(0, 20))
    for first in 20, 21:
        model = LinearRegression(featuresCols=["at"], initialModel=model).fit(hours(first, first + 1))
    assert model.evaluate(hours(22, 30)).rootMeanSquaredError < 0.27


@pytest.mark.slow
def test_the_hours_are_learnt_once_they_have_come_round_again(spark):
    def one_day(number):
        times = f"timestamp_seconds(1700006400 + {number} * 86400 + id * 90) as at"
        return spark.range(960).selectExpr(times, f"3 * sin(id / 152.8) + randn({number}) as label")

    model = LinearRegression(featuresCols=["at"]).fit(one_day(0))
    for number in 1, 2:
        model = LinearRegression(featuresCols=["at"], initialModel=model).fit(one_day(number))
    assert model.evaluate(one_day(3)).rootMeanSquaredError < 1.1


@pytest.mark.slow
def test_a_level_that_fills_a_whole_day_is_learnt(spark):
    def one_day(number):
        return spark.range(500).selectExpr(f"'{number % 2}' as kind", f"{3 * (number % 2)} + randn({number}) as label")

    model = LinearRegression(featuresCols=["kind"]).fit(one_day(0))
    for number in 1, 2:
        model = LinearRegression(featuresCols=["kind"], initialModel=model).fit(one_day(number))
    assert model.toLocal().predict([{"kind": "0"}, {"kind": "1"}]) == pytest.approx([0, 3], abs=0.3)


def test_a_change_in_the_effect_of_a_difference_is_followed(spark):
    rng = np.random.default_rng(0)
    before, change = 300 * rng.normal(size=2000), rng.normal(size=2000)
    old, new = (frame(spark, np.c_[before, before + change], rng.normal(effect * change)) for effect in (2, 0.5))
    model = LinearRegression(initialModel=LinearRegression().fit(old)).fit(new)
    assert estimates(model, False) == pytest.approx([-0.5, 0.5], abs=0.1)
