"""From a sample's gradients to a tree: which features it sees, and in what units."""

from __future__ import annotations

import math

import numpy as np

from deepforest_spark.boosting import best_first, sampling
from deepforest_spark.boosting.best_first import Sample, TreeRule, Workspace
from deepforest_spark.trees.cells import HIGH_BYTE, MISSING, ZERO, CellLayout, Cells
from deepforest_spark.trees.flat import Forest
from fregata_py.core.rows import Array

_POOL_WORDS, _MAP_WORDS = 1 << 21, 1 << 18
SPARSE_FEATURES = 64
"""That one tree sees."""
_HALF = 2.0**30  # A lane's half holds 31 bits and a sign.
_RARE_ROWS = 4  # A level with fewer can teach a tree nothing.
_LOST_SHARE = 0.005


def _useful_codes(counts: Array) -> int:
    """Levels go from the commonest down, and a histogram's cost is its length. So a tail of rare ones joins code 0.

    The tail's levels that are not rare may have only the share `_LOST_SHARE` of the rows.
    """
    lost = np.cumsum(np.where(counts >= _RARE_ROWS, counts, 0)[::-1])
    return max(int(np.count_nonzero(lost > _LOST_SHARE * counts.sum())), 2)


class TreeGrower:
    """For one table. It keeps its buffers from tree to tree."""

    def __init__(
        self, cells: Cells, layout: CellLayout, targets: Array, outputs: int, most_bytes: int, directions: Array
    ) -> None:
        """`directions` has one for each feature: 1 if a vote may only rise with it, -1 if only fall, or else 0."""
        self._directions = directions
        self._cells, self._layout, self._targets, self._outputs = cells, layout, targets, outputs
        self._levels = np.append(layout.levels, np.zeros(layout.vectors + layout.sparse, np.int64))
        self._lowest, highest = np.zeros(layout.width, np.int64), np.zeros(layout.width, np.int64)
        is_varied = np.zeros(layout.dense, bool)
        for start in range(0, cells.height, 4096):
            strip = cells.dense[start : start + 4096]
            highest[: layout.dense] = np.maximum(highest[: layout.dense], (strip + np.uint8(1)).max(axis=0) - 1.0)
            is_varied |= (strip != cells.dense[0]).any(axis=0)
        self._lowest[layout.dense :] = highest[layout.dense :] = ZERO
        kinds = np.unique(cells.entries[cells.entries & 255 != MISSING]).astype(np.int64)
        np.minimum.at(self._lowest, layout.dense + (kinds >> 8), kinds & 255)
        np.maximum.at(highest, layout.dense + (kinds >> 8), kinds & 255)
        self._sizes = np.where(self._levels > 0, self._levels, highest - self._lowest + 2)
        for column in np.flatnonzero(self._levels > 256).tolist():
            self._sizes[column] = _useful_codes(np.bincount(cells.codes(column, self._levels[column])))
        dense = self._levels[: layout.dense]
        self.columns = np.flatnonzero((is_varied | (dense > 256)) & (dense != HIGH_BYTE))
        """The dense features that can split."""
        self._agreeing = np.full(layout.width, -1)
        self._agreeing[len(layout.levels) : layout.dense] = np.arange(layout.vectors) % outputs
        self._pool, self._maps = np.zeros(0, np.int64), np.zeros(_MAP_WORDS, np.uint32)
        self._most_words = max(_POOL_WORDS // 8, most_bytes // 8)

    def _screened(self, rows: Array, sketched: Array, ridge: float, random: np.random.Generator) -> Array:
        """The sparse features whose presence would gain most at the root, with some luck."""
        if not self._layout.sparse:
            return np.zeros(0, np.int64)
        sums, totals = np.zeros((self._layout.sparse, len(sketched))), sketched.sum(axis=1)
        sampling.screen(self._cells.indptr, self._cells.entries, rows, sketched, sums)
        present = np.flatnonzero(sums[:, 0])
        hessians = sums[present, 0]
        gradients = sums[present, 1:] - hessians[:, None] * totals[1:] / totals[0]
        gains = np.einsum("fd,fd->f", gradients, gradients) / (hessians + ridge) * random.uniform(0.5, 1, len(present))
        if len(present) > SPARSE_FEATURES:
            present = present[gains >= np.partition(gains, -SPARSE_FEATURES)[-SPARSE_FEATURES]]
        return present[:SPARSE_FEATURES]

    def grow(
        self, rows: Array, sketched: Array, columns: Array, rule: TreeRule, random: np.random.Generator, gains: Array
    ) -> Forest:
        """A tree whose leaves vote their own numbers, with no shares yet. The rule is in the units of `sketched`."""
        cells, sparse = self._cells, self._screened(rows, sketched, rule.ridge + rule.least_hessian, random)
        features, place_of = np.append(columns, self._layout.dense + sparse), np.full(self._layout.sparse, -1)
        if not len(features) or not sketched[0].any():
            return Forest.of_leaf(np.zeros(1))
        place_of[sparse] = len(columns) + np.arange(len(sparse))
        levels, sizes, lowest = self._levels[features], self._sizes[features], self._lowest[features]
        codes = np.empty((len(rows), len(features)), np.uint16)
        beyond = np.where(levels > 0, 0, sizes - 1)
        sampling.gather(*cells, rows, columns, (levels > 256) * 1, sizes - 1, beyond, lowest, place_of, codes)

        lanes = np.empty((len(rows), 1 + (len(sketched) > 2)), np.int64)
        scale, unit = _HALF / sketched[0].sum(), _HALF / max(np.abs(sketched[1:]).sum(axis=1).max(), 1e-200)
        sampling.pack(sketched, scale, unit, lanes)
        starts = np.append(0, np.cumsum(sizes))
        words = lanes.shape[1] * int(starts[-1])
        leaves = max(2, min(rule.leaves, self._most_words // words))
        if len(self._pool) < leaves * words:
            self._pool = np.zeros(math.ceil(1.1 * leaves * words), np.int64)
        scaled = {name: getattr(rule, name) * scale for name in ("ridge", "least_hessian", "level_prior", "largest")}
        agreeing = self._agreeing[features]
        targets = self._targets[rows if self._layout.vectors else rows[:0]]
        sample = Sample(codes, lanes, starts, features, levels, lowest, agreeing, targets, self._directions[features])
        nodes, own = np.zeros((2 * leaves, 2), np.int32), np.zeros(len(gains))
        buffers = Workspace.of(sample, leaves, self._pool), nodes, self._maps, own
        count, used = best_first.grow(sample, rule._replace(**scaled), self._outputs == 1, *buffers)
        gains += own * (scale / unit / unit)
        numbers, maps = np.arange((count + 1) // 2) << 16, self._maps[:used].copy()
        return Forest.of_tree(nodes[:count], numbers, maps, np.zeros(count, np.uint8))
