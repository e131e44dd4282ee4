"""A small tree's leaves for many rows, by masks in place of a walk (as in QuickScorer: Lucchese and others, 2015).

For each column that the tree splits, a table gives every code a bit for each leaf that the code allows. The AND of a
row's masks has one bit left, which is its leaf. So a row costs a look-up for each column, however deep the tree is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from deepforest_spark.trees.cells import NUMBER_CODES
from fregata_py.core.jit import inlined, lean
from fregata_py.core.rows import Array
from fregata_py.core.simd import lowest_bit

MOST_LEAVES = 128  # Two words.
_TILE = 512
_CODES_A_ROW = 6  # Filling so many entries of the tables takes as long as a row saves.
_MOST_CODES = 1 << 18


class MaskSpace(NamedTuple):
    """Room for one tree at a time."""

    below: Array
    """By node and word: the leaves under it."""
    leaf_nodes: Array
    columns: Array
    """For each column that is split: its place in a row, whether it has a high byte, its count of codes, and where
    its masks start."""
    masks: Array
    """By code and word."""
    tile: Array

    @staticmethod
    def of(rows: int) -> MaskSpace:
        return MaskSpace(
            np.empty((2 * MOST_LEAVES, 2), np.int64),
            np.empty(MOST_LEAVES, np.uint16),
            np.empty((MOST_LEAVES, 4), np.int64),
            np.empty((min(_CODES_A_ROW * rows, _MOST_CODES), 2), np.int64),
            np.empty((_TILE, 2), np.int64),
        )


@inlined
def _split_column(test: int, maps: Array) -> tuple[int, int, int]:
    """Its place in a row, whether it has a high byte, and its count of codes. A map's last is for any other."""
    if test >= 0:
        return test >> 9, 0, NUMBER_CODES
    column = np.int64(maps[~test >> 9])
    return column >> 1, column & 1, (np.int64(maps[(~test >> 9) + 1]) >> 2) + 1  # type: ignore[return-value]


@inlined
def _place_of(column: int, columns: Array, count: int) -> int:
    place = 0
    while place < count and columns[place, 0] != column:
        place += 1
    return place


@lean
def _list_columns(nodes: Array, maps: Array, width: int, rows: int, space: MaskSpace) -> int:
    """Gives how many there are, or -1 if masks would not repay their making, or cannot serve."""
    columns = space.columns
    count = 0
    for node in range(len(nodes)):
        if nodes[node, 1] >= 0:
            column, has_high, codes = _split_column(np.int64(nodes[node, 0]), maps)
            place = _place_of(column, columns, count)
            if place == count:
                columns[place, 0] = column
                columns[place, 1] = has_high
                columns[place, 2] = 0
                columns[place, 3] = 0
                count += 1
            if column >= width or columns[place, 1] != has_high:
                return -1
            columns[place, 2] = max(columns[place, 2], codes)
            columns[place, 3] += 1
    work = 0
    start = 0
    for place in range(count):
        work += columns[place, 2] * columns[place, 3]
        columns[place, 3] = start
        start += columns[place, 2]
    return count if work <= _CODES_A_ROW * rows and start <= len(space.masks) else -1


@lean
def _fill_masks(nodes: Array, maps: Array, count: int, space: MaskSpace) -> None:
    """Each split takes, from each code, the leaves of the side that the code does not go to."""
    below, leaf_nodes, columns, masks, _ = space
    for code in range(columns[count - 1, 3] + columns[count - 1, 2] if count else 0):
        masks[code, 0] = -1
        masks[code, 1] = -1
    leaves = 0
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node, 1]
        if left < 0:
            below[node, 1 - (leaves >> 6)] = 0
            below[node, leaves >> 6] = 1 << (leaves & 63)
            leaf_nodes[leaves] = node
            leaves += 1
            continue
        below[node, 0] = below[left, 0] | below[left + 1, 0]
        below[node, 1] = below[left, 1] | below[left + 1, 1]
        test = np.int64(nodes[node, 0])
        place = _place_of(_split_column(test, maps)[0], columns, count)
        own = masks[columns[place, 3] : columns[place, 3] + columns[place, 2]]
        is_map = test < 0
        test = ~test if is_map else test
        shape = np.int64(maps[(test >> 9) + 1]) if is_map else 0
        for code in range(len(own)):
            value = code
            if is_map:
                bit = (code if code < shape >> 2 else 0) << (shape & 3)
                word = np.int64(maps[(test >> 9) + 2 + (bit >> 5)])
                value = word >> (bit & 31) & (1 << (1 << (shape & 3))) - 1  # type: ignore[assignment]
            other = np.uint64(left + (value + (test >> 8 & 1) & 255 <= test & 255))
            own[code, 0] &= ~below[other, 0]
            own[code, 1] &= ~below[other, 1]


@lean
def find_leaves(
    nodes: Array, maps: Array, dense: Array, width: int, starts: Array, space: MaskSpace, found: Array
) -> bool:
    """`found[i]` gets the node at which the row from `dense[starts[i]]` on ends. Gives False if it did nothing."""
    count = _list_columns(nodes, maps, width, len(starts), space) if len(nodes) < 2 * MOST_LEAVES else -1
    if count < 0:
        return False
    _fill_masks(nodes, maps, count, space)
    tile = space.tile.reshape(-1)
    for first in range(0, len(starts), _TILE):
        rows = starts[first : first + _TILE]
        for i in range(len(rows)):
            tile[2 * i] = space.below[0, 0]
            tile[2 * i + 1] = space.below[0, 1]
        for place in range(count):
            column = dense[space.columns[place, 0] :]
            last = np.uint64(space.columns[place, 2] - 1)
            masks = space.masks.reshape(-1)[2 * space.columns[place, 3] :]
            if space.columns[place, 1]:
                for i in range(len(rows)):
                    at = np.uint64(rows[i])
                    code = min(np.uint64(column[at]) | np.uint64(column[at + np.uint64(1)]) << np.uint64(8), last)
                    _and_with(tile, i, masks, code)
            else:
                for i in range(len(rows)):
                    _and_with(tile, i, masks, min(np.uint64(column[np.uint64(rows[i])]), last))
        own = found[first : first + _TILE]
        for i in range(len(rows)):
            bit = lowest_bit(tile[2 * i])  # It is 64 if the first word is empty.
            bit += (bit >> 6) * (lowest_bit(tile[2 * i + 1]) & 63)
            own[i] = space.leaf_nodes[np.uint64(bit)]
    return True


@inlined
def _and_with(tile: Array, row: int, masks: Array, code: np.uint64) -> None:
    at = np.uint64(2 * row)
    one = np.uint64(1)
    low = tile[at] & masks[code + code]
    high = tile[at + one] & masks[code + code + one]
    tile[at] = low
    tile[at + one] = high
