"""Trees on more rows than a task holds: a top, grown on one block, cuts all the blocks' rows into regions.

Each region's subtree is then grown on all of that region's rows, and grafted on.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from deepforest_spark.boosting.best_first import TreeRule
from deepforest_spark.boosting.trees import TreeGrower
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.flat import MAX_WIDTH, Forest, set_shares
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array, offsets

_BALANCE, _SEEN_SHARE, _MOST_REGIONS, _LEVEL_ROWS = 0.3, 0.3, 4096, 10


def one_region(parts: float) -> tuple[Forest, Array]:
    """As `grow_top`, with no split."""
    return Forest.of_leaf(np.zeros(1)), np.array([1 / max(parts, 1.0)])


def grow_top(
    cells: Cells,
    layout: CellLayout,
    targets: Array,
    rows: Array,
    outputs: int,
    parts: float,
    most_bytes: int,
    seed: int,
    directions: Array,
) -> tuple[Forest, Array]:
    """A tree whose leaves vote their own numbers, and the share of each leaf's rows that its region can take.

    It splits, where both sides get a fair share, until no leaf has more than 1 / `parts` of the rows. Trees under
    it vote on these rows as held out, so the labels choose only a feature and a cut, and never a level's side. It
    splits no monotone feature.
    """
    if parts <= 1 or not len(rows):
        return one_region(parts)
    random = np.random.default_rng(seed)
    grower = TreeGrower(cells, layout, targets, outputs, most_bytes, directions)
    scores = targets[None, rows] if outputs <= 2 else random.normal(size=(3, outputs))[:, targets[rows].astype(int)]
    sketched = np.vstack([np.ones(len(rows)), scores - scores.mean(axis=1, keepdims=True)])
    columns, room = grower.columns, len(rows) / parts
    rule = TreeRule(
        min(int(4 * parts), _MOST_REGIONS),
        64,
        1.0,
        1.0,
        _LEVEL_ROWS,
        _BALANCE,
        room,
        int(random.integers(1 << 20, 1 << 40)),
    )
    some = random.choice(columns, max(min(3, len(columns)), round(_SEEN_SHARE * len(columns))), replace=False)
    for seen in np.sort(some), columns:  # Tops differ most if each sees few features, but those may not be enough.
        top = grower.grow(rows.astype(np.uint32), sketched, seen, rule, random, np.zeros(layout.width))
        sizes = np.bincount(top.votes(cells, 1)[rows, 0], minlength=len(top.entries))
        if sizes.max() <= room + 1:
            break
    set_shares(top.nodes, sizes * 1.0, np.zeros(len(top.nodes)), top.shares)
    return top, np.minimum((room + 1) / np.maximum(sizes, 1), 1)


def grafted(top: Forest, branches: Sequence[Forest]) -> Forest:
    """Tree t is the top, with each region's tree t in place of its leaf. A region that has no more adds nothing."""
    if len(branches) == 1:
        return branches[0]
    nothing, each = Forest.of_leaf(np.zeros(1)), [branch.trees() for branch in branches]
    leaves = np.flatnonzero(top.nodes[:, 1] < 0)
    leaves = leaves[np.argsort(~top.nodes[leaves, 1])]
    return Forest.concat(
        [
            _joined(top, leaves, Forest.concat([trees[at] if at < len(trees) else nothing for trees in each]))
            for at in range(max(map(len, each)))
        ]
    )


def _joined(top: Forest, leaves: Array, below: Forest) -> Forest:
    if len(top.maps) + len(below.maps) >= MAX_WIDTH:
        raise InputError("A tree's categories take over 16 MB. Lower maxModelSize, or use fewer blocks.")
    roots, entries, maps = (offsets(column)[:-1] for column in below.sizes.T)
    owner, (first, second) = np.repeat(np.arange(len(below)), below.sizes[:, 0]), below.nodes.T.astype(np.int64)
    first = np.where(first < 0, first - (len(top.maps) + maps[owner] << 9), first)
    # A subtree's root moves into the top, so its other nodes close up by one.
    child = second + len(top.nodes) + roots[owner] - owner - 1
    second = np.where(second >= 0, child, second - entries[owner] * (first > 0))
    nodes, moved = top.nodes.copy(), np.column_stack([first, second]).astype(np.int32)
    nodes[leaves] = moved[roots]
    return Forest.of_tree(
        np.vstack([nodes, np.delete(moved, roots, axis=0)]),
        below.entries,
        np.append(top.maps, below.maps),
        np.append(top.shares, np.delete(below.shares, roots)),
    )
