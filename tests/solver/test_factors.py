"""Factorization machines, beside the true pairs and the plain formula."""

import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, mean_poisson_deviance

from fregata_py.engine.partitions import LocalPartitions
from fregata_py.factorization import training
from fregata_py.local import FMClassifier, FMRegressor, GeneralizedLinearRegression, LogisticRegression


def pairs(count, seed=0, size=0.8, levels=40):
    """Three columns whose levels have vectors, a column that means nothing, and the true scores."""
    vectors = np.random.default_rng(9).normal(0, size**0.5, (3, levels, 2))
    rng = np.random.default_rng(seed)
    codes = rng.integers(levels, size=(4, count))
    a, b, c = (vectors[at, codes[at]] for at in range(3))
    return pd.DataFrame(codes.T.astype(str), columns=list("abcd")), (a * b + a * c + b * c).sum(axis=1), rng


def clicks(count, seed=0, **more):
    rows, scores, rng = pairs(count, seed, **more)
    return rows, rng.random(count) < expit(scores), expit(scores)


def test_it_comes_near_the_true_model():
    (rows, labels, _), (test, test_labels, chances) = clicks(30_000), clicks(20_000, 1)
    model = pickle.loads(pickle.dumps(FMClassifier().fit(rows, labels)))
    assert log_loss(test_labels, model.predict_proba(test)) < 1.025 * log_loss(test_labels, chances)
    assert log_loss(test_labels, LogisticRegression().fit(rows, labels).predict_proba(test)) > 1.2 * log_loss(
        test_labels, chances
    )
    parts = model.contributions(test[:50])
    np.testing.assert_allclose([sum(each.values()) for each in parts], model.decision_function(test[:50]))
    assert np.std([each["d"] for each in parts]) < 0.2 * np.std([each["a"] for each in parts])


@pytest.mark.parametrize("seed", range(6))
def test_with_no_pairs_it_is_the_additive_model(seed):
    rows, _, rng = pairs([60, 600, 6000][seed % 3], seed)
    labels = rng.random(len(rows)) < expit(rows.a.astype(int) / 20 - 1)
    found, additive = (kind().fit(rows, labels).predict_proba(rows) for kind in (FMClassifier, LogisticRegression))
    np.testing.assert_allclose(found, additive, atol=1e-9)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (2000, 1e-4), (-5, 1e7)])
def test_numbers_in_any_unit_give_the_plain_formula(shift, scale):
    x = np.random.default_rng(0).normal(size=(5000, 4))
    labels, x = (x[:, 0] * x[:, 1] - x[:, 2] + 0.1 * x[:, 3] ** 3) * scale, (x + shift) * scale
    model = FMRegressor(factor_size=3).fit(x[:4000], labels[:4000])
    assert model.score(x[4000:], labels[4000:]) > 0.95
    products = np.triu(model.factors_ @ model.factors_.T, 1)
    formula = model.intercept_ + x @ model.coef_ + np.einsum("ri,ij,rj->r", x, products, x)
    np.testing.assert_allclose(model.predict(x), formula, atol=1e-5 * scale)


def test_counts_with_exposures():
    def counts(seed):
        rows, scores, rng = pairs(20_000, seed, size=0.25)
        offsets = rng.normal(size=len(rows))
        return rows, rng.poisson(np.exp(scores + offsets)), offsets, np.exp(scores + offsets)

    (rows, labels, offsets, _), (test, test_labels, test_offsets, means) = counts(0), counts(1)
    models = (
        kind(family="poisson").fit(rows, labels, offset=offsets) for kind in (FMRegressor, GeneralizedLinearRegression)
    )
    found, additive = (mean_poisson_deviance(test_labels, each.predict(test, test_offsets)) for each in models)
    assert found < 1.08 * mean_poisson_deviance(test_labels, means) < 0.8 * additive


def test_a_monotone_column_stays_so():
    rows, scores, rng = pairs(10_000)
    rows["x"] = rng.normal(size=len(rows))
    labels = scores + rows.x * np.where(rows.a.astype(int) < 10, -1, 2)
    model = FMRegressor(monotone={"x": 1}).fit(rows, labels)
    assert model.factors_.any() and (model.predict(rows.assign(x=rows.x + 0.3)) >= model.predict(rows)).all()


def test_groups_keep_it_from_learning_customers_by_heart():
    people, _, rng = pairs(300, levels=12)
    person = np.repeat(np.arange(300), 20)
    rows, labels = people.iloc[person], (rng.random(300) < 0.5)[person]
    assert FMClassifier().fit(rows, labels).factors_.any()
    assert not FMClassifier().fit(rows, labels, groups=person).factors_.any()


@pytest.mark.parametrize("seed", range(4))
def test_a_few_groups_are_enough_and_one_is_refused(seed):
    rows, labels, _ = clicks(6000, levels=10)
    assert FMClassifier(random_state=seed).fit(rows, labels, groups=np.arange(6000) % 3).factors_.any()
    with pytest.raises(ValueError, match="one group"):
        FMClassifier(random_state=seed).fit(rows, labels, groups=np.ones(6000))


@pytest.mark.parametrize("seed", range(10, 15))
def test_heavy_tails_do_not_make_it_worse(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2, (6000, 4))
    labels = np.log(x[:, 0]) * np.log(x[:, 1]) + rng.normal(size=6000)
    found, additive = (FMRegressor(max_iter=most).fit(x[:3000], labels[:3000]) for most in (100, 0))
    assert found.score(x[3000:], labels[3000:]) >= additive.score(x[3000:], labels[3000:])
    rows = pd.DataFrame(x, columns=list("abcd"))
    assert FMRegressor().fit(rows[:3000], labels[:3000]).score(rows[3000:], labels[3000:]) > 0.8


def test_without_linear_weights_there_are_only_pairs():
    rows, labels, _ = clicks(10_000)
    model = FMClassifier(fit_linear=False, fit_intercept=False).fit(rows, labels)
    assert model.score(rows, labels) > 0.7 and not model.coef_.any() and not model.intercept_.any()


def test_rounds_over_many_partitions_lose_nothing(monkeypatch):
    (rows, labels, _), (test, test_labels, _) = clicks(120_000, levels=150), clicks(50_000, 1, levels=150)
    train = training.FactorTrainer.train

    def loss_in(parts):
        def cut_up(trainer):
            (whole,) = trainer.examples.scan(lambda _, items: ((0, each) for each in items))
            ends = np.linspace(0, len(whole), parts + 1).astype(int)
            pieces = LocalPartitions.of([whole.slice(*each)] for each in pairwise(ends))
            return train(replace(trainer, examples=pieces))

        monkeypatch.setattr(training.FactorTrainer, "train", cut_up)
        return log_loss(test_labels, FMClassifier().fit(rows, labels).predict_proba(test))

    whole = loss_in(1)
    assert loss_in(32) == pytest.approx(whole, rel=1e-3)
    monkeypatch.setattr(training, "_SAMPLE_ENTRIES", 300_000)  # A quarter of the rows.
    assert max(loss_in(2), loss_in(32)) < 1.005 * whole
