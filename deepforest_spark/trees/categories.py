"""A forest's splits on categories. Each tree orders a column's levels its own way, and splits that as a number.

The order is a draw from the posterior of each level's mean label, under a normal prior whose variance is estimated from
the levels. So a level follows its own labels only as far as they are more than noise, and rare ones are not memorised.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees.cells import MISSING, CellLayout, Cells, code_at
from deepforest_spark.trees.flat import Forest
from fregata_py.core.jit import lean
from fregata_py.core.rows import Array, offsets


@dataclass(frozen=True)
class LevelOrders:
    starts: Array
    """Dense column c has the bins of its codes from `starts[c]` to `starts[c + 1]`."""
    bins: Array

    @staticmethod
    def drawn(
        cells: Cells, layout: CellLayout, rows: Array, labels: Array | None, random: np.random.Generator
    ) -> LevelOrders:
        """From some rows, and a number for each of them. With no labels, the orders are random."""
        counts = np.append(np.maximum(layout.levels, 0), np.zeros(layout.vectors, np.int64))
        starts = offsets(counts)
        bins = np.full(starts[-1], MISSING, np.uint8)
        if len(bins):
            centred = np.zeros(len(rows)) if labels is None else labels - labels.mean()
            sums = np.zeros((len(bins), 2))
            _sum_by_level(cells.dense, rows, centred, starts, sums)
            seen = np.flatnonzero(sums[:, 0] > 0)
            ends = np.searchsorted(seen, starts)
            sizes = sums[seen, 0]
            draws = random.normal(size=len(seen))
            _draw_means(ends, sizes, sums[seen, 1], float(np.square(centred).sum()), len(rows), draws)
            for column in np.flatnonzero(counts).tolist():
                own = np.s_[ends[column] : ends[column + 1]]
                order = np.argsort(draws[own])
                bins[seen[own][order]] = _ranks(sizes[own][order], draws[own][order])
        return LevelOrders(starts, bins)

    def mapped(self, tree: Forest) -> Forest:
        """The tree, with a map for each category that it has split as a number."""
        if not len(self.bins):
            return tree
        nodes = tree.nodes.copy()
        counts = np.diff(self.starts)
        splits = np.flatnonzero((nodes[:, 1] >= 0) & (nodes[:, 0] >> 9 < len(counts)))
        splits = splits[counts[nodes[splits, 0] >> 9] > 0]
        is_split = np.bincount(nodes[splits, 0] >> 9, minlength=len(counts)) > 0
        places = offsets(np.where(is_split, 2 + (counts + 3) // 4, 0))
        nodes[splits, 0] = ~(places[nodes[splits, 0] >> 9] << 9 | nodes[splits, 0] & 511)
        maps = np.zeros(places[-1], "<u4")
        for column in np.flatnonzero(is_split).tolist():
            count = int(counts[column])
            maps[places[column]] = column << 1 | (count > 256)
            maps[places[column] + 1] = count << 2 | 3
            maps[places[column] + 2 :].view(np.uint8)[:count] = self.bins[self.starts[column] : self.starts[column + 1]]
        return Forest.of_tree(nodes, tree.entries, maps, tree.shares)


@lean
def _sum_by_level(dense: Array, rows: Array, labels: Array, starts: Array, sums: Array) -> None:
    """For each code, its number of rows and the sum of their labels."""
    for column in range(len(starts) - 1):
        for at in range(len(rows) if starts[column] < starts[column + 1] else 0):
            code = code_at(dense, rows[at], column, starts)
            sums[code, 0] += 1
            sums[code, 1] += labels[at]


@lean
def _draw_means(ends: Array, sizes: Array, sums: Array, squares: float, rows: int, draws: Array) -> None:
    """From standard normal `draws` to the posterior's. Column c has the levels from `ends[c]` to `ends[c + 1]`.

    The labels' mean is 0, and their squares sum to `squares`. The prior's variance is from a one-way analysis of
    variance. Where it is not positive, the draws stay as they are.
    """
    for column in range(len(ends) - 1):
        count = ends[column + 1] - ends[column]
        if not 1 < count < rows:
            continue
        between = 0.0
        squared_sizes = 0.0
        for level in range(ends[column], ends[column + 1]):
            between += sums[level] ** 2 / sizes[level]
            squared_sizes += sizes[level] ** 2
        within = max(squares - between, 0.0) / (rows - count)
        prior = (between - (count - 1) * within) / (rows - squared_sizes / rows)
        if prior > 0:
            for level in range(ends[column], ends[column + 1]):
                trust = sizes[level] * prior / (sizes[level] * prior + within)
                deviation = np.sqrt(prior * (1 - trust + 1e-12))
                draws[level] = trust * sums[level] / sizes[level] + deviation * draws[level]


def _ranks(sizes: Array, draws: Array) -> Array:
    """The bins of some levels, in the order of their draws."""
    if len(draws) <= MISSING:
        return np.arange(len(draws))
    # Half of the bins go by the rows, and half by the draws, so that a gap gets an edge.
    places = (np.cumsum(sizes) - sizes) / sizes.sum() + (draws - draws[0]) / (draws[-1] - draws[0])
    return places * (MISSING / 2)
