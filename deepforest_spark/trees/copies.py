"""Rows that are held out together. A tree that trained on a row's copy, or on its group, is no fair judge of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from deepforest_spark.trees.cells import Cells
from fregata_py.core.errors import InputError
from fregata_py.core.hashing import mixed
from fregata_py.core.jit import kernel
from fregata_py.core.rows import NO_GROUP, Array, Arrays, offsets

_COMMON_ROWS, _COMMON_SHARE = 16, 0.01
_FEWEST_REPEATED, _FEWEST_SMOOTHED, _RAREST_LEFT_OUT = 20, 4, 1 / 64
_BEYOND_CHANCE, _CHANCE_ROWS, _MISLEADING_SHARE = 30, 2000, 0.25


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
    """A block's rows, grouped by their original features.

    A group of copies is left out of a tree whole, in every block. A natural group is one that new rows will be in
    too, since the features can take few values or it is very large. Its rows are left out one by one.
    """

    keys: Array
    """Each row's group."""
    fold_keys: Array
    """What each row's fold goes by."""
    repetitive: bool = False
    """Whether most of some class's rows have a copy."""
    held_out: Array | float = 1.0
    """For each row, the share of its fold's trees that leave it out and vote on it. Where rows are repetitive, new ones
    may repeat them too, so a group of n copies is left out of only about one tree in n."""
    dropped: Array | None = None
    """The same share, for leaving a natural group out whole. What other groups say of it then weighs as about one more
    row, so that a class that it happens to lack is not ruled out."""
    flags: Array | None = None
    """The user's validation rows, which every tree leaves out."""

    @staticmethod
    def of(cells: Cells, width: int, classes: Array, folds: int, sizes: Array | None = None, blocks: int = 1) -> Groups:
        """`classes` is each row's, or all zeros for a regressor. `sizes` is its group's, over so many blocks."""
        keys, rows = cell_hashes(cells, width), np.bincount(classes)
        if sizes is None:
            _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
            sizes, blocks = counts[group], 1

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
        one_in_n = folds / (sizes + folds - 1)
        held_out = np.where(natural, 1, np.maximum(one_in_n, min(folds * _RAREST_LEFT_OUT, 1))) if repetitive else 1.0
        if not natural.any():
            return Groups(keys, keys, repetitive, held_out)
        dropped = one_in_n * (natural & (sizes >= _FEWEST_SMOOTHED)) if len(rows) > 1 else None
        return Groups(keys, np.where(natural, Groups.apart(len(keys)).keys, keys), repetitive, held_out, dropped)

    def with_keys(self, keys: Array | None) -> Groups:
        """With folds that go by these keys, whatever the features are. A row of `NO_GROUP` keeps its fold."""
        if keys is None:
            return self
        return Groups(self.keys, np.where(keys == NO_GROUP, self.fold_keys, keys))

    def with_flags(self, flags: Array | None) -> Groups:
        return replace(self, flags=flags)

    def plain(self, rows: Array) -> Groups:
        """Some rows, each of which is left out by every tree of its fold."""
        return Groups(self.keys[rows], self.fold_keys[rows], flags=None if self.flags is None else self.flags[rows])

    @property
    def trainable(self) -> Array:
        """Whether each row may be trained on."""
        if self.flags is None:
            return np.ones(len(self.keys), bool)
        if self.flags.all():
            raise InputError("A block has only validation rows. Flag fewer rows, or use fewer blocks.")
        return ~self.flags

    @property
    def misleads(self) -> bool:
        """Whether held-out rows are unlike new ones: many have lost the copies that new rows may have."""
        return bool(np.mean(np.less(self.held_out, 1)) > _MISLEADING_SHARE)

    def arrays(self) -> Arrays:
        """What a tree needs to leave the same rows out, wherever they are sent."""
        shares = {"held_out": self.held_out, "dropped": 0.0 if self.dropped is None else self.dropped}
        needed = {name: np.broadcast_to(share, len(self.keys)) for name, share in shares.items()}
        flags = {} if self.flags is None else {"flags": self.flags}
        return {"fold_keys": self.fold_keys} | flags | (needed | {"keys": self.keys} if self._has_shares else {})

    @property
    def _has_shares(self) -> bool:
        return self.repetitive or self.dropped is not None

    @staticmethod
    def joined(parts: list[Arrays]) -> Groups:
        """From the `arrays` of some rows of several blocks."""
        keys = np.concatenate([part["fold_keys"] for part in parts])
        flags = np.concatenate([part["flags"] for part in parts]) if "flags" in parts[0] else None
        if not any("keys" in part for part in parts):
            return Groups(keys, keys, flags=flags)
        held_out, dropped = (
            np.concatenate([part.get(name, np.full(len(part["fold_keys"]), usual)) for part in parts])
            for name, usual in (("held_out", 1.0), ("dropped", 0.0))
        )
        return Groups(
            np.concatenate([part.get("keys", part["fold_keys"]) for part in parts]),
            keys,
            True,
            held_out,
            dropped,
            flags,
        )

    @staticmethod
    def apart(rows: int) -> Groups:
        """Every row in a group of its own."""
        keys = np.random.default_rng(0).integers(0, 2**64, rows, np.uint64)
        return Groups(keys, keys)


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
