"""Overdispersed counts beside statsmodels, and the coverage of prediction intervals."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from fregata_py.core.intervals import Intervals
from fregata_py.local import FMRegressor, GeneralizedLinearRegression, LinearRegression


@pytest.fixture(scope="module")
def visits():
    """RAND's visits to a doctor, which come with statsmodels."""
    found = sm.datasets.randhie.load_pandas()
    return found.exog, found.endog


def test_the_negative_binomial_is_the_likeliest(visits):
    x, y = visits
    oracle = sm.NegativeBinomial(y, sm.add_constant(x)).fit(disp=0, method="newton")
    model = GeneralizedLinearRegression(family="negativebinomial", reg_param=0.0).fit(x, y)
    assert model.overdispersion_ == pytest.approx(oracle.params["alpha"], rel=2e-3)
    np.testing.assert_allclose([model.intercept_, *model.coef_], oracle.params[:-1], atol=2e-4)


def test_a_set_overdispersion_stands_and_poisson_counts_have_none(visits):
    x, y = visits
    oracle = sm.GLM(y, sm.add_constant(x), sm.families.NegativeBinomial(alpha=0.3)).fit()
    model = GeneralizedLinearRegression(family="negativebinomial", overdispersion=0.3, reg_param=0.0).fit(x, y)
    np.testing.assert_allclose([model.intercept_, *model.coef_], oracle.params, atol=1e-5)
    plain = np.random.default_rng(0).poisson(oracle.mu)
    assert GeneralizedLinearRegression(family="negativebinomial").fit(x, plain).overdispersion_ < 0.01


def test_quasi_poisson_errors_grow_with_the_dispersion(visits):
    x, y = visits
    oracle = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(scale="X2")
    model = GeneralizedLinearRegression(family="quasipoisson", reg_param=0.0, features_cols=list(x)).fit(x, y)
    np.testing.assert_allclose(model.effects()[["lower", "upper"]], oracle.conf_int()[1:], atol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negativebinomial"])
@pytest.mark.parametrize("params", [{}, {"curve_cols": ["x", "z"]}, {"curve_cols": ["x"], "monotone": {"x": 1}}])
@pytest.mark.parametrize("count", [16, 40])
def test_a_few_events_give_no_wild_prediction(family, params, count):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame(rng.uniform(size=(300, 2)), columns=["x", "z"]).assign(kind=rng.choice(list("abc"), 300))
        labels = np.append(1, rng.negative_binomial(0.2, 0.3, count - 1))
        model = GeneralizedLinearRegression(family=family, **params).fit(rows[:count], labels)
        assert model.converged_ and model.predict(rows).max() < 20 * labels.max()


def test_the_interval_of_a_proportion_is_of_proportions():
    rows, _ = made("heavy", 2000, 0)
    shares = np.random.default_rng(0).binomial(10, 1 / (1 + np.exp(-2 * rows.x))) / 10
    ends = GeneralizedLinearRegression(family="binomial", interval_level=0.9).fit(rows, shares).predict_interval(rows)
    assert (ends.min(), ends.max()) == (0, 1)


def made(kind, count, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "x": rng.uniform(-2, 2, count),
            "kind": rng.integers(count // 10 if kind == "wide" else 3, size=count).astype(str),
        }
    )
    means = np.exp(rows.x)
    labels = {
        "skewed": lambda: rng.gamma(2, means / 2),
        "counts": lambda: rng.negative_binomial(2, 2 / (2 + means)),
        "heavy": lambda: rows.x + rng.standard_t(2, count),
        "wide": lambda: np.sin(rows.kind.astype(int) ** 2) + rng.normal(size=count),
    }
    return rows, labels[kind]()


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("skewed", LinearRegression(curve_cols=["x"])),
        ("skewed", GeneralizedLinearRegression(family="gamma", link="log")),
        ("counts", GeneralizedLinearRegression(family="poisson")),
        ("counts", FMRegressor(family="negativebinomial")),
        ("heavy", LinearRegression(loss="huber")),
        ("wide", LinearRegression(reg_param=0.0)),
    ],
)
def test_intervals_cover_their_level_whatever_the_noise(kind, model):
    (rows, labels), (test, test_labels) = made(kind, 8000, 0), made(kind, 8000, 1)
    model = pickle.loads(pickle.dumps(model.set_params(interval_level=0.9).fit(rows, labels)))
    for level in 0.8, 0.9, 0.99:
        lower, upper = model.set_params(interval_level=level).predict_interval(test).T
        is_covered = (lower <= test_labels) & (test_labels <= upper)
        assert is_covered.mean() == pytest.approx(level, abs=0.3 * (1 - level) + 0.003)
        assert min(is_covered[test.x > 1].mean(), is_covered[test.x < -1].mean()) > level - 0.07
    assert (lower >= 0).all() == (kind in ("skewed", "counts")) and (upper % 1 == 0).all() == (kind == "counts")


def test_a_level_that_the_rows_cannot_vouch_for_is_refused():
    rows, labels = made("heavy", 50, 0)
    with pytest.raises(ValueError, match=r"at most 0\.96"):
        LinearRegression(interval_level=0.99).fit(rows, labels).predict_interval(rows)
    with pytest.raises(ValueError, match="fit again"):
        LinearRegression().fit(rows, labels).set_params(interval_level=0.9).predict_interval(rows)


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6)), min_size=20), st.sampled_from([0, 1, 2]))
def test_a_higher_level_has_a_wider_interval(pairs, power):
    labels, predictions = np.array(pairs).T
    intervals = Intervals.of(labels, predictions, np.ones(len(labels)), power)
    (low, high), (lower, higher) = (intervals.at(level).around(predictions) for level in (0.5, 0.8))
    assert (lower <= low).all() and (low <= high).all() and (high <= higher).all()
