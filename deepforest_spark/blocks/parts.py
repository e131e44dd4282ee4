"""What the tasks on blocks pass on, and what a backup holds: tagged rows, each with some plain arrays."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from deepforest_spark.trees.cells import Cells
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.layers import Voter
from fregata_py.core.rows import Array, Arrays

PART_BYTES = 1 << 20

# The kinds of part.
ROWS = "rows"  # A block's binned rows.
VECTORS = "vectors"  # Their class vectors.
VOTES = "votes"  # A sub-forest's summed votes on them.
TREES = "trees"  # A sub-forest's trees, or a linear model.
TOP = "top"  # A tree that cuts the rows into regions, with any boosted trees that the regions start from.
CHECK = "check"  # A task's sums on the validation rows.


class Part(NamedTuple):
    block: int
    kind: str
    forest: int
    subforest: int
    start: int
    """The first row in the block, or the first tree in the sub-forest."""
    payload: Any

    @staticmethod
    def of(block: int, kind: str, arrays: Arrays, forest: int = 0, subforest: int = 0, start: int = 0) -> Part:
        file = io.BytesIO()
        np.savez(file, **arrays)  # type: ignore[arg-type]
        return Part(block, kind, forest, subforest, start, file.getvalue())

    def arrays(self) -> Arrays:
        with np.load(io.BytesIO(self.payload), allow_pickle=False) as file:
            return dict(file)


def by_rows(block: int, kind: str, arrays: Arrays, forest: int = 0, subforest: int = 0) -> Iterator[Part]:
    """Arrays of one length, cut into parts."""
    rows = len(next(iter(arrays.values())))
    step = max(1, PART_BYTES * rows // max(1, sum(array.nbytes for array in arrays.values())))
    for start in range(0, rows, step):
        yield Part.of(
            block, kind, {name: a[start : start + step] for name, a in arrays.items()}, forest, subforest, start
        )


def of_cells(block: int, cells: Cells, arrays: Arrays, forest: int = 0) -> Iterator[Part]:
    """Rows, with some arrays of their length, cut into parts."""
    size = cells.dense.nbytes + cells.entries.nbytes + sum(array.nbytes for array in arrays.values())
    step = max(1, PART_BYTES * cells.height // max(size, 1))
    for start in range(0, cells.height, step):
        some = {name: array[start : start + step] for name, array in arrays.items()}
        yield Part.of(block, ROWS, cells.slice(start, start + step).arrays() | some, forest, start=start)


def of_trees(voters: dict[int, Voter], block: int, forest: int, subforest: int, **more: Array) -> Iterator[Part]:
    """Each tree or linear model goes with its voter's number, and `more` with the first part."""
    forests = {number: each for number, each in voters.items() if isinstance(each, Forest)}
    for number in sorted(voters.keys() - forests):
        arrays = voters[number].arrays() | {"voters": np.array([number])}
        yield Part.of(block, TREES, arrays | more, forest, subforest, number)
        more = {}
    if forests:
        yield from _of_forests(forests, block, forest, subforest, more)


def _of_forests(voters: dict[int, Forest], block: int, forest: int, subforest: int, more: Arrays) -> Iterator[Part]:
    each = [tree for trees in voters.values() for tree in trees.trees()]
    numbers = np.repeat(list(voters), list(map(len, voters.values())))
    step = max(1, PART_BYTES * len(each) // sum(trees.nbytes for trees in voters.values()))
    for start in range(0, len(each), step):
        arrays = Forest.concat(each[start : start + step]).arrays() | {"voters": numbers[start : start + step]}
        yield Part.of(block, TREES, arrays | more, forest, subforest, start)
        more = {}


Work = Callable[[int, Iterable[Part]], Iterable[Part]]
