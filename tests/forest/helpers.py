"""Random binned tables of every kind of column, and a slow, obvious walk down a tree."""

import numpy as np
from scipy import sparse

from deepforest_spark.boosting.booster import BoostLimits, BoostTask, boost
from deepforest_spark.boosting.objectives import FoldRows
from deepforest_spark.trees.bins import Bins
from deepforest_spark.trees.cells import ZERO
from deepforest_spark.trees.flat import WHOLE_VOTE
from deepforest_spark.trees.targets import Targets
from tests.solver.helpers import rows

LIMITS = BoostLimits(120, None, 1 << 24, 1 << 24)


def mixed_table(rng, size):
    """Two numbers, a category of one byte and one of two, and 300 sparse features, with gaps in all of them."""
    stored = sparse.random(size, 300, 0.02, random_state=rng, data_rvs=lambda count: rng.integers(-3, 9, count))
    x = np.c_[rng.normal(size=(size, 2)), rng.integers(0, 5, size), 60 * rng.integers(0, 9, size), stored.toarray()]
    x[(rng.random(x.shape) < 0.05) & (x != 0)] = np.nan
    bins = Bins.of(rows(x), x.shape[1], categories={2: 5, 3: 500})
    return x, bins, bins.apply(rows(x))


def boosted(cells, layout, y, outputs, weights=None, limits=LIMITS):
    """Every fourth row is held out."""
    weights, held = np.ones(len(y)) if weights is None else weights, np.arange(len(y)) % 4 == 0
    task = BoostTask(layout, Targets(outputs), limits, np.zeros(layout.width, int), 0)
    fold = FoldRows(y * 1.0, weights, np.flatnonzero(~held | held.all()), np.flatnonzero(held))
    return boost(cells, fold, task, np.zeros(layout.width))


def slow_bin(tree, test, cells, row):
    dense = cells.dense[row].tolist()
    if test < 0:
        column, shape, *words = tree.maps[~test >> 9 :].tolist()
        code, bits = dense[column // 2] + (256 * dense[column // 2 + 1] if column % 2 else 0), 2 ** (shape % 4)
        word, bit = divmod(bits * (code if code < shape // 4 else 0), 32)
        return (words[word] >> bit) % 2**bits
    stored = {entry >> 8: entry & 255 for entry in cells.entries[cells.indptr[row] : cells.indptr[row + 1]].tolist()}
    return dense[test >> 9] if test >> 9 < len(dense) else stored.get((test >> 9) - len(dense), ZERO)


def slow_votes(forest, cells, outputs):
    votes = np.zeros((cells.height, outputs), np.int64)
    for tree in forest.trees():
        for row in range(cells.height):
            first, second = tree.nodes[0].tolist()
            while second >= 0:
                test = max(first, ~first)
                right = (slow_bin(tree, first, cells, row) + (test >> 8 & 1)) % 256 > test & 255
                first, second = tree.nodes[second + right].tolist()
            if first == 0:
                votes[row, ~second] += WHOLE_VOTE
            for entry in tree.entries[~second : ~second + first]:
                votes[row, entry & 0xFFFF] += entry >> 16
    return votes


def same(one, other):
    ours, theirs = (model._scorer.stored()[1] | {"shares": model._importances} for model in (one, other))
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)
