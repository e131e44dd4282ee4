"""Shapley values, against their definition."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from deepforest_spark import DeepForestClassifier
from deepforest_spark.local import ForestClassifier, ForestRegressor
from deepforest_spark.trees.shapley import Slots, add_shapley_values
from tests.forest.helpers import LIMITS, boosted, mixed_table, slow_bin
from tests.forest.test_monotone import contrary
from tests.frames import column


def expected_vote(tree, cells, row, players, known, outputs, node=0):
    """Where the coalition `known` follows the row, and the others follow the training rows."""
    first, left = tree.nodes[node].tolist()
    if left < 0:
        entries = tree.entries[~left : ~left + first]
        return np.bincount(entries & 0xFFFF, entries >> 16, outputs)
    test = max(first, ~first)
    feature = test >> 9 if first >= 0 else tree.maps[test >> 9] >> 1
    shares = 2.0 ** (tree.shares[left : left + 2] / -16)
    if players[feature] in known:
        shares = np.eye(2)[int((slow_bin(tree, first, cells, row) + (test >> 8 & 1)) % 256 > test & 255)]
    sides = [expected_vote(tree, cells, row, players, known, outputs, left + side) for side in range(2)]
    return shares @ sides / shares.sum()


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 3]))
def test_they_are_the_mean_gains_over_all_coalitions(seed, outputs):
    rng = np.random.default_rng(seed)
    x, bins, cells = mixed_table(rng, 1500)
    score = np.nan_to_num(x[:, 0] * x[:, 1] + x[:, 2] * (x[:, 3] > 200) + x[:, 4:40].sum(axis=1))
    y = 1e6 * score if outputs == 1 else score.astype(int) % outputs
    trees = boosted(cells, bins.layout, y, outputs, None, LIMITS._replace(model_bytes=20_000))
    trees = type(trees).concat(trees.trees()[:4])
    count = 5
    players = rng.integers(0, count, bins.layout.width)
    base, parts = np.zeros(outputs), np.zeros((40, count, outputs))
    add_shapley_values(trees, cells.slice(0, 40), players, Slots(players, count), base, parts)

    row = int(rng.integers(40))
    coalitions = [frozenset(each) for size in range(count + 1) for each in combinations(range(count), size)]
    worth = {
        each: sum(expected_vote(tree, cells, row, players, each, outputs) for tree in trees.trees())
        for each in coalitions
    }
    for player in range(count):
        gains = [
            (worth[each | {player}] - worth[each]) / math.comb(count - 1, len(each))
            for each in coalitions
            if player not in each
        ]
        assert parts[row, player] == pytest.approx(sum(gains) / count, abs=1e-6)
    assert base == pytest.approx(worth[frozenset()])
    assert base + parts.sum(axis=1) == pytest.approx(trees.votes(cells, outputs)[:40], abs=1e-6)


def totals(model, table, **more):
    return np.array([np.sum(list(each.values()), axis=0) for each in model.contributions(table, **more)])


@pytest.mark.parametrize("boosters", [1, 2])
def test_exact_parts_add_up_to_the_margin(boosters):
    table, score = contrary(600)
    table["never"] = 1.0
    params = {"exact_contributions": True, "num_boosters": boosters, "select_members": boosters == 1}
    two = ForestClassifier(**params).fit(table, score > 0)
    assert two.contributions_method_ == "TreeSHAP" and two.contributions(table[:1])[0]["never"] == 0
    assert expit(totals(two, table)) == pytest.approx(two.predict_proba(table)[:, 1])
    three = ForestClassifier(**params).fit(table, np.digitize(score, [-1, 1]))
    assert softmax(totals(three, table), axis=1) == pytest.approx(three.predict_proba(table))
    counts = ForestRegressor(loss="poisson", **params).fit(table, score.clip(0), offset=table["other"])
    assert np.exp(totals(counts, table, offset=table["other"])) == pytest.approx(counts.predict(table, table["other"]))


def test_a_model_says_which_method_it_uses(spark):
    table, score = contrary(600)
    data = spark.createDataFrame(table.assign(label=score > 0, id=table.index))
    model = DeepForestClassifier(featuresCols=list(table), exactContributions=True, contributionsCol="parts").fit(data)
    chances = column(model.transform(data))[:, 1]
    for method, link in ("TreeSHAP", expit), ("TreeSHAP, scaled to the prediction", np.array):
        parts = pd.DataFrame(column(model.transform(data), "parts").tolist())
        assert model.contributionsMethod == method
        assert link(parts.sum(axis=1).to_numpy()) == pytest.approx(chances)
        model.setExactContributions(False)

    mixed = ForestRegressor(select_members=False, num_trees=4, max_layers=1).fit(table, score)
    assert mixed.contributions_method_ == "Saabas"
    with pytest.raises(ValueError, match="one layer of boosted trees"):
        mixed.set_params(exact_contributions=True).contributions(table)


@pytest.mark.parametrize("loss", ["squared_error", "absolute"])
def test_exact_parts_add_up_to_a_prediction_that_is_clipped_or_wild(loss):
    x = np.random.default_rng(0).normal(size=(2000, 2))
    for y in np.clip(x.sum(axis=1) + 1, 0, 2), np.where(x[:, 0] > 2.2, 1e6, x[:, 1]):
        model = ForestRegressor(loss=loss, exact_contributions=True).fit(x, y)
        assert totals(model, x) == pytest.approx(model.predict(x), abs=1e-6)
