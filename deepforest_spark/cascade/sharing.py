"""The tasks by which a tree learns from the rows of every block. `boosting/regions.py` has the method.

A row is sent once for each top, however many trees are then grown on it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from deepforest_spark.blocks import parts
from deepforest_spark.blocks.block import Block
from deepforest_spark.blocks.parts import Part
from deepforest_spark.boosting.regions import grafted, grow_top
from deepforest_spark.cascade.tasks import Grown, LayerTask, trees_of
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.flat import Forest
from fregata_py.core.errors import RowsChangedError
from fregata_py.core.rows import Array
from fregata_py.spark.broadcast import Broadcast

_FOREST_TOPS = 8
_REGIONS_A_TOP = 1 << 16  # In the `block` of a part that holds subtrees, which is `top * this + leaf`.

Tops = dict[int, tuple[Forest, Array]]
"""By number, as `grow_top` gives them."""


class Region(NamedTuple):
    top: int
    leaf: int
    slice: int
    slices: int


@dataclass(frozen=True)
class SharedGrowth:
    """The forests share a few tops, and each boosted model has its own."""

    task: LayerTask
    boosted_parts: float
    """All the rows, over those that a boosted model can hold."""

    @property
    def voters(self) -> dict[int, list[tuple[int, list[int]]]]:
        """For each top, the members and the voters that are grown under it. A run of folds has one top."""
        spec, found = self.task.spec, defaultdict[int, dict[int, list[int]]](lambda: defaultdict(list))
        for member in self.task.members:
            for voter in range(spec.voters(member)):
                own = _FOREST_TOPS + member * spec.folds + voter
                found[own if spec.is_boosted(member) else voter // spec.folds % _FOREST_TOPS][member].append(voter)
        return {top: list(found[top].items()) for top in sorted(found)}

    def _parts(self, top: int) -> float:
        return self.task.plan.blocks if top < _FOREST_TOPS else self.boosted_parts

    def tops(self, index: int, stream: Iterable[Part]) -> Iterator[Part]:
        """The blocks take the tops in turn."""
        task, (block, groups) = self.task, self.task.read(index, stream)
        for top, ((member, voters), *_) in list(self.voters.items())[index :: task.plan.blocks]:
            rows = np.flatnonzero(~task.spec.judges(task.number, member, voters[0], groups))
            given = block.cells, task.layout, block.targets, rows, task.spec.outputs, self._parts(top)
            tree, kept = grow_top(*given, task.limits.histogram_bytes, task.spec.top_seed(task.number, top))
            yield Part.of(top, parts.TOP, tree.arrays() | {"kept": kept})

    def regions(self, tops: Tops) -> list[Region]:
        """A leaf that is too large is cut at random into slices, and the voters take those in turn."""
        most = {top: min(len(voters) for _, voters in wanted) for top, wanted in self.voters.items()}
        return [
            Region(top, leaf, at, slices)
            for top, (_, kept) in tops.items()
            for leaf, share in enumerate(kept.tolist())
            for slices in [min(math.ceil(1 / share), most[top])]
            for at in range(slices)
        ]

    def route(self, tops: Broadcast[Tops], tasks: int, index: int, stream: Iterable[Part]) -> Iterator[Part]:
        """A block's rows, for each top, to the tasks of their regions. A part's `start` begins with its region."""
        task, (block, groups) = self.task, self.task.read(index, stream)
        arrays = groups.arrays() | {"targets": block.targets, "weights": block.weights}
        for top, own in groupby(enumerate(self.regions(tops.get())), lambda pair: pair[1].top):
            tree, kept = tops.get()[top]
            leaves, chances = (
                tree.votes(block.cells, 1)[:, 0],
                task.spec.chances(task.number, top, index, len(block.targets)),
            )
            by_leaf = np.split(np.argsort(leaves, kind="stable"), np.cumsum(np.bincount(leaves, minlength=len(kept))))
            for number, region in own:
                rows = by_leaf[region.leaf]
                rows = rows[(chances[rows] + region.slice / region.slices) % 1 < kept[region.leaf]]
                some = {name: array[rows] for name, array in arrays.items()}
                for part in parts.of_cells(number % tasks, block.cells.take(rows), some, index):
                    yield part._replace(start=number << 32 | part.start)

    def grow(self, tops: Broadcast[Tops], index: int, stream: Iterable[Part]) -> Iterator[Part]:
        """Some regions' subtrees."""
        regions, voters = self.regions(tops.get()), self.voters
        for number, own in groupby(stream, lambda part: part.start >> 32):
            region, (block, groups) = regions[number], _joined(own)
            (tree, kept), place = tops.get()[region.top], region.top * _REGIONS_A_TOP + region.leaf
            wanted = [(member, numbers[region.slice :: region.slices]) for member, numbers in voters[region.top]]
            fewest = self.task.limits.min_split or max(2, round(self.task.min_split * kept[region.leaf] ** 0.5))
            task = replace(self.task, min_split=fewest)
            grown = task.subforests(block, groups, wanted, 1 / len(kept), tree.nbytes * (len(kept) > 1))
            for (member, _), each in zip(wanted, grown, strict=True):
                yield from trees_of(each, place, member, region.slice)
            del block, groups, grown


def _joined(stream: Iterable[Part]) -> tuple[Block, Groups]:
    found = [part.arrays() for part in stream]
    targets, weights = (np.concatenate([each[name] for each in found]) for name in ("targets", "weights"))
    return Block(Cells.joined(found), targets, weights, np.zeros(1, np.int64)), Groups.joined(found)


def read_tops(found: Iterable[Part], layout: CellLayout) -> Tops:
    arrays = {part.block: part.arrays() for part in found if part.kind == parts.TOP}
    return {top: (Forest.checked(arrays[top], layout, 1), arrays[top]["kept"]) for top in sorted(arrays)}


def assembled(found: list[Part], layout: CellLayout, outputs: int) -> tuple[Grown, dict[int, Array]]:
    """From a layer's parts in order: its members' voters, and each member's gains by feature."""
    pieces = defaultdict[tuple[int, int], dict[int, list[Forest]]](lambda: defaultdict(list))
    gains, tops, voters = defaultdict[int, Array](lambda: np.zeros(layout.width, np.int64)), read_tops(found, layout), 0
    for part in (part for part in found if part.kind == parts.TREES):
        arrays = part.arrays()
        trees = Forest.checked(arrays, layout, outputs).trees()
        # A backup of format 1 or 2 numbers no tree, and has a gain for every feature.
        for number, tree in zip(arrays.get("voters", range(voters, voters := voters + len(trees))), trees, strict=True):
            pieces[part.forest, int(number)][part.block].append(tree)
        gains[part.forest][arrays.get("gained", np.s_[:])] += arrays.get("gains", 0)
    grown: Grown = defaultdict(dict)
    for (member, number), by_block in sorted(pieces.items()):
        branches = [Forest.concat(trees) for trees in by_block.values()]
        if len(branches) > 1:
            top, _ = tops[min(by_block) // _REGIONS_A_TOP]
            if len(branches) != len(top.entries):
                raise RowsChangedError
            branches = [grafted(top, branches)]
        (grown[member][number],) = branches
    return dict(grown), dict(gains)
