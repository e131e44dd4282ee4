import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from fregata_py.solver import kernels, losses, polish, schedule
from fregata_py.solver.learners import Settings
from tests.solver.helpers import blank, examples, loss, one_pass, rows
from tests.synthetic import blobs, by_site, logistic


def slow_default(x, y, row_weights, outputs, boost):
    """The default rule on dense rows, keeping every iterate. Returns their mean, where iterate t weighs t."""
    weights, squared_gradients = np.zeros((x.shape[1], outputs)), np.zeros(x.shape[1])
    greedy, counts, iterates = [], [], []
    for row, label, weight in zip(x, y, row_weights, strict=True):
        chances = softmax([0, (row @ weights)[0]] if outputs == 1 else row @ weights)
        direction = row / np.sqrt(1 + squared_gradients)
        p, q, norm = chances[label], 0.95, direction @ row
        if p < q:
            greedy.append((p - q) / (norm * (q * (1 - chances @ np.exp(chances)) + p * (1 - np.exp(1 - p)))))
            counts.append(weight)
        wanted = weight * boost * np.average(greedy, weights=counts)
        step = min(wanted, min(weight, 4) * 4 / norm)
        gradient = (chances - np.eye(len(chances))[label])[-outputs:]
        weights = weights - step * (2 if outputs == 1 else 1) * np.outer(direction, gradient)
        squared_gradients += weight * min(1, 4 * step / wanted) ** 2 * (gradient @ gradient) * row**2
        iterates.append(weights)
    return np.average(iterates, axis=0, weights=np.arange(1, len(x) + 1))


@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (5, 5)])
def test_the_lazy_kernel_equals_the_obvious_one(classes, outputs):
    x, y = blobs(300, classes, spread=3)
    x = np.column_stack([np.zeros(len(x)), np.where(np.abs(x) < 2, 0, x / 4)])
    weights, csr, y = np.random.default_rng(0).uniform(0.2, 2, len(x)), rows(x), y.astype(np.int64)
    table, steps = np.zeros((7, kernels.table_width(outputs)), np.float32), np.array([0, 0, 0, 1.0])
    table[:, kernels.UNIT] = 1
    kernels.learn(
        *(csr.indptr, csr.indices.astype(np.int32), csr.values, y * 1.0, weights, np.arange(len(x))),
        *(np.array([-1.0, 0]), np.zeros(0), table, steps, np.empty((len(x), outputs), np.float32), False),
    )
    last, lag = np.split(table[:, kernels.WEIGHTS :][:, : 2 * outputs], 2, axis=1)
    x[:, 0] = 1
    np.testing.assert_allclose(last - lag / kernels.mass(len(x)), slow_default(x, y, weights, outputs, 1), atol=2e-3)


def best_loss(margins, y):
    return -np.log(np.where(y, expit(margins), expit(-margins))).mean()


def test_one_pass_nears_the_true_model_whatever_the_units():
    (x, y, _), (test_x, test_y, margins) = logistic(30_000), logistic(30_000, seed=1)
    scale, shift = 10.0 ** np.arange(-3, 5), np.array([0, 5, 0, -1e3, 0, 1e6, 0, 1e9])
    state, _ = one_pass([examples(x * scale + shift, y)], blank(y))
    assert loss(state, test_x * scale + shift, test_y) < 1.01 * best_loss(margins, test_y)


def test_rare_positives_get_usable_probabilities():
    (x, y, _), (test_x, test_y, margins) = (logistic(100_000, seed=seed, intercept=-8) for seed in (0, 1))
    assert y.mean() < 0.02
    state, _ = one_pass([examples(x[half::2], y[half::2]) for half in (0, 1)], blank(y))
    assert loss(state, test_x, test_y) < 1.03 * best_loss(margins, test_y)
    assert losses.probabilities(state.margins(rows(test_x)))[:, 1].mean() == pytest.approx(test_y.mean(), rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_small_data_takes_the_passes_that_help(seed):
    (x, y), test = blobs(300, 10, 30, seed, 3), blobs(3000, 10, 30, 9, 3)
    chosen = schedule.train_alone([examples(x, y)], blank(y), Settings(seed=seed), None, 1e-3)
    for passes in 1, 100:
        fixed = schedule.train_alone([examples(x, y)], blank(y), Settings(seed=seed), passes, 0)
        assert len(fixed.losses) == passes
        assert loss(chosen.state, *test) < 1.05 * loss(fixed.state, *test)


@pytest.mark.parametrize(("classes", "spread", "most"), [(2, 1.0, 0.95), (3, 1.5, 1.02)])
def test_the_last_newton_step_helps_a_timid_model_and_costs_a_good_one_little(classes, spread, most):
    test, ratios = blobs(5000, classes, seed=77, spread=spread), []
    for seed in range(6):
        x, y = blobs(400, classes, seed=seed, spread=spread)
        polished = schedule.train_alone([examples(x, y)], blank(y), Settings(), None, 1e-3)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(polish, "polished", lambda state, *_: (state, 0.0))
            rough = schedule.train_alone([examples(x, y)], blank(y), Settings(), None, 1e-3)
        assert polished.losses[:-1] == rough.losses[:-1]
        # The last entry is the step's own scan, which measures the model that the passes left.
        assert polished.losses[-1] == pytest.approx(loss(rough.state, x, y), rel=1e-5)
        ratios.append(loss(polished.state, *test) / loss(rough.state, *test))
    assert np.mean(ratios) < most


def test_the_last_newton_step_samples_all_the_rows_whatever_their_order():
    x, y = by_site(45_000)
    order = np.random.default_rng(0).permutation(len(y))
    ordered, mixed = (
        schedule.train_alone([examples(x[at], y[at])], blank(y), Settings(), None, 1e-3).state
        for at in (slice(None), order)
    )
    assert loss(ordered, x, y) < 1.02 * loss(mixed, x, y)


def rare_flags(seed):
    """It needs a stronger prior than most data."""
    rng = np.random.default_rng(seed)
    x = rng.random((12_000, 200)) < 1.5 / np.arange(3, 203)
    return x, (x @ rng.normal(size=200) - 3 > rng.logistic(size=len(x))) * 1.0


def nearly_separable(seed):
    """It needs a weaker one."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12_000, 60)) + rng.normal(size=(12_000, 3)) @ rng.normal(size=(3, 60))
    return x, (2 * x @ rng.normal(size=60) > rng.logistic(size=len(x))) * 1.0


@pytest.mark.parametrize("make", [rare_flags, nearly_separable])
def test_small_data_gets_the_prior_that_tuning_would_find(make):
    ratios = []
    for seed in range(4):
        (x, test_x), (y, test_y) = (np.split(each, [1500]) for each in make(seed))
        peers = (LogisticRegression(C=c, max_iter=1000).fit(x, y) for c in np.geomspace(0.1, 30, 6))
        tuned = min(best_loss(peer.decision_function(test_x), test_y) for peer in peers)
        state = schedule.train_alone([examples(x, y)], blank(y), Settings(), None, 1e-3).state
        ratios.append(loss(state, test_x, test_y) / tuned)
    assert np.mean(ratios) < 1.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", range(2, 12))
def test_a_fold_may_hold_the_only_row_of_a_class(count):
    x, y = np.arange(count)[:, None] + 1.0, (np.arange(count) == 0) * 1.0
    state = schedule.train_alone([examples(x, y)], blank(y), Settings(), None, 1e-3).state
    assert loss(state, x, y) < loss(blank(y), x, y)
