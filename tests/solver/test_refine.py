"""A refining pass brings the average of many small models back to the model of all the rows."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fregata_py.core.rows import Examples
from fregata_py.solver import slopes
from fregata_py.solver.learners import Settings
from fregata_py.solver.state import State
from tests.solver.helpers import blank, examples, loss, one_pass, refined, rows
from tests.synthetic import blobs, logistic

MIXING = np.random.default_rng(0).normal(size=(30, 30)) + 0.5


def cut(whole, count=64):
    return [whole.take(at) for at in np.array_split(np.arange(len(whole)), count)]


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("outlier", [False, True])
def test_correlated_unscaled_features(classes, outlier):
    (x, y), (test_x, test_y) = (blobs(8000, classes, 30, seed, spread=6) for seed in (0, 1))
    x, test_x = (each @ MIXING * np.geomspace(1e-3, 1e3, 30) + 2000 for each in (x, test_x))
    x[7, 3] += 1e9 * outlier
    parts = cut(examples(x, y))
    alone, averaged = (one_pass(each, blank(y))[0] for each in ([examples(x, y)], parts))
    one, many, mended = (loss(state, test_x, test_y) for state in (alone, averaged, refined(parts, averaged)))
    assert many > 1.03 * one
    assert mended - one < (many - one) / 2


def test_a_regression():
    x, _, margins = logistic(8000, 30)
    x, y = x @ MIXING + 50, margins / margins.std() + np.random.default_rng(5).normal(size=8000) / 2
    parts = cut(Examples(rows(x), y, np.ones(len(y))))
    state = one_pass(parts, State.blank(np.zeros(1)), regression=True)[0]
    errors = [
        np.mean((each.margins(rows(x))[:, 0] - y) ** 2) - 0.25
        for each in (state, refined(parts, state, regression=True))
    ]
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("seed", range(4))
def test_a_few_extreme_rows_do_not_make_the_step_overshoot(seed, monkeypatch):
    monkeypatch.setattr(slopes, "SAMPLE_ENTRIES", 60_000)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20_000, 30)) @ MIXING
    x[rng.choice(len(x), 5)] *= 40
    y = x @ rng.normal(size=30)
    y = y / y.std() + rng.normal(size=len(y)) / 20
    parts = cut(Examples(rows(x), y, np.ones(len(y))), 8)
    state = one_pass(parts, State.blank(np.zeros(1)), regression=True)[0]
    before, after = (
        np.mean((each.margins(rows(x))[:, 0] - y) ** 2) for each in (state, refined(parts, state, regression=True))
    )
    assert after < before


@pytest.mark.parametrize("intercept", [True, False])
def test_steps_reach_the_optimum_of_a_penalty(intercept):
    x, y, _ = logistic(3000, intercept=-1)
    settings = {"penalty": 0.02, "standardize": False, "fit_intercept": intercept}
    parts = cut(examples(x, y), 10)
    state = one_pass(parts, blank(y) if intercept else State.blank(np.zeros(1)), **settings)[0]
    for _ in range(5):
        state = refined(parts, state, **settings)
    exact = LogisticRegression(C=1 / (0.02 * len(y)), fit_intercept=intercept, tol=1e-9).fit(x, y)
    np.testing.assert_allclose(state.weights[:, 0], [*exact.intercept_, *exact.coef_[0]], atol=0.01)


def test_features_that_a_budget_dropped_are_not_measured():
    x, y, _ = logistic(1000, 30)
    state = one_pass([examples(x, y)], blank(y), budget=5)[0]
    term, sample = slopes.measure([examples(x, y)], state, Settings(budget=5), 1, 0)
    assert sorted(term["ids"]) == list(state.ids) and len(sample.rows.values) == 5 * 1000
