"""Boosting, blending and grafting, against scikit-learn, SciPy and slow, obvious versions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

from deepforest_spark.boosting.best_first import TreeRule
from deepforest_spark.boosting.regions import grafted, grow_top
from deepforest_spark.boosting.trees import TreeGrower
from deepforest_spark.trees import weighing
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.targets import MARGIN_UNIT, Targets
from deepforest_spark.trees.weighing import Judges
from tests.forest.helpers import LIMITS, boosted, mixed_table, slow_votes
from tests.solver.helpers import rows

seeds = st.integers(0, 2**32)


def fitted(x, y, outputs, categories=None, weights=None):
    """What gives margins, or a column of labels."""
    bins, unit = Bins.of(rows(x), x.shape[1], categories=categories), MARGIN_UNIT if outputs > 1 else 1e6
    trees = boosted(bins.apply(rows(x)), bins.layout, y * (1e6 if outputs == 1 else 1), outputs, weights)
    return lambda new: trees.votes(bins.apply(rows(new)), outputs) / unit


@pytest.mark.parametrize("gradients", [1, 3])
def test_a_tree_of_histograms_is_scikit_learns_best_first_tree(gradients):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(2000, 5)), rng.uniform(0.5, 2, 2000)
    y = np.c_[x[:, 0] * x[:, 1] + x[:, 2], np.sin(3 * x[:, 3]), x[:, 4] > 1][:, :gradients]
    bins = Bins.of(rows(x), 5)
    cells, everyone = bins.apply(rows(x)), np.arange(2000, dtype=np.uint32)
    grower, sketched = (
        TreeGrower(cells, bins.layout, np.zeros(2000), 1, 1 << 20, np.zeros(5, int)),
        np.vstack([weights, y.T * weights]),
    )
    tree = grower.grow(everyone, sketched, grower.columns, TreeRule(12, 120, 0.0, 0.0, 0.0), rng, np.zeros(5))
    theirs = DecisionTreeRegressor(max_leaf_nodes=12).fit(cells.dense, y, weights).apply(cells.dense)
    assert len(set(zip(tree.votes(cells, 1)[:, 0], theirs, strict=True))) == len(tree.entries) == 12


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_diabetes])
def test_boosting_does_as_well_as_scikit_learns_on_real_rows(load):
    x, y = load(return_X_y=True)
    stopping = {"early_stopping": True, "validation_fraction": 0.25, "random_state": 0, "max_iter": 40}
    if load is load_diabetes:
        theirs = HistGradientBoostingRegressor(**stopping).fit(x[::2], y[::2]).predict(x[1::2])
        assert np.std(fitted(x[::2], y[::2], 1)(x[1::2])[:, 0] - y[1::2]) < 1.05 * np.std(theirs - y[1::2])
    else:
        theirs = HistGradientBoostingClassifier(**stopping).fit(x[::2], y[::2]).predict_proba(x[1::2])
        ours = softmax(fitted(x[::2], y[::2], y.max() + 1)(x[1::2]), axis=1)
        assert log_loss(y[1::2], ours) < 1.1 * log_loss(y[1::2], theirs)


@pytest.mark.parametrize("levels", [300, 3000, 60_000])
def test_levels_that_mean_nothing_cost_next_to_nothing(levels):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(12_000, 3)), rng.integers(0, levels, 12_000)]
    y = 1 * (x[:, 0] + x[:, 1] * x[:, 2] + rng.logistic(size=len(x)) > 2)
    plain, coded = fitted(x[:6000, :3], y[:6000], 2)(x[6000:, :3]), fitted(x[:6000], y[:6000], 2, {3: levels})(x[6000:])
    assert log_loss(y[6000:], softmax(coded, axis=1)) < 1.02 * log_loss(y[6000:], softmax(plain, axis=1))


def test_weights_move_the_odds():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, (8000, 1)) * 1.0, rng.integers(0, 2, 8000)
    margins = fitted(x, y, 2, weights=np.where(y * x[:, 0], 9.0, 1.0))(np.array([[0.0], [1]]))
    assert softmax(margins, axis=1)[:, 1] == pytest.approx([0.5, 0.9], abs=0.03)


@settings(max_examples=25)
@given(seeds, st.sampled_from([1, 2, 4]), st.integers(1, 300), st.integers(0, 4000))
def test_any_boosted_model_is_sound_in_budget_and_votes_as_it_is_written(seed, outputs, size, most_bytes):
    x, bins, cells = mixed_table(np.random.default_rng(seed), size)
    y = (np.nan_to_num(x[:, 0] > 0) + np.isnan(x[:, 1]) + np.nan_to_num(x[:, 2:]).sum(axis=1) // 7) % max(outputs, 4)
    trees = boosted(
        cells,
        bins.layout,
        y % outputs if outputs > 1 else 1e6 * y,
        outputs,
        None,
        LIMITS._replace(model_bytes=most_bytes),
    )
    Forest.checked(trees.arrays(), bins.layout, outputs)
    assert trees.nbytes - trees.trees()[0].nbytes <= most_bytes
    assert np.array_equal(trees.votes(cells, outputs), slow_votes(trees, cells, outputs))


@settings(max_examples=25)
@given(seeds, st.integers(2, 9))
def test_regions_are_small_enough_and_a_grafted_tree_votes_as_its_branches(seed, parts):
    rng = np.random.default_rng(seed)
    x, bins, cells = mixed_table(rng, 400)
    y, layout = np.nan_to_num(x[:, 3] // 60 + (x[:, 0] > 0)) % 3, bins.layout
    top, kept = grow_top(cells, layout, y, np.arange(400), 3, parts, 1 << 20, seed, np.zeros(layout.width, int))
    regions, branches, expected = top.votes(cells, 1)[:, 0], [], np.zeros((400, 3), np.int64)
    assert (np.bincount(regions) * kept).max() <= 400 / parts + 1.001 and kept.min() > 0.5
    for region in range(len(kept)):
        own = np.flatnonzero(regions == region)
        table, gains = BinnedRows(cells.take(own), layout, y[own], 3), np.zeros(layout.width)
        rules = [SplitRule(3, True, depth, sparse_share=0.2) for depth in rng.integers(0, 9, rng.integers(1, 4))]
        branches.append(Forest.concat([table.grow(np.ones(len(own)), rule, seed, gains) for rule in rules]))
        branches[-1].vote(cells, own, expected)
    whole = Forest.checked(grafted(top, branches).arrays(), layout, 3)
    assert np.array_equal(whole.votes(cells, 3), expected)


def test_a_top_does_not_memorise_levels_and_deals_new_ones_evenly():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 40_000, (40_000, 1)) * 1.0, rng.integers(0, 2, 40_000) * 1.0
    bins = Bins.of(rows(x), 1, categories={0: 40_000})
    top, _ = grow_top(cells := bins.apply(rows(x)), bins.layout, y, np.arange(4000), 2, 4, 1 << 24, 0, np.zeros(2, int))
    regions = top.votes(cells, 1)[:, 0]
    assert np.bincount(regions).max() < 11_000
    assert np.ptp(np.bincount(regions[:4000], y[:4000]) / np.bincount(regions[:4000])) < 0.15


def test_rows_that_no_split_divides_are_thinned():
    bins = Bins.of(rows(x := np.ones((100, 2))), 2)
    _, kept = grow_top(
        bins.apply(rows(x)), bins.layout, np.arange(100.0), np.arange(100), 1, 4, 1 << 20, 0, np.zeros(2, int)
    )
    assert kept.tolist() == [0.26]


def test_the_blend_is_scipys_optimum_and_drops_what_adds_nothing():
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 4000, 3))
    y, weights = np.argmax(2 * first + 0.5 * second + rng.gumbel(size=first.shape), axis=1), rng.uniform(0.5, 2, 4000)
    kept, found = weighing.chosen(
        [first, noise, second], [True] * 3, np.full(3, 1e-3), Judges(Targets(3), y, weights), np.zeros(3, bool)
    )

    def loss(w):
        return log_loss(y, softmax(w[0] * first + w[1] * second, axis=1), sample_weight=weights)

    assert kept == [0, 2] and found.weights == pytest.approx(minimize(loss, [1, 1]).x, abs=0.02)
    labels = 3 + 0.7 * first[:, 0] + 0.3 * second[:, 0] + rng.normal(size=4000)
    members = [3 + first[:, :1], 9 + noise[:, :1], 3 + second[:, :1]]
    kept, found = weighing.chosen(
        members, [False] * 3, np.full(3, 1e-3), Judges(Targets(1), labels, weights), np.zeros(3, bool)
    )
    assert kept == [0, 2] and found.weights == pytest.approx([0.7, 0.3], abs=0.03)


def test_two_trees_tell_what_a_whole_forest_would_add():
    rng = np.random.default_rng(0)
    signal, noise, *errors = rng.normal(size=(4, 50_000, 1))
    first, second, y, ones = signal + 3 * errors[0], signal + 3 * errors[1], (signal + noise)[:, 0], np.ones(50_000)
    assert weighing.promise(first, second, 9, 0 * signal, Judges(Targets(1), y, ones)) == pytest.approx(0.25, abs=0.02)
    assert weighing.promise(first, second, 9, signal, Judges(Targets(1), y, ones)) < 0.001


def test_columns_of_noise_are_soon_left_alone():
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(size=(16_000, 6)), rng.integers(0, 300, 16_000)]
    truth = 5 + np.sin(12 * x[:, 0]) * np.cos(9 * x[:, 1])
    y = truth + 0.5 * rng.normal(size=len(x))

    def error(width, categories):
        predict = fitted(x[:8000, :width], y[:8000], 1, categories)
        return np.mean((predict(x[8000:, :width])[:, 0] - y[8000:]) ** 2) ** 0.5

    assert error(7, {6: 300}) < 1.02 * error(2, None)


def test_features_that_act_only_together_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(12_000, 6))
    truth = (x[:, :3] > 0.5).sum(axis=1) % 2 + x[:, 3]
    predict = fitted(x[:6000], truth[:6000] + 0.3 * rng.normal(size=6000), 1)
    assert np.std(predict(x[6000:])[:, 0] - truth[6000:]) < 0.3  # It is 0.5 without the first three.
