"""A monotone column holds exactly, whatever else the model is."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor

from deepforest_spark import DeepForestClassifier
from deepforest_spark.cascade import settings as cascade_settings
from deepforest_spark.local import ForestClassifier, ForestRegressor

DIRECTIONS = {"risk": 1, "income": -1, "flag": 1}


def contrary(count, seed=0):
    """Each constrained column's true effect goes the wrong way somewhere."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"town": rng.choice(list("abcde"), count), "other": rng.normal(size=count)})
    table = table.assign(risk=rng.normal(size=count), income=rng.normal(size=count), flag=rng.random(count) < 0.5)
    score = table["risk"] * (1 + table["other"]) + np.sin(4 * table["income"]) - table["flag"] * (table["town"] < "c")
    table.loc[::17, "risk"] = np.nan
    return table, (score + rng.normal(size=count)).to_numpy()


def assert_monotone(predict, table):
    for name, direction in DIRECTIONS.items():
        values = [False, True] if name == "flag" else np.linspace(-4, 4, 41)
        grid = table.iloc[np.repeat(np.arange(60), len(values))].assign(**{name: np.tile(values, 60)})
        steps = direction * np.diff(predict(grid).reshape(60, -1), axis=1)
        assert steps.min() >= 0
        assert name != "risk" or steps.max() > 0


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from(["squared_error", "poisson", "absolute", "classes"]))
def test_no_prediction_goes_the_wrong_way(seed, loss):
    table, score = contrary(1500, seed)
    if loss == "classes":
        model = ForestClassifier(monotone=DIRECTIONS).fit(table, score > 0)
        assert_monotone(lambda rows: model.predict_proba(rows)[:, 1], table)
    else:
        assert_monotone(ForestRegressor(loss=loss, monotone=DIRECTIONS).fit(table, score.clip(0)).predict, table)


def test_it_holds_across_regions(monkeypatch):
    monkeypatch.setattr(cascade_settings, "WIDE_PAST", 0)
    monkeypatch.setattr(cascade_settings, "REGION_ROWS", 2000)
    table, score = contrary(8000)
    assert_monotone(ForestRegressor(monotone=DIRECTIONS, linear_member=False).fit(table, score).predict, table)


def test_it_does_as_well_as_scikit_learns_on_real_rows():
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    directions = {"bmi": 1, "bp": 1, "s3": -1, "s5": 1}
    models = ForestRegressor(monotone=directions), HistGradientBoostingRegressor(monotonic_cst=directions, max_iter=30)
    ours, theirs = (model.fit(x[::2], y[::2]).score(x[1::2], y[1::2]) for model in models)
    assert ours > theirs - 0.01


@pytest.mark.parametrize(
    ("params", "classes", "words"),
    [
        ({"monotone": {"town": 1}}, 2, "neither a number"),
        ({}, 3, "3 classes"),
        ({"num_boosters": 0}, 2, "num_boosters"),
    ],
)
def test_what_cannot_be_held_is_refused(params, classes, words):
    with pytest.raises(ValueError, match=words):
        ForestClassifier(**{"monotone": DIRECTIONS} | params).fit(contrary(60)[0], np.arange(60) % classes)


def test_it_holds_on_spark(spark):
    table, score = contrary(2000)
    estimator = DeepForestClassifier(featuresCols=list(table), monotone=DIRECTIONS)
    local = estimator.fit(spark.createDataFrame(table.assign(label=score > 0))).toLocal()
    assert_monotone(lambda rows: local.predict_proba(rows)[:, 1], table)
    with pytest.raises(ValueError, match="for a table's own columns"):
        DeepForestClassifier(monotone={"risk": 1}).fit(spark.range(3))
