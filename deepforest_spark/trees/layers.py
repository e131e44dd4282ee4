"""One block's share of a layer: growing sub-forests, and summing their votes as they go."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.flat import WHOLE_VOTE, Forest
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.spec import RANDOM, LayerSpec
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array

_IMPORTANCE_UNIT = 1 << 32


@dataclass(frozen=True)
class Subforest:
    trees: Forest
    votes: Array
    """For each row of the block, the summed votes of the trees that left it out, and then their number."""
    gains: Array
    """Each feature's share of a tree's fall in impurity, summed over the trees as integers."""


def grow_subforest(
    table: BinnedRows, weights: Array, groups: Groups, spec: LayerSpec, rule: SplitRule,
    place: tuple[int, int], trees: Sequence[int], threads: int,
) -> Subforest:  # fmt: skip
    """Grow the numbered trees of the forest at `place`, which is (layer, forest)."""
    rows, width = table.bins.shape
    votes, gains = np.zeros((rows, spec.outputs + 1), np.int64), np.zeros(width, np.int64)
    lock = threading.Lock()

    def grow(number: int) -> Forest:
        counts, seed = spec.sample(*place, number, groups)
        if not counts.any():  # Only a tiny block can fall wholly in one fold.
            counts = np.ones(rows)
        own, held = np.zeros(width), np.flatnonzero(spec.left_out(*place, number, groups.fold_keys, groups.held_out))
        tree = table.grow(counts * weights, rule, seed, own)
        with lock:
            _vote_on(tree, table.bins, held, votes)
            gains[:] += (own * (_IMPORTANCE_UNIT / (own.sum() or 1))).astype(np.int64)
        return tree

    with ThreadPoolExecutor(threads) as pool:
        return Subforest(Forest.concat(list(pool.map(grow, trees))), votes, gains)


def foreign_votes(
    trees: Iterable[tuple[int, Forest]],
    bins: Array,
    keys: Array,
    copied: Array,
    spec: LayerSpec,
    place: tuple[int, int],
) -> Array:
    """The votes, laid out as a sub-forest's, of other blocks' numbered trees.

    They all vote on a row that has no copy. On a `copied` one, only those that left its fold out do.
    """
    votes, unique = np.zeros((len(bins), spec.outputs + 1), np.int64), ~copied
    for number, tree in trees:
        _vote_on(tree, bins, np.flatnonzero(unique | spec.left_out(*place, number, keys)), votes)
    return votes


def _vote_on(tree: Forest, bins: Array, rows: Array, votes: Array) -> None:
    tree.vote(bins, rows * bins.shape[1], rows, votes)
    votes[rows, -1] += 1


def vote_type(spec: LayerSpec) -> np.dtype:
    """The narrowest type that holds a forest's summed votes."""
    return np.dtype("<i4" if spec.outputs > 1 and spec.trees * WHOLE_VOTE < 2**31 else "<i8")


def pilot(bins: Array, targets: Array, weights: Array, kind: Targets, seed: int) -> float:
    """Roughly the share of the labels that is noise, from a sample. It is 0 unless larger leaves do better there."""
    table, spec = BinnedRows(bins, targets, kind.outputs), LayerSpec((RANDOM,), 16, 1, 2, None, 120, kind.outputs, seed)
    groups = Groups.apart(len(bins))

    def unexplained(fewest: int) -> float:
        """For a forest of many trees: the part of the loss that is due to few trees halves as they double."""
        rule = spec.rule(0, bins.shape[1], fewest, 1 << 33)
        a, b = (grow_subforest(table, weights, groups, spec, rule, (0, half), range(8), 1).votes for half in (0, 1))
        first, second, both = (kind.evaluate(v[:, :-1], v[:, -1], targets, weights)[0] for v in (a, b, a + b))
        return 2 * both - (first + second) / 2

    smooth = unexplained(max(4, round(len(bins) ** 0.5 / 2)))
    return smooth if smooth < unexplained(2) else 0.0
