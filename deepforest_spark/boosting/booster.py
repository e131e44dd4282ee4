"""One boosted model: rounds of trees, until the held-out rows stop gaining."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from deepforest_spark.boosting import residuals
from deepforest_spark.boosting.best_first import TreeRule
from deepforest_spark.boosting.idle import IdleFeatures, LeafSums
from deepforest_spark.boosting.trees import SPARSE_FEATURES, TreeGrower
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.flat import NODE_BYTES, Forest, set_shares
from deepforest_spark.trees.targets import MARGIN_UNIT
from fregata_py.core.rows import Array

MOST_CLASSES = 100
"""Every leaf and every row holds a number for each class."""
_MOST_ROUNDS, _PATIENCE, _TOLERANCE, _NEGLIGIBLE = 3000, 20, 3e-4, 1e-5
# Where rows are many, twice the rate does as well in half the rounds. A tree that serves many classes fits each less.
_RATE, _QUICKER_PAST, _CLASSES_QUICKER_PAST = 0.1, 50_000, 2500
_SAMPLED_SHARE, _SAMPLED_ROWS = 0.6, 100_000
_RIDGE, _RIDGE_ROWS, _LEAF_ROWS, _LEVEL_ROWS, _LARGEST_STEP = 0.3, 8, 3, 10, 4
_LAST_CHANCE = 30  # Rounds.
_JUDGES = 1 << 16  # Of the held-out rows, to stop by.


def row_bytes(layout: CellLayout, stored: float, outputs: int) -> int:
    """What `boost` needs for a row that has so many sparse values. Its cells count twice: they are read in pieces."""
    seen = _seen_features(layout.dense) + min(layout.sparse, SPARSE_FEATURES)
    return int(2 * (layout.dense + 4 * stored) + 96 + 16 * (outputs if outputs > 2 else 1) + 2 * _SAMPLED_SHARE * seen)


def _seen_features(features: int) -> int:
    return max(min(3, features), round(min(0.7 * features, 3 * features**0.5)))


class BoostLimits(NamedTuple):
    depth: int
    min_split: int | None
    model_bytes: int
    histogram_bytes: int


class FoldRows(NamedTuple):
    """For each row, whether a model trains on it, and whether it stops by it."""

    training: Array
    judging: Array


def boost(
    cells: Cells, layout: CellLayout, targets: Array, weights: Array, rows: FoldRows, outputs: int,
    limits: BoostLimits, seed: int, gains: Array,
) -> Forest:  # fmt: skip
    """Trees whose votes sum to a regressor's target, or to margins in `MARGIN_UNIT`s. Of two classes, the first's is 0.

    They train on the training rows, of which there must be some, and end where the loss of the judging rows is least.
    """
    training = np.flatnonzero(rows.training).astype(np.uint32)
    judges = np.flatnonzero(rows.judging)[:_JUDGES].astype(np.uint32)
    rounds = _Rounds(cells, layout, targets, weights / weights[training].mean(), training, outputs, limits, seed)
    trees, losses, size, best, pending = [rounds.start()], [rounds.loss(judges)], 0, 0, np.zeros(len(gains))
    last_chance = 0  # The round until which the idle features are tried again, once the others are spent.
    while len(trees) <= _MOST_ROUNDS:
        if len(trees) > last_chance and not _is_gaining(losses, rounds.patience):
            if last_chance or not rounds.idle.admit_for(_LAST_CHANCE):
                break
            last_chance = len(trees) + _LAST_CHANCE
        tree = rounds.advance(judges, pending)
        if (size := size + tree.nbytes) > limits.model_bytes:
            break
        trees.append(tree)
        losses.append(rounds.loss(judges))
        if losses[-1] < losses[best]:
            best, gains[:], pending[:] = len(trees) - 1, gains + pending, 0
    return Forest.concat(trees[: best + 1])


def _is_gaining(losses: list[float], patience: int) -> bool:
    wait = max(patience, len(losses) // 8)
    return len(losses) <= wait or min(losses[-wait:]) < min(losses[:-wait]) * (1 - _TOLERANCE) - _NEGLIGIBLE * losses[0]


class _Rounds:
    """The rows' margins so far. Weights average 1, and a regressor's targets are centred and scaled."""

    def __init__(
        self, cells: Cells, layout: CellLayout, targets: Array, weights: Array, training: Array, outputs: int,
        limits: BoostLimits, seed: int,
    ) -> None:  # fmt: skip
        self._cells, self._weights, self._training, self._limits = cells, weights, training, limits
        self._outputs, self._regression, self._width = outputs, outputs == 1, outputs if outputs > 2 else 1
        self._random, self._targets, self._unit = np.random.default_rng(seed), targets, float(MARGIN_UNIT)
        self._grower = TreeGrower(cells, layout, targets, outputs, limits.histogram_bytes)
        if self._regression:
            self._first = np.rint([np.average(targets[training], weights=weights[training])])
            self._unit = float(np.std(targets[training])) or 1.0
            self._targets = (targets - self._first) / self._unit
        else:
            counts = np.bincount(targets[training].astype(np.int64), weights[training], outputs) + 0.5
            self._first = np.rint(self._unit * np.log(counts / counts[0]))
        self.idle = IdleFeatures(layout.width)
        self._margins, self._residuals = np.zeros((2, cells.height, self._width))
        self._leaves, self._everyone = np.zeros((cells.height, 1), np.int64), np.arange(cells.height)
        self._drawn, self._factors = np.zeros(len(training) + 1, np.uint32), np.zeros(len(training) + 1)
        haste = np.clip((len(training) / (_CLASSES_QUICKER_PAST if outputs > 2 else _QUICKER_PAST)) ** 0.5, 1, 2)
        self._rate, self.patience = _RATE * haste, _PATIENCE if outputs > 2 else round(_PATIENCE / haste)

    def start(self) -> Forest:
        self._step(self._first[None, -self._width :] * (not self._regression))
        return Forest.of_leaf(self._first)

    def loss(self, rows: Array) -> float:
        return residuals.loss_of(self._residuals, rows, self._targets, self._weights, self._regression)

    def _step(self, amounts: Array) -> None:
        leaves, steps = self._leaves.reshape(-1), amounts / self._unit
        residuals.advance(self._margins, leaves, steps, self._targets, self._regression, self._residuals)

    def _sample(self) -> tuple[Array, Array]:
        """Rows drawn by their gradients, and those gradients: of many classes, along three random directions."""
        size = _SAMPLED_SHARE * len(self._training)
        size, state = min(size, (size * _SAMPLED_ROWS) ** 0.5), np.uint64(self._random.integers(1 << 63))
        given = self._residuals, self._training, self._targets, self._weights
        rows = self._drawn[: residuals.draw(*given, size, state, self._drawn, self._factors)]
        directions = np.ones((1, 1))
        if self._width > 1:
            directions = self._random.normal(size=(3, self._width))
            for at, direction in enumerate(directions):  # Gram-Schmidt.
                direction -= ((directions[:at] * direction).sum(axis=1, keepdims=True) * directions[:at]).sum(axis=0)
                direction /= (direction**2).sum() ** 0.5
        sketched = np.empty((1 + len(directions), len(rows)))
        residuals.sketch(self._residuals, rows, self._factors, directions, self._regression, sketched)
        return rows, sketched

    def _leaf_sums(self, tree: Forest, rows: Array) -> tuple[LeafSums, Array]:
        """With each leaf's weight."""
        sums, totals = LeafSums(*np.zeros((2, len(tree.entries), self._width))), np.zeros(len(tree.entries))
        leaves = self._leaves.reshape(-1)
        residuals.leaf_sums(self._residuals, rows, self._weights, leaves, self._regression, *sums, totals)
        return sums, totals

    def advance(self, judges: Array, gains: Array) -> Forest:
        """Add a tree. A sample chooses its splits, and all the training rows give its leaves a Newton step."""
        (rows, sketched), count, width = self._sample(), len(self._training), self._width
        a_row, columns = sketched[0].sum() / count, self.idle.usable(self._grower.columns, self._random)
        columns = np.sort(self._random.choice(columns, _seen_features(len(columns)), replace=False))
        ridge = max(_RIDGE * (not self._regression) + _RIDGE_ROWS * a_row, 1e-9)
        room = self._limits.model_bytes // (_PATIENCE * (2 * NODE_BYTES + 8 * width))
        leaves, least = min(int(count**0.35), room) + 2, (self._limits.min_split or 2 * _LEAF_ROWS) / 2
        rule = TreeRule(leaves, self._limits.depth, ridge, least * a_row, _LEVEL_ROWS * a_row)
        tree = self._grower.grow(rows, sketched, columns, rule, self._random, gains)

        self._leaves[:] = 0
        tree.vote(self._cells, self._everyone, self._leaves)
        sums, totals = self._leaf_sums(tree, self._training)
        held_out, held_totals = self._leaf_sums(tree, judges)
        variance = self.loss(judges) / max(held_totals.sum(), 1e-300) if self._regression else 1.0
        self.idle.add(tree, sums, held_out, ridge / width, variance)
        set_shares(tree.nodes, totals, np.zeros(len(tree.nodes)), tree.shares)
        steps = sums.gradients / (sums.hessians + ridge / width)
        steps = steps if self._regression else np.clip(steps, -_LARGEST_STEP, _LARGEST_STEP)
        self._step(amounts := np.rint(self._unit * self._rate * steps))
        nodes, is_leaf = tree.nodes.copy(), tree.nodes[:, 1] < 0
        nodes[is_leaf, 0], nodes[is_leaf, 1] = width, ~(~nodes[is_leaf, 1] * width)
        entries = amounts.astype(np.int64) << 16 | np.arange(self._outputs)[-width:]
        return Forest.of_tree(nodes, entries.ravel(), tree.maps, tree.shares)
