"""Tails, wild labels and copies, with no Spark."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.cells import Cells
from deepforest_spark.trees.copies import Groups, bin_hashes
from deepforest_spark.trees.extremes import LabelSketch, Tails
from deepforest_spark.trees.targets import Targets
from tests.forest.test_honesty import imbalanced
from tests.forest.test_trees import binned
from tests.solver.helpers import rows

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 900), st.integers(1, 4))
def test_tails_are_the_ends_of_all_the_values(seed, count, parts):
    x = np.random.default_rng(seed).normal(size=(count, 2))
    total = Tails(2)
    for part in np.array_split(x, parts):
        own = Tails(2)
        own.add(rows(np.vstack([part, [[np.nan, 0]]])))
        total.merge(own)
    ordered = np.sort(x[:, 1])
    assert sorted(total.of(1)) == sorted([*ordered[:256], *ordered[-256:]])


@pytest.mark.parametrize("sampled", [100_000, 2000])
def test_a_bin_holds_a_small_part_of_the_rows_beyond_it(sampled):
    x, tails = np.random.default_rng(0).lognormal(size=(100_000, 1)), Tails(1)
    tails.add(rows(x))
    counts = np.bincount(Bins.of(rows(x[:sampled]), 1, tails, sampled / len(x)).apply(rows(x)).dense[:, 0])
    for side in counts, counts[::-1]:
        beyond = np.cumsum(side)
        assert (side / beyond)[(beyond >= 20) & (beyond <= 250)].max() < 0.3
    assert counts.max() < 0.015 * len(x)


def sketch(labels, parts=1):
    hashes = np.random.default_rng(0).integers(0, 2**64, len(labels), np.uint64)
    return LabelSketch.merged(map(LabelSketch.of, np.array_split(labels, parts), np.array_split(hashes, parts)))


USUAL = {
    "normal": lambda rng: rng.normal(size=20_000),
    "heavy-tailed": lambda rng: rng.lognormal(0, 2.5, 20_000),
    "mostly zero": lambda rng: (rng.random(20_000) < 0.05) * rng.lognormal(4, 2, 20_000),
    "rare payouts": lambda rng: rng.random(20_000) + 300 * (rng.random(20_000) < 0.005),
    "two values, and rounding": lambda rng: (rng.random(20_000) < 0.02) + 0.1 * 3 * rng.choice([1, 1 + 2e-16], 20_000),
    "two far modes": lambda rng: rng.normal(size=20_000) + 1e9 * (rng.random(20_000) < 0.3),
}


@pytest.mark.parametrize("kind", USUAL)
def test_usual_labels_keep_one_linear_scale(kind):
    labels = USUAL[kind](np.random.default_rng(0))
    assert sketch(labels).usual_range() == (labels.min(), labels.max())


@pytest.mark.parametrize("wild", [[1e3] * 2, [-1e140, -1e139, 1e9], [1e15] * 900, [1e4, 1e5, 1e6, 1e7], [999_999] * 60])
@pytest.mark.parametrize("parts", [1, 7])
def test_wild_labels_cost_no_label_its_precision(wild, parts):
    usual = np.random.default_rng(0).normal(size=100_000)
    labels = np.r_[wild, usual]
    low, high = sketch(labels, parts).usual_range()
    assert low == usual.min() and np.quantile(usual, 0.999) < high <= usual.max()
    targets = Targets.of_numbers(sketch(labels, parts))
    np.testing.assert_allclose(targets.decode(targets.encode(labels)), labels, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("lone", [[1e3], [-1e140, 1e9], [1e20]])
@pytest.mark.parametrize("kind", ["normal", "rare payouts"])
def test_a_lone_label_counts_as_the_nearest_other(kind, lone):
    usual = USUAL[kind](np.random.default_rng(0))
    labels = np.r_[np.array(lone) * usual.max(), usual]
    targets = Targets.of_numbers(sketch(labels))
    np.testing.assert_allclose(targets.decode(targets.encode(labels)), labels.clip(usual.min(), usual.max()), atol=1e-9)


def test_a_default_row_is_natural_but_an_oversampled_one_is_not():
    x, y = imbalanced(2000, 0)
    x[:300] = 0
    groups = Groups.of(Cells.of(binned(x)), 10, y.astype(int))
    assert (groups.keys != bin_hashes(binned(x), 10)).tolist() == [True] * 300 + [
        False
    ] * 1700 and not groups.repetitive
    x, y = np.vstack([x[300:], np.tile(x[-5:] + 1, (100, 1))]), np.r_[np.zeros(1700, int), np.ones(500, int)]
    groups = Groups.of(Cells.of(binned(x)), 10, y)
    assert groups.repetitive and np.array_equal(groups.keys, bin_hashes(binned(x), 10))


def test_repeats_that_chance_explains_are_natural_and_others_are_copies():
    levels = np.random.default_rng(0).integers(0, 10, (3000, 3))
    one_hot, copies = np.eye(10)[levels].reshape(3000, -1), np.tile(imbalanced(1000, 0)[0], (3, 1))
    for x, natural in (levels * 1.0, True), (one_hot, True), (copies, False):
        groups = Groups.of(Cells.of(binned(x)), x.shape[1], np.zeros(3000, int))
        assert groups.repetitive and (groups.keys != bin_hashes(binned(x), x.shape[1])).tolist() == [natural] * 3000
