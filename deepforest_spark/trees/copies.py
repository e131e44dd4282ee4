"""Rows that are held out together. A tree that trained on a row's copy, or on its group, is no fair judge of it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees.cells import Cells
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import mixed
from fregata_py.core.jit import kernel
from fregata_py.core.rows import NO_GROUP, Array, offsets

_COMMON_ROWS = 16  # So many copies are natural,
_COMMON_SHARE = 0.01  # if they are this share of the rows too.
_BEYOND_CHANCE = 30  # All are natural, if pairs of copies are at most so many times as common as by chance.
_CHANCE_ROWS = 2000  # From which that chance is estimated.
_FEWEST_REPEATED = 20  # Of a class, for its repeats to count.
_MISLEADING_SHARE = 0.25


@kernel
def bin_hashes(bins: Array, width: int) -> Array:
    """A hash (FNV-1a, then mixed) of each row's first `width` bins. Saved scanners depend on it: never change it."""
    hashes = np.empty(len(bins), np.uint64)
    for row in range(len(bins)):
        state = np.uint64(0xCBF29CE484222325)
        for value in bins[row, :width]:
            state = (state ^ np.uint64(value)) * np.uint64(0x100000001B3)
        hashes[row] = (state ^ state >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def cell_hashes(cells: Cells, width: int) -> Array:
    """Of each row's first `width` dense bins, and its sparse ones."""
    sparse = offsets(mixed(cells.entries.astype(np.uint64)).view(np.int64))[cells.indptr]
    return bin_hashes(cells.dense, width) + np.diff(sparse).view(np.uint64)


@dataclass(frozen=True)
class Groups:
    """What the folds of a block's rows go by.

    Copies share a fold, in every block, unless they are natural: so common, or so likely by chance, that new rows
    will repeat them too.
    """

    keys: Array
    """Rows with the same key share a fold."""
    flags: Array | None = None
    """The user's validation rows, which every tree leaves out."""
    repetitive: bool = False
    """Whether most of some class's rows have a copy."""
    misleads: bool = False
    """Whether held-out rows are unlike new ones: many have lost the copies that new rows may have."""

    @staticmethod
    def of(cells: Cells, width: int, classes: Array, sizes: Array | None = None, blocks: int = 1) -> Groups:
        """`classes` is each row's, or all zeros for a regressor. `sizes` is its number of copies, in so many blocks."""
        keys = cell_hashes(cells, width)
        rows = np.bincount(classes)
        if sizes is None:
            _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
            sizes = counts[group]
            blocks = 1

        def is_even(flags: Array) -> bool:
            """Oversampling repeats some classes and not others."""
            shares = (np.bincount(classes, flags) / np.maximum(rows, 1))[rows >= min(_FEWEST_REPEATED, rows.max())]
            return bool(np.ptp(shares) <= 0.5)

        repeated = np.bincount(classes, sizes > 1)
        repetitive = bool(((repeated > rows / 2) & (repeated >= _FEWEST_REPEATED)).any())
        natural = sizes >= max(_COMMON_ROWS, _COMMON_SHARE * len(keys) * blocks)
        natural &= is_even(natural)
        if repetitive and is_even(sizes > 1):
            alike = (sizes.mean() - 1) / (len(keys) * blocks)
            natural |= alike <= _BEYOND_CHANCE * _chance_alike(cells.slice(0, _CHANCE_ROWS), width)
        misleads = repetitive and bool(np.mean(~natural & (sizes > 1)) > _MISLEADING_SHARE)
        if natural.any():
            keys = np.where(natural, Groups.apart(len(keys)).keys, keys)
        return Groups(keys, None, repetitive, misleads)

    def with_keys(self, keys: Array | None) -> Groups:
        """With folds that go by these keys, whatever the features are. A row of `NO_GROUP` keeps its fold."""
        return self if keys is None else Groups(np.where(keys == NO_GROUP, self.keys, keys), self.flags)

    def with_flags(self, flags: Array | None) -> Groups:
        """Flagged rows judge as new ones would, so copies among the others can then mislead nothing."""
        return self if flags is None else Groups(self.keys, flags)

    def take(self, rows: Array) -> Groups:
        return Groups(self.keys[rows], None if self.flags is None else self.flags[rows])

    @property
    def trainable(self) -> Array:
        """Whether each row may be trained on."""
        if self.flags is None:
            return np.ones(len(self.keys), bool)
        if self.flags.all():
            raise InputError("A block has only validation rows. Flag fewer rows, or use fewer blocks.")
        return ~self.flags

    @staticmethod
    def apart(rows: int) -> Groups:
        """Every row in a group of its own."""
        return Groups(np.random.default_rng(0).integers(0, 2**64, rows, np.uint64))


def _chance_alike(cells: Cells, width: int) -> float:
    """The probability that two rows would be the same, if the features were independent."""
    dense = (((np.bincount(column) / cells.height) ** 2).sum() for column in cells.dense.T[:width])
    stored = np.bincount(cells.entries >> 8) / cells.height
    return float(math.prod(dense) * np.prod(stored**2 + (1 - stored) ** 2))


def pairs_by_chance(cells: Cells, width: int) -> float:
    """How many pairs of these rows, which are in random order, would be the same if the features were independent."""
    return _chance_alike(cells.slice(0, _CHANCE_ROWS), width) * cells.height * (cells.height - 1) / 2


def fills_its_space(cells: Cells, width: int, rows: int) -> bool:
    """Whether so many distinct rows, of which these are some in random order, are much of what the features allow."""
    return _BEYOND_CHANCE * _chance_alike(cells.slice(0, _CHANCE_ROWS), width) * rows >= 1
