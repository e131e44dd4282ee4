"""One task's share of a layer: growing sub-forests, and summing their votes on the rows that they left out."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.flat import WHOLE_VOTE, Forest
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from deepforest_spark.trees.linear import LinearVoter
from deepforest_spark.trees.losses import Loss, leaf_quantiles
from deepforest_spark.trees.spec import RANDOM, LayerSpec
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array
from fregata_py.core.threads import map_in_threads

_IMPORTANCE_UNIT = 1 << 32

Voter = Forest | LinearVoter
"""A forest's tree, or one fold's boosted or linear model."""
Grower = Callable[[int, Array], Voter]
"""From a voter's number to the voter. It adds each feature's gain to the array."""


@dataclass(frozen=True)
class Subforest:
    voters: dict[int, Voter]
    gains: Array
    """Each feature's share of a voter's gains, summed over the voters as integers."""


def size_of(voters: dict[int, Voter]) -> Array:
    """Their number of trees, and their bytes."""
    return np.sum([(len(trees), trees.nbytes) for trees in voters.values()], axis=0)


def grow_voters(grower: Grower, numbers: Sequence[int], width: int, threads: int) -> Subforest:
    gains, lock = np.zeros(width, np.int64), threading.Lock()

    def grow(number: int) -> Voter:
        trees = grower(number, own := np.zeros(width))
        with lock:
            gains[:] += (own * (_IMPORTANCE_UNIT / (own.sum() or 1))).astype(np.int64)
        return trees

    return Subforest(dict(zip(numbers, map_in_threads(threads, grow, numbers), strict=True)), gains)


def tree_grower(
    table: BinnedRows,
    weights: Array,
    groups: Groups,
    spec: LayerSpec,
    rule: SplitRule,
    place: tuple[int, int],
    kind: Targets | None = None,
) -> Grower:
    """For the forest at `place`, which is (layer, member). `kind` is needed where leaves may not hold mean targets."""

    def grow(number: int, gains: Array) -> Forest:
        counts, seed = spec.sample(*place, number, groups)
        if not counts.any():  # Only a tiny block can fall wholly in one fold.
            counts = groups.trainable
        tree = table.grow(counts * weights, rule, seed, gains)
        if kind is not None and (kind.has_wild_means or kind.loss.quantile is not None):
            _refill_leaves(tree, table, counts * weights, kind)
        return tree

    return grow


def _refill_leaves(tree: Forest, table: BinnedRows, weights: Array, kind: Targets) -> None:
    """Give each leaf the quantile of its targets, or the mean of its labels where some are on a log scale."""
    leaves = tree.leaves(table.cells)
    totals = np.bincount(leaves, weights, len(tree.nodes))
    filled = np.flatnonzero(totals)
    if kind.loss.quantile is None:
        sums = np.bincount(leaves, weights * kind.decode(table.targets), len(tree.nodes))
        values = kind.encode(sums[filled] / totals[filled])
    else:
        values = leaf_quantiles(table.targets, weights, leaves, len(tree.nodes), kind.loss.quantile)[filled]
    tree.entries[~tree.nodes[filled, 1]] = values.astype(np.int64) << 16


def held_out_votes(
    voters: dict[int, Voter], cells: Cells, groups: Groups, spec: LayerSpec, place: tuple[int, int]
) -> Array:
    """For each row, the summed votes of the voters that left it out, and then their number."""
    votes = np.zeros((cells.height, spec.outputs + 1), np.int64)
    for number, trees in voters.items():
        rows = np.flatnonzero(spec.judges(*place, number, groups))
        if isinstance(trees, LinearVoter):
            trees.vote(cells, rows, votes, spec.outputs - 1)
        else:
            trees.vote(cells, rows, votes)
        votes[rows, -1] += 1
    return votes


def vote_type(spec: LayerSpec) -> np.dtype:
    """The narrowest type that holds a member's summed votes."""
    return np.dtype("<i4" if spec.outputs > 1 and spec.trees * WHOLE_VOTE < 2**31 else "<i8")


def pilot(
    cells: Cells, layout: CellLayout, targets: Array, weights: Array, keys: Array | None, kind: Targets, seed: int
) -> float:
    """Roughly the share of the labels that is noise, from a sample. It is 0 unless larger leaves do better there.

    `keys` are the hashes of the rows' groups, if they have any.
    """
    table, groups = BinnedRows(cells, layout, targets, kind.outputs), Groups.apart(cells.height).with_keys(keys)
    kind = replace(kind, loss=Loss())
    spec = LayerSpec((RANDOM, RANDOM), 16, 1, 2, None, 120, kind.outputs, seed)

    def votes(fewest: int, half: int) -> Array:
        grower = tree_grower(table, weights, groups, spec, spec.rule(0, table, fewest, 1 << 33), (0, half))
        return held_out_votes(grow_voters(grower, range(8), layout.width, 1).voters, cells, groups, spec, (0, half))

    def unexplained(fewest: int) -> float:
        """For a forest of many trees: the part of the loss that is due to few trees halves as they double."""
        a, b = votes(fewest, 0), votes(fewest, 1)
        means = (kind.means(v[:, :-1], v[:, -1]) for v in (a, b, a + b))
        first, second, both = (kind.evaluate(each, targets, weights)[0] for each in means)
        return 2 * both - (first + second) / 2

    smooth = unexplained(max(4, round(cells.height**0.5 / 2)))
    return smooth if smooth < unexplained(2) else 0.0
