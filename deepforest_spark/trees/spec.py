"""Which members a layer has, and which rows each tree trains on. It all follows from the seed, so nothing is stored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from fregata_py.core.rows import Array

RANDOM = "random"
EXTRA = "extra"
COMPLETELY_RANDOM = "completely random"
BOOSTED = "boosted"
LINEAR = "linear"
_FOLDS, _SUBSAMPLE, _TREE, _TOP, _THINNING = range(5)
_ROWS_BEYOND = 6  # A node needs so many rows beyond its quantile to be split.
_VOCABULARY_A_VALUE = 16  # Sparse candidates are drawn where they occur, so few are needed, however wide the rows are.


@dataclass(frozen=True)
class LayerSpec:
    kinds: tuple[str, ...]
    """One for each member."""
    trees: int
    """In a forest."""
    blocks: int
    """Tree t trains on block `t % blocks`. It is 1 where trees train on the rows of all the blocks."""
    folds: int
    gamma: float | None
    depth: int
    outputs: int
    """The classes, or 1 for a regressor."""
    seed: int
    groups: int = 0
    """If set, the rows' fold keys number so many groups from 1, and those are dealt to the folds in turn."""

    def is_forest(self, member: int) -> bool:
        """Otherwise it is boosted or linear: it has a model for each fold, and those vote margins."""
        return self.kinds[member] not in (BOOSTED, LINEAR)

    def voters(self, member: int) -> int:
        """Its trees, or its models."""
        return self.trees if self.is_forest(member) else self.folds

    def rule(self, forest: int, table: BinnedRows, min_split: int, most_bytes: int) -> SplitRule:
        kind, width, stored = self.kinds[forest], table.features, table.stored
        if kind == COMPLETELY_RANDOM:
            return blind_rule(table, SplitRule(1, False, self.depth, min_split, most_bytes))
        dense = 0.4 * width if self.outputs == 1 else width**0.5
        sparse = min(table.layout.sparse, _VOCABULARY_A_VALUE * stored) ** 0.5
        rule = SplitRule(max(1, round(dense + sparse)), kind == RANDOM, self.depth, min_split, most_bytes)
        return rule._replace(sparse_share=sparse / max(dense + sparse, 1))

    def _random(self, *place: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, *place])

    def left_out(self, layer: int, forest: int, tree: int, keys: Array) -> Array:
        """The rows of the tree's fold, in any block. Each run of `folds` trees cuts the keys into folds afresh."""
        cut, fold = divmod(tree, self.folds)
        if self.groups:
            filled = min(self.folds, self.groups)
            folds = self._random(_FOLDS, layer, forest, cut).permutation(self.groups) % filled
            return folds.take(keys.astype(np.int64) - 1, mode="clip") == fold % filled
        factor = np.uint64(self._random(_FOLDS, layer, forest, cut).integers(1 << 63)) * np.uint64(2) + np.uint64(1)
        share = 2**64 // self.folds
        return (keys ^ factor) * factor - np.uint64(fold * share) < np.uint64(share)

    def judges(self, layer: int, member: int, voter: int, groups: Groups) -> Array:
        """The rows that a voter does not train on, and so votes on."""
        in_fold = self.left_out(layer, member, voter, groups.keys)
        return in_fold if groups.flags is None else in_fold | groups.flags

    def voter_seed(self, layer: int, member: int, voter: int) -> int:
        return int(self._random(_TREE, layer, member, voter).integers(1 << 63))

    def top_seed(self, layer: int, top: int) -> int:
        return int(self._random(_TOP, layer, top).integers(1 << 63))

    def chances(self, layer: int, top: int, block: int, rows: int) -> Array:
        """A uniform number for each row of a block, by which a region that is too large is thinned."""
        return self._random(_THINNING, layer, top, block).random(rows)

    def sample(self, layer: int, forest: int, tree: int, groups: Groups) -> tuple[Array, int]:
        """How often the tree counts each row of its block, and its seed.

        With gamma, the forest draws rows**gamma rows, and a tree bootstraps those outside its fold up to the block's
        size.
        """
        rows, block = len(groups.keys), tree % self.blocks
        drawn = ~self.judges(layer, forest, tree, groups)
        random = self._random(_TREE, layer, forest, tree)
        if self.gamma is None:
            return drawn, int(random.integers(1 << 63))
        subsample = self._random(_SUBSAMPLE, layer, forest, block).choice(rows, round(rows**self.gamma), replace=False)
        subsample = subsample[drawn[subsample]]
        counts = np.zeros(rows, np.int64)
        if len(subsample):
            counts[subsample] = random.multinomial(rows, np.full(len(subsample), 1 / len(subsample)))
        return counts, int(random.integers(1 << 63))


def min_split(rows: float, unexplained: float, quantile: float | None = None) -> int:
    """The fewest rows that a node is split at. The more of the labels is noise, the more rows a leaf averages."""
    least = 2 if quantile is None else round(_ROWS_BEYOND / min(quantile, 1 - quantile))
    return max(least, int(2 * min(unexplained, 1) ** 3 * rows**0.5))


def blind_rule(table: BinnedRows, rule: SplitRule) -> SplitRule:
    """For trees that ignore the labels: every value that a row has is as likely to be split on."""
    return rule._replace(sparse_share=table.stored / max(table.stored + table.features, 1), blind=True)
