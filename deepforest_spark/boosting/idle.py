"""Telling the features whose splits are only noise, by whether the held-out rows confirm them.

A split says that its sides differ by d. Held-out rows with the information h on that difference measure it as m.
Summed over a feature's splits, h d m is about h d² if they are real, and about 0 if they are noise. Its variance is
h d² times that of a residual.
"""

from __future__ import annotations

import numpy as np

from deepforest_spark.boosting.objectives import LeafSums
from deepforest_spark.trees.flat import Forest, feature_of
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array

_EXPECTED = 7.0  # Standard deviations. A feature is judged once real splits would have been confirmed by so many,
_CONFIRMED = 1.5  # and is idle while its splits are confirmed by fewer than this.
_RETRIED_SHARE = 0.1  # Of the rounds. They see all the features, so that some that act only together can show it.


class IdleFeatures:
    def __init__(self, width: int) -> None:
        self._sums = np.zeros((width, 3))
        """For each feature: the sums of h d m, of h d², and of the variances."""
        self._open_rounds = 0
        """So many of the next rounds see all the features."""

    def add(self, tree: Forest, training: LeafSums, held_out: LeafSums, ridge: float, variance: float) -> None:
        """A tree whose leaves vote their own numbers. `variance` is a residual's, for each unit of Hessian."""
        by_leaf = np.array([*training, *held_out])
        by_node = np.zeros((len(tree.nodes), 4, by_leaf.shape[2]))
        _add_splits(tree.nodes, tree.maps, by_leaf, ridge, variance, by_node, self._sums)

    def _are_idle(self) -> Array:
        confirmed, expected, variance = self._sums.T
        return (expected > _EXPECTED * variance**0.5) & (confirmed < _CONFIRMED * variance**0.5)

    def admit_for(self, rounds: int) -> bool:
        """Let the idle features start afresh, and be seen in so many rounds. Returns whether there were any."""
        is_idle = self._are_idle()
        self._sums[is_idle] = 0
        self._open_rounds = rounds
        return bool(is_idle.any())

    def usable(self, columns: Array, random: np.random.Generator) -> Array:
        """Those of the columns that the next tree may see."""
        is_idle = self._are_idle()[columns]
        self._open_rounds -= 1
        if self._open_rounds >= 0 or is_idle.all() or not is_idle.any() or random.random() < _RETRIED_SHARE:
            return columns
        return columns[~is_idle]


@lean
def _add_splits(
    nodes: Array, maps: Array, by_leaf: Array, ridge: float, variance: float, by_node: Array, sums: Array
) -> None:
    """`by_node` gets the training rows' gradients and Hessians, and then the held-out rows', from the leaves up."""
    for node in range(len(nodes) - 1, -1, -1):
        test, child = np.int64(nodes[node, 0]), nodes[node, 1]
        for k in range(by_leaf.shape[2]):
            for kind in range(4):
                if child < 0:
                    by_node[node, kind, k] = by_leaf[kind, ~child, k]
                else:
                    by_node[node, kind, k] = by_node[child, kind, k] + by_node[child + 1, kind, k]
            if child < 0 or by_node[node, 3, k] <= 0:
                continue
            left, right, held = by_node[child], by_node[child + 1], by_node[node, 3, k]
            difference = left[0, k] / (left[1, k] + ridge) - right[0, k] / (right[1, k] + ridge)
            information = left[3, k] * right[3, k] / held
            feature = feature_of(test, maps)
            sums[feature, 0] += difference * (left[2, k] * right[3, k] - right[2, k] * left[3, k]) / held
            sums[feature, 1] += difference**2 * information
            sums[feature, 2] += difference**2 * information * variance
