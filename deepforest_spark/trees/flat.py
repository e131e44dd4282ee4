"""Trees as flat arrays, and their votes.

A node is two int32s. In a split, the second is the left child, which the right child follows, and the first is
`feature << 9 | shift << 8 | threshold`. A row goes right if `(bin + shift) % 256 > threshold`, so a shift of 1 sends
missing values left. In a leaf, the second is `~at`. If the first is 0, the leaf gives a whole vote to output `at`.
Otherwise it has that many entries from `at` on, each `amount << 16 | output`. Positions are within the tree.

Votes are integers, so their sum does not depend on the order of adding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from fregata_py.core.jit import kernel
from fregata_py.core.rows import Array, Arrays

WHOLE_VOTE = 1 << 12
MAX_WIDTH = 1 << 22
_TILE = 2048  # Rows that go through a tree together.


@dataclass(frozen=True)
class Forest:
    sizes: Array
    """Each tree's number of nodes and of entries."""
    nodes: Array
    entries: Array

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def nbytes(self) -> int:
        return self.nodes.nbytes + self.entries.nbytes

    def arrays(self, prefix: str = "") -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def concat(parts: Sequence[Forest]) -> Forest:
        return Forest(*(np.concatenate(arrays) for arrays in zip(*(p.arrays().values() for p in parts), strict=True)))

    def trees(self) -> list[Forest]:
        """Each tree as a forest of its own, with no copy."""
        ends = np.cumsum(self.sizes, axis=0)
        return [
            Forest(size[None], self.nodes[end[0] - size[0] : end[0]], self.entries[end[1] - size[1] : end[1]])
            for size, end in zip(self.sizes, ends, strict=True)
        ]

    @staticmethod
    def checked(arrays: Arrays, width: int, outputs: int, prefix: str = "") -> Forest:
        """Build from stored arrays, refusing any that `vote` could not safely read."""
        forest = Forest(*(arrays[prefix + field.name] for field in fields(Forest)))
        sizes, nodes, entries = forest.arrays().values()
        if (
            (sizes.dtype, nodes.dtype, entries.dtype) == (np.int64, np.int32, np.int64)
            and (sizes.shape[1:], nodes.shape[1:], entries.ndim) == ((2,), (2,), 1)
            and len(sizes)
            and ((sizes >= [1, 0]) & (sizes < 1 << 31)).all()
            and sizes.sum(axis=0).tolist() == [len(nodes), len(entries)]
            and ((entries & 0xFFFF) < outputs).all()
            and all(_is_sound(tree, width, outputs) for tree in forest.trees())
        ):
            return forest
        raise ValueError("the arrays do not describe a forest")

    def vote(self, bins: Array, starts: Array, targets: Array, sums: Array) -> None:
        """Add the trees' votes on the row that begins at `bins.flat[starts[i]]` to `sums[targets[i]]`."""
        _vote(self.sizes, self.nodes, self.entries, bins.reshape(-1), starts, targets, sums)

    def votes(self, bins: Array, outputs: int) -> Array:
        """The summed votes on each row of a matrix."""
        sums, rows = np.zeros((len(bins), outputs), np.int64), np.arange(len(bins))
        self.vote(bins, rows * bins.shape[1], rows, sums)
        return sums


def _is_sound(tree: Forest, width: int, outputs: int) -> bool:
    """Children come after their parent, so every walk ends."""
    first, second = tree.nodes.T.astype(np.int64)
    split = (second > np.arange(len(first))) & (second + 1 < len(first)) & (first >> 9 < width)
    leaf = (second < 0) & np.where(first == 0, ~second < outputs, ~second + first <= len(tree.entries))
    return bool(((first >= 0) & (split | leaf)).all())


@kernel
def _vote(sizes: Array, nodes: Array, entries: Array, bins: Array, starts: Array, targets: Array, sums: Array) -> None:
    """A tile's rows go down a level at a time. No row waits on another, and there is no branch to mispredict."""
    places, walking = np.zeros(_TILE, np.uint32), np.zeros(_TILE, np.uint32)
    for tile in range(0, len(starts), _TILE):
        tile_starts, root, first_entry = starts[tile : tile + _TILE], 0, 0
        for tree in range(len(sizes)):
            own = nodes[root : root + sizes[tree, 0]]
            for i in range(len(tile_starts)):
                places[i], walking[i] = 0, i
            count = len(tile_starts) if len(own) > 1 else 0
            while count:
                kept = np.uint64(0)
                for j in range(count):
                    row = walking[j]
                    test, left = own[places[row], 0], own[places[row], 1]
                    value = bins[np.uint64(tile_starts[row] + (test >> 9))] + (test >> 8 & 1) & 255
                    child = np.uint32(left + (value > test & 255))
                    places[row], walking[kept] = child, row
                    kept += np.uint64(own[child, 1] >= 0)
                count = np.int64(kept)  # type: ignore[assignment]
            for i in range(len(tile_starts)):
                length, at, target = own[places[i], 0], ~own[places[i], 1], np.uint64(targets[tile + i])
                if length == 0:
                    sums[target, np.uint64(at)] += WHOLE_VOTE
                for entry in range(np.uint64(first_entry + at), np.uint64(first_entry + at + length)):
                    sums[target, np.uint64(entries[entry] & 0xFFFF)] += entries[entry] >> 16
            root += sizes[tree, 0]
            first_entry += sizes[tree, 1]
