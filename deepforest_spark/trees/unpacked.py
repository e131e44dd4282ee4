"""A forest with no packed bits, in which every step down a tree is the same few look-ups. Exports use it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from deepforest_spark.trees.cells import NUMBER_CODES
from deepforest_spark.trees.flat import WHOLE_VOTE, Forest
from fregata_py.core.rows import Array, offsets


@dataclass(frozen=True)
class Unpacked:
    """Nodes are numbered through all the trees. From node i, a row goes to

        lefts[i] + (bins[first_bins[i] + row[columns[i]]] > thresholds[i])

    A leaf leads to itself. Its votes are the `entry_counts[i]` entries from `first_entries[i]` on.
    """

    roots: Array
    depth: int
    """The most steps that any row takes."""
    lefts: Array
    columns: Array
    first_bins: Array
    thresholds: Array
    bins: Array
    first_entries: Array
    entry_counts: Array
    outputs: Array
    amounts: Array
    """With `outputs`, for each entry. The first is an amount of 0."""

    @staticmethod
    def of(forest: Forest, code_counts: Array) -> Unpacked:
        """`code_counts` has each column's number of codes. `flat.py` describes what is unpacked."""
        node_starts, entry_starts, map_starts = (offsets(sizes)[:-1] for sizes in forest.sizes.T)
        trees = np.repeat(np.arange(len(forest)), forest.sizes[:, 0])
        first, second = forest.nodes.T.astype(np.int64)
        is_leaf = second < 0
        lefts = np.where(is_leaf, np.arange(len(trees)), node_starts[trees] + second)

        tests = np.where(is_leaf, NUMBER_CODES - 1, np.where(first < 0, ~first, first))
        columns = tests >> 9
        shifts = tests >> 8 & 1
        # A number's code is its bin, with or without the shift. A category has a table for each map and shift.
        tables = [np.arange(NUMBER_CODES, dtype=np.uint8) + np.uint8(shift) for shift in (0, 1)]
        table_numbers = shifts.copy()
        mapped = np.flatnonzero(first < 0)
        map_places = map_starts[trees[mapped]] + columns[mapped]
        columns[mapped] = forest.maps[map_places] >> 1
        distinct, numbers = np.unique(2 * map_places + shifts[mapped], return_inverse=True)
        table_numbers[mapped] = len(tables) + numbers
        for place, shift in zip(*np.divmod(distinct, 2), strict=True):
            tables.append(_bins_of_codes(forest.maps[place:], code_counts) + np.uint8(shift))
        table_starts = offsets(np.array(list(map(len, tables))))

        # After the entry of 0 come a whole vote for each output that gets any, and then the forest's own entries.
        is_whole = is_leaf & (first == 0)
        whole_outputs = np.arange((~second[is_whole]).max(initial=-1) + 1)
        entries = np.concatenate([[0], WHOLE_VOTE << 16 | whole_outputs, forest.entries])
        first_entries = 1 + ~second + np.where(is_whole, 0, len(whole_outputs) + entry_starts[trees])
        return Unpacked(
            roots=node_starts.astype(np.int32),
            depth=_depth(node_starts, lefts, is_leaf),
            lefts=lefts.astype(np.int32),
            columns=columns.astype(np.int32),
            first_bins=table_starts[table_numbers].astype(np.int32),
            thresholds=(tests & 255).astype(np.uint8),
            bins=np.concatenate(tables),
            first_entries=np.where(is_leaf, first_entries, 0).astype(np.int32),
            entry_counts=np.where(is_leaf, np.maximum(first, 1), 0).astype(np.int32),
            outputs=(entries & 0xFFFF).astype(np.int32),
            amounts=entries >> 16,
        )


def _bins_of_codes(words: Array, code_counts: Array) -> Array:
    """Of the map that starts at the first of `words`."""
    column, shape = words[:2].tolist()
    log_bits = shape & 3
    codes = np.arange(code_counts[column >> 1])
    bits = np.where(codes < shape >> 2, codes, 0) << log_bits
    return (words[2 + (bits >> 5)] >> (bits & 31) & (1 << (1 << log_bits)) - 1).astype(np.uint8)


def _depth(roots: Array, lefts: Array, is_leaf: Array) -> int:
    depth = 0
    splits = roots[~is_leaf[roots]]
    while len(splits):
        children = np.append(lefts[splits], lefts[splits] + 1)
        splits = np.unique(children[~is_leaf[children]])
        depth += 1
    return depth
