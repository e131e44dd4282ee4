"""Curves and monotone columns, beside the true functions, statsmodels and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from scipy.special import expit
from sklearn.metrics import log_loss

from fregata_py.columns import knots
from fregata_py.columns.histograms import Ticks, keys_of
from fregata_py.local import GeneralizedLinearRegression, LinearRegression, LogisticRegression, SoftmaxRegression


def error(found, truth):
    return np.mean((found - truth) ** 2) ** 0.5


def uniform(count, *names, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: rng.uniform(0, 1, count) for name in names}), rng


@pytest.mark.parametrize(("waves", "most"), [(0, 0.025), (1, 0.04), (6, 0.075)])
def test_the_rows_choose_how_smooth_a_curve_is(waves, most):
    rows, rng = uniform(4000, "x")
    truth = rows.x + np.sin(2 * np.pi * waves * rows.x)
    model = LinearRegression(curve_cols=["x"]).fit(rows, truth + 0.5 * rng.normal(size=len(rows)))
    assert error(model.predict(rows), truth) < most


def test_a_curve_follows_a_spike_and_is_level_outside_its_range():
    rows, rng = uniform(20_000, "x")
    rows.loc[:999, "x"] = 0.4
    rows.loc[1000:1999, "x"] = np.nan
    labels = rng.random(len(rows)) < expit(np.select([rows.x == 0.4, rows.x.isna()], [3, -2], rows.x - 1))
    model = pickle.loads(pickle.dumps(LogisticRegression(curve_cols=["x"]).fit(rows, labels)))
    margins = model.decision_function(pd.DataFrame({"x": [0.39, 0.4, 0.41, np.nan]}))
    np.testing.assert_allclose(margins, [-0.6, 3, -0.6, -2], atol=0.5)
    ends = model.decision_function(pd.DataFrame({"x": [-1e9, rows.x.min(), rows.x.max(), 1e9]}))
    assert ends[0] == ends[1] != ends[2] == ends[3]


def test_a_cross_is_a_surface_or_a_curve_for_each_level():
    rows, rng = uniform(12_000, "x", "y")
    rows["kind"] = rng.choice(list("abc"), len(rows))
    hill = 2 * np.exp(-20 * ((rows.x - 0.3) ** 2 + (rows.y - 0.6) ** 2))
    truth = hill + (rows.kind == "b") * np.sin(6 * rows.x)
    labels = truth + 0.3 * rng.normal(size=len(rows))
    model = LinearRegression(curve_cols=["x", "y"], crosses=[["x", "y"], ["kind", "x"]]).fit(rows, labels)
    assert error(model.predict(rows), truth) < 0.05
    assert error(LinearRegression(curve_cols=["x", "y"]).fit(rows, labels).predict(rows), truth) > 0.3


def test_each_class_has_its_own_curve():
    rows, rng = uniform(3000, "x")
    labels = (np.floor(rows.x * 6 + rng.normal(0, 0.1, len(rows))) % 3).astype(int)
    assert SoftmaxRegression(curve_cols=["x"]).fit(rows, labels).score(rows, labels) > 0.88


def test_on_real_rows_curves_are_as_good_as_splines_chosen_by_hand():
    rows = sm.datasets.fair.load_pandas().data.sample(frac=1, random_state=0)
    rows["y"] = (rows.pop("affairs") > 0) * 1
    train, test, names = rows[:4000], rows[4000:], list(rows.columns[:-1])
    splines = sm.formula.logit("y ~ " + " + ".join(f"bs({name}, df=3)" for name in names), train).fit(disp=0)
    ours = LogisticRegression(features_cols=names, curve_cols=names).fit(train, train.y)
    assert log_loss(test.y, ours.predict_proba(test)) < 1.002 * log_loss(test.y, splines.predict(test))


def test_a_monotone_number_is_the_bounded_optimum():
    rows, rng = uniform(500, "a", "b", "c")
    rows["b"] += rows.a
    labels = rows @ [-1, 2, 3] + rng.normal(size=len(rows))
    model = LinearRegression(monotone={"a": 1, "c": 1, "b": 0}, reg_param=0.0).fit(rows, labels)
    oracle = lsq_linear(rows.assign(one=1.0), labels, ([0, -np.inf, 0, -np.inf], np.inf), tol=1e-14)
    np.testing.assert_allclose([*model.coef_, model.intercept_], oracle.x, atol=1e-6)


@pytest.mark.parametrize("levels", [3, 6000])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_a_monotone_curve_holds_exactly_against_the_rows(family, sign, levels):
    """Gamma's own link falls as the mean rises. With many levels the finish is L-BFGS."""
    rows, rng = uniform(20_000, "x")
    rows["kind"] = rng.integers(levels, size=len(rows)).astype(str)
    means = np.exp(sign * (rows.x + 0.3 * np.sin(12 * rows.x)))
    labels = rng.poisson(means) if family == "poisson" else rng.gamma(5, means / 5)
    model = GeneralizedLinearRegression(family=family, curve_cols=["x"], monotone={"x": sign}).fit(rows, labels)
    line = model.predict(pd.DataFrame({"x": np.linspace(-1, 2, 3001), "kind": "1"}))
    assert model.converged_ and (sign * np.diff(line) >= 0).all()
    assert sign * np.log(line[-1] / line[0]) > 0.6 and error(model.predict(rows), means) < 0.25


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"curve_cols": ["kind"]}, "curve_cols has 'kind'"),
        ({"curve_cols": ["x"], "reg_param": 0.1}, "Leave reg_param"),
        ({"monotone": {"kind": 1}}, "neither a number"),
        ({"monotone": {"x": 2}}, "must be a dict"),
        ({"monotone": {"z": 1}}, "not among features_cols"),
        ({"monotone": {"x": 1}, "crosses": [["x", "kind"]]}, "a cross could undo"),
        ({"curve_cols": "x"}, "must be a list"),
        ({"text_cols": ["x"]}, "text_cols has 'x'"),
    ],
)
def test_what_cannot_hold_is_refused(params, words):
    rows = pd.DataFrame({"x": np.arange(40.0), "kind": list("ab") * 20})
    with pytest.raises(ValueError, match=words):
        LinearRegression(**params).fit(rows, np.arange(40))


numbers = st.floats(-1e30, 1e30) | st.integers(-3, 3).map(float)


@given(st.lists(numbers, min_size=1, max_size=300), st.integers(0, 300))
def test_knots_do_not_depend_on_the_partitions_and_give_each_value_back(values, cut):
    values = np.array(values)

    def ticks(part):
        return Ticks.of(keys_of(part), np.ones(len(part)))

    whole, parts = (
        knots.placed(each, len(values), False) for each in (ticks(values), ticks(values[cut:]) + ticks(values[:cut]))
    )
    np.testing.assert_array_equal(whole.places, parts.places)
    at, shares = knots.located(whole.places, values)
    np.testing.assert_allclose(
        (whole.places[at] * shares).sum(axis=0), values, atol=1e-9 * np.abs(values).max() + 1e-300
    )


@settings(max_examples=25)
@given(st.lists(numbers | st.just(np.nan), min_size=2, max_size=40), st.sampled_from([0, 1]))
def test_any_column_of_numbers_gives_a_finite_curve(values, direction):
    rows = pd.DataFrame({"x": values})
    model = LinearRegression(curve_cols=["x"], monotone={"x": direction}).fit(rows, np.arange(len(rows)) % 3)
    assert (np.abs(model.predict(rows) - 1) < 3).all()
