"""Which forests a layer has, and which rows each tree trains on. It all follows from the seed, so nothing is stored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.grow import SplitRule
from fregata_py.core.rows import Array

RANDOM, EXTRA, COMPLETELY_RANDOM = "random", "extra", "completely random"
_FOLDS, _SUBSAMPLE, _TREE = range(3)


@dataclass(frozen=True)
class LayerSpec:
    kinds: tuple[str, ...]
    """One for each forest."""
    trees: int
    """In a forest. Tree t trains on block `t % blocks`."""
    blocks: int
    folds: int
    gamma: float | None
    depth: int
    outputs: int
    """The classes, or 1 for a regressor."""
    seed: int

    def rule(self, forest: int, width: int, min_split: int, most_bytes: int) -> SplitRule:
        candidates = max(1, round(0.4 * width if self.outputs == 1 else width**0.5))
        kind = self.kinds[forest]
        return SplitRule(
            1 if kind == COMPLETELY_RANDOM else candidates, kind == RANDOM, self.depth, min_split, most_bytes
        )

    def _random(self, *place: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, *place])

    def left_out(self, layer: int, forest: int, tree: int, keys: Array, portions: Array | float = 1.0) -> Array:
        """The rows of the tree's fold, in any block. Each run of `folds` trees cuts the keys into folds afresh."""
        cut, fold = divmod(tree, self.folds)
        factor = np.uint64(self._random(_FOLDS, layer, forest, cut).integers(1 << 63)) * np.uint64(2) + np.uint64(1)
        share = 2**64 // self.folds
        return (keys ^ factor) * factor - np.uint64(fold * share) < portions * float(share)

    def sample(self, layer: int, forest: int, tree: int, groups: Groups) -> tuple[Array, int]:
        """How often the tree counts each row of its block, and its seed.

        With gamma, the forest draws rows**gamma rows, and a tree bootstraps those outside its fold up to the block's
        size.
        """
        rows, block = len(groups.keys), tree % self.blocks
        drawn = ~self.left_out(layer, forest, tree, groups.fold_keys, groups.held_out)
        if groups.dropped is not None:
            drawn &= ~self.left_out(layer, forest, tree, groups.keys, groups.dropped)
        random = self._random(_TREE, layer, forest, tree)
        if self.gamma is None:
            return drawn, int(random.integers(1 << 63))
        subsample = self._random(_SUBSAMPLE, layer, forest, block).choice(rows, round(rows**self.gamma), replace=False)
        subsample = subsample[drawn[subsample]]
        counts = np.zeros(rows, np.int64)
        if len(subsample):
            counts[subsample] = random.multinomial(rows, np.full(len(subsample), 1 / len(subsample)))
        return counts, int(random.integers(1 << 63))


def min_split(rows: float, unexplained: float) -> int:
    """The fewest rows that a node is split at. The more of the labels is noise, the more rows a leaf averages."""
    return max(2, int(2 * min(unexplained, 1) ** 3 * rows**0.5))
