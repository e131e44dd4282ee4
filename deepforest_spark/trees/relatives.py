"""Finding rows that give each other's labels away, such as a customer's, so that folds can keep them together.

Trees with small leaves can look a held-out row's label up in its relatives. So they lead trees with large leaves while
folds go by the row, and lose that lead once folds go by a grid whose cells keep relatives together. A real pattern
holds across the cells, and small leaves then keep their lead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.copies import cell_hashes
from deepforest_spark.trees.flat import WHOLE_VOTE, Forest
from deepforest_spark.trees.grow import BinnedRows, SplitRule
from fregata_py.core.hashing import mixed
from fregata_py.core.rows import Array

_FEWEST_ROWS = 200  # With fewer distinct rows, a lead cannot be told from chance.
_LARGE_LEAF = 256  # Rows. A node with fewer is not split, so a few dozen relatives get no leaf to themselves.
_JUDGED_ROWS = 30_000  # Trees are grown again and again, until they have voted on about so many rows,
_MOST_TURNS = 16  # or this many times.
_LEAST_LEAD = 0.01  # Of the labels' variance. With a smaller lead, no grid is tried.
_LEAST_FALL = 0.04  # A grid must lower the lead by so much. Lost look-ups can take it below 0.
_KEPT_AT_MOST = 0.6  # A grid must leave small leaves no more than this share of their lead.
_KEPT_BY_GOOD_GRID = 0.15  # If it leaves no more than this, coarser grids are not tried.
_SPLIT_SAMPLE = 128  # The rows on which a split is chosen.
_BINS = 256
_GRIDS = (_BINS, 32), (16, 12), (4, 12), (2, 24)  # The stripes of each column, and the cells to reach. Finest first.
_FEWEST_CELLS = 7  # Three columns of two stripes, which are never quite even.
_FEWEST_BINS = 32  # A column with fewer is not cut into wider stripes.
_FEWEST_ROWS_PER_VALUE = 1.05  # On average. A customer's fixed attribute repeats on that customer's rows.
_LARGEST_STRIPE = 0.1  # Of the rows, in a grid of one column.
_TESTED_COLUMNS = 6
_LEAST_SHARED_LEAD = 0.08  # Of the variance of a column that relatives share.
_FEWEST_SHARED = 3  # Two columns that tell each other may be only a curve, as a coast's latitude and longitude are.
_MOST_LEVELS = 32  # A category with more is no part of a grid: holding its levels out would hide their effects.
_MOST_CLASSES = 32  # More are merged, since every held-out row gets a vote for each.
_COMPARED_PAIRS = 10_000


@dataclass(frozen=True)
class Grid:
    """Some dense columns, each cut into stripes of neighbouring bins."""

    columns: Array
    stripes: Array
    """By column and bin: the stripe's number."""

    def places(self, cells: Cells) -> Array:
        """By column and row: the stripe."""
        return np.array([own[cells.dense[:, column]] for column, own in zip(self.columns, self.stripes, strict=True)])

    def keys(self, cells: Cells) -> Array:
        """A hash of each row's cell."""
        keys = np.zeros(cells.height, np.uint64)
        for stripes in self.places(cells):
            keys = mixed(keys + stripes.astype(np.uint64) + np.uint64(1))
        return keys


def find_grid(
    cells: Cells, layout: CellLayout, targets: Array, outputs: int, values_of: Callable[[int], int], seed: int
) -> Grid | None:
    """The grid that keeps relatives together, or None if the rows have none.

    Their order must be random. `values_of` gives a dense column's number of distinct values before binning.
    """
    hashes = cell_hashes(cells, layout.dense)
    distinct = np.sort(np.unique(hashes, return_index=True)[1])  # Exact copies share a fold in any case.
    if len(distinct) < _FEWEST_ROWS:
        return None
    cells, targets = cells.take(distinct), targets[distinct]
    half = mixed(hashes[distinct]) % 2 == 0
    if outputs == 1:  # Ranks, so that a few large labels do not decide.
        targets = np.searchsorted(np.sort(targets), targets)
    elif outputs > _MOST_CLASSES:
        targets, outputs = targets % _MOST_CLASSES, _MOST_CLASSES
    for column in np.flatnonzero(layout.levels * _LARGE_LEAF > len(distinct)):
        if layout.levels[column] > _MOST_LEVELS:  # By a column of ids, large leaves too could look a label up.
            cells.dense[:, column : column + 1 + (layout.levels[column] > _BINS)] = 0
    contest = _Contest(BinnedRows(cells, layout, targets, outputs), seed)
    lead = contest.lead(half)
    if lead < _LEAST_LEAD:
        return None
    best, least = None, min(_KEPT_AT_MOST * lead, lead - _LEAST_FALL)
    candidates = _Candidates(contest, half, seed)
    of_one_number = candidates.of_one_number(lambda column: len(distinct) / max(values_of(column), 1))
    for grid in chain(of_one_number, candidates.of_shared_columns() if lead >= _LEAST_FALL else ()):
        kept = contest.lead(grid.places(cells).sum(axis=0) % 2 == 0)  # Halves as on a chessboard.
        if kept < least:
            best, least = grid, kept
        if best is not None and least <= _KEPT_BY_GOOD_GRID * lead:
            break
    return best


class _Contest:
    """Small leaves against large ones, with trees that train on half of the rows and vote on the others."""

    def __init__(self, table: BinnedRows, seed: int) -> None:
        self.table, self._random = table, np.random.default_rng(seed % 2**64)
        if table.outputs == 1:
            self._variance = float(table.targets.var())
        else:
            self._variance = 1 - float(((np.bincount(table.targets.astype(np.int64)) / len(table.targets)) ** 2).sum())

    def lead(self, half: Array, paired: bool = True) -> float:
        """Large leaves' squared error less that of small ones, as a share of the labels' variance.

        The product of two trees' errors is, on average, the squared error of a forest of very many. A lead that is
        `paired` judges every row, so that it can be compared with another.
        """
        turns = 2 * math.ceil(_JUDGED_ROWS / len(half)) if paired else math.ceil(_JUDGED_ROWS / len(half))
        lead, judged = 0.0, 0
        for turn in range(min(turns, _MOST_TURNS)):
            training = half ^ bool(turn % 2)
            if training.any() and not training.all():
                for min_split, sign in (_LARGE_LEAF, 1), (2, -1):
                    first, second = (self._errors(training, min_split) for _ in range(2))
                    lead += sign * float((first * second).sum())
                judged += int((~training).sum())
        return lead / (judged * self._variance) if judged * self._variance else 0.0

    def _grow(self, training: Array, min_split: int) -> Forest:
        candidates = max(2, round(self.table.features**0.5))
        rule = SplitRule(candidates, True, min_split=min_split, sample=_SPLIT_SAMPLE)
        seed = int(self._random.integers(1 << 63))
        return self.table.grow(training * 1.0, rule, seed, np.zeros(self.table.layout.width))

    def _errors(self, training: Array, min_split: int) -> Array:
        """A new tree's, by held-out row and output."""
        table, held_out = self.table, np.flatnonzero(~training)
        votes = self._grow(training, min_split).votes(table.cells.take(held_out), table.outputs)
        if table.outputs == 1:
            return votes - table.targets[held_out, None]
        errors = votes / WHOLE_VOTE
        errors[np.arange(len(held_out)), table.targets[held_out].astype(np.int64)] -= 1
        return errors

    def pairs(self, training: Array) -> tuple[Array, Array]:
        """Some held-out rows, and for each a training row that shares its small leaf."""
        tree = self._grow(training, 2)
        leaves, partners = tree.leaves(self.table.cells), np.zeros(len(tree.nodes), np.int64)
        partners[leaves[training]] = np.flatnonzero(training)
        held_out = np.flatnonzero(~training)[:_COMPARED_PAIRS]
        return held_out, partners[leaves[held_out]]


class _Candidates:
    """Grids on the columns in which rows that share a small leaf agree most."""

    def __init__(self, contest: _Contest, half: Array, seed: int) -> None:
        self._table, self._half, self._seed = contest.table, half, seed
        dense, levels = self._table.cells.dense, self._table.layout.levels
        usable = np.flatnonzero((levels >= 0) & (levels <= _MOST_LEVELS)).tolist()
        self._counts = {column: np.bincount(dense[:, column], minlength=_BINS) for column in usable}
        pairs = np.hstack([contest.pairs(training) for training in (half, ~half)])
        self._paired = dense[pairs[0]], dense[pairs[1]]

    def of_one_number(self, rows_per_value: Callable[[int], float]) -> Iterator[Grid]:
        """At most one. Holding out single bins hides no real pattern, unless each value has a category's many rows."""
        spread = [column for column, counts in self._counts.items() if counts.max() <= _LARGEST_STRIPE * counts.sum()]
        spread.sort(key=lambda column: -self._agreement(column, _BINS))
        for column in spread[:_TESTED_COLUMNS]:
            if self._is_fine(column) and _FEWEST_ROWS_PER_VALUE <= rows_per_value(column) <= _LARGE_LEAF:
                yield Grid(np.array([column]), _stripes(self._counts[column], _BINS)[None])
                break

    def of_shared_columns(self) -> Iterator[Grid]:
        """The finest first. They could hide a real pattern, so their columns must be shown to belong to relatives."""
        ranked = sorted(self._counts, key=lambda column: -sum(self._agreement(column, each) for each, _ in _GRIDS))
        shared = [column for column in ranked[:_TESTED_COLUMNS] if self._is_shared(column)]
        for stripes, cells in _GRIDS:
            columns = [column for column in shared if stripes == _BINS or self._is_fine(column)]
            if len(columns) >= _FEWEST_SHARED and (grid := self._grid(columns, stripes, cells)):
                yield grid

    def _is_fine(self, column: int) -> bool:
        return bool(np.count_nonzero(self._counts[column]) > _FEWEST_BINS)

    def _agreement(self, column: int, wanted: int) -> float:
        """How much more often than by chance a pair is in one of so many stripes: Cohen's kappa."""
        stripes = _stripes(self._counts[column], wanted)
        chance = 1 / _cell_count(np.bincount(stripes, self._counts[column]))
        same = np.mean(stripes[self._paired[0][:, column]] == stripes[self._paired[1][:, column]])
        return float((same - chance) / (1 - chance)) if chance < 1 else 0.0

    def _is_shared(self, column: int) -> bool:
        """Whether relatives share it: small leaves can then look it up by the other columns, as they do the label."""
        cells = self._table.cells
        others = cells.dense.copy()
        others[:, column] = 0
        upper = _stripes(self._counts[column], 2)[cells.dense[:, column]]
        table = BinnedRows(cells._replace(dense=others), self._table.layout, upper, 2)
        return _Contest(table, self._seed).lead(self._half, paired=False) >= _LEAST_SHARED_LEAD

    def _grid(self, columns: list[int], wanted: int, enough: float) -> Grid | None:
        """On as many of the first columns as give enough cells."""
        chosen, cells = {}, 1.0
        for column in columns:
            if cells < enough:
                chosen[column] = _stripes(self._counts[column], wanted)
                cells *= _cell_count(np.bincount(chosen[column], self._counts[column]))
        if cells < (enough if wanted == _BINS else _FEWEST_CELLS):
            return None
        return Grid(np.array(list(chosen)), np.array(list(chosen.values())))


def _stripes(counts: Array, wanted: int) -> Array:
    """For bins with so many rows, the numbers of up to `wanted` runs that hold about as many rows each."""
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    runs = np.minimum(middles * wanted, wanted - 1).astype(np.int64)
    used = np.unique(runs[counts > 0])
    return np.minimum(np.searchsorted(used, runs), len(used) - 1)


def _cell_count(counts: Array) -> float:
    """How many even cells would put two rows together as often as these do."""
    return float(counts.sum() ** 2 / (counts**2).sum())
