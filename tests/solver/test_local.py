"""The scikit-learn estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from fregata_py import local
from fregata_py.local import GeneralizedLinearRegression, LinearRegression, LogisticRegression, SoftmaxRegression
from tests.synthetic import blobs, logistic


@parametrize_with_checks([getattr(local, name)() for name in local.__all__])
def test_scikit_learns_checks(estimator, check):
    name = getattr(check, "func", check).__name__
    if "sample_weight_equivalence" in name or "sample_weights_invariance" in name:
        if isinstance(estimator, local.FMClassifier | local.FMRegressor):
            pytest.skip("it holds only under a set penalty, which a factorization machine does not have")
        # The prior takes a weight of 2 for one noisier row, so this holds only under a set penalty.
        is_glm = isinstance(estimator, GeneralizedLinearRegression)
        estimator = clone(estimator).set_params(
            reg_param=0.1, tol=1e-14, **{} if is_glm else {"standardization": False}
        )
    check(estimator)


@pytest.mark.parametrize("size", [1, 64, 5000])
def test_partial_fit_is_as_good_as_fit_in_batches_of_any_size(size):
    (x, y, _), (test_x, test_y, _) = logistic(5000), logistic(5000, seed=1)
    x, test_x = x * 1000 + 5e4, test_x * 1000 + 5e4
    words, model = np.array(["no", "yes"])[y.astype(int)], LogisticRegression()
    for at in range(0, len(x), size):
        model.partial_fit(x[at : at + size], words[at : at + size], classes=["yes", "no"])
    whole = LogisticRegression().fit(x, words)
    assert set(model.predict(test_x)) == {"no", "yes"}
    assert log_loss(test_y, model.predict_proba(test_x)) < 1.02 * log_loss(test_y, whole.predict_proba(test_x))


def test_a_regression_goes_on_after_a_pickle():
    x, _, margins = logistic(4000)
    y = 1e6 + 500 * margins
    model = pickle.loads(pickle.dumps(LinearRegression().partial_fit(x[:20], y[:20])))
    before = model.score(x, y)
    assert before < 0.99 < model.partial_fit(x[20:], y[20:]).score(x, y)
    np.testing.assert_allclose(x @ model.coef_ + model.intercept_, model.predict(x))


def test_a_pickle_predicts_without_pyspark_and_a_newer_one_is_refused():
    x, y = blobs(200, 3)
    model = SoftmaxRegression().fit(x, y)
    code = "import pickle, sys; sys.modules['pyspark'] = None; m, x = pickle.load(sys.stdin.buffer); "
    code += "print(m.predict(x).sum())"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps((model, x)), capture_output=True, check=True)
    assert float(done.stdout) == model.predict(x).sum()
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        SoftmaxRegression().__setstate__(model.__getstate__() | {"formatVersion": 99})


def test_later_passes_fit_the_features_that_a_budget_kept():
    x, y = blobs(1000, 4, 20, spread=2)
    x = x @ (np.random.default_rng(0).normal(size=(20, 20)) + 1)
    capped = LogisticRegression(max_features=5).fit(x, y)
    kept = x[:, capped.coef_.any(axis=0)]
    assert kept.shape[1] == 5
    refit = LogisticRegression().fit(kept, y)
    assert log_loss(y, capped.predict_proba(x)) < 1.02 * log_loss(y, refit.predict_proba(kept))


def test_partial_fit_takes_params_that_are_set_between_calls():
    x, _, margins = logistic(9000)
    free, held = (LinearRegression().partial_fit(x[:3000], margins[:3000]) for _ in range(2))
    held.set_params(reg_param=10.0, max_features=3)
    for model in free, held:
        model.partial_fit(x[3000:], margins[3000:])
    assert np.count_nonzero(held.coef_) == 3 and np.linalg.norm(held.coef_) < 0.7 * np.linalg.norm(free.coef_)
    with pytest.raises(ValueError, match="has an intercept, but fit_intercept is False"):
        free.set_params(fit_intercept=False).partial_fit(x, margins)


@pytest.mark.parametrize(("size", "spread", "others"), [(500, 1, 0), (7, 1e-3, 0), (500, 1e4, 30)])
def test_partial_fit_learns_a_feature_that_starts_constant(size, spread, others):
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [1000 + spread * rng.normal(size=12_000) * (np.arange(12_000) >= 1500), rng.normal(size=(12_000, others))]
    )
    y, model = 2 / spread * x[:, 0] + 0.1 * rng.normal(size=len(x)), LinearRegression()
    for at in range(0, len(x), size):
        model.partial_fit(x[at : at + size], y[at : at + size])
    assert model.coef_[0] * spread == pytest.approx(2, abs=0.05)


def test_partial_fit_refuses_what_gsa_cannot_aim_at():
    for params in {"loss": "huber"}, {"reg_param": 0.1, "elastic_net_param": 0.5}:
        with pytest.raises(ValueError, match="GSA alone"):
            LinearRegression(**params).partial_fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    "params", [{"family": "gamma"}, {"family": "tweedie", "variance_power": 1.5}, {"link": "inverse"}]
)
def test_past_the_pole_of_a_link_a_prediction_stays_among_the_largest(params):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2000, 1))
    y = rng.gamma(50, 1 / 50 / (1.2 - x[:, 0]))
    found = pickle.loads(pickle.dumps(GeneralizedLinearRegression(**params).fit(x, y))).predict(np.c_[0:9:0.01])
    assert (np.diff(found) >= 0).all() and y.max() <= found[-1] <= 2 * y.max()
