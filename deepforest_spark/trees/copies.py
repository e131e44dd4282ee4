"""Rows that repeat, exactly or nearly. A tree that trained on a row's copy is no fair judge of that row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fregata_py._csr import Array
from fregata_py._jit import kernel

_COMMON_ROWS, _COMMON_SHARE = 16, 0.01
_FEWEST_REPEATED, _RAREST_LEFT_OUT = 20, 1 / 64
_PROBES, _PROBED_CLASSES, _NEAR_RANK, _FAR_RANK = 48, 8, 16, 64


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


@dataclass(frozen=True)
class Groups:
    """A block's rows, grouped by their original features. A group is left out of a tree whole, in every block."""

    keys: Array
    """Each row's hash."""
    common: Array
    """The rows of groups so large that new rows will be in them too. Trees that trained on those may vote on them."""
    repetitive: bool
    """Whether most of some class's rows have a copy."""
    portions: Array | float = 1.0
    """For each row, the share of its fold's trees that leave it out.

    It is less than all in a common group or a repetitive block, since new rows may repeat these. A group of n rows is
    then left out of about one tree in n, so what other groups say of it weighs about as much as one more row.
    """

    @staticmethod
    def of(bins: Array, width: int, classes: Array, folds: int) -> Groups:
        """`classes` is each row's, or all zeros for a regressor."""
        keys = bin_hashes(bins, width)
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        sizes, rows = sizes[group], np.bincount(classes)
        common = sizes >= max(_COMMON_ROWS, _COMMON_SHARE * len(keys))
        if common.mean() < 0.9 and (np.bincount(classes, common) > 0.9 * rows).any():
            common[:] = False  # One class is a few rows over and over, and the others are not: it was oversampled.
        repeated = np.bincount(classes, sizes > 1)
        repetitive = bool(((repeated > rows / 2) & (repeated >= _FEWEST_REPEATED)).any())
        portions = folds / (sizes + folds - 1)
        # Other groups need some trees that left them out, for the layer's score.
        others = np.clip(portions, min(folds * _RAREST_LEFT_OUT, 1), 1) if repetitive else 1
        return Groups(keys, common, repetitive, np.where(common, portions, others))

    @staticmethod
    def apart(rows: int) -> Groups:
        """Every row in a group of its own."""
        return Groups(np.random.default_rng(0).integers(0, 2**64, rows, np.uint64), np.zeros(rows, bool), False)


def has_near_copies(bins: Array, keys: Array, classes: Array) -> bool:
    """Whether a class's distinct rows come in tight clumps, as SMOTE and added noise make them.

    The measure is the distance to a row's nearest neighbour in its class, over that to its 16th. Independent rows
    in d dimensions give about 16 ** (-1 / d) in every class, which is the square of the 16th's over the 64th's.
    """
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    highest = bins.max(axis=0, initial=1)
    scales = (np.where(highest > 0, 1 / highest, 0) ** 2).astype(np.float32)
    counts, ratios = np.bincount(classes[distinct]), []
    for label in np.argsort(-counts, kind="stable")[:_PROBED_CLASSES]:
        if counts[label] > _FAR_RANK:
            rows = distinct[classes[distinct] == label]
            squares = (np.partition(_distances(bins, rows, probe, scales), _FAR_RANK) for probe in rows[:_PROBES])
            first, near, far = np.sqrt([np.sort(each[: _FAR_RANK + 1])[[1, _NEAR_RANK, -1]] for each in squares]).T
            ratios.append((np.median(first / near), np.median(near / far)))
    loosest = max((close for close, _ in ratios), default=0)
    return any(close < loosest / 2 or close < min(0.1, wider**4) for close, wider in ratios)


def _squared_distances(bins: Array, rows: Array, probe: int, scales: Array) -> Array:
    result, own = np.empty(len(rows), np.float32), bins[probe]
    for at in range(len(rows)):
        other, total = bins[rows[at]], np.float32(0)
        for feature in range(len(scales)):
            gap = np.float32(other[feature]) - np.float32(own[feature])
            total += gap * gap * scales[feature]
        result[at] = total
    return result


_distances = kernel(_squared_distances, fastmath={"reassoc"})  # So that the sum is vectorised.
