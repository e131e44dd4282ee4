"""Trees as flat arrays, and their votes.

A node is two int32s. In a split, the second is the left child, which the right child follows, and the first is
`feature << 9 | shift << 8 | threshold`. A row goes right if `(bin + shift) % 256 > threshold`, so a shift of 1 sends
missing values left. In a leaf, the second is `~at`. If the first is 0, the leaf gives a whole vote to output `at`.
Otherwise it has that many entries from `at` on, each `amount << 16 | output`. Positions are within the tree.

A split on a category has its first word inverted, and in place of the feature the position of a map from codes to bins.
A map's words are `column << 1 | has a high byte`, then `codes << 2 | log2 of the bits of a bin`, then the packed bins.
A code past the map counts as code 0.

Votes are integers, so their sum does not depend on the order of adding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from deepforest_spark.trees.cells import CellLayout, Cells, sparse_bin
from deepforest_spark.trees.masks import MOST_LEAVES, MaskSpace, find_leaves
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array, Arrays, offsets

WHOLE_VOTE = 1 << 12
MAX_WIDTH = 1 << 22
NODE_BYTES = 9
SHARE_STEPS = 16
_TILE = 2048  # Rows that go through a tree together.
_MASKED_ROWS = 2048  # With so many rows, small trees are read by masks.
_ROWS_A_NODE = 4  # With more in a tile, the rows go node by node, and with fewer, level by level.


@dataclass(frozen=True)
class Forest:
    sizes: Array
    """Each tree's number of nodes, of entries and of words in maps."""
    nodes: Array
    entries: Array
    maps: Array
    shares: Array
    """A byte for each node, which got `2 ** (-byte / SHARE_STEPS)` of its parent's training rows."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def nbytes(self) -> int:
        return self.nodes.nbytes + self.entries.nbytes + self.maps.nbytes + self.shares.nbytes

    def arrays(self, prefix: str = "") -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def of_tree(nodes: Array, entries: Array, maps: Array, shares: Array) -> Forest:
        return Forest(np.array([[len(nodes), len(entries), len(maps)]]), nodes, entries, maps, shares)

    @staticmethod
    def of_leaf(amounts: Array) -> Forest:
        """One tree with no split, which gives each output its amount."""
        entries = amounts.astype(np.int64) << 16 | np.arange(len(amounts))
        nodes = np.array([[len(amounts), ~0]], np.int32)
        return Forest.of_tree(nodes, entries, np.zeros(0, np.uint32), np.zeros(1, np.uint8))

    @staticmethod
    def concat(parts: Sequence[Forest]) -> Forest:
        return Forest(*(np.concatenate(arrays) for arrays in zip(*(p.arrays().values() for p in parts), strict=True)))

    def trees(self) -> list[Forest]:
        """Each tree as a forest of its own, with no copy."""
        ends = np.cumsum(self.sizes, axis=0)
        spans = (map(slice, *pair) for pair in zip((ends - self.sizes).tolist(), ends.tolist(), strict=True))
        return [
            Forest(size[None], self.nodes[nodes], self.entries[entries], self.maps[maps], self.shares[nodes])
            for size, (nodes, entries, maps) in zip(self.sizes, spans, strict=True)
        ]

    @staticmethod
    def checked(arrays: Arrays, layout: CellLayout, outputs: int, prefix: str = "") -> Forest:
        """Build from stored arrays, refusing any that `vote` could not safely read."""
        sizes, nodes, entries = (arrays[prefix + name] for name in ("sizes", "nodes", "entries"))
        if prefix + "maps" in arrays:
            maps, shares = arrays[prefix + "maps"], arrays[prefix + "shares"]
        else:  # Formats 1 to 3 have no categories, and their splits count as even.
            sizes, maps, shares = (
                np.pad(sizes, [(0, 0), (0, 1)]),
                np.zeros(0, np.uint32),
                np.zeros(nodes.size // 2, "u1"),
            )
        if (
            [each.dtype for each in (sizes, nodes, entries, maps, shares)] == ["i8", "i4", "i8", "u4", "u1"]
            and (sizes.shape[1:], nodes.shape[1:], entries.ndim, maps.ndim) == ((3,), (2,), 1, 1)
            and len(sizes)
            and shares.shape == nodes.shape[:1]
            and ((sizes >= [1, 0, 0]) & (sizes < 1 << 31)).all()
            and sizes.sum(axis=0).tolist() == [len(nodes), len(entries), len(maps)]
            and ((entries & 0xFFFF) < outputs).all()
            and _are_sound(sizes, nodes, maps, layout, outputs)
        ):
            return Forest(sizes, nodes, entries, maps, shares)
        raise ValueError("the arrays do not describe a forest")

    def side_shares(self) -> Array:
        """Of one tree: each node's share of its parent's training rows. Two sides' add up to 1."""
        shares = 2.0 ** (self.shares / -SHARE_STEPS)
        lefts = self.nodes[self.nodes[:, 1] >= 0, 1]
        totals = shares[lefts] + shares[lefts + 1]
        shares[lefts] /= totals
        shares[lefts + 1] /= totals
        return shares

    def leaf_values(self, outputs: int) -> Array:
        """Of one boosted tree: its votes by node and output, with zeros for a split."""
        values = np.zeros((len(self.nodes), outputs))
        leaves = np.flatnonzero(self.nodes[:, 1] < 0)
        counts = self.nodes[leaves, 0].astype(np.int64)
        entries = self.entries[
            np.repeat(~self.nodes[leaves, 1] - offsets(counts)[:-1], counts) + np.arange(counts.sum())
        ]
        values[np.repeat(leaves, counts), entries & 0xFFFF] = entries >> 16
        return values

    def leaves(self, cells: Cells) -> Array:
        """Of one tree: the leaf that each row reaches, as its number among the nodes."""
        found = np.empty(cells.height, np.uint16)
        width = cells.dense.shape[1]
        starts = np.arange(cells.height) * width
        if find_leaves(self.nodes, self.maps, cells.dense.reshape(-1), width, starts, MaskSpace.of(len(found)), found):
            return found
        nodes, is_leaf = self.nodes.copy(), self.nodes[:, 1] < 0
        numbers = np.flatnonzero(is_leaf)
        nodes[is_leaf, 0] = 1
        nodes[is_leaf, 1] = ~np.arange(len(numbers))
        return Forest.of_tree(nodes, numbers << 16, self.maps, self.shares).votes(cells, 1)[:, 0]

    def vote(self, cells: Cells, rows: Array, sums: Array) -> None:
        """Add the trees' votes on some rows to those rows of `sums`."""
        width = cells.dense.shape[1]
        starts = rows * width
        if len(rows) < _MASKED_ROWS or self.sizes[:, 0].min() >= 2 * MOST_LEAVES:
            self._vote(cells, width, starts, rows, sums)
            return
        space = MaskSpace.of(len(rows))
        found = np.empty(len(rows), np.uint16)
        left = []
        for tree in self.trees():
            if find_leaves(tree.nodes, tree.maps, cells.dense.reshape(-1), width, starts, space, found):
                _add_votes(tree.nodes, tree.entries, found, rows, sums)
            else:
                left.append(tree)
        if left:
            Forest.concat(left)._vote(cells, width, starts, rows, sums)

    def vote_at(self, dense: Array, starts: Array, targets: Array, sums: Array) -> None:
        """Add the votes on the row that begins at `dense.flat[starts[i]]` to `sums[targets[i]]`."""
        self._vote(Cells.of(dense), MAX_WIDTH, starts, targets, sums)

    def _vote(self, cells: Cells, width: int, starts: Array, targets: Array, sums: Array) -> None:
        table = cells.dense.reshape(-1), width, cells.indptr, cells.entries
        _vote(
            self.sizes,
            self.nodes,
            self.entries,
            self.maps,
            *table,
            starts,
            targets,
            sums,
            np.empty((7, _TILE), np.uint32),
        )

    def votes(self, cells: Cells, outputs: int) -> Array:
        """The summed votes on each row."""
        sums = np.zeros((cells.height, outputs), np.int64)
        self.vote(cells, np.arange(cells.height), sums)
        return sums


def _are_sound(sizes: Array, nodes: Array, maps: Array, layout: CellLayout, outputs: int) -> bool:
    """Children come after their parent, so every walk ends."""
    starts, tree = np.cumsum(sizes, axis=0) - sizes, np.repeat(np.arange(len(sizes), dtype=np.int32), sizes[:, 0])
    for at in range(0, len(nodes), 1 << 18):  # In runs, which bound the memory.
        (first, second), own = nodes[at : at + (1 << 18)].T.astype(np.int64), tree[at : at + (1 << 18)]
        split = (second > at + np.arange(len(own)) - starts[own, 0]) & (second + 1 < sizes[own, 0])
        leaf = (second < 0) & (first >= 0) & np.where(first == 0, ~second < outputs, ~second + first <= sizes[own, 1])
        place, own = ~first[first < 0] >> 9, own[first < 0]
        if not ((split & (first >> 9 < layout.width)) | leaf).all() or (place + 2 >= sizes[own, 2]).any():
            return False
        column, shape = (maps[starts[own, 2] + place + word].astype(np.int64) for word in (0, 1))
        words = ((shape >> 2 << (shape & 3)) + 31) >> 5
        if ((column >> 1) + (column & 1) >= len(layout.levels)).any() or (place + 2 + words > sizes[own, 2]).any():
            return False
    return True


@lean
def share_byte(rows: float, parent: float) -> int:
    return min(int(0.5 - SHARE_STEPS * np.log2(max(rows / parent, 1e-9))), 255)


@lean
def set_shares(nodes: Array, leaves: Array, weights: Array, shares: Array) -> None:
    """Of a tree whose leaves vote their own numbers, from the weight in each. `weights` is room for every node's."""
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node, 1]
        weights[node] = leaves[~left] if left < 0 else max(weights[left] + weights[left + 1], 1e-9)
        for child in range(left, left + 2 * (left >= 0)):
            shares[child] = share_byte(weights[child], weights[node])


@lean
def _mapped(column: int, shape: int, words: Array, first: int, dense: Array, start: int) -> int:
    start += column >> 1
    code = np.int64(dense[np.uint64(start)]) + (column & 1) * (np.int64(dense[np.uint64(start + (column & 1))]) << 8)
    bit = code * (code < shape >> 2) << (shape & 3)
    return np.int64(words[np.uint64(first + (bit >> 5))]) >> (bit & 31) & (1 << (1 << (shape & 3))) - 1  # type: ignore[return-value]


@inlined
def feature_of(test: int, maps: Array) -> int:
    return test >> 9 if test >= 0 else np.int64(maps[~test >> 9]) >> 1  # type: ignore[return-value]


@lean
def _is_past(value: int, test: int) -> bool:
    return value + (test >> 8 & 1) & 255 > test & 255


@inlined
def goes_right(
    test: int, maps: Array, dense: Array, start: int, width: int, indptr: Array, stored: Array, row: int
) -> bool:
    if test < 0:
        test = ~test
        at = np.uint64(test >> 9)
        value = _mapped(np.int64(maps[at]), np.int64(maps[at + np.uint64(1)]), maps, (test >> 9) + 2, dense, start)
    elif test >> 9 < width:
        value = np.int64(dense[np.uint64(start + (test >> 9))])
    else:
        value = sparse_bin(indptr, stored, row, (test >> 9) - width)
    return _is_past(value, test)


@lean
def _by_node(
    nodes: Array, maps: Array, dense: Array, width: int, indptr: Array, stored: Array,
    at: Array, rows: Array, work: Array,
) -> None:  # fmt: skip
    """Each split deals its run of one list of rows to the two ends of the same run of the other."""
    places, spans, pending, one = work[0], work[3:], 1, np.uint64(1)
    spans[0, 0], spans[1, 0], spans[2, 0], spans[3, 0] = 0, 0, len(at), 1
    while pending:
        pending -= 1
        node, begin, end, turn = spans[0, pending], spans[1, pending], spans[2, pending], spans[3, pending]
        test, left, low, high = np.int64(nodes[node, 0]), nodes[node, 1], np.uint64(begin), np.uint64(end) - one
        given, dealt = work[turn, begin:end], work[3 - turn]
        if left < 0:
            for j in range(len(given)):
                places[given[j]] = node
            continue
        if 0 <= test < width << 9:  # Each kind of split has a loop of its own, in which the test is constant.
            for j in range(len(given)):
                row = dealt[low] = dealt[high] = given[j]
                side = np.uint64(_is_past(np.int64(dense[np.uint64(at[row] + (test >> 9))]), test))
                low, high = low + (side ^ one), high - side
        elif test < 0:
            column, shape, bins = np.int64(maps[~test >> 9]), np.int64(maps[(~test >> 9) + 1]), maps[(~test >> 9) + 2 :]
            for j in range(len(given)):
                row = dealt[low] = dealt[high] = given[j]
                side = np.uint64(_is_past(_mapped(column, shape, bins, 0, dense, at[row]), ~test))
                low, high = low + (side ^ one), high - side
        else:
            for j in range(len(given)):
                row = dealt[low] = dealt[high] = given[j]
                side = np.uint64(_is_past(sparse_bin(indptr, stored, rows[row], (test >> 9) - width), test))
                low, high = low + (side ^ one), high - side
        for child, start, stop in (left + 0, np.uint64(begin), low), (left + 1, low, np.uint64(end)):
            spans[0, pending], spans[1, pending], spans[2, pending], spans[3, pending] = child, start, stop, 3 - turn
            pending += 1 if start < stop else 0


@lean
def _by_level(
    nodes: Array, maps: Array, dense: Array, width: int, indptr: Array, stored: Array,
    at: Array, rows: Array, work: Array,
) -> None:  # fmt: skip
    places, walking, count = work[0], work[1], len(at) * (nodes[0, 1] >= 0)
    while count:
        kept = np.uint64(0)
        for j in range(count):
            row = walking[j]
            test, left = np.int64(nodes[places[row], 0]), nodes[places[row], 1]
            child = np.uint32(left + goes_right(test, maps, dense, at[row], width, indptr, stored, rows[row]))
            places[row], walking[kept] = child, row
            kept += np.uint64(nodes[child, 1] >= 0)
        count = np.int64(kept)  # type: ignore[assignment]


@lean
def _add_votes(nodes: Array, entries: Array, leaves: Array, rows: Array, sums: Array) -> None:
    """Row `rows[i]` has reached the node `leaves[i]`."""
    for i in range(len(rows)):
        length = nodes[leaves[i], 0]
        place = ~nodes[leaves[i], 1]
        row = np.uint64(rows[i])
        if length == 0:
            sums[row, np.uint64(place)] += WHOLE_VOTE
        for entry in range(np.uint64(place), np.uint64(place + length)):
            sums[row, np.uint64(entries[entry] & 0xFFFF)] += entries[entry] >> 16


@lean
def _vote(
    sizes: Array, nodes: Array, entries: Array, maps: Array, dense: Array, width: int, indptr: Array, stored: Array,
    starts: Array, targets: Array, sums: Array, work: Array,
) -> None:  # fmt: skip
    """Either way down a tree, no row waits on another, and which side it takes is no branch to mispredict."""
    places, order = work[0], work[1]
    for tile in range(0, len(starts), _TILE):
        at, rows, root, first_entry, first_map = starts[tile : tile + _TILE], targets[tile : tile + _TILE], 0, 0, 0
        for tree in range(len(sizes)):
            own = nodes[root : root + sizes[tree, 0]]
            for i in range(len(at)):
                places[i], order[i] = 0, i
            if len(own) * _ROWS_A_NODE <= len(at):
                _by_node(own, maps[first_map:], dense, width, indptr, stored, at, rows, work)
            else:
                _by_level(own, maps[first_map:], dense, width, indptr, stored, at, rows, work)
            _add_votes(own, entries[first_entry:], places, rows, sums)
            root += sizes[tree, 0]
            first_entry += sizes[tree, 1]
            first_map += sizes[tree, 2]
