"""The trees against scikit-learn's, and against slow, obvious versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes, load_digits
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.cells import MISSING, ZERO, CellLayout, Cells
from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.flat import WHOLE_VOTE, Forest
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.spec import RANDOM, LayerSpec
from fregata_py.core.rows import Csr
from tests.forest.helpers import mixed_table, slow_votes
from tests.solver.helpers import rows
from tests.synthetic import blobs

seeds = st.integers(0, 2**32)


def binned(x):
    return Bins.of(rows(x), x.shape[1]).apply(rows(x)).dense


def grow(bins, y, outputs, rule, weights=None, seed=0, vectors=0):
    weights = np.ones(len(y)) if weights is None else weights
    layout = CellLayout.of_numbers(bins.shape[1] - vectors)._replace(vectors=vectors)
    return BinnedRows(Cells.of(bins), layout, y, outputs).grow(weights, rule, seed, np.zeros(bins.shape[1]))


@given(seeds, st.integers(1, 2000), st.floats(0, 1))
def test_bins_keep_the_order_of_values(seed, distinct, zeros):
    rng = np.random.default_rng(seed)
    x = rng.choice(rng.standard_cauchy(distinct), 3000) * (rng.random(3000) >= zeros)
    x[:5] = np.nan
    bins = binned(x[:, None])[:, 0]
    assert (bins[:5] == MISSING).all() and (bins[5:] < MISSING).all()
    assert (np.diff(bins[5:][np.argsort(x[5:])].astype(int)) >= 0).all()
    values, used = len(np.unique(x[5:])), len(np.unique(bins[5:]))
    assert used == values if values <= 255 else used > 150


@pytest.mark.parametrize("size", [40, 2000])
@pytest.mark.parametrize("classes", [1, 2, 7])
def test_a_tree_that_tries_every_feature_is_scikit_learns(size, classes):
    x, y = blobs(size, max(classes, 3), spread=3)
    bins, weights = binned(x), np.random.default_rng(0).uniform(0.5, 2, size)
    y = np.rint(1e6 * (x[:, 0] * x[:, 1] + y + 100)) if classes == 1 else y % classes
    depth = 2 if size < 100 else 4
    ours = grow(bins, y, classes, SplitRule(1000, True, depth, sample=size), weights).votes(Cells.of(bins), classes)
    if classes == 1:
        assert ours[:, 0] == pytest.approx(DecisionTreeRegressor(max_depth=depth).fit(bins, y, weights).predict(bins))
    else:
        theirs = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(bins, y, weights).predict_proba(bins)
        assert ours / WHOLE_VOTE == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize(("search", "peer"), [(True, RandomForestClassifier), (False, ExtraTreesClassifier)])
def test_a_forest_is_as_accurate_as_scikit_learns(search, peer):
    x, y = load_digits(return_X_y=True)
    bins = binned(x)
    forest = Forest.concat([grow(bins[::2].copy(), y[::2], 10, SplitRule(8, search), seed=seed) for seed in range(100)])
    theirs = peer(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2])
    assert np.mean(forest.votes(Cells.of(bins[1::2].copy()), 10).argmax(axis=1) == y[1::2]) > theirs - 0.01


def test_a_regression_forest_is_as_accurate_as_scikit_learns():
    x, y = load_diabetes(return_X_y=True)
    bins = binned(x)
    forest = Forest.concat([grow(bins[::2].copy(), y[::2], 1, SplitRule(4, True), seed=seed) for seed in range(100)])
    theirs = RandomForestRegressor(random_state=0).fit(x[::2], y[::2]).predict(x[1::2])
    assert np.std(forest.votes(Cells.of(bins[1::2].copy()), 1)[:, 0] / 100 - y[1::2]) < 1.03 * np.std(theirs - y[1::2])


@pytest.mark.parametrize("like", ["low", "high", "neither"])
def test_missing_values_go_where_they_belong(like):
    x = np.random.default_rng(0).normal(size=(600, 1))
    y = (x[:, 0] > 0) * 1.0
    x[:100], y[:100] = np.nan, {"low": 0, "high": 1, "neither": 2}[like]
    bins = binned(x)
    forest = Forest.concat([grow(bins, y, 3, SplitRule(1, True, 2), seed=seed) for seed in range(10)])
    assert np.mean(forest.votes(Cells.of(bins), 3).argmax(axis=1) == y) > 0.99


@given(seeds, st.sampled_from([1, 2, 9]), st.booleans(), st.integers(0, 30), st.integers(100, 20_000))
def test_any_tree_is_sound_in_budget_and_votes_as_it_is_written(seed, outputs, search, depth, most_bytes):
    rng = np.random.default_rng(seed)
    size, width = rng.integers(1, 300), rng.integers(1, 6)
    bins = rng.choice([*rng.integers(0, 256, rng.integers(1, 40)), 0, 254, 255], (size, width)).astype("u1")
    y, weights = rng.integers(0, max(outputs, 1000 * (outputs == 1)), size), 10 ** rng.uniform(-9, 2, size)
    tree = grow(bins, y, outputs, SplitRule(2, search, depth, 2, most_bytes, 32), weights, seed)
    Forest.checked(tree.arrays(), CellLayout.of_numbers(width), outputs)
    assert tree.nbytes <= most_bytes
    others = rng.integers(0, 256, (30, width), np.uint8)
    votes = Forest.concat([tree, tree]).votes(Cells.of(others), outputs)
    assert np.array_equal(votes, 2 * slow_votes(tree, Cells.of(others), outputs))
    assert (np.abs(votes.sum(axis=1) - 2 * WHOLE_VOTE) < 10).all() if outputs > 1 else votes.max() <= 2 * y.max()


@given(seeds, st.booleans())
def test_a_full_tree_fits_distinct_rows_exactly(seed, search):
    rng = np.random.default_rng(seed)
    bins = rng.permutation(np.unique(rng.choice(np.array([0, 1, 254, 255], "u1"), (200, 5)), axis=0))
    y = rng.integers(0, 4, len(bins))
    assert np.array_equal(
        grow(bins, y, 4, SplitRule(1, search, sample=16), seed=seed).votes(Cells.of(bins), 4).argmax(axis=1), y
    )


@given(seeds, st.booleans(), st.sampled_from([2, 120]))
def test_categories_and_sparse_features_are_split_as_they_are_voted_on(seed, search, depth):
    """A shallow tree's rows go node by node, and a deep one's level by level."""
    rng = np.random.default_rng(seed)
    (_, bins, cells), y = mixed_table(rng, 150), rng.integers(0, 3, 150)
    rule = SplitRule(2, search, depth, sample=32, sparse_share=0.4)
    tree = BinnedRows(cells, bins.layout, y, 3).grow(np.ones(150), rule, seed, np.zeros(bins.layout.width))
    Forest.checked(tree.arrays(), bins.layout, 3)
    assert np.array_equal(tree.votes(cells, 3), slow_votes(tree, cells, 3))
    assert depth == 2 or np.mean(tree.votes(cells, 3).argmax(axis=1) == y) > 0.98


@given(seeds)
def test_sparse_bins_keep_the_order_of_values_and_of_features(seed):
    x, bins, cells = mixed_table(np.random.default_rng(seed), 400)
    found = np.full((len(x), bins.layout.sparse), ZERO)
    found[np.repeat(np.arange(len(x)), np.diff(cells.indptr)), cells.entries >> 8] = cells.entries & 255
    values = x[:, bins.owners[bins.layout.dense :]]
    assert bins.layout.sparse > 250 and np.array_equal(found == MISSING, np.isnan(values))
    assert np.array_equal(found == ZERO, values == 0)
    assert (np.diff(np.take_along_axis(found, np.argsort(values, axis=0), 0), axis=0) >= 0).all()
    given = rows(x)
    backwards = Csr(len(given.values) - given.indptr[::-1], given.indices[::-1].copy(), given.values[::-1].copy())
    assert np.array_equal(bins.apply(backwards).take(np.arange(len(x))[::-1]).entries, cells.entries)


def test_a_categorys_code_is_0_for_whatever_is_not_one_of_its_indices():
    bins = Bins.of(rows(np.array([[0, 0.5], [299, 1]])), 2, categories={0: 0, 1: 2})
    cells = bins.apply(rows(np.c_[[0, 299, 300, -1, 0.5, np.nan], np.zeros(6)]))
    assert bins.kinds.tolist() == [301, 0] and cells.codes(0, 301).tolist() == [1, 300, 0, 0, 0, 0]


@given(seeds)
def test_a_damaged_forest_is_refused_or_safe(seed):
    x, y = blobs(60, 3, spread=3)
    bins, rng = binned(x), np.random.default_rng(seed)
    arrays = grow(bins, y, 3, SplitRule(2, True, 3)).arrays()
    flat = arrays[rng.choice(["sizes", "nodes", "entries"])].reshape(-1)
    flat[rng.integers(len(flat))] = rng.choice([-1, 0, 1, 50, 1 << 30, -(1 << 30), rng.integers(-9999, 9999)])
    try:
        tree = Forest.checked(arrays, CellLayout.of_numbers(6), 3)
    except ValueError as error:
        assert "do not describe a forest" in str(error)
    else:
        assert np.array_equal(tree.votes(Cells.of(bins), 3), slow_votes(tree, Cells.of(bins), 3))


def test_each_row_is_left_out_by_its_share_of_trees():
    spec = LayerSpec((RANDOM,), 24, 2, 4, None, 9, 2, 0)
    counts = np.array([spec.sample(1, 0, tree, Groups.apart(1000))[0] for tree in range(24)])
    assert ((counts == 0).sum(axis=0) == 6).all() and (abs(counts.mean(axis=1) - 0.75) < 0.05).all()
    assert len(np.unique(counts, axis=0)) == 24


def test_copies_share_a_fold():
    bins = np.tile(binned(blobs(500)[0]), (2, 1))
    counts = LayerSpec((RANDOM,), 4, 1, 4, None, 9, 2, 0).sample(
        1, 0, 0, Groups.of(Cells.of(bins), 6, np.arange(1000) // 500)
    )[0]
    assert np.array_equal(counts[:500], counts[500:]) and 0.7 < counts.mean() < 0.8


@pytest.mark.parametrize("outputs", [1, 2])
def test_no_split_goes_against_a_class_vector(outputs):
    y = np.random.default_rng(0).integers(0, 2, 200)
    votes = (100 * np.column_stack([1 - y, y])[:, -outputs:]).astype("u1")
    rule = SplitRule(2, True)
    assert [len(grow(bins, y, outputs, rule, vectors=outputs).nodes) for bins in (votes, 100 - votes)] == [3, 1]


def test_little_bootstraps_share_a_subsample_and_weigh_as_the_block():
    spec = LayerSpec((RANDOM, RANDOM), 30, 1, 3, 0.7, 9, 2, 0)
    first, second = (
        np.array([spec.sample(1, forest, tree, Groups.apart(10_000))[0] for tree in range(30)]) for forest in (0, 1)
    )
    assert (first.sum(axis=1) == 10_000).all()
    assert first.any(axis=0).sum() == round(10_000**0.7)
    assert (first.any(axis=0) & second.any(axis=0)).sum() < 100
