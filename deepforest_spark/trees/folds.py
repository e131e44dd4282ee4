"""What a fit's folds go by: the user's groups, the cells of a grid that keeps relatives together, or the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from deepforest_spark.trees.bins import UNUSED, Bins
from deepforest_spark.trees.cells import Cells
from deepforest_spark.trees.relatives import Grid
from fregata_py.core.rows import NO_GROUP, Array

FEW_GROUPS = 256
"""Up to so many groups are dealt to the folds in turn, since a hash could leave a fold empty."""
_NESTED_SHARE = 0.5  # Of the pairs of rows that share a level. If more share a group too, the category is an id.
_FEWEST_PAIRS = 50


@dataclass(frozen=True)
class Folding:
    grid: Grid | None = None
    """Set where the groups are inferred."""
    few: Array | None = None
    """All the groups' keys, ascending, if there are at most `FEW_GROUPS`."""

    def hashes(self, cells: Cells, given: Array | None) -> Array | None:
        """Of each row's group, where there are groups. `given` are those of `groupCol`."""
        return self.grid.keys(cells) if self.grid else given

    def keys(self, cells: Cells, given: Array | None) -> Array | None:
        """As `hashes`, but a few groups are numbered from 1."""
        hashes = self.hashes(cells, given)
        if hashes is None or self.few is None:
            return hashes
        return np.minimum(np.searchsorted(self.few, hashes) + 1, len(self.few)).astype(np.uint64)


def few_of(keys: Array) -> Array | None:
    """For `Folding.few`. A row with no group is one on its own, and those are not counted."""
    distinct = np.unique(keys)
    return distinct if len(distinct) <= FEW_GROUPS and NO_GROUP not in distinct else None


def without_ids(bins: Bins, folding: Folding, cells: Cells, keys: Array) -> tuple[Bins, Folding]:
    """Leave out the categories whose levels each belong to one group, such as the customer's id.

    A new group has none of their levels. Trees would split on them first, and learn nothing that it can use.
    """
    kinds, levels = bins.kinds.copy(), bins.layout.levels
    in_grid = folding.grid.columns.tolist() if folding.grid else []
    for column in np.flatnonzero(levels > 0).tolist():
        if column not in in_grid and _is_nested(cells.codes(column, levels[column]), keys):
            kinds[bins.owners[column]] = UNUSED
    if (kinds == UNUSED).all():
        return bins, folding
    fewer = replace(bins, kinds=kinds)
    if folding.grid:
        columns = np.searchsorted(fewer.owners[: fewer.layout.dense], bins.owners[folding.grid.columns])
        folding = replace(folding, grid=replace(folding.grid, columns=columns))
    return fewer, folding


def _is_nested(codes: Array, keys: Array) -> bool:
    """The rows' order must be random. Code 0 is a gap or a rare level, which new groups have too."""
    order = np.argsort(codes, kind="stable")
    codes, keys = codes[order], keys[order]
    paired = (codes[1:] == codes[:-1]) & (codes[1:] > 0)
    together = (keys[1:] == keys[:-1]) & (keys[1:] != NO_GROUP)
    by_chance = ((np.unique(keys, return_counts=True)[1] / len(keys)) ** 2).sum()
    return bool(paired.sum() >= _FEWEST_PAIRS and together[paired].mean() > by_chance + _NESTED_SHARE * (1 - by_chance))
