"""One boosted model: rounds of trees, until the held-out rows stop gaining."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from deepforest_spark.boosting import monotone, sampling
from deepforest_spark.boosting.best_first import TreeRule
from deepforest_spark.boosting.idle import IdleFeatures
from deepforest_spark.boosting.objectives import BoostingObjective, FoldRows, LeafSums, Scale
from deepforest_spark.boosting.trees import SPARSE_FEATURES, TreeGrower
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.flat import NODE_BYTES, Forest, set_shares
from deepforest_spark.trees.masks import MOST_LEAVES
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array

MOST_CLASSES = 100
"""Every leaf and every row holds a number for each class."""
_MOST_ROUNDS = 3000
_PATIENCE = 20  # Rounds with no gain, at the lowest rate.
_TOLERANCE = 3e-4  # The share of the held-out loss that those rounds must gain,
_NEGLIGIBLE = 1e-5  # beyond this share of the first loss.
_LAST_CHANCE = 30  # Rounds.
_RATE = 0.1
_QUICKER_PAST = 50_000  # Rows. With four times as many, twice the rate does as well in half the rounds.
_CLASSES_QUICKER_PAST = 2500  # The same for many classes, each of which is fitted less by a tree that serves them all.
_SAMPLED_SHARE = 0.6
_SAMPLED_ROWS = 100_000  # A larger sample grows as the root of the rows.
_RIDGE = 0.3  # On a leaf's step, in units of the noise,
_RIDGE_ROWS = 8  # and so many average rows besides.
_LEAF_ROWS = 3
_LEVEL_ROWS = 10  # Average rows that are added to a level, to order the levels.
_JUDGES = 1 << 16  # Of the held-out rows, to stop by.


def row_bytes(layout: CellLayout, stored: float, outputs: int) -> int:
    """What `boost` needs for a row that has so many sparse values. Its cells count twice, since it copies them."""
    seen = _seen_features(layout.dense) + min(layout.sparse, SPARSE_FEATURES)
    return int(2 * (layout.dense + 4 * stored) + 96 + 16 * (outputs if outputs > 2 else 1) + 2 * _SAMPLED_SHARE * seen)


def _seen_features(features: int) -> int:
    return max(min(3, features), round(min(0.7 * features, 3 * features**0.5)))


class BoostLimits(NamedTuple):
    depth: int
    min_split: int | None
    model_bytes: int
    histogram_bytes: int


class BoostTask(NamedTuple):
    """All but the rows."""

    layout: CellLayout
    kind: Targets
    limits: BoostLimits
    directions: Array
    """As for `TreeGrower`."""
    seed: int
    earlier: Forest | None = None
    """Trees whose votes the new ones add to."""


def boost(cells: Cells, rows: FoldRows, task: BoostTask, gains: Array) -> Forest:
    """Trees that end where the loss of the judging rows is least. `Targets.means` says what their votes are."""
    rounds = _Rounds(cells, rows, task)
    trees = [rounds.first_tree]
    losses = [rounds.objective.held_out_loss()]
    size = 0
    best = 0
    pending_gains = np.zeros(len(gains))
    last_chance = 0  # The round until which the idle features are tried again, once the others are spent.
    while len(trees) <= _MOST_ROUNDS:
        if len(trees) > last_chance and not _is_gaining(losses, rounds.patience):
            if last_chance or not rounds.idle.admit_for(_LAST_CHANCE):
                break
            last_chance = len(trees) + _LAST_CHANCE
        tree = rounds.advance(pending_gains)
        size += tree.nbytes
        if size > task.limits.model_bytes:
            break
        trees.append(tree)
        losses.append(rounds.objective.held_out_loss())
        if losses[-1] < losses[best]:
            best = len(trees) - 1
            gains += pending_gains
            pending_gains[:] = 0
    return Forest.concat(trees[: best + 1])


def _is_gaining(losses: list[float], patience: int) -> bool:
    wait = max(patience, len(losses) // 8)
    return len(losses) <= wait or min(losses[-wait:]) < min(losses[:-wait]) * (1 - _TOLERANCE) - _NEGLIGIBLE * losses[0]


class _Rounds:
    """It has a copy of the training rows and then the judges, with weights that average 1."""

    def __init__(self, cells: Cells, rows: FoldRows, task: BoostTask) -> None:
        self._task = task
        self._count = count = len(rows.training)
        order = np.append(rows.training, rows.judging[:_JUDGES])
        self._cells = cells.take(order)
        targets = rows.targets[order]
        weights = rows.weights[order] / rows.weights[rows.training].mean()
        outputs = task.kind.outputs
        scale = Scale.of(task.kind, targets[:count], weights[:count])
        votes = scale.first if task.earlier is None else task.earlier.votes(self._cells, outputs)
        self.first_tree = Forest.of_leaf(scale.first if task.earlier is None else np.zeros(outputs))
        self.objective = BoostingObjective.of(scale, targets, weights, count, votes)
        self.idle = IdleFeatures(task.layout.width)
        self._unit = scale.unit
        self._random = np.random.default_rng(task.seed)
        histogram_bytes = task.limits.histogram_bytes
        self._grower = TreeGrower(self._cells, task.layout, targets, outputs, histogram_bytes, task.directions)
        self._drawn = np.zeros(count + 1, np.uint32)
        self._factors = np.zeros(count + 1)
        haste = np.clip((count / (_CLASSES_QUICKER_PAST if outputs > 2 else _QUICKER_PAST)) ** 0.5, 1, 2)
        self._rate = _RATE * haste
        self.patience = _PATIENCE if outputs > 2 else round(_PATIENCE / haste)

    def _sample(self) -> tuple[Array, Array]:
        """Rows drawn by their gradients, and those gradients: of many classes, along three random directions."""
        objective = self.objective
        size = _SAMPLED_SHARE * self._count
        size = min(size, (size * _SAMPLED_ROWS) ** 0.5)
        state = np.uint64(self._random.integers(1 << 63))
        count = sampling.draw(objective.sizes(), objective.weights, size, state, self._drawn, self._factors)
        rows = self._drawn[:count]
        directions = np.ones((1, 1))
        if objective.width > 1:
            directions = self._random.normal(size=(3, objective.width))
            for at, direction in enumerate(directions):  # Gram-Schmidt.
                direction -= ((directions[:at] * direction).sum(axis=1, keepdims=True) * directions[:at]).sum(axis=0)
                direction /= (direction**2).sum() ** 0.5
        sketched = np.empty((1 + len(directions), len(rows)))
        sampling.sketch(objective.residuals, objective.curvatures, rows, self._factors, directions, sketched)
        return rows, sketched

    def _leaf_sums(self, leaves: Array, count: int, rows: slice) -> tuple[LeafSums, Array]:
        """With each leaf's weight."""
        objective = self.objective
        sums = LeafSums(*np.zeros((2, count, objective.width)))
        totals = np.zeros(count)
        by_row = objective.residuals[rows], objective.curvatures[rows], objective.weights[rows], leaves[rows]
        sampling.leaf_sums(*by_row, *sums, totals)
        return sums, totals

    def _rule(self, a_row: float, noise: float) -> TreeRule:
        """`a_row` is an average row's Hessian."""
        limits = self._task.limits
        ridge = max(_RIDGE * noise + _RIDGE_ROWS * a_row, 1e-9)
        room = limits.model_bytes // (_PATIENCE * (2 * NODE_BYTES + 8 * self.objective.width))
        leaves = min(int(self._count**0.35) + 2, room + 2, MOST_LEAVES)
        least_rows = limits.min_split / 2 if limits.min_split else _LEAF_ROWS
        return TreeRule(leaves, limits.depth, ridge, least_rows * a_row, _LEVEL_ROWS * a_row)

    def advance(self, gains: Array) -> Forest:
        """Add a tree. A sample chooses its splits, and all the training rows give its leaves their steps."""
        objective = self.objective
        rows, sketched = self._sample()
        columns = self.idle.usable(self._grower.columns, self._random)
        columns = np.sort(self._random.choice(columns, _seen_features(len(columns)), replace=False))
        noise = objective.noise()
        rule = self._rule(sketched[0].sum() / self._count, noise)
        tree = self._grower.grow(rows, sketched, columns, rule, self._random, gains)

        leaves = (~tree.nodes[:, 1]).astype(np.uint16).take(tree.leaves(self._cells))
        sums, totals = self._leaf_sums(leaves, len(tree.entries), objective.training)
        held_out, _ = self._leaf_sums(leaves, len(tree.entries), objective.judges)
        ridge = rule.ridge / objective.width
        self.idle.add(tree, sums, held_out, ridge, noise)
        set_shares(tree.nodes, totals, np.zeros(len(tree.nodes)), tree.shares)
        steps = objective.steps(leaves, sums, ridge)
        if self._task.directions.any():
            monotone.constrain(tree, self._task.directions, steps[:, 0], sums.hessians[:, 0] + ridge)
        amounts = np.rint(self._unit * self._rate * steps)
        objective.advance(leaves, amounts / self._unit)
        return _voting(tree, amounts, self._task.kind.outputs)


def _voting(tree: Forest, amounts: Array, outputs: int) -> Forest:
    """The tree, with each leaf's row of amounts in place of its number. They go to the last outputs."""
    width = amounts.shape[1]
    nodes = tree.nodes.copy()
    is_leaf = nodes[:, 1] < 0
    nodes[is_leaf, 0] = width
    nodes[is_leaf, 1] = ~(~nodes[is_leaf, 1] * width)
    entries = amounts.astype(np.int64) << 16 | np.arange(outputs)[-width:]
    return Forest.of_tree(nodes, entries.ravel(), tree.maps, tree.shares)
