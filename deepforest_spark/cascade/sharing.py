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
from deepforest_spark.boosting.regions import grafted, grow_top, one_region
from deepforest_spark.cascade.tasks import Grown, LayerTask, trees_of
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.copies import Groups
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.layers import Voter
from deepforest_spark.trees.linear import LinearVoter
from deepforest_spark.trees.spec import BOOSTED, LINEAR
from fregata_py.core.errors import RowsChangedError
from fregata_py.core.rows import Array, Arrays
from fregata_py.engine.partitions import Shared

_FOREST_TOPS = 8
_REGIONS_A_TOP = 1 << 16  # In the `block` of a part that holds subtrees, which is `top * this + leaf`.
_HEAD_SHARE = 0.5  # Of a boosted model's bytes, at most.
_HEAD = "head."


class Top(NamedTuple):
    tree: Forest
    kept: Array
    """With `tree`, as `grow_top` gives them. It is empty if there are to be no regions."""
    head: Forest | None = None
    """For boosting in several regions: trees that were boosted on one block. The regions go on from their votes."""


Tops = dict[int, Top]


class Region(NamedTuple):
    top: int
    leaf: int
    slice: int
    slices: int


@dataclass(frozen=True)
class SharedGrowth:
    """The forests share a few tops, and each boosted or linear model has its own."""

    task: LayerTask
    boosted_parts: float
    """All the rows, over those that a region for boosting should hold."""
    least_gain: float | None = None
    """Where members are weighed: the share of the loss that one must gain."""

    @property
    def voters(self) -> dict[int, list[tuple[int, list[int]]]]:
        """For each top, the members and the voters that are grown under it. A run of folds has one top."""
        spec = self.task.spec
        found = defaultdict[int, dict[int, list[int]]](lambda: defaultdict(list))
        for member in self.task.members:
            for voter in range(spec.voters(member)):
                own = _FOREST_TOPS + member * spec.folds + voter
                found[voter // spec.folds % _FOREST_TOPS if spec.is_forest(member) else own][member].append(voter)
        return {top: list(found[top].items()) for top in sorted(found)}

    def tops(self, index: int, stream: Iterable[Part]) -> Iterator[Part]:
        """The blocks take the tops in turn."""
        task = self.task
        block, groups = task.read(index, stream)
        for top, ((member, voters), *_) in list(self.voters.items())[index :: task.plan.blocks]:
            kind = task.spec.kinds[member]
            if kind == LINEAR:  # It cannot be cut up, so it takes as many rows as it can train on.
                tree, kept = one_region(task.rows * (1 - 1 / task.spec.folds) / task.linear_rows)
            else:
                rows = np.flatnonzero(~task.spec.judges(task.number, member, voters[0], groups))
                count = self.boosted_parts if kind == BOOSTED else task.plan.blocks
                given = block.cells, task.layout, block.targets, rows, task.spec.outputs, count
                seed = task.spec.top_seed(task.number, top)
                tree, kept = grow_top(*given, task.limits.histogram_bytes, seed, task.directions)
            arrays = tree.arrays() | {"kept": kept}
            if kind == BOOSTED and len(kept) > 1:
                arrays |= self._head(block, groups, member, voters[0], len(kept))
            yield Part.of(top, parts.TOP, arrays, member)

    def _head(self, block: Block, groups: Groups, member: int, fold: int, regions: int) -> Arrays:
        """A model that is boosted on this block. If it adds nothing to a linear one, it gets no regions."""
        task = self.task
        (grown,) = task.subforests(block, groups, [(member, [fold])], _HEAD_SHARE)
        gained = np.flatnonzero(grown.gains)
        # The head counts in the importances as much as all the regions do.
        arrays = {"gained": gained, "gains": grown.gains[gained] * regions, "voters": np.array([fold])}
        has_linear = LINEAR in (task.spec.kinds[each] for each in task.members)
        if has_linear and not task.gains_on_linear(
            grown.voters[fold], block, groups, member, fold, self.least_gain or 0
        ):
            arrays["kept"] = np.zeros(0)
        return arrays | grown.voters[fold].arrays(_HEAD)

    def regions(self, tops: Tops) -> list[Region]:
        """A leaf that is too large is cut at random into slices, and the voters take those in turn.

        The last tops come first, since a linear model takes longest.
        """
        most = {top: min(len(voters) for _, voters in wanted) for top, wanted in self.voters.items()}
        return [
            Region(number, leaf, at, slices)
            for number, top in reversed(tops.items())
            for leaf, share in enumerate(top.kept.tolist())
            for slices in [min(math.ceil(1 / share), most[number])]
            for at in range(slices)
        ]

    def route(self, tops: Shared, tasks: int, index: int, stream: Iterable[Part]) -> Iterator[Part]:
        """A block's rows, for each top, to the tasks of their regions. A part's `start` begins with its region."""
        task = self.task
        block, groups = task.read(index, stream)
        arrays = {"keys": groups.keys, "targets": block.targets, "weights": block.weights}
        if groups.flags is not None:
            arrays["flags"] = groups.flags
        for top, own in groupby(enumerate(self.regions(tops.get())), lambda pair: pair[1].top):
            tree, kept, _ = tops.get()[top]
            leaves = tree.votes(block.cells, 1)[:, 0]
            chances = task.spec.chances(task.number, top, index, len(block.targets))
            by_leaf = np.split(np.argsort(leaves, kind="stable"), np.cumsum(np.bincount(leaves, minlength=len(kept))))
            for number, region in own:
                rows = by_leaf[region.leaf]
                rows = rows[(chances[rows] + region.slice / region.slices) % 1 < kept[region.leaf]]
                some = {name: array[rows] for name, array in arrays.items()}
                for part in parts.of_cells(number % tasks, block.cells.take(rows), some, index):
                    yield part._replace(start=number << 32 | part.start)

    def grow(self, tops: Shared, index: int, stream: Iterable[Part]) -> Iterator[Part]:
        """Some regions' subtrees."""
        regions = self.regions(tops.get())
        for number, own in groupby(stream, lambda part: part.start >> 32):
            region = regions[number]
            block, groups = _joined([part.arrays() for part in own])
            tree, kept, head = tops.get()[region.top]
            wanted = [(member, numbers[region.slice :: region.slices]) for member, numbers in self.voters[region.top]]
            fewest = self.task.limits.min_split or max(2, round(self.task.min_split * kept[region.leaf] ** 0.5))
            above = (tree.nbytes if len(kept) > 1 else 0) + (head.nbytes if head else 0)
            grown = replace(self.task, min_split=fewest).subforests(block, groups, wanted, 1 / len(kept), above, head)
            for (member, _), each in zip(wanted, grown, strict=True):
                yield from trees_of(each, region.top * _REGIONS_A_TOP + region.leaf, member, region.slice)
            del block, groups, grown


def _joined(found: list[Arrays]) -> tuple[Block, Groups]:
    targets, weights, keys = (np.concatenate([each[name] for each in found]) for name in ("targets", "weights", "keys"))
    flags = np.concatenate([each["flags"] for each in found]) if "flags" in found[0] else None
    return Block(Cells.joined(found), targets, weights, np.zeros(1, np.int64)), Groups(keys, flags)


def read_tops(found: Iterable[Part], layout: CellLayout, outputs: int) -> Tops:
    tops = {}
    for part in sorted((part for part in found if part.kind == parts.TOP), key=lambda part: part.block):
        arrays = part.arrays()
        head = Forest.checked(arrays, layout, outputs, _HEAD) if _HEAD + "nodes" in arrays else None
        tops[part.block] = Top(Forest.checked(arrays, layout, 1), arrays["kept"], head)
    return tops


def assembled(found: list[Part], layout: CellLayout, outputs: int) -> tuple[Grown, dict[int, Array]]:
    """From a layer's parts in order: its members' voters, and each member's gains by feature."""
    tops = read_tops(found, layout, outputs)
    pieces = defaultdict[tuple[int, int], dict[int, list[Forest]]](lambda: defaultdict(list))
    gains = defaultdict[int, Array](lambda: np.zeros(layout.width, np.int64))
    grown = defaultdict[int, dict[int, Voter]](dict)
    count = 0
    for part in found:
        arrays = part.arrays()
        # A backup of format 1 or 2 numbers no tree, and has a gain for every feature.
        gains[part.forest][arrays.get("gained", np.s_[:])] += arrays.get("gains", 0)
        if "effects" in arrays:
            grown[part.forest][int(arrays["voters"][0])] = LinearVoter.checked(arrays, layout)
        elif part.kind == parts.TOP and (head := tops[part.block].head) and not len(tops[part.block].kept):
            grown[part.forest][int(arrays["voters"][0])] = head
        elif part.kind == parts.TREES:
            trees = Forest.checked(arrays, layout, outputs).trees()
            for number, tree in zip(arrays.get("voters", range(count, count + len(trees))), trees, strict=True):
                pieces[part.forest, int(number)][part.block].append(tree)
            count += len(trees)
    for (member, number), by_block in sorted(pieces.items()):
        branches = [Forest.concat(trees) for trees in by_block.values()]
        top = tops.get(min(by_block) // _REGIONS_A_TOP)
        if len(branches) > 1 or (top and top.head):
            if not top or len(branches) != len(top.kept):
                raise RowsChangedError
            whole = grafted(top.tree, branches)
            branches = [Forest.concat([top.head, whole]) if top.head else whole]
        (grown[member][number],) = branches
    return {member: dict(sorted(voters.items())) for member, voters in grown.items()}, dict(gains)
